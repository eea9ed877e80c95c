//! GRU and LSTM.
//!
//! Neither has a kernel of its own: each is a `Graph::recurrence` over linear and elementwise operations. The state
//! starts at zero and feeds the next step's gates, so a sequence runs one step at a time.

use bevy_ecs::component::Component;
use neurula_tensor::{
    Activation::{Sigmoid, Tanh},
    Graph, Init, ParameterId, Result, Value,
};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// A gated recurrent unit, as PyTorch's `GRUCell`. Each agent keeps its last output.
///
/// Tensors: `weight_ih` `[3·hidden, inputs]`, `weight_hh` `[3·hidden, hidden]`, `bias_ih` and `bias_hh`
/// `[3·hidden]`, with the gates in the order reset, update, new.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gru {
    hidden: usize,
    weights: Weights,
}

impl Gru {
    /// A unit whose state and output have this width.
    pub fn new(hidden: usize) -> Self {
        Self { hidden, weights: Weights::default() }
    }
}

impl Layer for Gru {
    const KIND: &'static str = "gru";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let hidden = self.hidden;
        let gates = Gates::declare(scope, input, hidden, 3)?;
        scope.recurrence(hidden, |graph, previous| {
            let [seen, held] = gates.project(graph, input, previous)?;
            let both = graph.add(seen.slice(0, 2 * hidden)?, held.slice(0, 2 * hidden)?)?;
            let both = graph.activate(both, Sigmoid)?;
            let recalled = graph.multiply(both.slice(0, hidden)?, held.slice(2 * hidden, hidden)?)?;
            let new = graph.add(seen.slice(2 * hidden, hidden)?, recalled)?;
            let new = graph.activate(new, Tanh)?;
            let gap = graph.subtract(previous, new)?;
            let kept = graph.multiply(both.slice(hidden, hidden)?, gap)?;
            graph.add(new, kept)
        })
    }
}

/// A long short-term memory, as PyTorch's `LSTMCell`. Each agent keeps its last output and its cell.
///
/// Tensors: `weight_ih` `[4·hidden, inputs]`, `weight_hh` `[4·hidden, hidden]`, `bias_ih` and `bias_hh`
/// `[4·hidden]`, with the gates in the order input, forget, cell, output.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lstm {
    hidden: usize,
    weights: Weights,
}

impl Lstm {
    /// A memory whose cell and output have this width.
    pub fn new(hidden: usize) -> Self {
        Self { hidden, weights: Weights::default() }
    }
}

impl Layer for Lstm {
    const KIND: &'static str = "lstm";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let hidden = self.hidden;
        let gates = Gates::declare(scope, input, hidden, 4)?;
        let state = scope.recurrence(2 * hidden, |graph, previous| {
            let [seen, held] = gates.project(graph, input, previous.slice(0, hidden)?)?;
            let all = graph.add(seen, held)?;
            let (opened, new) =
                (graph.activate(all, Sigmoid)?, graph.activate(all.slice(2 * hidden, hidden)?, Tanh)?);
            let added = graph.multiply(opened.slice(0, hidden)?, new)?;
            let kept = graph.multiply(opened.slice(hidden, hidden)?, previous.slice(hidden, hidden)?)?;
            let cell = graph.add(kept, added)?;
            let squashed = graph.activate(cell, Tanh)?;
            let output = graph.multiply(opened.slice(3 * hidden, hidden)?, squashed)?;
            graph.concat(&[output, cell])
        })?;
        state.slice(0, hidden)
    }
}

/// The weights and the biases, each for the input and then for the previous output.
struct Gates([ParameterId; 4]);

impl Gates {
    fn declare(scope: &mut Scope<'_>, input: Value, hidden: usize, gates: usize) -> Result<Self> {
        let rows = hidden.saturating_mul(gates);
        let mut declare = |name, shape: &[usize]| scope.parameter(name, shape, Init::fan_in(hidden));
        let weights = [declare("weight_ih", &[rows, input.width()])?, declare("weight_hh", &[rows, hidden])?];
        Ok(Self([weights[0], weights[1], declare("bias_ih", &[rows])?, declare("bias_hh", &[rows])?]))
    }

    fn project(&self, graph: &mut Graph, input: Value, previous: Value) -> Result<[Value; 2]> {
        let [weight_ih, weight_hh, bias_ih, bias_hh] = self.0;
        Ok([
            graph.linear(input, weight_ih, Some(bias_ih))?,
            graph.linear(previous, weight_hh, Some(bias_hh))?,
        ])
    }
}
