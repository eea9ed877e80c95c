//! The records of a snapshot, and where they go.
//!
//! The order and the types of the fields here are the format that docs/formats.md gives.

use bevy_ecs::entity::Entity;
use neurula_runtime::{Crossover, Mutation, Progress, SiblingCounts};
use neurula_tensor::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::{
    components::{lineage::Lineage, seat::ThinkEvery},
    dna::{creature::Creature, genome::Genome},
    forward::port_types::PortKind,
    lifecycle::ancestry::Ancestry,
    resources::lifecycle_queue::TraitValues,
};

/// Version 1 has no records of entities, version 2 none of populations, and version 3 no `HeredityRecord`.
pub const VERSION: u32 = 4;

/// Takes records.
pub trait RecordWriter {
    /// Appends one.
    fn put(&mut self, record: &impl Serialize) -> Result<()>;
}

/// Gives records, which may borrow for `'a`.
pub trait RecordReader<'a> {
    /// The next one.
    fn get<T: Deserialize<'a>>(&mut self) -> Result<T>;
}

/// Comes first, and is followed by the networks, the entity records and the populations, the last two each after their number.
#[derive(Serialize, Deserialize)]
pub struct WorldRecord {
    pub tick: u64,
    pub networks: usize,
}

/// Followed by its shared agents, those with their own genomes, and the perturbed ones.
#[derive(Serialize, Deserialize)]
pub struct NetworkRecord<'a> {
    pub name: Option<&'a str>,
    pub blueprint: BlueprintRecord<'a>,
    /// The network's, then its layers' in the order of the genome.
    pub settings: Vec<Setting>,
    pub is_late: bool,
    /// The steps, the ticks per submission, and the two buffers if they exist.
    pub resident: Option<(usize, u32, Vec<&'a Bytes>)>,
    pub free_rows: Vec<u32>,
    pub siblings: SiblingCounts,
    pub agents: [usize; 3],
}

/// An `Agents` component. It is followed by its agents, in the order of their rows.
#[derive(Serialize, Deserialize)]
pub struct PopulationRecord<'a> {
    pub entity: Entity,
    pub name: Option<&'a str>,
    pub is_disabled: bool,
    pub blueprint: BlueprintRecord<'a>,
    /// As for a network, but with no entities.
    pub settings: Vec<Setting>,
    pub progress: Progress,
    /// The inputs, outputs, fates and births on the GPU, if it has used those.
    pub buffers: Vec<&'a Bytes>,
}

#[derive(Serialize, Deserialize)]
pub struct BlueprintRecord<'a> {
    /// `None` for token ids.
    pub features: Option<usize>,
    pub seed: u64,
    /// JSON, as in a saved network.
    pub layers: String,
    #[serde(borrow)]
    pub tensors: Vec<TensorRecord<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct TensorRecord<'a> {
    pub name: &'a str,
    pub dtype: &'a str,
    pub shape: Vec<usize>,
    pub bytes: &'a Bytes,
}

/// An `ExecConfig`, and where dispatch has put its entity.
#[derive(Serialize, Deserialize)]
pub struct Setting {
    pub entity: Entity,
    /// `None` for `Auto`.
    pub wants_gpu: Option<bool>,
    pub pinned: bool,
    pub multi_core: bool,
    pub tile_size: usize,
    pub is_on_gpu: bool,
}

#[derive(Serialize, Deserialize)]
pub struct AgentRecord<'a> {
    pub entity: Entity,
    /// One that has just died holds its row until the next births, and may be a parent there.
    pub is_alive: bool,
    pub is_despawned: bool,
    pub row: u32,
    pub lineage: Lineage,
    pub interval: Option<ThinkEvery>,
    pub steps: u32,
    /// Each tensor in its dtype, or the numbers of a perturbation.
    #[serde(borrow)]
    pub genome: &'a Bytes,
    /// `f32`s. There are none before the first step.
    pub states: Vec<&'a Bytes>,
    pub late_output: &'a Bytes,
}

/// What a network or an agent has besides what its executor holds. The unborn come first, in the order of their births.
#[derive(Serialize, Deserialize)]
pub struct EntityRecord<'a> {
    pub entity: Entity,
    pub is_disabled: bool,
    /// With 4 bytes for each number.
    #[serde(borrow)]
    pub ports: Vec<(PortKind, &'a Bytes)>,
    pub role: Role<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Role<'a> {
    Network {
        tick: u64,
    },
    /// `held_output` is the f32s of a late output that waits for it to wake.
    Agent {
        phase: u32,
        #[serde(borrow)]
        held_output: &'a Bytes,
    },
    Unborn(Box<BrainRecord>),
}

/// A brain that has not been born, or cannot be.
#[derive(Clone, Serialize, Deserialize)]
pub struct BrainRecord {
    pub network: Option<Entity>,
    pub origin: OriginRecord,
    pub key: Option<u64>,
    pub mutations: Vec<Mutation>,
    pub original: Option<Entity>,
    pub is_spent: bool,
    pub is_lost: bool,
    /// The networks and the rows of the parents that keep their slots for it.
    pub parents: [Option<(Entity, u32)>; 2],
    pub lineage: Option<Lineage>,
    pub interval: Option<ThinkEvery>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum OriginRecord {
    Shared,
    Perturbed([f32; 4]),
    Template,
    Random(u64),
    Given(Option<Genome>),
    Child([Entity; 2], Option<Crossover>),
    Creature(Box<Creature>),
}

/// Comes last.
#[derive(Default, Serialize, Deserialize)]
pub struct HeredityRecord {
    /// One for each network, in their order.
    pub ancestries: Vec<Ancestry>,
    pub eggs: Vec<Entity>,
    /// Those that the user has inserted since the last births.
    pub given_traits: Vec<(Entity, TraitValues)>,
}

/// Passes over the records of a snapshot of version 1.
pub fn skip<'a>(reader: &mut impl RecordReader<'a>) -> Result<()> {
    for _ in 0..reader.get::<WorldRecord>()?.networks {
        for count in reader.get::<NetworkRecord<'_>>()?.agents {
            (0..count).try_for_each(|_| reader.get::<AgentRecord<'_>>().map(drop))?;
        }
    }
    Ok(())
}
