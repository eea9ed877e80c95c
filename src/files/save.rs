//! Saving a network.
//!
//! The file has the network's tensors, and metadata that describes its layers. A language model also takes along what it
//! kept of the files that it was loaded from.

use std::path::Path;

use neurula_systems::Blueprint;
use neurula_tensor::Result;

use super::{
    Entry, Metadata, Outgoing, Provenance,
    checkpoint::origin::Origin,
    gguf,
    saved::{COMPANIONS_KEY, KEY, Saved},
    tensor_file,
};
use crate::dna::Parameters;

/// Writes a network's layers and weights as one file, atomically: as GGUF if `path` ends in `.gguf`, which
/// quantised weights need, as one step in ONNX if it ends in `.onnx`, and otherwise as safetensors. The same network always gives the same bytes.
/// [`Blueprint::of`] copies a network or an agent out of a world.
///
/// A language model takes its config and its tokenizer along. One from a GGUF that is saved as a GGUF is again its
/// family's, for llama.cpp too, unless its layers have changed or been frozen.
pub fn save(blueprint: &Blueprint, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    if tensor_file::names_onnx(path) {
        #[cfg(feature = "onnx")]
        return super::onnx::write(blueprint, path);
        #[cfg(not(feature = "onnx"))]
        return Err(super::formats::without_feature("onnx"));
    }
    if let Some(origin) = Origin::of(blueprint).filter(|_| tensor_file::names_gguf(path))
        && origin.save_as_gguf(blueprint, path)?
    {
        return Ok(());
    }
    let tensors: Vec<_> = blueprint.tensors().into_iter().map(Outgoing::unchanged).collect();
    tensor_file::write(&metadata(blueprint, path)?, &tensors, path)
}

/// The bytes that [`save`] writes to a safetensors file, which [`Checkpoint::from_bytes`](super::Checkpoint::from_bytes) opens. A network
/// with quantised weights gets those of a GGUF file.
pub fn to_bytes(blueprint: &Blueprint) -> Result<Vec<u8>> {
    let tensors: Vec<_> = blueprint.tensors().into_iter().map(Outgoing::unchanged).collect();
    let is_quantized = tensors.iter().any(|outgoing| outgoing.dtype.is_quantized());
    let name = Path::new(if is_quantized { "network.gguf" } else { "network.safetensors" });
    let mut bytes = Vec::new();
    tensor_file::write_to(&metadata(blueprint, name)?, &tensors, name, &mut bytes)?;
    Ok(bytes)
}

/// That of the file at `path`, if it is to hold `blueprint`.
pub fn metadata(blueprint: &Blueprint, path: &Path) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    metadata.set(KEY, Saved::of(blueprint)?);
    if let Some(origin) = Origin::of(blueprint) {
        metadata.set(COMPANIONS_KEY, Saved::with_files(origin.companions()?)?);
    }
    Provenance::of(blueprint).into_iter().for_each(|provenance| provenance.write(&mut metadata));
    if tensor_file::names_gguf(path) {
        metadata.set(gguf::ARCHITECTURE, Entry::Text(KEY.into()));
    }
    Ok(metadata)
}
