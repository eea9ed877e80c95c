//! From text to token ids and back, for each kind of tokenizer.
//!
//! The `tokenizers` crate runs a tokenizer.json, and also a GGUF's byte-level BPE, which is rewritten as one. A GGUF's
//! SentencePiece goes to `pieces.rs`. Decoding is incremental, and holds text back while a token ends inside a
//! character.

use std::collections::HashSet;

use neurula_tensor::ensure;
use serde_json::{Map, Value, json};

use super::pieces::Pieces;
use crate::{
    Error, Result,
    files::{Pretokenizer, TokenSettings, Vocabulary, tokenizer::vocabulary::kind},
};

pub enum Engine {
    /// Anything that a tokenizer.json can describe.
    Json(Box<tokenizers::Tokenizer>),
    Pieces(Pieces),
}

/// Takes one id after another, and gives the text as soon as it is whole characters. `None` gets what is left.
pub type Decoder<'a> = Box<dyn FnMut(Option<u32>) -> Result<Option<String>> + 'a>;

impl Engine {
    pub fn of_json(text: &str, settings: &TokenSettings) -> Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = text.parse().map_err(failure)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(failure)?;
        let mut known: HashSet<_> =
            tokenizer.get_added_tokens_decoder().into_values().map(|token| token.content).collect();
        let added =
            settings.added.iter().filter(|token| known.insert(token.content.clone()) || !token.defers).map(
                |token| {
                    let added = tokenizers::AddedToken::from(&token.content, token.special)
                        .normalized(token.is_normalized());
                    added.lstrip(token.lstrip).rstrip(token.rstrip).single_word(token.single_word)
                },
            );
        tokenizer.add_tokens(Vec::from_iter(added)).map_err(failure)?;
        tokenizer.set_encode_special_tokens(settings.splits_special_tokens);
        Ok(Self::Json(Box::new(tokenizer)))
    }

    /// Also says whether a text starts with `bos`, unless the vocabulary says so itself.
    pub fn of_vocabulary(vocabulary: &Vocabulary) -> Result<(Self, bool)> {
        let Vocabulary { model, tokens, kinds, merges, .. } = vocabulary;
        ensure!(
            kinds.len() == tokens.len(),
            Format,
            "it has {} token types for {} tokens",
            kinds.len(),
            tokens.len()
        );
        if model == "llama" {
            return Ok((Self::Pieces(Pieces::new(vocabulary)?), true));
        }
        ensure!(
            model == "gpt2",
            Unsupported,
            "the tokenizer `{model}` is not supported, only `gpt2` and `llama`"
        );
        let pretokenizer = Pretokenizer::named(vocabulary.pre.as_deref())?;
        let added = tokens
            .iter()
            .zip(kinds)
            .enumerate()
            .filter(|(_, (_, kind))| matches!(**kind, kind::CONTROL | kind::ADDED));
        let added = added.map(|(id, (token, &kind))| {
            json!({
                "id": id, "content": token, "special": kind == kind::CONTROL,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        // A token that only pads the list has no text.
        let used = tokens.iter().enumerate().filter(|&(id, _)| kinds[id] != kind::UNUSED);
        let ids: Map<_, _> = used.map(|(id, token)| (token.clone(), id.into())).collect();
        let steps = pretokenizer.steps();
        let description = json!({
            "added_tokens": added.collect::<Value>(),
            "normalizer": pretokenizer.composes.then(|| json!({ "type": "NFC" })),
            "decoder": steps.last(),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
            "model": { "type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": pretokenizer.prefers_words },
        });
        Ok((Self::of_json(&description.to_string(), &TokenSettings::default())?, pretokenizer.prefers_words))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Json(tokenizer) => tokenizer.token_to_id(token),
            Self::Pieces(pieces) => pieces.id(token),
        }
    }

    /// If `framed`, a tokenizer.json adds the special tokens that it names.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Vec<u32>> {
        match self {
            Self::Json(tokenizer) => Ok(tokenizer.encode(text, framed).map_err(failure)?.get_ids().to_vec()),
            Self::Pieces(pieces) => pieces.encode(text),
        }
    }

    /// For what follows `prompt`, on which a token's text can depend.
    pub fn decoder(&self, prompt: &[u32]) -> Result<Decoder<'_>> {
        Ok(match self {
            Self::Json(tokenizer) => {
                // The tokens that were shown last come first, as context.
                let decode = |ids: &[u32]| tokenizer.decode(ids, true).map_err(failure);
                let (mut ids, mut context, mut shown) = (prompt.to_vec(), prompt.len(), decode(prompt)?);
                Box::new(move |id| {
                    ids.extend(id);
                    // A broken byte spoils the bytes before it too, which have been shown whole.
                    let new = decode(&ids)?
                        .strip_prefix(&shown)
                        .map_or_else(|| decode(&ids[context..]), |new| Ok(new.into()))?;
                    if new.is_empty() || (id.is_some() && new.ends_with(char::REPLACEMENT_CHARACTER)) {
                        return Ok(None);
                    }
                    ids.drain(..context);
                    (context, shown) = (ids.len(), decode(&ids)?);
                    Ok(Some(new))
                })
            }
            Self::Pieces(pieces) => {
                let mut pending = Vec::new();
                Box::new(move |id| {
                    pending.extend(id.into_iter().flat_map(|id| pieces.bytes(id)));
                    let is_whole =
                        str::from_utf8(&pending).err().is_none_or(|error| error.error_len().is_some());
                    let is_due = !pending.is_empty() && (is_whole || id.is_none());
                    Ok(is_due.then(|| String::from_utf8_lossy(&std::mem::take(&mut pending)).into_owned()))
                })
            }
        })
    }
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Format(format!("the tokenizer failed: {error}"))
}
