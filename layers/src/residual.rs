//! The residual block.
//!
//! The nested layers run in order as a branch, which must end as wide as it began: there is no projection on the skip
//! connection. No norm is implied either, so a pre-norm block nests one as its first layer.

use bevy_ecs::component::Component;
use neurula_tensor::{Error, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Block, Layer, Scope, Weights, layer::weights_field};

/// Adds its input to the output of the layers nested in it. Residual blocks nest. It has no tensors.
///
/// ```
/// # use neurula_layers::*;
/// let block = Residual::new().layer(RmsNorm::new()).layer(Mamba::new());
/// assert_eq!(block.layers().len(), 2);
/// ```
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[derive(Default)]
pub struct Residual {
    weights: Weights,
}

impl Residual {
    /// A block with no layers in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Nests the first layer. [`Block::layer`] nests the others.
    pub fn layer(self, layer: impl Into<Block>) -> Block {
        Block::from(self).layer(layer)
    }
}

impl Layer for Residual {
    const KIND: &'static str = "residual";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let branch = scope.nested(input)?;
        if branch.width() != input.width() {
            return Err(Error::shape("the output of the nested layers", &[input.width()], &[branch.width()]));
        }
        scope.add(input, branch)
    }
}
