//! One file's bytes, and its text.
//!
//! An asset is the same whether its bytes were read, mapped or handed over in memory, so the parsers need not know
//! which. They are shared, which lets tensors point into them without a copy.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use neurula_tensor::{Context, Error, Result, SharedBytes};

/// The bytes of a file, and what errors call it.
pub struct Asset {
    pub path: PathBuf,
    pub bytes: SharedBytes,
}

impl Asset {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), bytes: neurula_tensor::platform::mapped::open(path).in_file(path)? })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_slice()
    }

    /// As [`Asset::decoded`], with lines that end in `\n`, however they were saved.
    pub fn text(&self) -> Result<String> {
        Ok(self.decoded()?.replace("\r\n", "\n"))
    }

    /// Reads UTF-8, or what a byte-order mark says.
    pub fn decoded(&self) -> Result<Cow<'_, str>> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(self.bytes());
        // No text holds a zero, but UTF-16 without its mark has many.
        if is_malformed || text.contains('\0') {
            let cause = "it is neither UTF-8 text nor UTF-16 with a byte-order mark; save it as UTF-8";
            return Err(Error::Format(cause.into())).in_file(&self.path);
        }
        Ok(text)
    }
}
