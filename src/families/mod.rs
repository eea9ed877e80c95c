//! Model families. Each describes its layers, their names and their form in a GGUF, and has no forward code.
//!
//! A `Family` is a set of defaults and tables, with functions that turn a Hugging Face config into ordinary layers. A
//! GGUF is first translated into the config and the names of a folder, so one description serves both formats. To add a
//! family, write its constant and list it in `FAMILIES`.

mod gpt2;
mod mamba;
mod rope;
mod spelling;
mod transformer;
pub mod translation;

use std::borrow::Cow;

use neurula_tensor::{TensorInternals, ensure};

use self::spelling::{Key, Name};
use crate::{
    Activation, Error, NetworkBuilder, Result,
    files::{Json, Tensors},
    layers::{Block, Layer, Linear},
};

pub struct Family {
    /// The `model_type` of config.json.
    pub name: &'static str,
    /// The `general.architecture` of a GGUF.
    gguf: &'static str,
    /// What transformers assumes where a config is silent, as JSON.
    defaults: &'static str,
    /// What llama.cpp assumes where a GGUF is, likewise.
    conventions: &'static str,
    /// The keys that mean something to a kindred family or in a GGUF, and that transformers ignores in this one's config.
    ignored: &'static [&'static [&'static str]],
    /// Fails if llama.cpp would refuse a settled config, or compute something else.
    require_portable: fn(&Json) -> Result<()>,
    /// Brings a config to the one spelling that `describe` and `keys` know. Doing so twice changes nothing.
    settle: fn(&mut Json) -> Result<()>,
    describe: fn(&Json, &Parts<'_>) -> Result<NetworkBuilder>,
    /// What tensor names start with, the usual first. Then come the embedding's name and that of the layers.
    prefixes: &'static [&'static str],
    embedding: &'static str,
    layers: &'static str,
    /// The tensors, and the parts of the config, that a GGUF has for them. An earlier row wins.
    names: &'static [&'static [Name]],
    keys: &'static [&'static [Key]],
}

const FAMILIES: &[&Family] = &[
    &transformer::LLAMA,
    &transformer::MISTRAL,
    &transformer::MIXTRAL,
    &transformer::QWEN2,
    &transformer::QWEN3,
    &transformer::QWEN3_MOE,
    &transformer::GEMMA2,
    &transformer::GEMMA3,
    &gpt2::GPT2,
    &mamba::MAMBA,
    &mamba::MAMBA2,
];

const HEAD: &str = "lm_head.weight";
/// Buffers that older versions of transformers saved.
const REDUNDANT_ENDS: [&str; 3] = ["rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"];
/// The parts of Gemma 3 that see pictures, which text never reaches.
const VISION: [&str; 2] = ["vision_tower.", "multi_modal_projector."];

/// What to make of a stored head that the config ties to the embedding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// As in transformers, it is used if it differs.
    Compared,
    Trusted,
}

impl Family {
    /// The family of a config, and the config with its defaults, in one spelling.
    fn of(config: &Json) -> Result<(&'static Self, Json)> {
        ensure!(
            config.get::<Json>("quantization_config")?.is_none(),
            Unsupported,
            "`quantization_config` is not supported; use a GGUF of the model"
        );
        // A config that neurula made from a GGUF has neither key.
        let is_transformers = ["architectures", "transformers_version"].iter().any(|key| config.has(key));
        let (mut name, mut config): (String, _) = (config.require("model_type")?, config.clone());
        if name == "gemma3" {
            (name, config) = (transformer::GEMMA3.name.into(), config.require("text_config")?);
            config.set("model_type", name.as_str());
        }
        let Some(family) = FAMILIES.iter().copied().find(|family| family.name == name) else {
            return Err(unsupported(&name, |family| family.name));
        };
        family
            .ignored
            .iter()
            .copied()
            .flatten()
            .filter(|_| is_transformers)
            .for_each(|key| config.remove(key));
        let mut config = Json::literal(family.defaults).overlaid(&config);
        (family.settle)(&mut config)?;
        Ok((family, config))
    }

    fn prefix(&self, tensors: &Tensors) -> &'static str {
        let is_used = |prefix: &&&str| tensors.contains_key(&format!("{prefix}{}.weight", self.embedding));
        self.prefixes.iter().find(is_used).unwrap_or(&self.prefixes[0])
    }
}

fn unsupported(architecture: &str, name: fn(&Family) -> &'static str) -> Error {
    let mut known = Vec::from_iter(FAMILIES.iter().copied().map(name));
    known.dedup();
    let known = known.join(", ");
    Error::Unsupported(format!(
        "the architecture `{architecture}` is not supported; the families are {known}"
    ))
}

/// Whether `tensors` have a head, and no embedding of any family.
pub fn may_lack_embedding(tensors: &Tensors) -> bool {
    let has_table = |family: &&Family| {
        tensors.contains_key(&format!("{}{}.weight", family.prefix(tensors), family.embedding))
    };
    tensors.contains_key(HEAD) && !FAMILIES.iter().any(has_table)
}

/// Those `tensors` under their usual names, if `config` ties the two. safetensors keeps either name of a shared matrix.
pub fn with_head_as_embedding(config: &Json, tensors: &Tensors) -> Option<Tensors> {
    let (family, config) = Family::of(config).ok()?;
    config.get("tie_word_embeddings").ok()?.filter(|&is_tied: &bool| is_tied)?;
    let mut tensors = tensors.clone();
    let head = tensors.remove(HEAD)?;
    tensors.insert(format!("{}{}.weight", family.prefixes[0], family.embedding), head);
    Some(tensors)
}

