//! The graph that NEAT grows for a task that is given no network.

use crate::{
    Blueprint, Network, Result,
    layers::{Normalizer, Topology},
    wiring::{NodeActivation, Rewiring},
};

pub fn usual_graph(inputs: usize, outputs: usize, seed: u64) -> Result<Blueprint> {
    // An output has the first activation, which must not bound an action.
    let layer = Topology::new(outputs).activations([NodeActivation::Identity, NodeActivation::Tanh]);
    let layer = layer.rewiring(Rewiring { change_activation: 0.1, ..Rewiring::default() });
    Network::builder(inputs).seed(seed).layer(Normalizer::new()).layer(layer).build()
}
