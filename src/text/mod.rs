//! Generating text with a language model.

mod chat;
mod sampling;

use ndarray::{ArrayView2, s};
use neurula_tensor::{Context, ensure};

pub use self::sampling::Sampling;
use crate::{
    Checkpoint, Error, Model, Result,
    files::{Json, read_text},
};

/// A long prompt is fed in pieces of this many tokens, which bounds the memory for its logits.
const PROMPT_PIECE: usize = 256;

/// A Hugging Face model's tokenizer, with its end tokens and its chat template.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    ends: Vec<u32>,
    /// An error here matters only to a chat.
    template: Result<chat::Template>,
}

impl Tokenizer {
    /// Reads tokenizer.json, and the configs beside it.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let missing = || {
            Error::Missing(
                "tokenizer.json is missing; text needs a Hugging Face folder or hub id that has one".into(),
            )
        };
        let path = checkpoint.file("tokenizer.json")?.ok_or_else(missing).in_file(checkpoint.source())?;
        let mut inner: tokenizers::Tokenizer = read_text(&path)?.parse().map_err(failure).in_file(&path)?;
        inner.with_padding(None).with_truncation(None).map_err(failure)?;
        Ok(Self { inner, ends: end_tokens(checkpoint)?, template: chat::Template::of(checkpoint) })
    }

    /// The ids of `text`, with whatever special tokens the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode(text, true).map_err(failure)?.get_ids().to_vec())
    }

    /// The ids of a conversation in which the user has said `message` and the assistant is about to answer.
    pub fn encode_chat(&self, message: &str) -> Result<Vec<u32>> {
        let text = self.template.as_ref().map_err(Clone::clone)?.render(message)?;
        Ok(self.inner.encode(text, false).map_err(failure)?.get_ids().to_vec())
    }

    /// Continues `prompt`, and returns the new ids, with the end token if one came. `on_text` gets the text
    /// as it is made, and can stop it with an error.
    pub fn generate(
        &self,
        model: &mut Model,
        prompt: &[u32],
        sampling: &Sampling,
        mut on_text: impl FnMut(&str) -> Result<()>,
    ) -> Result<Vec<u32>> {
        ensure!(!prompt.is_empty(), Invalid, "the prompt is empty");
        sampling.check()?;
        // A token's text can depend on those before it, so the decoder sees the prompt too.
        let mut decoder = self.inner.decode_stream(true);
        prompt.iter().try_for_each(|&id| decoder.step(id).map(drop)).map_err(failure)?;

        model.reset();
        let mut generated = Vec::new();
        while generated.len() < sampling.max_tokens {
            let mut logits = Vec::new();
            for piece in generated.last().map_or(prompt, std::slice::from_ref).chunks(PROMPT_PIECE) {
                let ids = ArrayView2::from_shape((1, piece.len()), piece).expect("the shape is the slice's");
                logits = model.feed(ids)?.slice(s![0, -1, ..]).to_vec();
            }
            let id = sampling.choose(&logits, generated.len())?;
            generated.push(id);
            if self.ends.contains(&id) {
                break;
            }
            if let Some(text) = decoder.step(id).map_err(failure)? {
                on_text(&text)?;
            }
        }
        Ok(generated)
    }
}

fn end_tokens(checkpoint: &Checkpoint) -> Result<Vec<u32>> {
    for name in ["generation_config.json", "config.json"] {
        let Some(path) = checkpoint.file(name)? else { continue };
        let config = Json::read(&path)?;
        let ends = config
            .get("eos_token_id")
            .map(|one| one.map(|id| vec![id]))
            .or_else(|_| config.get("eos_token_id"));
        if let Some(ends) = ends.in_file(path)? {
            return Ok(ends);
        }
    }
    Ok(Vec::new())
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Format(format!("the tokenizer failed: {error}"))
}
