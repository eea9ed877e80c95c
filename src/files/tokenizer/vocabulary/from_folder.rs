//! How a folder's tokenizer.json becomes a GGUF's vocabulary.
//!
//! Only BPE can be converted, and its list is padded or cut to the rows of the embedding. Whatever would give other ids
//! or other ends afterwards is refused.

use std::collections::{BTreeMap, HashMap};

use neurula_tensor::{Context, Error, Result, ensure};
use serde_json::Value;

use super::{END_TEXTS, ENDS, FILE, Vocabulary, byte_of, kind};
use crate::files::{
    Checkpoint, Json, Pretokenizer, TokenSettings,
    tokenizer::{added_tokens::AddedToken, class::SpaceRule},
};

impl Vocabulary {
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

/// The steps of a part of tokenizer.json, which may be none, one or a sequence.
fn steps(part: &Value) -> Vec<Value> {
    match ["normalizers", "pretokenizers", "processors"].iter().find_map(|key| part[key].as_array()) {
        Some(sequence) => sequence.iter().flat_map(steps).collect(),
        None => Vec::from_iter((!part.is_null()).then(|| part.clone())),
    }
}
