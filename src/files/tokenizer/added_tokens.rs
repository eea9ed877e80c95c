//! The tokens that a folder's configs add to its tokenizer.json.
//!
//! transformers puts them on top of that file's own: first those listed with their ids, which also change the properties
//! of tokens that are there, and then the special ones that are still missing.

use std::collections::BTreeMap;

use neurula_tensor::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::files::{Checkpoint, Json};

/// The keys that name special tokens.
const NAMED: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const LISTED: [&str; 2] = ["additional_special_tokens", "extra_special_tokens"];

/// A token that is found in a text before anything merges.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AddedToken {
    pub content: String,
    pub special: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
    normalized: Option<bool>,
    /// Whether it gives way to an added token with the same text.
    #[serde(skip)]
    pub defers: bool,
}

impl AddedToken {
    /// Whether it is looked for in the normalised text.
    pub fn is_normalized(&self) -> bool {
        self.normalized.unwrap_or(!self.special)
    }

    /// It is a string, or an object with the string as its `content`.
    fn special(token: &Value) -> Option<Self> {
        let plain = token.as_str().map(|text| Self { content: text.into(), ..Self::default() });
        let token =
            plain.or_else(|| Self::deserialize(token).ok()).filter(|token| !token.content.is_empty())?;
        Some(Self { special: true, defers: true, ..token })
    }

    /// Those of `model`, in the order in which they are added.
    pub fn all(model: &Checkpoint) -> Result<Vec<Self>> {
        let read = |name| Json::or_empty(model.file(name)?);
        let mut config = read("tokenizer_config.json")?;
        let listed: Option<BTreeMap<u32, Self>> =
            config.get("added_tokens_decoder").in_file(model.source())?;
        if listed.is_none() {
            config = config.overlaid(&read("special_tokens_map.json")?);
        }
        let (config, mut specials) = (Value::from(config), Vec::new());
        specials.extend(NAMED.iter().filter_map(|key| Self::special(&config[key])));
        for list in LISTED.map(|key| &config[key]) {
            let items = list
                .as_array()
                .into_iter()
                .flatten()
                .chain(list.as_object().into_iter().flat_map(|map| map.values()));
            specials.extend(items.filter_map(Self::special));
        }
        let mut listed = match listed {
            Some(listed) => listed,
            None => {
                let older = Value::from(read("added_tokens.json")?);
                let entry = |(text, id): (&String, &Value)| {
                    let special = specials.iter().any(|token| token.content == *text);
                    Some((
                        id.as_u64()? as u32,
                        Self { content: text.clone(), special, defers: true, ..Self::default() },
                    ))
                };
                older.as_object().into_iter().flatten().filter_map(entry).collect()
            }
        };
        for token in listed.values_mut() {
            token.normalized = Some(token.is_normalized());
            token.special |= NAMED
                .iter()
                .filter_map(|key| Self::special(&config[key]))
                .any(|named| named.content == token.content);
        }
        Ok(listed.into_values().chain(specials).collect())
    }
}
