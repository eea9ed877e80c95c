//! What makes an entity an agent.

use std::sync::{Mutex, PoisonError};

use bevy_ecs::{component::Mutable, lifecycle::HookContext, prelude::*, world::DeferredWorld};
use neurula_tensor::Source;

use crate::{dna::Genome, runtime::Runtime};

/// Makes an entity an agent of a network. Give it an input and an output component as well.
///
/// The agent's genome and state live in the network's pool until the brain is removed or replaced.
#[derive(Component, Debug)]
#[component(immutable, on_insert = announce_birth, on_discard = announce_death)]
#[require(Seat)]
pub struct Brain {
    network: Entity,
    pub(crate) origin: Origin,
}

/// Where a new agent's weights come from.
#[derive(Debug)]
pub(crate) enum Origin {
    Shared,
    Template,
    Random(u64),
    /// Taken at birth, so that the pool holds the only copy.
    Given(Box<Mutex<Option<Genome>>>),
}

impl Brain {
    /// An agent that runs on the layers' weights. It has its own state, and no genome of its own.
    pub fn shared(network: Entity) -> Self {
        Self { network, origin: Origin::Shared }
    }

    /// An agent with a random genome of its own, which depends only on the network's layers and `key`.
    pub fn random(network: Entity, key: u64) -> Self {
        Self { network, origin: Origin::Random(key) }
    }

    /// An agent whose own genome starts as a copy of the layers' weights.
    pub fn from_template(network: Entity) -> Self {
        Self { network, origin: Origin::Template }
    }

    /// An agent with this genome of its own, which must have the network's layout.
    pub fn from_genome(network: Entity, genome: Genome) -> Self {
        Self { network, origin: Origin::Given(Box::new(Mutex::new(Some(genome)))) }
    }

    /// The network that the agent runs.
    pub fn network(&self) -> Entity {
        self.network
    }

    pub(crate) fn source(&self) -> Source {
        if matches!(self.origin, Origin::Shared) { Source::Shared } else { Source::Own }
    }

    /// Calls `use_genome` with the given genome, if the brain was made from one.
    pub(crate) fn with_given<T>(&self, use_genome: impl FnOnce(&mut Option<Genome>) -> T) -> Option<T> {
        let Origin::Given(genome) = &self.origin else { return None };
        Some(use_genome(&mut genome.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

/// An agent's place in its network. Every [`Brain`] comes with one.
#[derive(Component, Default, Debug)]
pub struct Seat(pub(crate) Option<Taken>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    pub engine: u32,
    pub source: Source,
    pub slot: u32,
    pub row: u32,
}

impl Seat {
    /// The agent's row in its network's resident buffers, from its birth on. The row stays the same while
    /// the agent lives, and is then reused.
    pub fn row(&self) -> Option<usize> {
        self.0.map(|seat| seat.row as usize)
    }
}

/// The births and deaths that wait for their point in the tick.
#[derive(Resource, Default)]
pub(crate) struct Roll {
    pub births: Vec<Entity>,
    pub deaths: Vec<Taken>,
}

/// Changes a resource from a hook, even one that runs before neurula is installed.
pub(crate) fn with_resource<R: Resource<Mutability = Mutable> + Default>(
    mut world: DeferredWorld<'_>,
    change: impl FnOnce(&mut R) + Send + 'static,
) {
    match world.get_resource_mut::<R>() {
        Some(mut resource) => change(&mut resource),
        None => world.commands().queue(|world: &mut World| change(&mut world.get_resource_or_init())),
    }
}

fn announce_birth(world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    with_resource(world, move |roll: &mut Roll| roll.births.push(entity));
}

fn announce_death(mut world: DeferredWorld<'_>, HookContext { entity, .. }: HookContext) {
    if let Some(seat) = world.get_mut::<Seat>(entity).and_then(|mut seat| seat.0.take()) {
        with_resource(world, move |roll: &mut Roll| roll.deaths.push(seat));
    }
}

/// Clears an agent's recurrent state and attention cache, as for a new episode. Its genome stays.
///
/// From a system: `commands.entity(agent).queue(reset_state)`.
pub fn reset_state(agent: EntityWorldMut<'_>) {
    if let Some(&Seat(Some(seat))) = agent.get() {
        agent.into_world_mut().resource_mut::<Runtime>().cohort(seat).positions[seat.slot as usize] = 0;
    }
}
