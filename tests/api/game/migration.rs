use neurula::{
    NetworkBuilder, Seat, Snapshot, Speciation, Species,
    bevy_ecs::prelude::*,
    dna::{Creature, Migration},
    layers::Block,
    prelude::*,
    wiring::Rewiring,
};
use neurula_systems::BlueprintInternals;

use super::remembering;
use crate::support::*;

/// The old place of each new input or output.
type Places = &'static [Option<usize>];

const SAME_3: Places = &[Some(0), Some(1), Some(2)];
const SAME_2: Places = &[Some(0), Some(1)];
/// One more in front, and the others in another order.
const SHUFFLED_3: Places = &[None, Some(2), Some(0), Some(1)];
const SHUFFLED_2: Places = &[Some(1), None, Some(0)];

fn network(inputs: usize, layers: Vec<Block>) -> NetworkBuilder {
    layers.into_iter().fold(Network::builder(inputs), NetworkBuilder::layer)
}

/// A name, an old network with three inputs and two outputs, a new one that can behave as it did, and the way between them.
type Case = (&'static str, Vec<Block>, Vec<Block>, [Places; 2]);

fn cases() -> Vec<Case> {
    let hidden = |width| Block::from(Linear::new(width).activation(Relu));
    let (last, around) =
        (|width| Block::from(Linear::new(width)), |layer: Block| Residual::new().layer(layer));
    let graph = |outputs, is_recurrent| {
        let rewiring = Rewiring { add_node: 0.7, add_link: 1.0, ..Rewiring::default() };
        Block::from(Topology::new(outputs).recurrent(is_recurrent).rewiring(rewiring))
    };
    let attention = |heads, window| {
        Block::from(Attention::new(heads).head_size(2).bias(true).rope(Rope::new(9.0)).window(window))
    };
    let mamba = |state, taps| Block::from(Mamba::new().state(state).convolution(taps).bias(true));
    let image = |kernel, padding| Block::from(Conv2d::new([1, 2, 2], 2, kernel).padding(padding));
    let norm = || Block::from(RmsNorm::new().epsilon(1e-12));
    let (same, shuffled) = ([SAME_3, SAME_2], [SHUFFLED_3, SHUFFLED_2]);
    vec![
        ("wider", vec![hidden(4), last(2)], vec![hidden(7), last(3)], shuffled),
        (
            "renamed",
            vec![hidden(4).named("a"), last(2).named("b")],
            vec![hidden(5), last(2).named("c")],
            same,
        ),
        (
            "a branch like its neighbours",
            vec![hidden(4), hidden(4), last(2)],
            vec![hidden(4), around(hidden(4)).layer(around(hidden(4))), hidden(4), last(2)],
            same,
        ),
        ("an image", vec![hidden(4), image(1, 0), last(2)], vec![hidden(4), image(3, 1), last(2)], same),
        ("deeper", vec![hidden(4), last(2)], vec![hidden(4), hidden(6), last(2)], same),
        (
            "named at last",
            vec![hidden(4), last(2)],
            vec![hidden(5).named("a"), last(2).named("b"), last(3).named("c")],
            shuffled,
        ),
        (
            "transposed",
            vec![Linear::new(2).transposed(true).bias(false).into()],
            vec![Linear::new(3).transposed(true).into()],
            shuffled,
        ),
        (
            "gru",
            vec![Gru::new(3).into(), Lstm::new(2).into()],
            vec![Gru::new(5).into(), Lstm::new(3).into()],
            shuffled,
        ),
        (
            "plastic",
            vec![Plastic::new(3).into(), Plastic::new(2).into()],
            vec![Plastic::new(4).into(), Plastic::new(3).into()],
            shuffled,
        ),
        ("graphs", vec![graph(3, false), graph(2, true)], vec![graph(4, false), graph(3, true)], shuffled),
        ("an output less", vec![graph(2, true)], vec![graph(1, true)], [SAME_3, &[Some(1)]]),
        (
            "mamba",
            vec![Normalizer::new().into(), mamba(2, 2), last(2)],
            vec![Normalizer::new().into(), mamba(3, 4), last(3)],
            shuffled,
        ),
        ("attention", vec![attention(1, 3), last(2)], vec![attention(2, 3), last(3)], shuffled),
        (
            "a wider stream",
            vec![hidden(4), around(norm()).layer(FeedForward::gated(3)), last(2)],
            vec![hidden(6), around(norm()).layer(FeedForward::gated(5)), last(2)],
            same,
        ),
        (
            "new branches",
            vec![hidden(4), last(2)],
            vec![
                hidden(4),
                around(norm()).layer(mamba(2, 3)),
                around(Gru::new(4).into()),
                around(attention(1, 4)),
                last(2),
            ],
            same,
        ),
    ]
}

/// Each step of `values`, rearranged. A new place gets what `new` gives for its step.
fn rearranged<T: Copy>(values: &[T], width: usize, places: Places, new: impl Fn(usize) -> T) -> Vec<T> {
    let step = |(step, values): (usize, &[T])| {
        Vec::from_iter(places.iter().map(|place| place.map_or(new(step), |place| values[place])))
    };
    values.chunks(width).enumerate().flat_map(step).collect()
}

/// The expected outputs are those of f64 loops over the old network. A new input is not zero, and must have no effect.
#[test]
fn living_agents_and_stored_ones_go_on_in_a_new_network_as_they_would_have() {
    for backend in backends() {
        for (name, old, new, [inputs, outputs]) in cases() {
            let mut sim = Simulation::new();
            let entity = sim.network(network(3, old), backend);
            let mutated = (0..8).fold(Brain::random(entity, 1), |brain, _| brain.mutated(0.1));
            let perturbed =
                Brain::perturbed(entity, neurula::Perturbation::new(neurula::Noise::new(1), 0.1).rank(2));
            let has_wirings = matches!(name, "graphs" | "an output less");
            let agents =
                [mutated, if has_wirings { Brain::shared(entity) } else { perturbed }, Brain::shared(entity)]
                    .map(|brain| sim.agent(brain));
            let input = random(1, 3 * 9);
            sim.feed(&agents, &input[..15], &mut []);
            let before =
                agents.map(|agent| (Blueprint::of(&mut sim.world, agent).unwrap(), sim.lineage(agent)));
            let creature = Creature::of(&mut sim.world, agents[0]).unwrap();

            let new = network(inputs.len(), new).seed(9).build().unwrap();
            let migration =
                Migration::to(new).inputs(inputs.iter().copied()).outputs(outputs.iter().copied());
            migration.apply(&mut sim.world, entity).unwrap_or_else(|error| panic!("{name}: {error}"));
            let moved = migration.creature(&creature).unwrap();
            assert_eq!(moved, Creature::of(&mut sim.world, agents[0]).unwrap(), "{name}");
            assert_eq!(moved.genome(), &migration.genome(creature.genome()).unwrap(), "{name}");

            sim.feed(&agents, &rearranged(&input[15..], 3, inputs, |step| step as f32 - 1.5), &mut []);
            for (agent, (old, lineage)) in agents.into_iter().zip(before) {
                assert_close(
                    &rearranged(&old.reference(&input)[10..], 2, outputs, |_| 0.0),
                    &sim.output(agent),
                    (name, backend),
                );
                assert_eq!(sim.lineage(agent), lineage);
            }
        }
    }
}

#[test]
fn a_network_of_any_kinds_of_layer_migrates_to_itself_unchanged() {
    let stored = |name| {
        Model::load([env!("CARGO_MANIFEST_DIR"), "tests/compatibility/stored", name].join("/"))
            .unwrap()
            .blueprint()
            .clone()
    };
    let narrowing =
        network(3, vec![Linear::new(16).into(), Conv2d::new([1, 4, 4], 2, 3).into()]).build().unwrap();
    for old in ["numbers.safetensors", "tokens.safetensors", "converted.safetensors", "3/brains.safetensors"]
        .map(stored)
        .into_iter()
        .chain([narrowing])
    {
        let new = old
            .layers()
            .iter()
            .map(without_tensors)
            .fold(NetworkBuilder::new(old.input()), NetworkBuilder::layer)
            .seed(77)
            .build()
            .unwrap();
        assert!(
            new.genome() != old.genome() && Migration::to(new).genome(&old.genome()).unwrap() == old.genome(),
            "{:?}",
            old.layers()
        );
    }
}

#[test]
fn an_agent_keeps_its_position_when_it_gains_attention() {
    let layers = || Network::builder(2).layer(neurula::layers::PositionEmbedding::new(9));
    let mut sim = Simulation::new();
    let entity = sim.network(layers(), Backend::Cpu);
    let (agent, input, mut outputs) = (sim.agent(Brain::shared(entity)), random(1, 12), [Vec::new()]);
    sim.feed(&[agent], &input[..8], &mut outputs);
    let new = layers().layer(Residual::new().layer(Attention::new(1))).build().unwrap();
    Migration::to(new).apply(&mut sim.world, entity).unwrap();
    sim.feed(&[agent], &input[8..], &mut outputs);
    assert_close(&layers().build().unwrap().reference(&input), &outputs[0], "all six steps");
}

#[test]
fn what_is_left_of_a_network_that_shrinks_is_kept() {
    let old = network(3, vec![Linear::new(4).into(), Gru::new(4).into(), Linear::new(2).into()])
        .build()
        .unwrap()
        .genome();
    let new = network(2, vec![Linear::new(3).into(), Linear::new(1).into()]).build().unwrap();
    let moved = Migration::to(new).inputs([Some(0), Some(2)]).genome(&old).unwrap();
    let tensor = |name| old.tensor(name).unwrap();
    let stem = [0, 2, 3, 5, 6, 8].map(|index| tensor("0.weight")[index]);
    assert_eq!(
        moved.values(),
        [&stem, &tensor("0.bias")[..3], &tensor("2.weight")[..3], &tensor("2.bias")[..1]].concat()
    );
}

#[test]
fn entities_rows_ports_species_and_waiting_children_follow() {
    for backend in backends() {
        let (mut sim, mut control) = (Simulation::new(), Simulation::new());
        let [(entity, agents), (_, twins)] = [&mut sim, &mut control].map(|sim| {
            let entity = sim.network(remembering(), backend);
            sim.world.entity_mut(entity).insert((OneTickLate::default(), Speciation::fixed(1.0)));
            let mut agents = Vec::from_iter((0..4).map(|key| {
                sim.world.spawn((Brain::random(entity, key), Input([0.5, 0.1, -0.3]), Output([0.0; 2]))).id()
            }));
            sim.tick();
            sim.world.despawn(agents.remove(0));
            sim.tick();
            agents[0] = sim.world.spawn((Brain::child_of(agents[0]), Input([0.2; 3]), Output([0.0; 2]))).id();
            (entity, agents)
        });
        sim.world.register_component::<Input<4>>();
        let new = Network::builder(4)
            .layer(Linear::new(4).activation(Tanh).named("stem"))
            .layer(Residual::new().layer(Mamba::new().state(2).named("mamba")))
            .layer(Plastic::new(5).named("plastic"))
            .layer(Gru::new(2).named("memory"));
        Migration::to(new.build().unwrap()).apply(&mut sim.world, entity).unwrap();
        assert!(
            sim.world.get::<Input<3>>(agents[1]).is_none()
                && sim.world.get(agents[1]) == Some(&Input([0.5, 0.1, -0.3, 0.0]))
        );
        for _ in 0..3 {
            sim.tick();
            control.tick();
        }
        let child = sim.agent(Brain::child_of(agents[2]).mutated(0.2).mutated(0.0));
        sim.tick();
        control.tick();
        assert!(sim.world.get::<Species>(child) > sim.world.get(agents[2]));
        for (agent, twin) in agents.into_iter().zip(twins) {
            let (own, other) = (sim.world.entity(agent), control.world.entity(twin));
            assert_close(
                &other.get::<Output<2>>().unwrap().0.map(f64::from),
                &own.get::<Output<2>>().unwrap().0,
                backend,
            );
            let identity = |agent: EntityRef<'_>| {
                (
                    agent.get::<Seat>().unwrap().row(),
                    *agent.get::<Lineage>().unwrap(),
                    *agent.get::<Species>().unwrap(),
                )
            };
            assert_eq!(identity(own), identity(other));
        }
    }
}

