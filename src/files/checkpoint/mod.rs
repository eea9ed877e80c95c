//! A model's files, opened but not yet made into a network.
//!
//! Opening reads the headers, and notes where the architecture is described: in a config.json, in a GGUF's metadata, in
//! neurula's own entry, or nowhere. Tensors can then be listed and compared even if the model cannot run. Building the
//! network fails on a tensor that no layer takes, apart from known spare ones such as old buffers.

mod adapter;
pub mod origin;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use neurula_layers::{Fill, Registry};
use neurula_systems::{Blueprint, BlueprintInternals, NetworkBuilderInternals};
use neurula_tensor::{Context, Error, Result, SharedBytes, Tensor, platform::require_files};

use self::{adapter::Adapter, origin::Origin};
use super::{
    Asset, Json, Metadata, Provenance, TensorFile, Tensors,
    folder::{CHAMPION, Folder},
    formats::may_be_safetensors,
    gguf, neat_python, saved,
    saved::{COMPANIONS_KEY, Saved},
    tensor_file::{CHECKSUM, in_order, names_gguf, names_onnx},
};
use crate::{
    analysis::Options,
    dna::Parameters,
    families,
    families::{Family, Head, translation},
};

pub const CONFIG: &str = "config.json";
/// What errors call a model that has no path.
const IN_MEMORY: &str = "the model in memory";

/// The tensors of a safetensors, GGUF or ONNX file, one of `torch.save` or `numpy.savez`, a Hugging Face folder, a hub id, a PEFT
/// adapter, or a network that neat-python exported.
///
/// Large files are mapped, not read, so opening is quick at any size. Replacing or deleting a file while its tensors are
/// in use is fine. Once it has been rewritten in place, loading or saving those tensors is an error.
///
/// A GGUF of a known family shows the names, shapes and values of its Hugging Face folder.
/// [`Checkpoint::stored`] has them as they are in the file.
///
/// ```
/// use neurula::{Checkpoint, layers::Registry, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("brain.safetensors");
/// neurula::save(&Network::builder(4).layer(Linear::new(2).named("head")).build()?, &path)?;
/// let checkpoint = Checkpoint::open(&path)?;
/// assert_eq!(checkpoint.tensor("head.weight").unwrap().shape(), [2, 4]);
/// assert_eq!(checkpoint.blueprint(&Registry::default())?.outputs(), 2);
/// # Ok::<(), neurula::Error>(())
/// ```
#[derive(Clone)]
pub struct Checkpoint {
    pub(super) source: PathBuf,
    pub(super) stored: Arc<TensorFile>,
    /// The tensors as a folder would have them, if the stored ones are not.
    translated: Option<Arc<Tensors>>,
    pub(super) architecture: Architecture,
}

neurula_tensor::debug_fields!(Checkpoint: source);

#[derive(Clone)]
pub enum Architecture {
    /// A plain file of tensors, or a GGUF of another family.
    Unknown,
    /// The description of a network that neurula saved, and the config and the tokenizer that went along.
    Saved(String, Option<Folder>),
    /// In this folder's config.json.
    Folder(Folder),
    /// In the GGUF's metadata.
    Gguf(&'static Family),
    /// A graph that is no network of neurula's, for this reason.
    #[cfg_attr(not(feature = "onnx"), expect(dead_code, reason = "only ONNX has graphs"))]
    Refused(Error),
    /// That of its base.
    Adapter(Arc<Adapter>),
}

impl Checkpoint {
    /// Opens a file, any part of a split GGUF, or a folder, which for a run is its champion. If there is none and `source` looks like
    /// `owner/name`, it is a hub id, and is downloaded unless it is in the hub's cache.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let source = source.as_ref();
        require_files().in_file(source)?;
        if source.is_file() {
            Self::open_file(source)
        } else if source.join(CHAMPION).is_file() && !source.join(CONFIG).exists() {
            Self::open_file(source.join(CHAMPION))
        } else {
            Self::of_folder(source, Folder::open(source)?)
        }
    }

