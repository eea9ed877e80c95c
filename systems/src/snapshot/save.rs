//! From a world to records.
//!
//! Plans are brought up to date first. Genomes are stored in their tensors' dtypes, so no bit changes.

use bevy_ecs::prelude::*;
use neurula_layers::{Description, ExecConfig};
use neurula_runtime::StoredAgent;
use neurula_tensor::{
    Backend, Context, DTypeInternals, Error, GraphInternals, InputKind, Result, Source, Tensor,
    TensorInternals,
};
use serde_bytes::Bytes;

use super::{
    entities,
    records::{AgentRecord, NetworkRecord, RecordWriter, Setting, TensorRecord, WorldRecord},
};
use crate::{
    components::{lineage::Lineage, placement::Placement, ports::OneTickLate},
    dispatch,
    lifecycle::adopt_lineages,
    network::{Network, blueprint::Blueprint, tree},
    plan,
    resources::{
        executors::{Executors, NetworkState, is_alive},
        faults,
        lifecycle_queue::AgentLocation,
    },
};

/// Gives `records` every network and agent.
pub fn save(world: &mut World, records: &mut impl RecordWriter) -> Result<()> {
    dispatch::place_all(world)?;
    Executors::scope(world, |world, executors| {
        plan::replan_changed(world, executors.iter_mut());
        adopt_lineages(world, executors);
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
    })?
}

fn save_network(world: &World, state: &NetworkState, records: &mut impl RecordWriter) -> Result<()> {
    let (network, blueprint) = (state.entity, Blueprint::read(world, state.entity)?);
    let layers: Vec<_> = blueprint.layers().iter().map(Description::of).collect::<Result<_>>()?;
    let layers = serde_json::to_string(&layers).map_err(|error| Error::Format(error.to_string()))?;
    blueprint.lowered.tensors.iter().try_for_each(Tensor::require_unchanged)?;
    let tensors = blueprint.lowered.graph.parameters().iter().zip(&blueprint.lowered.tensors);
    let tensors = tensors.map(|(parameter, tensor)| TensorRecord {
        name: &parameter.name,
        dtype: tensor.dtype().name(),
        shape: tensor.shape().to_vec(),
        bytes: Bytes::new(tensor.bytes()),
    });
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
        features: (blueprint.input() != InputKind::Tokens).then(|| blueprint.input().width()),
        seed: world.get(network).map_or(0, Network::seed),
        layers: &layers,
        tensors: tensors.collect(),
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
    let ExecConfig { backend, pinned, multi_core, tile_size, .. } =
        world.get(entity).copied().unwrap_or_default();
    let wants_gpu = (backend != Backend::Auto).then_some(backend == Backend::Gpu);
    let is_on_gpu = world.get::<Placement>(entity).is_some_and(|placement| placement.backend == Backend::Gpu);
    Setting { entity, wants_gpu, pinned, multi_core, tile_size, is_on_gpu }
}

fn save_agents(
    world: &World,
    network: &mut NetworkState,
    source: Source,
    records: &mut impl RecordWriter,
) -> Result<()> {
    let plan = network.executor.plan().expect("a network that is not halted has a plan");
    let (program, index, mut encoded) = (plan.segments[0].program.clone(), network.index, Vec::new());
    network.executor.store_agents(source, &mut |slot,
                                                StoredAgent {
                                                    occupant,
                                                    genome,
                                                    position,
                                                    state,
                                                    late_output,
                                                }| {
        encoded.clear();
        if source == Source::Own {
            for parameter in &program.parameters {
                let (start, genes) = (encoded.len(), &genome[parameter.genes.clone()]);
                encoded.resize(start + parameter.dtype.bytes(genes.len()), 0);
                parameter.dtype.encode(genes, &mut encoded[start..]);
            }
        } else {
            encoded.extend(bytemuck::cast_slice(genome));
        }
        let (entity, row) = (Entity::from_bits(occupant.owner), occupant.row);
        let is_alive =
            is_alive(world, (entity, AgentLocation { network: index, source, slot, row, phase: 0 }));
        records.put(&AgentRecord {
            entity,
            is_alive,
            is_despawned: world.get_entity(entity).is_err(),
            row,
            lineage: Lineage(occupant.descent),
            interval: world.get(entity).copied().filter(|_| is_alive),
            steps: position,
            genome: Bytes::new(&encoded),
            states: state.iter().map(|state| Bytes::new(bytemuck::cast_slice(state))).collect(),
            late_output: Bytes::new(bytemuck::cast_slice(&late_output)),
        })
    })
}
