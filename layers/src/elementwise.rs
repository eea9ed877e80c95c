//! A function of each element, as a layer by itself.
//!
//! It is what a policy has around its matrices: an activation after a norm, a leaky one, the clipping of observations, or the
//! scaling of actions. A `Linear` has its own activation, and needs none of these for that.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// Applies an activation, multiplies negative results by `leak` and all by `scale`, and then clips them. It has no tensors.
///
/// ```
/// # use neurula_layers::Elementwise;
/// let leaky_relu = Elementwise::new().leak(0.01);
/// let torque = Elementwise::new().scale(2.0).clip(-2.0, 2.0);
/// ```
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Elementwise {
    activation: Activation,
    leak: f32,
    scale: f32,
    low: Option<f32>,
    high: Option<f32>,
    weights: Weights,
}

impl Default for Elementwise {
    fn default() -> Self {
        let (activation, low, high, weights) = Default::default();
        Self { activation, leak: 1.0, scale: 1.0, low, high, weights }
    }
}

impl Elementwise {
    /// One that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the function that comes first.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets the factor on that function's negative results.
    pub fn leak(self, leak: f32) -> Self {
        Self { leak, ..self }
    }

    /// Sets the factor on all results.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Sets the bounds of the outputs, either of which may be infinite.
    pub fn clip(self, low: f32, high: f32) -> Self {
        let (low, high) = (
            Some(low).filter(|&low| low != -f32::INFINITY),
            Some(high).filter(|&high| high != f32::INFINITY),
        );
        Self { low, high, ..self }
    }
}

impl Layer for Elementwise {
    const KIND: &'static str = "elementwise";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let Self { activation, leak, scale, low, high, .. } = *self;
        let mut numbers = [leak, scale].into_iter().chain(low).chain(high);
        ensure!(numbers.all(f32::is_finite), Invalid, "its leak, its scale and its bounds must be finite");
        let mut value = scope.activate(input, activation)?;
        if leak != 1.0 {
            let (above, below) =
                (scope.activate(value, Activation::Relu)?, scope.clamp(value, -f32::INFINITY, 0.0)?);
            let leaked = scope.scale(below, leak)?;
            value = scope.add(above, leaked)?;
        }
        if scale != 1.0 {
            value = scope.scale(value, scale)?;
        }
        match (low, high) {
            (None, None) => Ok(value),
            _ => scope.clamp(value, low.unwrap_or(-f32::INFINITY), high.unwrap_or(f32::INFINITY)),
        }
    }
}
