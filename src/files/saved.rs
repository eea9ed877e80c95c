//! The metadata by which a file that neurula wrote describes itself. docs/formats.md gives the format.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use neurula_layers::{Description, Registry};
use neurula_systems::{Blueprint, NetworkBuilder, dna::Parameters};
use neurula_tensor::{Error, InputKind, Result, SharedBytes, require_version};
use serde::{Deserialize, Serialize};

use super::{Entry, Metadata, Outgoing, gguf, origin::Origin, tensor_file};

/// The metadata entry that holds the architecture.
pub const KEY: &str = "neurula";
/// The entry in which a saved network keeps the config and the tokenizer that it was loaded with.
pub const COMPANIONS_KEY: &str = "neurula.files";
const VERSION: u32 = 1;

/// Any network, layer by layer.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    version: u32,
    input: InputKind,
    layers: Vec<Description>,
}

/// A model of a family, with the text files that its folder would have.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Converted {
    version: u32,
    files: BTreeMap<String, String>,
}

/// Writes a network's layers and weights as one file, atomically: as GGUF if `path` ends in `.gguf`, which
/// quantised weights need, and otherwise as safetensors. The same network always gives the same bytes.
/// [`Blueprint::of`] copies a network or an agent out of a world.
///
/// A language model takes its config and its tokenizer along. One from a GGUF that is saved as a GGUF is again its
/// family's, for llama.cpp too, unless its layers have changed or been frozen.
pub fn save(blueprint: &Blueprint, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    if let Some(origin) = blueprint.origin::<Origin>().filter(|_| tensor_file::names_gguf(path))
        && origin.save_as_gguf(blueprint, path)?
    {
        return Ok(());
    }
    let tensors: Vec<_> = blueprint.tensors().into_iter().map(Outgoing::unchanged).collect();
    tensor_file::write(&Saved::metadata(blueprint, path)?, &tensors, path)
}

fn entry(description: &impl Serialize) -> Result<Entry> {
    serde_json::to_string(description).map(Entry::Text).map_err(damaged)
}

impl Saved {
    /// The entry that describes the layers.
    pub fn of(blueprint: &Blueprint) -> Result<Entry> {
        let layers = blueprint.layers().iter().map(Description::of).collect::<Result<_>>()?;
        entry(&Self { version: VERSION, input: blueprint.input(), layers })
    }

    pub fn metadata(blueprint: &Blueprint, path: &Path) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        metadata.set(KEY, Self::of(blueprint)?);
        if let Some(origin) = blueprint.origin::<Origin>() {
            metadata.set(COMPANIONS_KEY, Self::with_files(origin.companions()?)?);
        }
        if tensor_file::names_gguf(path) {
            metadata.set(gguf::ARCHITECTURE, Entry::Text(KEY.into()));
        }
        Ok(metadata)
    }

    pub fn with_files(files: BTreeMap<String, String>) -> Result<Entry> {
        entry(&Converted { version: VERSION, files })
    }

    /// The files in the metadata entry, if it is of that kind and of this version.
    pub fn files(text: &str) -> Option<BTreeMap<String, SharedBytes>> {
        let Converted { version: VERSION, files } = serde_json::from_str(text).ok()? else { return None };
        Some(files.into_iter().map(|(name, text)| (name, Arc::new(text) as _)).collect())
    }

    /// The layers that the metadata entry describes, without their tensors.
    pub fn describe(text: &str, registry: &Registry) -> Result<NetworkBuilder> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        require_version("it", version.into(), VERSION)?;
        let Self { input, layers, .. } = serde_json::from_str(text).map_err(damaged)?;
        layers
            .iter()
            .try_fold(NetworkBuilder::new(input), |network, layer| Ok(network.layer(registry.block(layer)?)))
    }
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Format(format!("the description of the network is damaged: {error}"))
}
