//! Saving a world, and carrying on from it.

use std::collections::BTreeMap;

use neurula::{
    Noise, Perturbation, Snapshot,
    bevy_ecs::{entity::EntityHashMap, entity_disabling::Disabled, prelude::*},
    prelude::*,
};
use neurula_systems::BlueprintInternals;
use serde::{Deserialize, Serialize};

use crate::{living::*, support::*};

fn creatures(simulation: &mut Simulation) -> Vec<(Entity, Creature)> {
    let mut query = simulation.world.query::<(Entity, &Body, &Input<6>, &Output<3>)>();
    query
        .iter(&simulation.world)
        .map(|(agent, &body, &input, &output)| (agent, (body, input, output)))
        .collect()
}

fn small_snapshot(backend: Backend) -> Vec<u8> {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), backend);
    simulation.world.entity_mut(network).insert(Name::new("forager"));
    let agents = [Brain::shared(network), Brain::random(network, 1)].map(|brain| simulation.agent(brain));
    simulation.feed(&agents, &random(1, 12)[..6], &mut []);
    let mut bytes = Vec::new();
    Snapshot::write(&mut simulation.world, &mut bytes, &agents).unwrap();
    bytes
}

#[test]
fn a_restored_world_continues_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("world.snapshot");
    for backend in backends() {
        let mut original = living_world(2, backend);
        (0..25).for_each(|_| original.tick());
        let saved = creatures(&mut original);
        Snapshot::save(&mut original.world, &path, &saved).unwrap();

        // Entities that are there already shift every new one.
        let mut copy = empty_world(1);
        copy.world.spawn_batch([(); 17]);
        let restored =
            Snapshot::open(&path).unwrap().restore::<Vec<(Entity, Creature)>>(&mut copy.world).unwrap();
        copy.world.insert_batch(
            restored.data.into_iter().map(|(old, creature)| (restored.entities[&old], creature)),
        );
        let mut unsaved = living_world(2, backend);
        (0..25).for_each(|_| unsaved.tick());

        let hashes = [original, copy, unsaved].map(|mut simulation| {
            (0..25).for_each(|_| simulation.tick());
            world_hash(&mut simulation)
        });
        assert_eq!(hashes, [hashes[0]; 3], "{backend}");
    }
}

#[test]
fn perturbed_agents_keep_their_noise_and_their_state() {
    let input = random(1, 12);
    let noise = |seed| Perturbation::new(Noise::new(seed), 0.2).rank(2);
    for backend in backends() {
        let (mut original, mut copy, mut bytes) = (Simulation::new(), Simulation::new(), Vec::new());
        let network = original.network(stateful(), backend);
        original.agent(Brain::random(network, 1));
        let agents = [1, 2].map(|seed| original.agent(Brain::perturbed(network, noise(seed))));
        original.feed(&agents, &input[..6], &mut []);
        Snapshot::write(&mut original.world, &mut bytes, &agents).unwrap();

        let restored = Snapshot::from_bytes(bytes).unwrap().restore::<[Entity; 2]>(&mut copy.world).unwrap();
        let agents = restored.data.map(|old| restored.entities[&old]);
        copy.world
            .insert_batch(agents.map(|agent| (agent, (DynamicInput::default(), DynamicOutput::default()))));
        copy.feed(&agents, &input[6..], &mut []);
        for (seed, agent) in (1..).zip(agents) {
            let expected = stateful().build().unwrap().perturbed(noise(seed)).unwrap();
            assert_close(&expected.reference(&input)[3..], &copy.output(agent), backend);
            assert_eq!(Blueprint::of(&mut copy.world, agent).unwrap().genome(), expected.genome());
        }
    }
}

