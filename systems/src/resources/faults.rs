//! How systems report a bad network or agent.
//!
//! A system never panics and never stops the tick for one of them. It lists the entity here with the cause, on every tick
//! until that is mended.

use bevy_ecs::{entity::EntityHashSet, prelude::*};
use neurula_tensor::{Error, Place, Result};

use crate::network::Network;

/// Why a network or an agent did not run. Observers get it as an event, in the first tick that lists its entity.
#[derive(EntityEvent, Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The network or the agent.
    pub entity: Entity,
    /// The cause, with the entity's name.
    pub error: Error,
}

/// The faults of the latest tick.
///
/// A faulty network or agent keeps its weights, its state and its last output, and the others carry on.
/// It is listed on every tick until it is mended, and logged through `tracing` on the first. A lost GPU is the
/// exception: one tick lists what went with it.
#[derive(Resource, Debug, Default)]
pub struct Faults {
    current: Vec<Fault>,
    previous: EntityHashSet,
}

impl Faults {
    /// The faults, in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = &Fault> {
        self.current.iter()
    }

    /// The first fault's error, if there is one.
    pub fn check(&self) -> Result<()> {
        self.current.first().map_or(Ok(()), |fault| Err(fault.error.clone()))
    }

    pub(crate) fn begin_tick(&mut self) {
        self.previous.clear();
        self.previous.extend(self.current.drain(..).map(|fault| fault.entity));
    }

    pub(crate) fn report(world: &mut World, entity: Entity, error: Error) {
        let fault = Fault { entity, error: error.at(place(world, entity)) };
        if !world.resource::<Self>().previous.contains(&entity) {
            tracing::error!("{}", fault.error);
            // The executors may be lent out, so observers wait for the end of the system.
            world.commands().trigger(fault.clone());
        }
        world.resource_mut::<Self>().current.push(fault);
    }
}

/// Lists a fault of `entity` in this tick.
pub fn report_fault(world: &mut World, entity: Entity, error: Error) {
    Faults::report(world, entity, error);
}

/// A network or an agent by its `Name`, or else by its entity.
pub fn place(world: &World, entity: Entity) -> Place {
    let name = world.get::<Name>(entity).map_or_else(|| entity.to_string(), |name| format!("`{name}`"));
    if world.get::<Network>(entity).is_some() { Place::Network(name) } else { Place::Agent(name) }
}
