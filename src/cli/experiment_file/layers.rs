//! The layers that an experiment file can name, and their options.

use serde::Deserialize;

use crate::{
    Activation, layers,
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
    /// `needed` is the number of outputs that the task takes.
    pub fn block(&self, needed: usize) -> Block {
        use layers::*;
        match *self {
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
                layers.iter().fold(Residual::new().into(), |all: Block, layer| all.layer(layer.block(needed)))
            }
        }
    }
}
