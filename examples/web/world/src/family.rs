//! What is remembered of the living and of their mothers.
//!
//! A mother is often dead by the time that someone asks about her child, so each genome is read once, soon after its birth.

use std::collections::{BTreeMap, BTreeSet};

use neurula::{Traits, bevy_ecs::prelude::*, dna::Genomes, prelude::*};
use serde::{Deserialize, Serialize};

use crate::life::{Body, Meadow};

const TICKS_BETWEEN_PRUNINGS: u64 = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// That of its body.
    pub number: u64,
    pub traits: BTreeMap<String, f32>,
    pub genome: Genome,
}

/// By the id of a lineage.
#[derive(Resource, Default)]
pub struct Family(pub BTreeMap<u64, Record>);

/// On a creature that has a record.
#[derive(Component)]
#[component(storage = "SparseSet")]
pub struct Recorded;

pub fn keep_up(
    mut commands: Commands,
    (mut family, meadow, mut genomes): (ResMut<Family>, Res<Meadow>, Genomes),
    newborns: Query<(Entity, &Lineage, &Body, &Traits), Without<Recorded>>,
    living: Query<&Lineage>,
) {
    for (creature, lineage, body, traits) in &newborns {
        // One on a GPU arrives a tick later. If that fails, so does the tick, with a fault.
        if let Ok(Some(genome)) = genomes.get(creature) {
            let traits = traits.iter().map(|(name, value)| (name.to_owned(), value)).collect();
            family.0.insert(lineage.id(), Record { number: body.number, traits, genome });
            commands.entity(creature).insert(Recorded);
        }
    }
    if meadow.tick.is_multiple_of(TICKS_BETWEEN_PRUNINGS) {
        let wanted = wanted(living.iter());
        family.0.retain(|id, _| wanted.contains(id));
    }
}

/// The ids of the `living` and of their mothers.
fn wanted<'a>(living: impl Iterator<Item = &'a Lineage>) -> BTreeSet<u64> {
    living.flat_map(|lineage| lineage.parents().iter().copied().chain([lineage.id()])).collect()
}

/// The records that cannot be made again: those of dead mothers.
pub fn of_the_dead(world: &mut World) -> BTreeMap<u64, Record> {
    let living = Vec::from_iter(world.query::<&Lineage>().iter(world).copied());
    let mut dead = wanted(living.iter());
    living.iter().for_each(|lineage| _ = dead.remove(&lineage.id()));
    let records = &world.resource::<Family>().0;
    dead.into_iter().filter_map(|id| Some((id, records.get(&id)?.clone()))).collect()
}
