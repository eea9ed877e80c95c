//! What is too large is refused before it is allocated. Each case here would take terabytes.

use neurula::{
    Error, Snapshot,
    bevy_ecs::prelude::*,
    evolution::{CartPole, Experiment, Method, Settings},
    layers::Block,
    ndarray::{Array2, Array3},
    prelude::*,
};

use crate::support::*;

#[track_caller]
fn assert_no_memory<T>(result: neurula::Result<T>, words: &[&str]) {
    let error = result.err().expect("it was granted");
    assert!(matches!(error.cause(), Error::Memory(_)), "{error}");
    assert_mentions(error, words);
}

#[test]
fn weights_outputs_and_populations_beyond_the_memory_are_refused() {
    let wide = (0..2000).fold(Network::builder(40_000), |network, _| network.layer(Linear::new(40_000)));
    assert_no_memory(wide.build(), &["the network's weights", "12806.7 GB"]);

    let network = Network::token_builder().layer(Embedding::new(2, 1 << 20)).build().unwrap();
    assert_no_memory(
        Model::new(network).forward(Array2::<u8>::zeros((1, 1 << 20)).view()),
        &["1048576 steps"],
    );

    let folder = tempfile::tempdir().unwrap();
    let network = Network::builder(4).layer(Linear::new(1 << 14)).layer(Linear::new(2)).build().unwrap();
    for method in [Method::Genetic, Method::OpenEs, Method::CmaDiagonal] {
        let experiment =
            Experiment::new(network.clone(), &CartPole).strategy(Settings::new(method).population(1 << 24));
        assert_no_memory(experiment.run(folder.path().join("run")), &["16777216 members", "low-rank"]);
    }
    if crate::support::has_gpu() {
        let strategy = Settings::new(Method::OpenEs).population(1 << 24);
        let experiment = Experiment::new(network, &CartPole).strategy(strategy).backend(Backend::Gpu);
        assert_mentions(
            experiment.run(folder.path().join("run")).unwrap_err(),
            &["16777216 members", "low-rank"],
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn agents_and_caches_beyond_the_memory_are_faults_and_the_others_carry_on() {
    let mut simulation = Simulation::new();
    let large = simulation.network(Network::builder(4096).layer(Linear::new(4096)), Backend::Cpu);
    let keeping =
        (0..1000).fold(Network::builder(1), |network, _| network.layer(Attention::new(1).head_size(1024)));
    let [keeping, small] = [keeping, stateful()].map(|network| simulation.network(network, Backend::Cpu));
    let [reader, bystander] = [keeping, small].map(|network| simulation.agent(Brain::shared(network)));
    simulation.world.spawn_batch((0..40_000).map(|key| Brain::random(large, key)));
    simulation.give(reader, &vec![0.5; 1 << 20]);
    simulation.give(bystander, &[0.5; 6]);

    let faults = simulation.try_tick();
    assert_mentions(&faults[0].1, &["genomes and state of 40000 agents", "GB of memory"]);
    assert_mentions(&faults.last().unwrap().1, &["attention caches", "`Attention::window`"]);
    assert_eq!(simulation.output(bystander).len(), 3);
}

#[test]
fn counts_and_nesting_have_limits() {
    let nested =
        |depth| (0..depth).fold(Block::from(Linear::new(2)), |inner, _| Residual::new().layer(inner));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("deepest.safetensors");
    neurula::save(&Network::builder(2).layer(nested(32)).build().unwrap(), &path).unwrap();
    Model::load(path).unwrap().forward(Array3::ones((1, 1, 2)).view()).unwrap();
    assert_mentions(Network::builder(2).layer(nested(33)).build().unwrap_err(), &["32 deep"]);

    assert_mentions(Network::builder(2).layer(Experts::new(4097, 1, 1)).build().unwrap_err(), &["4096"]);
    let many = (0..11).fold(Network::builder(1), |network, _| network.layer(Experts::new(4096, 1, 1)));
    assert_mentions(many.build().unwrap_err(), &["131072 tensors"]);
}

#[test]
fn an_agent_whose_steps_cannot_be_counted_any_further_is_a_fault() {
    let (mut simulation, mut bytes) = (Simulation::new(), Vec::new());
    let network = simulation.network(Network::builder(2).layer(Attention::new(1).window(2)), Backend::Cpu);
    let agent = simulation.agent(Brain::shared(network));
    simulation.feed(&[agent], &[0.5; 2 * 777], &mut []);
    simulation.give(agent, &[]);
    Snapshot::write(&mut simulation.world, &mut bytes, &agent).unwrap();
    let at = bytes.windows(4).rposition(|number| number == 777u32.to_le_bytes()).unwrap();
    bytes[at..at + 4].copy_from_slice(&(i32::MAX - 1).to_le_bytes());
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());

    let mut simulation = Simulation::new();
    let restored = Snapshot::from_bytes(bytes).unwrap().restore::<Entity>(&mut simulation.world).unwrap();
    simulation.give(restored.entities[&restored.data], &[0.5; 2]);
    simulation.tick();
    assert_mentions(&simulation.try_tick()[0].1, &["2147483647 positions"]);
}
