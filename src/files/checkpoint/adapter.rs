//! LoRA adapters, as PEFT saves them.
//!
//! An adapter has a pair of thin matrices for each weight that it changes, whose scaled product is the change, and whole tensors
//! for any layers that were trained in full. By itself it shows those changes and tensors under its base's names. Nothing is
//! multiplied until it is read, so only a few changes are in memory at a time.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use ndarray::{Array2, linalg::general_mat_mul};
use neurula_tensor::{
    Context, DType, DTypeInternals, Error, Place, Result, Tensor, TensorInternals, element_count, ensure,
    platform,
};
use serde_json::Value;

use super::{Architecture, Checkpoint, origin};
use crate::files::{Json, Metadata, TensorFile, Tensors, folder::Folder, tensor_file::in_order};

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
/// With these, an adapter is more than a sum of products.
const UNSUPPORTED: [&str; 7] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "layer_replication",
    "alora_invocation_tokens",
    "target_parameters",
];
/// These ways to start an adapter also change its base.
const OTHER_BASES: [&str; 5] = ["pissa", "olora", "corda", "loftq", "lora_ga"];
/// The endings of the two matrices of a linear layer or a convolution, and of an embedding.
const PAIRS: [[&str; 2]; 2] =
    [[".lora_A.weight", ".lora_B.weight"], [".lora_embedding_A", ".lora_embedding_B"]];
const HEAD: &str = "lm_head.weight";
const EMBEDDINGS: [&str; 3] =
    ["model.embed_tokens.weight", "transformer.wte.weight", "backbone.embeddings.weight"];
const MAX_PATTERNS: usize = 4096;

#[derive(Clone)]
struct Change {
    /// `[rank, inputs]` and `[outputs, rank]`, with a convolution's taps after those.
    down: Tensor,
    up: Tensor,
    scale: f32,
    /// Whether the weight is `[inputs, outputs]`.
    is_transposed: bool,
}

pub struct Adapter {
    /// By the name of the weight.
    changes: BTreeMap<String, Change>,
    whole: Tensors,
    /// An embedding that was trained as a copy, so that a head which is tied to it keeps the base's.
    unties: Option<String>,
    /// The model that it was trained on, as its config names that.
    #[cfg(feature = "cli")]
    base: Option<String>,
}

impl Change {
    fn shape(&self) -> Vec<usize> {
        let mut shape = [&self.up.shape()[..1], &self.down.shape()[1..]].concat();
        if self.is_transposed {
            shape.reverse();
        }
        shape
    }

    /// Added to the `base` if there is one, and then rounded to its dtype.
    fn tensor(&self, base: Option<&Tensor>) -> Tensor {
        let dtype =
            base.map(Tensor::dtype).filter(|dtype| DType::WEIGHTS.contains(dtype)).unwrap_or(DType::F32);
        let (change, shape, base) = (self.clone(), self.shape(), base.cloned());
        let sources = [&self.down, &self.up].into_iter().chain(&base).cloned().collect();
        let matrix = |values: Vec<f32>, rows: usize| {
            Array2::from_shape_vec((rows, values.len() / rows), values).expect("they are rows")
        };
        Tensor::derived(&shape.clone(), dtype, sources, move || {
            let [down, up] = [&change.down, &change.up].map(|own| matrix(own.to_vec(), own.shape()[0]));
            let mut sum = matrix(
                base.as_ref().map_or_else(|| vec![0.0; shape.iter().product()], Tensor::to_vec),
                shape[0],
            );
            let mut target =
                if change.is_transposed { sum.view_mut().reversed_axes() } else { sum.view_mut() };
            general_mat_mul(change.scale, &up, &down, 1.0, &mut target);
            let mut bytes = vec![0; dtype.bytes(sum.len())];
            dtype.encode(sum.as_slice().expect("it is row-major"), &mut bytes);
            bytes
        })
    }
}

