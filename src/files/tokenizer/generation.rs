//! What a model's generation_config.json does to the logits before a token is chosen.
//!
//! A rule there is part of the model, as transformers runs it. We apply the common ones and refuse the others. How a token
//! is then drawn is the caller's choice, so the file's temperature, top-k and top-p are left aside.

use neurula_tensor::{Context, Result};
use serde_json::{Value, json};

use super::vocabulary::Penalty;
use crate::files::{Checkpoint, Json, checkpoint::CONFIG};

#[derive(Clone, Default)]
pub struct GenerationRules {
    pub penalty: Option<Penalty>,
    /// No run of this many tokens may come twice, unless it is 0.
    no_repeat_ngram_size: usize,
    suppress_tokens: Vec<u32>,
    /// The same for the first token alone.
    begin_suppress_tokens: Vec<u32>,
    /// The key of a rule that we lack, if one is set.
    pub unsupported: Option<&'static str>,
}

impl GenerationRules {
    #[cfg(feature = "text")]
    pub fn with_penalty(penalty: Option<Penalty>) -> Self {
        Self { penalty, ..Self::default() }
    }

    /// Older models have the rules in their config.
    pub fn of(model: &Checkpoint) -> Result<Self> {
        let asset = model
            .file("generation_config.json")?
            .map_or_else(|| model.file(CONFIG), |asset| Ok(Some(asset)))?;
        asset.map_or(Ok(Self::default()), |asset| Self::read(&Json::read(&asset)?).in_file(&asset.path))
    }

    fn read(config: &Json) -> Result<Self> {
        // Each key, and the value with which it changes nothing, besides an empty list.
        let others = [
            ("num_beams", json!(1.0)),
            ("guidance_scale", json!(1.0)),
            ("encoder_repetition_penalty", json!(1.0)),
            ("encoder_no_repeat_ngram_size", json!(0.0)),
            ("min_length", json!(0.0)),
            ("min_new_tokens", json!(0.0)),
            ("penalty_alpha", json!(0.0)),
        ];
        let lists = [
            "bad_words_ids",
            "dola_layers",
            "exponential_decay_length_penalty",
            "force_words_ids",
            "forced_bos_token_id",
            "forced_eos_token_id",
            "sequence_bias",
            "stop_strings",
            "watermarking_config",
        ];
        let mut unsupported = None;
        for (key, idle) in others.into_iter().chain(lists.map(|key| (key, json!([])))) {
            let value = config.get::<Value>(key)?.map(|value| value.as_f64().map_or(value, Value::from));
            unsupported = unsupported.or(value.filter(|value| *value != idle).map(|_| key));
        }
        let factor: f32 = config.or("repetition_penalty", 1.0)?;
        neurula_tensor::ensure!(factor > 0.0, Invalid, "`repetition_penalty` must be over 0, not {factor}");
        Ok(Self {
            penalty: (factor != 1.0).then_some(Penalty { factor, window: None }),
            no_repeat_ngram_size: config.or("no_repeat_ngram_size", 0)?,
            suppress_tokens: config.or("suppress_tokens", Vec::new())?,
            begin_suppress_tokens: config.or("begin_suppress_tokens", Vec::new())?,
            unsupported,
        })
    }

    /// The key of a rule besides the penalty, if one is set.
    pub fn other_key(&self) -> Option<&'static str> {
        (self.unsupported)
            .or((self.no_repeat_ngram_size > 0).then_some("no_repeat_ngram_size"))
            .or((!self.suppress_tokens.is_empty()).then_some("suppress_tokens"))
            .or((!self.begin_suppress_tokens.is_empty()).then_some("begin_suppress_tokens"))
    }

    /// Changes the `logits` of the token after `text`. `is_first` says that all of that is the prompt.
    #[cfg(feature = "text")]
    pub fn apply(&self, logits: &mut [f32], text: &[u32], is_first: bool) {
        if let Some(Penalty { factor, window }) = self.penalty {
            let recent = &text[text.len().saturating_sub(window.unwrap_or(usize::MAX))..];
            for id in std::collections::BTreeSet::from_iter(recent) {
                logits
                    .get_mut(*id as usize)
                    .into_iter()
                    .for_each(|logit| *logit = if *logit < 0.0 { *logit * factor } else { *logit / factor });
            }
        }
        let runs = text.windows(self.no_repeat_ngram_size.max(1)).filter(|_| self.no_repeat_ngram_size > 0);
        let repeats = runs
            .filter_map(|run| run.split_last().filter(|(_, start)| text.ends_with(start)))
            .map(|(last, _)| last);
        for id in
            repeats.chain(&self.suppress_tokens).chain(self.begin_suppress_tokens.iter().filter(|_| is_first))
        {
            logits.get_mut(*id as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
        }
    }
}
