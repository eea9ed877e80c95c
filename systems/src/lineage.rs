//! Who an agent is, and how it is named.

use std::collections::BTreeMap;

use bevy_ecs::prelude::*;
use neurula_tensor::Noise;
use serde::{Deserialize, Serialize};

/// An agent's identity and descent. It is inserted at birth, and is the same in every run of a simulation
/// and in a restored snapshot, which an `Entity` is not.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[component(immutable)]
pub struct Lineage {
    id: u64,
    parents: [u64; 2],
    parent_count: u8,
    generation: u32,
    birth_tick: u64,
}

impl Lineage {
    /// A founder's key, or a hash of the parents' ids, the tick of birth and the number among siblings.
    /// Agents of different networks may share an id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The ids of the mother and the father: none for a founder, and one for a clone.
    pub fn parents(&self) -> &[u64] {
        &self.parents[..usize::from(self.parent_count).min(2)]
    }

    /// 0 for a founder, and otherwise one more than the parents' largest.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The tick of birth, counted from 0.
    pub fn birth_tick(&self) -> u64 {
        self.birth_tick
    }

    /// The stream that crosses and mutates the agent's genome.
    pub(crate) fn noise(&self) -> Noise {
        Noise::new(self.id).fork(self.birth_tick)
    }
}

/// How many agents without a key each family of a network has had in this tick. Founders are one family.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Litters(BTreeMap<u64, u64>);

impl Litters {
    /// Names an agent that has up to two `parents`. `species` tells networks apart.
    pub fn christen(&mut self, species: Noise, tick: u64, parents: &[Lineage], key: Option<u64>) -> Lineage {
        let family = parents.iter().fold(species.fork(tick), |noise, parent| noise.fork(parent.id));
        let id = match key {
            Some(key) if parents.is_empty() => key,
            Some(key) => family.bits(key),
            None => {
                // Another stream, so that a numbered sibling is never the twin of one with a key.
                let numbered = family.fork(u64::MAX);
                let count = self.0.entry(numbered.bits(0)).or_default();
                *count += 1;
                numbered.bits(*count)
            }
        };
        Lineage {
            id,
            parents: [0, 1].map(|index| parents.get(index).map_or(0, |parent| parent.id)),
            parent_count: parents.len() as u8,
            generation: parents.iter().map(|parent| parent.generation.saturating_add(1)).max().unwrap_or(0),
            birth_tick: tick,
        }
    }
}
