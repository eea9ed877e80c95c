//! From records to a world.

use bevy_ecs::{entity::EntityHashMap, prelude::*};
use neurula_layers::{Backend, Description, ExecConfig, Fill, Registry};
use neurula_tensor::{
    Context, Error, InputKind, Memory, Perturbation, Program, Result, Source, Tensor, ensure,
};

use super::{AgentRecord, NetworkRecord, Setting, Tape, WorldRecord};
use crate::{
    Blueprint, Brain, Hardware, NetworkBuilder, OneTickLate, Placement, Seat,
    agent::{Roll, Taken},
    cohort, dispatch, fault, plan,
    runtime::{Engine, Runtime},
    tree,
};

/// Spawns the networks and agents of `tape`, and sets the world's clock. `config` replaces every saved one.
///
/// Returns the new entity for each saved one, and what `rest` makes of the records after the agents. On
/// failure the world is as it was.
pub fn restore<'a, P: Tape<'a>, T>(
    world: &mut World,
    tape: &mut P,
    registry: &Registry,
    config: Option<ExecConfig>,
    rest: impl FnOnce(&mut P) -> Result<T>,
) -> Result<(EntityHashMap<Entity>, T)> {
    let hardware = Runtime::scope(world, |_, runtime| runtime.hardware.clone())?;
    let mut restorer = Restorer {
        world,
        hardware,
        entities: EntityHashMap::new(),
        networks: Vec::new(),
        agents: Vec::new(),
    };
    let read = || -> Result<_> {
        let WorldRecord { tick, networks } = tape.get()?;
        (0..networks).try_for_each(|_| restorer.network(tape, registry, config))?;
        Ok((tick, rest(tape)?))
    };
    let read = read();
    let Restorer { world, entities, networks, agents, .. } = restorer;
    let (tick, data) = read.inspect_err(|_| {
        for entity in networks.into_iter().chain(entities.values().copied()) {
            world.try_despawn(entity).ok();
        }
    })?;
    Runtime::scope(world, |_, runtime| runtime.tick = tick)?;
    for Revived { entity, network, seat, perturbation, lineage, interval, is_alive, is_despawned } in agents {
        match world.get_entity_mut(entity) {
            Ok(mut agent) if is_alive => {
                if let Some(interval) = interval {
                    agent.insert(interval);
                }
                agent.insert((Brain::seated(network, seat.source, perturbation), Seat(Some(seat)), lineage));
                continue;
            }
            Ok(agent) if is_despawned => agent.despawn(),
            _ => {}
        }
        world.resource_mut::<Roll>().deaths.push((entity, seat));
    }
    Ok((entities, data))
}

/// An agent that is in the pool, and gets its components once the whole snapshot has been read.
struct Revived {
    entity: Entity,
    network: Entity,
    seat: Taken,
    perturbation: Option<Perturbation>,
    lineage: crate::Lineage,
    interval: Option<crate::ThinkEvery>,
    is_alive: bool,
    is_despawned: bool,
}

struct Restorer<'w> {
    world: &'w mut World,
    hardware: Hardware,
    entities: EntityHashMap<Entity>,
    networks: Vec<Entity>,
    agents: Vec<Revived>,
}

