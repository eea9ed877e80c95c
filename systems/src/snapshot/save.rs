//! From a world to records.
//!
//! Plans are brought up to date first.

use bevy_ecs::prelude::*;
use neurula_tensor::{Context, Result, Source};
use serde_bytes::Bytes;

use super::{
    encoding::{encode_agent, encode_blueprint},
    entities, populations,
    records::{AgentRecord, NetworkRecord, RecordWriter, Setting, WorldRecord},
};
use crate::{
    components::ports::OneTickLate,
    lifecycle::settle,
    network::{blueprint::Blueprint, tree},
    resources::{
        executors::{Executors, NetworkState, is_alive},
        faults,
        lifecycle_queue::AgentLocation,
    },
};

/// Gives `records` every network and agent.
pub fn save(world: &mut World, records: &mut impl RecordWriter) -> Result<()> {
    settle(world)?;
    let heredity = Executors::scope(world, |world, executors| {
        for network in executors.iter_mut() {
            // What went with a GPU that the user chose must be reported before a good file is replaced.
            let loss =
                network.loss.as_ref().filter(|(_, was_asked_for)| *was_asked_for).map(|(error, _)| error);
            let failure = loss.or(network.executor.halted());
            failure.cloned().map_or(Ok(()), Err).at(|| faults::place(world, network.entity))?;
        }
        records.put(&WorldRecord { tick: executors.tick, networks: executors.by_entity.len() })?;
        for network in executors.iter_mut() {
            save_network(world, network, records)?;
            Source::ALL.into_iter().try_for_each(|source| save_agents(world, network, source, records))?;
        }
        entities::save(world, executors, records)
    })??;
    populations::save(world, records)?;
    records.put(&heredity)
}

fn save_network(world: &World, state: &NetworkState, records: &mut impl RecordWriter) -> Result<()> {
    let (network, blueprint) = (state.entity, Blueprint::read(world, state.entity)?);
    let mut settings = vec![setting(world, network)];
    tree::walk(world, network, (), &mut |layer, ()| settings.push(setting(world, layer)));
    #[cfg(feature = "gpu")]
    let resident = world
        .get::<crate::components::resident::Resident>(network)
        .map(crate::components::resident::Resident::dump)
        .transpose()?;
    #[cfg(not(feature = "gpu"))]
    let resident: Option<(usize, u32, Vec<Vec<u8>>)> = None;
    records.put(&NetworkRecord {
        name: world.get::<Name>(network).map(Name::as_str),
        blueprint: encode_blueprint(&blueprint)?,
        settings,
        is_late: world.get::<OneTickLate>(network).is_some(),
        resident: resident
            .as_ref()
            .map(|(steps, ticks, buffers)| (*steps, *ticks, buffers.iter().map(|b| Bytes::new(b)).collect())),
        free_rows: state.executor.free_rows().to_vec(),
        siblings: state.siblings.clone(),
        agents: Source::ALL.map(|source| state.executor.pool(source).agents()),
    })
}

fn setting(world: &World, entity: Entity) -> Setting {
    Setting::new(entity, world.get(entity).copied().unwrap_or_default(), world.get(entity))
}

fn save_agents(
    world: &World,
    network: &mut NetworkState,
    source: Source,
    records: &mut impl RecordWriter,
) -> Result<()> {
    let plan = network.executor.plan().expect("a network that is not halted has a plan");
    let (program, index, mut encoded) = (plan.segments[0].program.clone(), network.index, Vec::new());
    network.executor.store_agents(source, &mut |slot, agent| {
        let (entity, row) = (Entity::from_bits(agent.occupant.owner), agent.occupant.row);
        let is_alive =
            is_alive(world, (entity, AgentLocation { network: index, source, slot, row, phase: 0 }));
        records.put(&AgentRecord {
            entity,
            is_alive,
            is_despawned: world.get_entity(entity).is_err(),
            interval: world.get(entity).copied().filter(|_| is_alive),
            ..encode_agent(&program, source, &agent, &mut encoded)
        })
    })
}
