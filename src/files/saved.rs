//! The metadata by which a file that neurula wrote describes itself. docs/formats.md gives the format.
//!
//! The entry `neurula` holds versioned JSON of one of two kinds. A saved network lists its layers and their options,
//! which a `Registry` makes into layers again. A converted model instead carries the text files of its folder, and is
//! opened as that folder would be.

use std::{collections::BTreeMap, sync::Arc};

use neurula_layers::{Description, Registry, RegistryInternals};
use neurula_systems::{Blueprint, NetworkBuilder};
use neurula_tensor::{Error, InputKind, Result, SharedBytes, require_version};
use serde::{Deserialize, Serialize};

use super::{Entry, TensorFile};
use crate::dna::Parameters;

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

fn entry(description: &impl Serialize) -> Result<Entry> {
    serde_json::to_string(description).map(Entry::Text).map_err(damaged)
}

impl Saved {
    pub fn new(blueprint: &Blueprint) -> Result<Self> {
        let layers = blueprint.layers().iter().map(Description::of).collect::<Result<_>>()?;
        Ok(Self { version: VERSION, input: blueprint.input(), layers })
    }

    /// The entry that describes the layers.
    pub fn of(blueprint: &Blueprint) -> Result<Entry> {
        entry(&Self::new(blueprint)?)
    }

    /// The file of a network that was read from another program's format, as saving it would be.
    pub fn file(network: &Blueprint) -> Result<TensorFile> {
        let mut file = TensorFile::default();
        file.metadata.set(KEY, Self::of(network)?);
        file.extend(network.tensors()).map(|()| file)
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
