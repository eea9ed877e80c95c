//! The layer whose weights change in an agent's life.
//!
//! The genome holds the weights at birth and a Hebbian rule for each. The present weights are the agent's state, so a reset
//! forgets what was learned, a snapshot keeps it, and a child starts without it.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Init, Plasticity, Result, Value, adaptive};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// The bound of a random rule's numbers. A weight then moves by a few hundredths in a step.
const RULE_BOUND: f32 = 0.3;

/// `post = activation(pre·Wᵀ)`, after which each weight moves by its own `η·(A·pre·post + B·pre + C·post + D)`.
///
/// Tensors: `innate` `[outputs, columns]`, with the weights at birth, and `rule` `[outputs, 5, columns]`, with η, A, B, C and
/// D. There is a column for each input, and a last one for the bias, whose `pre` is 1.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plastic {
    outputs: usize,
    bias: bool,
    activation: Activation,
    gate: Option<usize>,
    limit: f32,
    weights: Weights,
}

impl Plastic {
    /// A layer with this many outputs, a bias and tanh, whose weights stay within ±3.
    pub fn new(outputs: usize) -> Self {
        Self {
            outputs,
            bias: true,
            activation: Activation::Tanh,
            gate: None,
            limit: 3.0,
            weights: Weights::default(),
        }
    }

    /// Sets the function applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether there is a bias, which learns like any weight.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Multiplies every change by this one of the layer's outputs, so that the network decides when it learns.
    pub fn gate(self, output: usize) -> Self {
        Self { gate: Some(output), ..self }
    }

    /// Sets the bound within which a step leaves each weight.
    pub fn limit(self, limit: f32) -> Self {
        Self { limit, ..self }
    }
}

impl Layer for Plastic {
    const KIND: &'static str = "plastic";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let &Self { outputs, bias: has_bias, activation, gate, limit, .. } = self;
        let columns = input.width() + usize::from(has_bias);
        let innate = scope.matrix("innate", [outputs, columns])?;
        let rule = scope.parameter(
            "rule",
            &[outputs, Plasticity::TERMS, columns],
            Init::Uniform(-RULE_BOUND, RULE_BOUND),
        )?;
        adaptive::plastic(scope, input, [innate, rule], Plasticity { activation, has_bias, gate, limit })
    }
}
