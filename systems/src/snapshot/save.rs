//! From a world to records.

use bevy_ecs::prelude::*;
use neurula_layers::{Backend, Description, ExecConfig};
use neurula_tensor::{Context, Error, InputKind, Program, Result, Source, Tensor};
use serde_bytes::Bytes;

use super::{AgentRecord, NetworkRecord, Setting, Sink, TensorRecord, WorldRecord};
use crate::{
    Blueprint, Network, OneTickLate, Placement, births,
    cohort::{self, Cohort, Occupant},
    fault,
    runtime::{Engine, Runtime},
    tree,
};

/// Gives `sink` every network and agent. Agents that wait to be born are born first.
pub fn save(world: &mut World, sink: &mut impl Sink) -> Result<()> {
    let refusal = births::hasten(world)?.into_iter().next();
    Runtime::scope(world, |world, Runtime { tick, engines, .. }| {
        for engine in engines.iter().flatten() {
            engine
                .loss
                .clone()
                .or(engine.halted.clone())
                .map_or(Ok(()), Err)
                .at(|| fault::place(world, engine.network))?;
        }
        if let Some((agent, error)) = refusal {
            return Err(error.at(fault::place(world, agent)));
        }
        sink.put(&WorldRecord { tick: *tick, networks: engines.iter().flatten().count() })?;
        for (index, engine) in (0..).zip(engines) {
            let Some(engine) = engine else { continue };
            save_network(world, engine, sink)?;
            let plan = engine.plan.as_ref().expect("a network that is not halted has a plan");
            for cohort in &mut engine.cohorts {
                save_agents(world, index, plan.whole(), cohort, sink)?;
            }
        }
        Ok(())
    })?
}

fn save_network(world: &World, engine: &Engine, sink: &mut impl Sink) -> Result<()> {
    let (network, blueprint) = (engine.network, Blueprint::read(world, engine.network)?);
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
    let resident = world.get::<crate::Resident>(network).map(crate::Resident::dump).transpose()?;
    #[cfg(not(feature = "gpu"))]
    let resident: Option<(usize, u32, Vec<Vec<u8>>)> = None;
    sink.put(&NetworkRecord {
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
        free_rows: engine.rows.free.clone(),
        litters: engine.litters.clone(),
        agents: engine.cohorts.each_ref().map(|cohort| cohort.slots.in_use()),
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
    engine: u32,
    whole: &Program,
    cohort: &mut Cohort,
    sink: &mut impl Sink,
) -> Result<()> {
    cohort.batches.finish()?;
    let parameters = if cohort.source == Source::Own { &whole.parameters[..] } else { &[] };
    let length = whole.stored_length(cohort.source);
    let mut encoded = Vec::new();
    for slots in cohort.taken().chunks(cohort::together(length + cohort.longest_memory(whole))) {
        let mut genomes = vec![0.0; slots.len() * length];
        if length > 0 {
            cohort.read_genomes(slots, &mut genomes)?;
        }
        let started: Vec<_> =
            slots.iter().copied().filter(|&slot| cohort.positions[slot as usize] > 0).collect();
        let mut memories = cohort.read_memories(whole, &started)?.into_iter();
        for (index, &slot) in slots.iter().enumerate() {
            encoded.clear();
            if cohort.source == Source::Perturbed {
                encoded.extend(bytemuck::cast_slice(&genomes[index * length..][..length]));
            }
            for parameter in parameters {
                let (start, genes) = (encoded.len(), &genomes[index * length..][parameter.genes.clone()]);
                encoded.resize(start + parameter.dtype.bytes(genes.len()), 0);
                parameter.dtype.encode(genes, &mut encoded[start..]);
            }
            let (&Occupant { agent, row, lineage }, steps) =
                (cohort.occupant(slot), cohort.positions[slot as usize]);
            let memory = (steps > 0).then(|| memories.next()).flatten().unwrap_or_default();
            let lives = cohort.is_alive(world, engine, slot);
            let late_output =
                cohort.batches.outputs(slot, std::iter::empty()).filter(|_| cohort.batches.is_late);
            sink.put(&AgentRecord {
                entity: agent,
                is_alive: lives,
                is_despawned: world.get_entity(agent).is_err(),
                row,
                lineage,
                interval: world.get(agent).copied().filter(|_| lives),
                steps,
                genome: Bytes::new(&encoded),
                states: memory.iter().map(|state| Bytes::new(bytemuck::cast_slice(state))).collect(),
                late_output: Bytes::new(bytemuck::cast_slice(
                    late_output.map_or(&[], |output| output.values),
                )),
            })?;
        }
    }
    Ok(())
}
