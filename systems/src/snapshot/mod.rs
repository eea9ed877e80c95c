//! A world's networks and agents as a series of records, and back. The `neurula` crate turns the records
//! into bytes.
//!
//! The order and the types of the fields here are the format that docs/formats.md gives.

mod restore;
mod save;

use bevy_ecs::entity::Entity;
use neurula_tensor::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

pub use self::{restore::restore, save::save};
use crate::{Lineage, ThinkEvery, lineage::Litters};

/// Takes records.
pub trait Sink {
    /// Appends one.
    fn put(&mut self, record: &impl Serialize) -> Result<()>;
}

/// Gives records, which may borrow for `'a`.
pub trait Tape<'a> {
    /// The next one.
    fn get<T: Deserialize<'a>>(&mut self) -> Result<T>;
}

/// Comes first, and is followed by the networks.
#[derive(Serialize, Deserialize)]
struct WorldRecord {
    tick: u64,
    networks: usize,
}

/// Followed by its shared agents, those with their own genomes, and the perturbed ones.
#[derive(Serialize, Deserialize)]
struct NetworkRecord<'a> {
    name: Option<&'a str>,
    /// `None` for token ids.
    features: Option<usize>,
    seed: u64,
    /// JSON, as in a saved network.
    layers: &'a str,
    tensors: Vec<TensorRecord<'a>>,
    /// The network's, then its layers' in the order of the genome.
    settings: Vec<Setting>,
    is_late: bool,
    /// The steps, the ticks per submission, and the two buffers if they exist.
    resident: Option<(usize, u32, Vec<&'a Bytes>)>,
    free_rows: Vec<u32>,
    litters: Litters,
    agents: [usize; 3],
}

#[derive(Serialize, Deserialize)]
struct TensorRecord<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: Vec<usize>,
    bytes: &'a Bytes,
}

/// An `ExecConfig`, and where dispatch has put its entity.
#[derive(Serialize, Deserialize)]
struct Setting {
    entity: Entity,
    /// `None` for `Auto`.
    wants_gpu: Option<bool>,
    pinned: bool,
    multi_core: bool,
    tile_size: usize,
    is_on_gpu: bool,
}

#[derive(Serialize, Deserialize)]
struct AgentRecord<'a> {
    entity: Entity,
    /// One that has just died holds its row until the next births, and may be a parent there.
    is_alive: bool,
    is_despawned: bool,
    row: u32,
    lineage: Lineage,
    interval: Option<ThinkEvery>,
    steps: u32,
    /// Each tensor in its dtype, or the numbers of a perturbation.
    #[serde(borrow)]
    genome: &'a Bytes,
    /// `f32`s. There are none before the first step.
    states: Vec<&'a Bytes>,
    late_output: &'a Bytes,
}
