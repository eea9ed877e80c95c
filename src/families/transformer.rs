//! Llama and the families that differ from it only in options.
//!
//! Mistral, Mixtral, Qwen and Gemma are built by the same function as Llama, as a stack of decoder layers with RMS
//! norms and RoPE. Each constant takes another family's and overrides what differs: the defaults, the names in a GGUF,
//! and `Quirks` such as biases, norms on the heads or experts.

use neurula_tensor::ensure;
use serde_json::Value;

use super::{
    Family, Parts, activation, alias, refuse, require_in_llama_cpp, rope,
    spelling::{
        Change::{Interleaved, PlusOne, Stacked},
        Key,
        Key::{Count, Number, Text},
        Name, name,
    },
};
use crate::{
    Error, Network, NetworkBuilder, Result,
    files::Json,
    layers::{Attention, Block, Decoder, Embedding, Experts, FeedForward, Layer, RmsNorm, Rope, SoftCap},
};

pub const LLAMA: Family = Family {
    name: "llama",
    gguf: "llama",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 2048}"#,
    conventions: r#"{"rope_theta": 1e4, "head_dim": null}"#,
    ignored: &[NOT_GEMMA],
    require_portable: |config| {
        // A window that holds the whole context changes nothing.
        let is_idle =
            config.or("sliding_window", usize::MAX)? >= config.require("max_position_embeddings")?;
        require_in_llama_cpp(is_idle, "`sliding_window`")
    },
    settle: |config| settle(config, Some(false)),
    describe: |config, parts| describe(config, parts, PLAIN),
    prefixes: &["model.", "", "language_model.model.", "model.language_model."],
    embedding: "embed_tokens",
    layers: "layers",
    names: &[INTERLEAVED, NAMES],
    keys: &[KEYS],
};

pub const MISTRAL: Family = Family {
    name: "mistral",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 131072,
        "sliding_window": 4096}"#,
    ignored: &[NOT_GEMMA, BIASES, &["max_window_layers"]],
    settle: |config| settle(config, Some(true)),
    ..LLAMA
};

pub const MIXTRAL: Family = Family {
    name: "mixtral",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_position_embeddings": 131072,
        "num_local_experts": 8, "num_experts_per_tok": 2, "norm_topk_prob": true}"#,
    describe: |config, parts| describe(config, parts, Quirks { experts: Mixture::Mixtral, ..PLAIN }),
    ignored: &[NOT_GEMMA, BIASES, &["max_window_layers", "layer_types", "norm_topk_prob"]],
    names: &[INTERLEAVED, MIXTRAL_EXPERTS, NAMES],
    keys: &[KEYS, EXPERT_KEYS],
    ..MISTRAL
};

pub const QWEN2: Family = Family {
    name: "qwen2",
    gguf: "qwen2",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "sliding_window": 4096, "max_window_layers": 28}"#,
    ignored: &[NOT_GEMMA, BIASES],
    require_portable: |config| {
        let width =
            config.require::<usize>("head_dim")?.saturating_mul(config.require("num_attention_heads")?);
        require_in_llama_cpp(width == config.require::<usize>("hidden_size")?, "`head_dim` of its own")
    },
    settle: |config| settle(config, None),
    describe: |config, parts| describe(config, parts, Quirks { input_biases: true, ..PLAIN }),
    names: &[NAMES],
    ..LLAMA
};

pub const QWEN3: Family = Family {
    name: "qwen3",
    gguf: "qwen3",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128}"#,
    describe: |config, parts| describe(config, parts, Quirks { head_norms: true, ..PLAIN }),
    ignored: &[NOT_GEMMA, &["mlp_bias"]],
    require_portable: require_no_biases,
    ..QWEN2
};

pub const QWEN3_MOE: Family = Family {
    name: "qwen3_moe",
    gguf: "qwen3moe",
    defaults: r#"{"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768,
        "sliding_window": 4096, "num_local_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false}"#,
    conventions: r#"{"rope_theta": 1e4, "norm_topk_prob": true}"#,
    describe: |config, parts| {
        describe(config, parts, Quirks { head_norms: true, experts: Mixture::Qwen, ..PLAIN })
    },
    names: &[QWEN_EXPERTS, NAMES],
    keys: &[KEYS, EXPERT_KEYS, &[Count("expert_feed_forward_length", "moe_intermediate_size")]],
    ignored: &[NOT_GEMMA, &["mlp_bias", "layer_types"]],
    require_portable: require_no_biases,
    ..QWEN2
};

