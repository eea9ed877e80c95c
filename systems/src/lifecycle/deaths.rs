//! Freeing the slots of the dead, and giving their memory back.
//!
//! A dead agent keeps its slot for as long as a child that waits to be born needs its genome. Once an executor has
//! compacted a pool, the seats of the living get their new slots.

use std::collections::{HashMap, HashSet};

use bevy_ecs::prelude::*;

use crate::{
    components::seat::{Seat, location_of},
    resources::{
        executors::{Executors, is_alive},
        lifecycle_queue::LifecycleQueue,
    },
};

/// A halted network keeps all its dead, whose going tells it to try its plan again.
pub fn free_slots(world: &mut World, executors: &mut Executors) {
    let queue = world.resource_mut::<LifecycleQueue>().into_inner();
    if queue.deaths.is_empty() {
        return;
    }
    let needed: HashSet<_> =
        queue.deferred.values().flatten().flatten().map(|parent| (parent.network, parent.row)).collect();
    let mut deaths = std::mem::take(&mut queue.deaths);
    // The order decides who gets which row next.
    deaths.sort_unstable_by_key(|(_, dead)| std::cmp::Reverse(dead.row));
    deaths.retain_mut(|(agent, dead)| {
        let executor = &mut executors.network(dead.network).executor;
        let is_kept = executor.halted().is_some() || needed.contains(&(dead.network, dead.row));
        if !is_kept {
            executor.remove_agent(dead.source, dead.slot);
        } else if location_of(world, *agent).is_some() {
            // From now on, the entity stands for its new brain.
            *agent = Entity::PLACEHOLDER;
        }
        is_kept
    });
    world.resource_mut::<LifecycleQueue>().deaths = deaths;
}

pub fn release_memory(world: &mut World, executors: &mut Executors) {
    // By network and row.
    let mut moved = HashMap::new();
    for network in executors.iter_mut() {
        if network.executor.release_memory() {
            for occupant @ (agent, location) in network.occupants() {
                if is_alive(world, occupant) {
                    world
                        .entity_mut(agent)
                        .get_mut::<Seat>()
                        .expect("it is alive")
                        .bypass_change_detection()
                        .0 = Some(location);
                }
                moved.insert((location.network, location.row), location);
            }
        }
    }
    if !moved.is_empty() {
        let LifecycleQueue { deaths, deferred, .. } = world.resource_mut::<LifecycleQueue>().into_inner();
        let queued = deaths.iter_mut().map(|(_, dead)| dead).chain(deferred.values_mut().flatten().flatten());
        queued.for_each(|location| {
            *location = *moved.get(&(location.network, location.row)).unwrap_or(location)
        });
    }
}
