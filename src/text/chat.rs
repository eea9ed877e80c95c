//! The Jinja template that turns a conversation into a prompt.

use std::{collections::BTreeMap, path::PathBuf};

use minijinja::{Environment, ErrorKind, context};
use neurula_tensor::Context;

use crate::{
    Checkpoint, Error, Result,
    files::{Json, read_text},
};

pub struct Template {
    path: PathBuf,
    text: String,
    special_tokens: BTreeMap<&'static str, String>,
}

impl Template {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let config_path = checkpoint.file("tokenizer_config.json")?;
        let config = config_path.as_deref().map(Json::read).transpose()?.unwrap_or_default();
        let in_config = config_path.zip(config.get::<String>("chat_template").ok().flatten());
        let (path, text) = match in_config {
            Some(found) => found,
            None => {
                let missing = || Error::Missing("it has no chat template".into());
                let path = checkpoint
                    .file("chat_template.jinja")?
                    .ok_or_else(missing)
                    .in_file(checkpoint.source())?;
                (path.clone(), read_text(&path)?)
            }
        };
        // A special token is a string, or an object with the string as its `content`.
        let token = |key| config.get(key).or_else(|_| config.require::<Json>(key)?.get("content"));
        let mut special_tokens = BTreeMap::new();
        for key in ["bos_token", "eos_token", "unk_token", "pad_token"] {
            special_tokens.extend(token(key).in_file(&path)?.map(|token| (key, token)));
        }
        Ok(Self { path, text, special_tokens })
    }

    pub fn render(&self, message: &str) -> Result<String> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |cause: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, cause))
        });
        let messages = [context! { role => "user", content => message }];
        let values = context! { messages, add_generation_prompt => true, ..minijinja::Value::from(self.special_tokens.clone()) };
        let rendered = environment.render_str(&self.text, values);
        rendered
            .map_err(|error| Error::Format(format!("the chat template failed: {error}")))
            .in_file(&self.path)
    }
}
