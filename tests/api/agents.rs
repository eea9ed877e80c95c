//! Forward: agents, their inputs and outputs, and edits to their layers.

use neurula::{
    Tensor,
    bevy_app::prelude::*,
    bevy_ecs::prelude::*,
    layers::Block,
    ndarray::{Array3, s},
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use crate::support::*;

#[test]
fn a_sequence_is_the_same_whole_in_chunks_and_step_by_step() {
    let input = random(1, 12 * 6);
    for (backend, dtype) in
        backends().into_iter().flat_map(|backend| DType::WEIGHTS.iter().map(move |&dtype| (backend, dtype)))
    {
        let mut simulation = Simulation::new();
        let network = stateful().config(ExecConfig::pinned(backend)).build().unwrap().convert(dtype).unwrap();
        let network = network.spawn_in(&mut simulation.world);
        // All of them share ticks, so one tick holds sequences of several lengths, and agents that rest.
        let mut agents = Vec::new();
        for chunk in [12, 5, 1] {
            for brain in [Brain::shared(network), Brain::random(network, chunk as u64)] {
                agents.push((simulation.agent(brain), input.chunks(6 * chunk), Vec::new()));
            }
        }
        for _ in 0..12 {
            let fed: Vec<_> =
                agents.iter_mut().map(|(agent, chunks, _)| (*agent, chunks.next().unwrap_or(&[]))).collect();
            fed.iter().for_each(|&(agent, chunk)| simulation.give(agent, chunk));
            simulation.tick();
            for ((agent, _, history), _) in
                agents.iter_mut().zip(fed).filter(|(_, (_, chunk))| !chunk.is_empty())
            {
                history.extend(simulation.output(*agent));
            }
        }
        agents.iter().for_each(|(agent, _, history)| simulation.assert_matches(*agent, &input, history));
    }
}

#[test]
fn the_plugin_runs_between_the_users_systems() {
    #[derive(Resource, Default)]
    struct Seen(Vec<f32>);
    fn spawn(mut commands: Commands) -> Result {
        let mut doubler = Linear::new(1).bias(false);
        doubler.weights_mut().insert("weight", Tensor::new(&[1, 1], &[2.0])?);
        let network = Network::builder(1).layer(doubler).spawn(&mut commands)?;
        commands.spawn((Brain::from_template(network), Input([0.0]), Output([0.0])));
        Ok(())
    }
    let sense = |mut input: Single<&mut Input<1>>| input.0[0] += 1.0;
    let act = |output: Single<&Output<1>>, mut seen: ResMut<Seen>| seen.0.push(output.0[0]);
    let mut app = App::new();
    app.add_plugins(NeuralPlugin::new(Update)).init_resource::<Seen>().add_systems(Startup, spawn);
    app.add_systems(Update, (sense.before(NeuralSystems::Forward), act.after(NeuralSystems::Forward)));
    (0..3).for_each(|_| app.update());
    assert_eq!(app.world().resource::<Seen>().0, [2.0, 4.0, 6.0]);
}

#[test]
fn agents_spawned_before_the_plugin_run_too() {
    let mut app = App::new();
    let network = Network::builder(2).layer(Softmax::new()).build().unwrap().spawn_in(app.world_mut());
    let agent = app.world_mut().spawn((Brain::random(network, 0), Input([1.0; 2]), Output([0.0; 2]))).id();
    app.add_plugins(NeuralPlugin::new(Update)).update();
    assert_eq!(app.world().get::<Output<2>>(agent).unwrap().0, [0.5; 2]);
}

#[test]
fn a_reused_slot_a_new_brain_and_a_reset_all_start_clean() {
    let input = random(2, 3 * 6);
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(stateful(), backend);
        let [dying, reset, replaced] = [1, 2, 3].map(|key| simulation.agent(Brain::random(network, key)));
        [dying, reset, replaced].iter().for_each(|&agent| simulation.give(agent, &[f32::NAN; 6]));
        simulation.tick_with_nan(&[dying, reset, replaced]);
        simulation.world.despawn(dying);
        // One bad input has spoilt their state.
        [reset, replaced].iter().for_each(|&agent| simulation.give(agent, &[0.5; 6]));
        simulation.tick_with_nan(&[reset, replaced]);

        let heir = simulation.agent(Brain::random(network, 4));
        simulation.world.commands().entity(reset).queue(reset_state);
        simulation.world.entity_mut(replaced).insert(Brain::random(network, 5));
        simulation.world.flush();
        simulation.feed(&[heir, reset, replaced], &input, &mut []);
        for agent in [heir, reset, replaced] {
            simulation.assert_matches(agent, &input, &simulation.output(agent));
        }
        let rows = [heir, replaced].map(|agent| simulation.world.get::<neurula::Seat>(agent).unwrap().row());
        assert!(rows.contains(&Some(0)), "the dead agent's place was not reused: {rows:?}");
    }
}