#[test]
fn a_migration_that_cannot_be_made_changes_nothing() {
    let mut sim = Simulation::new();
    let entity = sim.network(network(3, vec![Topology::new(2).named("graph")]), Backend::Cpu);
    let agent = sim.agent(Brain::random(entity, 1));
    sim.tick();
    let (genome, to) =
        (sim.genome(agent), |layer: Block| Migration::to(network(3, vec![layer]).build().unwrap()));
    let same = || to(Topology::new(2).named("graph"));
    for (migration, words) in [
        (to(Linear::new(2).into()), &["no layer", "graph.wiring"][..]),
        (to(Topology::new(2).max_links(5).named("graph")), &["graph.wiring", "room for"]),
        (same().inputs([Some(0)]), &["lists 1 inputs", "has 3"]),
        (same().inputs([Some(0), Some(0), None]), &["0 twice"]),
        (same().outputs([Some(0), Some(2)]), &["lists 2", "only 2"]),
    ] {
        assert_mentions(migration.apply(&mut sim.world, entity).unwrap_err(), words);
        sim.tick();
        assert_eq!(sim.genome(agent), genome);
    }
    let stored = dna::flatten(&mut sim.world, agent).unwrap();
    assert_mentions(
        same().inputs([Some(0), Some(1), Some(7)]).genome(&stored).unwrap_err(),
        &["input 7", "only 3"],
    );
    assert_mentions(same().outputs([Some(0), Some(7)]).genome(&stored).unwrap_err(), &["output 7", "lacks"]);
    assert_mentions(same().apply(&mut sim.world, agent).unwrap_err(), &["not a network"]);
}

