//! The lookup table for positions.
//!
//! Each absolute position has a learned row, which is added to the input, so the table's length limits the steps that
//! an agent can take. Rotary embedding, in `rope.rs`, has neither a table nor such a limit.

use bevy_ecs::component::Component;
use neurula_tensor::{Init, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// Adds a learned vector for the number of steps that the agent has taken. An agent that would run past the
/// table is reported, and does not run.
///
/// Tensors: `weight` `[positions, width]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PositionEmbedding {
    positions: usize,
    weights: Weights,
}

impl PositionEmbedding {
    /// A table for sequences of up to `positions` steps.
    pub fn new(positions: usize) -> Self {
        Self { positions, weights: Weights::default() }
    }
}

impl Layer for PositionEmbedding {
    const KIND: &'static str = "position_embedding";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let position = scope.position(self.positions)?;
        let table = scope.parameter("weight", &[self.positions, input.width()], Init::Uniform(-1.0, 1.0))?;
        let row = scope.gather(position, table)?;
        scope.add(input, row)
    }
}
