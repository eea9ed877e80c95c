//! The GGUF parser. It checks every length against the file before it allocates.
//!
//! It takes little-endian files of versions 2 and 3, and reads only the header: each tensor is a view of the file's
//! bytes. Limits on the number of items, on nesting and on dimensions keep a damaged header from exhausting the memory
//! or the stack.

use neurula_tensor::{
    Context, DType, Error, Place, Result, SharedBytes, Tensor, TensorInternals, element_count, ensure,
};

use super::{ALIGNMENT, DTYPES, Entry, MAGIC, Metadata, UNSUPPORTED, USUAL_ALIGNMENT};
use crate::files::{TensorFile, impostor};

/// The items of all lists together. The largest tokenizers have about a million.
const MAX_ITEMS: usize = 1 << 24;
const MAX_NESTING: usize = 8;
const MAX_DIMENSIONS: usize = 8;

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    items: usize,
}

impl<'a> Cursor<'a> {
    fn truncated(&self) -> Error {
        Error::Format(format!("it is truncated: it ends after {} bytes, inside its header", self.bytes.len()))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.bytes[self.at..].get(..length).ok_or_else(|| self.truncated())?;
        self.at += length;
        Ok(taken)
    }

    fn number<T: bytemuck::Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn size(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.number::<u64>()?).unwrap_or(usize::MAX))
    }

    /// The number of things that follow, each of at least a byte.
    fn count(&mut self) -> Result<usize> {
        let count = self.size()?;
        if count > self.bytes.len() - self.at {
            return Err(self.truncated());
        }
        self.items += count;
        ensure!(self.items <= MAX_ITEMS, Unsupported, "its header lists over {MAX_ITEMS} items");
        Ok(count)
    }

    /// Bytes that follow their length.
    fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.take(length)
    }

    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.string()?).into_owned())
    }

    fn entry(&mut self, type_id: u32, depth: usize) -> Result<Entry> {
        Ok(match type_id {
            0 => Entry::U8(self.number()?),
            1 => Entry::I8(self.number()?),
            2 => Entry::U16(self.number()?),
            3 => Entry::I16(self.number()?),
            4 => Entry::U32(self.number()?),
            5 => Entry::I32(self.number()?),
            6 => Entry::F32(self.number()?),
            7 => Entry::Bool(self.number::<u8>()? != 0),
            8 => String::from_utf8(self.string()?.to_vec())
                .map_or_else(|error| Entry::Bytes(error.into_bytes()), Entry::Text),
            9 => {
                ensure!(depth < MAX_NESTING, Unsupported, "its lists are nested over {MAX_NESTING} deep");
                let (item, count) = (self.number()?, self.count()?);
                Entry::List((item, (0..count).map(|_| self.entry(item, depth + 1)).collect::<Result<_>>()?))
            }
            10 => Entry::U64(self.number()?),
            11 => Entry::I64(self.number()?),
            12 => Entry::F64(self.number()?),
            other => return Err(Error::Format(format!("its header is damaged: no value has type {other}"))),
        })
    }

    /// A tensor's shape, dtype and offset. The file lists dimensions innermost first.
    fn tensor(&mut self) -> Result<(Vec<usize>, DType, usize)> {
        let rank = self.number::<u32>()? as usize;
        ensure!(
            rank <= MAX_DIMENSIONS,
            Format,
            "it has {rank} dimensions, over the limit of {MAX_DIMENSIONS}"
        );
        let mut shape = (0..rank).map(|_| self.size()).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let id: u32 = self.number()?;
        let Some(&(_, dtype)) = DTYPES.iter().find(|row| row.0 == id) else {
            let name = UNSUPPORTED.iter().find(|row| row.0 == id).map_or(format!("{id}"), |row| row.1.into());
            return Err(Error::Unsupported(format!("dtype {name} is not supported")));
        };
        Ok((shape, dtype, self.size()?))
    }
}

/// Reads the header of one file. The tensors share its bytes.
pub fn read(storage: &SharedBytes) -> Result<TensorFile> {
    let bytes = (**storage).as_slice();
    if !bytes.starts_with(MAGIC) {
        return Err(Error::Format(impostor(bytes).unwrap_or("it is not a GGUF file".into())));
    }
    let mut cursor = Cursor { bytes, at: MAGIC.len(), items: 0 };
    let version: u32 = cursor.number()?;
    ensure!(!matches!(version.swap_bytes(), 1..=3), Unsupported, "big-endian GGUF files are not supported");
    ensure!(
        matches!(version, 2 | 3),
        Unsupported,
        "it has GGUF version {version}, and neurula reads 2 and 3"
    );
    let (tensors, entries) = (cursor.count()?, cursor.count()?);

    let mut metadata = Metadata::default();
    for _ in 0..entries {
        let (key, type_id) = (cursor.text()?, cursor.number()?);
        ensure!(!metadata.0.contains_key(&key), Format, "the key `{key}` is there twice");
        metadata.set(key, cursor.entry(type_id, 0)?);
    }
    let mut listed = Vec::new();
    for _ in 0..tensors {
        let name = cursor.text()?;
        listed.push((cursor.tensor().at(|| Place::Tensor(name.clone()))?, name));
    }

    let alignment = metadata.get::<u32>(ALIGNMENT)?.map_or(USUAL_ALIGNMENT, |bytes| bytes as usize);
    ensure!(alignment.is_power_of_two(), Format, "`{ALIGNMENT}` is {alignment}, which is not a power of two");
    let mut file = TensorFile { metadata, is_gguf: true, ..TensorFile::default() };
    for ((shape, dtype, offset), name) in listed {
        let size = dtype.bytes(element_count(&shape).at(|| Place::Tensor(name.clone()))?);
        let start = if size == 0 { 0 } else { cursor.at.next_multiple_of(alignment).saturating_add(offset) };
        ensure!(
            start.saturating_add(size) <= bytes.len(),
            Format,
            "it is truncated: it ends after {} bytes, before the end of tensor `{name}`",
            bytes.len()
        );
        let tensor = Tensor::view(&shape, dtype, storage.clone(), start..start + size);
        file.extend([(name.clone(), tensor.at(|| Place::Tensor(name))?)])?;
    }
    Ok(file)
}
