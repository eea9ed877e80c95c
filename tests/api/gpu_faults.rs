//! A GPU that is lost, that is too small, or that is given a broken shader.

use neurula::{
    Error, Noise, Perturbation, Resident, Snapshot,
    bevy_ecs::prelude::*,
    evolution::{Environment, Episodes, Members, Step},
    ndarray::Array3,
    prelude::*,
};
use neurula_systems::BlueprintInternals;

use crate::support::*;

fn remembering() -> neurula::NetworkBuilder {
    Network::builder(3).layer(Gru::new(2).named("memory"))
}

#[test]
fn a_lost_gpu_says_what_it_took_and_the_rest_carries_on_on_the_cpu() {
    let Some((device, hardware)) = borrowed(1 << 24) else { return };
    let (mut simulation, input) = (Simulation::on(hardware), random(1, 3));
    let network = simulation.network(remembering(), Backend::Gpu);
    let bystanders = simulation.network(remembering(), Backend::Cpu);
    let brains = [
        Brain::shared(network),
        Brain::perturbed(network, Perturbation::new(Noise::new(1), 0.3)),
        Brain::random(bystanders, 1),
        Brain::random(network, 2),
        Brain::random(network, 3),
    ];
    let agents @ [shared, perturbed, bystander, owner, dying] = brains.map(|brain| simulation.agent(brain));
    let mut histories = [const { Vec::new() }; 5];
    simulation.feed(&agents, &input, &mut histories);

    device.destroy();
    simulation.world.despawn(dying);
    let faults = simulation.try_tick();
    assert_eq!(Vec::from_iter(faults.iter().map(|fault| fault.0)), [network, network, owner]);
    assert_mentions(&faults[0].1, &["GPU was lost", "genomes of 1 agents", "state of 2"]);
    assert_mentions(&faults[1].1, &["memory", "GPU was lost"]);
    assert_mentions(&faults[2].1, &["genome was lost", "new brain"]);
    histories[2].extend(simulation.output(bystander));
    simulation.assert_matches(bystander, &input.repeat(2), &histories[2]);

    simulation.world.entity_mut(network).insert(ExecConfig::preferring(Backend::Gpu));
    simulation.world.entity_mut(owner).insert(Brain::random(network, 4));
    simulation.tick();
    assert_eq!(simulation.placement("memory").backend, Backend::Cpu);
    for agent in [shared, perturbed, owner] {
        let output = simulation.output(agent);
        simulation.assert_matches(agent, &input, &output);
    }
}

#[test]
fn a_gpu_that_nobody_asked_for_takes_no_genome_with_it() {
    let Some((device, hardware)) = tempting(1 << 26) else { return };
    let mut simulation = Simulation::on(hardware);
    let network = Network::builder(64).layer(Linear::new(64).named("only")).build().unwrap();
    let network = network.spawn_in(&mut simulation.world);
    let mother = simulation.agent(Brain::random(network, 0));
    simulation.world.spawn_batch((1..2000).map(|key| Brain::random(network, key)));
    simulation.feed(&[mother], &[0.5; 64], &mut []);
    let agents = [mother, simulation.agent(Brain::child_of(mother).mutated(0.1))];
    simulation.feed(&agents, &[0.5; 64], &mut []);
    assert_eq!(simulation.placement("only").backend, Backend::Gpu);
    let genomes = agents.map(|agent| simulation.genome(agent));

    device.destroy();
    Snapshot::write(&mut simulation.world, std::io::sink(), &()).unwrap();
    assert!(simulation.try_tick().iter().all(|fault| fault.0 == network));
    simulation.feed(&agents, &[0.25; 64], &mut []);
    assert_eq!(agents.map(|agent| simulation.genome(agent)), genomes);
    simulation.assert_matches(agents[1], &[0.25; 64], &simulation.output(agents[1]));
}

