//! Late outputs whose agents were disabled before they arrived.
//!
//! A disabled agent rests as it is. Its state has already taken the input, so the output is kept here, and delivered in the
//! first tick in which the agent is awake again.

use bevy_ecs::{entity::EntityHashMap, entity_disabling::DefaultQueryFilters, prelude::*};

use super::restored_ports::known_types;
use crate::{
    components::seat::disabled_agents,
    resources::{
        executors::{Executors, is_alive},
        lifecycle_queue::AgentLocation,
    },
};

/// By agent: where it sat, and all the steps of its output.
#[derive(Resource, Default)]
pub struct HeldOutputs(pub EntityHashMap<(AgentLocation, Vec<f32>)>);

impl HeldOutputs {
    pub fn forget(&mut self, agent: Entity) {
        self.0.remove(&agent);
    }
}

/// Keeps the outputs that are due to disabled agents in this tick.
pub fn hold(world: &mut World, executors: &mut Executors) {
    if !executors.iter_mut().any(|network| network.executor.has_overdue()) {
        return;
    }
    let due = |(agent, at): (Entity, AgentLocation)| {
        Some((agent, (at, executors.pool(at).due(at.slot, std::iter::empty())?.values.to_vec())))
    };
    let held = Vec::from_iter(disabled_agents(world).filter_map(due));
    world.resource_mut::<HeldOutputs>().0.extend(held);
}

/// Delivers those of the agents that have woken, and drops those of the dead.
pub fn release(world: &mut World) {
    if world.get_resource::<HeldOutputs>().is_none_or(|held| held.0.is_empty()) {
        return;
    }
    let (mut held, types) = (std::mem::take(&mut world.resource_mut::<HeldOutputs>().0), known_types());
    held.retain(|&agent, (location, values)| {
        if !is_alive(world, (agent, *location)) {
            return false;
        }
        if world
            .resource::<DefaultQueryFilters>()
            .disabling_ids()
            .any(|id| world.entity(agent).contains_id(id))
        {
            return true;
        }
        for port in types.iter().filter(|port| port.kind.is_output()) {
            if let Ok(mut agent) = world.get_entity_mut(agent)
                && (port.read)(agent.as_readonly()).is_some()
                && let Some(start) = values.len().checked_sub(port.width.unwrap_or(values.len()))
            {
                (port.insert)(&mut agent, &values[start..]);
            }
        }
        false
    });
    world.resource_mut::<HeldOutputs>().0.extend(held);
}
