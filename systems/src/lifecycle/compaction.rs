//! Giving back the memory of the dead.
//!
//! Each executor decides by itself when to compact a pool. Slots then change, so the seats of the living and the queue's
//! notes of the dead get the new ones. Rows stay as they are.

use std::collections::HashMap;

use bevy_ecs::prelude::*;

use crate::{
    components::seat::Seat,
    resources::{
        executors::{Executors, NetworkState, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
};

pub fn release_memory(world: &mut World, executors: &mut Executors) {
    let mut moved = None;
    for network in executors.iter_mut() {
        if network.executor.compact_if_due() {
            network.founders.shrink_to_fit();
            follow_slots(world, network, moved.get_or_insert_default());
        }
    }
    if let Some(moved) = moved {
        executors.devices.release_freed();
        world.resource_mut::<LifecycleQueue>().follow(&moved);
    }
}

/// Gives the living of `network` the slots that they have now, and adds all its agents to `moved`, by network and row.
pub fn follow_slots(
    world: &mut World,
    network: &NetworkState,
    moved: &mut HashMap<(u32, u32), AgentLocation>,
) {
    for occupant @ (agent, location) in network.occupants() {
        if is_alive(world, occupant) {
            let mut seat = world.get_mut::<Seat>(agent).expect("it is alive");
            seat.bypass_change_detection()
                .0
                .iter_mut()
                .for_each(|seat| *seat = AgentLocation { phase: seat.phase, ..location });
        }
        moved.insert((location.network, location.row), location);
    }
}
