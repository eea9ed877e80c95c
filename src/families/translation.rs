//! Between a family's GGUF and its folder, both ways, by the tables that the family gives.
//!
//! Reading gives a GGUF the config, names and values that its Hugging Face folder would have, and rearranges a tensor
//! only when it is used. An unknown key of the architecture is refused unless its value has no effect, since ignoring
//! it could run another model than was meant. Tokenizers are translated in `files::tokenizer`.

use std::{borrow::Cow, collections::BTreeMap};

use neurula_layers::{Description, Fill, RopeInternals};
use neurula_systems::NetworkBuilderInternals;
use neurula_tensor::{Context, Place, TensorInternals, ensure};
use serde_json::{Value, json};

use super::{
    FAMILIES, Family, Head, gpt2,
    spelling::{Change, Direction, Key, Name},
    transformer,
};
use crate::{
    Blueprint, Error, Result, Tensor,
    dna::Parameters,
    files::{Entry, Json, Metadata, TensorFile, Tensors, gguf::ARCHITECTURE},
    layers::Block,
};

const HEAD: [&str; 2] = ["output.weight", "lm_head.weight"];
/// What each RoPE frequency is divided by. A folder has that in its config.
const FACTORS: &str = "rope_freqs.weight";

/// The factor on all that RoPE turns, which we read only beside those divisors.
const AMPLITUDE: &str = "rope.scaling.attn_factor";

const COMMON_KEYS: &[Key] = &[
    Key::Count("block_count", "num_hidden_layers"),
    Key::Count("context_length", "max_position_embeddings"),
    Key::Count("vocab_size", "vocab_size"),
];

/// Keys that change nothing when they have this value. Nor does any key that is 0 or false, these apart.
const HARMLESS: [(&str, f64); 5] = [
    ("rope.scale_linear", 1.0),
    ("attention.causal", 1.0),
    ("rope.scaling.finetuned", 1.0),
    (AMPLITUDE, 1.0),
    ("expert_weights_scale", 1.0),
];

/// Keys for which 0 means that the option is off.
const OFF_AT_ZERO: [&str; 4] =
    ["rope.scaling.factor", "attention.sliding_window", "attn_logit_softcapping", "final_logit_softcapping"];

pub fn unsupported(architecture: &str) -> Error {
    super::unsupported(architecture, |family| family.gguf)
}

/// Three families are `llama` in a GGUF.
pub fn family(metadata: &Metadata) -> Result<Option<&'static Family>> {
    let has = |key| metadata.get::<u64>(key).is_ok_and(|count| count.is_some_and(|count| count > 0));
    Ok(match metadata.get::<String>(ARCHITECTURE)?.as_deref() {
        Some("llama") if has("llama.expert_count") => Some(&transformer::MIXTRAL),
        Some("llama") if has("llama.attention.sliding_window") => Some(&transformer::MISTRAL),
        name => FAMILIES.iter().copied().find(|family| Some(family.gguf) == name),
    })
}

impl Family {
    fn all_keys(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().chain([&COMMON_KEYS]).flat_map(|keys| keys.iter().copied())
    }

