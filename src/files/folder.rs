//! A Hugging Face model's files: on disk, on the hub or in memory.
//!
//! A `Folder` finds a file by its name wherever the model is, and downloads it only when it is asked for. It joins the
//! shards that an index lists into one set of tensors, and refuses a name that points outside the folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use neurula_tensor::{Context, Error, Result, SharedBytes, Tensor, ensure};

use super::{Asset, Json, TensorFile, tensor_file::names_gguf};

/// The model in the folder of a run.
pub const CHAMPION: &str = "best.safetensors";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The same two for PyTorch's own format, which count only without those.
const TORCH_WEIGHTS: &str = "pytorch_model.bin";
const TORCH_INDEX: &str = "pytorch_model.bin.index.json";
const MODEL_ENDINGS: [&str; 8] = ["safetensors", "gguf", "onnx", "pt", "pth", "ckpt", "bin", "npz"];

#[derive(Clone)]
pub enum Folder {
    Local(PathBuf),
    #[cfg(feature = "hub")]
    Hub(super::hub::Repository),
    Memory(BTreeMap<String, SharedBytes>),
}

impl Folder {
    /// A folder that exists, or else a hub id such as `owner/name`.
    pub fn open(source: &Path) -> Result<Self> {
        if source.is_dir() {
            return Ok(Self::Local(source.to_owned()));
        }
        match hub_id(source) {
            #[cfg(feature = "hub")]
            Some(id) => super::hub::Repository::open(id).map(Self::Hub),
            #[cfg(not(feature = "hub"))]
            Some(_) => Err(Error::Missing(
                "no such file or folder, and neurula was built without its `hub` feature".into(),
            )),
            None => Err(Error::Missing("no such file or folder".into())),
        }
        .in_file(source)
    }

    /// The file of that name, if the model has one. This downloads it if need be.
    pub fn find(&self, name: &str) -> Result<Option<Asset>> {
        let inside = Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
        ensure!(inside, Format, "`{name}` points outside the model's folder");
        let path = match self {
            Self::Local(folder) => Some(folder.join(name)).filter(|path| path.is_file()),
            #[cfg(feature = "hub")]
            Self::Hub(repository) => repository.fetch(name).in_file(name)?,
            Self::Memory(files) => {
                return Ok(files.get(name).map(|bytes| Asset { path: name.into(), bytes: bytes.clone() }));
            }
        };
        path.as_deref().map(Asset::open).transpose()
    }

    /// Where its files lie on the disk, if they do.
    pub fn path(&self) -> Option<PathBuf> {
        match self {
            Self::Local(folder) => Some(folder.clone()),
            #[cfg(feature = "hub")]
            Self::Hub(repository) => Some(repository.snapshot()),
            Self::Memory(_) => None,
        }
    }

    pub fn require(&self, name: &str) -> Result<Asset> {
        self.find(name)?.ok_or_else(|| Error::Missing(format!("{name} is missing{}", self.hint(name))))
    }

    /// Fails if the model may have this file, and there is no way to get it.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables, reason = "only the hub can leave that open"))]
    pub fn require_known(&self, name: &str) -> Result<()> {
        #[cfg(feature = "hub")]
        if let Self::Hub(repository) = self
            && let Some(cause) = repository.why_unknown(name)
        {
            return Err(Error::Missing(format!("the model may have a {name}, but {cause}")));
        }
        Ok(())
    }

    /// What may explain that a file is missing, as the end of a sentence.
    fn hint(&self, name: &str) -> String {
        match self {
            Self::Local(folder) => {
                let (path, paths) = (folder.join(name), listing(folder));
                let is_alike =
                    |other: &PathBuf| *other != path && other.as_os_str().eq_ignore_ascii_case(&path);
                let renamed = paths
                    .iter()
                    .find(|other| is_alike(other))
                    .map(|other| format!("; rename {}", other.display()));
                let broken = path.is_symlink().then(|| "; it is a link that leads nowhere".to_owned());
                let gguf = paths.iter().filter(|path| name == WEIGHTS && names_gguf(path)).min();
                renamed
                    .or(broken)
                    .or(gguf.map(|path| format!("; try {}", path.display())))
                    .unwrap_or_default()
            }
            #[cfg(feature = "hub")]
            Self::Hub(repository) => {
                repository.why_unknown(name).map(|cause| format!("; {cause}")).unwrap_or_default()
            }
            _ => String::new(),
        }
    }

