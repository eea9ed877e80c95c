//! Giving restored agents their inputs and outputs.
//!
//! A game may restore a snapshot before any of its systems has named the type of an `Input<N>`. Such a port waits here
//! until one has, which is by the first tick. One that still waits then is a fault of its agent.

use bevy_ecs::prelude::*;
use neurula_tensor::Error;

use super::port_types::{PortKind, PortType};
use crate::components::ports::DYNAMIC_PORTS;

/// The ports that have not been inserted yet, with their agents.
#[derive(Resource, Default)]
pub struct RestoredPorts(pub Vec<(Entity, PortKind, Vec<f32>)>);

pub fn known_types() -> Vec<PortType> {
    [PortType::fixed(), DYNAMIC_PORTS.into()].concat()
}

/// Inserts those whose types are known by now, unless the game has inserted one itself that is more than a default.
pub fn insert_known(world: &mut World) {
    let Some(mut restored) =
        world.get_resource_mut::<RestoredPorts>().filter(|restored| !restored.0.is_empty())
    else {
        return;
    };
    let (mut waiting, types) = (std::mem::take(&mut restored.0), known_types());
    waiting.retain(|(agent, kind, values)| {
        let Ok(mut agent) = world.get_entity_mut(*agent) else { return false };
        let fits =
            |port: &&PortType| port.kind == *kind && port.width.is_none_or(|width| width == values.len());
        let Some(port) = types.iter().find(fits) else { return true };
        if (port.read)(agent.as_readonly()).is_none_or(|own| own.iter().all(|&value| value == 0.0)) {
            (port.insert)(&mut agent, values);
        }
        false
    });
    world.resource_mut::<RestoredPorts>().0.extend(waiting);
}

pub fn report_unknown(world: &World, faults: &mut Vec<(Entity, Error)>) {
    for (agent, kind, values) in &world.resource::<RestoredPorts>().0 {
        let port = format!("{kind:?}<{}>", values.len());
        let cause = format!(
            "it was saved with an `{port}`, which this program never uses; call `register_component::<{port}>`"
        );
        faults.push((*agent, Error::Missing(cause)));
    }
}
