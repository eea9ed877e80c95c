//! NEAT, as a strategy by itself and in experiments.

use std::fs;

use neurula::{
    evolution::{Budget, Experiment, Method, Numbers, Scores, Settings, Space, Xor},
    ndarray::array,
    prelude::*,
    wiring::{Link, Node, NodeActivation, Wiring},
};

use crate::support::*;

fn graph(seed: u64) -> Blueprint {
    Network::builder(2)
        .seed(seed)
        .layer(Topology::new(1).activations([NodeActivation::Sigmoid]))
        .build()
        .unwrap()
}

fn experiment(seed: u64, budget: Budget) -> Experiment<'static> {
    Experiment::new(graph(seed), &Xor)
        .strategy(Settings::new(Method::Neat))
        .budget(budget.trials(1))
        .seed(seed)
}

#[test]
fn it_grows_a_hidden_node_that_solves_xor() {
    for (backend, seed) in backends().into_iter().zip(1..) {
        let folder = tempfile::tempdir().unwrap();
        let outcome = experiment(seed, Budget::new(100).target(4.0)).backend(backend).run(&folder).unwrap();
        assert!(outcome.champion.genome().wiring("0").unwrap().nodes().len() > 1);
        let cases = array![[[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]];
        let outputs = Model::load(&folder).unwrap().forward(cases.view()).unwrap();
        assert_eq!(Vec::from_iter(outputs.iter().map(|&output| output > 0.5)), [false, true, true, false]);
    }
}

/// Past 128 generations the census is thinned.
#[test]
fn a_resumed_run_has_the_same_files_on_other_threads() {
    let [whole, parts] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let run = |generations, folder, threads| {
        let hardware = Hardware::default().threads(threads).unwrap();
        let settings = Settings::new(Method::Neat).population(70);
        experiment(3, Budget::new(generations))
            .strategy(settings)
            .hardware(hardware)
            .resume(true)
            .run(folder)
            .unwrap();
    };
    run(135, &whole, 2);
    [1, 40, 135].into_iter().for_each(|generations| run(generations, &parts, 1));
    for name in ["best.safetensors", "checkpoint.safetensors", "metrics.csv", "report.html"] {
        assert!(
            fs::read(whole.path().join(name)).unwrap() == fs::read(parts.path().join(name)).unwrap(),
            "{name}"
        );
    }
    let page = fs::read_to_string(whole.path().join("report.html")).unwrap();
    assert_mentions(page, &["\"species\":[[1.0,[[1.0,", "[135.0,[[", "\"is_enabled\":true"]);
}

#[test]
fn the_fittest_member_survives_and_species_keep_weaker_kinds_alive() {
    let network = graph(1);
    let space = Space::of(&network).unwrap();
    let mut strategy = Settings::new(Method::Neat).build(&space, 1).unwrap();
    // Every new gene costs, so without species none would last.
    let fitness = |wiring: &Wiring| {
        -f64::from((wiring.nodes()[0].bias - 3.0).abs()) - wiring.links().len().abs_diff(2) as f64
    };
    for _ in 0..40 {
        let members = strategy.wirings().unwrap().unwrap().to_vec();
        let scores = Scores::new(
            members
                .iter()
                .enumerate()
                .map(|(number, own)| if number % 7 == 3 { f64::NAN } else { fitness(own) }),
        );
        strategy.tell(&scores).unwrap();
        let best = space.network(&network, &strategy.best()).unwrap().genome().wiring("0").unwrap();
        assert_eq!(fitness(&best), scores.fitness.iter().copied().fold(f64::MIN, f64::max));
        assert!(strategy.wirings().unwrap().unwrap().contains(&best));
    }
    let members = strategy.wirings().unwrap().unwrap();
    assert!(members.len() == 150 && members.iter().filter(|own| own.links().len() > 2).count() > 30);
    let mut values = vec![0.0; space.start().len()];
    strategy.ask(9, &mut values);
    let asked = space.network(&network, &Vec::from_iter(values.iter().map(|&value| value as f32))).unwrap();
    assert_eq!(asked.genome().wiring("0").unwrap(), members[9]);

    for (name, numbers) in strategy.state() {
        if let ("members", Numbers::F32(tables)) = (name, numbers) {
            tables[7] = 0.5;
        }
    }
    assert_mentions(strategy.tell(&Scores::new([1.0; 150])).unwrap_err(), &["stored member", "0.5"]);
}

/// A GPU starts with less room than this graph needs. It reaches the members as the one that evolves, or as a frozen one.
#[test]
fn a_large_graph_scores_alike_on_every_backend() {
    let network = Network::builder(2)
        .layer(Topology::new(1).max_nodes(200).max_links(900))
        .layer(Linear::new(1).activation(Sigmoid))
        .build()
        .unwrap();
    let nodes = (0..70).map(|id| Node::new(id, NodeActivation::Tanh, 0.1)).collect();
    let links = (1..70).flat_map(|id| [Link::new(-1 - id % 2, id, 0.01 * id as f32), Link::new(id, 0, 0.01)]);
    let mut genome = network.genome();
    genome.set_wiring("0", &Wiring::feed_forward(2, 1, nodes, links.collect()).unwrap()).unwrap();
    for (frozen, method) in [("0", Method::OpenEs), ("1", Method::Neat)] {
        let network = network.clone().with_genome(&genome).unwrap().freeze(&[frozen]).unwrap();
        let mean = |backend| {
            let experiment = Experiment::new(network.clone(), &Xor).strategy(Settings::new(method));
            experiment
                .budget(Budget::new(1))
                .backend(backend)
                .run(tempfile::tempdir().unwrap())
                .unwrap()
                .history[0]
                .mean
        };
        let means = Vec::from_iter(backends().into_iter().map(mean));
        assert!(means.iter().all(|mean| (mean - means[0]).abs() < 1e-4), "{method:?}: {means:?}");
    }
}

#[test]
fn a_strategy_that_does_not_suit_the_network_is_refused() {
    let space = Space::of(&graph(1)).unwrap();
    assert_mentions(Settings::new(Method::Cma).build(&space, 1).err().unwrap(), &["`0.wiring`", "`neat`"]);
    assert_mentions(
        Settings::new(Method::Neat).build(&Space::new(&[0.0]).unwrap(), 1).err().unwrap(),
        &["topology"],
    );
    let mixed = Network::builder(2)
        .layer(Topology::new(3))
        .layer(Linear::new(1).activation(Sigmoid))
        .build()
        .unwrap();
    assert_mentions(Space::of(&mixed).unwrap_err(), &["`0.wiring`", "freeze", "`1.weight`"]);
    for (backend, (frozen, method)) in backends()
        .into_iter()
        .flat_map(|backend| [(backend, ("0", Method::OpenEs)), (backend, ("1", Method::Neat))])
    {
        let experiment =
            Experiment::new(mixed.clone().freeze(&[frozen]).unwrap(), &Xor).strategy(Settings::new(method));
        let outcome =
            experiment.budget(Budget::new(8)).backend(backend).run(tempfile::tempdir().unwrap()).unwrap();
        assert!(outcome.history[7].mean > outcome.history[0].mean, "{method:?} on the {backend}");
    }
    let remembering = Network::builder(2).layer(Topology::new(1).recurrent(true)).build().unwrap();
    assert_mentions(
        Experiment::new(remembering, &Xor).run(tempfile::tempdir().unwrap()).unwrap_err(),
        &["memory"],
    );
}
