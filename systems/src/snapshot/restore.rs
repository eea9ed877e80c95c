//! From records to a world.
//!
//! Each network is spawned, placed and planned by itself, and its executor is then filled. On failure
//! all that was spawned is despawned again.

use bevy_ecs::{entity::EntityHashMap, prelude::*};
use neurula_layers::{ExecConfig, Registry};
use neurula_runtime::{Devices, host_chunk};
use neurula_tensor::{Context, Error, Perturbation, PerturbationInternals, Result, Source, ensure};

use super::{
    encoding::{decode_agent, decode_blueprint, decode_genome},
    entities, populations,
    records::{AgentRecord, HeredityRecord, NetworkRecord, RecordReader, WorldRecord},
};
use crate::{
    components::{
        brain::Brain,
        lineage::Lineage,
        placement::Placement,
        ports::OneTickLate,
        seat::{Seat, ThinkEvery},
    },
    dispatch,
    network::tree,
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
        let records = (0..count).map(|_| reader.get()).collect::<Result<Vec<_>>>()?;
        let count: usize = if version > 2 { reader.get()? } else { 0 };
        let populations = (0..count).map(|_| populations::read(reader, &restorer.devices, registry, config));
        let populations = populations.collect::<Result<Vec<_>>>()?;
        let heredity: HeredityRecord = if version > 3 { reader.get()? } else { HeredityRecord::default() };
        for (ancestry, &network) in heredity.ancestries.iter().zip(&restorer.networks) {
            ancestry.require_length(Executors::scope(restorer.world, |_, executors| {
                executors.of_entity(network).layout.len()
            })?)?;
        }
        Ok((tick, records, populations, heredity))
    };
    let read = read();
    let Restorer { world, mut entities, networks, agents, .. } = restorer;
    let (tick, records, populations, heredity) = read.inspect_err(|_| {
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
    entities::restore_heredity(world, heredity, &networks, &entities)?;
    populations.into_iter().for_each(|population| population.insert(world, &mut entities));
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
        let network = decode_blueprint(&record.blueprint, registry)?.spawn_in(self.world);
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
                None => match setting.placement(&self.devices) {
                    Some(placement) => entity.insert((setting.config(), placement)),
                    None => entity.insert(setting.config()),
                },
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
