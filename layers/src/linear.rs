//! The fully connected layer.
//!
//! The number of inputs comes from the layer before, so only the outputs are given. The activation is an option of the
//! layer, and compiling folds it into the product's step.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// `activation(x·Wᵀ + b)`, as PyTorch's `Linear` followed by an activation.
///
/// Tensors: `weight` `[outputs, inputs]`, `bias` `[outputs]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Linear {
    outputs: usize,
    bias: bool,
    activation: Activation,
    #[serde(default)]
    half_inputs: bool,
    weights: Weights,
}

impl Linear {
    /// A layer with this many outputs, a bias and no activation.
    pub fn new(outputs: usize) -> Self {
        Self {
            outputs,
            bias: true,
            activation: Activation::Identity,
            half_inputs: false,
            weights: Weights::default(),
        }
    }

    /// Sets the function applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether there is a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Sets whether the inputs are first rounded to `f16`, on every backend. With shared `f16` weights, a GPU can then take
    /// a large batch to its matrix units. Sums stay `f32`.
    pub fn half_inputs(self, half_inputs: bool) -> Self {
        Self { half_inputs, ..self }
    }

    /// Uses an earlier layer's tensor, such as `embedding.weight`, as `weight`. See [`Weights::tie`].
    pub fn tied_to(mut self, tensor: impl Into<String>) -> Self {
        self.weights.tie("weight", tensor);
        self
    }
}

impl Layer for Linear {
    const KIND: &'static str = "linear";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let input = if self.half_inputs { scope.to_half(input)? } else { input };
        let output = scope.projection("", input, self.outputs, self.bias)?;
        scope.activate(output, self.activation)
    }
}