    /// The row for a tensor of a GGUF, and its name in a folder.
    fn name_in_folder(&self, name: &str) -> Option<(&'static Name, String)> {
        let (layer, name) = match name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
            Some((layer, rest)) => (format!("{}.{layer}.", self.layers), format!("blk.{rest}")),
            None => (String::new(), name.to_owned()),
        };
        self.names.iter().copied().flatten().find_map(|row| {
            Some((row, format!("{}{layer}{}{}", self.prefixes[0], row.folder, ending(&name, row.gguf)?)))
        })
    }

    /// The reverse, for a name without its prefix. It also gives an expert's number.
    fn name_in_gguf(&self, name: &str) -> Option<(&'static Name, String, usize)> {
        let in_layer =
            name.strip_prefix(self.layers).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
        let (layer, name) = in_layer.map_or((None, name), |(layer, rest)| (Some(layer), rest));
        let expert = name.split('.').find_map(|part| part.parse::<usize>().ok());
        let name = expert.map_or(name.to_owned(), |expert| name.replacen(&format!(".{expert}."), ".#.", 1));
        let rows = self.names.iter().copied().flatten();
        rows.filter(|row| row.gguf.starts_with("blk.") == layer.is_some()).find_map(|row| {
            let stem = row.gguf.replacen("blk.", &format!("blk.{}.", layer.unwrap_or_default()), 1);
            Some((row, stem + ending(&name, row.folder)?, expert.unwrap_or(0)))
        })
    }

    fn change(
        &self,
        row: &Name,
        direction: Direction,
        tensor: Tensor,
        metadata: &Metadata,
    ) -> Result<Tensor> {
        let mut changes = row.changes.to_vec();
        if direction == Direction::FromGguf {
            changes.reverse();
        }
        let count = |key: &str| metadata.get(&format!("{}.{key}", self.gguf));
        changes.into_iter().try_fold(tensor, |tensor, change| change.apply(direction, tensor, &count))
    }
}

/// What follows `stem` in `name`, if that is nothing, `.weight` or `.bias`.
fn ending<'a>(name: &'a str, stem: &str) -> Option<&'a str> {
    name.strip_prefix(stem).filter(|rest| ["", ".weight", ".bias"].contains(rest))
}

/// The tensors as the folder would have them. One that the family does not know keeps its name.
pub fn tensors_from_gguf(family: &Family, file: &TensorFile) -> Result<Tensors> {
    let mut translated = TensorFile::default();
    let parts = |tensor: &Tensor| if let &[experts, _, _] = tensor.shape() { experts.min(512) } else { 1 };
    translated.tensors.reserve(file.tensors.values().map(parts).sum::<usize>().min(1 << 17));
    for (stored, tensor) in file.tensors.iter().filter(|(name, _)| *name != FACTORS) {
        let add = |translated: &mut TensorFile| {
            let Some((row, name)) = family.name_in_folder(stored) else {
                return translated
                    .extend([(if stored == HEAD[0] { HEAD[1] } else { stored }.to_owned(), tensor.clone())]);
            };
            let tensor = family.change(row, Direction::FromGguf, tensor.clone(), &file.metadata)?;
            if !row.changes.contains(&Change::Stacked) {
                return translated.extend([(name, tensor)]);
            }
            let shape = tensor.shape();
            ensure!(
                shape.len() == 3 && shape[0] <= 1 << 16,
                Format,
                "its shape {shape:?} is not a stack of experts"
            );
            let (before, after) = name.split_once('#').expect("the name of a stack has a place for a number");
            translated.extend(
                (0..shape[0])
                    .map(|expert| ([before, &expert.to_string(), after].concat(), tensor.part(expert))),
            )
        };
        add(&mut translated).at(|| Place::Tensor(stored.clone()))?;
    }
    Ok(translated.tensors)
}

/// Transposing a quantised matrix would inflate it, so a network takes those as they are stored.
pub fn keep_packed(family: &Family, file: &TensorFile, config: &mut Json, tensors: &mut Cow<'_, Tensors>) {
    let transposed = file.tensors.iter().filter_map(|(stored, tensor)| {
        let (row, name) = family.name_in_folder(stored)?;
        row.changes.contains(&Change::Transposed).then(|| (name, tensor.clone()))
    });
    if transposed.clone().any(|(_, tensor)| tensor.dtype().is_quantized()) {
        config.set(gpt2::UPRIGHT, true);
        tensors.to_mut().extend(transposed);
    }
}

