//! Giving agents their inputs and outputs, after a snapshot, a frame or a migration.
//!
//! A game may restore a snapshot before any of its systems has named the type of an `Input<N>`. Such a port waits here
//! until one has, which is by the first tick. One that still waits then is a fault of its agent.

use bevy_ecs::{
    entity::{EntityHashMap, EntityHashSet},
    prelude::*,
};
use neurula_layers::Axis;
use neurula_tensor::Error;

use super::port_types::{PortKind, PortType};
use crate::components::ports::DYNAMIC_PORTS;

/// The ports that have not been inserted yet, with their agents.
#[derive(Resource, Default)]
pub struct RestoredPorts(pub Vec<(Entity, PortKind, Vec<f32>)>);

pub fn known_types() -> Vec<PortType> {
    [PortType::fixed(), DYNAMIC_PORTS.into()].concat()
}

/// All that one agent has.
pub type AgentPorts = Vec<(PortKind, Vec<f32>)>;

/// Those of each of `agents`, with the ones that wait.
pub fn ports_of(world: &World, agents: &[Entity]) -> Vec<AgentPorts> {
    let (types, mut waiting) = (known_types(), EntityHashMap::<AgentPorts>::new());
    for (agent, kind, values) in &world.resource::<RestoredPorts>().0 {
        waiting.entry(*agent).or_default().push((*kind, values.clone()));
    }
    let of_agent = |&agent: &Entity| {
        let own = world.get_entity(agent).into_iter().flat_map(|agent| {
            types.iter().filter_map(move |port| Some((port.kind, (port.read)(agent)?.to_vec())))
        });
        own.chain(waiting.remove(&agent).into_iter().flatten()).collect()
    };
    agents.iter().map(of_agent).collect()
}

/// Gives each of `agents` just its `ports`.
pub fn set_ports(world: &mut World, agents: &[Entity], ports: &[AgentPorts]) {
    let (types, mut waiting) = (known_types(), std::mem::take(&mut world.resource_mut::<RestoredPorts>().0));
    if !waiting.is_empty() {
        let agents = EntityHashSet::from_iter(agents.iter().copied());
        waiting.retain(|(agent, ..)| !agents.contains(agent));
    }
    for (&agent, ports) in agents.iter().zip(ports) {
        let Ok(mut entity) = world.get_entity_mut(agent) else { continue };
        for port in &types {
            match (
                ports.iter().find(|(kind, values)| port.takes(*kind, values)),
                (port.read)(entity.as_readonly()),
            ) {
                (Some((_, values)), Some(own))
                    if bytemuck::cast_slice::<_, u32>(values) == bytemuck::cast_slice::<_, u32>(own) => {}
                (Some((_, values)), _) => (port.insert)(&mut entity, values),
                (None, Some(_)) => (port.remove)(&mut entity),
                (None, None) => {}
            }
        }
        let unknown =
            ports.iter().filter(|(kind, values)| !types.iter().any(|port| port.takes(*kind, values)));
        waiting.extend(unknown.map(|(kind, values)| (agent, *kind, values.clone())));
    }
    world.resource_mut::<RestoredPorts>().0.extend(waiting);
}

/// Moves the inputs and the outputs of `agents` along these axes, each with its old width.
pub fn rearrange(world: &mut World, agents: &[Entity], sides: [(&Axis, usize); 2]) {
    let mut ports = ports_of(world, agents);
    for ports in &mut ports {
        let mut moved = Vec::new();
        ports.retain(|&(kind, ref values)| {
            let (axis, old) = sides[usize::from(kind.is_output())];
            let fits = if matches!(kind, PortKind::Input | PortKind::Output) {
                values.len() == old
            } else {
                values.len().is_multiple_of(old)
            };
            let moves = fits && kind != PortKind::Tokens;
            moved.extend(moves.then(|| (kind, axis.apply(values, old))));
            !moves
        });
        // The game may have inserted one of the new width already.
        ports.retain(|(kind, values)| {
            !moved.iter().any(|(other, own)| (other, own.len()) == (kind, values.len()))
        });
        ports.extend(moved);
    }
    set_ports(world, agents, &ports);
}

/// Inserts those whose types are known by now, unless the game has inserted one itself that is more than a default.
/// Returns whether any may still wait.
pub fn insert_known(world: &mut World) -> bool {
    if world.get_resource::<RestoredPorts>().is_none_or(|restored| restored.0.is_empty()) {
        return false;
    }
    let (mut waiting, types) = (std::mem::take(&mut world.resource_mut::<RestoredPorts>().0), known_types());
    waiting.retain(|(agent, kind, values)| {
        let Ok(mut agent) = world.get_entity_mut(*agent) else { return false };
        let Some(port) = types.iter().find(|port| port.takes(*kind, values)) else { return true };
        if (port.read)(agent.as_readonly()).is_none_or(|own| own.iter().all(|&value| value == 0.0)) {
            (port.insert)(&mut agent, values);
        }
        false
    });
    world.resource_mut::<RestoredPorts>().0.extend(waiting);
    true
}

pub fn report_unknown(world: &World, faults: &mut Vec<(Entity, Error)>) {
    for (agent, kind, values) in &world.resource::<RestoredPorts>().0 {
        let port = format!("{kind:?}<{}>", values.len());
        let cause = format!(
            "it should have an `{port}`, which this program never uses; call `register_component::<{port}>`"
        );
        faults.push((*agent, Error::Missing(cause)));
    }
}
