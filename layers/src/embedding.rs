//! The lookup table for token ids.
//!
//! Token ids are integers, which layers that compute on floats refuse, so this layer comes first and replaces each by a
//! row of its table. An output layer can use the same table through `Linear::tied_to`.

use bevy_ecs::component::Component;
use neurula_tensor::{Init, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// Turns each token id into a learned vector. It is the first layer of a network that takes tokens.
///
/// Tensors: `weight` `[vocabulary, width]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Embedding {
    vocabulary: usize,
    width: usize,
    scale: f32,
    weights: Weights,
}

impl Embedding {
    /// A table of `width` numbers for each id below `vocabulary`.
    pub fn new(vocabulary: usize, width: usize) -> Self {
        Self { vocabulary, width, scale: 1.0, weights: Weights::default() }
    }

    /// Multiplies each vector by `scale`. A layer that is tied to the table does not see that.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }
}

impl Layer for Embedding {
    const KIND: &'static str = "embedding";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let table = scope.parameter("weight", &[self.vocabulary, self.width], Init::Uniform(-1.0, 1.0))?;
        let row = scope.gather(input, table)?;
        if self.scale == 1.0 { Ok(row) } else { scope.scale(row, self.scale) }
    }
}
