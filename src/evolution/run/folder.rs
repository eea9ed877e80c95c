//! The files of a run.
//!
//! A folder holds the checkpoint, the champion, the metrics, the report, a record and any elites. Each is replaced atomically, and the
//! checkpoint first, since the others can be made again from it. A lock keeps a second process out, and a folder that
//! holds a run is refused unless that run is resumed.

use std::{
    fs,
    fs::{File, TryLockError},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use neurula_tensor::Context;

use super::{
    Run, checkpoint::Stored, elites, metrics, metrics::TIMING, record, record::RECORD, report,
    saving::listener,
};
use crate::{
    Error, Result,
    evolution::{Elite, Outcome},
    files::{CHAMPION, TEMPORARY, write_atomically},
};

pub const CHECKPOINT: &str = "checkpoint.safetensors";
const JOURNAL: &str = "journal.safetensors";
const METRICS: &str = "metrics.csv";
const REPORT: &str = "report.html";
pub const RESOLVED: &str = "resolved.toml";
const LOCK: &str = ".lock";

/// Makes the text of an experiment file from a run's `seed`, `strategy` and `budget`.
pub type Recipe<'a> = Box<dyn Fn(serde_json::Value) -> Result<String> + 'a>;

/// Makes the folder at `path` if need be, and keeps other processes out of it while the result lives.
pub fn lock(path: &Path) -> Result<File> {
    fs::create_dir_all(path)?;
    let lock = File::create(path.join(LOCK))?;
    // Some network file systems have no locks.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Err(Error::Invalid("another process is running in it".into()));
    }
    // A process that was killed may have left half a file.
    for entry in
        path.read_dir()?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY))
    {
        fs::remove_file(entry.path())?;
    }
    Ok(lock)
}

fn checksum(stored: &Stored) -> serde_json::Value {
    stored.journal.as_deref().unwrap_or(stored).checksum.clone()
}

pub struct Folder<'a> {
    path: PathBuf,
    recipe: Option<&'a Recipe<'a>>,
    /// Held from the first write on.
    lock: Option<File>,
    /// The checksum of the checkpoint or the journal that the run went on from.
    origin: Option<serde_json::Value>,
    /// The generations in the files.
    saved: Option<usize>,
}

impl<'a> Folder<'a> {
    pub fn new(path: &Path, recipe: Option<&'a Recipe<'a>>) -> Self {
        Self { path: path.to_owned(), recipe, lock: None, origin: None, saved: None }
    }

    /// The checkpoint to go on from. An earlier run is never overwritten, unless it ended no generation.
    pub fn checkpoint(&mut self, resumes: bool) -> Result<Option<Stored>> {
        let stored = self.stored()?;
        if stored.is_some() && !resumes {
            let refusal = "it already holds a run; resume that, or choose another folder";
            return Err(Error::Invalid(refusal.into())).in_file(&self.path);
        }
        self.origin = stored.as_ref().map(checksum);
        Ok(stored)
    }

    fn stored(&self) -> Result<Option<Stored>> {
        let has = |name: &&str| self.path.join(name).exists();
        let mut records = [RECORD, TIMING, RESOLVED, JOURNAL].into_iter().chain(elites::FILES);
        if has(&CHECKPOINT) {
            let stored = Stored::open(&self.path.join(CHECKPOINT))?;
            if let Some(name) = records.find(has).filter(|_| stored.predates_records()) {
                let refusal =
                    format!("its {name} is not from its run, which will now write one; move that file");
                return Err(Error::Invalid(refusal)).in_file(&self.path);
            }
            let stored = if has(&JOURNAL) { stored.with_journal(&self.path.join(JOURNAL))? } else { stored };
            return Ok(Some(stored).filter(Stored::has_generations));
        }
        let Some(name) = [CHAMPION, METRICS, REPORT].into_iter().chain(records).find(has) else {
            return Ok(None);
        };
        let refusal =
            format!("it already holds {name}, but no {CHECKPOINT} to resume; choose another folder");
        Err(Error::Invalid(refusal)).in_file(&self.path)
    }

    fn claim(&self) -> Result<File> {
        let lock = lock(&self.path)?;
        if self.stored()?.as_ref().map(checksum) != self.origin {
            return Err(Error::Invalid("another process has just run in it".into()));
        }
        Ok(lock)
    }

    /// The checkpoint goes first, because the other files can be made again from it. A failure to replace a file, as
    /// while another program holds it open on Windows, is the inner error.
    pub fn save(&mut self, run: &mut Run<'_>) -> Result<Result<()>> {
        if self.lock.is_none() {
            self.lock = Some(self.claim().in_file(&self.path)?);
        }
        let generations = Some(run.progress.history.len());
        if self.saved == generations {
            return Ok(Ok(()));
        }
        match run.save_checkpoint(&self.path.join(CHECKPOINT)) {
            Err(error) if matches!(error.cause(), Error::Io(cause) if cause.kind() == ErrorKind::ResourceBusy) =>
            {
                return Ok(Err(error));
            }
            saved => saved?,
        }
        // One that stays is known to be outdated.
        fs::remove_file(self.path.join(JOURNAL)).ok();
        let elites = run.progress.search.elites();
        let written = self.save_results(run, Some(&elites))?;
        self.saved = generations.filter(|_| written.is_ok());
        Ok(written)
    }

    /// For a run that has failed: saves the generations that its checkpoint lacks, if it has a journal of them. Elites are as large
    /// as the strategy, so they stay as they are, with the report that shows them.
    pub fn save_journal(&self, run: &mut Run<'_>) -> Result<()> {
        if self.saved == Some(run.progress.history.len()) || !run.save_journal(&self.path.join(JOURNAL))? {
            return Ok(());
        }
        run.is_task_usable = false;
        let has_elites = elites::FILES.iter().any(|name| self.path.join(name).exists());
        self.save_results(run, (!has_elites).then_some(&[]))?
    }

    /// All the files that follow from the state. Without `elites` there is no new report either.
    fn save_results(&self, run: &mut Run<'_>, elites: Option<&[Elite]>) -> Result<Result<()>> {
        let champion = run.champion()?;
        let network = run.network(&champion.tensors)?;
        let saved = crate::save(&network, self.path.join(CHAMPION));
        let page = elites.map(|elites| report::page(run, &champion, &network, elites)).transpose()?;
        let written = [
            saved,
            metrics::write(&self.path.join(METRICS), &champion.history, run.backend),
            metrics::write_timing(&self.path.join(TIMING), &run.seconds),
            elites::write(
                &self.path,
                elites.unwrap_or_default(),
                &run.progress.normalizer,
                listener(&run.journal, &run.setup),
            ),
            page.map_or(Ok(()), |page| {
                write_atomically(&self.path.join(REPORT), |file| file.write_all(page.as_bytes()))
            }),
            self.record(run, None),
        ];
        Ok(written.into_iter().collect())
    }

    /// Writes what the run is, and how it ended if it has.
    pub fn record(&self, run: &Run<'_>, outcome: Option<&Outcome>) -> Result<()> {
        if let Some(recipe) = self.recipe.filter(|_| outcome.is_none()) {
            let text = recipe(record::settings(run))?;
            write_atomically(&self.path.join(RESOLVED), |file| file.write_all(text.as_bytes()))?;
        }
        record::write(&self.path.join(RECORD), run, outcome)
    }

    /// Saves the run, if that has got the folder.
    pub fn save_again(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.lock.is_some() { self.save(run)? } else { Ok(()) }
    }
}