    /// Opens one file, or any part of a GGUF. It never asks the hub.
    pub fn open_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        require_files().in_file(path)?;
        if !path.is_file() {
            return Err(Error::Missing("no such file".into())).in_file(path);
        }
        let beside = Folder::Local(path.with_file_name(""));
        if adapter::WEIGHTS.iter().any(|name| path.ends_with(name))
            && path.with_file_name(adapter::CONFIG).is_file()
        {
            return Self::of_adapter(path, &beside);
        }
        Self::of_asset(Asset::open(path)?, &beside)
    }

    /// Takes over the bytes of one file, such as a `Vec` or those of `include_bytes!`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::of_asset(
            Asset { path: IN_MEMORY.into(), bytes: Arc::new(bytes) },
            &Folder::Memory(BTreeMap::new()),
        )
    }

    /// Reads one file to its end.
    pub fn from_reader(reader: impl Read) -> Result<Self> {
        Self::from_bytes(super::read_to_end(reader)?)
    }

    /// Takes over several files by name: those of a Hugging Face folder, or the parts of a split GGUF.
    pub fn from_files<B: AsRef<[u8]> + Send + Sync + 'static>(
        files: impl IntoIterator<Item = (impl Into<String>, B)>,
    ) -> Result<Self> {
        let files: BTreeMap<String, SharedBytes> =
            files.into_iter().map(|(name, bytes)| (name.into(), Arc::new(bytes) as _)).collect();
        let (first, folder) =
            (files.keys().find(|name| names_gguf(name.as_ref())).cloned(), Folder::Memory(files));
        match first {
            Some(name) => Self::of_asset(folder.require(&name)?, &folder),
            None => Self::of_folder(IN_MEMORY.as_ref(), folder),
        }
    }

    fn of_folder(source: &Path, folder: Folder) -> Result<Self> {
        let (weights, has_adapter) =
            (folder.weights(source)?, folder.find(adapter::CONFIG).in_file(source)?.is_some());
        let adapter = has_adapter.then(|| Self::of_adapter(source, &folder)).transpose()?;
        let model = match (weights, adapter) {
            (Some(weights), None) => Self::of_weights(source, weights, folder.clone()),
            (Some(weights), Some(adapter)) => {
                Self::of_weights(source, weights, folder.clone()).with_adapter(&adapter)?
            }
            (None, adapter) => adapter.ok_or_else(|| folder.no_weights()).in_file(source)?,
        };
        folder.make_current();
        Ok(model)
    }

    fn of_weights(source: &Path, weights: TensorFile, folder: Folder) -> Self {
        let stored = Arc::new(weights);
        let mut model = Self {
            source: source.to_owned(),
            stored,
            translated: None,
            architecture: Architecture::Folder(folder),
        };
        if families::may_lack_embedding(model.shown()) {
            let config = model.config().ok();
            model.translated = config
                .and_then(|(config, _)| families::with_head_as_embedding(&config, model.shown()))
                .map(Arc::new);
        }
        model
    }

    /// `beside` holds any other parts.
    fn of_asset(asset: Asset, beside: &Folder) -> Result<Self> {
        // A model of ONNX starts with the key of its version.
        let starts_as_onnx = matches!(asset.bytes(), [8, 1..=31, 0x10..=0x7f, ..]);
        if (names_onnx(&asset.path) || starts_as_onnx) && !may_be_safetensors(asset.bytes()) {
            return Self::of_onnx(&asset, beside).in_file(&asset.path);
        }
        let mut file =
            TensorFile::read(&asset).or_else(|error| exported_network(&asset).unwrap_or(Err(error)))?;
        if file.is_gguf {
            let name = asset.path.file_name().unwrap_or_default().to_string_lossy();
            file = gguf::join(file, &name, |name| beside.require(name)).in_file(&asset.path)?;
        }
        Self::of_file(&asset.path, file).in_file(&asset.path)
    }

    #[cfg(feature = "onnx")]
    fn of_onnx(asset: &Asset, beside: &Folder) -> Result<Self> {
        let (file, refusal) = super::onnx::read(asset, beside)?;
        let model = Self::of_file(&asset.path, file)?;
        Ok(Self { architecture: refusal.map_or(model.architecture, Architecture::Refused), ..model })
    }

    #[cfg(not(feature = "onnx"))]
    fn of_onnx(_: &Asset, _: &Folder) -> Result<Self> {
        Err(super::formats::without_feature("onnx"))
    }

    pub(super) fn of_file(source: &Path, stored: TensorFile) -> Result<Self> {
        let (mut architecture, mut translated) = (Architecture::Unknown, None);
        if let Some(text) = stored.metadata.get::<String>(saved::KEY)? {
            architecture = match Saved::files(&text) {
                Some(files) => Architecture::Folder(Folder::Memory(files)),
                None => {
                    let unreadable =
                        || Error::Format(format!("`{COMPANIONS_KEY}` is damaged, or from a later neurula"));
                    let files = stored.metadata.get::<String>(COMPANIONS_KEY)?;
                    let files = files.map(|text| Saved::files(&text).ok_or_else(unreadable)).transpose()?;
                    Architecture::Saved(text, files.map(Folder::Memory))
                }
            };
        } else if stored.is_gguf
            && let Some(family) = translation::family(&stored.metadata)?
        {
            translated = Some(Arc::new(translation::tensors_from_gguf(family, &stored)?));
            architecture = Architecture::Gguf(family);
        }
        Ok(Self { source: source.to_owned(), stored: Arc::new(stored), translated, architecture })
    }

    pub(super) fn shown(&self) -> &Tensors {
        self.translated.as_deref().unwrap_or(&self.stored.tensors)
    }

    /// The tensor called `name`. In a GGUF, that is its Hugging Face name or else the stored one.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.shown().get(name).or_else(|| self.stored.tensors.get(name))
    }

    pub(crate) fn require(&self, name: &str) -> Result<&Tensor> {
        self.tensor(name).ok_or_else(|| Error::Missing(format!("tensor `{name}` is missing")))
    }

    /// The tensors exactly as the files hold them, sorted by name.
    pub fn stored(&self) -> Vec<(String, Tensor)> {
        in_order(&self.stored.tensors)
    }

    /// Whether it shows other tensors than the stored ones.
    #[cfg(feature = "cli")]
    pub(crate) fn is_translated(&self) -> bool {
        self.translated.is_some()
    }

    /// Sentences on what opening it has left out or changed, such as an optimiser's tensors or a graph's later outputs.
    pub fn notes(&self) -> &[String] {
        &self.stored.notes
    }

    /// The metadata of the file. Shards of safetensors have none.
    pub fn metadata(&self) -> &Metadata {
        &self.stored.metadata
    }

    /// The `model_type` of a Hugging Face model, also if it is in a GGUF; the name that any other GGUF gives;
    /// `neurula` for any other saved network; and `None` for plain tensors.
    pub fn architecture(&self) -> Result<Option<String>> {
        match &self.architecture {
            Architecture::Unknown => self.metadata().get(gguf::ARCHITECTURE).in_file(&self.source),
            Architecture::Saved(_, None) => Ok(Some(saved::KEY.to_owned())),
            Architecture::Gguf(family) => Ok(Some(family.name.to_owned())),
            Architecture::Refused(_) => Ok(Some("onnx".into())),
            Architecture::Adapter(_) => Ok(Some("lora".into())),
            Architecture::Folder(_) | Architecture::Saved(..) => match self.file(CONFIG)? {
                Some(asset) => Json::read(&asset)?.get("model_type").in_file(asset.path),
                None => Ok(None),
            },
        }
    }

    /// The network, with its tensors still in the mapped files. `registry` lists the kinds of layer that a
    /// saved network may use.
    pub fn blueprint(&self, registry: &Registry) -> Result<Blueprint> {
        let network = Origin::attach(self, self.build(registry, Head::Compared)?);
        let provenance = Provenance::read(self.metadata()).in_file(&self.source)?;
        Ok(provenance.into_iter().fold(network, |network, provenance| provenance.attach(network)))
    }

    /// As [`Checkpoint::blueprint`], but it reads no weights, and so takes a stored head for the copy of the
    /// embedding that the config says it is.
    pub(crate) fn outline(&self, registry: &Registry) -> Result<Blueprint> {
        self.build(registry, Head::Trusted)
    }

    /// The config of a model family, and the file that it came from.
    pub(super) fn config(&self) -> Result<(Json, PathBuf)> {
        match &self.architecture {
            Architecture::Folder(folder) | Architecture::Saved(_, Some(folder)) => {
                let asset = folder.require(CONFIG).in_file(&self.source)?;
                Ok((Json::read(&asset)?, asset.path))
            }
            Architecture::Gguf(family) => {
                Ok((translation::config_from_gguf(family, &self.stored).in_file(&self.source)?, self.source.clone()))
            }
            Architecture::Refused(error) => Err(error.clone()).in_file(&self.source),
            Architecture::Adapter(_) => {
                Err(Error::Missing("it is an adapter, and needs its base; `neurula convert` merges the two".into())).in_file(&self.source)
            }
            _ => Err(match self.architecture()? {
                Some(name) if name != gguf::PLAIN => translation::unsupported(&name),
                _ => Error::Missing(
                    "it holds tensors but no architecture; give its Hugging Face folder, or a file that neurula saved"
                        .into(),
                ),
            })
            .in_file(&self.source),
        }
    }

    fn build(&self, registry: &Registry, head: Head) -> Result<Blueprint> {
        let mut tensors = Cow::Borrowed(self.shown());
        let builder = if let Architecture::Saved(text, _) = &self.architecture {
            Saved::describe(text, registry).in_file(&self.source)?
        } else {
            let (mut config, path) = self.config()?;
            if let Architecture::Gguf(family) = self.architecture {
                translation::keep_packed(family, &self.stored, &mut config, &mut tensors);
            }
            families::describe(&config, &mut tensors, head).in_file(path)?
        };
        let blueprint = builder.build_from(Fill::From(&|name| tensors.get(name).cloned()));
        blueprint.and_then(|blueprint| require_all_used(&tensors, blueprint)).in_file(&self.source)
    }

    /// Where its config and its tokenizer are, if they are files.
    pub(super) fn folder(&self) -> Option<&Folder> {
        match &self.architecture {
            Architecture::Folder(folder) | Architecture::Saved(_, Some(folder)) => Some(folder),
            _ => None,
        }
    }

    /// Another file of a Hugging Face model.
    pub(crate) fn file(&self, name: &str) -> Result<Option<Asset>> {
        let Some(folder) = self.folder() else { return Ok(None) };
        folder.find(name).in_file(&self.source)
    }

    /// Whether it is a file that carries those of a folder.
    pub(super) fn is_converted(&self) -> bool {
        self.folder().is_some() && self.metadata().0.contains_key(saved::KEY)
    }

    /// Fails if writing `path` would replace one of this model's files.
    pub(crate) fn require_apart(&self, path: &Path) -> Result<()> {
        let own_folder = self.folder().and_then(Folder::path);
        let is_own = |other: &PathBuf| {
            let name = other.file_name().unwrap_or_default().to_string_lossy();
            let is_tensors = names_gguf(other) || names_onnx(other) || name.ends_with(".safetensors");
            let is_adapter = adapter::WEIGHTS.contains(&&*name);
            let stem = |path: &Path| Some(path.file_name()?.to_str()?.rsplitn(4, '-').nth(3)?.to_owned());
            if own_folder.is_some() {
                !is_tensors || is_adapter || (name.starts_with("model") && name.ends_with(".safetensors"))
            } else {
                is_adapter
                    || name.contains("-of-") && stem(other).is_some() && stem(other) == stem(&self.source)
            }
        };
        let folder = own_folder.clone().or(Some(self.source.clone()).filter(|own| own.is_dir()));
        let folder = folder.unwrap_or_else(|| self.source.with_file_name("."));
        let beside = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut shards = match &self.architecture {
            Architecture::Folder(files @ Folder::Local(_)) => files.shards()?,
            _ => Vec::new(),
        };
        shards.dedup();
        let named = shards.iter().map(|shard| folder.join(shard)).chain([self.source.clone()]);
        let (mut own, target) = (beside.filter(is_own).chain(named), path.canonicalize().ok());
        let is_taken = target.is_some() && own.any(|own| own.canonicalize().ok() == target);
        neurula_tensor::ensure!(!is_taken, Invalid, "the output would replace the input or the model");
        Ok(())
    }

    pub(crate) fn source(&self) -> &Path {
        &self.source
    }
}

