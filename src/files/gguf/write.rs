//! The GGUF writer, which writes version 3.
//!
//! Every offset follows from the shapes and dtypes, so the header is written first and the tensors are converted and
//! streamed one at a time. The output is always one file with an alignment of 32 bytes, so keys about splitting and
//! alignment are dropped.

use std::io::Write;

use neurula_tensor::{Context, Error, Place, Result, ensure};

use super::{ALIGNMENT, ARCHITECTURE, DTYPES, Entry, MAGIC, Metadata, PLAIN, USUAL_ALIGNMENT};
use crate::files::Outgoing;

/// What ggml takes: the bytes in a tensor's name, its dimensions, and the bytes in a key.
const MAX_NAME: usize = 63;
const MAX_DIMENSIONS: usize = 4;
const MAX_KEY: usize = 65_535;

fn check(Outgoing { name, tensor, .. }: &Outgoing) -> Result<()> {
    let (length, dimensions, way_out) = (name.len(), tensor.shape().len(), "write a .safetensors file");
    ensure!(
        length <= MAX_NAME,
        Unsupported,
        "its name has {length} bytes, and GGUF allows {MAX_NAME}; {way_out}"
    );
    ensure!(!name.contains('\0'), Unsupported, "GGUF allows no zero in a name; {way_out}");
    ensure!(
        dimensions <= MAX_DIMENSIONS,
        Unsupported,
        "it has {dimensions} dimensions, and GGUF allows {MAX_DIMENSIONS}; {way_out}"
    );
    Ok(())
}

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
    let mut metadata = metadata.clone();
    metadata.0.entry(ARCHITECTURE.into()).or_insert(Entry::Text(PLAIN.into()));
    if tensors.iter().any(|outgoing| outgoing.dtype.is_quantized()) {
        metadata.0.entry("general.quantization_version".into()).or_insert(Entry::U32(2));
    }
    let kept = metadata.0.iter().filter(|(key, _)| *key != ALIGNMENT && !key.starts_with("split."));
    let mut header = [*MAGIC, 3u32.to_le_bytes()].concat();
    put_size(&mut header, tensors.len());
    put_size(&mut header, kept.clone().count());
    for (key, entry) in kept {
        let is_valid = key.is_ascii() && (1..=MAX_KEY).contains(&key.len());
        ensure!(
            is_valid,
            Unsupported,
            "the metadata key `{key}` is not 1 to {MAX_KEY} bytes of ASCII, as GGUF needs"
        );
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
        check(outgoing).at(|| Place::Tensor(name.clone()))?;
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
