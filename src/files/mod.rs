//! Reading and writing models.

mod checkpoint;
mod folder;
#[cfg(feature = "hub")]
mod hub;
mod json;
mod saved;
mod tensor_file;

use std::{io::Write, path::Path};

use neurula_tensor::{Context, Result};

pub(crate) use self::json::Json;
#[cfg(feature = "text")]
pub(crate) use self::json::read_text;
pub use self::{checkpoint::Checkpoint, saved::save, tensor_file::save_tensors};

/// Writes a file under another name and then renames it, so that `path` never holds half of it.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let attempt = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if !folder.is_dir() {
            return Err(std::io::Error::other(format!("the folder {} does not exist", folder.display())));
        }
        let mut builder = tempfile::Builder::new();
        // A temporary file is private; the result should have the permissions of any new file.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.prefix(".neurula-").tempfile_in(folder)?;
        write(&mut file)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    attempt().in_file(path)
}
