//! Writing a model in another format or dtype.
//!
//! A conversion first plans the metadata and each tensor's name and dtype, and then converts the tensors one at a time
//! as it writes them. A model that is translated into a GGUF is read back beforehand, and refused if that would give
//! other layers. `recipe.rs` chooses the dtypes within a GGUF.

use std::path::Path;

use neurula_layers::Registry;
use neurula_tensor::{Context, DType, DTypeInternals, Error, Result, Tensor, ensure};

use super::{
    Checkpoint, Entry, Metadata, Outgoing, TensorFile, Vocabulary,
    checkpoint::{Architecture, origin},
    recipe::Recipe,
    saved,
    saved::Saved,
    tensor_file,
    tensor_file::{in_order, names_gguf, names_onnx},
};
use crate::{dna::Parameters, families::translation};

const TOKENIZER: &str = "tokenizer.json";

/// How [`Conversion::write`] stores a model. The default keeps the values as they are.
///
/// ```no_run
/// # use neurula::{Checkpoint, Conversion, DType};
/// let model = Checkpoint::open("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// Conversion::default().dtype(DType::Q8_0).write(&model, "model.gguf")?;
/// # Ok::<(), neurula::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    dtype: Option<DType>,
    uniform: bool,
    registry: Registry,
}

/// What became of one tensor.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Converted {
    /// Its name in the new file.
    pub name: String,
    /// Its dtype there.
    pub dtype: DType,
    /// Its bytes there.
    pub size: usize,
    /// The dtype that it would have had, if its rows had been whole blocks of that.
    pub wanted: Option<DType>,
}

impl Conversion {
    /// Stores the weights as `dtype`. In a GGUF that is the matrices, and the small tensors are f32.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Unless `uniform`, the matrices of a language model that suffer most from a block format get more bits.
    /// With [`DType::Q4_K`], that makes the mix known as Q4_K_M.
    pub fn uniform(self, uniform: bool) -> Self {
        Self { uniform, ..self }
    }

    /// Sets the kinds of layer that a saved network may use.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Writes `model` to a `.gguf` or a `.safetensors` file, atomically, with its architecture and tokenizer. An `.onnx` file
    /// gets one step of its network, in f32.
    pub fn write(&self, model: &Checkpoint, path: impl AsRef<Path>) -> Result<Vec<Converted>> {
        let path = path.as_ref();
        self.check(model, path).in_file(path)?;
        if let Architecture::Refused(_) | Architecture::Adapter(_) = model.architecture {
            model.config()?;
        }
        if names_onnx(path) {
            let network = model.blueprint(&self.registry)?;
            let report = |(name, tensor): (_, Tensor)| Converted {
                name,
                dtype: DType::F32,
                size: 4 * tensor.len(),
                wanted: None,
            };
            return super::save(&network, path).map(|()| network.tensors().into_iter().map(report).collect());
        }
        require_whole_tokenizer(model).in_file(model.source())?;
        let (mut metadata, planned) = match (&model.architecture, names_gguf(path)) {
            (Architecture::Saved(_, Some(_)), true) if self.has_family_layers(model) => {
                self.to_gguf(model)?
            }
            (Architecture::Saved(..), _) => self.network(model, path)?,
            (_, false) => self.to_safetensors(model)?,
            (_, true) => self.to_gguf(model)?,
        };
        if names_gguf(path) {
            Recipe::label(&mut metadata, self.dtype, planned.iter().map(|(outgoing, _)| outgoing));
        }
        let (tensors, wanted): (Vec<_>, Vec<_>) = planned.into_iter().unzip();
        tensor_file::write(&metadata, &tensors, path)?;
        let report = |(outgoing, wanted): (Outgoing, _)| Converted {
            size: outgoing.size(),
            name: outgoing.name,
            dtype: outgoing.dtype,
            wanted,
        };
        Ok(tensors.into_iter().zip(wanted).map(report).collect())
    }

