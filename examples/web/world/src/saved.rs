//! A world as a file: a neurula snapshot, whose data has the bodies, the meadow, the charts and the dead mothers.

use std::collections::BTreeMap;

use neurula::{Error, Result, Snapshot, bevy_ecs::prelude::*, prelude::*};
use serde::{Deserialize, Serialize};

use crate::{
    family::{self, Family, Record},
    history::History,
    life::{Body, Kind, Meadow},
};

const VERSION: u32 = 1;

/// The name of its field tells these files from the snapshots of other programs.
#[derive(Deserialize)]
struct Header {
    ecosystem_version: u32,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    ecosystem_version: u32,
    meadow: Meadow,
    creatures: Vec<(Entity, Kind, Body)>,
    history: History,
    dead_mothers: BTreeMap<u64, Record>,
}

pub fn write(world: &mut World) -> Result<Vec<u8>> {
    let mut creatures = world.query::<(Entity, &Kind, &Body)>();
    let saved = Saved {
        ecosystem_version: VERSION,
        meadow: world.resource::<Meadow>().clone(),
        creatures: creatures.iter(world).map(|(creature, &kind, &body)| (creature, kind, body)).collect(),
        history: world.resource::<History>().clone(),
        dead_mothers: family::of_the_dead(world),
    };
    let mut bytes = Vec::new();
    Snapshot::write(world, &mut bytes, &saved).map(|()| bytes)
}

/// `world` has only its rules so far.
pub fn restore(world: &mut World, bytes: Vec<u8>, backend: Backend) -> Result<()> {
    let snapshot = Snapshot::from_bytes(bytes)?.config(ExecConfig::pinned(backend));
    let foreign = || Error::Format("it is a neurula snapshot, but not of this page's world".into());
    let Header { ecosystem_version } = snapshot.data().map_err(|_| foreign())?;
    if ecosystem_version > VERSION {
        return Err(Error::Format("it is from a newer version of this page".into()));
    }
    let restored = snapshot.restore::<Saved>(world)?;
    let Saved { mut meadow, creatures, history, dead_mothers, .. } = restored.data;
    let successor = |old: Entity| restored.entities.get(&old).copied().ok_or_else(foreign);
    meadow.networks = [successor(meadow.networks[0])?, successor(meadow.networks[1])?];
    for (creature, kind, body) in creatures {
        world.get_entity_mut(successor(creature)?).map_err(|_| foreign())?.insert((kind, body));
    }
    world.insert_resource(meadow);
    world.insert_resource(history);
    world.insert_resource(Family(dead_mothers));
    world.run_system_cached(family::keep_up).expect("it has its resources now");
    Ok(())
}
