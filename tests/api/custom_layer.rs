//! A recurrent layer defined outside the crate gets both backends, the genome and saving.

use neurula::{
    Checkpoint, Result,
    bevy_ecs::component::Component,
    graph::{Init, Scope, Value},
    layers::{Registry, Weights},
    prelude::*,
};

use crate::support::*;

/// `h ← h·decay + x`
#[derive(Component, Clone, Default, serde::Serialize, serde::Deserialize)]
struct Leaky {
    weights: Weights,
}

impl Layer for Leaky {
    const KIND: &'static str = "leaky";

    fn weights(&self) -> &Weights {
        &self.weights
    }

    fn weights_mut(&mut self) -> &mut Weights {
        &mut self.weights
    }

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let decay = scope.parameter("decay", &[input.width()], Init::Constant(0.5))?;
        scope.recurrence(input.width(), |graph, previous| {
            let decay = graph.constant(decay)?;
            let kept = graph.multiply(previous, decay)?;
            graph.add(kept, input)
        })
    }
}

#[test]
fn it_runs_everywhere_after_saving_and_loading() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("leaky.safetensors");
    neurula::save(&Network::builder(1).layer(Leaky::default()).build().unwrap(), &path).unwrap();
    assert_mentions(
        Model::load(&path).err().unwrap(),
        &["leaky.safetensors", "layer `0`", "`leaky` is not registered"],
    );
    let loaded = Checkpoint::open(&path).unwrap().blueprint(&Registry::default().with::<Leaky>()).unwrap();

    for backend in backends() {
        let mut simulation = Simulation::new();
        let network = loaded.clone().config(ExecConfig::pinned(backend)).spawn_in(&mut simulation.world);
        let own = Brain::from_genome(network, Genome::new(loaded.layout(), vec![2.0]).unwrap());
        let (agents, mut histories) =
            ([Brain::shared(network), own].map(|brain| simulation.agent(brain)), vec![Vec::new(); 2]);
        simulation.feed(&agents, &[4.0, 0.0], &mut histories);
        simulation.feed(&agents, &[1.0], &mut histories);
        assert_eq!(histories, [[4.0, 2.0, 2.0], [4.0, 8.0, 17.0]]);
    }
}
