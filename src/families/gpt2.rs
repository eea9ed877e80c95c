//! GPT-2, whose folders hold its matrices as `[inputs, outputs]`.
//!
//! It has learned position embeddings, layer norms and one joined projection for queries, keys and values. A GGUF holds
//! the matrices the other way round; if they are quantised, the network takes them as they are stored, and `UPRIGHT` in
//! the config says so.

use neurula_layers::WeightsInternals;

use super::{
    Family, Parts, activation, alias, refuse,
    spelling::{
        Change::Transposed,
        Key::{Count, Number},
        name,
    },
};
use crate::{
    Network, NetworkBuilder, Result,
    files::Json,
    layers::{Attention, Decoder, Embedding, FeedForward, Layer, LayerNorm, PositionEmbedding},
};

/// Set in the config when the matrices are `[outputs, inputs]` after all.
pub const UPRIGHT: &str = "upright_matrices";

pub const GPT2: Family = Family {
    name: "gpt2",
    gguf: "gpt2",
    defaults: r#"{"activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true}"#,
    conventions: "{}",
    ignored: &[],
    require_portable: |_| Ok(()),
    settle,
    describe,
    prefixes: &["transformer.", ""],
    embedding: "wte",
    layers: "h",
    names: &[&[
        name("token_embd", "wte", &[]),
        name("position_embd", "wpe", &[]),
        name("output_norm", "ln_f", &[]),
        name("blk.attn_norm", "ln_1", &[]),
        name("blk.attn_qkv", "attn.c_attn", &[Transposed]),
        name("blk.attn_output", "attn.c_proj", &[Transposed]),
        name("blk.ffn_norm", "ln_2", &[]),
        name("blk.ffn_up", "mlp.c_fc", &[Transposed]),
        name("blk.ffn_down", "mlp.c_proj", &[Transposed]),
    ]],
    keys: &[&[
        Count("embedding_length", "n_embd"),
        Count("feed_forward_length", "n_inner"),
        Count("attention.head_count", "n_head"),
        Number("attention.layer_norm_epsilon", "layer_norm_epsilon"),
    ]],
};

fn settle(config: &mut Json) -> Result<()> {
    alias(config, "num_hidden_layers", "n_layer")?;
    alias(config, "max_position_embeddings", "n_positions")?;
    config.set("n_inner", config.or("n_inner", config.require::<usize>("n_embd")?.saturating_mul(4))?);
    refuse(config, "add_cross_attention")
}

fn describe(config: &Json, parts: &Parts<'_>) -> Result<NetworkBuilder> {
    let (vocabulary, width, heads): (_, usize, usize) =
        (config.require("vocab_size")?, config.require("n_embd")?, config.require("n_head")?);
    let (norm, transposed) =
        (LayerNorm::new().epsilon(config.require("layer_norm_epsilon")?), !config.or(UPRIGHT, false)?);
    let mut attention =
        Attention::new(heads).bias(true).joined(true).rename("qkv_proj", "c_attn").rename("o_proj", "c_proj");
    let mut feed_forward = FeedForward::plain(config.require("n_inner")?)
        .activation(activation(config, "activation_function")?)
        .bias(true)
        .rename("up_proj", "c_fc")
        .rename("down_proj", "c_proj")
        .transposed(transposed);
    attention.weights_mut().set_upright(!transposed);
    feed_forward.weights_mut().set_upright(!transposed);
    let scale =
        if config.or("scale_attn_weights", true)? { (heads as f32 / width as f32).sqrt() } else { 1.0 };
    let by_depth = config.or("scale_attn_by_inverse_layer_idx", false)?;

    let mut network = Network::token_builder()
        .layer(Embedding::new(vocabulary, width).named(parts.embedding()))
        .layer(PositionEmbedding::new(config.require("max_position_embeddings")?).named(parts.name("wpe")));
    for (layer, name) in parts.layers() {
        let attention = attention.clone().scale(if by_depth { scale / (layer + 1) as f32 } else { scale });
        let decoder = Decoder::builder(attention.transposed(transposed), feed_forward.clone())
            .norm(norm.clone())
            .rename("input_layernorm", "ln_1")
            .rename("self_attn", "attn")
            .rename("post_attention_layernorm", "ln_2");
        network = network.layer(decoder.named(name));
    }
    Ok(network.layer(norm.named(parts.name("ln_f"))).layer(parts.head(vocabulary)))
}
