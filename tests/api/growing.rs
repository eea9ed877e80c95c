//! Agents whose graphs are their own.

use std::fs;

use neurula::{
    Noise, Perturbation, Snapshot,
    dna::{Finding, Population},
    ndarray::{Array2, Array3, array},
    prelude::*,
    wiring::{Link, Node, NodeActivation, Rewiring, Wiring},
};
use serde_json::json;

use crate::support::*;

const NONE: Rewiring = Rewiring {
    remove_node: 0.0,
    remove_link: 0.0,
    add_node: 0.0,
    add_link: 0.0,
    toggle_link: 0.0,
    change_activation: 0.0,
};
const BUSY: Rewiring = Rewiring {
    remove_node: 0.1,
    remove_link: 0.1,
    add_node: 0.4,
    add_link: 0.8,
    toggle_link: 0.2,
    change_activation: 0.3,
};

fn grower(is_recurrent: bool) -> neurula::NetworkBuilder {
    let layer = Topology::new(3).recurrent(is_recurrent).max_nodes(9).max_links(30).rewiring(BUSY);
    let layer = layer.activations([NodeActivation::Clamped, NodeActivation::Sigmoid]);
    Network::builder(2).layer(Linear::new(4)).layer(layer.named("brain")).layer(Linear::new(2))
}

fn alone(layer: Topology) -> Blueprint {
    Network::builder(2).layer(layer.named("brain")).config(ExecConfig::pinned(Backend::Cpu)).build().unwrap()
}

fn wiring_of(agents: &mut Agents, row: usize) -> Wiring {
    let values = agents.genomes(&[row]).unwrap().row(0).to_vec();
    Genome::new(agents.blueprint().layout(), values).unwrap().wiring("brain").unwrap()
}

/// The one agent has a child, which takes its row.
fn succeed(agents: &mut Agents) -> Wiring {
    let fate = Fate { dies: true, children: 1, ..Fate::default() };
    agents.breed(&[fate], Mutation::new(0.1).rate(0.0), Crossover::Uniform).unwrap();
    wiring_of(agents, 0)
}

fn ends(wiring: &Wiring) -> Vec<(i32, i32, bool)> {
    wiring.links().iter().map(|link| (link.from, link.to, link.is_enabled)).collect()
}

fn with_wiring(network: &Blueprint, nodes: &[(i32, f32)], links: &[(i32, i32, f32)]) -> Genome {
    let nodes = nodes.iter().map(|&(id, bias)| Node::new(id, NodeActivation::Identity, bias)).collect();
    let links = links.iter().map(|&(from, to, weight)| Link::new(from, to, weight)).collect();
    let mut genome = network.genome();
    genome.set_wiring("brain", &Wiring::feed_forward(2, 1, nodes, links).unwrap()).unwrap();
    genome
}

fn linear_graph() -> Blueprint {
    alone(Topology::new(1).activations([NodeActivation::Identity]))
}

#[test]
fn a_wiring_made_by_hand_computes_in_order_of_depth() {
    let genome = with_wiring(
        &linear_graph(),
        &[(0, 1.0), (7, 0.5), (3, 0.0)],
        &[(-1, 7, 2.0), (7, 3, 3.0), (3, 0, 1.0), (-2, 0, -1.0)],
    );
    for backend in backends() {
        let network = linear_graph().config(ExecConfig::pinned(backend)).with_genome(&genome).unwrap();
        assert_eq!(
            Model::new(network).forward(array![[[10.0, 100.0]]].view()).unwrap(),
            array![[[1.0 + 3.0 * 20.5 - 100.0]]]
        );
    }
}

#[test]
fn a_new_node_splits_a_link_has_one_id_in_any_lineage_and_is_counted_when_there_is_no_room() {
    let layer = Topology::new(1)
        .activations([NodeActivation::Identity])
        .max_nodes(2)
        .rewiring(Rewiring { add_node: 1.0, ..NONE });
    let mut ids = Vec::new();
    for (backend, seed) in backends().into_iter().flat_map(|backend| [(backend, 1), (backend, 2)]) {
        let network = Network::builder(1)
            .seed(seed)
            .layer(layer.clone().named("brain"))
            .config(ExecConfig::pinned(backend));
        let mut agents = Agents::new(network.build().unwrap(), 1).unwrap();
        let before = agents.step(array![[0.7]].view()).unwrap();
        let child = succeed(&mut agents);
        let id = child.nodes()[1].id;
        assert_eq!(ends(&child), [(-1, 0, false), (id, 0, true), (-1, id, true)]);
        assert_eq!(agents.step(array![[0.7]].view()).unwrap(), before);
        let grandchild = succeed(&mut agents);
        assert_eq!((grandchild.links(), grandchild.skipped().full), (child.links(), 1));
        ids.push(id);
    }
    assert!(ids.iter().all(|&id| id == ids[0]));
}

