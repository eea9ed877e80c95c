//! The input normaliser.
//!
//! It shifts and scales each feature by stored statistics, which `Normalizer::fit` measures from samples. Running the
//! network does not update them. The layers of `norm.rs` instead take their statistics from the vector at hand.

use bevy_ecs::component::Component;
use neurula_tensor::{Init, Result, Tensor, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// `(x - mean) · scale`, so that a saved network takes raw observations.
///
/// Its tensors are statistics, not learned. They are saved and are in the genome, but a random genome
/// copies them from the layer, and mutation leaves them alone. They are always f32.
///
/// Tensors: `mean` `[width]`, `scale` `[width]`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[derive(Default)]
pub struct Normalizer {
    weights: Weights,
}

impl Normalizer {
    /// A normaliser that changes nothing until its tensors are edited.
    pub fn new() -> Self {
        Self::default()
    }

    /// A normaliser that gives each feature of `samples`, which are rows of `width`, a mean of 0 and a
    /// deviation of 1. A feature that never varies keeps a scale of 1.
    pub fn fit(samples: &[f32], width: usize) -> Result<Self> {
        let length = samples.len();
        ensure!(
            length > 0 && length.is_multiple_of(width),
            Invalid,
            "{length} numbers are not rows of {width}"
        );
        ensure!(samples.iter().all(|value| value.is_finite()), Invalid, "the samples hold NaN or infinity");
        let fit = |feature: usize| {
            let (values, rows) =
                (samples[feature..].iter().step_by(width).map(|&x| f64::from(x)), (length / width) as f64);
            let mean = values.clone().sum::<f64>() / rows;
            let deviation = (values.map(|x| (x - mean).powi(2)).sum::<f64>() / rows).sqrt();
            (
                mean as f32,
                if deviation > (1e-12 * mean.abs()).max(f32::MIN_POSITIVE.into()) {
                    deviation.recip() as f32
                } else {
                    1.0
                },
            )
        };
        let (means, scales): (Vec<f32>, Vec<f32>) = (0..width).map(fit).unzip();
        let mut weights = Weights::default();
        weights.insert("mean", Tensor::new(&[width], &means)?);
        weights.insert("scale", Tensor::new(&[width], &scales)?);
        Ok(Self { weights })
    }
}

impl Layer for Normalizer {
    const KIND: &'static str = "normalizer";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let mean = scope.parameter("mean", &[input.width()], Init::Statistic(0.0))?;
        let scale = scope.parameter("scale", &[input.width()], Init::Statistic(1.0))?;
        let mean = scope.constant(mean)?;
        let centered = scope.subtract(input, mean)?;
        let scale = scope.constant(scale)?;
        scope.multiply(centered, scale)
    }
}
