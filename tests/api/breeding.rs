//! Births: clones, mutation, crossover and lineage.

use neurula::{NetworkBuilder, Seat, Tensor, bevy_ecs::prelude::*, prelude::*};

use crate::support::*;

/// 4,160 genes in `stem`, 4,160 in `block` and 130 in `head`.
fn tower() -> NetworkBuilder {
    Network::builder(64)
        .layer(Linear::new(64).named("stem"))
        .layer(Residual::new().layer(Linear::new(64).named("inner")).named("block"))
        .layer(Linear::new(2).named("head"))
}

/// A founder whose genes are all `value`.
fn flat(simulation: &mut Simulation, network: Entity, value: f32) -> Entity {
    let mut genome = dna::flatten(&mut simulation.world, network).unwrap();
    genome.values_mut().fill(value);
    simulation.agent(Brain::from_genome(network, genome))
}

fn child(simulation: &mut Simulation, brain: Brain) -> Vec<f32> {
    let child = simulation.agent(brain);
    simulation.genome(child)
}

fn mean(values: impl IntoIterator<Item = f32>) -> f32 {
    let values: Vec<_> = values.into_iter().collect();
    (values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64) as f32
}

#[test]
fn a_clone_has_its_mothers_genome_and_none_of_her_state() {
    let input = random(1, 12);
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        let mother = simulation.agent(Brain::random(network, 9));
        simulation.feed(&[mother], &input, &mut []);
        let (first_output, clone) = (simulation.output(mother), simulation.agent(Brain::child_of(mother)));
        simulation.feed(&[clone], &input, &mut []);
        assert_eq!(simulation.genome(clone), simulation.genome(mother));
        assert_eq!(simulation.output(clone), first_output);
        assert_eq!(simulation.world.get::<Brain>(clone).unwrap().network(), Some(network));
    }
}

#[test]
fn a_mutation_has_its_scale_rate_and_layers() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(tower(), backend);
        let mother = flat(&mut simulation, network, 0.0);
        let mut mutate = |mutation| child(&mut simulation, Brain::child_of(mother).mutated(mutation));

        let all = mutate(Mutation::new(0.5));
        assert!(mean(all.iter().copied()).abs() < 0.02);
        assert!((mean(all.iter().map(|gene| gene * gene)) - 0.25).abs() < 0.015);
        assert!((mean(all.iter().map(|gene| f32::from(gene.abs() < 0.5))) - 0.683).abs() < 0.02);
        assert_ne!(all[..4160], all[4160..8320], "two layers drew the same noise");
        assert_ne!(all, mutate(Mutation::new(0.5)), "two siblings drew the same noise");

        let some = mutate(Mutation::new(0.5).rate(0.1));
        assert!((mean(some.iter().map(|&gene| f32::from(gene != 0.0))) - 0.1).abs() < 0.015);

        let chosen = mutate(Mutation::new(0.5).layers(["block", "head.bias"]));
        let changed: Vec<_> = (0..chosen.len()).filter(|&gene| chosen[gene] != 0.0).collect();
        assert_eq!(changed, (4160..8320).chain(8448..8450).collect::<Vec<_>>());
    }
}

#[test]
fn each_crossover_mixes_as_it_says() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(tower(), backend);
        let [mother, father] = [0.0, 1.0].map(|value| flat(&mut simulation, network, value));
        let mut litter = |crossover| -> Vec<_> {
            (0..24).map(|_| child(&mut simulation, Brain::crossed(mother, father, crossover))).collect()
        };
        let switches = |genes: &[f32]| {
            (1..genes.len()).filter(|&gene| genes[gene] != genes[gene - 1]).collect::<Vec<_>>()
        };
        let distinct =
            |litter: &[Vec<f32>]| (0..24).filter(|&one| !litter[..one].contains(&litter[one])).count();

        for genes in litter(Crossover::Uniform) {
            assert!(genes.iter().all(|&gene| gene == 0.0 || gene == 1.0));
            assert!(
                (mean(genes.iter().copied()) - 0.5).abs() < 0.025
                    && switches(&genes).len().abs_diff(4225) < 200
            );
        }
        let point = litter(Crossover::Point);
        assert!(
            point.iter().all(|genes| genes[0] == 0.0 && genes[8449] == 1.0 && switches(genes).len() == 1)
        );
        let per_layer = litter(Crossover::PerLayer);
        assert!(per_layer.iter().flat_map(|genes| switches(genes)).all(|gene| gene == 4160 || gene == 8320));
        let blend = litter(Crossover::Blend);
        assert!(blend.iter().all(|genes| (0.0..1.0).contains(&genes[0]) && switches(genes).is_empty()));
        assert!(distinct(&point) > 20 && distinct(&per_layer) > 5 && distinct(&blend) == 24);
    }
}

