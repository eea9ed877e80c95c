//! What a game may do to its agents besides feeding them: put them to sleep, copy them, edit them, and break them.

use std::collections::HashSet;

use neurula::{
    Result,
    bevy_ecs::{entity_disabling::Disabled, prelude::*},
    dna::Population,
    graph::{Scope, Value},
    layers::Weights,
    prelude::*,
};

use crate::support::*;

fn tiny() -> neurula::NetworkBuilder {
    Network::builder(1).layer(Linear::new(1).named("only"))
}

#[test]
fn founders_with_one_key_share_a_genome_but_not_an_id() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let twins = [5, 5].map(|key| simulation.agent(Brain::random(network, key)));
    simulation.tick();
    let children = twins.map(|twin| simulation.agent(Brain::child_of(twin).mutated(0.1)));
    simulation.tick();
    assert_eq!(simulation.genome(twins[0]), simulation.genome(twins[1]));
    assert_ne!(simulation.genome(children[0]), simulation.genome(children[1]));
    let ids = HashSet::<_>::from_iter(
        [twins, children].concat().iter().map(|&agent| simulation.lineage(agent).id()),
    );
    assert_eq!(ids.len(), 4);
}

#[test]
fn restoring_an_older_world_beside_a_running_network_repeats_none_of_its_ids() {
    let (mut simulation, mut bytes, mut ids) = (Simulation::new(), Vec::new(), HashSet::new());
    let network = simulation.network(tiny(), Backend::Cpu);
    let mother = simulation.agent(Brain::random(network, 1));
    simulation.tick();
    neurula::Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
    let older = neurula::Snapshot::from_bytes(bytes).unwrap();
    for _ in 0..3 {
        let child = simulation.agent(Brain::child_of(mother));
        simulation.tick();
        assert!(ids.insert(simulation.lineage(child).id()));
        older.restore::<()>(&mut simulation.world).unwrap();
    }
}

#[test]
fn a_games_own_disabling_component_is_like_bevys() {
    #[derive(Component)]
    struct Hibernating;
    let mut simulation = Simulation::new();
    simulation.world.register_disabling_component::<Hibernating>();
    let (network, input) = (simulation.network(stateful(), Backend::Cpu), random(1, 6));
    let [sleeper, awake] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
    simulation.world.insert_batch([(network, Hibernating), (sleeper, Hibernating)]);
    simulation.feed(&[sleeper, awake], &input, &mut []);
    assert!(simulation.output(sleeper).is_empty() && simulation.lineage(sleeper).id() == 1);
    simulation.assert_matches(awake, &input, &simulation.output(awake));

    let mut bytes = Vec::new();
    neurula::Snapshot::write(&mut simulation.world, &mut bytes, &()).unwrap();
    let restored =
        neurula::Snapshot::from_bytes(bytes).unwrap().restore::<()>(&mut Simulation::new().world).unwrap();
    assert!([network, sleeper, awake].iter().all(|entity| restored.entities.contains_key(entity)));
}

#[test]
fn a_late_output_waits_for_a_sleeper_and_a_reset_drops_it() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let (network, input) = (simulation.network(stateful(), backend), random(1, 6));
        simulation.world.entity_mut(network).insert(OneTickLate::default());
        let [sleeper, reset] = [1, 2].map(|key| simulation.agent(Brain::random(network, key)));
        simulation.feed(&[sleeper, reset], &input, &mut []);
        simulation.world.entity_mut(sleeper).insert(Disabled);
        simulation.world.commands().entity(reset).queue(reset_state);
        simulation.world.flush();
        (0..3).for_each(|_| simulation.feed(&[sleeper, reset], &[], &mut []));
        assert!(simulation.output(sleeper).is_empty());
        simulation.world.entity_mut(sleeper).remove::<Disabled>();
        simulation.tick();
        simulation.assert_matches(sleeper, &input, &simulation.output(sleeper));
        assert!(simulation.output(reset).is_empty());
    }
}

