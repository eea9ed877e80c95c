//! Giving back the memory of the dead.
//!
//! Each executor decides by itself when to compact a pool. Slots then change, so the seats of the living and the queue's
//! notes of the dead get the new ones. Rows stay as they are.

use std::collections::HashMap;

use bevy_ecs::prelude::*;

use crate::{
    components::seat::Seat,
    resources::{
        executors::{Executors, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
};

pub fn release_memory(world: &mut World, executors: &mut Executors) {
    // By network and row.
    let (mut moved, mut is_any_compacted) = (HashMap::new(), false);
    for network in executors.iter_mut() {
        if network.executor.compact_if_due() {
            is_any_compacted = true;
            network.founders.shrink_to_fit();
            for occupant @ (agent, location) in network.occupants() {
                if is_alive(world, occupant) {
                    let mut seat = world.get_mut::<Seat>(agent).expect("it is alive");
                    seat.bypass_change_detection().0.iter_mut().for_each(|seat| seat.slot = location.slot);
                }
                moved.insert((location.network, location.row), location);
            }
        }
    }
    if is_any_compacted {
        executors.devices.release_freed();
        let follow = |location: &mut AgentLocation| {
            *location = *moved.get(&(location.network, location.row)).unwrap_or(location)
        };
        let mut queue = world.resource_mut::<LifecycleQueue>();
        queue.deaths_mut().iter_mut().for_each(|(_, dead)| follow(dead));
        queue.deferred.values_mut().flatten().flatten().for_each(follow);
    }
}
