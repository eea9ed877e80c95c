//! From text to token ids and back, for each kind of tokenizer.
//!
//! The `tokenizers` crate runs a tokenizer.json, and also a GGUF's byte-level BPE, which is rewritten as one. A GGUF's
//! SentencePiece goes to `pieces.rs`. Decoding is incremental, and holds text back while a token ends inside a
//! character.

use neurula_tensor::ensure;
use serde_json::{Map, Value, json};

use super::pieces::Pieces;
use crate::{
    Error, Result,
    files::{Pretokenizer, Vocabulary, tokenizer::vocabulary::kind},
};

pub enum Engine {
    /// Anything that a tokenizer.json can describe.
    Json(Box<tokenizers::Tokenizer>),
    Pieces(Pieces),
}

/// Takes one id after another, and gives the text as soon as it is whole characters. `None` gets what is left.
pub type Decoder<'a> = Box<dyn FnMut(Option<u32>) -> Result<Option<String>> + 'a>;

impl Engine {
    pub fn of_json(text: &str) -> Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = text.parse().map_err(failure)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(failure)?;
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
        let ids: Map<_, _> =
            tokens.iter().enumerate().map(|(id, token)| (token.clone(), id.into())).collect();
        let steps = pretokenizer.steps();
        let description = json!({
            "added_tokens": added.collect::<Value>(),
            "normalizer": pretokenizer.composes.then(|| json!({ "type": "NFC" })),
            "decoder": steps.last(),
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
            "model": { "type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": pretokenizer.prefers_words },
        });
        Ok((Self::of_json(&description.to_string())?, pretokenizer.prefers_words))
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

    pub fn decoder(&self) -> Decoder<'_> {
        match self {
            Self::Json(tokenizer) => {
                // The tokens that were shown last come first, as context. Broken bytes can change how those
                // decode, so they are skipped by their number of characters.
                let (mut ids, mut context, mut shown) = (Vec::new(), 0, 0);
                let decode = |ids: &[u32]| tokenizer.decode(ids, true).map_err(failure);
                Box::new(move |id| {
                    ids.extend(id);
                    let new: String = decode(&ids)?.chars().skip(shown).collect();
                    if new.is_empty() || (id.is_some() && new.ends_with(char::REPLACEMENT_CHARACTER)) {
                        return Ok(None);
                    }
                    ids.drain(..context);
                    (context, shown) = (ids.len(), decode(&ids)?.chars().count());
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
        }
    }
}

fn failure(error: tokenizers::Error) -> Error {
    Error::Format(format!("the tokenizer failed: {error}"))
}
