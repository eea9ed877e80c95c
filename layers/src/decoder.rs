//! The decoder block of transformers.
//!
//! The builder nests two `Residual` layers in a `Decoder`, each a core with its norms, and names them as checkpoints
//! do. The cores may be any layers, such as `Attention` and `Experts`. The `Decoder` itself only runs what is nested in
//! it, and may scale the result.

use bevy_ecs::component::Component;
use neurula_tensor::{Init, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{Block, Layer, Residual, RmsNorm, Scope, Weights, layer::weights_field};

/// One layer of a transformer: two residual branches, the first to mix over time and the second to transform
/// each step. Their parts are layers nested in it, each with its own options.
///
/// ```
/// # use neurula_layers::*;
/// let attention = Attention::new(4).key_heads(2).rope(Rope::new(10_000.0)).window(512).soft_cap(50.0);
/// let block = Decoder::builder(attention, Experts::new(8, 2, 128))
///     .norm(RmsNorm::new().offset(1.0))
///     .norms_after(true)
///     .named("layers.0");
/// assert_eq!(block.layers()[0].layers()[1].name(), "layers.0.self_attn");
/// ```
///
/// Tensors: `layer_scalar` `[1]`, if its output is scaled.
#[derive(Component, Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decoder {
    output_scale: Option<f32>,
    weights: Weights,
}

impl Decoder {
    /// A block with an RMS norm before each of the two.
    pub fn builder(attention: impl Into<Block>, feed_forward: impl Into<Block>) -> DecoderBuilder {
        DecoderBuilder {
            cores: [attention.into(), feed_forward.into()],
            norm: RmsNorm::new().into(),
            before: true,
            after: false,
            output_scale: None,
            names: Vec::new(),
        }
    }
}

impl Layer for Decoder {
    const KIND: &'static str = "decoder";

    weights_field!();

    fn lower(&self, scope: &mut Scope<'_>, input: Value) -> Result<Value> {
        let init = self.output_scale.map(Init::Constant);
        let scale = init.map(|init| scope.parameter("layer_scalar", &[1], init)).transpose()?;
        let output = scope.nested(input)?;
        let Some(scale) = scale else { return Ok(output) };
        let scale = scope.constant(scale)?;
        scope.multiply(output, scale)
    }
}

/// Collects the parts of a [`Decoder`]. They are named as in transformers:
///
/// | | Norm before | Core | Norm after |
/// | --- | --- | --- | --- |
/// | first branch | `input_layernorm` | `self_attn` | `post_attention_layernorm` |
/// | second branch | `pre_feedforward_layernorm` | `mlp` | `post_feedforward_layernorm` |
///
/// Without norms after, the second branch's norm is the `post_attention_layernorm`.
#[derive(Clone, Debug)]
#[must_use]
pub struct DecoderBuilder {
    cores: [Block; 2],
    norm: Block,
    before: bool,
    after: bool,
    output_scale: Option<f32>,
    names: Vec<(String, String)>,
}

impl DecoderBuilder {
    /// Sets the layer that every norm is a copy of.
    pub fn norm(self, norm: impl Into<Block>) -> Self {
        Self { norm: norm.into(), ..self }
    }

    /// Sets whether each branch starts with a norm. By default it does.
    pub fn norms_before(self, before: bool) -> Self {
        Self { before, ..self }
    }

    /// Sets whether each branch ends with a norm. By default it does not.
    pub fn norms_after(self, after: bool) -> Self {
        Self { after, ..self }
    }

    /// Multiplies the block's output by a learned number that starts at `scale`.
    pub fn output_scale(self, scale: f32) -> Self {
        Self { output_scale: Some(scale), ..self }
    }

    /// Gives one of the parts another name.
    pub fn rename(mut self, part: impl Into<String>, name: impl Into<String>) -> Self {
        self.names.push((part.into(), name.into()));
        self
    }

    /// The block, whose parts are called `name.input_layernorm` and so on.
    pub fn named(self, name: impl Into<String>) -> Block {
        let name = name.into();
        let part = |block: &Block, part: &str| {
            let renamed = self.names.iter().rev().find(|(usual, _)| usual == part);
            block.clone().named(format!("{name}.{}", renamed.map_or(part, |(_, name)| name)))
        };
        let between = if self.after { "pre_feedforward_layernorm" } else { "post_attention_layernorm" };
        let branches = [
            ["attention_block", "input_layernorm", "self_attn", "post_attention_layernorm"],
            ["mlp_block", between, "mlp", "post_feedforward_layernorm"],
        ];
        let mut decoder =
            Decoder { output_scale: self.output_scale, weights: Weights::default() }.named(&name);
        for (core, [branch, before, own, after]) in self.cores.iter().zip(branches) {
            let norm = |wanted: bool, name| wanted.then(|| part(&self.norm, name));
            let layers = [norm(self.before, before), Some(part(core, own)), norm(self.after, after)];
            decoder = decoder.layer(
                layers.into_iter().flatten().fold(part(&Residual::new().into(), branch), Block::layer),
            );
        }
        decoder
    }
}

/// The block and its parts are then called by their positions.
impl From<DecoderBuilder> for Block {
    fn from(builder: DecoderBuilder) -> Self {
        fn forget_names(block: &mut Block) {
            block.name.clear();
            block.nested.iter_mut().for_each(forget_names);
        }
        let mut block = builder.named("");
        forget_names(&mut block);
        block
    }
}
