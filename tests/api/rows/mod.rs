//! Populations without entities.

mod lives;
mod model;
#[cfg(feature = "gpu")]
pub mod shaders;
#[cfg(feature = "gpu")]
mod wiring_room;

use neurula::{
    Snapshot,
    bevy_ecs::{entity_disabling::Disabled, prelude::*},
    ndarray::{Array2, array},
    prelude::*,
};

use crate::support::*;

fn small(backend: Backend) -> Blueprint {
    Network::builder(3).layer(Gru::new(2)).config(ExecConfig::pinned(backend)).build().unwrap()
}

#[test]
fn genomes_are_written_in_any_order_of_memory_and_an_empty_row_gets_a_founder() {
    for backend in backends() {
        let network = Network::builder(2).layer(Linear::new(1)).config(ExecConfig::pinned(backend));
        let mut agents = Agents::new(network.build().unwrap(), 1).unwrap();
        agents.grow(3).unwrap();
        let first = agents.lineages().unwrap()[0];
        let by_columns = array![[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]];
        agents.set_genomes(&[2, 0], by_columns.t()).unwrap();
        assert_eq!(agents.genomes(&[2, 0]).unwrap(), by_columns.t());
        let output = agents.step(array![[10.0, f32::NAN, 10.0], [100.0, f32::NAN, 100.0]].t()).unwrap();
        assert_eq!(output, array![[546.0], [0.0], [213.0]]);
        let lineages = agents.lineages().unwrap();
        assert!(
            lineages[0] == first && lineages[1].is_none() && lineages[2].unwrap().id() != first.unwrap().id()
        );
    }
}

#[test]
fn a_mask_resets_just_its_rows() {
    for backend in backends() {
        let (mut agents, input) = (Agents::new(small(backend), 2).unwrap(), Array2::ones((2, 3)));
        let first = agents.step(input.view()).unwrap();
        agents.reset(&[false, true]).unwrap();
        let second = agents.step(input.view()).unwrap();
        assert!(
            first.row(0) != second.row(0) && first.row(1) == second.row(1) && first.row(0) != first.row(1)
        );
    }
}

#[test]
fn founders_follow_from_the_networks_seed() {
    let genomes = |seed| {
        let network = Network::builder(3).layer(Linear::new(2)).seed(seed).build().unwrap();
        Agents::new(network, 2).unwrap().genomes(&[0, 1]).unwrap()
    };
    assert!(genomes(1) == genomes(1) && genomes(1) != genomes(2));
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let mut agents = Agents::new(small(Backend::Cpu), 2).unwrap();
    agents.grow(3).unwrap();
    let (before, fates) = (agents.genomes(&[0, 1]).unwrap(), [Fate { dies: true, ..Fate::default() }; 3]);
    assert_mentions(agents.step(Array2::zeros((2, 3)).view()).unwrap_err(), &["input", "[2, 3]", "[3, 3]"]);
    assert_mentions(agents.reset(&[true]).unwrap_err(), &["mask", "1", "3 rows"]);
    assert_mentions(agents.genomes(&[2]).unwrap_err(), &["row 2", "empty"]);
    assert_mentions(agents.set_genomes(&[1, 3], before.view()).unwrap_err(), &["no row 3"]);
    assert_mentions(agents.set_genomes(&[0], before.view()).unwrap_err(), &["genomes", "[2, 42]", "[1, 42]"]);
    assert_mentions(agents.breed(&fates[1..], 0.1, Crossover::Point).unwrap_err(), &["fates", "2", "3 rows"]);
    assert_mentions(agents.breed(&fates, f32::NAN, Crossover::Point).unwrap_err(), &["scale", "NaN"]);
    assert_mentions(agents.grow(2).unwrap_err(), &["3 rows", "2"]);
    assert_mentions(agents.grow(usize::MAX).unwrap_err(), &["at most 16000000"]);
    assert!(agents.genomes(&[0, 1]).unwrap() == before && agents.capacity() == 3);

    let quantised = Network::builder(32).layer(Linear::new(1)).build().unwrap().convert(DType::Q8_0).unwrap();
    assert_mentions(Agents::new(quantised, 1).unwrap_err(), &["quantised"]);
    let huge = Network::builder(1000).layer(Linear::new(1000)).config(ExecConfig::pinned(Backend::Cpu));
    assert_mentions(Agents::new(huge.build().unwrap(), 5_000_000).unwrap_err(), &["5000000 agents"]);
    let mut readers =
        Agents::new(Network::token_builder().layer(Embedding::new(4, 2)).build().unwrap(), 2).unwrap();
    assert_mentions(
        readers.step(array![[3.0], [4.0]].view()).unwrap_err(),
        &["4 in row 1", "vocabulary of 4"],
    );
    assert_eq!(
        Agents::new(small(Backend::Cpu), 0).unwrap().step(Array2::zeros((0, 3)).view()).unwrap().dim(),
        (0, 2)
    );
}

#[test]
fn a_snapshot_keeps_the_holders_name_and_the_pins_and_can_move_it_to_the_cpu() {
    let backend = *backends().last().unwrap();
    let network =
        Network::builder(3).layer(Gru::new(2).config(ExecConfig::pinned(backend))).layer(Linear::new(2));
    let mut agents =
        Agents::new(network.config(ExecConfig::pinned(Backend::Cpu)).build().unwrap(), 3).unwrap();
    let (input, mut world, mut bytes) = (Array2::ones((3, 3)), Simulation::new().world, Vec::new());
    agents.step(input.view()).unwrap();
    let holder = world.spawn((agents, Name::new("herd"), Disabled)).id();
    Snapshot::write(&mut world, &mut bytes, &()).unwrap();
    let expected = world.get_mut::<Agents>(holder).unwrap().step(input.view()).unwrap();

    let restore = |snapshot: Snapshot, hardware| {
        let mut world = Simulation::on(hardware).world;
        let holder = snapshot.restore::<()>(&mut world)?.entities[&holder];
        assert!(
            world.get::<Name>(holder).unwrap().as_str() == "herd" && world.get::<Disabled>(holder).is_some()
        );
        world.get_mut::<Agents>(holder).unwrap().step(input.view())
    };
    let (open, offline) =
        (|| Snapshot::from_bytes(bytes.clone()).unwrap(), Hardware::default().without_gpu());
    assert_eq!(restore(open(), Hardware::default()).unwrap(), expected);
    let moved = restore(open().config(ExecConfig::pinned(Backend::Cpu)), offline.clone()).unwrap();
    assert_close(
        &Vec::from_iter(expected.iter().map(|&value| value.into())),
        moved.as_slice().unwrap(),
        "moved",
    );
    if backend == Backend::Gpu {
        assert_mentions(restore(open(), offline).unwrap_err(), &["herd", "no GPU"]);
    }
}