#[test]
fn a_snapshot_can_move_to_another_backend() {
    let input = random(1, 12);
    let snapshot = Snapshot::from_bytes(small_snapshot(*backends().last().unwrap())).unwrap();
    let mut simulation = Simulation::on(Hardware::default().without_gpu());
    if has_gpu() {
        assert_mentions(
            snapshot.restore::<[Entity; 2]>(&mut simulation.world).unwrap_err(),
            &["`forager`", "no GPU"],
        );
    }
    let restored =
        snapshot.config(ExecConfig::default()).restore::<[Entity; 2]>(&mut simulation.world).unwrap();
    let agents = restored.data.map(|old| restored.entities[&old]);
    simulation
        .world
        .insert_batch(agents.map(|agent| (agent, (DynamicInput::default(), DynamicOutput::default()))));
    simulation.feed(&agents, &input[6..], &mut []);
    for agent in agents {
        let expected = Blueprint::of(&mut simulation.world, agent).unwrap().reference(&input);
        assert_close(&expected[3..], &simulation.output(agent), agent);
    }
}

#[test]
fn a_damaged_or_newer_file_is_refused_by_name() {
    let (folder, sound) = (tempfile::tempdir().unwrap(), small_snapshot(Backend::Cpu));
    let refused = |bytes: &[u8], cause: &str| {
        let path = folder.path().join("old.snapshot");
        std::fs::write(&path, bytes).unwrap();
        assert_mentions(Snapshot::open(&path).unwrap_err(), &["old.snapshot", cause]);
    };
    let changed = |at: usize| [&sound[..at], &[sound[at] ^ 2], &sound[at + 1..]].concat();
    refused(b"", "not a neurula snapshot");
    refused(&[&sound[..12], &[5], &sound[13..]].concat(), "format version 5, and this neurula reads up to 4");
    for at in [16, 100, sound.len() / 2, sound.len() - 1] {
        refused(&changed(at), "damaged");
        refused(&sound[..at], "cut short");
    }
    assert_mentions(Snapshot::open(folder.path().join("absent")).unwrap_err(), &["absent"]);
}

#[test]
fn a_failed_restore_leaves_the_world_as_it_was() {
    let (sound, mut simulation) = (small_snapshot(Backend::Cpu), Simulation::new());
    let mut attempt = |bytes: Vec<u8>| {
        let error = Snapshot::from_bytes(bytes).unwrap().restore::<u8>(&mut simulation.world).unwrap_err();
        simulation.tick();
        assert_eq!(
            simulation.world.query::<AnyOf<(&Brain, &ExecConfig)>>().iter(&simulation.world).count(),
            0
        );
        error
    };
    assert_mentions(attempt(sound.clone()), &["not a `u8`"]);
    // Damage under a checksum that fits it.
    for at in (16..sound.len() - 4).step_by(37) {
        let mut bytes = sound[..sound.len() - 4].to_vec();
        bytes[at] ^= 0x41;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        attempt(bytes);
    }
}

#[test]
fn a_world_with_a_stillborn_agent_is_saved_and_keeps_its_fault() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let [mother, father] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
    simulation.tick();
    simulation.world.despawn(father);
    simulation.tick();
    let child = simulation.agent(Brain::crossed(mother, father, Crossover::Uniform));
    assert_eq!(simulation.try_tick().len(), 1);

    let (mut copy, entities) = copy_of(&mut simulation);
    assert_eq!(copy.genome(entities[&mother]), simulation.genome(mother));
    assert_eq!(Vec::from_iter(copy.try_tick().iter().map(|fault| fault.0)), [entities[&child]]);
}

/// Saved with no data of the user's, and restored into a new world.
fn copy_of(simulation: &mut Simulation) -> (Simulation, EntityHashMap<Entity>) {
    let (mut bytes, mut copy) = (Vec::new(), Simulation::new());
    Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
    let restored = Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut copy.world).unwrap();
    (copy, restored.entities.into_iter().collect())
}