/// The factor on the product of a module with some rank.
fn scaling(config: &Json) -> Result<impl Fn(&str, usize) -> f32> {
    let kind: String = config.require("peft_type")?;
    ensure!(kind == "LORA", Unsupported, "it is an adapter of the kind {kind}, and neurula reads LORA");
    for key in UNSUPPORTED {
        let is_off = config
            .get::<Value>(key)?
            .is_none_or(|value| value == false || value.as_array().is_some_and(Vec::is_empty));
        ensure!(is_off, Unsupported, "`{key}` is not supported; merge it with peft");
    }
    let start = config.or("init_lora_weights", Value::Null)?;
    let has_other_base = start
        .as_str()
        .is_some_and(|start| OTHER_BASES.iter().any(|own| start.to_lowercase().starts_with(own)));
    ensure!(
        !has_other_base,
        Unsupported,
        "with {start} as `init_lora_weights`, its base has changed too; have peft convert it to plain LoRA"
    );
    let (alpha, is_stabilized): (f64, bool) =
        (config.require("lora_alpha")?, config.or("use_rslora", false)?);
    let patterns = config.or("alpha_pattern", BTreeMap::<String, f64>::new())?;
    ensure!(patterns.len() <= MAX_PATTERNS, Unsupported, "`alpha_pattern` has over {MAX_PATTERNS} entries");
    let compile = |(key, alpha): (String, f64)| {
        let pattern =
            regex_lite::RegexBuilder::new(&format!(r"^(.*\.)?({key})$")).size_limit(1 << 16).build();
        pattern
            .map(|pattern| (pattern, alpha))
            .map_err(|error| Error::Format(format!("`alpha_pattern` has `{key}`: {error}")))
    };
    let patterns = patterns.into_iter().map(compile).collect::<Result<Vec<_>>>()?;
    Ok(move |module: &str, rank: usize| {
        let alpha =
            patterns.iter().find(|(pattern, _)| pattern.is_match(module)).map_or(alpha, |pair| pair.1);
        (alpha / if is_stabilized { (rank as f64).sqrt() } else { rank as f64 }) as f32
    })
}

impl Adapter {
    fn new(config: &Json, stored: &Tensors) -> Result<Self> {
        let (scaling, is_transposed) = (scaling(config)?, config.or("fan_in_fan_out", false)?);
        let mut adapter = Self {
            changes: BTreeMap::new(),
            whole: Tensors::default(),
            unties: None,
            #[cfg(feature = "cli")]
            base: config.get("base_model_name_or_path")?,
        };
        for (name, tensor) in stored {
            let own = name.strip_prefix("base_model.model.").unwrap_or(name);
            let Some(pair) = PAIRS.iter().find(|pair| pair.iter().any(|ending| own.ends_with(ending))) else {
                let is_whole = !own.contains("lora_") && !own.contains("trainable_tokens");
                ensure!(
                    is_whole,
                    Unsupported,
                    "tensor `{name}` is no part of a plain LoRA; merge it with peft"
                );
                if EMBEDDINGS.contains(&own) && !config.or("ensure_weight_tying", false)? {
                    adapter.unties = Some(own.into());
                }
                adapter.whole.insert(own.replace(".base_layer.", "."), tensor.clone());
                continue;
            };
            // The two endings are equally long.
            let [module, stem] = [own, name].map(|name| &name[..name.len() - pair[0].len()]);
            let [down, up] = pair.map(|ending| {
                stored
                    .get(&format!("{stem}{ending}"))
                    .cloned()
                    .ok_or_else(|| Error::Missing(format!("tensor `{stem}{ending}` is missing")))
            });
            let (down, up) = (down?, up?);
            let fits = down.shape().len() > 1 && up.shape().len() > 1 && !down.is_empty() && !up.is_empty();
            ensure!(
                fits && up.len() / up.shape()[0] == down.shape()[0],
                Format,
                "the matrices of `{module}` do not fit each other"
            );
            let is_transposed = down.shape().len() == 2 && (is_transposed || *pair == PAIRS[1]);
            let change = Change { scale: scaling(module, down.shape()[0]), down, up, is_transposed };
            platform::memory::require(
                8 * element_count(&change.shape())?,
                format_args!("the change of `{module}`"),
            )?;
            adapter.changes.insert(format!("{module}.weight"), change);
        }
        Ok(adapter)
    }

    /// Each change by itself, or added to the tensor that the adapter has for it, and its other whole tensors.
    fn tensors(&self) -> Tensors {
        let mut tensors = self.whole.clone();
        for (name, change) in &self.changes {
            tensors.insert(
                name.clone(),
                change.tensor(self.whole.get(name).filter(|own| own.shape() == change.shape())),
            );
        }
        tensors
    }

