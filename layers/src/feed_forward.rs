//! The gated feed-forward block of transformers.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// `down(activation(gate(x)) · up(x))`, as wide as its input.
///
/// Tensors: `gate_proj.weight` and `up_proj.weight` `[inner, width]`, `down_proj.weight` `[width, inner]`,
/// each followed by its `bias` if there are biases.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatedFeedForward {
    inner: usize,
    bias: bool,
    activation: Activation,
    weights: Weights,
}

impl GatedFeedForward {
    /// A block of this inner width, with a SiLU gate and no biases.
    pub fn new(inner: usize) -> Self {
        Self { inner, bias: false, activation: Activation::Silu, weights: Weights::default() }
    }

    /// Sets the function applied to the gate.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether the three projections have biases.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }
}

impl Layer for GatedFeedForward {
    const KIND: &'static str = "gated_feed_forward";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let gate = scope.projection("gate_proj.", input, self.inner, self.bias)?;
        let gate = scope.activate(gate, self.activation)?;
        let up = scope.projection("up_proj.", input, self.inner, self.bias)?;
        let gated = scope.multiply(gate, up)?;
        scope.projection("down_proj.", gated, input.width(), self.bias)
    }
}
