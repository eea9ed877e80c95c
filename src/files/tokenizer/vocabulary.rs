//! A tokenizer as a GGUF holds it, and how a folder's tokenizer.json becomes one.
//!
//! A `Vocabulary` lists the tokens by id with their kinds, and has merges for byte-level BPE or scores for
//! SentencePiece. Only a BPE tokenizer.json can be converted, and its list is padded or cut to the rows of the
//! embedding. This is only the data; `text` encodes and decodes with it.

use std::collections::{BTreeMap, HashMap};

use neurula_tensor::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{added_tokens::AddedToken, class::SpaceRule};
use crate::files::{Checkpoint, Entry, Json, Metadata, Pretokenizer, TokenSettings};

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

    /// The one that a converted file carries, if it does.
    pub fn carried(model: &Checkpoint) -> Result<Option<Self>> {
        let Some(asset) = model.file(FILE)?.filter(|_| model.is_converted()) else { return Ok(None) };
        let damaged = |error| Error::Format(format!("its vocabulary is damaged: {error}"));
        serde_json::from_slice(asset.bytes()).map_err(damaged).in_file(model.source())
    }

    /// A folder's tokenizer, with a token for each of the `size` rows of the embedding.
    pub fn of_folder(model: &Checkpoint, size: usize) -> Result<Option<Self>> {
        let Some(asset) = model.file("tokenizer.json")? else { return Self::carried(model) };
        let (mut json, settings) = (Json::read(&asset)?, TokenSettings::of(model)?);
        SpaceRule::of(model)?.map_or(Ok(()), |rule| rule.apply(&mut json)).in_file(&asset.path)?;
        if let Some(key) =
            settings.rules.other_key().or(settings.splits_special_tokens.then_some("split_special_tokens"))
        {
            return Err(unfit(format_args!("its `{key}`"))).in_file(model.source());
        }
        let mut vocabulary = Self::of_json(&json, &settings.added, size).in_file(&asset.path)?;
        let id = |text: &String| vocabulary.tokens.iter().position(|token| token == text).map(|id| id as u32);
        for (name, role) in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")] {
            let token = settings.special.get(&format!("{name}_token"));
            vocabulary.ids.extend(token.and_then(id).map(|id| (role.to_owned(), id)));
        }
        let first = vocabulary.ids.get("eos").copied();
        let mut ends = Vec::from_iter(
            first.into_iter().chain(settings.ends.iter().copied().filter(|&id| Some(id) != first)),
        );
        if ends.len() > ENDS.len() {
            let is_known = |id: u32| {
                vocabulary.tokens.get(id as usize).is_some_and(|token| END_TEXTS.contains(&&**token))
            };
            let usual = ends[0];
            ends.retain(|&id| id == usual || !is_known(id));
        }
        if ends.len() > ENDS.len() {
            return Err(unfit(format_args!("the {} end tokens {ends:?} of `eos_token_id`", ends.len())))
                .in_file(model.source());
        }
        vocabulary.ids.extend(ENDS.map(String::from).into_iter().zip(ends));

        let template = steps(&json.or("post_processor", Value::Null)?)
            .into_iter()
            .find_map(|step| step["single"].as_array().cloned());
        let template = template.unwrap_or_default();
        let mut around = template.split(|piece| piece["SpecialToken"].is_null());
        if around.any(|tokens| tokens.len() > 1) {
            return Err(unfit("several tokens before or after each text")).in_file(&asset.path);
        }
        for (role, piece) in [("bos", template.first()), ("eos", template.last())] {
            let token = piece
                .and_then(|piece| piece["SpecialToken"]["id"].as_str())
                .and_then(|text| id(&text.into()));
            vocabulary.flags.insert(format!("add_{role}_token"), token.is_some());
            vocabulary.ids.extend(token.map(|id| (role.to_owned(), id)));
        }
        (vocabulary.template, vocabulary.penalty) = (settings.template, settings.rules.penalty);
        Ok(Some(vocabulary))
    }

    fn of_json(json: &Json, configured: &[AddedToken], size: usize) -> Result<Self> {
        let model: Json = json.require("model")?;
        let name = model.or("type", "BPE".to_owned())?;
        ensure!(name == "BPE", Unsupported, "a GGUF file cannot hold a tokenizer of type `{name}`");
        let merge = |merge: Value| match merge {
            Value::Array(pair) => pair.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let merges: Vec<String> = model.require::<Vec<Value>>("merges")?.into_iter().map(merge).collect();
        let mut vocabulary = Self {
            tokens: (0..size).map(|id| format!("[PAD{id}]")).collect(),
            kinds: vec![kind::UNUSED; size],
            ..Self::default()
        };

        let (has_bytes, unknown) = (model.or("byte_fallback", false)?, model.get::<String>("unk_token")?);
        let mut tokens = Vec::new();
        for (text, id) in model.require::<HashMap<String, usize>>("vocab")? {
            tokens.push((
                if has_bytes && byte_of(&text).is_some() { kind::BYTE } else { kind::NORMAL },
                id,
                text,
            ));
        }
        let normalizers = steps(&json.or("normalizer", Value::Null)?);
        for (id, token) in added_tokens(json, configured, &tokens)? {
            let is_changed = |step: &Value| step["type"] != "NFC" || !token.content.is_ascii();
            let properties = [
                ("lstrip", token.lstrip),
                ("rstrip", token.rstrip),
                ("single_word", token.single_word),
                ("normalized", token.is_normalized() && normalizers.iter().any(is_changed)),
            ];
            if let Some((property, _)) = properties.into_iter().find(|&(_, is_set)| is_set && id < size) {
                return Err(unfit(format_args!("`{property}` of the added token {:?}", token.content)));
            }
            tokens.push((if token.special { kind::CONTROL } else { kind::ADDED }, id, token.content));
        }
        // Some tokenizers know tokens that their model has no row for.
        for (kind, id, text) in tokens.into_iter().filter(|(_, id, _)| *id < size) {
            vocabulary.kinds[id] =
                if has_bytes && Some(&text) == unknown.as_ref() { kind::UNKNOWN } else { kind };
            vocabulary.tokens[id] = text;
        }

        let is_plain_end =
            |&(token, &kind): &(&String, &i32)| kind == kind::NORMAL && END_TEXTS.contains(&token.as_str());
        if let Some((token, _)) = vocabulary.tokens.iter().zip(&vocabulary.kinds).find(is_plain_end) {
            return Err(unfit(format_args!("{token:?} as an ordinary token")));
        }

        let mut preparation = normalizers;
        preparation.extend(steps(&json.or("pre_tokenizer", Value::Null)?));
        if has_bytes {
            return vocabulary.into_pieces(&preparation, &merges);
        }
        let pre = Pretokenizer::recognize(&preparation, model.or("ignore_merges", false)?)?;
        Ok(Self { model: "gpt2".into(), pre: Some(pre.into()), merges, ..vocabulary })
    }

    /// SentencePiece merges by score, so a token scores by the first merge that makes it.
    fn into_pieces(mut self, preparation: &[Value], merges: &[String]) -> Result<Self> {
        let mut has_prefix = false;
        for step in preparation {
            match step["type"].as_str().unwrap_or_default() {
                "Prepend" => has_prefix = true,
                // SentencePiece puts a space before every stretch of text, even one that starts with a space.
                "Metaspace" if step["prepend_scheme"] != "never" && step["add_prefix_space"] != false => {
                    return Err(unfit(format_args!(
                        "a `Metaspace` step with the `prepend_scheme` {}",
                        step["prepend_scheme"]
                    )));
                }
                "Metaspace" if step["split"] == false => {}
                "Replace" | "Split" if step["pattern"]["String"] == " " => {}
                other => return Err(unfit(format_args!("the step `{other}`"))),
            }
        }
        let ranks: HashMap<_, _> =
            merges.iter().enumerate().rev().map(|(rank, merge)| (merge.replacen(' ', "", 1), rank)).collect();
        self.scores =
            self.tokens.iter().map(|token| -(*ranks.get(token).unwrap_or(&merges.len()) as f32)).collect();
        self.flags.insert("add_space_prefix".into(), has_prefix);
        Ok(Self { model: "llama".into(), pre: Some("default".into()), ..self })
    }
}

