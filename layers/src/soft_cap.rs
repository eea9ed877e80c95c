//! The soft cap.
//!
//! Values well below the cap pass almost unchanged and larger ones approach it smoothly, unlike with a clamp. This
//! layer is for a network's outputs; scores inside attention are capped by `Attention::soft_cap`.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// `cap · tanh(x / cap)`, which keeps logits within the cap. It has no tensors.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SoftCap {
    cap: f32,
    weights: Weights,
}

impl SoftCap {
    /// A cap above 0.
    pub fn new(cap: f32) -> Self {
        Self { cap, weights: Weights::default() }
    }
}

impl Layer for SoftCap {
    const KIND: &'static str = "soft_cap";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        ensure!(self.cap > 0.0, Invalid, "a soft cap must be above 0, not {}", self.cap);
        let scaled = scope.scale(input, self.cap.recip())?;
        let squashed = scope.activate(scaled, Activation::Tanh)?;
        scope.scale(squashed, self.cap)
    }
}