#[test]
fn a_link_that_would_close_a_cycle_is_left_out_and_counted() {
    for backend in backends() {
        let network = alone(Topology::new(2).rewiring(Rewiring { add_link: 1.0, ..NONE }));
        let mut agents = Agents::new(network.config(ExecConfig::pinned(backend)), 1).unwrap();
        let last = (0..20).map(|_| succeed(&mut agents)).last().unwrap();
        assert!(last.links().len() == 5 && last.skipped().cycles > 5 && last.skipped().full == 0, "{last:?}");
    }
}

#[test]
fn a_child_has_its_mothers_structure_and_takes_only_matching_genes_from_its_father() {
    let mother = with_wiring(
        &linear_graph(),
        &[(0, 1.0), (5, 1.0)],
        &[(-1, 0, 1.0), (-2, 0, 1.0), (5, 0, 1.0), (-1, 5, 1.0)],
    );
    let father = with_wiring(
        &linear_graph(),
        &[(0, 2.0), (4, 2.0), (5, 2.0)],
        &[(-1, 0, 2.0), (5, 0, 2.0), (4, 0, 2.0), (-1, 4, 2.0)],
    );
    for backend in backends() {
        let mut agents = Agents::new(linear_graph().config(ExecConfig::pinned(backend)), 2).unwrap();
        let both =
            Array2::from_shape_vec((2, mother.values().len()), [mother.values(), father.values()].concat())
                .unwrap();
        agents.set_genomes(&[0, 1], both.view()).unwrap();
        agents.grow(42).unwrap();
        let mut fates = [Fate::default(); 42];
        fates[0] = Fate { children: 40, mate: Some(1), ..Fate::default() };
        agents.breed(&fates, 0.0, Crossover::Uniform).unwrap();
        let mut his = [0; 4];
        for child in (2..42).map(|row| wiring_of(&mut agents, row)) {
            assert_eq!(ends(&child), ends(&mother.wiring("brain").unwrap()));
            his.iter_mut()
                .zip(child.links())
                .for_each(|(count, link)| *count += usize::from(link.weight == 2.0));
        }
        assert!(
            his[1] + his[3] == 0 && (10..=30).contains(&his[0]) && (10..=30).contains(&his[2]),
            "{his:?}"
        );
    }
}

#[test]
fn entities_breed_graphs_among_other_layers_and_a_snapshot_changes_nothing() {
    for (backend, is_recurrent) in
        backends().into_iter().flat_map(|backend| [(backend, false), (backend, true)])
    {
        let mut simulation = Simulation::new();
        let network = grower(is_recurrent)
            .config(ExecConfig::pinned(backend))
            .build()
            .unwrap()
            .convert(DType::F16)
            .unwrap();
        let network = network.spawn_in(&mut simulation.world);
        let mut agents = Vec::from_iter((0..6).map(|key| simulation.agent(Brain::random(network, key))));
        let (input, mut outputs) = (random(1, 6), vec![Vec::new(); 6]);
        simulation.feed(&agents, &input, &mut []);
        for round in 0..30 {
            let crossover =
                [Crossover::Uniform, Crossover::Point, Crossover::PerLayer, Crossover::Blend][round % 4];
            let brains = (0..6).map(|at| {
                Brain::crossed(agents[at], agents[(at + 1 + round % 5) % 6], crossover).mutated(0.05)
            });
            let children =
                Vec::from_iter(brains.collect::<Vec<_>>().into_iter().map(|brain| simulation.agent(brain)));
            std::mem::replace(&mut agents, children)
                .into_iter()
                .for_each(|parent| _ = simulation.world.despawn(parent));
            outputs.fill(Vec::new());
            simulation.feed(&agents, &input[..4], &mut outputs);
        }
        let (mut bytes, mut restored) = (Vec::new(), Simulation::new());
        Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
        let entities =
            Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut restored.world).unwrap().entities;
        let (copies, mut again) =
            (Vec::from_iter(agents.iter().map(|agent| entities[agent])), outputs.clone());
        simulation.feed(&agents, &input[4..], &mut outputs);
        restored.feed(&copies, &input[4..], &mut again);
        assert_eq!(outputs, again);
        for (&agent, output) in agents.iter().zip(&outputs) {
            simulation.assert_matches(agent, &input, output);
            let genome = dna::flatten(&mut simulation.world, agent).unwrap();
            assert!(genome.wiring("brain").unwrap().nodes().len() > 3);
            dna::restore(&mut simulation.world, agent, &genome).unwrap();
            assert_eq!(simulation.genome(agent), genome.values());
        }
    }
}

