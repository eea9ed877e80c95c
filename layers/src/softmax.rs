//! The softmax layer.
//!
//! It normalises each step's whole vector, as for a policy over discrete actions. A language model needs none at its
//! end, because tokens are sampled from logits.

use bevy_ecs::component::Component;
use neurula_tensor::{Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// Turns scores into probabilities that sum to one. It has no tensors.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[derive(Default)]
pub struct Softmax {
    weights: Weights,
}

impl Softmax {
    /// A softmax over the whole input.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Layer for Softmax {
    const KIND: &'static str = "softmax";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        scope.softmax(input)
    }
}