    /// Returns a note for each tensor that gets another shape, as after a change of vocabulary.
    fn apply(&self, tensors: &mut Tensors) -> Result<Vec<String>> {
        // Some checkpoints lack the prefix that their model's class adds.
        let place = |tensors: &Tensors, name: &str| {
            let mut names = [name].into_iter().chain(name.split_once('.').map(|parts| parts.1));
            names.find(|name| tensors.contains_key(*name)).map(String::from)
        };
        let tied = self
            .unties
            .as_ref()
            .and_then(|name| place(tensors, name))
            .filter(|_| !tensors.contains_key(HEAD));
        tensors.extend(tied.map(|embedding| (HEAD.into(), tensors[&embedding].clone())));
        let mut notes = Vec::new();
        for (name, tensor) in in_order(&self.whole) {
            let (name, new) = (place(tensors, &name).unwrap_or(name), tensor.shape().to_vec());
            let old = tensors.insert(name.clone(), tensor).filter(|old| old.shape() != new);
            notes.extend(old.map(|old| {
                format!("the adapter replaces `{name}` of shape {:?} with one of {new:?}", old.shape())
            }));
        }
        for (name, change) in &self.changes {
            let missing = || Error::Missing(format!("it changes `{name}`, which the base does not have"));
            let name = place(tensors, name).ok_or_else(missing)?;
            let (base, mut change) = (&tensors[&name], change.clone());
            // One flag cannot describe a model with both kinds of linear layer.
            change.is_transposed ^= base.shape().len() == 2 && base.shape() != change.shape();
            if base.shape() != change.shape() {
                return Err(Error::shape("its change", base.shape(), &change.shape()).at(Place::Tensor(name)));
            }
            tensors.insert(name, change.tensor(Some(base)));
        }
        Ok(notes)
    }
}

impl Checkpoint {
    /// The adapter whose config is in `folder`.
    pub(super) fn of_adapter(source: &Path, folder: &Folder) -> Result<Self> {
        let config = folder.require(CONFIG).in_file(source)?;
        let asset = folder.find(WEIGHTS[0]).transpose().or_else(|| folder.find(WEIGHTS[1]).transpose());
        let missing = || Err(Error::Missing(format!("it has an {CONFIG}, but no {}", WEIGHTS[0])));
        let stored = TensorFile::read(&asset.unwrap_or_else(missing).in_file(source)?)?;
        let adapter = Adapter::new(&Json::read(&config)?, &stored.tensors).in_file(config.path)?;
        let (stored, translated) = (Arc::new(stored), Some(Arc::new(adapter.tensors())));
        Ok(Self {
            source: source.to_owned(),
            stored,
            translated,
            architecture: Architecture::Adapter(Arc::new(adapter)),
        })
    }

    /// Whether it is a PEFT adapter without its base. Its tensors are then what it adds to the weights.
    pub fn is_adapter(&self) -> bool {
        matches!(self.architecture, Architecture::Adapter(_))
    }

    /// This model with an `adapter` merged into its weights, which keep their dtypes unless they are quantised.
    pub fn with_adapter(&self, adapter: &Self) -> Result<Self> {
        let refusal = |cause: &str, of: &Self| Err(Error::Invalid(cause.into())).in_file(&of.source);
        let Architecture::Adapter(own) = &adapter.architecture else {
            return refusal("it is no PEFT adapter", adapter);
        };
        let (architecture, metadata) = match self.architecture {
            Architecture::Adapter(_) => return refusal("it is an adapter itself, and so no base", self),
            Architecture::Gguf(_) => {
                let files =
                    origin::companions(self)?.into_iter().map(|(name, text)| (name, Arc::new(text) as _));
                (Architecture::Folder(Folder::Memory(files.collect())), Metadata::default())
            }
            _ => (self.architecture.clone(), self.metadata().portable()),
        };
        let mut tensors = self.shown().clone();
        let notes = own.apply(&mut tensors).in_file(&adapter.source)?;
        let stored = Arc::new(TensorFile { tensors, metadata, notes, is_gguf: false });
        Ok(Self { source: self.source.clone(), stored, translated: None, architecture })
    }

    /// The base that an adapter's config names.
    #[cfg(feature = "cli")]
    pub(crate) fn base_name(&self) -> Option<&str> {
        if let Architecture::Adapter(adapter) = &self.architecture { adapter.base.as_deref() } else { None }
    }

    /// Two models as they are to be compared. An adapter beside a base is merged into that, and beside another adapter it changes
    /// by zero whatever only that changes.
    pub(crate) fn paired([a, b]: [&Self; 2]) -> Result<[Self; 2]> {
        let widened = |model: &Self, other: &Adapter| {
            let mut tensors = model.shown().clone();
            for (name, change) in other.changes.iter().filter(|(name, _)| !other.whole.contains_key(*name)) {
                let size = 4 * change.shape().iter().product::<usize>();
                let zeros =
                    || Tensor::derived(&change.shape(), DType::F32, Vec::new(), move || vec![0; size]);
                tensors.entry(name.clone()).or_insert_with(zeros);
            }
            Self { translated: Some(Arc::new(tensors)), ..model.clone() }
        };
        Ok(match (&a.architecture, &b.architecture) {
            (Architecture::Adapter(ours), Architecture::Adapter(theirs)) => {
                [widened(a, theirs), widened(b, ours)]
            }
            (Architecture::Adapter(_), _) => [b.with_adapter(a)?, b.clone()],
            (_, Architecture::Adapter(_)) => [a.clone(), a.with_adapter(b)?],
            _ => [a.clone(), b.clone()],
        })
    }
}
