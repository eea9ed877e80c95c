//! The tensors of an ONNX file, which lie within it or in files beside it.

use foldhash::HashMap;
use neurula_tensor::{DType, Error, Result, SharedBytes, Tensor, TensorInternals, element_count, ensure};

use super::messages::{BFLOAT16, BOOL, DOUBLE, FLOAT, FLOAT16, INT64, Initializer};
use crate::files::{folder::Folder, tensor_file::extent};

pub const MAX_DIMENSIONS: usize = 8;

const DTYPES: [(i32, DType); 13] = [
    (FLOAT, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (INT64, DType::I64),
    (BOOL, DType::Bool),
    (FLOAT16, DType::F16),
    (DOUBLE, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (BFLOAT16, DType::BF16),
];

pub struct Sources<'a> {
    /// The file that was decoded.
    own: &'a SharedBytes,
    beside: &'a Folder,
    opened: HashMap<String, SharedBytes>,
}

impl<'a> Sources<'a> {
    pub fn new(own: &'a SharedBytes, beside: &'a Folder) -> Self {
        Self { own, beside, opened: HashMap::default() }
    }

    pub fn tensor(&mut self, stored: &Initializer) -> Result<Tensor> {
        let unknown =
            || Error::Unsupported(format!("ONNX's element type {} is not supported", stored.data_type));
        let dtype = DTYPES.iter().find(|pair| pair.0 == stored.data_type).ok_or_else(unknown)?.1;
        ensure!(stored.dims.len() <= MAX_DIMENSIONS, Unsupported, "it has over {MAX_DIMENSIONS} dimensions");
        let shape = Vec::from_iter(stored.dims.iter().map(|&length| length.try_into().unwrap_or(usize::MAX)));
        extent(&shape)?;
        let size = dtype.bytes(element_count(&shape)?);
        let external =
            |key: &str| stored.external_data.iter().find(|own| own.key == key).map(|own| &own.value);
        if let Some(location) = external("location") {
            let number = |key| external(key).map(|text| text.parse().unwrap_or(usize::MAX));
            let (start, length) = (number("offset").unwrap_or(0), number("length").unwrap_or(size));
            if !self.opened.contains_key(location) {
                self.opened.insert(location.clone(), self.beside.require(location)?.bytes);
            }
            let (bytes, end) = (self.opened[location].clone(), start.saturating_add(length));
            ensure!(
                end <= (*bytes).as_slice().len(),
                Format,
                "{location} is truncated, or is another model's"
            );
            return Tensor::view(&shape, dtype, bytes, start..end);
        }
        if let Some(bytes) = [&stored.raw_data, &stored.float_data, &stored.double_data]
            .into_iter()
            .find(|own| !own.is_empty())
        {
            let start = bytes.as_ptr().addr() - (**self.own).as_slice().as_ptr().addr();
            return Tensor::view(&shape, dtype, self.own.clone(), start..start + bytes.len());
        }
        // A narrow element has the low bits of an integer.
        let numbers = stored
            .int32_data
            .iter()
            .map(|&number| i64::from(number))
            .chain(stored.int64_data.iter().copied());
        let bytes =
            Vec::from_iter(numbers.flat_map(|number| number.to_le_bytes().into_iter().take(dtype.bytes(1))));
        Tensor::from_bytes(&shape, dtype, bytes)
    }
}