/// The small device has several pages, so that parents lie apart.
#[cfg(feature = "gpu")]
#[test]
fn births_by_a_shaders_fates_equal_those_on_the_cpu() {
    use neurula_systems::BlueprintInternals;

    use crate::rows::shaders;
    const ROWS: usize = 96;
    let Some((_, hardware)) = borrowed(32 << 10) else { return };
    for is_recurrent in [false, true] {
        let network = |backend| grower(is_recurrent).config(ExecConfig::pinned(backend)).build().unwrap();
        let [mut cpu, mut gpu] = [Backend::Cpu, Backend::Gpu]
            .map(|backend| Agents::with_hardware(network(backend), ROWS, hardware.clone()).unwrap());
        for round in 0..60 {
            let fate = |row: u64| {
                let bits = Noise::new(round).bits(row) as usize;
                Fate {
                    dies: bits.is_multiple_of(3),
                    children: (bits / 3 % 2) as u8,
                    mate: Some(bits / 6 % ROWS),
                    resets: false,
                }
            };
            let fates = Vec::from_iter((0..ROWS as u64).map(fate));
            let crossover = [Crossover::Uniform, Crossover::Point, Crossover::PerLayer, Crossover::Blend]
                [round as usize % 4];
            cpu.breed(&fates, 0.03, crossover).unwrap();
            shaders::write(&mut gpu, &hardware, Some(&fates), None);
            shaders::breed(&mut gpu, 0.03.into(), crossover);
        }
        let living = Vec::from_iter(
            cpu.lineages().unwrap().iter().enumerate().filter_map(|(row, own)| own.map(|_| row)),
        );
        assert!(living.len() > ROWS / 2 && cpu.counts().unwrap().births > 1000);
        let input = random(2, 2 * ROWS);
        shaders::write(&mut gpu, &hardware, None, Some(&input));
        let outputs = shaders::step(&mut gpu);
        for row in living {
            let (expected, actual) = (wiring_of(&mut cpu, row), wiring_of(&mut gpu, row));
            assert!(
                actual.distance(&expected) < 1e-6 && actual.skipped() == expected.skipped(),
                "{actual:?} for {expected:?}"
            );
            let genome =
                Genome::new(gpu.blueprint().layout(), gpu.genomes(&[row]).unwrap().row(0).to_vec()).unwrap();
            let plain = network(Backend::Cpu).with_genome(&genome).unwrap().reference(&input[2 * row..][..2]);
            assert_close(&plain, &outputs[2 * row..][..2], row);
        }
    }
}