pub const GEMMA2: Family = Family {
    name: "gemma2",
    gguf: "gemma2",
    defaults: r#"{"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "max_position_embeddings": 8192, "vocab_size": 256000, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 2,
        "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true}"#,
    conventions: r#"{"head_dim": null, "query_pre_attn_scalar": null}"#,
    ignored: &[&["rotary_dim", "mlp_bias", "rope_local_base_freq", "sliding_window_pattern"]],
    require_portable: |config| {
        require_no_biases(config)?;
        require_in_llama_cpp(
            config.require("tie_word_embeddings")?,
            "head of its own (`tie_word_embeddings`)",
        )
    },
    settle: |config| settle_gemma(config, 46),
    describe: |config, parts| describe(config, parts, Quirks { is_gemma: true, ..PLAIN }),
    names: &[GEMMA_NORMS, NAMES],
    keys: &[KEYS, GEMMA_KEYS],
    ..LLAMA
};

pub const GEMMA3: Family = Family {
    name: "gemma3_text",
    gguf: "gemma3",
    defaults: r#"{"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "max_position_embeddings": 131072, "vocab_size": 262208,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "sliding_window_pattern": 6, "tie_word_embeddings": true}"#,
    conventions: r#"{"rope_theta": 1e4, "head_dim": null, "query_pre_attn_scalar": null, "sliding_window": null}"#,
    ignored: &[&["rotary_dim", "mlp_bias"]],
    require_portable: require_no_biases,
    settle: |config| refuse(config, "attn_logit_softcapping").and_then(|()| settle_gemma(config, 62)),
    describe: |config, parts| describe(config, parts, Quirks { is_gemma: true, head_norms: true, ..PLAIN }),
    ..GEMMA2
};

const NOT_GEMMA: &[&str] = &["rotary_dim", "rope_local_base_freq", "sliding_window_pattern"];
const BIASES: &[&str] = &["attention_bias", "mlp_bias"];

fn require_no_biases(config: &Json) -> Result<()> {
    require_in_llama_cpp(!config.or("attention_bias", false)?, "`attention_bias`")
}

#[derive(Clone, Copy)]
struct Quirks {
    /// Queries, keys and values have biases, and the output has none.
    input_biases: bool,
    head_norms: bool,
    /// Norms are offset by one and also end each branch, and the embedding and the queries are scaled.
    is_gemma: bool,
    experts: Mixture,
}

#[derive(Clone, Copy)]
enum Mixture {
    None,
    Mixtral,
    Qwen,
}

const PLAIN: Quirks =
    Quirks { input_biases: false, head_norms: false, is_gemma: false, experts: Mixture::None };

const NAMES: &[Name] = &[
    name("token_embd", "embed_tokens", &[]),
    name("output_norm", "norm", &[]),
    name("blk.attn_norm", "input_layernorm", &[]),
    name("blk.attn_q", "self_attn.q_proj", &[]),
    name("blk.attn_k", "self_attn.k_proj", &[]),
    name("blk.attn_v", "self_attn.v_proj", &[]),
    name("blk.attn_q_norm", "self_attn.q_norm", &[]),
    name("blk.attn_k_norm", "self_attn.k_norm", &[]),
    name("blk.attn_output", "self_attn.o_proj", &[]),
    name("blk.ffn_norm", "post_attention_layernorm", &[]),
    name("blk.ffn_gate", "mlp.gate_proj", &[]),
    name("blk.ffn_up", "mlp.up_proj", &[]),
    name("blk.ffn_down", "mlp.down_proj", &[]),
];

const INTERLEAVED: &[Name] = &[
    name("blk.attn_q", "self_attn.q_proj", &[Interleaved("attention.head_count")]),
    name("blk.attn_k", "self_attn.k_proj", &[Interleaved("attention.head_count_kv")]),
];

const MIXTRAL_EXPERTS: &[Name] = &[
    name("blk.ffn_gate_inp", "block_sparse_moe.gate", &[]),
    name("blk.ffn_gate_exps", "block_sparse_moe.experts.#.w1", &[Stacked]),
    name("blk.ffn_down_exps", "block_sparse_moe.experts.#.w2", &[Stacked]),
    name("blk.ffn_up_exps", "block_sparse_moe.experts.#.w3", &[Stacked]),
];

