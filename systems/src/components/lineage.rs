//! Who an agent is.
//!
//! The executor keeps each agent's descent, and gives it its id. This component is a copy for the user's systems, and
//! one that the user inserts is passed on to the executor.

use bevy_ecs::{lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_runtime::Descent;
use serde::{Deserialize, Serialize};

use crate::resources::lifecycle_queue::{LifecycleQueue, with_resource};

/// An agent's identity and descent. It is inserted at birth, and is the same in every run of a simulation
/// and in a restored snapshot, which an `Entity` is not.
///
/// One that you insert yourself becomes the agent's, as when a saved creature is brought back with its genome.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[component(immutable, on_insert = queue_lineage, clone_behavior = Ignore)]
#[serde(transparent)]
pub struct Lineage(pub(crate) Descent);

/// Observers get this event for each agent that is born, in [`NeuralSystems::Births`](crate::NeuralSystems). The agent then has its
/// [`Lineage`], and any `Traits` and `Species`. Restoring a snapshot or a frame bears no one.
#[derive(EntityEvent, Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Born {
    /// The agent.
    pub entity: Entity,
    /// Its network.
    pub network: Entity,
}

fn queue_lineage(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    let Some(&Lineage(descent)) = world.get(entity) else { return };
    with_resource(world, move |queue: &mut LifecycleQueue| {
        if queue.announced.pop_if(|&mut announced| announced == entity).is_none() {
            queue.given_lineages.insert(entity, descent);
        }
    });
}

impl Lineage {
    /// A founder's key, or a hash of the parents' ids, the tick of birth and the number among siblings.
    /// Agents of different networks may share an id.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The ids of the mother and the father: none for a founder, and one for a clone.
    pub fn parents(&self) -> &[u64] {
        self.0.parents()
    }

    /// 0 for a founder, and otherwise one more than the parents' largest.
    pub fn generation(&self) -> u32 {
        self.0.generation
    }

    /// The tick of birth, counted from 0.
    pub fn birth_tick(&self) -> u64 {
        self.0.birth_tick
    }
}
