//! A tokenizer as a GGUF holds it.
//!
//! A `Vocabulary` lists the tokens by id with their kinds, and has merges for byte-level BPE or scores for
//! SentencePiece. This is only the data; `text` encodes and decodes with it.

mod from_folder;

use std::collections::BTreeMap;

use neurula_tensor::Result;
use serde::{Deserialize, Serialize};

use crate::files::{Entry, Metadata};

/// Where a safetensors file that was converted from a GGUF keeps it.
pub const FILE: &str = "vocabulary.json";
const PREFIX: &str = "tokenizer.ggml.";
const TEMPLATE: &str = "tokenizer.chat_template";
/// The roles of the tokens that end a text.
pub const ENDS: [&str; 3] = ["eos", "eot", "eom"];

/// The tokens that llama.cpp takes for control tokens that end a text, whatever a file says of them.
pub const END_TEXTS: [&str; 11] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<EOT>",
    "_<EOT>",
    "<｜end▁of▁sentence｜>",
];
/// The factor of a [`Penalty`], and its window: -1 for the whole text, and 64 unless it is given.
const PENALTY: [&str; 2] = ["general.sampling.penalty_repeat", "general.sampling.penalty_last_n"];

/// The kinds of token.
pub mod kind {
    pub const NORMAL: i32 = 1;
    pub const UNKNOWN: i32 = 2;
    pub const CONTROL: i32 = 3;
    pub const ADDED: i32 = 4;
    pub const UNUSED: i32 = 5;
    pub const BYTE: i32 = 6;
}

/// A penalty on the tokens that a text already has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Penalty {
    /// It divides a positive logit and multiplies a negative one.
    pub factor: f32,
    /// How many of the last tokens count, unless all do.
    pub window: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabulary {
    /// `gpt2` for byte-level BPE, and `llama` for SentencePiece.
    pub model: String,
    /// The name of a [`Pretokenizer`].
    pub pre: Option<String>,
    pub tokens: Vec<String>,
    pub kinds: Vec<i32>,
    pub scores: Vec<f32>,
    /// Two tokens with a space between them.
    pub merges: Vec<String>,
    /// By role, such as `bos`.
    pub ids: BTreeMap<String, u32>,
    /// Such as `add_bos_token`.
    pub flags: BTreeMap<String, bool>,
    pub template: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub penalty: Option<Penalty>,
}

impl Vocabulary {
    pub fn of_gguf(metadata: &Metadata) -> Result<Option<Self>> {
        let key = |name: &str| format!("{PREFIX}{name}");
        let model =
            metadata.get::<String>(&key("model"))?.filter(|model| !["none", "no_vocab"].contains(&&**model));
        let Some(model) = model else { return Ok(None) };
        let tokens: Vec<String> = metadata.require(&key("tokens"))?;
        // A score of minus infinity reads as none.
        let scores: Option<Vec<Option<f32>>> = metadata.get(&key("scores"))?;
        let window = metadata.get::<i64>(PENALTY[1])?.unwrap_or(64).try_into().ok();
        let mut vocabulary = Self {
            model,
            penalty: metadata
                .get(PENALTY[0])?
                .filter(|&factor| factor > 0.0 && factor != 1.0)
                .map(|factor| Penalty { factor, window }),
            pre: metadata.get(&key("pre"))?,
            kinds: metadata.get(&key("token_type"))?.unwrap_or_else(|| vec![kind::NORMAL; tokens.len()]),
            scores: scores.into_iter().flatten().map(|score| score.unwrap_or(f32::MIN)).collect(),
            merges: metadata.get(&key("merges"))?.unwrap_or_default(),
            template: metadata.get(TEMPLATE)?,
            tokens,
            ..Self::default()
        };
        for name in metadata.keys().filter_map(|key| key.strip_prefix(PREFIX)) {
            if let Some(role) = name.strip_suffix("_token_id") {
                let id = u32::try_from(metadata.require::<i64>(&key(name))?);
                vocabulary.ids.extend(id.ok().map(|id| (role.to_owned(), id)));
            } else if name.starts_with("add_") || name == "remove_extra_whitespaces" {
                vocabulary.flags.insert(name.to_owned(), metadata.require(&key(name))?);
            }
        }
        Ok(Some(vocabulary))
    }

    pub fn store(vocabulary: Option<&Self>, metadata: &mut Metadata) {
        let mut set = |name: &str, entry| metadata.set(format!("{PREFIX}{name}"), entry);
        let Some(Self { model, pre, tokens, kinds, scores, merges, ids, flags, template, penalty }) =
            vocabulary
        else {
            return set("model", Entry::Text("none".into()));
        };
        set("model", Entry::Text(model.clone()));
        pre.iter().for_each(|pre| set("pre", Entry::Text(pre.clone())));
        set("tokens", Entry::list(tokens, Entry::Text));
        set("token_type", Entry::list(kinds, Entry::I32));
        if !scores.is_empty() {
            set("scores", Entry::list(scores, Entry::F32));
        }
        if model == "gpt2" {
            set("merges", Entry::list(merges, Entry::Text));
        }
        ids.iter().for_each(|(role, &id)| set(&format!("{role}_token_id"), Entry::U32(id)));
        flags.iter().for_each(|(name, &flag)| set(name, Entry::Bool(flag)));
        template.iter().for_each(|text| metadata.set(TEMPLATE, Entry::Text(text.clone())));
        if let Some(Penalty { factor, window }) = *penalty {
            metadata.set(PENALTY[0], Entry::F32(factor));
            metadata.set(PENALTY[1], Entry::I32(window.map_or(-1, |window| window as i32)));
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn byte_of(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
