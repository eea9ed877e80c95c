//! A run's archive or front: a table of its elites, and a file of their values.
//!
//! An elite has the champion's layers and frozen tensors, so the file holds only the numbers that evolve, and the normaliser
//! with which they were measured.

use std::path::Path;

use neurula_tensor::{Context, ensure, require_version};

use super::metrics::write_table;
use crate::{
    Blueprint, Checkpoint, DType, Error, Metadata, Result, Tensor,
    evolution::{Elite, Space, listener::Listener, members, preparation::normalizing},
    files::{CHAMPION, Entry, Outgoing, safetensors},
    layers::Registry,
};

const ARCHIVE: &str = "archive.csv";
const FRONT: &str = "front.csv";
const VALUES: &str = "elites.safetensors";
#[cfg(feature = "cli")]
pub const TABLES: [&str; 2] = [ARCHIVE, FRONT];
pub const FILES: [&str; 3] = [ARCHIVE, FRONT, VALUES];
const KEY: &str = "neurula.elites";
const VERSION: u32 = 1;

/// Writes nothing if there are none.
pub(super) fn write(
    folder: &Path,
    elites: &[Elite],
    normalizer: &[f32],
    listener: Listener<'_>,
) -> Result<()> {
    let Some(first) = elites.first() else { return Ok(()) };
    listener.heed()?;
    let objectives = (2..=first.objectives.len()).map(|number| format!(",objective_{number}"));
    let descriptors = (1..=first.descriptors.len()).map(|number| format!(",descriptor_{number}"));
    let header = format!("elite,fitness{}", String::from_iter(objectives.chain(descriptors)));
    let row = |Elite { number, objectives, descriptors, .. }: &Elite| {
        let cells = objectives
            .iter()
            .map(|own| format!(",{own}"))
            .chain(descriptors.iter().map(|own| format!(",{own}")));
        format!("{number}{}", String::from_iter(cells))
    };
    let table = if first.descriptors.is_empty() { FRONT } else { ARCHIVE };
    let numbers = elites.iter().flat_map(|elite| (elite.number as i64).to_le_bytes()).collect();
    let values = Vec::from_iter(elites.iter().map(|elite| bytemuck::cast_slice(&elite.values))).concat();
    let tensors = [
        ("numbers", Tensor::from_bytes(&[elites.len()], DType::I64, numbers)?),
        ("values", Tensor::from_bytes(&[elites.len(), first.values.len()], DType::F32, values)?),
        ("normalizer", Tensor::new(&[normalizer.len()], normalizer)?),
    ];
    let mut metadata = Metadata::default();
    metadata.set(KEY, Entry::Text(serde_json::json!({ "version": VERSION }).to_string()));
    let tensors = tensors.map(|(name, tensor)| Outgoing::unchanged((name.into(), tensor)));
    listener.write(&folder.join(VALUES), |file| safetensors::write(&metadata, &tensors, file))?;
    write_table(&folder.join(table), &header, elites.iter().map(row))
}

/// The network of the elite with this `number` in the archive.csv or the front.csv of a run's `folder`.
pub fn load_elite(folder: impl AsRef<Path>, number: usize) -> Result<Blueprint> {
    let (folder, path) = (folder.as_ref(), folder.as_ref().join(VALUES));
    if !path.is_file() {
        let cause = "it holds no elites; give the folder of a run by `map-elites`, `cma-mae` or `nsga2`, and resume one that was interrupted";
        return Err(Error::Missing(cause.into())).in_file(folder);
    }
    let champion = Checkpoint::open_file(folder.join(CHAMPION))?.blueprint(&Registry::default())?;
    read(&Checkpoint::open_file(&path)?, number, &champion).in_file(path)
}

fn read(file: &Checkpoint, number: usize, champion: &Blueprint) -> Result<Blueprint> {
    let entry: serde_json::Value =
        serde_json::from_str(&file.metadata().require::<String>(KEY)?).unwrap_or_default();
    require_version("it", entry["version"].as_u64().unwrap_or(0), VERSION)?;
    let (numbers, values, normalizer) =
        (file.require("numbers")?, file.require("values")?, file.require("normalizer")?);
    let space = Space::of(champion)?;
    let length = space.start().len();
    ensure!(
        (numbers.dtype(), values.dtype(), values.shape())
            == (DType::I64, DType::F32, &[numbers.len(), length][..])
            && normalizer.len() == normalizing::values(champion).len(),
        Format,
        "it is damaged, or does not belong to the champion beside it"
    );
    let missing =
        || Error::Missing(format!("there is no elite {number}; the run's {ARCHIVE} or {FRONT} lists them"));
    let mut numbers = numbers.bytes().as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
    let row = numbers.position(|own| own == number as u64).ok_or_else(missing)?;
    let mut tensors = members::tensors(champion);
    space.insert(
        &bytemuck::pod_collect_to_vec(&values.bytes()[4 * row * length..][..4 * length]),
        &mut tensors,
    )?;
    normalizing::insert(&normalizer.to_vec(), &mut tensors)?;
    members::with_tensors(champion, &tensors)
}
