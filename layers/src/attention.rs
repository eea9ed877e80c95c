//! Grouped-query attention.
//!
//! The layer projects its input to queries, keys and values, applies any norms and RoPE, attends, and projects the
//! result back. Several query heads may share one key and value head, which makes each agent's cache smaller. The cache
//! belongs to the backend that runs the agent, not to this component.

use bevy_ecs::component::Component;
use neurula_tensor::{Result, Scoring, Value, ensure};
use serde::{Deserialize, Serialize};

use crate::{Layer, RmsNorm, Rope, Scope, Weights, layer::weights_field};

/// Multi-head or grouped-query self-attention, as in transformers' `LlamaAttention`. It is as wide as
/// its input.
///
/// Each agent keeps the keys and values of every step that it has taken, or of those in the
/// [window](Attention::window).
///
/// Tensors: `q_proj.weight` `[heads·head_size, width]`, `k_proj.weight` and `v_proj.weight`
/// `[key_heads·head_size, width]`, `o_proj.weight` `[width, heads·head_size]`, each followed by its `bias`
/// if it has one. `q_norm.weight`, `k_norm.weight` and `v_norm.weight` `[head_size]` come before `o_proj`.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attention {
    heads: usize,
    key_heads: usize,
    head_size: Option<usize>,
    causal: bool,
    window: Option<usize>,
    bias: bool,
    output_bias: bool,
    joined: bool,
    /// Of the queries, the keys and the values.
    norms: [Option<RmsNorm>; 3],
    rope: Option<Rope>,
    scale: Option<f32>,
    soft_cap: Option<f32>,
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
            output_bias: false,
            joined: false,
            norms: Default::default(),
            rope: None,
            scale: None,
            soft_cap: None,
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
        Self { bias, output_bias: bias, ..self }
    }

    /// Sets that for the output projection alone.
    pub fn output_bias(self, output_bias: bool) -> Self {
        Self { output_bias, ..self }
    }

    /// Makes queries, keys and values, in this order, with one projection called `qkv_proj`.
    pub fn joined(self, joined: bool) -> Self {
        Self { joined, ..self }
    }

    /// Normalises each head of the queries, before RoPE.
    pub fn query_norm(mut self, norm: RmsNorm) -> Self {
        self.norms[0] = Some(norm);
        self
    }

    /// The same for the keys.
    pub fn key_norm(mut self, norm: RmsNorm) -> Self {
        self.norms[1] = Some(norm);
        self
    }

    /// The same for the values.
    pub fn value_norm(mut self, norm: RmsNorm) -> Self {
        self.norms[2] = Some(norm);
        self
    }

    /// Sets the factor on each score. The default is 1/√`head_size`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Replaces each scaled score `s` by `cap · tanh(s / cap)`.
    pub fn soft_cap(self, cap: f32) -> Self {
        Self { soft_cap: Some(cap), ..self }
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

        let (wide, narrow) = (heads.saturating_mul(size), key_heads.saturating_mul(size));
        let mut parts = if self.joined {
            let all =
                scope.projection("qkv_proj.", input, wide.saturating_add(narrow.saturating_mul(2)), bias)?;
            [all.slice(0, wide)?, all.slice(wide, narrow)?, all.slice(wide + narrow, narrow)?]
        } else {
            let mut project = |prefix, outputs| scope.projection(prefix, input, outputs, bias);
            [project("q_proj.", wide)?, project("k_proj.", narrow)?, project("v_proj.", narrow)?]
        };
        for ((part, norm), prefix) in parts.iter_mut().zip(&self.norms).zip(["q_norm.", "k_norm.", "v_norm."])
        {
            if let Some(norm) = norm {
                let by_head = scope.reshape(*part, &[part.width() / size, size])?;
                let normal = norm.apply(scope, prefix, by_head)?;
                *part = scope.reshape(normal, part.shape())?;
            }
        }
        if let Some(rope) = &self.rope {
            let rotation = rope.rotation(size)?;
            (parts[0], parts[1]) = (scope.rope(parts[0], &rotation)?, scope.rope(parts[1], &rotation)?);
        }
        let scoring = Scoring::new(size).causal(self.causal).window(self.window).soft_cap(self.soft_cap);
        let mixed = scope.attention(parts, self.scale.map_or(scoring, |scale| scoring.scale(scale)))?;
        scope.projection("o_proj.", mixed, width, self.output_bias)
    }
}
