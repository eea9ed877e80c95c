//! RoPE as configs spell it.
//!
//! Versions of transformers keep the base and the scaling under different keys. `settle` rewrites them all into one
//! form, from which `of` makes a `Rope` with no scaling, or with linear, Llama 3, YaRN or per-frequency scaling. The
//! frequencies themselves are computed by that type.

use neurula_tensor::ensure;
use serde_json::{Value, json};

use crate::{Error, Result, files::Json, layers::Rope};

/// transformers 5 keeps everything in `rope_parameters`, by kind of layer if they differ. Before that, the
/// bases stood by themselves and the rest in `rope_scaling`, whose `rope_type` was once called `type`.
pub fn settle(config: &mut Json, head_size: usize) -> Result<()> {
    let scaling = config.get::<Json>("rope_scaling")?.filter(|options| !options.is_empty());
    let mut options: Json = config.or("rope_parameters", Json::default())?;
    if let Some(local) = options.get::<Json>("sliding_attention")? {
        let kind = local.or("rope_type", "default".to_owned())?;
        ensure!(
            kind == "default",
            Unsupported,
            "the RoPE type `{kind}` is not supported in a sliding window"
        );
        config.set("rope_local_base_freq", local.or("rope_theta", config.or("rope_local_base_freq", 1e4)?)?);
        options = options.or("full_attention", Json::default())?.overlaid(&scaling.unwrap_or_default());
    } else if let Some(scaling) = scaling {
        options = scaling;
    }
    config.set("rope_theta", options.or("rope_theta", config.or("rope_theta", 1e4)?)?);
    let share: f64 = options.or("partial_rotary_factor", config.or("partial_rotary_factor", 1.0)?)?;
    config.set("rotary_dim", config.or("rotary_dim", head_size)?);
    let kind = options.or("rope_type", options.or("type", "default".to_owned())?)?;
    let is_scaled = !["default", "none"].contains(&&*kind);
    // In these families transformers ignores it with plain RoPE, and fails with any other.
    ensure!(
        share == 1.0 || !is_scaled,
        Unsupported,
        "`partial_rotary_factor` is {share}, which is not supported with RoPE of type `{kind}`"
    );
    if kind == "yarn" || kind == "llama3" {
        const CONTEXT: &str = "original_max_position_embeddings";
        let longest: usize = config.require("max_position_embeddings")?;
        let context = config.or(CONTEXT, options.or(CONTEXT, longest)?)?;
        options.set(CONTEXT, context);
        if kind == "yarn" {
            options.set("factor", options.or("factor", longest as f64 / context as f64)?);
        }
    }
    options.set("rope_type", kind);
    config.set("rope_scaling", if is_scaled { options.into() } else { Value::Null });
    config.set("rope_parameters", Value::Null);
    Ok(())
}

/// That of the layers without a window, in a settled config.
pub fn of(config: &Json) -> Result<Rope> {
    let rope = Rope::new(config.require("rope_theta")?).partial(config.require("rotary_dim")?);
    let Some(options) = config.get::<Json>("rope_scaling")? else { return Ok(rope) };
    let context = || options.require("original_max_position_embeddings");
    Ok(match options.require::<String>("rope_type")?.as_str() {
        "linear" => rope.linear(options.require("factor")?),
        "factors" => rope
            .factors(&options.require::<Vec<f64>>("factors")?)
            .amplitude(options.or("attention_factor", 1.0)?),
        "llama3" => rope.llama3(
            options.require("factor")?,
            options.require("low_freq_factor")?,
            options.require("high_freq_factor")?,
            context()?,
        ),
        "yarn" => {
            let (factor, turns) = (
                options.require::<f64>("factor")?,
                [options.or("beta_slow", 1.0)?, options.or("beta_fast", 32.0)?],
            );
            let growth = |scale: f64| 1.0 + scale * factor.max(1.0).ln() / 10.0;
            let amplitude = match (options.or("mscale", 0.0)?, options.or("mscale_all_dim", 0.0)?) {
                (0.0, _) | (_, 0.0) => growth(1.0),
                (own, all) => growth(own) / growth(all),
            };
            rope.yarn(factor, turns, context()?, options.or("truncate", true)?)
                .amplitude(options.or("attention_factor", amplitude as f32)?)
        }
        other => return Err(Error::Unsupported(format!("the RoPE type `{other}` is not supported"))),
    })
}

/// Whether a GGUF needs a divisor for each frequency to say what a settled config does. llama.cpp knows YaRN only with its
/// usual options.
pub fn needs_factors(config: &Json) -> Result<bool> {
    let Some(options) = config.get::<Json>("rope_scaling")? else { return Ok(false) };
    Ok(match options.require::<String>("rope_type")?.as_str() {
        "yarn" => {
            let (factor, context) =
                (options.require("factor")?, options.require("original_max_position_embeddings")?);
            let own = of(config)?;
            json!(own) != json!(own.clone().yarn(factor, [1.0, 32.0], context, true))
        }
        kind => kind == "llama3" || kind == "factors",
    })
}
