//! The dispatch system: from what the user asked for to where each layer runs.
//!
//! It gives new networks their executors, deals with a lost GPU, and then keeps each layer's [`Placement`] in step with the
//! configs and with the population. It is exclusive because it reads layers of any type, and inserts components.

mod device_loss;

use bevy_ecs::prelude::*;
use neurula_layers::{ExecConfig, Kind};
use neurula_runtime::WeightSize;
use neurula_tensor::Result;

use crate::{
    components::{brain::Brain, placement::Placement, seat::location_of},
    network::{Network, tree},
    resources::{
        executors::{Executors, NetworkState},
        faults::Faults,
        lifecycle_queue::LifecycleQueue,
    },
};

pub fn dispatch(world: &mut World) -> bevy_ecs::error::Result {
    world.resource_mut::<Faults>().begin_tick();
    Ok(place_all(world)?)
}

pub fn place_all(world: &mut World) -> Result<()> {
    let moves = Executors::scope(world, |world, executors| {
        executors.follow_networks(world);
        for network in executors.iter_mut() {
            device_loss::recover(world, network);
            network.expected = [0; 3];
        }
        let unborn = world
            .resource::<LifecycleQueue>()
            .births
            .iter()
            .filter(|&&agent| location_of(world, agent).is_none());
        for brain in unborn.filter_map(|&agent| world.get::<Brain>(agent)) {
            if let Some(&index) = brain.network().and_then(|network| executors.by_entity.get(&network)) {
                executors.network(index).expected[brain.source() as usize] += 1;
            }
        }
        let mut moves = Vec::new();
        executors.iter_mut().for_each(|network| place_network(world, network, &mut moves));
        moves
    })?;
    insert(world, moves);
    Ok(())
}

/// Places one network, which is about to get the `expected` agents of each source.
pub fn place_one(world: &mut World, entity: Entity, expected: [usize; 3]) -> Result<()> {
    let mut moves = Vec::new();
    Executors::scope(world, |world, executors| {
        let network = executors.of_entity(entity);
        network.expected = expected;
        place_network(world, network, &mut moves);
    })?;
    insert(world, moves);
    Ok(())
}

/// Observers of placements may use the executors, so those must be back in the world.
fn insert(world: &mut World, moves: Vec<(Entity, Placement)>) {
    if !moves.is_empty() {
        world.try_insert_batch(moves).ok();
    }
}

fn place_network(world: &World, network: &mut NetworkState, moves: &mut Vec<(Entity, Placement)>) {
    let NetworkState { entity, ref mut executor, expected, .. } = *network;
    #[cfg(feature = "gpu")]
    {
        executor.is_resident = world.get::<crate::components::resident::Resident>(entity).is_some();
    }
    let config = |entity| world.get::<ExecConfig>(entity).copied().unwrap_or_default();
    let mut place = |entity, placement| {
        if world.get(entity) != Some(&placement) {
            moves.push((entity, placement));
        }
        placement
    };
    let top =
        Placement::of_network(config(entity), world.get(entity), executor, expected, || size(world, entity));
    tree::walk(world, entity, place(entity, top), &mut |layer, above| {
        place(layer, above.of_layer(config(layer), || world.get(layer)))
    });
}

/// A network's weights, and the width of its input.
fn size(world: &World, network: Entity) -> (WeightSize, usize) {
    let mut size = WeightSize::default();
    tree::walk(world, network, (), &mut |layer, ()| {
        Kind::weights(world.entity(layer))
            .iter()
            .flat_map(|(weights, _)| weights.iter())
            .for_each(|(_, tensor)| size.add(tensor));
    });
    (size, world.get::<Network>(network).map_or(0, |network| network.input().width()))
}
