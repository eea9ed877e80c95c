//! Saving a world, and carrying on from it.

use neurula::{Noise, Perturbation, Snapshot, bevy_ecs::prelude::*, prelude::*};
use neurula_systems::BlueprintInternals;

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
    refused(&changed(12), "format version 3, and this neurula reads 1");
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
fn a_faulty_world_is_not_saved_over_a_good_file() {
    let (folder, mut simulation) = (tempfile::tempdir().unwrap(), Simulation::new());
    let path = folder.path().join("world.snapshot");
    let network = simulation.network(stateful(), Backend::Cpu);
    Snapshot::save(&mut simulation.world, &path, &()).unwrap();
    let good = std::fs::read(&path).unwrap();
    simulation.world.spawn((Brain::random(network, 0).mutated(-1.0), Name::new("runt")));
    assert_mentions(Snapshot::save(&mut simulation.world, &path, &()).unwrap_err(), &["`runt`", "scale"]);
    assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (good, 1));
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
