//! Reading and writing models.
//!
//! A `Checkpoint` opens safetensors, GGUF, ONNX, PyTorch's and numpy's files, a Hugging Face folder or a hub id; `save` writes a network, `Conversion`
//! rewrites a model, and a `Snapshot` keeps a whole world. The formats are here, and `families` knows which layers a
//! model's config stands for.

mod asset;
mod checkpoint;
mod convert;
mod folder;
mod formats;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod json;
mod neat_python;
#[cfg(feature = "onnx")]
mod onnx;
mod output;
mod page;
pub mod provenance;
pub mod recipe;
pub mod safetensors;
pub mod save;
mod saved;
mod snapshot;
#[cfg(feature = "csv")]
pub mod table;
pub mod tensor_file;
pub mod tokenizer;
#[cfg(feature = "torch")]
mod zipped;

use std::io::Read;

use neurula_tensor::Result;

use self::tensor_file::impostor;
pub use self::{
    asset::Asset,
    checkpoint::Checkpoint,
    convert::{Conversion, Converted},
    folder::{CHAMPION, names_model},
    gguf::{Entry, Metadata},
    json::Json,
    output::{TEMPORARY, require_replaceable, write_atomically},
    page::{CHARTS, chart_page, fill_page},
    provenance::{Columns, Provenance},
    save::{save, to_bytes},
    saved::Saved,
    snapshot::{Restored, Snapshot},
    tensor_file::{Outgoing, TensorFile, Tensors, save_tensors},
    tokenizer::{pretokenizer::Pretokenizer, settings::TokenSettings, vocabulary::Vocabulary},
};
#[cfg(feature = "cli")]
pub use self::{folder::is_hub_id, output::remove_unfinished};

/// A file of UTF-8 or UTF-16 text, without its byte-order mark, and with `\n` for each `\r\n`.
#[cfg(feature = "cli")]
pub fn read_text(path: &std::path::Path) -> Result<String> {
    Asset::open(path)?.text()
}

fn read_to_end(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}
