//! GGUF files, whole or split, with their tensors as they are stored.
//!
//! This is only the container: its header, the numbers of its dtypes, and the joining of parts named like
//! `model-00001-of-00003.gguf`. What the keys and the tensors mean for a model is left to `families::translation`.

mod metadata;
mod read;
mod write;

use neurula_tensor::{Context, DType, Error, Result, ensure};

pub use self::{
    metadata::{Entry, Metadata},
    read::read,
    write::write,
};
use super::{Asset, TensorFile};

pub const MAGIC: &[u8; 4] = b"GGUF";
pub const ARCHITECTURE: &str = "general.architecture";
/// The architecture of a GGUF that holds only tensors.
pub const PLAIN: &str = "tensors";
const ALIGNMENT: &str = "general.alignment";
const USUAL_ALIGNMENT: usize = 32;

/// Each dtype's number in the file.
const DTYPES: [(u32, DType); 23] = [
    (0, DType::F32),
    (1, DType::F16),
    (2, DType::Q4_0),
    (3, DType::Q4_1),
    (6, DType::Q5_0),
    (7, DType::Q5_1),
    (8, DType::Q8_0),
    (10, DType::Q2_K),
    (11, DType::Q3_K),
    (12, DType::Q4_K),
    (13, DType::Q5_K),
    (14, DType::Q6_K),
    (20, DType::IQ4_NL),
    (23, DType::IQ4_XS),
    (24, DType::I8),
    (25, DType::I16),
    (26, DType::I32),
    (27, DType::I64),
    (28, DType::F64),
    (30, DType::BF16),
    (34, DType::TQ1_0),
    (35, DType::TQ2_0),
    (39, DType::MXFP4),
];

/// The other numbers, so that they can be refused by name.
const UNSUPPORTED: [(u32, &str); 11] = [
    (9, "q8_1"),
    (15, "q8_k"),
    (16, "iq2_xxs"),
    (17, "iq2_xs"),
    (18, "iq3_xxs"),
    (19, "iq1_s"),
    (21, "iq3_s"),
    (22, "iq2_s"),
    (29, "iq1_m"),
    (40, "nvfp4"),
    (41, "q1_0"),
];

/// The whole model that the file called `name` is one part of. `find` gets another part by its name.
pub fn join(file: TensorFile, name: &str, find: impl Fn(&str) -> Result<Asset>) -> Result<TensorFile> {
    let count: usize = file.metadata.get("split.count")?.unwrap_or(1);
    if count <= 1 {
        return Ok(file);
    }
    let ending = |part: usize| format!("-{:05}-of-{count:05}.", part.saturating_add(1));
    let own: usize = file.metadata.require("split.no")?;
    let Some((stem, extension)) = name.rsplit_once(&ending(own)) else {
        return Err(Error::Missing(format!(
            "it is one of {count} parts, and the others cannot be found unless its name ends in `{}gguf`",
            ending(own)
        )));
    };
    let mut whole = TensorFile { is_gguf: true, ..TensorFile::default() };
    for index in 0..count {
        let asset = find(&format!("{stem}{}{extension}", ending(index)))?;
        let add = |part: TensorFile| {
            let place: [usize; 2] =
                [part.metadata.require("split.no")?, part.metadata.require("split.count")?];
            ensure!(place == [index, count], Format, "it is not part {} of {count} of this model", index + 1);
            if index == 0 {
                whole.metadata = part.metadata;
            }
            whole.extend(part.tensors)
        };
        read(&asset.bytes).and_then(add).in_file(&asset.path)?;
    }
    let (found, expected) = (whole.tensors.len(), whole.metadata.get::<usize>("split.tensors.count")?);
    ensure!(
        expected.is_none_or(|expected| expected == found),
        Format,
        "its parts hold {found} tensors, which is not their `split.tensors.count`"
    );
    Ok(whole)
}
