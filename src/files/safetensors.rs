//! The safetensors format.
//!
//! A file is a JSON header followed by the tensors' bytes, and cannot hold block formats. Reading leaves the header to
//! the `safetensors` crate, and makes each tensor a view of the file. Writing sorts the header's keys and streams the
//! tensors, so the same model always gives the same bytes.

use std::io::Write;

use neurula_tensor::{Context, DType, Error, Place, Result, SharedBytes, Tensor, TensorInternals, ensure};
use safetensors::{
    Dtype, SafeTensorError, SafeTensors,
    tensor::{Metadata as Header, TensorInfo},
};
use serde_json::json;

use super::{Entry, Metadata, Outgoing, TensorFile, impostor};

/// The key of the header that is not a tensor.
const METADATA: &str = "__metadata__";

const DTYPES: [(DType, Dtype); 22] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F64, Dtype::F64),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::I8, Dtype::I8),
    (DType::U64, Dtype::U64),
    (DType::U32, Dtype::U32),
    (DType::U16, Dtype::U16),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
    (DType::F4, Dtype::F4),
    (DType::F6E2M3, Dtype::F6_E2M3),
    (DType::F6E3M2, Dtype::F6_E3M2),
    (DType::C64, Dtype::C64),
];

pub fn read(storage: &SharedBytes) -> Result<TensorFile> {
    let bytes = (**storage).as_slice();
    let (length, header) =
        SafeTensors::read_metadata(bytes).map_err(|error| Error::Format(explain(bytes, &error)))?;
    let mut file = TensorFile::default();
    for (name, info) in header.tensors() {
        let unsupported = || Error::Unsupported(format!("dtype {} is not supported", info.dtype));
        let range = 8 + length + info.data_offsets.0..8 + length + info.data_offsets.1;
        let dtype = DTYPES.iter().find(|pair| pair.1 == info.dtype).ok_or_else(unsupported);
        let tensor = dtype.and_then(|&(dtype, _)| Tensor::view(&info.shape, dtype, storage.clone(), range));
        file.tensors.insert(name.clone(), tensor.at(|| Place::Tensor(name))?);
    }
    for (key, text) in header.metadata().iter().flatten() {
        file.metadata.set(key, Entry::Text(text.clone()));
    }
    Ok(file)
}

fn explain(bytes: &[u8], error: &SafeTensorError) -> String {
    impostor(bytes).unwrap_or_else(|| match error {
        _ if bytes.get(8).is_some_and(|&first| first != b'{') => "it is not a safetensors file".to_owned(),
        SafeTensorError::HeaderTooLarge => "its header is damaged, or over the limit of 100 MB".to_owned(),
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            format!("it is truncated: it ends after {} bytes, inside its header", bytes.len())
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            format!(
                "it is truncated or has bytes added: its length, {}, is not what its header says",
                bytes.len()
            )
        }
        _ => format!("its safetensors header is damaged: {error}"),
    })
}

/// The metadata must be text.
pub fn write(metadata: &Metadata, tensors: &[Outgoing], out: &mut dyn Write) -> Result<()> {
    let entries = tensors.iter().map(|own| (&*own.name, own.dtype, own.tensor.shape()));
    let order = write_header(metadata, &Vec::from_iter(entries), out)?;
    order.into_iter().try_for_each(|index| tensors[index].write(out))
}

/// Starts a file for tensors with these names, dtypes and shapes, and returns the order in which their bytes must follow. The
/// widest dtypes go first, which keeps every tensor aligned.
///
/// The library makes and checks the header. Its own writers need all tensors in memory or a path of their own, and put the
/// metadata in a random order, so the keys are sorted here.
pub fn write_header(
    metadata: &Metadata,
    tensors: &[(&str, DType, &[usize])],
    out: &mut dyn Write,
) -> Result<Vec<usize>> {
    let (mut order, mut infos, mut end) = (Vec::from_iter(0..tensors.len()), Vec::new(), 0);
    order.sort_by_key(|&index| std::cmp::Reverse(tensors[index].1.bytes(1)));
    for (name, dtype, shape) in order.iter().map(|&index| tensors[index]) {
        ensure!(name != METADATA, Invalid, "no tensor can be called `{METADATA}`");
        let data_offsets = (end, end + dtype.bytes(shape.iter().product()));
        let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == dtype) else {
            let error = Error::Unsupported(format!("safetensors cannot hold {dtype}; write a .gguf file"));
            return Err(error.at(Place::Tensor(name.to_owned())));
        };
        infos.push((name.to_owned(), TensorInfo { dtype, shape: shape.to_vec(), data_offsets }));
        end = data_offsets.1;
    }
    let invalid =
        |error: &dyn std::error::Error| Error::Invalid(format!("safetensors cannot hold this: {error}"));
    let text = (!metadata.0.is_empty())
        .then(|| serde_json::from_value(json!(metadata)))
        .transpose()
        .map_err(|error| invalid(&error))?;
    let mut header = json!(Header::new(text, infos).map_err(|error| invalid(&error))?);
    header.sort_all_objects();
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    Ok(order)
}