fn unfit(what: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("a GGUF file cannot hold {what}; write a .safetensors file"))
}

/// By id: those of a tokenizer.json, with the `configured` ones on top. `merged` has the kind, id and text of the others.
fn added_tokens(
    json: &Json,
    configured: &[AddedToken],
    merged: &[(i32, usize, String)],
) -> Result<BTreeMap<usize, AddedToken>> {
    let ids = json
        .or::<Vec<Json>>("added_tokens", Vec::new())?
        .into_iter()
        .map(|token| token.require::<usize>("id"));
    let own =
        ids.zip(json.or::<Vec<AddedToken>>("added_tokens", Vec::new())?).map(|(id, token)| Ok((id?, token)));
    let mut added = own.collect::<Result<BTreeMap<_, _>>>()?;
    let mut ids: HashMap<_, _> = merged.iter().map(|(_, id, text)| (text.clone(), *id)).collect();
    ids.extend(added.iter().map(|(&id, token)| (token.content.clone(), id)));
    let mut end = ids.values().max().map_or(0, |last| last.saturating_add(1));
    for token in configured {
        let id = *ids.entry(token.content.clone()).or_insert(end);
        end = end.max(id.saturating_add(1));
        if !token.defers || !added.contains_key(&id) {
            added.insert(id, token.clone());
        }
    }
    Ok(added)
}

/// The byte that a token such as `<0x0A>` stands for.
pub fn byte_of(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// The steps of a part of tokenizer.json, which may be none, one or a sequence.
fn steps(part: &Value) -> Vec<Value> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| part[key].as_array()) {
        Some(sequence) => sequence.iter().flat_map(steps).collect(),
        None => Vec::from_iter((!part.is_null()).then(|| part.clone())),
    }
}
