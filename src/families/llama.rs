//! `LlamaForCausalLM`: Llama 1 to 3, SmolLM and their kin.

use neurula_tensor::ensure;

use super::{Tensors, activation, head, layer_count};
use crate::{
    Error, Network, NetworkBuilder, Result,
    files::Json,
    layers::{Attention, Embedding, GatedFeedForward, Layer, Residual, RmsNorm, Rope},
};

const EMBEDDING: &str = "model.embed_tokens";

pub fn describe(config: &Json, tensors: &Tensors) -> Result<NetworkBuilder> {
    let (vocabulary, width) = (config.require("vocab_size")?, config.require("hidden_size")?);
    let heads = config.require("num_attention_heads")?;
    let norm = RmsNorm::new().epsilon(config.or("rms_norm_eps", 1e-6)?);
    let mut attention = Attention::new(heads)
        .key_heads(config.or("num_key_value_heads", heads)?)
        .bias(config.or("attention_bias", false)?)
        .rope(rope(config)?);
    if let Some(size) = config.get("head_dim")? {
        attention = attention.head_size(size);
    }
    let feed_forward = GatedFeedForward::new(config.require("intermediate_size")?)
        .activation(activation(config)?)
        .bias(config.or("mlp_bias", false)?);

    let mut network = Network::token_builder().layer(Embedding::new(vocabulary, width).named(EMBEDDING));
    for index in 0..layer_count(config, tensors)? {
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let attend = Residual::new()
            .layer(norm.clone().named(name("input_layernorm")))
            .layer(attention.clone().named(name("self_attn")));
        let transform = Residual::new()
            .layer(norm.clone().named(name("post_attention_layernorm")))
            .layer(feed_forward.clone().named(name("mlp")));
        network =
            network.layer(attend.named(name("attention_block"))).layer(transform.named(name("mlp_block")));
    }
    let tied = config.or("tie_word_embeddings", false)?;
    Ok(network.layer(norm.named("model.norm")).layer(head(vocabulary, tied, EMBEDDING, tensors)))
}

/// transformers 5 keeps everything in `rope_parameters`. Before that, the base stood by itself and the
/// rest in `rope_scaling`, whose `rope_type` was once called `type`.
fn rope(config: &Json) -> Result<Rope> {
    let options: Json = config.or("rope_scaling", config.or("rope_parameters", Json::default())?)?;
    let rope = Rope::new(options.or("rope_theta", config.or("rope_theta", 10_000.0)?)?);
    let share: f64 = options.or("partial_rotary_factor", config.or("partial_rotary_factor", 1.0)?)?;
    ensure!(share == 1.0, Unsupported, "a `partial_rotary_factor` of {share} is not supported");
    match options.or("rope_type", options.or("type", "default".to_owned())?)?.as_str() {
        "default" => Ok(rope),
        "linear" => Ok(rope.linear(options.require("factor")?)),
        "llama3" => Ok(rope.llama3(
            options.require("factor")?,
            options.require("low_freq_factor")?,
            options.require("high_freq_factor")?,
            options.require("original_max_position_embeddings")?,
        )),
        other => Err(Error::Unsupported(format!("the RoPE type `{other}` is not supported"))),
    }
}