#[test]
fn a_damaged_graph_is_refused_by_name_wherever_it_comes_in() {
    let (network, folder) = (linear_graph(), tempfile::tempdir().unwrap());
    let sound = with_wiring(&network, &[(0, 0.0), (5, 0.0)], &[(-1, 0, 1.0), (5, 0, 1.0), (-1, 5, 1.0)]);
    let mut simulation = Simulation::new();
    let entity = network.clone().spawn_in(&mut simulation.world);
    let (agent, mut agents) = (
        simulation.agent(Brain::from_genome(entity, sound.clone())),
        Agents::new(network.clone(), 2).unwrap(),
    );
    let (before, path) = (agents.genomes(&[0, 1]).unwrap(), folder.path().join("brain.safetensors"));
    neurula::save(&network.clone().with_genome(&sound).unwrap(), &path).unwrap();
    let file = fs::read(&path).unwrap();
    for (row, column, value, cause) in [
        (0, 0, 2.0, "version 2"),
        (0, 1, 3.0, "3 inputs"),
        (0, 3, 1.0, "recurrent"),
        (1, 1, 9.0, "output 0"),
        (2, 1, 0.0, "node 0 comes twice"),
        (2, 1, 5.5, "5.5"),
        (2, 2, 99.0, "activation"),
        (2, 2, 0.0, "`tanh`"),
        (2, 3, -1.0, "aggregation"),
        (2, 4, f32::INFINITY, "bias inf"),
        (3, 0, 7.0, "kind of row"),
        (3, 1, -3.0, "none of the 2 inputs"),
        (3, 1, 5.0, "from 5 to 0 comes twice"),
        (3, 2, 6.0, "ends at no node"),
        (3, 2, f32::NAN, "NaN"),
        (3, 4, f32::NAN, "weight NaN"),
        (5, 1, 0.0, "cycle"),
        (9, 4, 0.1, "must have 0"),
    ] {
        let (mut genome, words) = (sound.clone(), ["brain.wiring", cause]);
        genome.values_mut()[6 * row + column] = value;
        assert_mentions(network.clone().with_genome(&genome).unwrap_err(), &words);
        assert_mentions(dna::restore(&mut simulation.world, agent, &genome).unwrap_err(), &words);
        let both = Array2::from_shape_vec(before.dim(), [sound.values(), genome.values()].concat()).unwrap();
        assert_mentions(agents.set_genomes(&[0, 1], both.view()).unwrap_err(), &words);

        let [stillborn, twin] =
            [&genome, &sound].map(|genome| simulation.agent(Brain::from_genome(entity, genome.clone())));
        [agent, stillborn, twin].into_iter().for_each(|agent| simulation.give(agent, &[1.0, 0.0]));
        let faults = simulation.try_tick();
        assert!(
            faults.len() == 1 && faults[0].0 == stillborn && simulation.output(twin) == [2.0],
            "{faults:?}"
        );
        assert_mentions(&faults[0].1, &words);
        simulation.world.despawn(stillborn);

        let table: &[u8] = bytemuck::cast_slice(genome.values());
        fs::write(&path, [&file[..file.len() - table.len()], table].concat()).unwrap();
        assert_mentions(Model::load(&path).unwrap_err(), &["brain.safetensors", "brain.wiring", cause]);
    }
    assert!(agents.genomes(&[0, 1]).unwrap() == before && simulation.genome(agent) == sound.values());
}

#[test]
fn options_that_cannot_work_are_refused() {
    let refusal = |layer: Topology| Network::builder(2).layer(layer).build().unwrap_err();
    assert_mentions(refusal(Topology::new(0)), &["outputs", "not 0"]);
    assert_mentions(refusal(Topology::new(3).max_nodes(2)), &["2 nodes", "3 outputs"]);
    assert_mentions(refusal(Topology::new(3).max_links(usize::MAX)), &["16384 links"]);
    assert_mentions(refusal(Topology::new(3).activations([])), &["activation"]);
    assert_mentions(refusal(Topology::new(3).rewiring(Rewiring { add_link: 1.5, ..NONE })), &["1.5"]);
    assert_mentions(
        linear_graph().perturbed(Perturbation::new(Noise::new(1), 0.1)).unwrap_err(),
        &["brain.wiring", "freeze"],
    );
    assert_mentions(linear_graph().genome().wiring("other").unwrap_err(), &["`other`"]);
}

#[test]
fn a_frozen_graph_stays_as_it_is_in_children_and_perturbed_agents() {
    for backend in backends() {
        let network =
            grower(true).config(ExecConfig::pinned(backend)).build().unwrap().freeze(&["brain"]).unwrap();
        let (wiring, mut simulation) = (network.genome().wiring("brain").unwrap(), Simulation::new());
        let network = network.spawn_in(&mut simulation.world);
        let mother = simulation.agent(Brain::random(network, 1));
        let brains = [
            Brain::child_of(mother).mutated(0.3),
            Brain::perturbed(network, Perturbation::new(Noise::new(1), 0.1)),
        ];
        let (agents, input, mut outputs) =
            (brains.map(|brain| simulation.agent(brain)), random(1, 6), vec![Vec::new(); 2]);
        simulation.give(mother, &input);
        simulation.feed(&agents, &input, &mut outputs);
        for (agent, output) in agents.into_iter().zip(outputs) {
            assert_eq!(dna::flatten(&mut simulation.world, agent).unwrap().wiring("brain").unwrap(), wiring);
            simulation.assert_matches(agent, &input, &output);
        }
    }
}

