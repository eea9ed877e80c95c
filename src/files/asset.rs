//! One file's bytes, and its text.
//!
//! An asset is the same whether its bytes were read, mapped or handed over in memory, so the parsers need not know
//! which. They are shared, which lets tensors point into them without a copy. Text may be UTF-8 or UTF-16, with either
//! kind of line ending.

use std::path::{Path, PathBuf};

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

    /// Reads UTF-8, or UTF-16 that starts with a byte-order mark or a Latin letter. Lines end in `\n`, however they
    /// were saved.
    pub fn text(&self) -> Result<String> {
        let (bytes, path) = (self.bytes(), &self.path);
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
                .ok()
                .filter(|_| bytes.len().is_multiple_of(2))
        };
        let text = match bytes[..] {
            [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, _, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).ok(),
        };
        // Zeros are the sign of a wrong guess.
        let unknown = || Error::Format("it is neither UTF-8 text nor UTF-16 with a byte-order mark".into());
        let text = text.filter(|text| !text.contains('\0')).ok_or_else(unknown).in_file(path)?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }
}
