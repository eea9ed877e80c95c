//! The part of a snapshot that no executor holds: ports, `Disabled`, clocks, and the brains of the unborn.
//!
//! Saving bears no one. A brain that waits, or that cannot be born, is stored as the recipe that it is, and meets the same
//! fate in the restored world as in the saved one.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use bevy_ecs::{
    entity::{EntityHashMap, EntityHashSet},
    entity_disabling::Disabled,
    prelude::*,
};
use neurula_tensor::{Perturbation, PerturbationInternals, Result};
use serde_bytes::Bytes;

use super::records::{BrainRecord, EntityRecord, HeredityRecord, OriginRecord, RecordWriter, Role};
use crate::{
    components::{
        brain::{Brain, Given, Origin},
        lineage::Lineage,
        seat::{Egg, Seat, location_of},
    },
    dna::creature::Creature,
    forward::{
        held_outputs::HeldOutputs,
        restored_ports::{RestoredPorts, insert_known, ports_of},
    },
    lifecycle::ancestry::Ancestry,
    resources::{
        executors::{Executors, is_alive},
        lifecycle_queue::{AgentLocation, LifecycleQueue},
    },
};

fn bytes(numbers: &[f32]) -> &Bytes {
    Bytes::new(bytemuck::cast_slice(numbers))
}

/// The agents that wait to be born, in the order of their births.
pub fn unborn(world: &World, executors: &Executors) -> Vec<(Entity, BrainRecord)> {
    let (mut seen, births) = (EntityHashSet::new(), &world.resource::<LifecycleQueue>().births);
    let waiting = births.iter().filter(|&&agent| location_of(world, agent).is_none() && seen.insert(agent));
    waiting.filter_map(|&agent| Some((agent, describe(world, executors, agent, world.get(agent)?)))).collect()
}

/// Writes the records of the entities, and returns the last record of a snapshot.
pub fn save(world: &World, executors: &Executors, records: &mut impl RecordWriter) -> Result<HeredityRecord> {
    let unborn =
        unborn(world, executors).into_iter().map(|(agent, record)| (agent, Role::Unborn(Box::new(record))));
    let (mut roles, held) = (Vec::from_iter(unborn), &world.resource::<HeldOutputs>().0);
    for network in executors.networks.iter().flatten() {
        roles.push((network.entity, Role::Network { tick: network.tick }));
        for (agent, _) in network.occupants().filter(|&occupant| is_alive(world, occupant)) {
            let output = held.get(&agent).filter(|(location, _)| is_alive(world, (agent, *location)));
            let phase = location_of(world, agent).map_or(0, |location| location.phase);
            roles.push((
                agent,
                Role::Agent { phase, held_output: bytes(output.map_or(&[], |(_, values)| values)) },
            ));
        }
    }
    let entities = Vec::from_iter(roles.iter().map(|&(entity, _)| entity));
    records.put(&roles.len())?;
    for ((entity, role), ports) in roles.into_iter().zip(&ports_of(world, &entities)) {
        let ports = ports.iter().map(|(kind, values)| (*kind, bytes(values))).collect();
        records.put(&EntityRecord {
            entity,
            is_disabled: world.get::<Disabled>(entity).is_some(),
            ports,
            role,
        })?;
    }
    let given = &world.resource::<LifecycleQueue>().given_traits;
    Ok(HeredityRecord {
        ancestries: executors.networks.iter().flatten().map(|network| Ancestry::of(world, network)).collect(),
        eggs: entities.iter().copied().filter(|&entity| world.get::<Egg>(entity).is_some()).collect(),
        given_traits: entities
            .iter()
            .filter_map(|&entity| Some((entity, given.get(&entity)?.clone())))
            .collect(),
    })
}

/// Gives the restored `networks` and agents what `record` says. `entities` has the new one for each saved agent.
pub fn restore_heredity(
    world: &mut World,
    record: HeredityRecord,
    networks: &[Entity],
    entities: &EntityHashMap<Entity>,
) -> Result<()> {
    for (&network, ancestry) in networks.iter().zip(record.ancestries) {
        ancestry.restore(world, network)?;
    }
    world.try_insert_batch(record.eggs.iter().filter_map(|egg| Some((*entities.get(egg)?, Egg)))).ok();
    let given =
        record.given_traits.into_iter().filter_map(|(agent, values)| Some((*entities.get(&agent)?, values)));
    world.resource_mut::<LifecycleQueue>().given_traits.extend(given);
    Ok(())
}

