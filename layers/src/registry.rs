//! Layers by the name of their kind, for saving and loading.
//!
//! A `Description` records a layer's kind, name, options and nested layers, but not its tensors. A `Registry` maps each
//! kind to the function that parses its options, so a layer from another crate must be added to one before it can be
//! loaded.

use std::collections::BTreeMap;

use neurula_tensor::{Context, Error, Place, Result};
use serde::{Deserialize, Serialize};

use crate::{
    Attention, Block, Conv2d, Decoder, Elementwise, Embedding, Experts, FeedForward, Gru, Layer, LayerNorm,
    Linear, Lstm, Mamba, Mamba2, Normalizer, Plastic, PositionEmbedding, Residual, RmsNorm, SoftCap, Softmax,
    Topology,
};

/// A layer as a saved network describes it. Its [`ExecConfig`](crate::ExecConfig) belongs to one machine,
/// and is left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    kind: String,
    name: String,
    options: serde_json::Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layers: Vec<Description>,
}

impl Description {
    /// Describes `block` and the layers nested in it.
    pub fn of(block: &Block) -> Result<Self> {
        let mut options =
            block.layer.options().map_err(bad_options).at(|| Place::Layer(block.name.clone()))?;
        // Another crate in the build may have turned on serde_json's `preserve_order`.
        options.sort_all_objects();
        let layers = block.nested.iter().map(Self::of).collect::<Result<_>>()?;
        Ok(Self { kind: block.kind().to_owned(), name: block.name.clone(), options, layers })
    }
}

type Parse = fn(&serde_json::Value) -> serde_json::Result<Block>;

/// The kinds of layer that can be loaded. The default has all the built-in ones.
#[derive(Clone, Debug)]
pub struct Registry(BTreeMap<&'static str, Parse>);

impl Default for Registry {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with::<Attention>()
            .with::<Conv2d>()
            .with::<Decoder>()
            .with::<Elementwise>()
            .with::<Embedding>()
            .with::<Experts>()
            .with::<FeedForward>()
            .with::<Gru>()
            .with::<LayerNorm>()
            .with::<Linear>()
            .with::<Lstm>()
            .with::<Mamba>()
            .with::<Mamba2>()
            .with::<Normalizer>()
            .with::<Plastic>()
            .with::<PositionEmbedding>()
            .with::<Residual>()
            .with::<RmsNorm>()
            .with::<SoftCap>()
            .with::<Softmax>()
            .with::<Topology>()
    }
}

impl Registry {
    /// Adds a kind of layer under its [`Layer::KIND`].
    pub fn with<L: Layer>(mut self) -> Self {
        self.0.insert(L::KIND, |options| L::deserialize(options).map(Block::from));
        self
    }
}

fn bad_options(error: serde_json::Error) -> Error {
    Error::Format(format!("bad options: {error}"))
}

/// What neurula's other crates need of a [`Registry`], and its users do not.
pub trait RegistryInternals: Sized {
    /// The described layer, without its tensors.
    fn block(&self, description: &Description) -> Result<Block>;
}

impl RegistryInternals for Registry {
    fn block(&self, Description { kind, name, options, layers }: &Description) -> Result<Block> {
        let unknown = || {
            let known: Vec<_> = self.0.keys().copied().collect();
            Error::Unsupported(format!(
                "its kind `{kind}` is not registered; the kinds are {}",
                known.join(", ")
            ))
        };
        let parsed = self
            .0
            .get(kind.as_str())
            .ok_or_else(unknown)
            .and_then(|parse| parse(options).map_err(bad_options));
        let block = parsed.at(|| Place::Layer(name.clone()))?.named(name);
        layers.iter().try_fold(block, |block, nested| Ok(block.layer(self.block(nested)?)))
    }
}
