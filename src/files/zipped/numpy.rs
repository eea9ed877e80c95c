//! One array of numpy: a header with its type, its order and its shape, and then its elements.

use std::sync::Arc;

use neurula_tensor::{DType, Error, Result, SharedBytes, element_count, ensure};

use super::{Bytes, TensorFile, strides};

pub const MAGIC: &[u8] = b"\x93NUMPY";

const DTYPES: [(&str, DType); 13] = [
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
];

/// The header, which is a dict in Python's syntax, and where it ends.
fn header(bytes: &[u8]) -> Option<(&str, usize)> {
    let (start, length) = match *bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return None,
    };
    Some((str::from_utf8(bytes.get(start..)?.get(..length)?).ok()?, start + length))
}

/// The type, whether the first dimension is the fastest, and the shape.
fn fields(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let after = |key: &str| Some(header.split_once(key)?.1.trim_start());
    let kind = after("'descr':")?
        .strip_prefix('\'')
        .and_then(|rest| rest.split_once('\''))
        .map_or("|a record", |own| own.0);
    let lengths = after("'shape':")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
    let shape =
        lengths.filter(|own| !own.is_empty()).map(|own| own.parse().ok()).take(strides::MAX_DIMENSIONS + 1);
    let is_fortran =
        after("'fortran_order':")?.split([',', '}']).next()?.trim().to_lowercase().parse().ok()?;
    Some((kind, is_fortran, shape.collect::<Option<_>>()?))
}

/// Adds the array in `bytes` to `file`, or only a note if it holds text.
pub fn add(file: &mut TensorFile, name: &str, bytes: Bytes) -> Result<()> {
    let damaged = || Error::Format("the header of its array is truncated or damaged".into());
    let (header, start) = header(bytes.as_slice()).ok_or_else(damaged)?;
    let (kind, is_fortran, shape) = fields(header).ok_or_else(damaged)?;
    let (order, kind) = kind.split_at_checked(1).ok_or_else(damaged)?;
    if kind.starts_with(['U', 'S']) {
        file.notes.push(format!("`{name}` holds text, and is left out"));
        return Ok(());
    }
    ensure!(
        kind != "O",
        Unsupported,
        "it holds pickled Python objects; save each array under a name of its own"
    );
    let unknown = || Error::Unsupported(format!("numpy's type `{kind}` is not supported"));
    let dtype = DTYPES.iter().find(|pair| pair.0 == kind).ok_or_else(unknown)?.1;
    let mut elements = bytes.part(start, dtype.bytes(element_count(&shape)?))?;
    ensure!(
        elements.range.end == bytes.range.end,
        Format,
        "its array has more bytes than its shape {shape:?} needs"
    );
    if order == ">" {
        let mut swapped = elements.as_slice().to_vec();
        swapped.chunks_mut(if dtype == DType::C64 { 4 } else { dtype.bytes(1) }).for_each(<[u8]>::reverse);
        elements = Bytes::from(Arc::new(swapped) as SharedBytes);
    }
    let stride = |axis: usize| {
        let faster = if is_fortran { &shape[..axis] } else { &shape[axis + 1..] };
        faster.iter().copied().fold(1, usize::saturating_mul)
    };
    let tensor = strides::tensor(&elements, dtype, 0, &shape, &Vec::from_iter((0..shape.len()).map(stride)))?;
    file.extend([(name.to_owned(), tensor)])
}
