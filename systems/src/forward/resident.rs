//! What a tick does for resident networks.
//!
//! After the births their buffers are made to fit. Then one pass over the world finds the agents that sit the tick out, and
//! each network's work joins the GPU's queue.

use bevy_ecs::prelude::*;
use neurula_tensor::Error;

use crate::{
    components::{
        resident::Resident,
        seat::{Egg, Seat, ThinkEvery, disabled_agents},
    },
    resources::{
        executors::{Executors, NetworkState},
        lifecycle_queue::AgentLocation,
    },
};

fn is_resident(network: &NetworkState) -> bool {
    network.executor.is_resident && network.executor.halted().is_none() && network.executor.plan().is_some()
}

pub fn provide_buffers(world: &mut World, network: &mut NetworkState, faults: &mut Vec<(Entity, Error)>) {
    if is_resident(network)
        && let Some(mut resident) = world.get_mut::<Resident>(network.entity)
    {
        let provided = resident.provide(&mut network.executor);
        network.has_buffers = provided.is_ok();
        faults.extend(provided.err().map(|error| (network.entity, error)));
    }
}

/// The query for the agents that take turns or have not hatched.
pub type Staggered = Option<
    QueryState<
        (Entity, &'static Seat, Option<&'static ThinkEvery>, Has<Egg>),
        Or<(With<ThinkEvery>, With<Egg>)>,
    >,
>;

pub fn run(
    world: &mut World,
    executors: &mut Executors,
    staggered: &mut Staggered,
    faults: &mut Vec<(Entity, Error)>,
) {
    let runs = |network: &NetworkState| is_resident(network) && network.has_buffers;
    let Executors { networks, tick, .. } = executors;
    if !networks.iter().flatten().any(runs) {
        return;
    }
    let mut rest_unless = |location: AgentLocation, thinks: &mut dyn FnMut(u64) -> bool| {
        if let Some(network) = networks[location.network as usize].as_mut().filter(|network| runs(network))
            && !thinks(network.tick)
        {
            network.executor.rest(location.source, location.slot);
        }
    };
    for (agent, seat, interval, is_egg) in staggered.get_or_insert_with(|| world.query_filtered()).iter(world)
    {
        let Some(location) = seat.0 else { continue };
        rest_unless(location, &mut |tick| {
            !is_egg
                && location.thinks(interval, tick).map_err(|error| faults.push((agent, error))) == Ok(true)
        });
    }
    disabled_agents(world).for_each(|(_, location)| rest_unless(location, &mut |_| false));
    for network in networks.iter_mut().flatten().filter(|network| runs(network)) {
        if let Some(resident) = world.get::<Resident>(network.entity) {
            resident.run(&mut network.executor, *tick, &mut |error| faults.push((network.entity, error)));
        }
    }
}