/// The file that saving would make of a network of neat-python, if `asset` is one.
fn exported_network(asset: &Asset) -> Option<Result<TensorFile>> {
    /// Such a network with the most links takes 3 MB. A damaged model is not read as text.
    const MAX_BYTES: usize = 16 << 20;
    let json = match (asset.bytes().len() <= MAX_BYTES).then(|| Json::read(asset))? {
        Ok(json) => json,
        Err(error) => return (asset.path.extension()? == "json").then_some(Err(error)),
    };
    let make = || Saved::file(&neat_python::network(&json)?);
    json.has(neat_python::KIND).then(|| make().in_file(&asset.path))
}

/// A tensor that nothing reads means that the architecture is not what it seems.
fn require_all_used(tensors: &Tensors, blueprint: Blueprint) -> Result<Blueprint> {
    if blueprint.parameters().len() == tensors.len() {
        return Ok(blueprint);
    }
    let used: HashSet<_> = blueprint.tensors().into_iter().map(|(name, _)| name).collect();
    match tensors.keys().filter(|name| !used.contains(*name)).min() {
        Some(name) => {
            Err(Error::Format(format!("tensor `{name}` has no place in the described architecture")))
        }
        None => Ok(blueprint),
    }
}

impl Parameters for Checkpoint {
    /// Sorted by name, with layer 2 before layer 10.
    fn tensors(&self) -> Vec<(String, Tensor)> {
        in_order(self.shown())
    }

