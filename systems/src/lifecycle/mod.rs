//! The one point in a tick at which agents get slots and lose them.
//!
//! All births come before all deaths, so a parent may die in the tick in which it breeds. `births` works out who can be
//! born, `deaths` frees the slots that no child needs any more, and `compaction` gives their memory back. The system is
//! exclusive because it inserts each newborn's lineage at once, for the observers and systems of the same tick.

mod births;
mod compaction;
mod deaths;

use bevy_ecs::prelude::*;
use neurula_tensor::{Error, Result};

use self::births::BirthResolver;
use crate::{
    components::seat::Seat,
    dispatch, plan,
    resources::{
        executors::{Executors, NetworkState},
        faults::Faults,
        lifecycle_queue::LifecycleQueue,
    },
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
        compaction::release_memory(world, executors);
        executors.tick += 1;
        executors.iter_mut().for_each(|network| network.siblings = Default::default());
        #[cfg(feature = "gpu")]
        executors
            .iter_mut()
            .for_each(|network| crate::forward::resident::provide_buffers(world, network, &mut faults));
    })?;
    faults.drain(..).for_each(|(entity, error)| Faults::report(world, entity, error));
    Ok(())
}

/// Has the agents that wait be born, between ticks, once their networks' plans are up to date. The dead keep their slots.
pub fn flush_births(world: &mut World) -> Result<Refusals> {
    let networks = dispatch::place_expecting(world)?;
    flush(world, &networks)
}

/// The same with every network brought up to date, whether or not births wait for it.
pub fn flush_all(world: &mut World) -> Result<Refusals> {
    dispatch::place_all(world)?;
    let networks = Executors::scope(world, |_, executors| {
        Vec::from_iter(executors.iter_mut().map(|network| network.index))
    })?;
    flush(world, &networks)
}

/// An observer may drop one of the `networks` meanwhile.
fn flush(world: &mut World, networks: &[u32]) -> Result<Refusals> {
    let for_each = |world: &mut World, work: &mut dyn FnMut(&mut World, &mut NetworkState)| {
        Executors::scope(world, |world, executors| {
            networks.iter().for_each(|&index| {
                executors.networks[index as usize].iter_mut().for_each(|network| work(world, network))
            });
        })
    };
    for_each(world, &mut |world, network| plan::replan_changed(world, [network]))?;
    #[cfg_attr(not(feature = "gpu"), expect(unused_mut, reason = "only resident networks add to them"))]
    let mut refused = resolve_births(world)?;
    #[cfg(feature = "gpu")]
    for_each(world, &mut |world, network| {
        crate::forward::resident::provide_buffers(world, network, &mut refused)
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