#[test]
fn genomes_and_state_on_the_cpu_outlive_the_gpu_of_a_layer_that_holds_none() {
    let Some((device, hardware)) = borrowed(1 << 24) else { return };
    let (mut simulation, input, mut history) = (Simulation::on(hardware), random(1, 6), [Vec::new()]);
    let last = Softmax::new().named("last").config(ExecConfig::pinned(Backend::Gpu));
    let network = simulation.network(remembering().layer(last), Backend::Cpu);
    let agent = simulation.agent(Brain::random(network, 1));
    simulation.feed(&[agent], &input[..3], &mut history);
    device.destroy();
    simulation.configure("last", ExecConfig::default());
    simulation.feed(&[agent], &input[3..], &mut history);
    simulation.assert_matches(agent, &input, &history[0]);
}

#[test]
fn work_that_is_under_way_on_a_lost_gpu_is_an_error() {
    let Some((device, hardware)) = borrowed(1 << 24) else { return };
    let blueprint = remembering().config(ExecConfig::pinned(Backend::Gpu)).build().unwrap();
    let (mut model, input) = (Model::with_hardware(blueprint, hardware.clone()), Array3::ones((1, 2, 3)));
    model.forward(input.view()).unwrap();
    let mut simulation = Simulation::on(hardware.clone());
    let [late, resident] = [(); 2].map(|()| simulation.network(remembering(), Backend::Gpu));
    simulation.world.entity_mut(late).insert(OneTickLate::default());
    simulation.world.entity_mut(resident).insert(Resident::default().ticks_per_submission(8));
    let agents = [late, resident].map(|network| simulation.agent(Brain::shared(network)));
    simulation.feed(&agents, &[0.5; 3], &mut []);

    device.destroy();
    let is_lost = |error: Error| matches!(error.cause(), Error::Lost(_));
    assert!(is_lost(simulation.world.get::<Resident>(resident).unwrap().read_output().unwrap_err()));
    assert!(is_lost(hardware.wait_for_gpu().unwrap_err()));
    let faulty = Vec::from_iter(simulation.try_tick().into_iter().map(|fault| fault.0));
    assert!(faulty.contains(&late) && faulty.contains(&resident) && simulation.output(agents[0]).is_empty());

    assert!(is_lost(model.feed(input.view()).unwrap_err()));
    model.set_config(ExecConfig::default());
    let output = model.feed(input.view()).unwrap();
    assert_close(&model.blueprint().reference(&[1.0; 6]), output.as_slice().unwrap(), "from a clean state");
}

#[test]
fn a_cache_that_outgrows_the_gpu_is_an_error_and_goes_on_whole_on_the_cpu() {
    let Some((_, hardware)) = borrowed(4096) else { return };
    let (mut simulation, input, mut history) = (Simulation::on(hardware), random(1, 8 * 80), [Vec::new()]);
    // Its state must not advance in the tick that fails.
    let first = Gru::new(8).config(ExecConfig::pinned(Backend::Cpu));
    let network = simulation.network(Network::builder(8).layer(first).layer(Attention::new(1)), Backend::Gpu);
    let agent = simulation.agent(Brain::random(network, 1));
    simulation.feed(&[agent], &input[..8 * 40], &mut history);

    simulation.give(agent, &input[8 * 40..]);
    assert_mentions(&simulation.try_tick()[0].1, &["attention cache of 80 positions", "at most 4096"]);
    simulation.world.entity_mut(network).insert(ExecConfig::preferring(Backend::Gpu));
    simulation.feed(&[agent], &input[8 * 40..], &mut history);
    simulation.assert_matches(agent, &input, &history[0]);
}

/// The GPU refuses the second input, which the layer on the CPU has taken by then.
#[test]
fn a_model_never_takes_an_input_twice() {
    let Some((_, hardware)) = borrowed(4096) else { return };
    let network = Network::builder(8).layer(Mamba::new().config(ExecConfig::pinned(Backend::Cpu)));
    let network = network
        .layer(Attention::new(1).causal(false))
        .layer(Linear::new(64))
        .config(ExecConfig::pinned(Backend::Gpu));
    let (mut model, short) =
        (Model::with_hardware(network.build().unwrap(), hardware), Array3::ones((1, 2, 8)));
    let first = model.feed(short.view()).unwrap();
    assert_mentions(
        model.feed(Array3::ones((1, 20, 8)).view()).unwrap_err(),
        &["at most 4096", "must start again"],
    );
    assert_eq!(model.feed(short.view()).unwrap(), first);
}

