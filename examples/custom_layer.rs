//! A recurrent layer of your own: it runs on both backends, with shared and own weights, and is saved and
//! loaded like any other.
//!
//!     cargo run --example custom_layer

use neurula::{
    Checkpoint, Error, Result,
    bevy_ecs::prelude::{Component, Schedule, World},
    graph::{Scope, Value},
    layers::{Registry, Weights},
    prelude::*,
    serde::{Deserialize, Serialize},
};

/// A minimal gated unit: `h ← h + sigmoid(gate(x)) · (tanh(candidate([x, h])) - h)`.
#[derive(Component, Clone, Serialize, Deserialize)]
#[serde(crate = "neurula::serde")]
struct MinimalGate {
    width: usize,
    weights: Weights,
}

impl Layer for MinimalGate {
    const KIND: &'static str = "minimal_gate";

    fn weights(&self) -> &Weights {
        &self.weights
    }

    fn weights_mut(&mut self) -> &mut Weights {
        &mut self.weights
    }

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let gate = scope.projection("gate.", input, self.width, true)?;
        let gate = scope.activate(gate, Sigmoid)?;
        let weight = scope.matrix("candidate.weight", [self.width, input.width() + self.width])?;
        scope.recurrence(self.width, |graph, held| {
            let both = graph.concat(&[input, held])?;
            let candidate = graph.linear(both, weight, None)?;
            let candidate = graph.activate(candidate, Tanh)?;
            let gap = graph.subtract(candidate, held)?;
            let change = graph.multiply(gate, gap)?;
            graph.add(held, change)
        })
    }
}

/// The outputs of an agent with the shared weights, and of one with its own, after three ticks.
fn think(network: &Blueprint, backend: Backend) -> Result<[[f32; 2]; 2]> {
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    neurula::install(&mut world, &mut schedule, Hardware::default());
    let network = network.clone().config(ExecConfig::pinned(backend)).spawn_in(&mut world);
    let agents = [Brain::shared(network), Brain::random(network, 7)]
        .map(|brain| world.spawn((brain, Input([0.5, -1.0, 2.0]), Output([0.0; 2]))).id());
    for _ in 0..3 {
        schedule.run(&mut world);
        world.resource::<Faults>().check()?;
    }
    Ok(agents.map(|agent| world.get::<Output<2>>(agent).expect("it was spawned with one").0))
}

fn main() -> Result<()> {
    let layer = MinimalGate { width: 8, weights: Weights::default() };
    let network = Network::builder(3).layer(layer).layer(Linear::new(2)).build()?;
    let expected = think(&network, Backend::Cpu)?;

    let path = std::env::temp_dir().join(format!("minimal-gate-{}.safetensors", std::process::id()));
    neurula::save(&network, &path)?;
    let loaded = Checkpoint::open(&path)?.blueprint(&Registry::default().with::<MinimalGate>())?;
    std::fs::remove_file(path)?;

    for backend in [Backend::Cpu, Backend::Gpu] {
        match think(&loaded, backend) {
            Err(error) if matches!(error.cause(), Error::NoGpu(_)) => {
                println!("{backend}: skipped, {}", error.cause())
            }
            outputs => {
                let outputs @ [shared, own] = outputs?;
                println!("{backend}: shared {shared:?}, own {own:?}");
                let mut pairs = outputs.as_flattened().iter().zip(expected.as_flattened());
                assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-5), "the loaded network differs");
            }
        }
    }
    Ok(())
}
