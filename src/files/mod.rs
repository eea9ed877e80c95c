//! Reading and writing models.

mod asset;
mod checkpoint;
mod convert;
mod folder;
pub mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod json;
mod pretokenizer;
pub mod recipe;
mod safetensors;
mod saved;
mod snapshot;
pub mod tensor_file;
mod token_settings;
pub mod vocabulary;

use std::{
    fs::File,
    io::{Read, Write},
    path::Path,
};

use neurula_tensor::{Context, Error, Result, SharedBytes, ensure};

use self::tensor_file::impostor;
pub use self::{
    asset::Asset,
    checkpoint::Checkpoint,
    convert::{Conversion, Converted},
    gguf::{Entry, Metadata},
    json::Json,
    pretokenizer::Pretokenizer,
    saved::{Saved, save},
    snapshot::{Restored, Snapshot},
    tensor_file::{Outgoing, TensorFile, Tensors, save_tensors},
    token_settings::TokenSettings,
    vocabulary::Vocabulary,
};

/// What the name of a file that is being written starts with.
pub const TEMPORARY: &str = ".neurula-";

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

/// A file's bytes, which are read as they are used.
#[allow(unsafe_code, reason = "mapping a file")]
fn map(path: &Path) -> Result<SharedBytes> {
    let file = File::open(path)?;
    ensure!(file.metadata()?.is_file(), Invalid, "it is not a file");
    // SAFETY: the map is only ever read as plain bytes. It would change if another program rewrote the
    // file in place, which `Checkpoint` documents; neurula itself only replaces files by renaming.
    Ok(std::sync::Arc::new(unsafe { memmap2::Mmap::map(&file) }?))
}

/// Writes a file under another name and then renames it, so that `path` never holds half of it.
///
/// A link is followed. A pipe or a device cannot be replaced, and is written as it is.
pub fn write_atomically<E: Into<Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<()> {
    let attempt = || {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return write(&mut File::options().write(true).open(path)?).map_err(Into::into);
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), Missing, "the folder {} does not exist", folder.display());
        let mut builder = tempfile::Builder::new();
        // A temporary file is private; the result should have the permissions of any new file.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.prefix(TEMPORARY).tempfile_in(folder)?;
        write(&mut file).map_err(Into::into)?;
        if let Ok(existing) = path.metadata() {
            // Some file systems have none.
            file.as_file().set_permissions(existing.permissions()).ok();
        }
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(|error| error.error.into())
    };
    attempt().in_file(path)
}