impl Restorer<'_> {
    fn network<'a>(
        &mut self,
        tape: &mut impl Tape<'a>,
        registry: &Registry,
        config: Option<ExecConfig>,
    ) -> Result<()> {
        let record: NetworkRecord<'_> = tape.get()?;
        let network = blueprint(&record, registry)?.spawn_in(self.world);
        self.networks.push(network);
        let configured = self.configure(network, &record, config);
        configured
            .and_then(|()| self.populate(network, record, tape))
            .at(|| fault::place(self.world, network))
    }

    fn configure(
        &mut self,
        network: Entity,
        record: &NetworkRecord<'_>,
        config: Option<ExecConfig>,
    ) -> Result<()> {
        let mut entities = vec![network];
        tree::walk(self.world, network, (), &mut |layer, ()| entities.push(layer));
        ensure!(entities.len() == record.settings.len(), Format, "its settings do not match its layers");
        for (entity, setting) in entities.into_iter().zip(&record.settings) {
            self.entities.insert(setting.entity, entity);
            let mut entity = self.world.entity_mut(entity);
            match config {
                Some(config) if entity.id() == network => entity.insert(config),
                Some(_) => continue,
                // Dispatch keeps to the backend that a network is on, and the two differ in their last bits.
                None if setting.is_on_gpu && !self.hardware.has_real_gpu() => entity.insert(setting.config()),
                None => entity
                    .insert((setting.config(), Placement::on(backend(setting.is_on_gpu), setting.config()))),
            };
        }
        let mut entity = self.world.entity_mut(network);
        if record.is_late {
            entity.insert(OneTickLate {});
        }
        if let Some(name) = record.name {
            entity.insert(Name::new(name.to_owned()));
        }
        #[cfg(feature = "gpu")]
        if let Some((steps, ticks, buffers)) = &record.resident {
            entity.insert(crate::Resident::refill(*steps, *ticks, buffers, self.hardware.gpu()?)?);
        }
        ensure!(
            cfg!(feature = "gpu") || record.resident.is_none(),
            NoGpu,
            "it is resident, and neurula was built without its `gpu` feature"
        );
        let newcomers = self.world.get::<Placement>(network).is_none().then_some((network, record.agents));
        dispatch::place_expecting(self.world, newcomers)?;
        plan::replan_changed(self.world)
    }

    fn populate<'a>(
        &mut self,
        network: Entity,
        record: NetworkRecord<'_>,
        tape: &mut impl Tape<'a>,
    ) -> Result<()> {
        Runtime::scope(self.world, |world, runtime| {
            let gone = || Error::Missing("it was despawned as it was restored".into());
            let index = *runtime.by_network.get(&network).ok_or_else(gone)?;
            let engine = runtime.engine(index);
            engine.halted.clone().map_or(Ok(()), Err)?;
            let together = cohort::together(engine.plan.as_ref().ok_or_else(gone)?.layout.len());
            let mut rows = record.free_rows.clone();
            for (source, count) in Source::ALL.into_iter().zip(record.agents) {
                for first in (0..count).step_by(together) {
                    let records = (first..count.min(first + together))
                        .map(|_| tape.get())
                        .collect::<Result<Vec<_>>>()?;
                    let fresh = |record: &AgentRecord<'_>| {
                        *self.entities.entry(record.entity).or_insert_with(|| world.spawn_empty().id())
                    };
                    let entities: Vec<_> = records.iter().map(fresh).collect();
                    let seats = seat(engine, index, source, &entities, &records, &self.hardware)?;
                    for ((record, entity), seat) in records.into_iter().zip(entities).zip(seats) {
                        let AgentRecord { row, lineage, interval, is_alive, is_despawned, .. } = record;
                        rows.push(row);
                        self.agents.push(Revived {
                            entity,
                            network,
                            seat,
                            perturbation: perturbation(source, &record)?,
                            lineage,
                            interval,
                            is_alive,
                            is_despawned,
                        });
                    }
                }
            }
            rows.sort_unstable();
            ensure!(rows.iter().copied().eq(0..rows.len() as u32), Format, "its agents' rows clash");
            (engine.rows.free, engine.rows.end, engine.litters) =
                (record.free_rows, rows.len(), record.litters);
            Ok(())
        })?
    }
}

fn backend(is_gpu: bool) -> Backend {
    if is_gpu { Backend::Gpu } else { Backend::Cpu }
}

impl Setting {
    fn config(&self) -> ExecConfig {
        let backend = self.wants_gpu.map_or(Backend::Auto, backend);
        let config = if self.pinned { ExecConfig::pinned(backend) } else { ExecConfig::preferring(backend) };
        config.multi_core(self.multi_core).tile_size(self.tile_size)
    }
}