/// The config that the folder would have.
pub fn config_from_gguf(family: &Family, TensorFile { metadata, tensors, .. }: &TensorFile) -> Result<Json> {
    let (mut config, prefix) = (json!({ "model_type": family.name }), format!("{}.", family.gguf));
    for (full, key) in metadata.keys().filter_map(|full| Some((full, full.strip_prefix(&prefix)?))) {
        let value: Value = metadata.require(full)?;
        let Some((_, path)) = family.all_keys().map(Key::names).find(|names| names.0 == key) else {
            let number = value.as_f64().or(value.as_bool().map(f64::from));
            let harmless = HARMLESS.iter().find(|row| row.0 == key).map_or(0.0, |row| row.1);
            let is_idle = key == "tensor_data_layout"
                || (key == AMPLITUDE && tensors.contains_key(FACTORS))
                || number == Some(harmless)
                || (number == Some(0.0) && key != "attention.causal");
            ensure!(is_idle, Unsupported, "`{full}` is {value}, which is not supported");
            continue;
        };
        ensure!(
            !value.is_array(),
            Unsupported,
            "`{full}` differs from layer to layer, which is not supported"
        );
        let place = path.split('/').fold(&mut config, |object, key| &mut object[key]);
        ensure!(
            place.is_null() || *place == value,
            Unsupported,
            "`{full}` is {value} and not {place}, which is not supported"
        );
        *place = if OFF_AT_ZERO.contains(&key) && value.as_f64() == Some(0.0) { Value::Null } else { value };
    }

    let scaling = &mut config["rope_scaling"];
    if !scaling["factor"].is_null() && scaling["rope_type"].is_null() {
        scaling["rope_type"] = "linear".into();
    } else if scaling["factor"].is_null() && scaling["rope_type"] == "linear" {
        *scaling = Value::Null;
    }
    if let Some(factors) = tensors.get(FACTORS) {
        let kind = &scaling["rope_type"];
        ensure!(
            kind.is_null() || kind == "none",
            Unsupported,
            "`{FACTORS}` is not supported with RoPE of type {kind}"
        );
        let amplitude =
            metadata.get::<f32>(&format!("{prefix}{AMPLITUDE}"))?.filter(|&amplitude| amplitude != 0.0);
        *scaling =
            json!({ "rope_type": "factors", "factors": factors.to_vec(), "attention_factor": amplitude });
    }
    let has = |name: &str| tensors.contains_key(name);
    if let Some(rows) = tensors.get("token_embd.weight").and_then(|table| table.shape().first()) {
        config["vocab_size"] = (*rows).into();
    }
    config["tie_word_embeddings"] = (!has(HEAD[0])).into();
    config["attention_bias"] = has("blk.0.attn_output.bias").into();
    config["mlp_bias"] = has("blk.0.ffn_down.bias").into();
    let config = serde_json::from_value(config).expect("it is an object");
    Ok(Json::literal(family.conventions).overlaid(&config))
}