/// A config without the entries that say where it came from, how it is stored or how it was trained.
pub fn without_bookkeeping(config: Json) -> serde_json::Value {
    const PARTS: [&str; 9] = [
        "_name",
        "_version",
        "dtype",
        "use_cache",
        "architectures",
        "_token_id",
        "drop",
        "initializer",
        "checkpointing",
    ];
    let mut config = serde_json::Value::from(config);
    config.as_object_mut().into_iter().for_each(|entries| {
        entries.retain(|key, _| !key.starts_with('_') && !PARTS.iter().any(|part| key.contains(part)));
    });
    config
}

pub fn is_redundant(name: &str) -> bool {
    REDUNDANT_ENDS.iter().any(|end| name.ends_with(end))
}

/// Whether `name` is a head with the very bytes of its family's embedding.
pub fn is_copied_head(name: &str, tensors: &Tensors) -> bool {
    let Some(head) = tensors.get(name).filter(|_| name.ends_with(HEAD)) else { return false };
    let table =
        |family: &Family| tensors.get(&format!("{}{}.weight", family.prefix(tensors), family.embedding));
    FAMILIES.iter().copied().find_map(table).is_some_and(|table| table.contents() == head.contents())
}

/// The layers that `config` describes, without their tensors. Those that no layer needs are taken out.
pub fn describe(config: &Json, tensors: &mut Cow<'_, Tensors>, rule: Head) -> Result<NetworkBuilder> {
    let (family, config) = Family::of(config)?;
    while let Some(wrapper) = WRAPPERS
        .iter()
        .find(|wrapper| !tensors.is_empty() && tensors.keys().all(|name| name.starts_with(*wrapper)))
    {
        *tensors = Cow::Owned(
            tensors.iter().map(|(name, tensor)| (name[wrapper.len()..].to_owned(), tensor.clone())).collect(),
        );
    }
    let is_unneeded = |name: &String| is_redundant(name) || VISION.iter().any(|part| name.contains(part));
    if tensors.keys().any(is_unneeded) {
        tensors.to_mut().retain(|name, _| !is_unneeded(name));
    }
    let (prefix, count): (_, usize) = (family.prefix(tensors), config.require("num_hidden_layers")?);
    ensure!(
        count <= tensors.len(),
        Format,
        "`num_hidden_layers` is {count}, but there are only {} tensors",
        tensors.len()
    );
    let head = if prefix.starts_with("language_model.") { "language_model.lm_head" } else { "lm_head" };
    let (stored, table) = (format!("{head}.weight"), format!("{prefix}{}.weight", family.embedding));
    let differs = |(head, table): (&crate::Tensor, &crate::Tensor)| head.contents() != table.contents();
    let is_tied = config.or("tie_word_embeddings", false)?
        && !(rule == Head::Compared && tensors.get(&stored).zip(tensors.get(&table)).is_some_and(differs));
    if is_tied && tensors.contains_key(&stored) {
        tensors.to_mut().remove(&stored);
    }
    (family.describe)(&config, &Parts { family, prefix, head, is_tied, count })
}

/// What `torch.compile` and data-parallel training put before every name.
const WRAPPERS: [&str; 2] = ["_orig_mod.", "module."];

/// The names of one checkpoint's parts.
struct Parts<'a> {
    family: &'a Family,
    prefix: &'a str,
    head: &'a str,
    is_tied: bool,
    count: usize,
}

impl Parts<'_> {
    fn name(&self, part: &str) -> String {
        format!("{}{part}", self.prefix)
    }

    fn embedding(&self) -> String {
        self.name(self.family.embedding)
    }

    /// Each layer's index and name.
    fn layers(&self) -> impl Iterator<Item = (usize, String)> {
        (0..self.count).map(|index| (index, self.name(&format!("{}.{index}", self.family.layers))))
    }

    fn head(&self, vocabulary: usize) -> Block {
        let head = Linear::new(vocabulary).bias(false);
        if self.is_tied { head.tied_to(self.embedding() + ".weight") } else { head }.named(self.head)
    }
}

fn activation(config: &Json, key: &str) -> Result<Activation> {
    Ok(match config.require::<String>(key)?.as_str() {
        "silu" | "swish" => Activation::Silu,
        "relu" => Activation::Relu,
        "gelu" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        other => return Err(Error::Unsupported(format!("the activation `{other}` is not supported"))),
    })
}

/// Fails if the config turns on an option that we lack.
fn refuse(config: &Json, key: &str) -> Result<()> {
    let value = config.or(key, serde_json::Value::Bool(false))?;
    ensure!(value == false, Unsupported, "`{key}` is {value}, which is not supported");
    Ok(())
}

/// Fails unless it `holds`, and names what llama.cpp `lacks`.
fn require_in_llama_cpp(holds: bool, lacks: &str) -> Result<()> {
    ensure!(holds, Unsupported, "llama.cpp has no {lacks} for this family");
    Ok(())
}

/// Copies the value of `other`, if there is one, to `key`.
fn alias(config: &mut Json, key: &str, other: &str) -> Result<()> {
    config.get::<serde_json::Value>(other)?.into_iter().for_each(|value| config.set(key, value));
    Ok(())
}
