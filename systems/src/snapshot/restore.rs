//! From records to a world.
//!
//! Each network is spawned, placed and planned by itself, and its executor is then filled. Records come from a file, so
//! every length is checked against the plan. On failure all that was spawned is despawned again.

use bevy_ecs::{entity::EntityHashMap, prelude::*};
use neurula_layers::{Description, ExecConfig, Fill, Registry, RegistryInternals};
use neurula_runtime::{Devices, Occupant, Plan, StoredAgent, host_chunk};
use neurula_tensor::{
    AgentState, Backend, Context, DTypeInternals, Error, InputKind, PERTURBATION_LENGTH, Perturbation,
    PerturbationInternals, Program, Result, Source, Tensor, ensure,
};

use super::{
    entities,
    records::{AgentRecord, NetworkRecord, RecordReader, Setting, WorldRecord},
};
use crate::{
    NetworkBuilderInternals,
    components::{
        brain::Brain,
        lineage::Lineage,
        placement::Placement,
        ports::OneTickLate,
        seat::{Seat, ThinkEvery},
    },
    dispatch,
    network::{NetworkBuilder, blueprint::Blueprint, tree},
    plan,
    resources::{
        executors::Executors,
        faults,
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
};

/// Spawns the networks and agents of `reader`, whose records are of this `version`. `config` replaces every saved one.
///
/// Returns the new entity for each saved one. On failure the world is as it was.
pub fn restore<'a>(
    world: &mut World,
    (reader, version): (&mut impl RecordReader<'a>, u32),
    registry: &Registry,
    config: Option<ExecConfig>,
) -> Result<EntityHashMap<Entity>> {
    let (devices, is_running) = Executors::scope(world, |world, executors| {
        executors.follow_networks(world);
        (executors.devices.clone(), !executors.by_entity.is_empty())
    })?;
    let mut restorer =
        Restorer { world, devices, entities: EntityHashMap::new(), networks: Vec::new(), agents: Vec::new() };
    let mut read = || -> Result<_> {
        let WorldRecord { tick, networks } = reader.get()?;
        (0..networks).try_for_each(|_| restorer.network(reader, registry, config))?;
        let count: usize = if version > 1 { reader.get()? } else { 0 };
        Ok((tick, (0..count).map(|_| reader.get()).collect::<Result<Vec<_>>>()?))
    };
    let read = read();
    let Restorer { world, mut entities, networks, agents, .. } = restorer;
    let (tick, records) = read.inspect_err(|_| {
        for entity in networks.iter().chain(entities.values()) {
            world.try_despawn(*entity).ok();
        }
    })?;
    Executors::scope(world, |_, executors| {
        // A network that is running keeps its own count, or its children would get the ids of earlier ones.
        executors.tick = if is_running { executors.tick.max(tick) } else { tick };
        networks.iter().for_each(|&network| executors.of_entity(network).tick = tick);
    })?;
    let locations = agents.iter().map(|agent| ((agent.saved_network, agent.seat.row), agent.seat)).collect();
    for Revived {
        entity, network, mut seat, perturbation, lineage, interval, is_alive, is_despawned, ..
    } in agents
    {
        match world.get_entity_mut(entity) {
            Ok(mut agent) if is_alive => {
                if let Some(interval) = interval {
                    // In version 1 an agent's turn was the remainder of its id, which is the turn of that phase.
                    seat.phase = (lineage.id() as u32)
                        .checked_rem(interval.0)
                        .filter(|_| version == 1)
                        .unwrap_or(seat.phase);
                    agent.insert(interval);
                }
                agent.insert((Brain::seated(network, seat.source, perturbation), Seat(Some(seat)), lineage));
                continue;
            }
            Ok(agent) if is_despawned => agent.despawn(),
            _ => {}
        }
        world.resource_mut::<LifecycleQueue>().add_death(entity, seat);
    }
    entities::restore(world, records, &mut entities, &locations);
    entities.remove(&Entity::PLACEHOLDER);
    Ok(entities)
}

/// An agent that is in the pool, and gets its components once the whole snapshot has been read.
struct Revived {
    entity: Entity,
    network: Entity,
    saved_network: Entity,
    seat: AgentLocation,
    perturbation: Option<Perturbation>,
    lineage: Lineage,
    interval: Option<ThinkEvery>,
    is_alive: bool,
    is_despawned: bool,
}

struct Restorer<'w> {
    world: &'w mut World,
    devices: Devices,
    entities: EntityHashMap<Entity>,
    networks: Vec<Entity>,
    agents: Vec<Revived>,
}