#[test]
fn both_backends_breed_the_same_child() {
    let children = backends().into_iter().map(|backend| {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        let [mother, father] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
        child(
            &mut simulation,
            Brain::crossed(mother, father, Crossover::Uniform).mutated(Mutation::new(0.3).rate(0.5)),
        )
    });
    let children: Vec<_> = children.collect();
    let expected: Vec<f64> = children[0].iter().map(|&gene| gene.into()).collect();
    assert_close(&expected, children.last().unwrap(), "the GPU's child");
}

/// At 1.0, a step is 2⁻⁷ in bf16 and 2⁻¹⁰ in f16, and half that below. Rounding to the nearest would
/// change nothing.
#[test]
fn a_mutation_below_the_storages_step_is_rare_and_unbiased() {
    for (backend, (dtype, step)) in backends().into_iter().flat_map(|backend| {
        [(DType::BF16, 2f32.powi(-7)), (DType::F16, 2f32.powi(-10))].map(|pair| (backend, pair))
    }) {
        let mut simulation = Simulation::new();
        let network = tower().config(ExecConfig::pinned(backend)).build().unwrap().convert(dtype).unwrap();
        let network = network.spawn_in(&mut simulation.world);
        let mother = flat(&mut simulation, network, 1.0);
        let litter =
            (0..8).flat_map(|_| child(&mut simulation, Brain::child_of(mother).mutated(step / 20.0)));
        let moves: Vec<f32> = litter.map(|gene| (gene - 1.0) / step).collect();
        assert!(moves.iter().all(|moved| [-0.5, 0.0, 1.0].contains(moved)));
        assert!(mean(moves.iter().copied()).abs() < 0.003);
        // The mean size of a normal number is 0.798 deviations.
        assert!((mean(moves.iter().map(|moved| moved.abs())) - 0.798 / 20.0).abs() < 0.003);
    }
}

#[test]
fn a_normalizers_statistics_are_neither_drawn_nor_mutated() {
    let mut simulation = Simulation::new();
    let mut normalizer = Normalizer::new();
    normalizer.weights_mut().insert("mean", Tensor::new(&[2], &[3.0, 4.0]).unwrap());
    let network =
        simulation.network(Network::builder(2).layer(normalizer).layer(Linear::new(1)), Backend::Cpu);
    let mother = simulation.agent(Brain::random(network, 1));
    let genes = child(&mut simulation, Brain::child_of(mother).mutated(1.0));
    assert_eq!(genes[..4], [3.0, 4.0, 1.0, 1.0]);
    assert!(genes[4..].iter().zip(&simulation.genome(mother)[4..]).all(|(child, mother)| child != mother));
}

#[test]
fn lineage_records_ids_parents_and_generations() {
    let mut simulation = Simulation::new();
    let network = simulation.network(tower(), Backend::Cpu);
    let (eve, adam) =
        (simulation.agent(Brain::random(network, 7)), simulation.agent(Brain::from_template(network).key(8)));
    let nameless = [(); 2].map(|()| simulation.agent(Brain::from_template(network).mutated(0.1)));
    simulation.tick();
    // A grandchild that is spawned before its mother's brain, and is born in the same tick.
    let daughter = simulation.world.spawn_empty().id();
    let grandchild = simulation.agent(Brain::crossed(adam, daughter, Crossover::Point));
    simulation.world.entity_mut(daughter).insert(Brain::child_of(eve));
    simulation.tick();

    let [eve, adam, daughter, grandchild] =
        [eve, adam, daughter, grandchild].map(|agent| simulation.lineage(agent));
    assert_eq!((eve.id(), eve.parents(), eve.generation(), eve.birth_tick()), (7, &[][..], 0, 0));
    assert_eq!((daughter.parents(), daughter.generation(), daughter.birth_tick()), (&[7][..], 1, 1));
    assert_eq!((grandchild.parents(), grandchild.generation()), (&[adam.id(), daughter.id()][..], 2));
    assert_ne!(simulation.lineage(nameless[0]).id(), simulation.lineage(nameless[1]).id());
    assert_ne!(simulation.genome(nameless[0]), simulation.genome(nameless[1]));
}

