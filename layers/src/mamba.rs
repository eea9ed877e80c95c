//! The Mamba mixer.
//!
//! The input is projected to a signal and a gate. The signal goes through a short causal convolution and then a
//! selective scan, whose step size, B and C are computed from the signal itself. The norm and the residual connection
//! of a Mamba block are separate layers.

use bevy_ecs::component::Component;
use neurula_tensor::{Activation, Init, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// The bias of the step size. Softplus is close to `exp` here, so first step sizes spread evenly in log from
/// 0.001 to 0.1.
pub(crate) const FIRST_STEPS: Init = Init::Uniform(-6.9, -2.25);

/// Declares `conv1d`, and applies it and SiLU.
pub(crate) fn convolve(scope: &mut Scope<'_>, x: Value, taps: usize, bias: bool) -> Result<Value> {
    let init = Init::fan_in(taps);
    let weight = scope.parameter("conv1d.weight", &[x.width(), 1, taps], init.clone())?;
    let bias = bias.then(|| scope.parameter("conv1d.bias", &[x.width()], init)).transpose()?;
    let convolved = scope.convolution(x, weight, bias)?;
    scope.activate(convolved, Activation::Silu)
}

/// The selective state-space mixer of Mamba, as in transformers' `MambaMixer`. It is as wide as its input.
///
/// Each agent keeps the convolution's window and the scan's state, whose size does not grow with time.
///
/// | Tensor | Shape |
/// | --- | --- |
/// | `in_proj.weight`, `in_proj.bias` | `[2·inner, width]`, `[2·inner]` |
/// | `conv1d.weight`, `conv1d.bias` | `[inner, 1, taps]`, `[inner]` |
/// | `x_proj.weight` | `[step_rank + 2·state, inner]` |
/// | `dt_proj.weight`, `dt_proj.bias` | `[inner, step_rank]`, `[inner]` |
/// | `A_log`, `D` | `[inner, state]`, `[inner]` |
/// | `out_proj.weight`, `out_proj.bias` | `[width, inner]`, `[width]` |
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mamba {
    state: usize,
    expand: usize,
    inner: Option<usize>,
    taps: usize,
    step_rank: Option<usize>,
    bias: bool,
    convolution_bias: bool,
    weights: Weights,
}

impl Default for Mamba {
    fn default() -> Self {
        Self {
            state: 16,
            expand: 2,
            inner: None,
            taps: 4,
            step_rank: None,
            bias: false,
            convolution_bias: true,
            weights: Weights::default(),
        }
    }
}

impl Mamba {
    /// A mixer with state 16, expand 2, a convolution of 4 taps and a step rank of ⌈width / 16⌉.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the size of each channel's state.
    pub fn state(self, state: usize) -> Self {
        Self { state, ..self }
    }

    /// Sets the inner width to this many times the input's.
    pub fn expand(self, expand: usize) -> Self {
        Self { expand, inner: None, ..self }
    }

    /// Sets the inner width outright.
    pub fn inner(self, inner: usize) -> Self {
        Self { inner: Some(inner), ..self }
    }

    /// Sets how many steps the convolution sees.
    pub fn convolution(self, taps: usize) -> Self {
        Self { taps, ..self }
    }

    /// Sets the rank of the projection that gives the step size.
    pub fn step_rank(self, rank: usize) -> Self {
        Self { step_rank: Some(rank), ..self }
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

impl Layer for Mamba {
    const KIND: &'static str = "mamba";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let inner = self.inner.unwrap_or(input.width().saturating_mul(self.expand));
        let (state, rank) = (self.state, self.step_rank.unwrap_or(input.width().div_ceil(16)));

        let both = scope.projection("in_proj.", input, inner.saturating_mul(2), self.bias)?;
        let signal = convolve(scope, both.slice(0, inner)?, self.taps, self.convolution_bias)?;

        let selection =
            scope.projection("x_proj.", signal, rank.saturating_add(state.saturating_mul(2)), false)?;
        let weight = scope.parameter("dt_proj.weight", &[inner, rank], Init::fan_in(rank))?;
        let bias = scope.parameter("dt_proj.bias", &[inner], FIRST_STEPS)?;
        let step = scope.linear(selection.slice(0, rank)?, weight, Some(bias))?;
        let step = scope.activate(step, Activation::Softplus)?;

        let a_log = scope.parameter("A_log", &[inner, state], Init::LogOfColumn)?;
        let d = scope.parameter("D", &[inner], Init::Constant(1.0))?;
        let (b, c) = (selection.slice(rank, state)?, selection.slice(rank + state, state)?);
        let scanned = scope.scan([signal, step, b, c], a_log, d)?;

        let gate = scope.activate(both.slice(inner, inner)?, Activation::Silu)?;
        let gated = scope.multiply(scanned, gate)?;
        scope.projection("out_proj.", gated, input.width(), self.bias)
    }
}
