//! The layer whose wiring is each agent's own.
//!
//! The layer says only what all wirings have in common. Each agent's nodes and links are one tensor of its genome, so a
//! thousand different graphs are one network, one plan and one shader.

use std::sync::Arc;

use bevy_ecs::component::Component;
use neurula_tensor::{Aggregation, Init, NodeActivation, Result, Rewiring, Value, WiringRules, adaptive};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// The room that a layer has unless it is told: for hidden nodes, and for links beyond those of a founder.
const SPARE_NODES: usize = 32;
const SPARE_LINKS: usize = 128;

/// A graph of nodes and links that mutation grows and prunes, as in NEAT. A random genome links every input to every
/// output, and has no hidden node.
///
/// Tensors: `wiring`, a table that is always f32. `Genome::wiring` reads it.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    outputs: usize,
    recurrent: bool,
    max_nodes: Option<usize>,
    max_links: Option<usize>,
    activations: Vec<NodeActivation>,
    aggregations: Vec<Aggregation>,
    rewiring: Rewiring,
    weights: Weights,
}

impl Topology {
    /// A feed-forward one with this many outputs, whose nodes sum their links and apply tanh.
    pub fn new(outputs: usize) -> Self {
        Self {
            outputs,
            recurrent: false,
            max_nodes: None,
            max_links: None,
            activations: vec![NodeActivation::Tanh],
            aggregations: vec![Aggregation::Sum],
            rewiring: Rewiring::default(),
            weights: Weights::default(),
        }
    }

    /// Sets whether every node reads this step's inputs and the last step's nodes, so that links may make cycles.
    pub fn recurrent(self, recurrent: bool) -> Self {
        Self { recurrent, ..self }
    }

    /// Sets the most nodes, the outputs included, up to 1,024. The default has room for 32 hidden ones.
    pub fn max_nodes(self, nodes: usize) -> Self {
        Self { max_nodes: Some(nodes), ..self }
    }

    /// Sets the most links, up to 16,384. The default is 128 more than inputs times outputs.
    pub fn max_links(self, links: usize) -> Self {
        Self { max_links: Some(links), ..self }
    }

    /// Sets the activations that a node may have. A new node has the first.
    pub fn activations(self, activations: impl IntoIterator<Item = NodeActivation>) -> Self {
        Self { activations: activations.into_iter().collect(), ..self }
    }

    /// Sets the aggregations that a node may have. A new node has the first, and mutation changes none.
    pub fn aggregations(self, aggregations: impl IntoIterator<Item = Aggregation>) -> Self {
        Self { aggregations: aggregations.into_iter().collect(), ..self }
    }

    /// Sets the chances of the structural mutations.
    pub fn rewiring(self, rewiring: Rewiring) -> Self {
        Self { rewiring, ..self }
    }
}

impl Layer for Topology {
    const KIND: &'static str = "topology";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let (inputs, outputs) = (input.width(), self.outputs);
        let pairs = inputs.saturating_mul(outputs);
        let rules = WiringRules {
            inputs,
            outputs,
            is_recurrent: self.recurrent,
            max_nodes: self
                .max_nodes
                .unwrap_or(outputs.saturating_add(SPARE_NODES).min(WiringRules::MAX_NODES)),
            max_links: self
                .max_links
                .unwrap_or(pairs.saturating_add(SPARE_LINKS).min(WiringRules::MAX_LINKS)),
            activations: self.activations.clone(),
            aggregations: self.aggregations.clone(),
            rewiring: self.rewiring,
        };
        rules.check()?;
        let wiring = scope.parameter("wiring", &rules.shape(), Init::Wiring(Arc::new(rules)))?;
        adaptive::topology(scope, input, wiring)
    }
}