    /// Whether it is known to have shards, without asking the hub.
    fn has_cached_shards(&self) -> bool {
        match self {
            #[cfg(feature = "hub")]
            Self::Hub(repository) => repository.is_cached(INDEX) && !repository.is_cached(WEIGHTS),
            _ => false,
        }
    }

    /// The tensors of the one file or of all the shards, if it has any. `source` names the folder in errors.
    pub fn weights(&self, source: &Path) -> Result<Option<TensorFile>> {
        let single = if self.has_cached_shards() { None } else { self.find(WEIGHTS).in_file(source)? };
        if let Some(asset) = single {
            return self.require_one_set(TensorFile::read(&asset)?, source).map(Some);
        }
        if let Some(shards) = self.joined_shards(INDEX, source)? {
            return Ok(Some(shards));
        }
        match self.find(TORCH_WEIGHTS).in_file(source)? {
            Some(asset) => TensorFile::read(&asset).map(Some),
            None => self.joined_shards(TORCH_INDEX, source),
        }
    }

    /// Tells the hub's cache that this is the model's latest revision, once its weights have been read.
    pub fn make_current(&self) {
        #[cfg(feature = "hub")]
        if let Self::Hub(repository) = self {
            repository.make_current();
        }
    }

    /// Saving a model into a folder again can leave the old weights beside the new.
    fn require_one_set(&self, single: TensorFile, source: &Path) -> Result<TensorFile> {
        let is_local = matches!(self, Self::Local(_) | Self::Memory(_));
        let Some(shards) = is_local.then(|| self.joined_shards(INDEX, source).ok().flatten()).flatten()
        else {
            return Ok(single);
        };
        let is_same = |(name, tensor): (&String, &Tensor)| {
            shards.tensors.get(name).is_some_and(|other| {
                (other.shape(), other.dtype(), other.bytes())
                    == (tensor.shape(), tensor.dtype(), tensor.bytes())
            })
        };
        if single.tensors.len() == shards.tensors.len() && single.tensors.iter().all(is_same) {
            return Ok(single);
        }
        let cause = format!(
            "it holds two different sets of weights, {WEIGHTS} and the shards of {INDEX}; delete the older"
        );
        Err(Error::Format(cause)).in_file(source)
    }

    fn joined_shards(&self, index: &str, source: &Path) -> Result<Option<TensorFile>> {
        let Some(index) = self.find(index).in_file(source)? else { return Ok(None) };
        let shards: BTreeMap<String, String> =
            Json::read(&index)?.require("weight_map").in_file(&index.path)?;
        let mut whole = TensorFile::default();
        for shard in shards.values().collect::<BTreeSet<_>>() {
            let asset = self.require(shard).in_file(&index.path)?;
            whole.extend(TensorFile::read(&asset)?.tensors).in_file(&asset.path)?;
        }
        match shards.iter().find(|(name, _)| !whole.tensors.contains_key(*name)) {
            Some((name, shard)) => {
                Err(Error::Missing(format!("tensor `{name}` is missing from {shard}"))).in_file(index.path)
            }
            None => Ok(Some(whole)),
        }
    }

    /// The names of the files that an index lists.
    pub fn shards(&self) -> Result<Vec<String>> {
        let Some(index) = self.find(INDEX)? else { return Ok(Vec::new()) };
        Ok(Json::read(&index)?.or("weight_map", BTreeMap::<String, _>::new())?.into_values().collect())
    }

    pub fn no_weights(&self) -> Error {
        Error::Missing(format!(
            "the weights are missing: there is no {WEIGHTS}, no {INDEX} and no {TORCH_WEIGHTS}{}",
            self.hint(WEIGHTS)
        ))
    }
}

/// Whether its name ends as that of a file of tensors does.
pub fn names_model(path: &Path) -> bool {
    path.extension().is_some_and(|ending| MODEL_ENDINGS.iter().any(|own| ending.eq_ignore_ascii_case(own)))
}

fn listing(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

#[cfg(feature = "cli")]
pub fn is_hub_id(source: &Path) -> bool {
    hub_id(source).is_some()
}

/// Anything that looks more like a mistyped path is not sent to the hub.
fn hub_id(source: &Path) -> Option<&str> {
    let id = source.to_str()?;
    let (owner, name) = id.split_once('/')?;
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file = names_model(source) || name.to_lowercase().ends_with(".json");
    (is_word(owner) && is_word(name) && !is_file && !Path::new(owner).exists()).then_some(id)
}