#[test]
fn a_childs_id_and_genome_follow_its_key_and_not_the_order_of_commands() {
    let litter = |keys: [u64; 3], hasty: bool| {
        let mut simulation = Simulation::new();
        let network = simulation.network(tower(), Backend::Cpu);
        let mother = simulation.agent(Brain::random(network, 0));
        let mut children = keys.map(|key| {
            let child = simulation.agent(Brain::child_of(mother).mutated(0.1).key(key));
            if hasty {
                simulation.genome(child);
            }
            (key, child)
        });
        simulation.tick();
        children.sort();
        children.map(|(_, child)| (simulation.lineage(child), simulation.genome(child)))
    };
    assert!(litter([0, 1, 2], false) == litter([2, 0, 1], true));
}

#[test]
fn a_mother_may_die_or_be_replaced_in_the_tick_of_the_birth() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(tower(), backend);
        let [dying, left, right] = [1.0, 2.0, 3.0].map(|value| flat(&mut simulation, network, value));
        simulation.tick();
        simulation.world.despawn(dying);
        let orphan = simulation.agent(Brain::child_of(dying));
        simulation.world.entity_mut(left).insert(Brain::child_of(right));
        simulation.world.entity_mut(right).insert(Brain::child_of(left));
        // Nor does an edit at a time when all the parents are dead lose them.
        let head = simulation.named("head");
        simulation.world.get_mut::<Linear>(head).unwrap().set_changed();
        simulation.tick();
        assert_eq!([orphan, left, right].map(|agent| simulation.genome(agent)[0]), [1.0, 3.0, 2.0]);
    }
}

#[test]
fn a_birth_that_makes_no_sense_is_a_fault_that_says_why() {
    let mut simulation = Simulation::new();
    let [network, other] = [(); 2].map(|()| simulation.network(tower(), Backend::Cpu));
    let [mother, dead, moved, unseated] =
        [1, 2, 3, 4].map(|key| simulation.agent(Brain::random(network, key)));
    let [stranger, sharer] =
        [Brain::random(other, 5), Brain::shared(network)].map(|brain| simulation.agent(brain));
    simulation.tick();
    simulation.world.despawn(dead);
    simulation.tick();

    let (own_mother, spent) =
        (simulation.world.spawn_empty().id(), simulation.world.entity_mut(moved).take().unwrap());
    simulation.world.entity_mut(own_mother).insert(Brain::child_of(own_mother));
    simulation.world.entity_mut(unseated).remove::<Seat>();
    let mutant = |mutation| Brain::child_of(mother).mutated(mutation);
    let cases = [
        (mutant(Mutation::new(0.1).rate(5.0)), "rate must be from 0 to 1, not 5"),
        (mutant(Mutation::new(-1.0)), "scale must be 0 or more, not -1"),
        (mutant(Mutation::new(f32::NAN)), "not NaN"),
        (mutant(Mutation::new(0.1).layers(["haed"])), "`haed`, but the layers are stem, block, inner, head"),
        (Brain::child_of(dead), "died before this tick"),
        (Brain::child_of(sharer), "no genome to pass on"),
        (Brain::shared(network).mutated(0.1), "cannot be mutated"),
        (Brain::crossed(mother, stranger, Crossover::Blend), "different networks"),
        (spent, "went to an earlier agent"),
    ];
    let mut cases = cases.map(|(brain, cause)| (simulation.agent(brain), cause)).to_vec();
    cases.extend([(own_mother, "has not been born"), (unseated, "`Seat` was removed")]);
    let healthy = simulation.agent(Brain::child_of(mother));
    for _ in 0..2 {
        let faults = simulation.try_tick();
        assert_eq!(faults.len(), cases.len(), "{faults:?}");
        for (agent, cause) in &cases {
            assert_mentions(&faults.iter().find(|fault| fault.0 == *agent).unwrap().1, &[cause]);
        }
    }
    assert_eq!(simulation.genome(healthy), simulation.genome(mother));
}

