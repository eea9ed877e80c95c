//! One file of tensors, in any format.
//!
//! `TensorFile` is what safetensors, GGUF and the files of PyTorch and numpy are read into: named tensors and metadata, with no architecture.
//! Writing goes by a file's extension. Git LFS pointers and web pages that stand in for
//! a file are recognised here, so that errors can say so.

use std::{collections::hash_map::Entry, io::Write, path::Path};

use neurula_tensor::{Context, DType, Error, Place, Result, Tensor, TensorInternals};

use super::{Metadata, gguf, safetensors, write_atomically};

/// The endings that promise a reader another format.
const OTHER_FORMATS: [&str; 16] = [
    "onnx", "pt", "pth", "ckpt", "pkl", "npy", "npz", "h5", "keras", "tflite", "pb", "msgpack", "json",
    "csv", "toml", "html",
];

/// The entry of the metadata with the step of a training checkpoint.
pub const STEP: &str = "step";

/// The entry with the CRC-32 of an ONNX graph's nodes and constants.
pub const CHECKSUM: &str = "neurula.nodes";

pub type Tensors = foldhash::HashMap<String, Tensor>;

#[derive(Clone, Default)]
pub struct TensorFile {
    pub tensors: Tensors,
    pub metadata: Metadata,
    pub is_gguf: bool,
    /// What reading it has left out or changed.
    pub notes: Vec<String>,
}

impl TensorFile {
    pub fn extend(&mut self, tensors: impl IntoIterator<Item = (String, Tensor)>) -> Result<()> {
        for (name, tensor) in tensors {
            match self.tensors.entry(name) {
                Entry::Vacant(place) => place.insert(tensor),
                Entry::Occupied(first) => {
                    return Err(Error::Format(format!("tensor `{}` is there twice", first.key())));
                }
            };
        }
        Ok(())
    }
}

/// The elements of `shape` if no dimension were empty. Where they can be counted, no product of its lengths overflows.
#[cfg(any(feature = "onnx", feature = "torch"))]
pub fn extent(shape: &[usize]) -> Result<usize> {
    neurula_tensor::element_count(&Vec::from_iter(shape.iter().map(|&length| length.max(1))))
}

pub fn names_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub fn names_gguf(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// Sorted by name, with layer 2 before layer 10.
pub fn in_order(tensors: &Tensors) -> Vec<(String, Tensor)> {
    /// A part that is a number follows the other parts, and those with fewer digits.
    fn key(name: &str) -> Vec<u8> {
        let mut key = Vec::with_capacity(name.len() + 16);
        for part in name.as_bytes().split(|&byte| byte == b'.') {
            let digits = if part.iter().all(u8::is_ascii_digit) { part.len().min(255) } else { 0 };
            key.push(digits as u8);
            key.extend_from_slice(part);
            key.push(0);
        }
        key
    }
    let mut tensors: Vec<_> = tensors.iter().collect();
    tensors.sort_by_cached_key(|(name, _)| key(name));
    tensors.into_iter().map(|(name, tensor)| (name.clone(), tensor.clone())).collect()
}

/// What a failed download or checkout has left in place of a file, if it is that.
pub fn impostor(bytes: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).to_lowercase();
    let start = start.trim_start_matches('\u{feff}').trim_start();
    let cause = if bytes.is_empty() {
        "the file is empty"
    } else if start.starts_with("version https://git-lfs") {
        "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
    } else if start.starts_with("<!doctype") || start.starts_with("<html") {
        "it is an HTML web page, not the file itself; download it from its raw link"
    } else {
        return None;
    };
    Some(cause.to_owned())
}

/// A tensor on its way into a file. It is converted as it is written, so only one is in memory at a time.
pub struct Outgoing {
    pub name: String,
    pub tensor: Tensor,
    pub dtype: DType,
}

impl Outgoing {
    pub fn unchanged((name, tensor): (String, Tensor)) -> Self {
        Self { name, dtype: tensor.dtype(), tensor }
    }

    pub fn size(&self) -> usize {
        self.dtype.bytes(self.tensor.len())
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        self.tensor.require_unchanged()?;
        let converted = self.tensor.to_dtype(self.dtype).at(|| Place::Tensor(self.name.clone()))?;
        out.write_all(&converted.contents())?;
        self.tensor.require_unchanged()
    }
}

/// Writes GGUF if the name ends in `.gguf`, and otherwise safetensors.
pub fn write(metadata: &Metadata, tensors: &[Outgoing], path: &Path) -> Result<()> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if OTHER_FORMATS.contains(&&*ending) {
        let cause = format!(
            "neurula cannot write these tensors as a .{ending} file; end the name in .safetensors or .gguf"
        );
        return Err(Error::Unsupported(cause)).in_file(path);
    }
    write_atomically(path, |file| {
        let mut file = std::io::BufWriter::new(file);
        write_to(metadata, tensors, path, &mut file).and_then(|()| Ok(file.flush()?))
    })
}

/// Gives `out` the bytes of such a file with this `name`.
pub fn write_to(metadata: &Metadata, tensors: &[Outgoing], name: &Path, out: &mut dyn Write) -> Result<()> {
    let write = if names_gguf(name) { gguf::write } else { safetensors::write };
    write(metadata, tensors, out)
}

/// Writes named tensors and nothing else, atomically: as GGUF if `path` ends in `.gguf`, which quantised tensors
/// need, and otherwise as safetensors.
pub fn save_tensors(tensors: &[(String, Tensor)], path: impl AsRef<Path>) -> Result<()> {
    TensorFile::default().extend(tensors.iter().cloned()).in_file(&path)?;
    let tensors: Vec<_> = tensors.iter().cloned().map(Outgoing::unchanged).collect();
    write(&Metadata::default(), &tensors, path.as_ref())
}
