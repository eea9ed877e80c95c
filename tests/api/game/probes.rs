use neurula::{
    Egg, NetworkBuilder, Perturbation, Probe,
    bevy_ecs::{prelude::*, system::RunSystemOnce},
    dna::Genomes,
    layers::Block,
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use super::{euclidean, remembering};
use crate::support::*;

/// What f64 loops give for the last step of `input` through just these `layers`.
fn last_step(layers: &[Block], input: &[f32]) -> Vec<f64> {
    let network = layers.iter().cloned().fold(Network::builder(6), NetworkBuilder::layer).build().unwrap();
    let all = network.reference(input);
    all[all.len() - network.outputs()..].to_vec()
}

#[test]
fn a_probe_shows_each_layer_as_plain_loops_compute_it_and_changes_nothing() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(stateful(), backend);
        let brains = || {
            [
                Brain::random(network, 1),
                Brain::shared(network),
                Brain::perturbed(network, Perturbation::new(neurula::Noise::new(3), 0.1)),
            ]
        };
        let agents = Vec::from_iter(brains().into_iter().chain(brains()).map(|brain| sim.agent(brain)));
        let (input, mut outputs) = (random(1, 6 * 5), vec![Vec::new(); 6]);
        sim.feed(&agents, &input[..12], &mut outputs);
        agents[..3].iter().for_each(|&agent| _ = sim.world.entity_mut(agent).insert(Probe::default()));
        for range in [12..18, 18..30] {
            sim.feed(&agents, &input[range.clone()], &mut outputs);
            for &agent in &agents[..3] {
                let (own, probe) =
                    (Blueprint::of(&mut sim.world, agent).unwrap(), sim.world.get::<Probe>(agent).unwrap());
                let (layers, input) = (own.layers(), &input[..range.end]);
                for (end, layer) in layers.iter().enumerate() {
                    assert_close(
                        &last_step(&layers[..=end], input),
                        probe.layer(layer.name()).unwrap(),
                        (backend, layer),
                    );
                }
                let branch = [&layers[..1], layers[1].layers()].concat();
                assert_close(&last_step(&branch, input), probe.layer("mamba").unwrap(), backend);
                assert!(probe.layers().count() == 8 && probe.layer("tail").is_none());
            }
        }
        assert_eq!(outputs[..3], outputs[3..]);
    }
}

#[test]
fn a_probe_of_an_agent_that_does_not_think_keeps_what_it_had() {
    let mut sim = Simulation::new();
    let network = sim.network(remembering(), Backend::Cpu);
    let agent = sim
        .world
        .spawn((Brain::random(network, 1), Input([0.5; 3]), Output([0.0; 2]), Probe::default(), Egg))
        .id();
    let seen = |sim: &Simulation| sim.world.get::<Probe>(agent).unwrap().layer("memory").map(<[f32]>::to_vec);
    sim.tick();
    assert_eq!(seen(&sim), None);
    sim.world.entity_mut(agent).remove::<Egg>().insert(ThinkEvery(3));
    for _ in 0..7 {
        sim.tick();
        assert_eq!(seen(&sim).unwrap_or(vec![0.0; 2]), sim.world.get::<Output<2>>(agent).unwrap().0);
    }
}

#[cfg(feature = "gpu")]
#[test]
fn a_resident_agent_is_probed_and_an_egg_there_rests() {
    if !has_gpu() {
        return;
    }
    let (mut sim, hardware) = (Simulation::new(), Hardware::default());
    let network = sim.network(remembering(), Backend::Gpu);
    sim.world.entity_mut(network).insert(neurula::Resident::default());
    let egg = sim.world.spawn((Brain::random(network, 1), Egg)).id();
    let agent = sim.world.spawn((Brain::random(network, 2), Probe::default())).id();
    sim.tick();
    let input = random(2, 6);
    let buffer = sim.world.get::<neurula::Resident>(network).unwrap().input().unwrap();
    hardware.wgpu().unwrap().1.write_buffer(buffer, 0, bytemuck::cast_slice(&input));
    sim.tick();
    let expected =
        Blueprint::of(&mut sim.world, agent).unwrap().reference(&[&[0.0; 3], &input[3..]].concat());
    assert_close(
        &expected[2..],
        sim.world.get::<Probe>(agent).unwrap().layer("memory").unwrap(),
        "the probe",
    );
    let output =
        |sim: &Simulation| sim.world.get::<neurula::Resident>(network).unwrap().read_output().unwrap();
    assert_eq!(output(&sim)[..2], [0.0; 2]);
    sim.world.entity_mut(egg).remove::<Egg>();
    sim.tick();
    assert_close(
        &Blueprint::of(&mut sim.world, egg).unwrap().reference(&input[..3]),
        &output(&sim)[..2],
        "the hatchling",
    );
}