#[test]
fn a_clone_of_an_agent_or_a_network_works() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let (network, input) = (simulation.network(stateful(), backend), random(1, 12));
        let agent = simulation.agent(Brain::random(network, 1).mutated(0.1));
        simulation.feed(&[agent], &input[..6], &mut []);
        let [clone, other] =
            [agent, network].map(|entity| simulation.world.entity_mut(entity).clone_and_spawn());
        let stranger = simulation.agent(Brain::shared(other));
        simulation.feed(&[agent, clone, stranger], &input[6..], &mut []);
        assert_eq!(simulation.output(clone), simulation.output(agent));
        assert_ne!(simulation.lineage(clone).id(), simulation.lineage(agent).id());
        simulation.assert_matches(stranger, &input[6..], &simulation.output(stranger));
    }
}

#[test]
fn each_of_two_mutations_applies() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(tiny().layer(Linear::new(1).named("next")), backend);
        let mother = simulation.agent(Brain::random(network, 1));
        let [first, second] = ["only", "next"].map(|layer| Mutation::new(0.5).layers([layer]));
        let child = simulation.agent(Brain::child_of(mother).mutated(first).mutated(second));
        simulation.tick();
        assert!(simulation.genome(child).iter().zip(simulation.genome(mother)).all(|(&a, b)| a != b));
    }
}

#[test]
fn freezing_holds_for_every_layer_of_the_name_or_is_refused() {
    let twice = Residual::new().layer(Linear::new(1).named("inner")).named("twin");
    let network = Network::builder(1)
        .layer(Linear::new(1).named("twin"))
        .layer(twice)
        .layer(Linear::new(1).bias(false));
    let network = network.build().unwrap().freeze(&["twin"]).unwrap();
    assert_eq!(neurula::evolution::Space::of(&network).unwrap().start().len(), 1);
    let tied = Model::load(fixture("models/llama")).unwrap().blueprint().clone();
    assert_mentions(tied.freeze(&["lm_head"]).unwrap_err(), &["lm_head", "embed_tokens"]);
}

#[test]
fn keys_in_even_steps_take_even_turns() {
    for step in [1, 4, 100, 1024, 1 << 32] {
        let mut simulation = Simulation::new();
        let network = simulation.network(Network::builder(1).layer(Gru::new(1)), Backend::Cpu);
        let agents =
            Vec::from_iter((0..400).map(|index| simulation.agent(Brain::random(network, step * index))));
        simulation.world.insert_batch(agents.iter().map(|&agent| (agent, ThinkEvery(4))));
        for tick in 1..=4 {
            simulation.feed(&agents, &[1.0], &mut []);
            let done = agents.iter().filter(|&&agent| !simulation.output(agent).is_empty()).count();
            assert!(done.abs_diff(100 * tick) <= 5, "{done} by tick {tick}, in steps of {step}");
        }
    }
}

#[test]
fn a_lineage_that_the_user_gives_is_the_agents() {
    let mut simulation = Simulation::new();
    let network = simulation.network(tiny(), Backend::Cpu);
    let founder = simulation.agent(Brain::random(network, 1));
    let ancestor = simulation.agent(Brain::child_of(founder));
    simulation.tick();
    let lineage = simulation.lineage(ancestor);
    simulation.world.despawn(ancestor);
    let heir = simulation.agent(Brain::random(network, 2));
    simulation.tick();
    simulation.world.entity_mut(heir).insert(lineage);
    let child = simulation.agent(Brain::child_of(heir));
    simulation.tick();
    assert_eq!(
        (simulation.lineage(child).parents(), simulation.lineage(child).generation()),
        (&[lineage.id()][..], 2)
    );
}

