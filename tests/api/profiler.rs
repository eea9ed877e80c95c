//! Time for each layer and operation.

use std::time::{Duration, Instant};

use neurula::{Profiler, prelude::*};
use serde_json::Value;

use crate::support::*;

#[test]
fn a_single_step_through_a_decoder_layer_takes_five_dispatches() {
    if !has_gpu() {
        return;
    }
    let (mut simulation, attention) =
        (Simulation::new(), Attention::new(2).rope(neurula::layers::Rope::new(100.0)));
    let layer = neurula::layers::Decoder::builder(attention, neurula::layers::FeedForward::gated(32));
    let network = simulation.network(Network::builder(32).layer(layer), Backend::Gpu);
    let (agent, profiler) =
        (simulation.agent(Brain::shared(network)), simulation.world.resource::<Profiler>().clone());
    profiler.start();
    simulation.feed(&[agent], &random(1, 32), &mut []);
    let profile = profiler.take().unwrap();
    let dispatches = profile.timings().iter().filter(|timing| timing.backend == Backend::Gpu);
    assert_eq!(dispatches.fold(0, |count, timing| count + timing.runs), 5);
}

#[test]
fn it_counts_each_operation_of_each_layer_only_while_it_is_on() {
    for backend in backends() {
        let mut simulation = Simulation::new();
        // It is too large to be one shader.
        let block = Residual::new().layer(Linear::new(200).named("inner")).named("block");
        let network = simulation
            .network(Network::builder(200).layer(RmsNorm::new().named("norm")).layer(block), backend);
        let (agent, profiler) =
            (simulation.agent(Brain::shared(network)), simulation.world.resource::<Profiler>().clone());
        // An agent is born in the first of them.
        let mut ticks = |count| {
            simulation.agent(Brain::shared(network));
            (0..count).for_each(|_| simulation.feed(&[agent], &random(1, 400), &mut []));
        };
        ticks(1);
        assert_eq!(profiler.take().unwrap().timings(), []);

        let start = Instant::now();
        profiler.start();
        ticks(3);
        profiler.stop();
        let elapsed = start.elapsed();
        ticks(1);
        let profile = profiler.take().unwrap();
        let mut counted = Vec::from_iter(
            profile
                .timings()
                .iter()
                .map(|timing| (&*timing.layer, timing.operation, timing.backend, timing.runs)),
        );
        counted.sort_by_key(|&(layer, operation, ..)| (layer, operation));
        let host = [("births", 1), ("inputs", 3), ("outputs", 3)]
            .map(|(operation, runs)| ("", operation, Backend::Cpu, runs));
        assert_eq!(
            counted,
            [
                host,
                [("block", "add", backend, 3), ("inner", "linear", backend, 3), ("norm", "norm", backend, 3)]
            ]
            .concat()
        );
        let product = profile.by_layer().into_iter().find(|timing| timing.layer == "inner").unwrap().time;
        assert!(product > Duration::ZERO && product < elapsed, "{product:?} of {elapsed:?}");

        let mut trace = Vec::new();
        profile.write_trace(&mut trace).unwrap();
        let trace: Value = serde_json::from_slice(&trace).unwrap();
        let events =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["args"]["layer"] == "inner");
        let traced: f64 = events.map(|event| event["dur"].as_f64().unwrap()).sum();
        assert!((traced - product.as_secs_f64() * 1e6).abs() < 0.01);
        assert_eq!(profiler.take().unwrap().timings(), []);
    }
}