/// A folder's network as a GGUF without a tokenizer, and the network that reading it back should give.
pub fn to_gguf(config: &Json, network: &Blueprint) -> Result<(TensorFile, Blueprint)> {
    let (family, mut config) = Family::of(config)?;
    let (mut file, mut tensors) = (
        TensorFile { is_gguf: true, ..TensorFile::default() },
        Cow::Owned(Tensors::from_iter(network.comparable())),
    );
    let mut values = Value::from(config.clone());
    if super::rope::needs_factors(&config)? {
        let rope = super::rope::of(&config)?;
        let (factors, amplitude) =
            (rope.slowing(config.require("head_dim")?)?, json!(rope)["amplitude"].as_f64().unwrap_or(1.0));
        if amplitude != 1.0 {
            file.metadata.set(format!("{}.{AMPLITUDE}", family.gguf), Entry::F32(amplitude as f32));
        }
        let factors: Vec<_> = factors.into_iter().map(|factor| factor as f32).collect();
        file.tensors.insert(FACTORS.into(), Tensor::new(&[factors.len()], &factors)?);
        config.set(
            "rope_scaling",
            json!({ "rope_type": "factors", "factors": factors, "attention_factor": amplitude }),
        );
        values["rope_scaling"] = Value::Null;
    }

    file.metadata.set(ARCHITECTURE, Entry::Text(family.gguf.into()));
    for key in family.all_keys() {
        let (name, path) = key.names();
        let value = values.pointer(&format!("/{path}")).unwrap_or(&Value::Null);
        let entry = match key {
            Key::Count(..) => value.as_u64().and_then(|count| count.try_into().ok()).map(Entry::U32),
            Key::Number(..) => value.as_f64().map(|number| Entry::F32(number as f32)),
            Key::Text(..) => value.as_str().map(|text| Entry::Text(text.into())),
        };
        entry.into_iter().for_each(|entry| file.metadata.set(format!("{}.{name}", family.gguf), entry));
    }

    let (prefix, mut stacks) = (family.prefix(&tensors), BTreeMap::<_, BTreeMap<_, _>>::new());
    for (name, tensor) in tensors.iter() {
        if name.ends_with(HEAD[1]) {
            file.tensors.insert(HEAD[0].into(), tensor.clone());
            continue;
        }
        let unknown = || Error::Unsupported(format!("a GGUF file has no name for tensor `{name}`"));
        let (row, stored, expert) =
            name.strip_prefix(prefix).and_then(|name| family.name_in_gguf(name)).ok_or_else(unknown)?;
        let tensor = family
            .change(row, Direction::ToGguf, tensor.clone(), &file.metadata)
            .at(|| Place::Tensor(name.clone()))?;
        if row.changes.contains(&Change::Stacked) {
            stacks.entry(stored).or_default().insert(expert, tensor);
        } else {
            file.tensors.insert(stored, tensor);
        }
    }
    for (name, experts) in stacks {
        let experts: Vec<Tensor> = experts.into_values().collect();
        let (shape, dtype) = ([&[experts.len()], experts[0].shape()].concat(), experts[0].dtype());
        let sources = experts.clone();
        let make = move || experts.iter().map(Tensor::contents).collect::<Vec<_>>().concat();
        file.tensors.insert(name, Tensor::derived(&shape, dtype, sources, make));
    }

    config.set("tie_word_embeddings", !file.tensors.contains_key(HEAD[0]));
    let expected = super::describe(&config, &mut tensors, Head::Trusted)?;
    Ok((file, expected.build_from(Fill::From(&|name| tensors.get(name).cloned()))?))
}

/// Fails unless llama.cpp would compute from `file` what transformers does from `config`, which that was made from.
pub fn require_portable(config: &Json, file: &TensorFile) -> Result<()> {
    let (family, mut config) = Family::of(config)?;
    config.set("tie_word_embeddings", !file.tensors.contains_key(HEAD[0]));
    let takes_factors = family.gguf == transformer::LLAMA.gguf || !file.tensors.contains_key(FACTORS);
    super::require_in_llama_cpp(
        takes_factors,
        "such `rope_scaling`, as with YaRN's `beta_fast` or `beta_slow`,",
    )?;
    (family.require_portable)(&config)
}

/// Fails, naming the option, unless the layers are the same but for their names, what is frozen, and rounding to f32.
pub fn require_alike(expected: &[Block], found: &[Block]) -> Result<()> {
    fn keys(options: &serde_json::Map<String, Value>) -> impl Iterator<Item = &String> {
        options.keys().filter(|key| *key != "frozen")
    }
    fn difference(key: &str, a: &Value, b: &Value) -> Option<String> {
        let is_same = match (a, b) {
            _ if ["name", "ties", "layers"].contains(&key) => true,
            (Value::Object(options), Value::Object(others)) if keys(options).eq(keys(others)) => {
                return keys(options).find_map(|key| difference(key, &a[key], &b[key]));
            }
            (Value::Number(a), Value::Number(b)) => {
                a.as_f64().map(|a| a as f32) == b.as_f64().map(|b| b as f32)
            }
            _ => a == b,
        };
        (!is_same).then(|| format!("`{key}` would be {b} and not {a}"))
    }
    ensure!(expected.len() == found.len(), Unsupported, "it would have other layers");
    for (a, b) in expected.iter().zip(found) {
        if let Some(cause) = difference("", &json!(Description::of(a)?), &json!(Description::of(b)?)) {
            return Err(Error::Unsupported(format!("in layer `{}`, {cause}", a.name())));
        }
        require_alike(a.layers(), b.layers())?;
    }
    Ok(())
}
