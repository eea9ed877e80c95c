//! The GGUF writer, which writes version 3.
//!
//! Every offset follows from the shapes and dtypes, so the header is written first and the tensors are converted and
//! streamed one at a time. The output is always one file with an alignment of 32 bytes, so keys about splitting and
//! alignment are dropped.

use std::io::Write;

use neurula_tensor::{Error, Place, Result};

use super::{ALIGNMENT, DTYPES, Entry, MAGIC, Metadata, USUAL_ALIGNMENT};
use crate::files::Outgoing;

fn put_size(header: &mut Vec<u8>, size: usize) {
    header.extend((size as u64).to_le_bytes());
}

fn put_text(header: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    put_size(header, text.as_ref().len());
    header.extend(text.as_ref());
}

fn put_entry(header: &mut Vec<u8>, entry: &Entry) {
    match entry {
        Entry::U8(value) => header.extend(value.to_le_bytes()),
        Entry::I8(value) => header.extend(value.to_le_bytes()),
        Entry::U16(value) => header.extend(value.to_le_bytes()),
        Entry::I16(value) => header.extend(value.to_le_bytes()),
        Entry::U32(value) => header.extend(value.to_le_bytes()),
        Entry::I32(value) => header.extend(value.to_le_bytes()),
        Entry::U64(value) => header.extend(value.to_le_bytes()),
        Entry::I64(value) => header.extend(value.to_le_bytes()),
        Entry::F32(value) => header.extend(value.to_le_bytes()),
        Entry::F64(value) => header.extend(value.to_le_bytes()),
        Entry::Bool(value) => header.push((*value).into()),
        Entry::Text(text) => put_text(header, text),
        Entry::Bytes(text) => put_text(header, text),
        Entry::List((type_id, items)) => {
            header.extend(type_id.to_le_bytes());
            put_size(header, items.len());
            items.iter().for_each(|item| put_entry(header, item));
        }
    }
}

/// Writes one whole file with the usual alignment, whatever the metadata was read from.
pub fn write(metadata: &Metadata, tensors: &[Outgoing], out: &mut dyn Write) -> Result<()> {
    let kept = metadata.0.iter().filter(|(key, _)| *key != ALIGNMENT && !key.starts_with("split."));
    let mut header = [*MAGIC, 3u32.to_le_bytes()].concat();
    put_size(&mut header, tensors.len());
    put_size(&mut header, kept.clone().count());
    for (key, entry) in kept {
        put_text(&mut header, key);
        header.extend(entry.type_id().to_le_bytes());
        put_entry(&mut header, entry);
    }
    let mut offset = 0;
    for outgoing @ Outgoing { name, tensor, dtype } in tensors {
        let Some((id, _)) = DTYPES.iter().find(|row| row.1 == *dtype) else {
            let error = Error::Unsupported(format!("a GGUF file cannot hold {dtype}"));
            return Err(error.at(Place::Tensor(name.clone())));
        };
        put_text(&mut header, name);
        header.extend((tensor.shape().len() as u32).to_le_bytes());
        tensor.shape().iter().rev().for_each(|&size| put_size(&mut header, size));
        header.extend(id.to_le_bytes());
        put_size(&mut header, offset);
        offset += outgoing.size().next_multiple_of(USUAL_ALIGNMENT);
    }
    let padding = |size: usize| &[0; USUAL_ALIGNMENT][..size.next_multiple_of(USUAL_ALIGNMENT) - size];
    out.write_all(&header)?;
    out.write_all(padding(header.len()))?;
    for outgoing in tensors {
        outgoing.write(out)?;
        out.write_all(padding(outgoing.size()))?;
    }
    Ok(())
}
