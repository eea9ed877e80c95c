//! Telling the formats of tensors apart, which goes by a file's first bytes and not by its name.

use neurula_tensor::{Context, Result};

use super::{Asset, TensorFile, gguf, safetensors, tensor_file::names_gguf};

impl TensorFile {
    /// No weight is read until it is used, unless it is compressed.
    pub fn read(asset: &Asset) -> Result<Self> {
        let bytes = asset.bytes();
        if let [b'P', b'K', 3 | 5, ..] | [0x80, 2..=5, ..] | [0x93, b'N', b'U', b'M', ..] = bytes
            && !may_be_safetensors(bytes)
        {
            #[cfg(feature = "torch")]
            return super::zipped::read(&asset.bytes).in_file(&asset.path);
            #[cfg(not(feature = "torch"))]
            return Err(without_feature("torch")).in_file(&asset.path);
        }
        let is_gguf =
            bytes.starts_with(gguf::MAGIC) || (names_gguf(&asset.path) && !may_be_safetensors(bytes));
        if is_gguf { gguf::read(&asset.bytes) } else { safetensors::read(&asset.bytes) }.in_file(&asset.path)
    }
}

/// Its header starts after its length, which takes eight bytes.
pub fn may_be_safetensors(bytes: &[u8]) -> bool {
    bytes.get(8) == Some(&b'{')
}

#[cfg(not(all(feature = "onnx", feature = "torch")))]
pub fn without_feature(name: &str) -> neurula_tensor::Error {
    neurula_tensor::Error::Unsupported(format!(
        "neurula was built without its `{name}` feature, which such a file needs"
    ))
}
