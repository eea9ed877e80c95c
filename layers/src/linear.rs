//! The fully connected layer.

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
    weights: Weights,
}

impl Linear {
    /// A layer with this many outputs, a bias and no activation.
    pub fn new(outputs: usize) -> Self {
        Self { outputs, bias: true, activation: Activation::Identity, weights: Weights::default() }
    }

    /// Sets the function applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether there is a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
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
        let output = scope.projection("", input, self.outputs, self.bias)?;
        scope.activate(output, self.activation)
    }
}