#[test]
fn a_tensor_larger_than_a_binding_is_refused_by_name() {
    let Some((_, hardware)) = tempting(4096) else { return };
    let mut simulation = Simulation::on(hardware);
    let network =
        simulation.network(Network::builder(64).layer(Linear::new(600).named("wide")), Backend::Gpu);
    let agent: Entity = simulation.agent(Brain::shared(network));
    assert_mentions(&simulation.try_tick()[0].1, &["wide", "at most 4096"]);
    simulation.world.entity_mut(network).insert(ExecConfig::default());
    simulation.feed(&[agent], &random(1, 64), &mut []);
    assert_eq!(simulation.output(agent).len(), 600);
}

#[test]
fn a_snapshot_does_not_hide_that_the_gpu_was_lost() {
    let Some((device, hardware)) = borrowed(1 << 24) else { return };
    let mut simulation = Simulation::on(hardware);
    let network = simulation.network(remembering(), Backend::Gpu);
    let agent = simulation.agent(Brain::shared(network));
    simulation.feed(&[agent], &[0.5; 3], &mut []);
    device.destroy();
    simulation.world.entity_mut(network).insert(ExecConfig::default());
    let save = |simulation: &mut Simulation| Snapshot::write(&mut simulation.world, std::io::sink(), &());
    assert_mentions(save(&mut simulation).unwrap_err(), &["GPU was lost", "state of 1"]);
    assert_mentions(&simulation.try_tick()[0].1, &["GPU was lost", "state of 1"]);
    save(&mut simulation).unwrap();
}

/// An environment of one step, with this shader.
struct OneStep(&'static str);

impl Environment for OneStep {
    type State = ();
    fn name(&self) -> String {
        "one step".into()
    }
    fn observations(&self) -> usize {
        1
    }
    fn actions(&self) -> usize {
        1
    }
    fn steps(&self) -> usize {
        1
    }
    fn start(&self, _: Noise) -> neurula::Result<()> {
        Ok(())
    }
    fn observe(&self, _: &(), _: &mut [f32]) {}
    fn act(&self, _: &mut (), _: &[f32]) -> neurula::Result<Step> {
        Ok(Step::new(0.0, true))
    }
    fn shader(&self) -> Option<&str> {
        Some(self.0)
    }
    fn numbers(&self, _: &()) -> Vec<f32> {
        vec![0.0]
    }
}

#[test]
fn a_broken_task_shader_is_an_error_that_shows_the_line() {
    let Some((_, hardware)) = borrowed(1 << 24) else { return };
    let network = Network::builder(1).layer(Linear::new(1)).build().unwrap();
    let mut members = Members::one(&network, Backend::Gpu, &hardware).unwrap();
    assert_mentions(
        members
            .play(
                &OneStep("fn observe(state: State) -> Observation { return misspelt; }"),
                Episodes::new(1, Noise::new(1)),
            )
            .unwrap_err(),
        &["return misspelt"],
    );
    assert_eq!(members.forward(&[1.0]).unwrap().len(), 1);
}

#[test]
fn a_task_shader_finds_zeros_in_its_workgroup_memory() {
    // It scores one less than what it finds, and leaves sevens for the next workgroup.
    const LITTERING: &str = "var<workgroup> left: array<u32, 64>;
        fn observe(state: State) -> Observation { return Observation(0.0); }
        fn describe(state: State) -> vec2f {
            for (var i = 0u; i < 64u; i++) { left[i] = 7u; }
            return vec2f();
        }
        fn act(state: ptr<function, State>, outputs: Outputs) -> Step {
            var found = 0u;
            for (var i = 0u; i < 64u; i++) { found += left[i]; }
            return Step(f32(found) - 1.0, true);
        }";
    let Some((_, hardware)) = borrowed(1 << 24) else { return };
    let network = Network::builder(1).layer(Linear::new(1)).build().unwrap();
    let mut members = Members::one(&network, Backend::Gpu, &hardware).unwrap();
    for _ in 0..8 {
        assert_eq!(
            members.play(&OneStep(LITTERING), Episodes::new(1, Noise::new(1))).unwrap().fitness,
            [-1.0]
        );
    }
}
