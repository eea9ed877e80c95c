//! All that the page shows of the creature that it follows.

use neurula::{Egg, Probe, Species, bevy_ecs::prelude::*, prelude::*};
use serde_json::{Value, json};

use crate::{
    family::{Family, Record},
    life::{Body, Kind, Meadow},
};

pub fn followed(world: &mut World) -> Option<Entity> {
    world.query_filtered::<Entity, With<Probe>>().iter(world).next()
}

pub fn describe(world: &mut World) -> Option<Value> {
    let (creature, mut all) = (followed(world)?, world.query::<(&Lineage, &Body)>());
    let creature = world.entity(creature);
    let (&kind, body, probe, senses) = creature.components::<(&Kind, &Body, &Probe, &Input<7>)>();
    // One that was laid in this tick has no lineage before the next.
    let lineage = creature.get::<Lineage>();
    let (id, mother) = (lineage.map(Lineage::id), lineage.and_then(|own| own.parents().first().copied()));
    let children = |mother: Option<u64>| {
        let is_child = |other: &Lineage| mother.is_some_and(|mother| other.parents().contains(&mother));
        let found = all.iter_manual(world).filter(|(other, _)| is_child(other) && Some(other.id()) != id);
        let mut numbers = Vec::from_iter(found.map(|(_, body)| body.number));
        numbers.sort_unstable();
        numbers
    };
    let (sisters, daughters) = (children(mother), children(id));
    let record = |id: Option<u64>| world.resource::<Family>().0.get(&id?).map(record);
    Some(json!({
        "number": body.number,
        "kind": kind as u8,
        "species": creature.get::<Species>(),
        "isEgg": creature.contains::<Egg>(),
        "age": lineage.map_or(0, |own| world.resource::<Meadow>().tick.saturating_sub(own.birth_tick())),
        "generation": lineage.map(Lineage::generation),
        "meals": body.meals,
        "energy": body.energy,
        "senses": senses.0,
        "layers": Vec::from_iter(probe.layers().map(|(_, values)| values)),
        "own": record(id),
        "mother": record(mother),
        "motherLives": all.iter(world).any(|(other, _)| Some(other.id()) == mother),
        "sisters": sisters,
        "daughters": daughters,
    }))
}

fn record(Record { number, traits, genome }: &Record) -> Value {
    let tensors = genome.layout().entries().iter().map(|entry| {
        json!({ "name": entry.name, "shape": entry.shape, "values": genome.values()[entry.range.clone()] })
    });
    json!({ "number": number, "traits": traits, "tensors": Vec::from_iter(tensors) })
}
