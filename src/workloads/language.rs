//! Language models: a stack of large decoder layers, and a whole model that reads and writes tokens.
//!
//! `decoder` takes one token through quantised layers of width 2560. `prefill` and `decode` feed a `Model` fixed random
//! ids, all at once or one by one, so they time neither a tokenizer nor sampling. Unless a model is given, a random one
//! of SmolLM2-135M's shape is used, and nothing is downloaded.

use std::path::Path;

use ndarray::{Array2, s};
use neurula_layers::Fill;
use neurula_systems::{BlueprintInternals, NetworkBuilderInternals};
use neurula_tensor::{DTypeInternals, ensure, reference};

use super::{
    Load, Setting, Trial, Workload,
    operators::{INNER, WIDTH},
    random_matrix,
};
use crate::{
    Backend, Blueprint, Checkpoint, DType, Model, Network, Noise, Result, Tensor,
    dna::Parameters,
    files::recipe::fitting,
    layers::{Attention, Decoder, Embedding, FeedForward, Layer, Linear, Registry, RmsNorm, Rope},
};

pub const PREFILL_TOKENS: usize = 128;
pub const DECODE_TOKENS: usize = 64;
/// The tokens that are checked. The reference takes a second for each billion parameters of each.
pub const CHECKED_TOKENS: usize = 6;
/// Errors add up over the layers of a whole model.
const MODEL_TOLERANCE: f64 = 1e-4;
const EIGHT_BIT_MODEL_TOLERANCE: f64 = 0.1;

/// The layers have the same values, but the backend holds a copy for each.
pub fn decoder(layers: usize, setting: Setting) -> Result<Workload> {
    ensure!((1..=256).contains(&layers), Invalid, "the number of layers must be from 1 to 256, not {layers}");
    let attention = Attention::new(8).key_heads(4).head_size(320).rope(Rope::new(10_000.0));
    let block = Decoder::builder(attention, FeedForward::gated(INNER)).norm(RmsNorm::new().offset(1.0));
    let mut tensors = vec![("layernorm", Tensor::new(&[WIDTH], &vec![0.1; WIDTH])?)];
    for (seed, (name, shape, dtype)) in (0..).zip([
        ("q_proj", [WIDTH, WIDTH], DType::Q4_K),
        ("k_proj", [WIDTH / 2, WIDTH], DType::Q4_K),
        ("v_proj", [WIDTH / 2, WIDTH], DType::Q4_K),
        ("o_proj", [WIDTH, WIDTH], DType::Q4_K),
        ("gate_proj", [INNER, WIDTH], DType::Q4_0),
        ("up_proj", [INNER, WIDTH], DType::Q4_0),
        ("down_proj", [WIDTH, INNER], DType::Q4_0),
    ]) {
        tensors.push((name, random_matrix(seed, shape, dtype)?));
    }
    let find =
        |name: &str| tensors.iter().find(|(part, _)| name.contains(part)).map(|(_, tensor)| tensor.clone());
    let network = (0..layers).fold(Network::builder(WIDTH), |network, layer| {
        network.layer(block.clone().named(layer.to_string()))
    });
    Workload::shared(network.build_from(Fill::From(&find))?, 1, 1, setting)
}

/// A random model of SmolLM2-135M's shape.
fn random_model(dtype: DType) -> Result<Blueprint> {
    const VOCABULARY: usize = 49_152;
    dtype.require_weight()?;
    let attention = Attention::new(9).key_heads(3).rope(Rope::new(100_000.0));
    let block = Decoder::builder(attention, FeedForward::gated(1536));
    let network = (0..30)
        .fold(Network::token_builder().layer(Embedding::new(VOCABULARY, 576).named("table")), |network, _| {
            network.layer(block.clone())
        })
        .layer(RmsNorm::new().named("last"))
        .layer(Linear::new(VOCABULARY).bias(false).tied_to("table.weight"));
    let store = |(name, tensor): (String, Tensor)| match tensor.shape() {
        &[_, columns] => Ok((name, tensor.to_dtype(fitting(dtype, columns))?)),
        // With ones the logits run into the hundreds, and a token's chance has few true digits in f32.
        _ if name == "last.weight" => Ok((name, Tensor::new(&[576], &[0.03; 576])?)),
        _ => Ok((name, tensor)),
    };
    let tensors = network
        .clone()
        .build()?
        .tensors()
        .into_iter()
        .map(store)
        .collect::<Result<crate::files::Tensors>>()?;
    network.build_from(Fill::From(&|name| tensors.get(name).cloned()))
}

/// That of `source`, or else a random one in `dtype`.
pub fn model(source: Option<&Path>, dtype: DType) -> Result<Blueprint> {
    source.map_or_else(
        || random_model(dtype),
        |source| Checkpoint::open(source)?.blueprint(&Registry::default()),
    )
}

pub fn tolerance(model: &Blueprint, backend: Backend) -> f64 {
    if model.rounds_activations() && backend == Backend::Cpu {
        EIGHT_BIT_MODEL_TOLERANCE
    } else {
        MODEL_TOLERANCE
    }
}

pub struct Tokens {
    model: Model,
    ids: Array2<u32>,
    /// The tokens that are fed at once.
    piece: usize,
}

impl Tokens {
    pub fn new(source: Option<&Path>, count: usize, piece: usize, setting: Setting) -> Result<Self> {
        let network = model(source, setting.dtype)?;
        let size = network.vocabulary().unwrap_or(1) as u64;
        let ids =
            Array2::from_shape_fn((1, count), |(_, step)| (Noise::new(5).bits(step as u64) % size) as u32);
        Ok(Self { model: Model::with_hardware(network.config(setting.config), setting.hardware), ids, piece })
    }

    /// The logits after the first `count` tokens.
    fn feed(&mut self, count: usize) -> Result<Array2<f32>> {
        self.model.reset();
        (0..count).step_by(self.piece).try_fold(Array2::zeros((1, 0)), |_, first| {
            self.model.feed_last(self.ids.slice(s![.., first..count.min(first + self.piece)]))
        })
    }
}

impl Trial for Tokens {
    fn call(&mut self) -> Result<()> {
        self.feed(self.ids.ncols()).map(drop)
    }

    fn relative_error(&mut self) -> Result<f64> {
        let actual = Vec::from_iter(self.feed(CHECKED_TOKENS)?);
        let ids: Vec<_> = self.ids.iter().take(CHECKED_TOKENS).map(|&id| id as f32).collect();
        let expected = self.model.blueprint().reference(&ids);
        Ok(reference::relative_l2(&expected[expected.len() - actual.len()..], &actual))
    }

    fn tolerance(&self) -> f64 {
        tolerance(self.model.blueprint(), self.backend())
    }

    fn backend(&self) -> Backend {
        self.model.backend()
    }

    fn load(&self) -> Load {
        let (program, calls) = (self.model.blueprint().program(), self.ids.ncols() / self.piece);
        // All but the last token of a piece stop where the last state is kept.
        let mut load = Load::of(&program, calls, calls);
        load.flops += 2.0 * (self.ids.ncols() - calls) as f64 * program.work(program.lasting_steps())[1];
        load
    }
}
