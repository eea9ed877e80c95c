//! A network as a safetensors file that describes itself. docs/formats.md gives the format.

use std::path::Path;

use neurula_layers::{Description, Registry};
use neurula_systems::{Blueprint, NetworkBuilder, dna::Parameters};
use neurula_tensor::{Error, InputKind, Result, ensure};
use serde::{Deserialize, Serialize};

/// The metadata entry that holds the architecture.
pub const KEY: &str = "neurula";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Architecture {
    version: u32,
    input: InputKind,
    layers: Vec<Description>,
}

/// Writes a network's layers and weights as one safetensors file, atomically. The same network always gives
/// the same bytes. [`Blueprint::of`] copies a network or an agent out of a world.
pub fn save(blueprint: &Blueprint, path: impl AsRef<Path>) -> Result<()> {
    let layers = blueprint.layers().iter().map(Description::of).collect::<Result<_>>()?;
    let text = serde_json::to_string(&Architecture { version: VERSION, input: blueprint.input(), layers })
        .map_err(damaged)?;
    super::tensor_file::write(&blueprint.tensors(), Some((KEY.to_owned(), text)), path.as_ref())
}

/// The layers that the metadata entry describes, without their tensors.
pub fn describe(text: &str, registry: &Registry) -> Result<NetworkBuilder> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    ensure!(
        version == VERSION,
        Unsupported,
        "it has format version {version}, and this neurula reads {VERSION}; upgrade neurula"
    );
    let Architecture { input, layers, .. } = serde_json::from_str(text).map_err(damaged)?;
    layers
        .iter()
        .try_fold(NetworkBuilder::new(input), |network, layer| Ok(network.layer(registry.block(layer)?)))
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Format(format!("the description of the network is damaged: {error}"))
}
