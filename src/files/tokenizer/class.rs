//! What a `tokenizer_class` changes in a folder's tokenizer.json.
//!
//! For some classes transformers takes only the vocabulary from that file, and decides from tokenizer_config.json where a
//! space is put before a text.

use neurula_tensor::{Context, Result};
use serde_json::{Value, json};

use crate::files::{Checkpoint, Json, checkpoint::CONFIG};

#[derive(Clone, Copy)]
pub enum SpaceRule {
    /// SentencePiece's, with this `prepend_scheme`.
    Metaspace(&'static str),
    /// Byte-level BPE puts one before each text.
    ByteLevel,
}

impl SpaceRule {
    /// That of `model`, unless its tokenizer.json holds as it is.
    pub fn of(model: &Checkpoint) -> Result<Option<Self>> {
        let read = |name| Json::or_empty(model.file(name)?);
        let (config, family) =
            (read("tokenizer_config.json")?, read(CONFIG)?.or("model_type", String::new())?);
        let rule = || -> Result<_> {
            let (class, prefix) =
                (config.or("tokenizer_class", String::new())?, config.get("add_prefix_space")?);
            Ok(match class.trim_end_matches("Fast") {
                _ if ["mistral", "mixtral"].contains(&&*family) => None,
                "LlamaTokenizer" if prefix == Some(false) => Some(Self::Metaspace("never")),
                "LlamaTokenizer" if config.or("legacy", false)? => Some(Self::Metaspace("always")),
                "LlamaTokenizer" => Some(Self::Metaspace("first")),
                "GPT2Tokenizer" | "GPTNeoXTokenizer" | "Qwen2Tokenizer" if prefix == Some(true) => {
                    Some(Self::ByteLevel)
                }
                _ => None,
            })
        };
        rule().in_file(model.source())
    }

    /// Rewrites the steps of a `tokenizer`.json of its kind.
    pub fn apply(self, tokenizer: &mut Json) -> Result<()> {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Model {
            byte_fallback: bool,
        }
        match self {
            Self::Metaspace(scheme) if tokenizer.or("model", Model::default())?.byte_fallback => {
                tokenizer.remove("normalizer");
                let step = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false });
                tokenizer.set("pre_tokenizer", step);
            }
            Self::Metaspace(_) => {}
            Self::ByteLevel => {
                let mut steps = tokenizer.or("pre_tokenizer", Value::Null)?;
                let list =
                    if steps["type"] == "Sequence" { steps["pretokenizers"].as_array_mut() } else { None };
                match list.and_then(|list| list.last_mut()) {
                    Some(last) => add_prefix_space(last),
                    None => add_prefix_space(&mut steps),
                }
                tokenizer.set("pre_tokenizer", steps);
            }
        }
        Ok(())
    }
}

fn add_prefix_space(step: &mut Value) {
    if step["type"] == "ByteLevel" {
        step["add_prefix_space"] = true.into();
    }
}
