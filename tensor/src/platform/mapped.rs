//! The bytes of a file that is read.
//!
//! A large file is mapped, so that opening it costs nothing. Its tensors then change with the file if another program
//! rewrites that in place, as `cp` does. The file's length and time tell of that, and whatever would keep or store such
//! values fails.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use memmap2::Mmap;

use crate::{Bytes, Context, Error, Result, SharedBytes, ensure};

/// A file up to this size is read at once. It can be rewritten within one tick of the file system's clock.
const SMALL_BYTES: u64 = 8 << 20;

struct MappedFile {
    map: Mmap,
    file: File,
    path: PathBuf,
    modified: Option<SystemTime>,
}

/// All of the file at `path`.
#[allow(unsafe_code, reason = "mapping a file")]
pub fn open(path: &Path) -> Result<SharedBytes> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), Invalid, "it is not a file");
    if metadata.len() <= SMALL_BYTES {
        return Ok(Arc::new(std::fs::read(path)?));
    }
    // SAFETY: the map is only ever read as plain bytes. It changes only if another program rewrites the file in place,
    // which `require_unchanged` reports; neurula itself replaces files by renaming.
    let map = unsafe { Mmap::map(&file) }?;
    Ok(Arc::new(MappedFile { map, file, path: path.to_owned(), modified: metadata.modified().ok() }))
}

impl Bytes for MappedFile {
    fn as_slice(&self) -> &[u8] {
        &self.map
    }

    fn require_unchanged(&self) -> Result<()> {
        let now = self.file.metadata().in_file(&self.path)?;
        if (now.len(), now.modified().ok()) == (self.map.len() as u64, self.modified) {
            return Ok(());
        }
        let cause = "it was rewritten after it was opened, so what was loaded from it is gone; open it again";
        Err(Error::Format(cause.into())).in_file(&self.path)
    }
}
