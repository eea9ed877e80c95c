//! The dispatch system: from what the user asked for to where each layer runs.
//!
//! It gives new networks their executors, deals with a lost GPU, and then keeps each layer's [`Placement`] in step with the
//! configs and with the population. It is exclusive because it reads layers of any type, and inserts components.

pub mod device_change;
mod device_loss;

use std::collections::BTreeMap;

use bevy_ecs::prelude::*;
use neurula_layers::{ExecConfig, Kind};
use neurula_runtime::WeightSize;
use neurula_tensor::{Backend, Result};

use crate::{
    components::{
        brain::{Brain, Origin},
        placement::Placement,
        seat::location_of,
    },
    forward::restored_ports,
    network::{Network, tree},
    resources::{
        executors::{Executors, NetworkState},
        faults::Faults,
        lifecycle_queue::LifecycleQueue,
    },
};

pub fn dispatch(world: &mut World) -> bevy_ecs::error::Result {
    world.get_resource_mut::<Faults>().into_iter().for_each(|mut faults| faults.begin_tick());
    place_all(world)?;
    restored_ports::insert_known(world);
    Ok(())
}

pub fn place_all(world: &mut World) -> Result<()> {
    let moves = Executors::scope(world, |world, executors| {
        executors.follow_networks(world);
        device_loss::recover(world, executors.iter_mut());
        let (expected, mut moves) = (expected_births(world, executors), Vec::new());
        for network in executors.iter_mut() {
            place_network(
                world,
                network,
                expected.get(&network.index).copied().unwrap_or_default(),
                &mut moves,
            );
        }
        moves
    })?;
    insert(world, moves);
    Ok(())
}

/// Places just the networks for which births wait, and returns their indices.
pub fn place_expecting(world: &mut World) -> Result<Vec<u32>> {
    let (indices, moves) = Executors::scope(world, |world, executors| {
        let (mut expected, mut moves) = (expected_births(world, executors), Vec::new());
        world.resource_mut::<LifecycleQueue>().index_dead();
        let queue = world.resource::<LifecycleQueue>();
        for &child in &queue.births {
            if let Some(&Origin::Child(parents, _)) = world.get::<Brain>(child).map(|brain| &brain.origin) {
                let known = queue
                    .parents(child, parents)
                    .into_iter()
                    .chain(parents.map(|parent| location_of(world, parent)));
                known.flatten().for_each(|parent| _ = expected.entry(parent.network).or_default());
            }
        }
        for (&index, &expected) in &expected {
            device_loss::recover(world, [executors.network(index)]);
            place_network(world, executors.network(index), expected, &mut moves);
        }
        (expected.into_keys().collect(), moves)
    })?;
    insert(world, moves);
    Ok(indices)
}

/// By the index of a network: the founders of each source that wait to be born.
fn expected_births(world: &World, executors: &mut Executors) -> BTreeMap<u32, [usize; 3]> {
    let mut expected = BTreeMap::<_, [usize; 3]>::new();
    for &agent in &world.resource::<LifecycleQueue>().births {
        if let Some(brain) = world.get::<Brain>(agent)
            && let Some(network) = brain.network().filter(|&network| world.get::<Network>(network).is_some())
            && location_of(world, agent).is_none()
        {
            expected.entry(executors.of_entity(network).index).or_default()[brain.source() as usize] += 1;
        }
    }
    expected
}

/// Places one network, which is about to get the `expected` agents of each source.
pub fn place_one(world: &mut World, entity: Entity, expected: [usize; 3]) -> Result<()> {
    let mut moves = Vec::new();
    Executors::scope(world, |world, executors| {
        place_network(world, executors.of_entity(entity), expected, &mut moves)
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

fn place_network(
    world: &World,
    network: &mut NetworkState,
    expected: [usize; 3],
    moves: &mut Vec<(Entity, Placement)>,
) {
    let NetworkState { entity, ref mut executor, .. } = *network;
    #[cfg(feature = "gpu")]
    {
        executor.is_resident = world.get::<crate::components::resident::Resident>(entity).is_some();
    }
    let config = |entity| world.get::<ExecConfig>(entity).copied().unwrap_or_default();
    let mut is_on_gpu_unasked = false;
    let mut place = |entity, placement: Placement| {
        is_on_gpu_unasked |= placement.backend == Backend::Gpu && !placement.pinned;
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
    network.is_on_gpu_unasked = is_on_gpu_unasked && !network.executor.is_resident;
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
