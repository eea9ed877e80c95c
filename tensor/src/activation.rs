//! The activation functions.
//!
//! An `Activation` only names the function. Each backend has its own implementation, and `reference/` has the `f64`
//! one that they are checked against. Compiling folds an activation into the step before it where it can.

use serde::{Deserialize, Serialize};

/// A function applied to each element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    #[default]
    Identity,
    /// `max(x, 0)`
    Relu,
    /// The hyperbolic tangent.
    Tanh,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `x · sigmoid(x)`
    Silu,
    /// `x · Φ(x)`, with the normal distribution function Φ.
    Gelu,
    /// The tanh approximation of [`Activation::Gelu`].
    GeluTanh,
    /// `ln(1 + exp(x))`
    Softplus,
    /// `x` above 0, and `exp(x) - 1` below.
    Elu,
}

impl Activation {
    /// Every activation.
    pub const ALL: &[Self] = &[
        Self::Identity,
        Self::Relu,
        Self::Tanh,
        Self::Sigmoid,
        Self::Silu,
        Self::Gelu,
        Self::GeluTanh,
        Self::Softplus,
        Self::Elu,
    ];
}