    fn check(&self, model: &Checkpoint, path: &Path) -> Result<()> {
        let is_safetensors =
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("safetensors"));
        ensure!(
            is_safetensors || names_gguf(path) || names_onnx(path),
            Invalid,
            "its name must end in .gguf, .safetensors or .onnx"
        );
        if let Some(dtype) = self.dtype {
            dtype.require_weight()?;
            ensure!(
                !names_onnx(path) || dtype == DType::F32,
                Invalid,
                "an ONNX file is written in f32, not {dtype}"
            );
            ensure!(!(is_safetensors && dtype.is_quantized()), Invalid, "{dtype} needs a .gguf file");
        }
        model.require_apart(path)
    }

    /// A float tensor's dtype where no block format is possible.
    fn plain(&self, (name, tensor): (String, Tensor)) -> Planned {
        let dtype = match (self.dtype, tensor.dtype()) {
            (Some(dtype), own) if own.is_float() => dtype,
            (None, own) if own.is_quantized() => DType::F32,
            (_, own) => own,
        };
        (Outgoing { name, tensor, dtype }, None)
    }

    fn network(&self, model: &Checkpoint, path: &Path) -> Result<(Metadata, Vec<Planned>)> {
        let mut blueprint = model.blueprint(&self.registry)?;
        if let Some(dtype) = self.dtype {
            blueprint = blueprint.convert(dtype).in_file(model.source())?;
        }
        let plan = |pair: (String, Tensor)| match pair.1.dtype().is_quantized() && !names_gguf(path) {
            true => self.plain(pair),
            false => (Outgoing::unchanged(pair), None),
        };
        Ok((super::save::metadata(&blueprint, path)?, blueprint.tensors().into_iter().map(plan).collect()))
    }

    fn to_safetensors(&self, model: &Checkpoint) -> Result<(Metadata, Vec<Planned>)> {
        let files = origin::companions(model)?;
        // A model's GGUF has its metadata in those files now.
        let mut metadata = match model.architecture {
            Architecture::Gguf(_) => Metadata::default(),
            _ if model.stored.is_gguf => model.metadata().portable(),
            _ => model.metadata().clone(),
        };
        if !files.is_empty() {
            metadata.set(saved::KEY, Saved::with_files(files)?);
        }
        // transformers looks for this.
        metadata.0.entry("format".into()).or_insert(Entry::Text("pt".into()));
        Ok((metadata, model.tensors().into_iter().map(|pair| self.plain(pair)).collect()))
    }

    fn to_gguf(&self, model: &Checkpoint) -> Result<(Metadata, Vec<Planned>)> {
        let (file, is_model) = match &model.architecture {
            Architecture::Folder(_) | Architecture::Saved(..) => (&self.translate(model)?, true),
            other => (&*model.stored, matches!(other, Architecture::Gguf(_))),
        };
        let metadata = if file.is_gguf { file.metadata.clone() } else { file.metadata.portable() };
        let recipe = Recipe::new(self.dtype, is_model && !self.uniform, file);
        let plan = |(name, tensor): (String, Tensor)| {
            let keeps = self.dtype.is_none() && !is_model;
            let (dtype, wanted) = if keeps { (tensor.dtype(), None) } else { recipe.dtype(&name, &tensor) };
            (Outgoing { name, tensor, dtype }, wanted)
        };
        Ok((metadata, in_order(&file.tensors).into_iter().map(plan).collect()))
    }

    /// Whether a saved network still has the layers that its config describes.
    fn has_family_layers(&self, model: &Checkpoint) -> bool {
        let compare = || {
            let network = model.outline(&self.registry)?;
            let (_, described) = translation::to_gguf(&model.config()?.0, &network)?;
            translation::require_alike(described.layers(), network.layers())
        };
        compare().is_ok()
    }

    /// A folder as llama.cpp would have it. Reading that back must give the same network.
    fn translate(&self, model: &Checkpoint) -> Result<TensorFile> {
        let (blueprint, (config, path)) = (model.blueprint(&self.registry)?, model.config()?);
        let (mut file, expected) = translation::to_gguf(&config, &blueprint).in_file(&path)?;
        let again =
            Checkpoint::of_file(model.source(), file.clone()).and_then(|copy| copy.blueprint(&self.registry));
        let lost = |error: Error| {
            Error::Unsupported(format!(
                "a GGUF file cannot hold this model: {}; write a .safetensors file",
                error.cause()
            ))
        };
        again
            .and_then(|again| translation::require_alike(expected.layers(), again.layers()))
            .and_then(|()| translation::require_portable(&config, &file))
            .map_err(lost)
            .in_file(path)?;

        let size = blueprint.vocabulary().unwrap_or(0);
        Vocabulary::store(Vocabulary::of_folder(model, size)?.as_ref(), &mut file.metadata);
        Ok(file)
    }
}

/// Fails if the model has a tokenizer, or may have one, that would not go along.
fn require_whole_tokenizer(model: &Checkpoint) -> Result<()> {
    let Some(folder) = model.folder() else { return Ok(()) };
    [TOKENIZER, "tokenizer_config.json", "generation_config.json"]
        .into_iter()
        .try_for_each(|name| folder.require_known(name))?;
    if folder.find(TOKENIZER)?.is_none() {
        for other in ["vocab.json", "merges.txt", "tokenizer.model", "vocab.txt"] {
            ensure!(
                folder.find(other)?.is_none(),
                Unsupported,
                "its tokenizer is in {other}, and neurula reads only {TOKENIZER}; transformers' `save_pretrained` writes that"
            );
        }
    }
    Ok(())
}

/// A tensor to write, and the dtype that did not fit it.
type Planned = (Outgoing, Option<DType>);
