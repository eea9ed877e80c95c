//! Grouped-query attention and its rotary position embedding.

use bevy_ecs::component::Component;
use neurula_tensor::{Result, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, Scope, Weights, layer::weights_field};

/// Multi-head or grouped-query self-attention, as in transformers' `LlamaAttention`. It is as wide as
/// its input.
///
/// Each agent keeps the keys and values of every step that it has taken, or of those in the
/// [window](Attention::window).
///
/// Tensors: `q_proj.weight` `[heads·head_size, width]`, `k_proj.weight` and `v_proj.weight`
/// `[key_heads·head_size, width]`, `o_proj.weight` `[width, heads·head_size]`, each followed by its `bias`
/// if there are biases.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attention {
    heads: usize,
    key_heads: usize,
    head_size: Option<usize>,
    causal: bool,
    window: Option<usize>,
    bias: bool,
    rope: Option<Rope>,
    weights: Weights,
}

impl Attention {
    /// Causal attention whose heads divide the input's width, with no biases and no position embedding.
    pub fn new(heads: usize) -> Self {
        let weights = Weights::default();
        Self {
            heads,
            key_heads: heads,
            head_size: None,
            causal: true,
            window: None,
            bias: false,
            rope: None,
            weights,
        }
    }

    /// Sets the number of key and value heads, which must divide the number of heads.
    pub fn key_heads(self, key_heads: usize) -> Self {
        Self { key_heads, ..self }
    }

    /// Sets the width of a head.
    pub fn head_size(self, head_size: usize) -> Self {
        Self { head_size: Some(head_size), ..self }
    }

    /// If not causal, a step also sees the later steps of the sequence that it came in.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Lets a step see only the last `steps`, itself included, which bounds each agent's cache.
    pub fn window(self, steps: usize) -> Self {
        Self { window: Some(steps), ..self }
    }

    /// Sets whether the four projections have biases.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Turns queries and keys by their position.
    pub fn rope(self, rope: Rope) -> Self {
        Self { rope: Some(rope), ..self }
    }
}

impl Layer for Attention {
    const KIND: &'static str = "attention";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let (&Self { heads, key_heads, bias, .. }, width) = (self, input.width());
        let grouped = heads > 0 && heads.is_multiple_of(key_heads);
        ensure!(grouped, Invalid, "{key_heads} key heads do not divide {heads} heads into groups");
        let divides = self.head_size.is_some() || width.is_multiple_of(heads);
        ensure!(divides, Invalid, "{heads} heads do not divide width {width}; set a head size");
        let size = self.head_size.unwrap_or(width / heads);

        let mut queries = scope.projection("q_proj.", input, heads.saturating_mul(size), bias)?;
        let mut keys = scope.projection("k_proj.", input, key_heads * size, bias)?;
        let values = scope.projection("v_proj.", input, key_heads * size, bias)?;
        if let Some(rope) = self.rope {
            let frequencies = rope.frequencies(size)?;
            (queries, keys) = (scope.rope(queries, &frequencies)?, scope.rope(keys, &frequencies)?);
        }
        let mixed = scope.attention([queries, keys, values], size, self.causal, self.window)?;
        scope.projection("o_proj.", mixed, width, bias)
    }
}

/// Rotary position embedding. The two halves of a head pair up, as in transformers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rope {
    base: f64,
    scaling: Option<Scaling>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Scaling {
    Linear { factor: f64 },
    Llama3 { factor: f64, low: f64, high: f64, context: f64 },
}

impl Rope {
    /// Pair `i` of a head of width `n` turns by `base^(-2i/n)` radians a step. 10,000 is usual.
    pub fn new(base: f64) -> Self {
        Self { base, scaling: None }
    }

    /// Slows every pair by `factor`.
    pub fn linear(self, factor: f64) -> Self {
        Self { scaling: Some(Scaling::Linear { factor }), ..self }
    }

    /// Llama 3's scaling. Pairs that make fewer than `low` turns in `context` steps slow by `factor`,
    /// those that make more than `high` stay as they are, and those between are blended.
    pub fn llama3(self, factor: f64, low: f64, high: f64, context: usize) -> Self {
        Self { scaling: Some(Scaling::Llama3 { factor, low, high, context: context as f64 }), ..self }
    }

    fn frequencies(self, head_size: usize) -> Result<Vec<f64>> {
        ensure!(head_size.is_multiple_of(2), Invalid, "RoPE needs an even head size, not {head_size}");
        ensure!(
            self.base > 0.0 && self.base.is_finite(),
            Invalid,
            "the RoPE base {} is not above 0",
            self.base
        );
        let scale = |frequency: f64| match self.scaling {
            None => frequency,
            Some(Scaling::Linear { factor }) => frequency / factor,
            Some(Scaling::Llama3 { factor, low, high, context }) => {
                let turns = context * frequency / std::f64::consts::TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        };
        Ok((0..head_size).step_by(2).map(|i| scale(self.base.powf(-(i as f64) / head_size as f64))).collect())
    }
}
