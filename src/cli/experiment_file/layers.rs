//! The layers that an experiment file can name, and their options.

use serde::Deserialize;

use crate::{
    Activation, Error, Result, layers,
    layers::Block,
    wiring::{NodeActivation, Rewiring},
};

/// The tokens of a text that is read without a tokenizer.
pub const BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum LayerTable {
    Normalizer {},
    Linear {
        outputs: Option<usize>,
        activation: Option<Activation>,
        bias: Option<bool>,
    },
    Mamba {
        state: Option<usize>,
        expand: Option<usize>,
        convolution: Option<usize>,
    },
    Gru {
        hidden: usize,
    },
    Lstm {
        hidden: usize,
    },
    Attention {
        heads: usize,
        window: Option<usize>,
    },
    Conv2d {
        image: Option<[usize; 3]>,
        outputs: usize,
        kernel: usize,
        stride: Option<usize>,
        padding: Option<usize>,
        dilation: Option<usize>,
        activation: Option<Activation>,
    },
    Elementwise(layers::Elementwise),
    Embedding {
        width: usize,
    },
    Plastic {
        outputs: Option<usize>,
        activation: Option<Activation>,
        bias: Option<bool>,
        gate: Option<usize>,
        limit: Option<f32>,
    },
    Topology {
        outputs: Option<usize>,
        #[serde(default)]
        recurrent: bool,
        max_nodes: Option<usize>,
        max_links: Option<usize>,
        activations: Option<Vec<NodeActivation>>,
        #[serde(default)]
        rewiring: Rewiring,
    },
    RmsNorm {},
    LayerNorm {},
    Residual {
        layers: Vec<LayerTable>,
    },
}

impl LayerTable {
    /// `needed` is the number of outputs that the task takes. `last_image` is what the last convolution gave.
    pub fn block(&self, needed: usize, last_image: &mut Option<[usize; 3]>) -> Result<Block> {
        use layers::*;
        Ok(match *self {
            Self::Normalizer {} => Normalizer::new().into(),
            Self::Linear { outputs, activation, bias } => Linear::new(outputs.unwrap_or(needed))
                .activation(activation.unwrap_or_default())
                .bias(bias.unwrap_or(true))
                .into(),
            Self::Mamba { state, expand, convolution } => {
                let mamba = state.into_iter().fold(Mamba::new(), Mamba::state);
                convolution
                    .into_iter()
                    .fold(expand.into_iter().fold(mamba, Mamba::expand), Mamba::convolution)
                    .into()
            }
            Self::Gru { hidden } => Gru::new(hidden).into(),
            Self::Lstm { hidden } => Lstm::new(hidden).into(),
            Self::Attention { heads, window } => {
                window.into_iter().fold(Attention::new(heads).rope(Rope::new(1e4)), Attention::window).into()
            }
            Self::Conv2d { image, outputs, kernel, stride, padding, dilation, activation } => {
                let missing = || {
                    Error::Missing(
                        "the first `conv2d` needs its `image`, as [channels, height, width]".into(),
                    )
                };
                let layer = Conv2d::new(image.or(*last_image).ok_or_else(missing)?, outputs, kernel)
                    .stride(stride.unwrap_or(1));
                let layer = layer.padding(padding.unwrap_or(0)).dilation(dilation.unwrap_or(1));
                *last_image = Some(layer.output_shape());
                layer.activation(activation.unwrap_or_default()).into()
            }
            Self::Elementwise(ref layer) => layer.clone().into(),
            Self::Embedding { width } => Embedding::new(BYTES, width).into(),
            Self::Plastic { outputs, activation, bias, gate, limit } => {
                let layer = Plastic::new(outputs.unwrap_or(needed)).bias(bias.unwrap_or(true));
                let layer = gate
                    .into_iter()
                    .fold(activation.into_iter().fold(layer, Plastic::activation), Plastic::gate);
                limit.into_iter().fold(layer, Plastic::limit).into()
            }
            Self::Topology { outputs, recurrent, max_nodes, max_links, ref activations, rewiring } => {
                let layer = Topology::new(outputs.unwrap_or(needed)).recurrent(recurrent).rewiring(rewiring);
                let layer = max_links
                    .into_iter()
                    .fold(max_nodes.into_iter().fold(layer, Topology::max_nodes), Topology::max_links);
                activations.iter().cloned().fold(layer, Topology::activations).into()
            }
            Self::RmsNorm {} => RmsNorm::new().into(),
            Self::LayerNorm {} => LayerNorm::new().into(),
            Self::Residual { ref layers } => {
                let nested =
                    layers.iter().map(|layer| layer.block(needed, last_image)).collect::<Result<Vec<_>>>()?;
                nested.into_iter().fold(Residual::new().into(), Block::layer)
            }
        })
    }
}