fn blueprint(record: &NetworkRecord<'_>, registry: &Registry) -> Result<Blueprint> {
    let layers: Vec<Description> = serde_json::from_str(record.layers)
        .map_err(|error| Error::Format(format!("the description of a network is damaged: {error}")))?;
    let builder = NetworkBuilder::new(record.features.map_or(InputKind::Tokens, InputKind::Features));
    let builder = layers
        .iter()
        .try_fold(builder, |builder, layer| registry.block(layer).map(|block| builder.layer(block)))?;
    let mut tensors = std::collections::HashMap::new();
    for tensor in &record.tensors {
        tensors.insert(
            tensor.name,
            Tensor::from_bytes(&tensor.shape, tensor.dtype.parse()?, tensor.bytes.to_vec())?,
        );
    }
    builder.seed(record.seed).build_from(Fill::From(&|name| tensors.get(name).cloned()))
}

/// Puts agents in the pool, with their genomes, states and late outputs.
fn seat(
    engine: &mut Engine,
    index: u32,
    source: Source,
    entities: &[Entity],
    records: &[AgentRecord<'_>],
    hardware: &Hardware,
) -> Result<Vec<Taken>> {
    let (plan, cohort) = engine.running(source).expect("the network was planned");
    cohort.reserve(records.len(), plan, hardware)?;
    let (mut seats, mut genomes, mut started, mut memories) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (&entity, record) in entities.iter().zip(records) {
        let seat = cohort.join(index, entity, record.row, record.lineage);
        seats.push(seat);
        if source == Source::Own {
            decode_genome(plan.whole(), record.genome, &mut genomes)?;
        }
        genomes.extend(perturbation(source, record)?.into_iter().flat_map(Perturbation::to_numbers));
        if record.steps > 0 {
            cohort.positions[seat.slot as usize] = record.steps;
            started.push(seat.slot);
            memories.push(decode_memory(plan.whole(), record)?);
        }
        if !record.late_output.is_empty() {
            let fits = record.late_output.len().is_multiple_of(4 * plan.outputs);
            ensure!(fits, Format, "an agent's output does not fit its network");
            cohort.batches.owe(seat.slot, &bytemuck::pod_collect_to_vec(record.late_output), plan.outputs)?;
        }
    }
    if !genomes.is_empty() {
        cohort.write_genomes(&seats.iter().map(|seat| seat.slot).collect::<Vec<_>>(), &genomes)?;
    }
    cohort.stations.iter_mut().try_for_each(|station| station.stage.write_memories(&started, &memories))?;
    Ok(seats)
}

fn perturbation(source: Source, record: &AgentRecord<'_>) -> Result<Option<Perturbation>> {
    if source != Source::Perturbed {
        return Ok(None);
    }
    ensure!(record.genome.len() == 4 * Perturbation::LENGTH, Format, "an agent's perturbation is damaged");
    Ok(Some(Perturbation::from_numbers(&bytemuck::pod_collect_to_vec(record.genome))))
}

fn decode_genome(whole: &Program, mut bytes: &[u8], genomes: &mut Vec<f32>) -> Result<()> {
    let expected: usize =
        whole.parameters.iter().map(|parameter| parameter.dtype.bytes(parameter.genes.len())).sum();
    ensure!(bytes.len() == expected, Format, "an agent's genome does not fit its network");
    for parameter in &whole.parameters {
        let start = genomes.len();
        genomes.resize(start + parameter.genes.len(), 0.0);
        parameter.dtype.decode(bytes, &mut genomes[start..]);
        bytes = &bytes[parameter.dtype.bytes(parameter.genes.len())..];
    }
    Ok(())
}

fn decode_memory(whole: &Program, record: &AgentRecord<'_>) -> Result<Memory> {
    let expected = whole.states.iter().map(|state| 4 * state.length(record.steps as usize));
    let fits = record.steps <= i32::MAX as u32 && expected.eq(record.states.iter().map(|state| state.len()));
    ensure!(fits, Format, "an agent's state does not fit its network");
    Ok(record.states.iter().map(|state| bytemuck::pod_collect_to_vec(state)).collect())
}