#[test]
fn a_state_is_read_and_written() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(remembering(), backend);
        let agents = [1, 1].map(|key| sim.agent(Brain::random(network, key)));
        let (input, mut outputs) = (random(1, 12), [Vec::new(), Vec::new()]);
        sim.feed(&agents[..1], &input[..9], &mut outputs);
        let state = dna::state(&mut sim.world, agents[0]).unwrap();
        assert_eq!(Vec::from_iter(state.layers()), ["mamba", "plastic", "memory"]);
        assert_eq!(state.layer("memory").unwrap(), &outputs[0][4..]);
        dna::set_state(&mut sim.world, agents[1], &state).unwrap();
        sim.feed(&agents, &input[9..], &mut outputs);
        assert_eq!(outputs[0][6..], outputs[1]);
        sim.assert_matches(agents[0], &input, &outputs[0]);

        // With zeros for weights, a GRU halves its state. A plastic layer of a newborn keeps the weights that it was born with.
        let mut genome = dna::flatten(&mut sim.world, agents[0]).unwrap();
        ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
            .into_iter()
            .for_each(|name| genome.tensor_mut(&format!("memory.{name}")).unwrap().fill(0.0));
        let newborn = sim.agent(Brain::from_genome(network, genome.clone()));
        let mut state = dna::state(&mut sim.world, newborn).unwrap();
        state.layer_mut("memory").unwrap().copy_from_slice(&[0.5, -1.0]);
        dna::set_state(&mut sim.world, newborn, &state).unwrap();
        assert_eq!(dna::learned(&mut sim.world, newborn).unwrap(), genome);
        sim.feed(&[newborn], &input[..3], &mut []);
        assert_close(&[0.25, -0.5], &sim.output(newborn), backend);

        let other = sim.network(stateful(), backend);
        let stranger = sim.agent(Brain::random(other, 1));
        assert_mentions(
            dna::set_state(&mut sim.world, stranger, &state).unwrap_err(),
            &["another network", "`mamba`"],
        );
        let mut clean = dna::state(&mut sim.world, stranger).unwrap();
        clean.layer_mut("mamba").unwrap()[0] = 1.0;
        assert_mentions(dna::set_state(&mut sim.world, stranger, &clean).unwrap_err(), &["counts steps"]);
        assert_mentions(dna::state(&mut sim.world, network).unwrap_err(), &["no agent"]);
    }
}

#[test]
fn an_ordinary_system_reads_and_compares_genomes() {
    for backend in backends() {
        let mut sim = Simulation::new();
        let network = sim.network(remembering(), backend);
        let [a, b, shared] = [Brain::random(network, 1), Brain::random(network, 2), Brain::shared(network)]
            .map(|brain| sim.agent(brain));
        let distance = move |world: &mut World| {
            world.run_system_once(move |mut genomes: Genomes| genomes.distance(a, b).unwrap()).unwrap()
        };
        assert_eq!(distance(&mut sim.world), None, "they have not been born");
        sim.tick();
        for round in 0..2 {
            let first = distance(&mut sim.world);
            assert_eq!(first.is_none(), backend == Backend::Gpu, "a GPU is not waited for");
            #[cfg(feature = "gpu")]
            if backend == Backend::Gpu {
                Hardware::default().wait_for_gpu().unwrap();
            }
            let found = (0..1000).find_map(|_| distance(&mut sim.world)).unwrap();
            assert_close(&[euclidean(&sim.genome(a), &sim.genome(b))], &[found], (backend, round));
            // An edit makes the copy stale.
            let template = dna::flatten(&mut sim.world, network).unwrap();
            dna::restore(&mut sim.world, a, &template).unwrap();
        }
        // So does a new agent in the same slot.
        sim.world.despawn(b);
        sim.tick();
        let heir = sim.agent(Brain::random(network, 9));
        sim.tick();
        let read = move |mut genomes: Genomes| {
            [b, heir, shared].map(|agent| genomes.wait(agent).unwrap().map(|own| own.values().to_vec()))
        };
        assert_eq!(
            sim.world.run_system_once(read).unwrap(),
            [None, Some(sim.genome(heir)), Some(sim.genome(network))]
        );
    }
}
