//! The one point in a tick at which agents get slots and lose them.
//!
//! All births come before all deaths, so a parent may die in the tick in which it breeds. `births` works out who can be
//! born, `deaths` frees the slots that no child needs any more, and `compaction` gives their memory back. `ancestry`
//! follows both for the networks that have traits, species or a family tree. The system is
//! exclusive because it inserts each newborn's lineage at once, for the observers and systems of the same tick.

pub mod ancestry;
mod births;
mod compaction;
mod deaths;

use bevy_ecs::prelude::*;
use neurula_tensor::Result;

pub use self::compaction::follow_slots;
use self::{ancestry::Labels, births::BirthResolver};
use crate::{
    components::{
        brain::Brain,
        lineage::{Born, Lineage},
        seat::{Seat, location_of},
    },
    dispatch,
    forward::held_outputs::HeldOutputs,
    plan,
    resources::{
        executors::{Executors, NetworkState},
        faults::Faults,
        lifecycle_queue::{AgentLocation, LifecycleQueue, Refusals},
    },
};

pub fn births_and_deaths(world: &mut World) -> bevy_ecs::error::Result {
    let mut faults = ancestry::classify_arrived(world)?;
    if !world.get_resource::<LifecycleQueue>().is_some_and(LifecycleQueue::is_idle) {
        let recorder = Executors::scope(world, |_, executors| executors.devices.recorder.clone())?;
        faults.extend(recorder.time("births", || resolve_births(world))?);
    }
    Executors::scope(world, |world, executors| {
        deaths::free_slots(world, executors);
        compaction::release_memory(world, executors);
        executors.tick += 1;
        for network in executors.iter_mut() {
            ancestry::bury(world, network);
            network.tick += 1;
            network.siblings.clear();
        }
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
    for_each(world, &networks, |world, network| plan::replan_changed(world, [network]))?;
    let mut refused = ancestry::classify_arrived(world)?;
    refused.extend(resolve_births(world)?);
    #[cfg(feature = "gpu")]
    for_each(world, &networks, |world, network| {
        crate::forward::resident::provide_buffers(world, network, &mut refused)
    })?;
    Ok(refused)
}

/// An observer may have dropped one of the `networks`.
fn for_each(
    world: &mut World,
    networks: &[u32],
    mut work: impl FnMut(&mut World, &mut NetworkState),
) -> Result<()> {
    Executors::scope(world, |world, executors| {
        for &index in networks {
            executors.networks[index as usize].iter_mut().for_each(|network| work(world, network));
        }
    })
}

/// Shows `look` the world as it would be if the agents that wait were born, and then undoes their births.
pub fn rehearse_births<T>(world: &mut World, look: impl FnOnce(&World, &mut Executors) -> T) -> Result<T> {
    let networks = dispatch::place_expecting(world)?;
    for_each(world, &networks, |world, network| plan::replan_changed(world, [network]))?;
    Executors::scope(world, |world, executors| {
        adopt_lineages(world, executors);
        let queue = world.resource::<LifecycleQueue>();
        let (births, deferred) = (queue.births.clone(), queue.deferred.clone());
        let siblings = Vec::from_iter(executors.iter_mut().map(|network| network.siblings.clone()));
        let born = BirthResolver::run(world, executors, true).born;
        let seen = look(world, executors);
        for (agent, _) in born.into_iter().rev() {
            if let Some(location) = world.get_mut::<Seat>(agent).and_then(|mut seat| seat.0.take()) {
                executors.network(location.network).remove(world, location);
            }
        }
        executors.iter_mut().zip(siblings).for_each(|(network, siblings)| network.siblings = siblings);
        let mut queue = world.resource_mut::<LifecycleQueue>();
        (queue.births, queue.deferred) = (births, deferred);
        seen
    })
}

/// Brings placements, plans and lineages up to date between ticks, for a look at the whole world. No one is born.
pub fn settle(world: &mut World) -> Result<()> {
    dispatch::place_all(world)?;
    if let Some((_, error)) = ancestry::classify_arrived(world)?.pop() {
        return Err(error);
    }
    Executors::scope(world, |world, executors| {
        plan::replan_changed(world, executors.iter_mut());
        adopt_lineages(world, executors);
    })
}

/// Gives living agents the lineages that the user has inserted. Those of the unborn wait for their births.
fn adopt_lineages(world: &mut World, executors: &mut Executors) {
    let mut given = std::mem::take(&mut world.resource_mut::<LifecycleQueue>().given_lineages);
    given.retain(|&agent, &mut descent| {
        let Some(AgentLocation { network, source, slot, .. }) = location_of(world, agent) else {
            return world.get::<Lineage>(agent).is_some();
        };
        let network = executors.network(network);
        if network.executor.pool(source).occupant(slot).descent != descent {
            network.executor.pool_mut(source).set_descent(slot, descent);
            network.register(agent, descent);
            world.get_mut::<Seat>(agent).expect("it is alive").0 = Some(network.occupant(source, slot).1);
        }
        false
    });
    world.resource_mut::<LifecycleQueue>().given_lineages = given;
}

/// Agents that cannot be born stay in the queue, as do those of a network that is halted or not planned yet.
fn resolve_births(world: &mut World) -> Result<Refusals> {
    let (mut labels, mut refused) = (Labels::default(), Vec::new());
    let born = Executors::scope(world, |world, executors| {
        adopt_lineages(world, executors);
        ancestry::adopt(world, executors, &mut labels, &mut refused);
        let resolver = BirthResolver::run(world, executors, false);
        refused.extend(resolver.refused);
        ancestry::follow(world, executors, resolver.arrivals, &mut labels, &mut refused);
        labels.renew(world, resolver.born.iter().map(|&(agent, _)| agent));
        executors.births += resolver.born.len() as u64;
        resolver.born
    })?;
    let species = labels.take_species(born.iter().map(|&(agent, _)| agent));
    labels.insert(world);
    let is_observed = world.event_key::<Born>().is_some();
    let observed = Vec::from_iter(born.iter().filter(|_| is_observed).map(|&(agent, _)| agent));
    let mut queue = world.resource_mut::<LifecycleQueue>();
    if !queue.given_lineages.is_empty() {
        born.iter().for_each(|(agent, _)| _ = queue.given_lineages.remove(agent));
    }
    // Observers of these may use the executors, so those are back in the world first.
    queue.announced = born.iter().rev().map(|&(agent, _)| agent).collect();
    let with_species = |((agent, lineage), (_, species))| (agent, (lineage, species));
    match species {
        Some(species) => world.try_insert_batch(born.into_iter().zip(species).map(with_species)).ok(),
        None => world.try_insert_batch(born).ok(),
    };
    world.resource_mut::<LifecycleQueue>().announced = Vec::new();
    for entity in observed {
        world
            .get(entity)
            .and_then(Brain::network)
            .into_iter()
            .for_each(|network| world.trigger(Born { entity, network }));
    }
    Ok(refused)
}

/// Clears an agent's recurrent state and attention cache, as for a new episode. Its genome stays, and a late output
/// that it has not got yet is dropped.
///
/// From a system: `commands.entity(agent).queue(reset_state)`.
pub fn reset_state(agent: EntityWorldMut<'_>) {
    let (entity, world) = (agent.id(), agent.into_world_mut());
    if world.get_resource::<HeldOutputs>().is_some_and(|held| !held.0.is_empty()) {
        world.resource_mut::<HeldOutputs>().forget(entity);
    }
    if let Some((location, executors)) = location_of(world, entity).zip(Executors::of(world)) {
        executors.pool(location).reset(location.slot);
    }
}
