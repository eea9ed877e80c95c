//! How a run's state goes to its checkpoint and its journal, and comes back from them.

use std::path::Path;

use neurula_tensor::Context;
use serde::Deserialize;
use serde_json::json;

use super::{Run, checkpoint::Stored, journal, journal::Journal, metrics, setup::Setup};
use crate::{
    Result,
    evolution::{Settings, listener::Listener},
};

/// Only a run with a `journal` can give up an update or a checkpoint and lose no generation.
pub(super) fn listener<'a>(journal: &Option<Journal>, setup: &'a Setup<'_>) -> Listener<'a> {
    journal.as_ref().map(|_| Listener::of(setup.task())).unwrap_or_default()
}

impl Run<'_> {
    pub fn save_checkpoint(&mut self, path: &Path) -> Result<()> {
        let listener = listener(&self.journal, &self.setup);
        listener.heed()?;
        self.progress.search.download(&mut self.members)?;
        let checksum = self.progress.save(&self.identity, path, listener)?;
        self.journal.iter_mut().for_each(|journal| *journal = Journal::after(checksum));
        Ok(())
    }

    /// Writes the generations that the checkpoint lacks, if any. Returns whether it has a journal, and so is now saved.
    pub fn save_journal(&mut self, path: &Path) -> Result<bool> {
        let Some(Journal { checkpoint: Some(checkpoint), scores, .. }) = &mut self.journal else {
            return Ok(false);
        };
        if !scores.is_empty() {
            self.progress.save_journal(*checkpoint, scores, path)?;
        }
        Ok(true)
    }

    /// Whether its journal has become long enough for a checkpoint.
    pub fn asks_for_checkpoint(&mut self) -> bool {
        self.journal.as_mut().is_some_and(Journal::asks_for_checkpoint)
    }

    pub(super) fn restore(&mut self, stored: &Stored) -> Result<()> {
        // A default that is spelt out is the same strategy.
        let mut identity = self.identity.clone();
        let settings =
            Settings::deserialize(&stored.identity["strategy"]).map(|then| then.completed(&self.setup.space));
        if settings.is_ok_and(|then| json!(then) == identity["strategy"]) {
            identity["strategy"] = stored.identity["strategy"].clone();
        }
        stored.require_identity(&identity).in_file(&stored.path)?;
        // That gives each part of the state its length.
        self.progress.search.download(&mut self.members)?;
        self.progress.restore(stored, listener(&self.journal, &self.setup)).in_file(&stored.path)?;
        self.progress.search.upload(&mut self.members)?;
        if let Some(journal) = &stored.journal {
            self.catch_up(journal).in_file(&journal.path)?;
        }
        self.seconds =
            metrics::read_timing(&stored.path.with_file_name(metrics::TIMING), self.progress.history.len());
        Ok(())
    }

    /// Takes the generations of a `stored` journal again, without the task.
    fn catch_up(&mut self, stored: &Stored) -> Result<()> {
        let (before, numbers) = (self.progress.history.len(), self.progress.restore_journal(stored)?);
        for scores in journal::generations(&numbers, self.progress.history.len().saturating_sub(before))? {
            listener(&self.journal, &self.setup).heed()?;
            self.tell(&scores)?;
        }
        Ok(())
    }
}