#[test]
fn inputs_outputs_and_sleep_come_back_without_the_users_help() {
    let (mut simulation, input) = (Simulation::new(), random(4, 6));
    let network = simulation.network(stateful(), Backend::Cpu);
    let [listed, asleep] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
    let ports = (Input::<6>(input[..].try_into().unwrap()), Output([0.0; 3]));
    let inline = simulation.world.spawn((Brain::random(network, 3), ports)).id();
    simulation.feed(&[listed, asleep], &input, &mut []);
    simulation.world.entity_mut(asleep).insert(Disabled);

    let (mut copy, entities) = copy_of(&mut simulation);
    let outputs = |simulation: &Simulation, [listed, asleep, inline]: [Entity; 3]| {
        let inline = simulation.world.get::<Output<3>>(inline).unwrap().0.to_vec();
        [simulation.output(listed), simulation.output(asleep), inline]
    };
    let (agents, before) = ([listed, asleep, inline], outputs(&simulation, [listed, asleep, inline]));
    let twins = agents.map(|agent| entities[&agent]);
    assert_eq!(outputs(&copy, twins), before);
    [&mut simulation, &mut copy].into_iter().for_each(Simulation::tick);
    let after = outputs(&copy, twins);
    assert_eq!(after, outputs(&simulation, agents));
    assert_eq!([0, 1, 2].map(|agent| after[agent] == before[agent]), [false, true, false]);
}

#[test]
fn any_serde_value_comes_back_and_its_version_can_be_read_first() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "kind")]
    enum Plant {
        Moss,
        Tree { rings: u64 },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(untagged)]
    enum Label {
        Number(i8),
        Word(String),
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Garden {
        version: u32,
        plants: Vec<Plant>,
        labels: (Label, Label),
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
        notes: serde_json::Value,
        beds: BTreeMap<(i32, i32), Option<Option<u128>>>,
        water: Result<f64, char>,
        #[serde(flatten)]
        rest: BTreeMap<String, f32>,
    }
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let garden = Garden {
        version: 7,
        plants: vec![Plant::Tree { rings: u64::MAX }, Plant::Moss],
        labels: (Label::Word("脳".into()), Label::Number(-3)),
        owner: None,
        notes: serde_json::json!({ "deep": [1, null, -2.5, { "yes": true }] }),
        beds: [((0, -1), Some(None)), ((2, 2), None), ((3, 0), Some(Some(u128::MAX)))].into(),
        water: Ok(f64::INFINITY),
        rest: [("shade".into(), 0.1)].into(),
    };
    let mut bytes = Vec::new();
    Snapshot::write(&mut Simulation::new().world, &mut bytes, &garden).unwrap();
    let snapshot = Snapshot::from_bytes(bytes).unwrap();
    assert_eq!(snapshot.data::<Versioned>().unwrap().version, 7);
    assert_eq!(snapshot.restore::<Garden>(&mut Simulation::new().world).unwrap().data, garden);
}

#[test]
fn looking_at_a_world_changes_nothing_in_it() {
    let child_after = |look: fn(&mut World, Entity)| {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), Backend::Cpu);
        let [mother, donor] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
        simulation.tick();
        let other = dna::flatten(&mut simulation.world, donor).unwrap();
        let child = simulation.agent(Brain::child_of(mother).mutated(0.1));
        look(&mut simulation.world, network);
        dna::restore(&mut simulation.world, mother, &other).unwrap();
        simulation.tick();
        (simulation.genome(child), simulation.lineage(child).id())
    };
    let unseen = child_after(|_, _| ());
    assert_eq!(child_after(|world, _| Snapshot::write(world, std::io::sink(), &()).unwrap()), unseen);
    let count = |world: &mut World, network| {
        assert_eq!(dna::Population::of(world, network).unwrap().agents().len(), 3);
    };
    assert_eq!(child_after(count), unseen);
}

#[test]
fn data_of_another_type_is_an_error_and_a_mother_who_just_died_can_still_give_birth() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let mother = simulation.agent(Brain::random(network, 1));
    let (genome, mut bytes) = (simulation.genome(mother), Vec::new());
    simulation.world.despawn(mother);
    Snapshot::write(&mut simulation.world, &mut bytes, &(1.5f64, mother)).unwrap();

    let (snapshot, mut copy) = (Snapshot::from_bytes(bytes).unwrap(), Simulation::new());
    assert_mentions(
        snapshot.restore::<(String, Entity)>(&mut copy.world).unwrap_err(),
        &["is not a", "String"],
    );
    let restored = snapshot.restore::<(f64, Entity)>(&mut copy.world).unwrap();
    let mother = restored.entities[&restored.data.1];
    let child = copy.agent(Brain::child_of(mother));
    copy.tick();
    assert!(copy.world.get_entity(mother).is_err() && copy.genome(child) == genome);
}
