//! Mamba and Mamba 2.
//!
//! Both are an embedding, a stack of residual blocks that each have an RMS norm and a mixer, a last norm and a head;
//! only the mixer differs. A GGUF stores `-exp(A_log)` in place of `A_log`, and gives several small tensors other
//! shapes, which the tables here record.

use neurula_tensor::ensure;
use serde_json::Value;

use super::{
    Family, Parts, activation, require_in_llama_cpp,
    spelling::{
        Change::{Column, Grouped, NegativeExp, Squeezed},
        Key,
        Key::{Count, Number},
        Name, name,
    },
};
use crate::{
    Activation, Error, Network, NetworkBuilder, Result,
    files::Json,
    layers::{Block, Embedding, Layer, Mamba, Mamba2, Residual, RmsNorm},
};

pub const MAMBA: Family = Family {
    name: "mamba",
    gguf: "mamba",
    defaults: r#"{"hidden_act": "silu", "layer_norm_epsilon": 1e-5, "state_size": 16, "expand": 2, "conv_kernel": 4,
        "use_bias": false, "use_conv_bias": true, "time_step_rank": "auto", "tie_word_embeddings": true,
        "max_position_embeddings": 1048576}"#,
    conventions: "{}",
    ignored: &[],
    require_portable,
    settle,
    describe: |config, parts| describe(config, parts, first_mixer(config)?),
    prefixes: &["backbone.", ""],
    embedding: "embeddings",
    layers: "layers",
    names: &[NAMES],
    keys: &[KEYS, &[Count("ssm.time_step_rank", "time_step_rank")]],
};

pub const MAMBA2: Family = Family {
    name: "mamba2",
    gguf: "mamba2",
    defaults: r#"{"hidden_act": "silu", "layer_norm_epsilon": 1e-5, "state_size": 128, "expand": 2, "conv_kernel": 4,
        "use_bias": false, "use_conv_bias": true, "n_groups": 8, "max_position_embeddings": 1048576}"#,
    conventions: r#"{"n_groups": 1}"#,
    describe: |config, parts| describe(config, parts, second_mixer(config)?),
    names: &[
        &[
            name("blk.ssm_dt.bias", "mixer.dt_bias", &[]),
            name("blk.ssm_a", "mixer.A_log", &[NegativeExp, Column]),
            name("blk.ssm_d", "mixer.D", &[Column]),
            name("blk.ssm_norm", "mixer.norm", &[Grouped]),
        ],
        NAMES,
    ],
    keys: &[KEYS, &[Count("ssm.time_step_rank", "num_heads"), Count("ssm.group_count", "n_groups")]],
    ..MAMBA
};

const NAMES: &[Name] = &[
    name("token_embd", "embeddings", &[]),
    name("output_norm", "norm_f", &[]),
    name("blk.attn_norm", "norm", &[]),
    name("blk.ssm_in", "mixer.in_proj", &[]),
    name("blk.ssm_conv1d.weight", "mixer.conv1d.weight", &[Squeezed]),
    name("blk.ssm_conv1d", "mixer.conv1d", &[]),
    name("blk.ssm_x", "mixer.x_proj", &[]),
    name("blk.ssm_dt", "mixer.dt_proj", &[]),
    name("blk.ssm_a", "mixer.A_log", &[NegativeExp]),
    name("blk.ssm_d", "mixer.D", &[]),
    name("blk.ssm_out", "mixer.out_proj", &[]),
];

const KEYS: &[Key] = &[
    Count("embedding_length", "hidden_size"),
    Count("ssm.conv_kernel", "conv_kernel"),
    Count("ssm.inner_size", "intermediate_size"),
    Count("ssm.state_size", "state_size"),
    Number("attention.layer_norm_rms_epsilon", "layer_norm_epsilon"),
];

fn settle(config: &mut Json) -> Result<()> {
    ensure!(
        activation(config, "hidden_act")? == Activation::Silu,
        Unsupported,
        "Mamba is supported only with the activation `silu`"
    );
    let width: usize = config.require("hidden_size")?;
    let inner = (width as f64 * config.require::<f64>("expand")?) as usize;
    config.set("intermediate_size", config.or("intermediate_size", inner)?);
    if config.or("time_step_rank", Value::Null)? == "auto" {
        config.set("time_step_rank", width.div_ceil(16));
    }
    Ok(())
}

fn require_portable(config: &Json) -> Result<()> {
    let [width, inner] = ["hidden_size", "intermediate_size"].map(|key| config.require::<usize>(key));
    require_in_llama_cpp(inner? == width?.saturating_mul(2), "`expand` but 2")?;
    require_in_llama_cpp(!config.require::<bool>("use_bias")?, "`use_bias`")?;
    require_in_llama_cpp(config.require("use_conv_bias")?, "convolution without a bias (`use_conv_bias`)")
}

fn first_mixer(config: &Json) -> Result<Block> {
    Ok(Mamba::new()
        .inner(config.require("intermediate_size")?)
        .state(config.require("state_size")?)
        .convolution(config.require("conv_kernel")?)
        .step_rank(config.require("time_step_rank")?)
        .bias(config.require("use_bias")?)
        .convolution_bias(config.require("use_conv_bias")?)
        .into())
}

fn second_mixer(config: &Json) -> Result<Block> {
    // Infinity is bare, which arrives here as text, or wrapped in an object.
    let limit = |value: &Value| {
        let text = value.as_str().or(value["__float__"].as_str());
        let number = value.as_f64().or_else(|| text?.parse().ok());
        number
            .map(|limit| limit as f32)
            .ok_or_else(|| Error::Format(format!("`time_step_limit` holds {value}")))
    };
    let [least, most] = config.or("time_step_limit", [Value::from(0), Value::from("Infinity")])?;
    let (inner, heads): (usize, usize) = (config.require("intermediate_size")?, config.require("num_heads")?);
    Ok(Mamba2::new(heads, config.or("head_dim", inner.checked_div(heads).unwrap_or(0))?)
        .groups(config.require("n_groups")?)
        .state(config.require("state_size")?)
        .convolution(config.require("conv_kernel")?)
        .step_limits(limit(&least)?, limit(&most)?)
        .epsilon(config.require("layer_norm_epsilon")?)
        .bias(config.require("use_bias")?)
        .convolution_bias(config.require("use_conv_bias")?)
        .into())
}

fn describe(config: &Json, parts: &Parts<'_>, mixer: Block) -> Result<NetworkBuilder> {
    let (vocabulary, width) = (config.require("vocab_size")?, config.require("hidden_size")?);
    let norm = RmsNorm::new().epsilon(config.require("layer_norm_epsilon")?);
    let mut network =
        Network::token_builder().layer(Embedding::new(vocabulary, width).named(parts.embedding()));
    for (_, name) in parts.layers() {
        let block = Residual::new()
            .layer(norm.clone().named(format!("{name}.norm")))
            .layer(mixer.clone().named(format!("{name}.mixer")));
        network = network.layer(block.named(name));
    }
    Ok(network.layer(norm.named(parts.name("norm_f"))).layer(parts.head(vocabulary)))
}
