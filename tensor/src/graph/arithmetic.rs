//! The operations on single elements.
//!
//! Two operands are first broadcast to a common shape, so the backends only combine rows of equal width. Integers are
//! carried as `f32`, and each integer result gets a further operation that makes it NaN if it is too large to be exact.

use super::{Addition, Graph, Value, shapes::same_kind};
use crate::{Activation, Arithmetic, Error, Map, Operation, Result, ensure};

impl Graph {
    /// `activation` of each element.
    pub fn activate(&mut self, x: Value, activation: Activation) -> Result<Value> {
        if activation == Activation::Identity {
            return self.require_floats(x).map(|()| x);
        }
        self.apply(Addition::new(Operation::Activate(activation), &[x]), x.shape())
    }

    /// `a + b`, element by element. Shapes broadcast by numpy's rules, and both are floats or both integers.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Add, a, b)
    }

    /// `a - b`, in the same way.
    pub fn subtract(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Subtract, a, b)
    }

    /// `a · b`, in the same way.
    pub fn multiply(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Arithmetic::Multiply, a, b)
    }

    /// Each element times `factor`, which must be whole for integers.
    pub fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        ensure!(factor.is_finite(), Invalid, "a scale must be finite, not {factor}");
        ensure!(!x.is_integer || factor.fract() == 0.0, Invalid, "integers cannot be scaled by {factor}");
        let scaled = self.push(Addition::new(Operation::Map(Map::Scale(factor)), &[x]), x.shape())?;
        if x.is_integer { self.to_integers(scaled) } else { Ok(scaled) }
    }

    /// Each element kept between `low` and `high`, either of which may be infinite.
    pub fn clamp(&mut self, x: Value, low: f32, high: f32) -> Result<Value> {
        ensure!(low <= high, Invalid, "nothing lies between {low} and {high}");
        self.apply(Addition::new(Operation::Map(Map::Clamp(low, high)), &[x]), x.shape())
    }

    /// Each element rounded to the nearest `f16`. A GPU can take a [`Graph::linear`] of the result and a shared `f16` weight
    /// to its matrix units, which sum in `f32`.
    pub fn to_half(&mut self, x: Value) -> Result<Value> {
        self.apply(Addition::new(Operation::Map(Map::Half), &[x]), x.shape())
    }

    /// Each element without its fraction. One whose magnitude is 2²⁴ or more becomes NaN, as does any integer
    /// result that large.
    pub fn to_integers(&mut self, x: Value) -> Result<Value> {
        self.push(Addition::new(Operation::Map(Map::Whole), &[x]).of_integers(true), x.shape())
    }

    fn combine(&mut self, arithmetic: Arithmetic, a: Value, b: Value) -> Result<Value> {
        same_kind(a, b)?;
        let mismatch = || Error::shape("the second operand", a.shape(), b.shape());
        let shape = common_shape(a.shape(), b.shape()).ok_or_else(mismatch)?;
        let inputs = [a.broadcast(&shape)?, b.broadcast(&shape)?];
        let result = self.push(Addition::new(Operation::Combine(arithmetic), &inputs), &shape)?;
        if a.is_integer { self.to_integers(result) } else { Ok(result) }
    }
}

/// The shape that both broadcast to.
pub(super) fn common_shape(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let size = |shape: &[usize], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
    let common = |back| match (size(a, back), size(b, back)) {
        (a, b) if a == b || a.min(b) == 1 => Some(a.max(b)),
        _ => None,
    };
    (0..a.len().max(b.len())).rev().map(common).collect()
}
