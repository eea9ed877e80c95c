//! The `Agents` components of a world, as records.
//!
//! Each is read whole, with an executor of its own, before any is given to an entity.

use bevy_ecs::{entity::EntityHashMap, entity_disabling::Disabled, prelude::*};
use neurula_layers::{ExecConfig, Registry};
use neurula_runtime::{Devices, host_chunk};
use neurula_tensor::{Context, Place, Result, Source, ensure};
use serde_bytes::Bytes;

use super::{
    encoding::{decode_agent, decode_blueprint, decode_genome, encode_agent, encode_blueprint},
    records::{AgentRecord, PopulationRecord, RecordReader, RecordWriter, Setting},
};
use crate::{agents::Agents, resources::faults};

pub fn save(world: &mut World, records: &mut impl RecordWriter) -> Result<()> {
    // A query would miss those that the host has disabled.
    let id = world.component_id::<Agents>();
    let tables = world.archetypes().iter().filter(|archetype| id.is_some_and(|id| archetype.contains(id)));
    let holders = Vec::from_iter(tables.flat_map(|archetype| archetype.entities()).map(|holder| holder.id()));
    records.put(&holders.len())?;
    holders
        .into_iter()
        .try_for_each(|entity| save_one(world, entity, records).at(|| faults::place(world, entity)))
}

fn save_one(world: &mut World, entity: Entity, records: &mut impl RecordWriter) -> Result<()> {
    let (name, is_disabled) = (world.get::<Name>(entity).cloned(), world.get::<Disabled>(entity).is_some());
    let mut agents = world.get_mut::<Agents>(entity).expect("its archetype has one");
    let agents = agents.bypass_change_detection();
    agents.recover()?;
    let (mut blueprint, mut settings) = (agents.blueprint().clone(), Vec::new());
    let placements = &agents.placer.placements;
    blueprint.visit_configs(&mut |config| {
        settings.push(Setting::new(Entity::PLACEHOLDER, *config, placements.get(settings.len())));
    });
    #[cfg(feature = "gpu")]
    let buffers = agents.population.dump_buffers()?;
    #[cfg(not(feature = "gpu"))]
    let buffers: Vec<Vec<u8>> = Vec::new();
    records.put(&PopulationRecord {
        entity,
        name: name.as_ref().map(Name::as_str),
        is_disabled,
        blueprint: encode_blueprint(&blueprint)?,
        settings,
        progress: agents.population.progress()?,
        buffers: buffers.iter().map(|bytes| Bytes::new(bytes)).collect(),
    })?;
    let (whole, mut encoded) = (blueprint.lowered.program(), Vec::new());
    let executor = &mut agents.population.executor;
    executor.store_agents(Source::Own, &mut |_, agent| {
        records.put(&encode_agent(&whole, Source::Own, &agent, &mut encoded))
    })
}

/// A population that has no entity yet.
pub struct Restored<'a> {
    record: PopulationRecord<'a>,
    agents: Agents,
}

/// The next population of `reader`. `config` replaces every saved one.
pub fn read<'a>(
    reader: &mut impl RecordReader<'a>,
    devices: &Devices,
    registry: &Registry,
    config: Option<ExecConfig>,
) -> Result<Restored<'a>> {
    let record: PopulationRecord<'a> = reader.get()?;
    let agents =
        rebuild(&record, devices, registry, config).and_then(|agents| populate(agents, &record, reader));
    let agents =
        agents.at(|| Place::Network(record.name.map_or_else(|| record.entity.to_string(), String::from)))?;
    Ok(Restored { record, agents })
}

fn rebuild(
    record: &PopulationRecord<'_>,
    devices: &Devices,
    registry: &Registry,
    config: Option<ExecConfig>,
) -> Result<Agents> {
    let (mut blueprint, capacity) =
        (decode_blueprint(&record.blueprint, registry)?, record.progress.capacity);
    ensure!(
        record.settings.len() == 1 + blueprint.lowered.layers.len(),
        Format,
        "its settings do not match its layers"
    );
    if let Some(config) = config {
        return Agents::empty(blueprint.config(config), capacity, devices, Vec::new());
    }
    let mut settings = record.settings.iter();
    blueprint.visit_configs(&mut |config| *config = settings.next().expect("there is one for each").config());
    let placements: Option<_> = record.settings.iter().map(|setting| setting.placement(devices)).collect();
    Agents::empty(blueprint, capacity, devices, placements.unwrap_or_default())
}

fn populate<'a>(
    mut agents: Agents,
    record: &PopulationRecord<'_>,
    reader: &mut impl RecordReader<'a>,
) -> Result<Agents> {
    let (living, chunk) = (record.progress.living, host_chunk(agents.blueprint().layout().len()));
    agents.population.resume(record.progress);
    for first in (0..living).step_by(chunk) {
        let records: Vec<AgentRecord<'_>> =
            (first..living.min(first + chunk)).map(|_| reader.get()).collect::<Result<_>>()?;
        let plan = agents.population.executor.plan().expect("a population has a plan");
        let genomes: Vec<_> = records
            .iter()
            .map(|record| decode_genome(plan.whole(), Source::Own, record))
            .collect::<Result<_>>()?;
        let stored = records
            .iter()
            .zip(&genomes)
            .map(|(record, genome)| decode_agent(plan, record.entity, record, genome));
        let stored = stored.collect::<Result<_>>()?;
        agents.population.restore_agents(stored)?;
    }
    // Off the GPU nothing can read them.
    #[cfg(feature = "gpu")]
    if !record.buffers.is_empty() && agents.can_be_resident() {
        agents.population.refill_buffers(&Vec::from_iter(record.buffers.iter().map(|bytes| &bytes[..])))?;
    }
    Ok(agents)
}

impl Restored<'_> {
    /// Gives it to the successor of its entity among `entities`, which it spawns if need be.
    pub fn insert(self, world: &mut World, entities: &mut EntityHashMap<Entity>) {
        let entity = *entities.entry(self.record.entity).or_insert_with(|| world.spawn_empty().id());
        // An observer may have despawned it.
        let Ok(mut entity) = world.get_entity_mut(entity) else { return };
        self.record.name.into_iter().for_each(|name| _ = entity.insert(Name::new(name.to_owned())));
        if self.record.is_disabled {
            entity.insert(Disabled);
        }
        entity.insert(self.agents);
    }
}
