//! RMS norm and layer norm.
//!
//! Both rescale each step's vector by its own statistics, and layer norm subtracts the mean first. They keep nothing
//! across steps or agents; fixed statistics of the inputs are in `normalizer.rs`. `Attention` and `Experts` also use
//! `RmsNorm` as a part of themselves.

use bevy_ecs::component::Component;
use neurula_tensor::{Init, Norm, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

const EPSILON: f32 = 1e-5;

/// `x / √(mean(x²) + epsilon) · (offset + weight)`
///
/// Tensors: `weight` `[width]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RmsNorm {
    epsilon: f32,
    offset: f32,
    weight: bool,
    weights: Weights,
}

impl Default for RmsNorm {
    fn default() -> Self {
        Self { epsilon: EPSILON, offset: 0.0, weight: true, weights: Weights::default() }
    }
}

impl RmsNorm {
    /// A norm with an epsilon of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what is added to the mean square.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets what is added to the weight. The default is 0, and Gemma's is 1.
    pub fn offset(self, offset: f32) -> Self {
        Self { offset, ..self }
    }

    /// Sets whether there is a weight. By default there is.
    pub fn weight(self, weight: bool) -> Self {
        Self { weight, ..self }
    }

    /// Normalises the last dimension of `x`, as a part of a layer that holds `{prefix}weight`.
    pub(crate) fn apply(&self, scope: &mut Scope<'_>, prefix: &str, x: Value) -> Result<Value> {
        let mut norm = Norm::rms(self.epsilon).offset(self.offset);
        if self.weight {
            let (shape, init) = (&x.shape()[x.shape().len() - 1..], Init::Constant(1.0 - self.offset));
            norm = norm.weight(scope.parameter(&format!("{prefix}weight"), shape, init)?);
        }
        scope.norm(x, norm)
    }
}

impl Layer for RmsNorm {
    const KIND: &'static str = "rms_norm";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        self.apply(scope, "", input)
    }
}

/// `(x - mean(x)) / √(variance(x) + epsilon) · weight + bias`
///
/// Tensors: `weight` `[width]`, `bias` `[width]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerNorm {
    epsilon: f32,
    bias: bool,
    weights: Weights,
}

impl Default for LayerNorm {
    fn default() -> Self {
        Self { epsilon: EPSILON, bias: true, weights: Weights::default() }
    }
}

impl LayerNorm {
    /// A norm with a bias and an epsilon of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what is added to the variance.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets whether there is a bias.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }
}

impl Layer for LayerNorm {
    const KIND: &'static str = "layer_norm";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let weight = scope.parameter("weight", &[input.width()], Init::Constant(1.0))?;
        let bias =
            self.bias.then(|| scope.parameter("bias", &[input.width()], Init::Constant(0.0))).transpose()?;
        scope.norm(input, Norm::layer(self.epsilon).weight(weight).bias(bias))
    }
}