#[test]
fn genes_in_f16_add_up_small_edits_and_stay_finite() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = Network::builder(32).layer(Linear::new(8).bias(false).dtype(DType::F16));
        let network = simulation.network(network, backend);
        let layout = dna::layout(&simulation.world, network).unwrap();
        let genome = |values| Genome::new(layout.clone(), values).unwrap();
        let [edited, huge] = [1.0, 65000.0]
            .map(|value| simulation.agent(Brain::from_genome(network, genome(vec![value; 256]))));
        // Each is a tenth of the way to the next f16.
        for _ in 0..100 {
            let values = simulation.genome(edited).iter().map(|value| value + 1e-4).collect();
            dna::restore(&mut simulation.world, edited, &genome(values)).unwrap();
        }
        let mean = simulation.genome(edited).iter().sum::<f32>() / 256.0;
        assert!((mean - 1.01).abs() < 1e-3, "{mean}");
        let child = simulation.agent(Brain::child_of(huge).mutated(5000.0));
        assert_eq!(simulation.genome(child).into_iter().fold(0.0, f32::max), 65504.0);
    }
}

#[test]
fn a_rebirth_that_fails_keeps_the_old_genome() {
    let mut simulation = Simulation::new();
    let network = simulation.network(tiny(), Backend::Cpu);
    let agent = simulation.agent(Brain::random(network, 1));
    simulation.tick();
    let before = simulation.genome(agent);
    simulation
        .world
        .entity_mut(agent)
        .insert(Brain::child_of(agent).mutated(Mutation::new(0.1).layers(["absent"])));
    for _ in 0..3 {
        assert_mentions(&simulation.try_tick()[0].1, &["absent"]);
    }
    simulation.world.entity_mut(agent).insert(Brain::child_of(agent));
    simulation.tick();
    assert_eq!(simulation.genome(agent), before);
}

#[test]
fn a_genome_with_nan_is_named_by_its_entity() {
    let mut simulation = Simulation::new();
    let network = simulation.network(tiny(), Backend::Cpu);
    let genome = Genome::new(dna::layout(&simulation.world, network).unwrap(), vec![1.0, f32::NAN]).unwrap();
    simulation.agent(Brain::random(network, 1));
    simulation.world.spawn((Brain::from_genome(network, genome), Name::new("runt")));
    assert_mentions(Population::of(&mut simulation.world, network).err().unwrap(), &["`runt`", "NaN"]);
}

#[test]
fn a_layer_that_panics_stops_only_its_own_network() {
    #[derive(Component, Clone, Default, serde::Serialize, serde::Deserialize)]
    struct Brittle {
        weights: Weights,
        is_broken: bool,
    }
    impl Layer for Brittle {
        const KIND: &'static str = "brittle";
        fn weights(&self) -> &Weights {
            &self.weights
        }
        fn weights_mut(&mut self) -> &mut Weights {
            &mut self.weights
        }
        fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
            assert!(!self.is_broken, "it cracked");
            scope.scale(input, 2.0)
        }
    }
    let mut simulation = Simulation::new();
    let networks = [tiny().layer(Brittle::default().named("brittle")), tiny()]
        .map(|network| simulation.network(network, Backend::Cpu));
    let agents = networks.map(|network| simulation.agent(Brain::shared(network)));
    simulation.feed(&agents, &[1.0], &mut []);
    let layer = simulation.named("brittle");
    simulation.world.get_mut::<Brittle>(layer).unwrap().is_broken = true;
    simulation.give(agents[1], &[3.0]);
    let faults = simulation.try_tick();
    assert_eq!(faults[0].0, networks[0]);
    assert_mentions(&faults[0].1, &["it cracked"]);
    simulation.assert_matches(agents[1], &[3.0], &simulation.output(agents[1]));
}

#[test]
fn a_world_whose_entities_were_cleared_says_so() {
    let mut simulation = Simulation::new();
    simulation.network(tiny(), Backend::Cpu);
    simulation.tick();
    simulation.world.clear_entities();
    assert_mentions(
        neurula::Snapshot::write(&mut simulation.world, std::io::sink(), &()).unwrap_err(),
        &["neurula"],
    );
}
