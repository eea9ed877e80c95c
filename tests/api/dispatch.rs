//! Dispatch: pins, the flow of configs, and moving between backends.

use neurula::{
    bevy_ecs::prelude::*,
    graph::{Scope, Value},
    layers::Weights,
    prelude::*,
};

use crate::support::*;

const CPU: Backend = Backend::Cpu;
const GPU: Backend = Backend::Gpu;

fn both_kinds(simulation: &mut Simulation, network: Entity) -> [Entity; 3] {
    [Brain::shared(network), Brain::random(network, 1), Brain::random(network, 2)]
        .map(|brain| simulation.agent(brain))
}

#[test]
fn a_config_flows_down_to_all_but_pinned_layers_and_is_never_rewritten() {
    let mut simulation = Simulation::new();
    let network = stateful()
        .config(ExecConfig::default().tile_size(7))
        .build()
        .unwrap()
        .spawn_in(&mut simulation.world);
    let ignored = ExecConfig::preferring(GPU).tile_size(9);
    simulation.configure("stem", ignored);
    simulation.configure("block", ExecConfig::pinned(CPU).multi_core(false).tile_size(2));
    simulation.tick();
    let summary = |placement: Placement| {
        (placement.backend, placement.pinned, placement.multi_core, placement.tile_size)
    };
    for (layer, expected) in [
        ("stem", (CPU, false, true, 7)),
        ("attention", (CPU, false, true, 7)),
        ("mamba", (CPU, true, false, 2)),
    ] {
        assert_eq!(summary(simulation.placement(layer)), expected, "{layer}");
    }

    simulation.world.get_mut::<ExecConfig>(network).unwrap().tile_size = 5;
    simulation.tick();
    assert_eq!([simulation.placement("head").tile_size, simulation.placement("mamba").tile_size], [5, 2]);
    let (stem, mamba) = (simulation.named("stem"), simulation.named("mamba"));
    assert_eq!(
        [simulation.world.get(stem), simulation.world.get(mamba)],
        [Some(&ignored), Some(&ExecConfig::default())]
    );
}

#[test]
fn a_pin_changed_in_mid_sequence_keeps_genomes_and_state() {
    if !has_gpu() {
        return;
    }
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful(), CPU);
    let (agents, input, mut histories) =
        (both_kinds(&mut simulation, network), random(1, 10 * 6), vec![Vec::new(); 3]);
    let genome = dna::flatten(&mut simulation.world, agents[1]).unwrap();
    let pins = [(CPU, CPU), (GPU, GPU), (GPU, CPU), (CPU, GPU), (CPU, CPU)];
    for ((whole, mamba), input) in pins.into_iter().zip(input.chunks(12)) {
        *simulation.world.get_mut(network).unwrap() = ExecConfig::pinned(whole);
        simulation.configure("mamba", ExecConfig::pinned(mamba));
        simulation.feed(&agents, input, &mut histories);
        assert_eq!(
            [simulation.placement("attention").backend, simulation.placement("mamba").backend],
            [whole, mamba]
        );
        assert_eq!(dna::flatten(&mut simulation.world, agents[1]).unwrap(), genome);
    }
    agents
        .iter()
        .zip(&histories)
        .for_each(|(&agent, history)| simulation.assert_matches(agent, &input, history));
}

#[test]
fn tied_layers_may_be_on_different_backends() {
    if !has_gpu() {
        return;
    }
    let mut simulation = Simulation::new();
    let network = Network::token_builder()
        .layer(Embedding::new(11, 4).named("table"))
        .layer(Residual::new().layer(Mamba::new().config(ExecConfig::pinned(GPU))).layer(RmsNorm::new()))
        .layer(Linear::new(11).tied_to("table.weight").config(ExecConfig::pinned(GPU)));
    let network = simulation.network(network, CPU);
    let spawn =
        |brain| simulation.world.spawn((brain, Tokens(vec![10, 0, 3]), DynamicOutput::default())).id();
    let agents = [Brain::shared(network), Brain::random(network, 1)].map(spawn);
    simulation.tick();
    agents
        .iter()
        .for_each(|&agent| simulation.assert_matches(agent, &[10.0, 0.0, 3.0], &simulation.output(agent)));
}

