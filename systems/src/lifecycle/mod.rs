//! The one point in a tick at which agents get slots and lose them.
//!
//! All births come before all deaths, so a parent may die in the tick in which it breeds. `births` works out who can be
//! born, and `deaths` frees the slots that no child needs any more. The system is exclusive because it inserts each
//! newborn's lineage at once, for the observers and systems of the same tick.

mod births;
mod deaths;

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Result};

use self::births::BirthResolver;
use crate::{
    components::seat::Seat,
    dispatch, plan,
    resources::{executors::Executors, faults::Faults, lifecycle_queue::LifecycleQueue},
};

/// The agents that cannot be born and the networks that have no room for them, with the causes.
pub type Refusals = Vec<(Entity, Error)>;

pub fn births_and_deaths(world: &mut World) -> bevy_ecs::error::Result {
    let recorder = Executors::of(world).and_then(|executors| executors.devices.recorder.if_on().cloned());
    let mut faults = match recorder {
        Some(recorder) => recorder.time("births", || resolve_births(world)),
        None => resolve_births(world),
    }?;
    Executors::scope(world, |world, executors| {
        deaths::free_slots(world, executors);
        deaths::release_memory(world, executors);
        executors.tick += 1;
        executors.iter_mut().for_each(|network| network.siblings = Default::default());
        #[cfg(feature = "gpu")]
        crate::forward::resident::provide_buffers(world, executors, &mut faults);
    })?;
    faults.drain(..).for_each(|(entity, error)| Faults::report(world, entity, error));
    Ok(())
}

/// Brings the plans up to date and has the agents that wait be born, between ticks. The dead keep their slots.
pub fn flush_births(world: &mut World) -> Result<Refusals> {
    dispatch::place_all(world)?;
    plan::replan_all(world)?;
    #[cfg_attr(not(feature = "gpu"), expect(unused_mut, reason = "only resident networks add to them"))]
    let mut refused = resolve_births(world)?;
    #[cfg(feature = "gpu")]
    Executors::scope(world, |world, executors| {
        crate::forward::resident::provide_buffers(world, executors, &mut refused)
    })?;
    Ok(refused)
}

/// Agents that cannot be born stay in the queue, as do those of a network that is halted or not planned yet.
fn resolve_births(world: &mut World) -> Result<Refusals> {
    if world.get_resource::<LifecycleQueue>().is_some_and(|queue| queue.births.is_empty()) {
        return Ok(Vec::new());
    }
    let BirthResolver { born, refused, .. } = Executors::scope(world, BirthResolver::run)?;
    // Observers of these may use the executors, so those are back in the world first.
    world.try_insert_batch(born).ok();
    Ok(refused)
}

/// Clears an agent's recurrent state and attention cache, as for a new episode. Its genome stays.
///
/// From a system: `commands.entity(agent).queue(reset_state)`.
pub fn reset_state(agent: EntityWorldMut<'_>) {
    if let Some(&Seat(Some(location))) = agent.get()
        && let Some(executors) = Executors::of(agent.into_world_mut())
    {
        executors.pool(location).reset(location.slot);
    }
}
