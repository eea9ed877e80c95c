//! Freeing the slots of the dead.
//!
//! A dead agent keeps its slot for as long as a deferred child needs its genome. Only that child knows of it then: to any later
//! one, the entity has died before this tick, or stands for its new brain. An entity whose new brain could not be born keeps
//! its old genome too, under its own name.

use std::collections::HashSet;

use bevy_ecs::prelude::*;
use neurula_tensor::Source;

use crate::resources::{executors::Executors, lifecycle_queue::LifecycleQueue};

/// A halted network keeps all its dead, whose going tells it to try its plan again.
pub fn free_slots(world: &mut World, executors: &mut Executors) {
    let queue = world.resource_mut::<LifecycleQueue>().into_inner();
    if queue.deaths().is_empty() {
        return;
    }
    let needed: HashSet<_> =
        queue.deferred.values().flatten().flatten().map(|parent| (parent.network, parent.row)).collect();
    if !queue.births.is_empty() {
        queue.index_dead();
    }
    let formers = queue.births.iter().filter_map(|&agent| queue.former(agent));
    let unreplaced: HashSet<_> =
        formers.filter(|at| at.source == Source::Own).map(|at| (at.network, at.row)).collect();
    let mut deaths = std::mem::take(queue.deaths_mut());
    executors.warm(deaths.iter().map(|&(_, dead)| dead));
    // The order decides who gets which row next.
    deaths.sort_unstable_by_key(|(_, dead)| std::cmp::Reverse(dead.row));
    deaths.retain_mut(|(agent, dead)| {
        if unreplaced.contains(&(dead.network, dead.row)) {
            return true;
        }
        let network = executors.network(dead.network);
        let is_kept = network.executor.halted().is_some() || needed.contains(&(dead.network, dead.row));
        if is_kept {
            *agent = Entity::PLACEHOLDER;
            network.executor.pool_mut(dead.source).set_owner(dead.slot, agent.to_bits());
        } else {
            network.remove(world, *dead);
        }
        is_kept
    });
    *world.resource_mut::<LifecycleQueue>().deaths_mut() = deaths;
}