const QWEN_EXPERTS: &[Name] = &[
    name("blk.ffn_gate_inp", "mlp.gate", &[]),
    name("blk.ffn_gate_exps", "mlp.experts.#.gate_proj", &[Stacked]),
    name("blk.ffn_down_exps", "mlp.experts.#.down_proj", &[Stacked]),
    name("blk.ffn_up_exps", "mlp.experts.#.up_proj", &[Stacked]),
];

const GEMMA_NORMS: &[Name] = &[
    name("output_norm", "norm", &[PlusOne]),
    name("blk.attn_norm", "input_layernorm", &[PlusOne]),
    name("blk.attn_q_norm", "self_attn.q_norm", &[PlusOne]),
    name("blk.attn_k_norm", "self_attn.k_norm", &[PlusOne]),
    name("blk.post_attention_norm", "post_attention_layernorm", &[PlusOne]),
    name("blk.ffn_norm", "pre_feedforward_layernorm", &[PlusOne]),
    name("blk.post_ffw_norm", "post_feedforward_layernorm", &[PlusOne]),
];

const KEYS: &[Key] = &[
    Count("embedding_length", "hidden_size"),
    Count("feed_forward_length", "intermediate_size"),
    Count("attention.head_count", "num_attention_heads"),
    Count("attention.head_count_kv", "num_key_value_heads"),
    Count("attention.key_length", "head_dim"),
    Count("attention.value_length", "head_dim"),
    Count("attention.sliding_window", "sliding_window"),
    Number("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    Number("rope.freq_base", "rope_theta"),
    Count("rope.dimension_count", "rotary_dim"),
    Text("rope.scaling.type", "rope_scaling/rope_type"),
    Number("rope.scaling.factor", "rope_scaling/factor"),
    Count("rope.scaling.original_context_length", "rope_scaling/original_max_position_embeddings"),
    Number("rope.scaling.yarn_beta_fast", "rope_scaling/beta_fast"),
    Number("rope.scaling.yarn_beta_slow", "rope_scaling/beta_slow"),
];

const EXPERT_KEYS: &[Key] =
    &[Count("expert_count", "num_local_experts"), Count("expert_used_count", "num_experts_per_tok")];

const GEMMA_KEYS: &[Key] = &[
    Count("attention.sliding_window_pattern", "sliding_window_pattern"),
    Number("rope.freq_base_swa", "rope_local_base_freq"),
    Number("attn_logit_softcapping", "attn_logit_softcapping"),
    Number("final_logit_softcapping", "final_logit_softcapping"),
];

/// `slides` says whether the family has a window, unless its configs say so themselves.
fn settle(config: &mut Json, slides: Option<bool>) -> Result<()> {
    let heads: usize = config.require("num_attention_heads")?;
    config.set("num_key_value_heads", config.or("num_key_value_heads", heads)?);
    let size =
        config.or("head_dim", config.require::<usize>("hidden_size")?.checked_div(heads).unwrap_or(0))?;
    config.set("head_dim", size);
    alias(config, "num_local_experts", "num_experts")?;
    if !slides.map_or_else(|| config.or("use_sliding_window", false), Ok)? {
        config.set("sliding_window", Value::Null);
    }
    refuse(config, "use_bidirectional_attention")?;
    ensure!(config.or("is_causal", true)?, Unsupported, "`is_causal` is false, which is not supported");
    rope::settle(config, size)
}

/// Only the model with `largest` layers scales its queries by its width, and not by its heads' size.
fn settle_gemma(config: &mut Json, largest: usize) -> Result<()> {
    settle(config, Some(true))?;
    alias(config, "hidden_act", "hidden_activation")?;
    let [width, heads, size, layers] =
        ["hidden_size", "num_attention_heads", "head_dim", "num_hidden_layers"]
            .map(|key| config.require::<usize>(key));
    let usual = if layers? == largest { width? as f64 / heads? as f64 } else { size? as f64 };
    config.set("query_pre_attn_scalar", config.or("query_pre_attn_scalar", usual)?);
    if let Some(types) = config.get::<Vec<String>>("layer_types")? {
        let local = types.iter().take_while(|kind| *kind == "sliding_attention").count();
        config.set("sliding_window_pattern", local + 1);
    }
    Ok(())
}

fn window(config: &Json, layer: usize) -> Result<Option<usize>> {
    let slides = match (config.get::<Vec<String>>("layer_types")?, config.get("sliding_window_pattern")?) {
        (Some(types), _) => match types.get(layer).map(String::as_str) {
            Some("sliding_attention") => true,
            Some("full_attention") => false,
            Some(other) => {
                return Err(Error::Unsupported(format!("the layer type `{other}` is not supported")));
            }
            None => return Err(Error::Format(format!("`layer_types` has no entry for layer {layer}"))),
        },
        (None, Some(period)) => !(layer + 1).is_multiple_of(period),
        (None, None) => {
            layer >= config.or("max_window_layers", 0)?
                || config.get::<usize>("moe_intermediate_size")?.is_some()
        }
    };
    Ok(config.get("sliding_window")?.filter(|_| slides))
}

fn attention(config: &Json, quirks: Quirks, norm: &RmsNorm, layer: usize) -> Result<Attention> {
    let bias = config.or("attention_bias", false)?;
    let mut attention = Attention::new(config.require("num_attention_heads")?)
        .key_heads(config.require("num_key_value_heads")?)
        .head_size(config.require("head_dim")?)
        .bias(bias || quirks.input_biases)
        .output_bias(bias && !quirks.input_biases)
        .rope(rope::of(config)?);
    if quirks.head_norms {
        attention = attention.query_norm(norm.clone()).key_norm(norm.clone());
    }
    if let Some(steps) = window(config, layer)? {
        attention = attention.window(steps);
        if let Some(base) = config.get("rope_local_base_freq")? {
            attention = attention.rope(Rope::new(base).partial(config.require("rotary_dim")?));
        }
    }
    if quirks.is_gemma {
        attention = attention.scale(config.require::<f32>("query_pre_attn_scalar")?.sqrt().recip());
        attention = config.get("attn_logit_softcapping")?.into_iter().fold(attention, Attention::soft_cap);
    }
    Ok(attention)
}

fn feed_forward(config: &Json, quirks: Quirks, layer: usize) -> Result<Block> {
    let activation = activation(config, "hidden_act")?;
    let experts = |inner: &str| -> Result<Experts> {
        let (count, chosen) = (config.require("num_local_experts")?, config.require("num_experts_per_tok")?);
        let experts = Experts::new(count, chosen, config.require(inner)?);
        Ok(experts.normalized(config.require("norm_topk_prob")?).activation(activation))
    };
    let is_sparse = (layer + 1).is_multiple_of(config.or("decoder_sparse_step", 1)?)
        && !config.or::<Vec<usize>>("mlp_only_layers", Vec::new())?.contains(&layer);
    Ok(match quirks.experts {
        Mixture::Mixtral => experts("intermediate_size")?
            .rename("gate_proj", "w1")
            .rename("down_proj", "w2")
            .rename("up_proj", "w3")
            .into(),
        Mixture::Qwen if is_sparse => experts("moe_intermediate_size")?.into(),
        _ => FeedForward::gated(config.require("intermediate_size")?)
            .activation(activation)
            .bias(config.or("mlp_bias", false)?)
            .into(),
    })
}

fn describe(config: &Json, parts: &Parts<'_>, quirks: Quirks) -> Result<NetworkBuilder> {
    let (vocabulary, width): (_, usize) = (config.require("vocab_size")?, config.require("hidden_size")?);
    let (mut embedding, mut norm) =
        (Embedding::new(vocabulary, width), RmsNorm::new().epsilon(config.require("rms_norm_eps")?));
    if quirks.is_gemma {
        (embedding, norm) = (embedding.scale((width as f32).sqrt()), norm.offset(1.0));
    }
    let mut network = Network::token_builder().layer(embedding.named(parts.embedding()));
    for (layer, name) in parts.layers() {
        let decoder =
            Decoder::builder(attention(config, quirks, &norm, layer)?, feed_forward(config, quirks, layer)?)
                .norm(norm.clone())
                .norms_after(quirks.is_gemma)
                .rename(
                    "mlp",
                    if let Mixture::Mixtral = quirks.experts { "block_sparse_moe" } else { "mlp" },
                );
        network = network.layer(decoder.named(name));
    }
    network = network.layer(norm.named(parts.name("norm"))).layer(parts.head(vocabulary));
    Ok(match config.get("final_logit_softcapping")?.filter(|_| quirks.is_gemma) {
        Some(cap) => network.layer(SoftCap::new(cap).named("soft_cap")),
        None => network,
    })
}
