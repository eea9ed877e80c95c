//! Reading and writing models.

mod asset;
mod checkpoint;
mod convert;
mod folder;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod json;
mod mapped;
mod origin;
mod output;
mod pretokenizer;
pub mod recipe;
mod safetensors;
mod saved;
mod snapshot;
pub mod tensor_file;
mod token_settings;
pub mod vocabulary;

use std::{io::Read, path::Path};

use neurula_tensor::Result;

use self::tensor_file::impostor;
pub use self::{
    asset::Asset,
    checkpoint::Checkpoint,
    convert::{Conversion, Converted},
    gguf::{Entry, Metadata},
    json::Json,
    output::{TEMPORARY, require_replaceable, write_atomically},
    pretokenizer::Pretokenizer,
    saved::{Saved, save},
    snapshot::{Restored, Snapshot},
    tensor_file::{Outgoing, TensorFile, Tensors, save_tensors},
    token_settings::TokenSettings,
    vocabulary::Vocabulary,
};

/// A file of UTF-8 or UTF-16 text, without its byte-order mark, and with `\n` for each `\r\n`.
pub fn read_text(path: &Path) -> Result<String> {
    Asset::open(path)?.text()
}

/// A web page with `data` in place of its `"DATA"`.
pub fn fill_page(page: &str, data: &serde_json::Value) -> String {
    // No name can then end the script that holds it.
    page.replace("\"DATA\"", &data.to_string().replace('<', "\\u003c"))
}

fn read_to_end(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}