#[test]
fn a_pin_to_an_absent_gpu_is_an_error_and_never_falls_back() {
    let mut simulation = Simulation::on(Hardware::default().without_gpu());
    let (network, other) = (simulation.network(stateful(), CPU), Network::builder(1).layer(Linear::new(1)));
    let other = other.config(ExecConfig::preferring(GPU)).build().unwrap().spawn_in(&mut simulation.world);
    simulation.world.entity_mut(network).insert(Name::new("forager"));
    let (agents, input, mut histories) =
        (both_kinds(&mut simulation, network), random(2, 12), vec![Vec::new(); 3]);
    simulation.feed(&agents, &input[..6], &mut histories);

    simulation.configure("mamba", ExecConfig::pinned(GPU));
    let bystander = simulation.agent(Brain::shared(other));
    simulation.give(bystander, &[1.0]);
    for _ in 0..2 {
        let faults = simulation.try_tick();
        assert_eq!((faults.len(), faults[0].0), (1, network));
        assert_mentions(&faults[0].1, &["network `forager`", "layer `mamba`", "no GPU"]);
        assert_eq!(simulation.output(agents[0]), histories[0]);
    }
    simulation.assert_matches(bystander, &[1.0], &simulation.output(bystander));

    simulation.configure("mamba", ExecConfig::default());
    simulation.feed(&agents, &input[6..], &mut histories);
    agents
        .iter()
        .zip(&histories)
        .for_each(|(&agent, history)| simulation.assert_matches(agent, &input, history));
}

#[cfg(feature = "gpu")]
#[test]
fn an_unpinned_swarm_goes_to_a_gpu_that_is_faster_but_never_to_a_software_one() {
    use neurula_systems::HardwareInternals;
    let hardware = Hardware::default();
    let Ok((device, _)) = hardware.wgpu() else { return assert!(!has_gpu()) };
    let is_real = device.adapter_info().device_type != neurula::wgpu::DeviceType::Cpu;
    for (speedup, trusts_software) in [(100.0, true), (0.01, true), (100.0, false)] {
        let devices = hardware.devices().clone().with_gpu_speedup(speedup, trusts_software);
        let mut simulation = Simulation::on(Hardware::of(devices));
        let network = Network::builder(64).layer(Linear::new(64).named("only")).build().unwrap();
        let network = network.spawn_in(&mut simulation.world);
        let agent = simulation.agent(Brain::random(network, 0));
        simulation.world.spawn_batch((1..2000).map(|key| Brain::random(network, key)));
        simulation.feed(&[agent], &[0.5; 64], &mut []);
        let expected = if speedup > 1.0 && (is_real || trusts_software) { GPU } else { CPU };
        assert_eq!(simulation.placement("only").backend, expected, "{speedup} {trusts_software}");
        simulation.assert_matches(agent, &[0.5; 64], &simulation.output(agent));
    }
}

/// The pool's only thread is kept busy, so a tick that needed it would never end.
#[test]
fn without_multi_core_a_tick_uses_no_other_thread() {
    let pool = std::sync::Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let mut simulation = Simulation::on(Hardware::default().thread_pool(pool.clone()));
    let network = simulation.network(Network::builder(256).layer(Linear::new(256)), CPU);
    let agent = simulation.agent(Brain::shared(network));
    simulation.feed(&[agent], &random(3, 256 * 64), &mut []);

    let mut needs_the_pool = |multi_core| {
        simulation.world.get_mut::<ExecConfig>(network).unwrap().multi_core = multi_core;
        let ((release, released), (report, reports)) =
            (std::sync::mpsc::channel::<()>(), std::sync::mpsc::channel());
        pool.spawn(move || {
            report.send(false).unwrap();
            let patience = std::time::Duration::from_secs(if multi_core { 1 } else { 60 });
            report.send(released.recv_timeout(patience).is_err()).unwrap();
        });
        reports.recv().unwrap();
        simulation.tick();
        release.send(()).ok();
        reports.recv().unwrap()
    };
    assert_eq!([needs_the_pool(false), needs_the_pool(true)], [false, true]);
}

#[test]
fn a_network_is_planned_only_when_it_changes() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static LOWERINGS: AtomicUsize = AtomicUsize::new(0);
    #[derive(Component, Clone, Default, serde::Serialize, serde::Deserialize)]
    struct Counter(Weights);
    impl Layer for Counter {
        const KIND: &'static str = "counter";
        fn weights(&self) -> &Weights {
            &self.0
        }
        fn weights_mut(&mut self) -> &mut Weights {
            &mut self.0
        }
        fn lower(&self, _: &mut Scope<'_>, input: Value) -> neurula::Result<Value> {
            LOWERINGS.fetch_add(1, Relaxed);
            Ok(input)
        }
    }
    let mut simulation = Simulation::new();
    let network = simulation.network(stateful().layer(Counter::default()), CPU);
    simulation.tick();
    let planned = LOWERINGS.load(Relaxed);
    for steps in 1..6 {
        let agents = both_kinds(&mut simulation, network);
        simulation.feed(&agents, &random(4, 6 * steps), &mut []);
        simulation.world.despawn(agents[1]);
    }
    assert_eq!(LOWERINGS.load(Relaxed), planned);
    let head = simulation.named("head");
    simulation.world.get_mut::<Linear>(head).unwrap().set_changed();
    simulation.tick();
    assert_eq!(LOWERINGS.load(Relaxed), planned + 1);
}
