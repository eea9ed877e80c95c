//! What the configs beside a folder's tokenizer say about it.
//!
//! The special tokens, the ids that end a text and the chat template are spread over up to six files, each of which
//! may be absent. They are gathered here, both for generating text and for writing a GGUF's vocabulary.

use std::collections::BTreeMap;

use neurula_tensor::{Context, Result};
use serde_json::Value;

use super::{added_tokens::AddedToken, generation::GenerationRules};
use crate::files::{Checkpoint, Json, checkpoint::CONFIG};

#[derive(Default)]
pub struct TokenSettings {
    /// The text of `bos_token` and its like.
    pub special: BTreeMap<String, String>,
    /// The ids that the configs say end a text.
    pub ends: Vec<u32>,
    pub template: Option<String>,
    pub added: Vec<AddedToken>,
    /// Whether the text of a special token is encoded like any other.
    pub splits_special_tokens: bool,
    pub rules: GenerationRules,
}

impl TokenSettings {
    pub fn of(model: &Checkpoint) -> Result<Self> {
        let mut settings =
            Self { added: AddedToken::all(model)?, rules: GenerationRules::of(model)?, ..Self::default() };
        for name in ["special_tokens_map.json", "tokenizer_config.json"] {
            let Some(asset) = model.file(name)? else { continue };
            let config = Json::read(&asset)?;
            let value = |key: &str| config.or(key, Value::Null).in_file(&asset.path);
            for key in ["bos_token", "eos_token", "unk_token", "pad_token"] {
                // It is a string, or an object with the string as its `content`.
                let token = value(key)?;
                let text = token.as_str().or(token["content"].as_str());
                settings.special.extend(text.map(|text| (key.to_owned(), text.to_owned())));
            }
            settings.splits_special_tokens = value("split_special_tokens")? == true;
            // It is a string, or a list of named ones.
            let template = value("chat_template")?;
            let usual =
                template.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
            settings.template =
                usual.map_or(&template, |entry| &entry["template"]).as_str().map(String::from);
        }
        if let Some(asset) = model.file("chat_template.jinja")? {
            settings.template = Some(asset.text()?);
        }
        for name in ["generation_config.json", CONFIG] {
            let Some(asset) = model.file(name)? else { continue };
            let config = Json::read(&asset)?;
            let one = config.get("eos_token_id").map(Vec::from_iter);
            for id in one.or_else(|_| config.require("eos_token_id")).in_file(asset.path)? {
                if !settings.ends.contains(&id) {
                    settings.ends.push(id);
                }
            }
        }
        Ok(settings)
    }
}