fn describe(world: &World, executors: &Executors, agent: Entity, brain: &Brain) -> BrainRecord {
    let queue = world.resource::<LifecycleQueue>();
    let noted = |parent: Option<AgentLocation>| {
        Some((executors.networks[parent?.network as usize].as_ref()?.entity, parent?.row))
    };
    BrainRecord {
        network: brain.network(),
        origin: match brain.origin {
            Origin::Shared => OriginRecord::Shared,
            Origin::Perturbed(perturbation) => OriginRecord::Perturbed(perturbation.to_numbers()),
            Origin::Template => OriginRecord::Template,
            Origin::Random(key) => OriginRecord::Random(key),
            Origin::Given(_) => match brain.given().and_then(|given| given.clone()) {
                Some(Given { genome, life: Some(life) }) => {
                    OriginRecord::Creature(Box::new(Creature { genome, life }))
                }
                given => OriginRecord::Given(given.map(|given| given.genome)),
            },
            Origin::Child(parents, crossover) => OriginRecord::Child(parents, crossover),
        },
        key: brain.key,
        mutations: brain.mutations.to_vec(),
        original: brain.original,
        is_spent: brain.spent.load(Relaxed),
        is_lost: brain.lost.load(Relaxed),
        parents: queue.deferred.get(&agent).copied().unwrap_or_default().map(noted),
        lineage: queue.given_lineages.get(&agent).copied().map(Lineage),
        interval: world.get(agent).copied(),
    }
}

/// Gives the entities what `records` say. `entities` has the new one for each saved network and agent, and gets those of
/// the unborn. `locations` has each agent's by its saved network and its row.
pub fn restore(
    world: &mut World,
    records: Vec<EntityRecord<'_>>,
    entities: &mut EntityHashMap<Entity>,
    locations: &HashMap<(Entity, u32), AgentLocation>,
) {
    for record in records.iter().filter(|record| matches!(record.role, Role::Unborn(_))) {
        entities.entry(record.entity).or_insert_with(|| world.spawn_empty().id());
    }
    for EntityRecord { entity, is_disabled, ports, role } in records {
        // An observer may have despawned it.
        let Some(&entity) = entities.get(&entity).filter(|&&entity| world.get_entity(entity).is_ok()) else {
            continue;
        };
        let ports =
            ports.into_iter().map(|(kind, values)| (entity, kind, bytemuck::pod_collect_to_vec(values)));
        world.resource_mut::<RestoredPorts>().0.extend(ports);
        match role {
            Role::Network { tick } => {
                let executors =
                    Executors::of(world).filter(|executors| executors.by_entity.contains_key(&entity));
                executors.into_iter().for_each(|executors| executors.of_entity(entity).tick = tick);
            }
            Role::Agent { phase, held_output } => {
                let seat = world.get_mut::<Seat>(entity).and_then(|seat| seat.into_inner().0.as_mut());
                let location = seat.map(|location| {
                    location.phase = phase;
                    *location
                });
                let held = location
                    .filter(|_| !held_output.is_empty())
                    .map(|at| (at, bytemuck::pod_collect_to_vec(held_output)));
                world.resource_mut::<HeldOutputs>().0.extend(held.map(|held| (entity, held)));
            }
            // What was gone when the world was saved is gone here too.
            Role::Unborn(record) => conceive(
                world,
                entity,
                *record,
                &|old| entities.get(&old).copied().unwrap_or(Entity::PLACEHOLDER),
                locations,
            ),
        }
        if let Some(mut entity) = world.get_entity_mut(entity).ok().filter(|_| is_disabled) {
            entity.insert(Disabled);
        }
    }
    insert_known(world);
}

/// Gives `agent` the brain of `record`. `new` has today's entity for each that it names.
pub fn conceive(
    world: &mut World,
    agent: Entity,
    record: BrainRecord,
    new: &dyn Fn(Entity) -> Entity,
    locations: &HashMap<(Entity, u32), AgentLocation>,
) {
    let origin = match record.origin {
        OriginRecord::Shared => Origin::Shared,
        OriginRecord::Perturbed(numbers) => Origin::Perturbed(Perturbation::from_numbers(&numbers)),
        OriginRecord::Template => Origin::Template,
        OriginRecord::Random(key) => Origin::Random(key),
        OriginRecord::Given(genome) => Origin::given(genome.map(|genome| Given { genome, life: None })),
        OriginRecord::Creature(creature) => {
            Origin::given(Some(Given { genome: creature.genome, life: Some(creature.life) }))
        }
        OriginRecord::Child(parents, crossover) => Origin::Child(parents.map(new), crossover),
    };
    let mut brain = Brain::new(record.network.map(new), origin);
    (brain.key, brain.mutations, brain.original) =
        (record.key, record.mutations.into(), record.original.map(new));
    (brain.spent, brain.lost) = (record.is_spent.into(), record.is_lost.into());
    let parents = record.parents.map(|parent| locations.get(&parent?).copied());
    let Ok(mut agent) = world.get_entity_mut(agent) else { return };
    record.interval.into_iter().for_each(|interval| _ = agent.insert(interval));
    record.lineage.into_iter().for_each(|lineage| _ = agent.insert(lineage));
    // Replacing an unborn brain drops its notes, so they come after.
    let agent = agent.insert(brain).id();
    world
        .resource_mut::<LifecycleQueue>()
        .deferred
        .extend(parents.iter().any(Option::is_some).then_some((agent, parents)));
}