#[test]
fn observers_of_births_and_placements_may_use_the_runtime() {
    #[derive(Resource, Default)]
    struct Lengths(Vec<usize>);
    let mut simulation = Simulation::new();
    simulation.world.init_resource::<Lengths>();
    simulation.world.add_observer(|born: On<Insert<Lineage>>, mut commands: Commands| {
        let agent = born.entity;
        commands.entity(agent).queue(reset_state);
        commands.queue(move |world: &mut World| {
            let length = dna::flatten(world, agent).unwrap().values().len();
            world.resource_mut::<Lengths>().0.push(length);
        });
    });
    let network = simulation.network(tower(), Backend::Cpu);
    let agent = simulation.agent(Brain::random(network, 0));
    simulation.world.add_observer(move |_: On<Insert<Placement>>, mut commands: Commands| {
        commands.entity(agent).queue(reset_state);
    });
    simulation.agent(Brain::child_of(agent));
    simulation.tick();
    assert_eq!(simulation.world.resource::<Lengths>().0, [8450; 2]);
}

#[test]
fn a_generation_that_waits_for_a_halted_network_keeps_its_dead_parents() {
    let mut simulation = Simulation::on(Hardware::default().without_gpu());
    let network = simulation.network(tower(), Backend::Cpu);
    let agents = [1.0, 2.0].map(|value| flat(&mut simulation, network, value));
    simulation.tick();
    simulation.world.entity_mut(network).insert(ExecConfig::pinned(Backend::Gpu));
    simulation.world.insert_batch(agents.map(|agent| (agent, Brain::child_of(agents[1]))));
    (0..2).for_each(|_| assert_eq!(simulation.try_tick().len(), 1));
    simulation.world.entity_mut(network).insert(ExecConfig::default());
    simulation.tick();
    assert_eq!(agents.map(|agent| simulation.genome(agent)[0]), [2.0; 2]);
}

#[test]
fn founders_of_two_networks_may_share_a_key() {
    let children = |order: [usize; 2]| {
        let mut simulation = Simulation::new();
        let networks = [tower(), tower()].map(|network| simulation.network(network, Backend::Cpu));
        let mothers = networks.map(|network| simulation.agent(Brain::random(network, 0)));
        let mut children =
            order.map(|index| (index, simulation.agent(Brain::child_of(mothers[index]).mutated(0.1))));
        children.sort();
        children.map(|(_, child)| simulation.genome(child))
    };
    assert!(children([0, 1]) == children([1, 0]));
}

#[test]
fn reading_a_newborn_early_does_not_change_who_a_parent_is() {
    let mut simulation = Simulation::new();
    let network = simulation.network(tower(), Backend::Cpu);
    let mother = simulation.agent(Brain::random(network, 1));
    simulation.tick();
    simulation.world.entity_mut(mother).insert(Brain::random(network, 2));
    simulation.genome(mother);
    let child = simulation.agent(Brain::child_of(mother));
    simulation.tick();
    assert_eq!(simulation.lineage(child).parents(), [1]);
}

#[test]
fn frozen_layers_are_neither_drawn_nor_mutated() {
    for backend in backends() {
        let builder = Network::builder(3).layer(Linear::new(2).named("still")).layer(Linear::new(1));
        let template =
            builder.config(ExecConfig::pinned(backend)).build().unwrap().freeze(&["still"]).unwrap();
        let (mut simulation, original) = (Simulation::new(), template.genome());
        let network = template.spawn_in(&mut simulation.world);
        let mother = simulation.agent(Brain::random(network, 1));
        simulation.tick();
        let child = simulation.agent(Brain::child_of(mother).mutated(0.5));
        simulation.tick();
        let [mother, child] = [mother, child].map(|agent| simulation.genome(agent));
        assert_eq!(child[..8], original.values()[..8], "{backend}");
        assert!(child[8..] != mother[8..] && mother[8..] != original.values()[8..], "{backend}");
    }
}
