//! The files of `torch.save` and of `numpy.savez`, which are zip archives of raw arrays.
//!
//! An entry that is stored as it is stays in the mapped file, and one that is compressed is inflated at once. PyTorch
//! describes its arrays in a pickle, and numpy in a header before each. Their formats without an archive are read here too.

mod numpy;
mod pickle;
mod strides;
mod torch;

use std::{
    io::{Cursor, Read},
    sync::Arc,
};

use neurula_tensor::{Context, Error, Place, Result, SharedBytes, ensure, platform::memory};
use zip::{CompressionMethod, ZipArchive};

use super::TensorFile;

/// The bytes that the compressed entries of one file may have once they are inflated.
const MAX_INFLATED: u64 = 4 << 30;
/// No deflated stream is shorter than this share of its contents.
const MAX_RATIO: u64 = 1040;

pub fn read(storage: &SharedBytes) -> Result<TensorFile> {
    let bytes = (**storage).as_slice();
    let mut file = TensorFile::default();
    if bytes.starts_with(numpy::MAGIC) {
        numpy::add(&mut file, "array", Bytes::from(storage.clone()))?;
    } else if bytes.starts_with(b"PK") {
        let mut archive = Archive::open(storage)?;
        let pickle =
            archive.names.iter().find(|name| name.split_once('/').is_some_and(|(_, own)| own == "data.pkl"));
        if let Some(folder) = pickle.and_then(|name| name.strip_suffix("data.pkl")).map(String::from) {
            return torch::read(&mut archive, &folder);
        }
        ensure!(
            !archive.has("policy.pth"),
            Format,
            "it is a model of Stable-Baselines3; unpack its `policy.pth`, or export it to ONNX"
        );
        for entry in archive.names.clone() {
            let unknown = || {
                Error::Format(format!(
                    "it is a zip archive with `{entry}`, which neither PyTorch nor numpy wrote; unpack it"
                ))
            };
            let name = entry.strip_suffix(".npy").ok_or_else(unknown)?;
            archive
                .entry(&entry)
                .and_then(|bytes| numpy::add(&mut file, name, bytes))
                .at(|| Place::Tensor(name.into()))?;
        }
    } else {
        return torch::read_unzipped(storage);
    }
    ensure!(!file.tensors.is_empty(), Format, "it holds no array of numbers");
    Ok(file)
}

/// Some neighbouring bytes of a file, or those of an inflated entry.
#[derive(Clone)]
struct Bytes {
    storage: SharedBytes,
    range: std::ops::Range<usize>,
}

impl From<SharedBytes> for Bytes {
    fn from(storage: SharedBytes) -> Self {
        Self { range: 0..(*storage).as_slice().len(), storage }
    }
}

impl Bytes {
    fn as_slice(&self) -> &[u8] {
        &(*self.storage).as_slice()[self.range.clone()]
    }

    fn part(&self, start: usize, length: usize) -> Result<Self> {
        let (end, own) = (start.saturating_add(length), self.range.len());
        ensure!(
            end <= own,
            Format,
            "it is truncated or damaged: {end} bytes are needed where there are {own}"
        );
        Ok(Self { storage: self.storage.clone(), range: self.range.start + start..self.range.start + end })
    }
}

struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    storage: &'a SharedBytes,
    names: Vec<String>,
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Format(format!("its zip archive is truncated or damaged: {error}"))
}

impl<'a> Archive<'a> {
    fn open(storage: &'a SharedBytes) -> Result<Self> {
        let zip = ZipArchive::new(Cursor::new((**storage).as_slice())).map_err(damaged)?;
        ensure!(!zip.has_duplicate_names(), Format, "its zip archive has two entries with one name");
        let (mut names, mut inflated) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(damaged)?;
            if entry.compression() != CompressionMethod::Stored {
                inflated = inflated.saturating_add(entry.size());
            }
            names.push(entry.name().map_err(damaged)?.into_owned());
        }
        ensure!(
            inflated <= MAX_INFLATED,
            Unsupported,
            "its compressed entries hold over 4 GiB; save it uncompressed"
        );
        if inflated / MAX_RATIO > (**storage).as_slice().len() as u64 {
            return Err(damaged("it claims more than it can hold"));
        }
        memory::require(usize::try_from(inflated).unwrap_or(usize::MAX), "its compressed entries")?;
        Ok(Self { zip, storage, names })
    }

    fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(name).is_some()
    }

    fn entry(&mut self, name: &str) -> Result<Bytes> {
        ensure!(self.has(name), Format, "its zip archive lacks `{name}`");
        let entry = self.zip.by_name(name).map_err(damaged)?;
        let size = usize::try_from(entry.size()).map_err(damaged)?;
        if let Some(start) = entry.data_start().filter(|_| entry.compression() == CompressionMethod::Stored) {
            return Bytes::from(self.storage.clone()).part(usize::try_from(start).map_err(damaged)?, size);
        }
        // Reading to the end checks the entry's CRC.
        let mut bytes = Vec::with_capacity(size);
        entry.take(size as u64 + 1).read_to_end(&mut bytes).map_err(damaged)?;
        if bytes.len() != size {
            return Err(damaged(format!("`{name}` has another length than it claims")));
        }
        Ok(Bytes::from(Arc::new(bytes) as SharedBytes))
    }
}