    fn comparable(&self) -> Vec<(String, Tensor)> {
        let saved =
            matches!(self.architecture, Architecture::Saved(..)).then(|| self.outline(&Registry::default()));
        let Some(Ok(network)) = saved else { return self.tensors() };
        in_order(&network.comparable().into_iter().collect())
    }

    fn options(&self) -> Options {
        let entries = match (self.file(CONFIG), self.metadata().get::<String>(gguf::ARCHITECTURE)) {
            _ if matches!(self.architecture, Architecture::Refused(_)) => {
                Some(("graph", serde_json::json!({ "nodes": self.metadata().0.get(CHECKSUM) })))
            }
            (Ok(Some(config)), _) => {
                Json::read(&config).ok().map(|config| (CONFIG, families::without_bookkeeping(config)))
            }
            (_, Ok(Some(family))) => {
                let own = self.metadata().0.iter().filter(|(key, _)| key.starts_with(&format!("{family}.")));
                Some((gguf::ARCHITECTURE, serde_json::json!(BTreeMap::from_iter(own))))
            }
            _ => None,
        };
        Options {
            entries,
            ..self.outline(&Registry::default()).map(|network| network.options()).unwrap_or_default()
        }
    }

    fn is_spare(&self, name: &str) -> bool {
        let is_model = matches!(self.architecture, Architecture::Folder(_) | Architecture::Gguf(_));
        is_model && (families::is_redundant(name) || families::is_copied_head(name, self.shown()))
    }
}
