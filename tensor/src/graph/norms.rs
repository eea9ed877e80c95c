//! The operations that rescale each vector along the last dimension.
//!
//! They are RMS norm, layer norm and softmax. A value with several such vectors, like the heads of a query, is still
//! one node, whose parts are normalised separately and share any weight and bias.

use super::{Addition, Graph, Value};
use crate::{Operation, ParameterId, Result, ensure};

/// What [`Graph::norm`] computes.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    centered: bool,
    epsilon: f32,
    offset: f32,
    weight: Option<ParameterId>,
    bias: Option<ParameterId>,
}

impl Norm {
    /// `x / √(mean(x²) + epsilon)`
    pub fn rms(epsilon: f32) -> Self {
        Self { centered: false, epsilon, offset: 0.0, weight: None, bias: None }
    }

    /// `(x - mean(x)) / √(variance(x) + epsilon)`
    pub fn layer(epsilon: f32) -> Self {
        Self { centered: true, ..Self::rms(epsilon) }
    }

    /// Multiplies the result by `weight`.
    pub fn weight(self, weight: ParameterId) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Adds `offset` to each element of the weight first.
    pub fn offset(self, offset: f32) -> Self {
        Self { offset, ..self }
    }

    /// Adds `bias` after the weight.
    pub fn bias(self, bias: impl Into<Option<ParameterId>>) -> Self {
        Self { bias: bias.into(), ..self }
    }
}

impl Graph {
    /// RMS norm or layer norm, along the last dimension.
    pub fn norm(&mut self, x: Value, norm: Norm) -> Result<Value> {
        let Norm { centered, epsilon, offset, weight, bias } = norm;
        ensure!(epsilon >= 0.0 && epsilon.is_finite(), Invalid, "epsilon is {epsilon}; it must be 0 or more");
        ensure!(offset.is_finite(), Invalid, "a norm's offset must be finite, not {offset}");
        let parameters = match weight {
            Some(weight) => self.weight_and_bias((weight, &[x.last()]), (bias, x.last()))?,
            None => {
                ensure!(bias.is_none() && offset == 0.0, Invalid, "a norm's bias or offset needs a weight");
                Vec::new()
            }
        };
        let operation = Operation::Norm { centered, epsilon, offset };
        self.apply(Addition::new(operation, &[x]).with(&parameters).in_parts(x.rows()), x.shape())
    }

    /// `exp(x) / sum(exp(x))`, along the last dimension.
    pub fn softmax(&mut self, x: Value) -> Result<Value> {
        self.apply(Addition::new(Operation::Softmax, &[x]).in_parts(x.rows()), x.shape())
    }
}
