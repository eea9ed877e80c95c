//! A model's files, opened but not yet made into a network.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use neurula_layers::{Fill, Registry};
use neurula_systems::{Blueprint, dna::Parameters};
use neurula_tensor::{Context, Error, Result, Tensor, ensure};

use super::{Json, folder::Folder, saved, tensor_file::TensorFile};
use crate::families;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The tensors of a safetensors file, a Hugging Face folder or a hub id.
///
/// Files are mapped, not read, so opening is quick at any size. Do not rewrite a file in place while its
/// tensors are in use; replacing or deleting it is fine.
pub struct Checkpoint {
    source: PathBuf,
    tensors: HashMap<String, Tensor>,
    architecture: Architecture,
}

enum Architecture {
    /// A plain file of tensors.
    Unknown,
    /// The metadata of a file that neurula wrote.
    Saved(String),
    /// In this folder's config.json.
    Family(Folder),
}

impl Checkpoint {
    /// Opens a file or a folder. If there is none and `source` looks like `owner/name`, it is a hub id, and
    /// is downloaded unless it is in the hub's cache.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let source = source.as_ref().to_owned();
        let (tensors, architecture) = if source.is_file() {
            let TensorFile { tensors, mut metadata } = TensorFile::open(&source)?;
            (
                tensors.into_iter().collect(),
                metadata.remove(saved::KEY).map_or(Architecture::Unknown, Architecture::Saved),
            )
        } else {
            let folder = Folder::open(&source)?;
            (folder_tensors(&folder, &source)?, Architecture::Family(folder))
        };
        Ok(Self { source, tensors, architecture })
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// The `model_type` of a Hugging Face model, `neurula` for a saved network, and `None` for plain tensors.
    pub fn architecture(&self) -> Result<Option<String>> {
        match &self.architecture {
            Architecture::Unknown => Ok(None),
            Architecture::Saved(_) => Ok(Some(saved::KEY.to_owned())),
            Architecture::Family(_) => match self.file("config.json")? {
                Some(path) => Json::read(&path)?.get("model_type").in_file(path),
                None => Ok(None),
            },
        }
    }

    /// The network, with its tensors still in the mapped files. `registry` lists the kinds of layer that a
    /// saved network may use.
    pub fn blueprint(&self, registry: &Registry) -> Result<Blueprint> {
        let builder = match &self.architecture {
            Architecture::Unknown => {
                let cause = "it holds tensors but no architecture; give its Hugging Face folder, or a file that neurula saved";
                return Err(Error::Missing(cause.into())).in_file(&self.source);
            }
            Architecture::Saved(text) => saved::describe(text, registry).in_file(&self.source)?,
            Architecture::Family(folder) => {
                let path = folder.require("config.json").in_file(&self.source)?;
                families::describe(&Json::read(&path)?, &self.tensors).in_file(path)?
            }
        };
        let blueprint = builder.build_from(Fill::From(&|name| self.tensor(name).cloned()));
        blueprint.and_then(|blueprint| self.require_all_used(blueprint)).in_file(&self.source)
    }

    /// A tensor that nothing reads means that the architecture is not what it seems.
    fn require_all_used(&self, blueprint: Blueprint) -> Result<Blueprint> {
        let used: BTreeSet<_> = blueprint.tensors().into_iter().map(|(name, _)| name).collect();
        let is_family = matches!(self.architecture, Architecture::Family(_));
        let unused = self
            .tensors
            .keys()
            .filter(|name| !(used.contains(*name) || is_family && families::is_redundant(name)));
        match unused.min() {
            Some(name) => {
                Err(Error::Format(format!("tensor `{name}` has no place in the described architecture")))
            }
            None => Ok(blueprint),
        }
    }

    /// Another file of a Hugging Face model.
    pub(crate) fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let Architecture::Family(folder) = &self.architecture else { return Ok(None) };
        folder.find(name).in_file(&self.source)
    }

    #[cfg(feature = "text")]
    pub(crate) fn source(&self) -> &Path {
        &self.source
    }
}

impl Parameters for Checkpoint {
    /// Sorted by name, with layer 2 before layer 10.
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let mut tensors: Vec<_> = self.tensors.clone().into_iter().collect();
        let part = |part: &str| (part.parse::<u64>().ok(), part.to_owned());
        tensors.sort_by_cached_key(|(name, _)| name.split('.').map(part).collect::<Vec<_>>());
        tensors
    }
}

fn folder_tensors(folder: &Folder, source: &Path) -> Result<HashMap<String, Tensor>> {
    if let Some(path) = folder.find(WEIGHTS).in_file(source)? {
        return Ok(TensorFile::open(&path)?.tensors.into_iter().collect());
    }
    let missing = || Error::Missing(format!("the weights are missing: there is no {WEIGHTS} and no {INDEX}"));
    let index = folder.find(INDEX).and_then(|index| index.ok_or_else(missing)).in_file(source)?;
    let shards: BTreeMap<String, String> = Json::read(&index)?.require("weight_map").in_file(&index)?;
    let mut tensors = HashMap::new();
    for shard in shards.values().collect::<BTreeSet<_>>() {
        let path = folder.require(shard).in_file(&index)?;
        let add = |(name, tensor): (String, Tensor)| {
            ensure!(!tensors.contains_key(&name), Format, "tensor `{name}` is also in an earlier shard");
            tensors.insert(name, tensor);
            Ok(())
        };
        TensorFile::open(&path)?.tensors.into_iter().try_for_each(add).in_file(&path)?;
    }
    match shards.iter().find(|(name, _)| !tensors.contains_key(*name)) {
        Some((name, shard)) => {
            Err(Error::Missing(format!("tensor `{name}` is missing from {shard}"))).in_file(index)
        }
        None => Ok(tensors),
    }
}
