//! What a champion says about where it came from: its task, its seed and, for a table, the names of its columns and classes.
//!
//! It is an entry of the saved network's metadata, and stays with the network when that is loaded, edited and saved again.

use neurula_systems::{Blueprint, BlueprintInternals};
use neurula_tensor::{Error, Result, ensure, require_version};
use serde::{Deserialize, Serialize};

use super::{Entry, Metadata};

pub const KEY: &str = "neurula.champion";
const VERSION: u32 = 1;

/// Where a champion came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    version: u32,
    /// The name of its task.
    pub task: String,
    /// That of its run.
    pub seed: u64,
    /// Those of its table, if it was evolved on a CSV file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Columns>,
}

/// The names in a table of samples.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Columns {
    /// In the order of the network's inputs.
    pub features: Vec<String>,
    /// That of the column which it predicts.
    pub target: String,
    /// In the order of its outputs, and none for a regression.
    pub classes: Vec<String>,
}

/// All that a network carries besides its layers. A language model has what it kept of its files.
#[derive(Clone, Default)]
pub struct Attachments {
    pub provenance: Option<Provenance>,
    pub origin: Option<std::sync::Arc<dyn std::any::Any + Send + Sync>>,
}

impl Attachments {
    pub fn edit(network: Blueprint, edit: impl FnOnce(&mut Self)) -> Blueprint {
        let mut attachments = network.origin::<Self>().cloned().unwrap_or_default();
        edit(&mut attachments);
        network.with_origin(attachments)
    }
}

impl Provenance {
    pub(crate) fn new(task: &str, seed: u64, columns: Option<Columns>) -> Self {
        Self { version: VERSION, task: task.into(), seed, columns }
    }

    /// That of a `network` which is a champion or an elite, or was made from one.
    pub fn of(network: &Blueprint) -> Option<&Self> {
        network.origin::<Attachments>()?.provenance.as_ref()
    }

    pub(crate) fn attach(self, network: Blueprint) -> Blueprint {
        Attachments::edit(network, |attachments| attachments.provenance = Some(self))
    }

    pub(crate) fn read(metadata: &Metadata) -> Result<Option<Self>> {
        let Some(text) = metadata.get::<String>(KEY)? else { return Ok(None) };
        let damaged = |error| Error::Format(format!("`{KEY}` is damaged: {error}"));
        let entry: serde_json::Value = serde_json::from_str(&text).map_err(damaged)?;
        require_version(&format!("`{KEY}`"), entry["version"].as_u64().unwrap_or(0), VERSION)?;
        serde_json::from_value(entry).map(Some).map_err(damaged)
    }

    pub(crate) fn write(&self, metadata: &mut Metadata) {
        metadata.set(KEY, Entry::Text(serde_json::json!(self).to_string()));
    }
}

impl Columns {
    /// Fails unless a network that has learned these would read the `given` ones rightly.
    pub(crate) fn require_same(&self, given: &Self) -> Result<()> {
        for (what, learned, given) in
            [("features", &self.features, &given.features), ("classes", &self.classes, &given.classes)]
        {
            ensure!(
                learned == given,
                Invalid,
                "the network has learned the {what} {learned:?}, and the table has {given:?}"
            );
        }
        Ok(())
    }
}