#[test]
fn an_own_agents_bits_depend_on_no_crowd_thread_or_tile() {
    let run = |backend, crowd: u64, threads, tile_size| {
        let mut simulation = Simulation::on(Hardware::default().threads(threads).unwrap());
        let network = stateful().config(ExecConfig::pinned(backend).tile_size(tile_size)).build().unwrap();
        let network = network.spawn_in(&mut simulation.world);
        let others: Vec<_> =
            (0..crowd).map(|key| simulation.agent(Brain::random(network, key + 1))).collect();
        others.iter().for_each(|&other| simulation.give(other, &[f32::NAN; 12]));
        let (agent, mut history) = (simulation.agent(Brain::random(network, 0)), Vec::new());
        for input in random(3, 4 * 6).chunks(12) {
            simulation.give(agent, input);
            simulation.tick_with_nan(&others);
            history.extend(simulation.output(agent));
        }
        history
    };
    for backend in backends() {
        let alone = run(backend, 0, 1, 0);
        assert!(alone == run(backend, 301, 2, 0) && alone == run(backend, 301, 7, 3), "{backend}");
    }
}

#[test]
fn the_next_tick_sees_an_edit_and_own_genomes_do_not() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = simulation.network(Network::builder(2).layer(Linear::new(1).named("only")), backend);
        let agents =
            [Brain::shared(network), Brain::from_template(network)].map(|brain| simulation.agent(brain));
        simulation.feed(&agents, &[0.0; 2], &mut []);
        let (before, layer) = (simulation.output(agents[1]), simulation.named("only"));

        let mut linear = simulation.world.get_mut::<Linear>(layer).unwrap();
        linear.weights_mut().get_mut("bias").unwrap().edit(|bias| bias[0] = -3.0).unwrap();
        simulation.tick();
        assert_eq!([simulation.output(agents[0]), simulation.output(agents[1])], [vec![-3.0], before]);

        let mut linear = simulation.world.get_mut::<Linear>(layer).unwrap();
        *linear = linear.clone().activation(Relu);
        simulation.tick();
        assert_eq!(simulation.output(agents[0]), [0.0]);

        Block::from(Softmax::new()).spawn_in(&mut simulation.world, network);
        simulation.tick();
        assert_eq!(agents.map(|agent| simulation.output(agent)), [[1.0], [1.0]]);
    }
}

#[test]
fn an_edit_to_a_tied_tensor_shows_in_both_layers() {
    let mut simulation = Simulation::new();
    let network = Network::token_builder()
        .layer(Embedding::new(2, 1).named("table"))
        .layer(Linear::new(2).bias(false).tied_to("table.weight"));
    let (network, table) = (simulation.network(network, Backend::Cpu), simulation.named("table"));
    let agent = simulation.world.spawn((Brain::shared(network), Tokens(vec![1]), Output([0.0; 2]))).id();
    simulation.tick();
    let mut embedding = simulation.world.get_mut::<Embedding>(table).unwrap();
    embedding.weights_mut().insert("weight", Tensor::new(&[2, 1], &[2.0, 3.0]).unwrap());
    simulation.tick();
    assert_eq!(simulation.world.get::<Output<2>>(agent).unwrap().0, [6.0, 9.0]);
}

#[test]
fn a_change_of_dtype_rounds_the_genomes_of_living_agents() {
    let mut simulation = Simulation::new();
    let network = simulation.network(Network::builder(5).layer(Linear::new(3).named("only")), Backend::Cpu);
    let (agent, layer) = (simulation.agent(Brain::random(network, 1)), simulation.named("only"));
    let before = dna::flatten(&mut simulation.world, agent).unwrap();
    simulation.world.get_mut::<Linear>(layer).unwrap().weights_mut().convert(DType::BF16).unwrap();
    simulation.tick();
    let after = dna::flatten(&mut simulation.world, agent).unwrap();
    for (before, after) in before.values().iter().zip(after.values()) {
        assert!(
            after.to_bits() as u16 == 0 && (after / before - 1.0).abs() <= 1.0 / 256.0,
            "{before} became {after}"
        );
    }
}

