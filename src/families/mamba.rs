//! `MambaForCausalLM`.

use neurula_tensor::ensure;

use super::{Tensors, activation, head, layer_count};
use crate::{
    Activation, Network, NetworkBuilder, Result,
    files::Json,
    layers::{Embedding, Layer, Mamba, Residual, RmsNorm},
};

const EMBEDDING: &str = "backbone.embeddings";

pub fn describe(config: &Json, tensors: &Tensors) -> Result<NetworkBuilder> {
    ensure!(
        activation(config)? == Activation::Silu,
        Unsupported,
        "Mamba is supported only with the activation `silu`"
    );
    let (vocabulary, width) = (config.require("vocab_size")?, config.require("hidden_size")?);
    let norm = RmsNorm::new().epsilon(config.or("layer_norm_epsilon", 1e-5)?);
    let mut mixer = Mamba::new()
        .state(config.or("state_size", 16)?)
        .convolution(config.or("conv_kernel", 4)?)
        .bias(config.or("use_bias", false)?)
        .convolution_bias(config.or("use_conv_bias", true)?);
    mixer = match config.get("intermediate_size")? {
        Some(inner) => mixer.inner(inner),
        None => mixer.expand(config.or("expand", 2)?),
    };
    if config.or("time_step_rank", serde_json::Value::from("auto"))? != "auto" {
        mixer = mixer.step_rank(config.require("time_step_rank")?);
    }

    let mut network = Network::token_builder().layer(Embedding::new(vocabulary, width).named(EMBEDDING));
    for index in 0..layer_count(config, tensors)? {
        let name = format!("backbone.layers.{index}");
        let block = Residual::new()
            .layer(norm.clone().named(format!("{name}.norm")))
            .layer(mixer.clone().named(format!("{name}.mixer")));
        network = network.layer(block.named(name));
    }
    let tied = config.or("tie_word_embeddings", true)?;
    Ok(network.layer(norm.named("backbone.norm_f")).layer(head(vocabulary, tied, EMBEDDING, tensors)))
}
