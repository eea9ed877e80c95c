//! Who an agent is, and how it gets its id.
//!
//! An id follows from the parents' ids, the tick and the agent's number among its siblings, and its mutation follows from
//! the id. Neither depends on slots, threads or the order of commands, so a simulation repeats.

use std::collections::BTreeMap;

use neurula_tensor::Noise;
use serde::{Deserialize, Serialize, Serializer};

/// An agent's id and descent. The order and the types of the fields are part of a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "Lineage")]
pub struct Descent {
    /// A founder's key, or a hash.
    pub id: u64,
    parents: [u64; 2],
    parent_count: u8,
    /// 0 for a founder, and otherwise one more than the parents' largest.
    pub generation: u32,
    /// Counted from 0.
    pub birth_tick: u64,
}

impl Descent {
    /// The ids of up to two.
    pub fn parents(&self) -> &[u64] {
        &self.parents[..usize::from(self.parent_count).min(2)]
    }

    /// That of an agent with this `id` and up to two `parents`, born at `tick`.
    pub fn new(id: u64, tick: u64, parents: &[Self]) -> Self {
        Self {
            id,
            parents: [0, 1].map(|index| parents.get(index).map_or(0, |parent| parent.id)),
            parent_count: parents.len() as u8,
            generation: parents.iter().map(|parent| parent.generation.saturating_add(1)).max().unwrap_or(0),
            birth_tick: tick,
        }
    }

    /// The stream from which the children that `parents` have at `tick` draw their ids. `species` tells networks apart.
    pub(crate) fn family(species: Noise, tick: u64, parents: &[Self]) -> Noise {
        parents.iter().fold(species.fork(tick), |noise, parent| noise.fork(parent.id))
    }

    /// As a shader has it.
    #[cfg(feature = "gpu")]
    pub(crate) fn to_words(self) -> neurula_shaders::LineageWords {
        let counts = u64::from(self.parent_count) << 32 | u64::from(self.generation);
        bytemuck::cast([self.id, self.parents[0], self.parents[1], self.birth_tick, counts])
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn from_words(words: neurula_shaders::LineageWords) -> Self {
        let [id, mother, father, birth_tick, counts]: [u64; 5] = bytemuck::cast(words);
        Self {
            id,
            parents: [mother, father],
            parent_count: (counts >> 32) as u8,
            generation: counts as u32,
            birth_tick,
        }
    }

    /// The stream that crosses and mutates the agent's genome.
    pub fn noise(&self) -> Noise {
        Noise::new(self.id).fork(self.birth_tick)
    }
}

/// How often each family of a network has had a birth, and each key has been used, in this tick. Founders are one family.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiblingCounts(#[serde(serialize_with = "in_order")] foldhash::HashMap<u64, u64>);

fn in_order<S: Serializer>(counts: &foldhash::HashMap<u64, u64>, serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(counts).serialize(serializer)
}

impl SiblingCounts {
    /// Starts the next tick, with room for as many births as this one had.
    pub fn clear(&mut self) {
        let families = self.0.len();
        self.0.clear();
        self.0.shrink_to(2 * families);
    }

    /// How many times `stream` has been counted in this tick, this one included.
    pub fn count(&mut self, stream: Noise) -> u64 {
        let count = self.0.entry(stream.bits(0)).or_default();
        *count += 1;
        *count
    }

    /// Gives an id to an agent that has up to two `parents`. `species` tells networks apart. A key that its family has used
    /// in this tick counts as none.
    pub fn assign_id(&mut self, species: Noise, tick: u64, parents: &[Descent], key: Option<u64>) -> Descent {
        let family = Descent::family(species, tick, parents);
        let keyed = key.map(|key| if parents.is_empty() { key } else { family.bits(key) });
        let id = keyed.filter(|&id| self.count(Noise::new(id)) == 1).unwrap_or_else(|| {
            // Another stream, so that a numbered sibling is never the twin of one with a key.
            let numbered = family.fork(u64::MAX);
            numbered.bits(self.count(numbered))
        });
        Descent::new(id, tick, parents)
    }
}