#[test]
fn a_change_of_shape_is_refused_until_the_agents_have_gone() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let (agent, head) = (simulation.agent(Brain::random(network, 1)), simulation.named("head"));
    let (input, mut history) = (random(4, 12), [Vec::new()]);
    simulation.feed(&[agent], &input[..6], &mut history);

    let original = std::mem::replace(&mut *simulation.world.get_mut(head).unwrap(), Linear::new(5));
    assert_mentions(
        &simulation.try_tick()[0].1,
        &["network", "`head.weight` [3, 8] became", "while agents live"],
    );
    *simulation.world.get_mut(head).unwrap() = original;
    simulation.feed(&[agent], &input[6..], &mut history);
    simulation.assert_matches(agent, &input, &history[0]);

    *simulation.world.get_mut(head).unwrap() = Linear::new(5);
    assert_eq!(simulation.try_tick().len(), 1);
    simulation.world.despawn(agent);
    let heir = simulation.agent(Brain::random(network, 2));
    simulation.feed(&[heir], &input[..6], &mut []);
    assert_eq!(simulation.output(heir).len(), 5);
}

#[test]
fn bad_agents_are_named_and_the_others_carry_on() {
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), Backend::Cpu);
    let speaker = simulation.network(Network::token_builder().layer(Embedding::new(5, 2)), Backend::Cpu);
    let foreign = dna::flatten(&mut simulation.world, speaker).unwrap();
    let (good, world, shared) =
        (simulation.agent(Brain::shared(network)), &mut simulation.world, || Brain::shared(network));
    let cases = [
        (
            world.spawn((shared(), Input([0.0; 5]), Name::new("narrow"))).id(),
            "`narrow`: it has an `Input<5>`",
        ),
        (
            world.spawn((shared(), Input([0.0; 6]), Output([0.0; 9]))).id(),
            "`Output<9>`, but its network gives 3",
        ),
        (world.spawn((shared(), DynamicInput(vec![0.0; 7]))).id(), "holds 7 numbers"),
        (world.spawn((shared(), Tokens(vec![0]))).id(), "takes 6 features"),
        (world.spawn((shared(), Input([0.0; 6]), DynamicInput(vec![0.0; 6]))).id(), "more than one input"),
        (world.spawn((Brain::shared(speaker), Tokens(vec![1, 5]))).id(), "token id 5 at step 1"),
        (world.spawn(Brain::shared(good)).id(), "not a network"),
        (
            world.spawn(Brain::from_genome(network, foreign)).id(),
            "`0.weight` [5, 2] where this one has `stem.weight`",
        ),
    ];
    let input = random(5, 6);
    simulation.give(good, &input);
    let faults = simulation.try_tick();
    assert_eq!(faults.len(), cases.len(), "{faults:?}");
    for (agent, cause) in cases {
        assert_mentions(&faults.iter().find(|fault| fault.0 == agent).unwrap().1, &["agent", cause]);
    }
    simulation.assert_matches(good, &input, &simulation.output(good));
}

#[test]
fn the_agents_of_a_despawned_network_are_reported_and_can_join_another() {
    let mut simulation = Simulation::new();
    let old = simulation.network(stateful(), Backend::Cpu);
    let [orphan, dead] = [1, 2].map(|key| simulation.agent(Brain::random(old, key)));
    simulation.feed(&[orphan], &[0.5; 6], &mut []);
    simulation.world.despawn(dead);
    simulation.world.despawn(old);
    let new = simulation.network(stateful().seed(1), Backend::Cpu);
    assert_mentions(&simulation.try_tick()[0].1, &["despawned"]);
    simulation.world.entity_mut(orphan).insert(Brain::shared(new));
    simulation.tick();
    simulation.assert_matches(orphan, &[0.5; 6], &simulation.output(orphan));
}

#[test]
fn a_model_continues_with_feed_and_starts_again_with_forward() {
    let mut model = Model::new(stateful().build().unwrap());
    let input = Array3::from_shape_vec((2, 4, 6), random(6, 48)).unwrap();
    let whole = model.forward(input.view()).unwrap();
    assert_close(
        &model.blueprint().reference(&random(6, 48)[24..]),
        &whole.as_slice().unwrap()[12..],
        "row 1",
    );
    assert_eq!(model.forward(input.slice(s![1.., ..3, ..])).unwrap(), whole.slice(s![1.., ..3, ..]));
    assert_mentions(model.feed(input.view()).unwrap_err(), &["1 sequences are under way, but 2"]);
    assert_mentions(model.feed(input.slice(s![1.., .., ..5])).unwrap_err(), &["5 features", "takes 6"]);
    assert_eq!(model.feed(input.slice(s![1.., 3.., ..])).unwrap(), whole.slice(s![1.., 3.., ..]));
    assert_eq!(model.forward(input.slice(s![.., ..0, ..])).unwrap().dim(), (2, 0, 3));
}