/// The data of the stored snapshot has each agent's output, three ticks on.
#[test]
fn a_save_of_the_first_release_gains_an_input() -> neurula::Result<()> {
    let path = [env!("CARGO_MANIFEST_DIR"), "tests/compatibility/stored/world.snapshot"].join("/");
    for backend in backends() {
        let mut sim = Simulation::new();
        let restored =
            Snapshot::open(&path)?
                .config(ExecConfig::pinned(backend))
                .restore::<Vec<(Entity, u64, u32, [f32; 2])>>(&mut sim.world)?;
        for entity in Vec::from_iter(sim.world.query_filtered::<Entity, With<Network>>().iter(&sim.world)) {
            let layers =
                Blueprint::of(&mut sim.world, entity)?.layers().iter().map(without_tensors).collect();
            Migration::to(network(4, layers).build()?).apply(&mut sim.world, entity)?;
        }
        for (old, ..) in &restored.data {
            sim.world
                .entity_mut(restored.entities[old])
                .insert((Input([0.5, -1.0, 0.25, 0.0]), Output([0.0; 2])));
        }
        (0..3).for_each(|_| sim.tick());
        for (old, id, _, expected) in &restored.data {
            let (lineage, output) =
                sim.world.entity(restored.entities[old]).components::<(&Lineage, &Output<2>)>();
            assert!(
                lineage.id() == *id && output.0.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5),
                "{id}: {output:?} {expected:?}"
            );
        }
    }
    Ok(())
}

fn without_tensors(layer: &Block) -> Block {
    use neurula_layers::{Description, Registry, RegistryInternals};
    Registry::default().block(&Description::of(layer).unwrap()).unwrap()
}
