//! The feed-forward block of transformers.
//!
//! It projects each step to an inner width and back, and keeps no state. A gated block with no biases and no transposed
//! weights lowers its first two projections to one `Graph::gated` operation. The norm and the residual connection
//! around it come from `decoder.rs`.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// `down(activation(gate(x)) · up(x))` or, without a gate, `down(activation(up(x)))`. It is as wide as its
/// input.
///
/// Tensors: `gate_proj.weight` and `up_proj.weight` `[inner, width]`, `down_proj.weight` `[width, inner]`,
/// each followed by its `bias` if there are biases.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedForward {
    inner: usize,
    gated: bool,
    bias: bool,
    activation: Activation,
    weights: Weights,
}

impl FeedForward {
    /// A block of this inner width, with a SiLU gate and no biases.
    pub fn gated(inner: usize) -> Self {
        Self { inner, gated: true, bias: false, activation: Activation::Silu, weights: Weights::default() }
    }

    /// A block of this inner width, with GELU, no gate and no biases.
    pub fn plain(inner: usize) -> Self {
        Self { gated: false, activation: Activation::Gelu, ..Self::gated(inner) }
    }

    /// Sets the activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Sets whether the projections have biases.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }
}

impl Layer for FeedForward {
    const KIND: &'static str = "feed_forward";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let &Self { inner, gated, bias, activation, .. } = self;
        let hidden = if gated && !bias && !self.weights.transposed {
            let gate = scope.matrix("gate_proj.weight", [inner, input.width()])?;
            let up = scope.matrix("up_proj.weight", [inner, input.width()])?;
            scope.gated(input, [gate, up], activation)?
        } else {
            let first =
                scope.projection(if gated { "gate_proj." } else { "up_proj." }, input, inner, bias)?;
            let active = scope.activate(first, activation)?;
            match gated.then(|| scope.projection("up_proj.", input, inner, bias)).transpose()? {
                Some(up) => scope.multiply(active, up)?,
                None => active,
            }
        };
        scope.projection("down_proj.", hidden, input.width(), bias)
    }
}