impl Restorer<'_> {
    fn network<'a>(
        &mut self,
        reader: &mut impl RecordReader<'a>,
        registry: &Registry,
        config: Option<ExecConfig>,
    ) -> Result<()> {
        let record: NetworkRecord<'_> = reader.get()?;
        let network = blueprint(&record, registry)?.spawn_in(self.world);
        self.networks.push(network);
        let configured = self.configure(network, &record, config);
        configured
            .and_then(|()| self.populate(network, record, reader))
            .at(|| faults::place(self.world, network))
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
                None if setting.is_on_gpu && !self.devices.has_real_gpu() => entity.insert(setting.config()),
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
            entity.insert(crate::components::resident::Resident::refill(
                *steps,
                *ticks,
                buffers,
                self.devices.gpu()?,
            )?);
        }
        ensure!(
            cfg!(feature = "gpu") || record.resident.is_none(),
            NoGpu,
            "it is resident, and neurula was built without its `gpu` feature"
        );
        let is_placed = self.world.get::<Placement>(network).is_some();
        dispatch::place_one(self.world, network, if is_placed { [0; 3] } else { record.agents })?;
        Executors::scope(self.world, |world, executors| {
            plan::replan_changed(world, [executors.of_entity(network)])
        })
    }

    fn populate<'a>(
        &mut self,
        network: Entity,
        record: NetworkRecord<'_>,
        reader: &mut impl RecordReader<'a>,
    ) -> Result<()> {
        Executors::scope(self.world, |world, executors| {
            let (state, gone) = (executors.of_entity(network), || {
                Error::Missing("it was despawned as it was restored".into())
            });
            state.executor.halted().cloned().map_or(Ok(()), Err)?;
            let (chunk, saved_network) = (host_chunk(state.layout.len()), record.settings[0].entity);
            for (source, count) in Source::ALL.into_iter().zip(record.agents) {
                for first in (0..count).step_by(chunk) {
                    let records: Vec<AgentRecord<'_>> =
                        (first..count.min(first + chunk)).map(|_| reader.get()).collect::<Result<_>>()?;
                    let plan = state.executor.plan().ok_or_else(gone)?;
                    let genomes: Vec<_> = records
                        .iter()
                        .map(|record| decode_genome(plan.whole(), source, record))
                        .collect::<Result<_>>()?;
                    let agents = records.iter().zip(&genomes).map(|(record, genome)| {
                        let entity =
                            *self.entities.entry(record.entity).or_insert_with(|| world.spawn_empty().id());
                        decode_agent(plan, entity, record, genome)
                    });
                    let agents = agents.collect::<Result<_>>()?;
                    let slots = state.executor.restore_agents(source, agents)?;
                    for ((record, genome), slot) in records.into_iter().zip(genomes).zip(slots) {
                        let (AgentRecord { lineage, interval, is_alive, is_despawned, .. }, (entity, seat)) =
                            (record, state.occupant(source, slot));
                        if is_alive {
                            state.register(entity, lineage.0);
                        }
                        let perturbation =
                            (source == Source::Perturbed).then(|| Perturbation::from_numbers(&genome));
                        self.agents.push(Revived {
                            entity,
                            network,
                            saved_network,
                            seat,
                            perturbation,
                            lineage,
                            interval,
                            is_alive,
                            is_despawned,
                        });
                    }
                }
            }
            state.siblings = record.siblings;
            state.executor.restore_rows(record.free_rows)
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

fn decode_agent<'a>(
    plan: &Plan,
    entity: Entity,
    record: &AgentRecord<'_>,
    genome: &'a [f32],
) -> Result<StoredAgent<'a>> {
    ensure!(
        record.late_output.len().is_multiple_of(4 * plan.outputs),
        Format,
        "an agent's output does not fit its network"
    );
    Ok(StoredAgent {
        occupant: Occupant { owner: entity.to_bits(), row: record.row, descent: record.lineage.0 },
        genome,
        position: record.steps,
        state: if record.steps > 0 { decode_state(plan.whole(), record)? } else { Vec::new() },
        late_output: bytemuck::pod_collect_to_vec(record.late_output),
    })
}

/// An own genome, the numbers of a perturbation, or nothing.
fn decode_genome(whole: &Program, source: Source, record: &AgentRecord<'_>) -> Result<Vec<f32>> {
    let (mut bytes, mut genome): (&[u8], _) = (record.genome, vec![0.0; whole.stored_length(source)]);
    if source == Source::Perturbed {
        ensure!(bytes.len() == 4 * PERTURBATION_LENGTH, Format, "an agent's perturbation is damaged");
        genome
            .copy_from_slice(&Perturbation::from_numbers(&bytemuck::pod_collect_to_vec(bytes)).to_numbers());
    } else if source == Source::Own {
        let expected: usize =
            whole.parameters.iter().map(|parameter| parameter.dtype.bytes(parameter.genes.len())).sum();
        ensure!(bytes.len() == expected, Format, "an agent's genome does not fit its network");
        for parameter in &whole.parameters {
            parameter.dtype.decode(bytes, &mut genome[parameter.genes.clone()]);
            bytes = &bytes[parameter.dtype.bytes(parameter.genes.len())..];
        }
    }
    Ok(genome)
}

fn decode_state(whole: &Program, record: &AgentRecord<'_>) -> Result<AgentState> {
    let expected = whole.states.iter().map(|state| 4 * state.length(record.steps as usize));
    let fits = record.steps <= i32::MAX as u32 && expected.eq(record.states.iter().map(|state| state.len()));
    ensure!(fits, Format, "an agent's state does not fit its network");
    Ok(record.states.iter().map(|state| bytemuck::pod_collect_to_vec(state)).collect())
}
