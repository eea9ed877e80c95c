//! SentencePiece's BPE: neighbouring pieces merge while they make a token, the best-scored first.
//!
//! It serves GGUF vocabularies of the kind `llama`, which give scores and no list of merges. Control and added tokens
//! are matched whole before anything merges. A character that has no token falls back to the tokens of its bytes, or
//! else to the unknown token.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use neurula_tensor::ensure;

use crate::{
    Error, Result,
    files::{
        Vocabulary,
        tokenizer::vocabulary::{byte_of, kind},
    },
};

const SPACE: &str = "\u{2581}";

pub struct Pieces {
    ids: HashMap<String, u32>,
    /// By id: a higher rank merges first.
    ranks: Vec<i32>,
    /// By id: the bytes that it shows.
    texts: Vec<Vec<u8>>,
    /// The tokens that are found in a text before anything merges, by their first byte and the longest first.
    whole: HashMap<u8, Vec<(String, u32)>>,
    unknown: Option<u32>,
    has_prefix: bool,
}

impl Pieces {
    pub fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let Vocabulary { tokens, kinds, scores, flags, .. } = vocabulary;
        ensure!(
            scores.is_empty() || scores.len() == tokens.len(),
            Format,
            "it has {} scores for {} tokens",
            scores.len(),
            tokens.len()
        );
        let squeezes = flags.get("remove_extra_whitespaces") == Some(&true);
        ensure!(!squeezes, Unsupported, "`remove_extra_whitespaces` is not supported");
        let (mut texts, mut whole) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for ((id, token), &kind) in (0..).zip(tokens).zip(kinds) {
            texts.push(match kind {
                kind::BYTE => Vec::from_iter(byte_of(token)),
                kind::NORMAL | kind::ADDED => token.replace(SPACE, " ").into_bytes(),
                _ => Vec::new(),
            });
            if let (kind::CONTROL | kind::ADDED | kind::UNKNOWN, Some(&first)) =
                (kind, token.as_bytes().first())
            {
                whole.entry(first).or_default().push((token.clone(), id));
            }
        }
        whole.values_mut().for_each(|tokens| tokens.sort_by_key(|(token, _)| Reverse(token.len())));
        // These integers are in the order of the scores.
        let rank = |score: &f32| {
            if *score < 0.0 { -(score.abs().to_bits() as i32) } else { score.abs().to_bits() as i32 }
        };
        let unknown = kinds.iter().position(|&kind| kind == kind::UNKNOWN).map(|id| id as u32);
        Ok(Self {
            ids: tokens.iter().cloned().zip(0..).collect(),
            ranks: (0..tokens.len()).map(|id| scores.get(id).map_or(0, rank)).collect(),
            texts,
            whole,
            unknown: vocabulary.ids.get("unknown").copied().or(unknown),
            has_prefix: flags.get("add_space_prefix").copied().unwrap_or(true),
        })
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.ids.get(token).copied()
    }

    pub fn bytes(&self, id: u32) -> &[u8] {
        self.texts.get(id as usize).map_or(&[], Vec::as_slice)
    }

    pub fn encode(&self, mut text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        while !text.is_empty() {
            let found = text.char_indices().find_map(|(at, _)| {
                let tokens = self.whole.get(&text.as_bytes()[at])?;
                tokens
                    .iter()
                    .find(|(token, _)| text[at..].starts_with(token))
                    .map(|(token, id)| (at, token.len(), *id))
            });
            let (end, length) = found.map_or((text.len(), 0), |(at, length, _)| (at, length));
            if end > 0 {
                let prefix = if self.has_prefix { SPACE } else { "" };
                self.merge(&[prefix, &text[..end].replace(' ', SPACE)].concat(), &mut ids)?;
            }
            ids.extend(found.map(|(.., id)| id));
            text = &text[end + length..];
        }
        Ok(ids)
    }

    fn merge(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        // By the byte at which a piece starts: where it ends, and where the piece before it starts.
        let (mut ends, mut before) = (vec![0; text.len()], vec![None; text.len() + 1]);
        for (start, character) in text.char_indices() {
            ends[start] = start + character.len_utf8();
            before[ends[start]] = Some(start);
        }
        let candidate = |ends: &[usize], start: usize| {
            let end = *ends.get(ends[start])?;
            Some((self.ranks[self.id(&text[start..end])? as usize], Reverse(start), end))
        };
        let mut queue: BinaryHeap<_> =
            text.char_indices().filter_map(|(start, _)| candidate(&ends, start)).collect();
        while let Some((_, Reverse(start), end)) = queue.pop() {
            let middle = ends[start];
            // One of the two may have merged with another since.
            if middle != 0 && ends.get(middle) == Some(&end) {
                (ends[start], ends[middle], before[end]) = (end, 0, Some(start));
                queue.extend(
                    before[start].into_iter().chain([start]).filter_map(|start| candidate(&ends, start)),
                );
            }
        }
        let mut start = 0;
        while let Some(&end) = ends.get(start) {
            let piece = &text[start..end];
            let bytes = || piece.bytes().map(|byte| self.id(&format!("<0x{byte:02X}>"))).collect();
            let tokens = self.id(piece).map(|id| vec![id]).or_else(bytes).or(self.unknown.map(|id| vec![id]));
            ids.extend(
                tokens.ok_or_else(|| Error::Invalid(format!("the tokenizer has no token for {piece:?}")))?,
            );
            start = end;
        }
        Ok(())
    }
}