#[test]
fn a_diff_lists_the_genes_and_species_follow_the_compatibility_distance() {
    let a = with_wiring(&linear_graph(), &[(0, 0.0), (5, 0.0)], &[(-1, 0, 1.0), (5, 0, 1.0)]);
    let near = with_wiring(&linear_graph(), &[(0, 0.0), (5, 0.0)], &[(-1, 0, 1.5), (5, 0, 1.0)]);
    let b = with_wiring(&linear_graph(), &[(0, 1.0), (4, 0.0)], &[(-1, 0, 3.0), (-2, 0, 1.0), (-2, 4, 1.0)]);
    let report = dna::diff(&a, &b);
    let [finding @ Finding::Rewired { nodes, links, .. }] = &report.findings[..] else {
        panic!("{report:?}")
    };
    assert!(nodes.changed[0][1].bias == 1.0 && links.added.len() == 2);
    // Five genes have no match, and the other two differ by 1 and 2.
    assert_eq!(
        finding.to_string(),
        "brain.wiring is at a compatibility distance of 5.6: added node 4; removed node 5; changed node 0; added links -2→0, -2→4; \
         removed link 5→0; changed link -1→0"
    );
    let mut shuffled = a.clone();
    shuffled.values_mut()[6..].rotate_right(18);
    assert!(dna::diff(&a, &shuffled).is_identical() && dna::diff(&a, &near).total.changed == 1);

    let mut broken = a.clone();
    broken.values_mut()[19] = 9.0;
    assert_mentions(&dna::diff(&a, &broken).findings[0], &["brain.wiring is damaged: in b", "from 9 to 0"]);

    // The room of a layer is no part of its graph.
    let mut roomy = alone(Topology::new(1).max_links(999)).genome();
    roomy.set_wiring("brain", &b.wiring("brain").unwrap()).unwrap();
    assert_eq!(dna::diff(&a, &roomy).total.changed, report.total.changed);

    let population = Population::new(&[a, roomy, near]).unwrap();
    let distances = population.distances().unwrap();
    assert!(
        (distances.matrix()[[1, 0]] - 5.6).abs() < 1e-6 && (distances.matrix()[[0, 2]] - 0.05).abs() < 1e-6
    );
    assert!(distances.species(3.0) == [0, 1, 0] && population.diversity()[0].layer == "brain");
}

fn export(kind: &str, activation: &str) -> serde_json::Value {
    let node = |id: i32, activation: &str, aggregation: &str, bias: f32| {
        let [activation, aggregation] =
            [activation, aggregation].map(|name| json!({ "name": name, "custom": false }));
        json!({ "id": id, "activation": activation, "aggregation": aggregation, "bias": bias, "response": 2.0 })
    };
    let link = |from: i32, to: i32, weight: f32| json!({ "from": from, "to": to, "weight": weight, "enabled": true });
    json!({
        "format_version": "1.0", "network_type": kind,
        "topology": { "input_keys": [-1], "output_keys": [0, 1] },
        "nodes": [node(40, "abs", "sum", 0.0), node(0, activation, "max", 1.0), node(-1, "identity", "none", 0.0)],
        "connections": [link(-1, 40, -1.0), link(40, 0, 0.5), link(-1, 0, -1.0)],
    })
}

#[test]
fn networks_of_neat_python_load_and_what_cannot_run_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: String| {
        fs::write(folder.path().join("net.json"), text)
            .map(|()| Model::load(folder.path().join("net.json")))
            .unwrap()
    };
    let input = Array3::from_elem((1, 2, 1), 3.0);
    // The second output is not exported, because neat-python leaves it at 0.
    let feed_forward =
        load(format!("\u{feff}{:#}", export("feedforward", "square"))).unwrap().forward(input.view());
    assert_eq!(feed_forward.unwrap(), array![[[49.0, 0.0], [49.0, 0.0]]]);
    let recurrent = load(export("recurrent", "square").to_string()).unwrap().forward(input.view());
    assert_eq!(recurrent.unwrap(), array![[[1.0, 0.0], [49.0, 0.0]]]);
    assert_mentions(load("{\"network_type\": \"feed".into()).unwrap_err(), &["net.json", "line 1"]);
    assert_mentions(load(export("ctrnn", "square").to_string()).unwrap_err(), &["net.json", "`ctrnn`"]);
    assert_mentions(load(export("recurrent", "swish").to_string()).unwrap_err(), &["node 0", "`swish`"]);
    let astray = export("feedforward", "square").to_string().replace("\"from\":40", "\"from\":41");
    assert_mentions(load(astray).unwrap_err(), &["net.json", "from 41 to 0"]);
}
