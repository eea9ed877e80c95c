//! The numbers behind the charts.

use neurula::{
    Speciation,
    bevy_ecs::{self, prelude::*},
};
use serde::{Deserialize, Serialize};

use crate::life::Meadow;

/// When there are this many censuses, every other one is dropped, and they are taken half as often.
const MAX_CENSUSES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
struct Census {
    tick: u64,
    plants: usize,
    /// By kind: each living species, and its size.
    species: [Vec<(u32, usize)>; 2],
}

#[derive(Resource, Clone, Default, Serialize, Deserialize)]
pub struct History {
    censuses: Vec<Census>,
    halvings: u8,
}

impl History {
    fn interval(&self) -> u64 {
        4 << self.halvings.min(48)
    }
}

fn census(world: &World) -> Census {
    let meadow = world.resource::<Meadow>();
    let species = meadow.networks.map(|network| {
        let living = world.get::<Speciation>(network).into_iter().flat_map(Speciation::living);
        living.map(|living| (living.species.0, living.size)).collect()
    });
    Census { tick: meadow.tick, plants: meadow.plants.len(), species }
}

pub fn take_census(world: &mut World) {
    if !world.resource::<Meadow>().tick.is_multiple_of(world.resource::<History>().interval()) {
        return;
    }
    let (census, mut history) = (census(world), world.resource_mut::<History>());
    history.censuses.push(census);
    if history.censuses.len() >= MAX_CENSUSES {
        history.halvings += 1;
        let interval = history.interval();
        history.censuses.retain(|census| census.tick.is_multiple_of(interval));
    }
}

pub fn to_json(world: &World) -> serde_json::Result<String> {
    let (past, present) = (&world.resource::<History>().censuses, census(world));
    serde_json::to_string(&Vec::from_iter(past.iter().chain([&present])))
}
