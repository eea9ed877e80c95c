//! The Mamba 2 mixer.
//!
//! Unlike in `mamba.rs`, channels form heads that share a step size and a decay rate, and the step size, B and C all
//! come from the first projection. The gated result is RMS-normalised by group before the output projection.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Init, Norm, Result, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    Layer, Scope, Weights,
    layer::weights_field,
    mamba::{FIRST_STEPS, convolve},
};

/// The state-space mixer of Mamba 2, as in transformers' `Mamba2Mixer`. It is as wide as its input.
///
/// With `inner` for `heads·head_size` and `mixed` for `inner + 2·groups·state`:
///
/// | Tensor | Shape |
/// | --- | --- |
/// | `in_proj.weight`, `in_proj.bias` | `[inner + mixed + heads, width]`, `[inner + mixed + heads]` |
/// | `conv1d.weight`, `conv1d.bias` | `[mixed, 1, taps]`, `[mixed]` |
/// | `dt_bias`, `A_log`, `D` | `[heads]` |
/// | `norm.weight` | `[inner]` |
/// | `out_proj.weight`, `out_proj.bias` | `[width, inner]`, `[width]` |
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mamba2 {
    heads: usize,
    head_size: usize,
    groups: usize,
    state: usize,
    taps: usize,
    least_step: f32,
    most_step: Option<f32>,
    epsilon: f32,
    bias: bool,
    convolution_bias: bool,
    weights: Weights,
}

impl Mamba2 {
    /// A mixer with one group, state 16, a convolution of 4 taps and no limit on the step size.
    pub fn new(heads: usize, head_size: usize) -> Self {
        Self {
            heads,
            head_size,
            groups: 1,
            state: 16,
            taps: 4,
            least_step: 0.0,
            most_step: None,
            epsilon: 1e-5,
            bias: false,
            convolution_bias: true,
            weights: Weights::default(),
        }
    }

    /// Sets the groups that the heads form. Each has its own B and C, and is normalised by itself.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets the size of each channel's state.
    pub fn state(self, state: usize) -> Self {
        Self { state, ..self }
    }

    /// Sets how many steps the convolution sees.
    pub fn convolution(self, taps: usize) -> Self {
        Self { taps, ..self }
    }

    /// Keeps the step size between `least` and `most`, which may be infinite.
    pub fn step_limits(self, least: f32, most: f32) -> Self {
        // A step is never negative, and JSON has no infinity.
        Self {
            least_step: least.clamp(0.0, f32::MAX),
            most_step: (most != f32::INFINITY).then_some(most),
            ..self
        }
    }

    /// Sets the epsilon of the gated norm. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets whether the input and output projections have biases. By default they do not.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Sets whether the convolution has a bias. By default it does.
    pub fn convolution_bias(self, convolution_bias: bool) -> Self {
        Self { convolution_bias, ..self }
    }
}

impl Layer for Mamba2 {
    const KIND: &'static str = "mamba2";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let &Self { heads, head_size, groups, state, .. } = self;
        ensure!(
            heads > 0 && heads.is_multiple_of(groups),
            Invalid,
            "{groups} groups do not divide {heads} heads"
        );
        let (inner, selection) = (heads.saturating_mul(head_size), groups.saturating_mul(state));
        let mixed = inner.saturating_add(selection.saturating_mul(2));
        let all = scope.projection(
            "in_proj.",
            input,
            inner.saturating_add(mixed).saturating_add(heads),
            self.bias,
        )?;
        let signal = convolve(scope, all.slice(inner, mixed)?, self.taps, self.convolution_bias)?;

        let bias = scope.parameter("dt_bias", &[heads], FIRST_STEPS)?;
        let bias = scope.constant(bias)?;
        let step = scope.add(all.slice(inner + mixed, heads)?, bias)?;
        let mut step = scope.activate(step, Activation::Softplus)?;
        if self.least_step != 0.0 || self.most_step.is_some() {
            step = scope.clamp(step, self.least_step, self.most_step.unwrap_or(f32::INFINITY))?;
        }
        let a_log = scope.parameter("A_log", &[heads], Init::LogOfColumn)?;
        let d = scope.parameter("D", &[heads], Init::Constant(1.0))?;
        let x = scope.reshape(signal.slice(0, inner)?, &[heads, head_size])?;
        let b = scope.reshape(signal.slice(inner, selection)?, &[groups, state])?;
        let c = scope.reshape(signal.slice(inner + selection, selection)?, &[groups, state])?;
        let scanned = scope.head_scan([x, step, b, c], a_log, d)?;

        let scanned = scope.reshape(scanned, &[inner])?;
        let gate = scope.activate(all.slice(0, inner)?, Activation::Silu)?;
        let gated = scope.multiply(scanned, gate)?;
        let grouped = scope.reshape(gated, &[groups, inner / groups])?;
        let normal = scope.norm(grouped, Norm::rms(self.epsilon))?;
        let normal = scope.reshape(normal, &[inner])?;
        let weight = scope.parameter("norm.weight", &[inner], Init::Constant(1.0))?;
        let weight = scope.constant(weight)?;
        let weighted = scope.multiply(normal, weight)?;
        scope.projection("out_proj.", weighted, input.width(), self.bias)
    }
}
