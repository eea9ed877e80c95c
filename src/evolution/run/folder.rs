//! The files of a run.
//!
//! A folder holds the checkpoint, the champion, the metrics and the report. Each is replaced atomically, and the
//! checkpoint first, since the others can be made again from it. A lock keeps a second process out, and a folder that
//! holds a run is refused unless that run is resumed.

use std::{
    fs,
    fs::{File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use neurula_tensor::Context;

use super::{Run, checkpoint::Stored, report};
use crate::{
    Error, Result,
    evolution::Generation,
    files::{CHAMPION, TEMPORARY, write_atomically},
};

const CHECKPOINT: &str = "checkpoint.safetensors";
const METRICS: &str = "metrics.csv";
const REPORT: &str = "report.html";
const LOCK: &str = ".lock";

pub struct Folder {
    path: PathBuf,
    /// Held from the first write on.
    lock: Option<File>,
    /// The checksum of the checkpoint that the run went on from.
    origin: Option<serde_json::Value>,
    /// The generations in the files.
    saved: Option<usize>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: None, origin: None, saved: None }
    }

    /// The checkpoint to go on from. An earlier run is never overwritten, unless it ended no generation.
    pub fn checkpoint(&mut self, resumes: bool) -> Result<Option<Stored>> {
        let stored = self.stored()?;
        if stored.is_some() && !resumes {
            let refusal = "it already holds a run; resume that, or choose another folder";
            return Err(Error::Invalid(refusal.into())).in_file(&self.path);
        }
        self.origin = stored.as_ref().map(|stored| stored.checksum.clone());
        Ok(stored)
    }

    fn stored(&self) -> Result<Option<Stored>> {
        let has = |name: &&str| self.path.join(name).exists();
        if has(&CHECKPOINT) {
            return Ok(Some(Stored::open(&self.path.join(CHECKPOINT))?).filter(Stored::has_generations));
        }
        let Some(name) = [CHAMPION, METRICS, REPORT].into_iter().find(has) else { return Ok(None) };
        let refusal =
            format!("it already holds {name}, but no {CHECKPOINT} to resume; choose another folder");
        Err(Error::Invalid(refusal)).in_file(&self.path)
    }

    fn claim(&self) -> Result<File> {
        fs::create_dir_all(&self.path)?;
        let lock = File::create(self.path.join(LOCK))?;
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Invalid("another process is running in it".into()));
        }
        if self.stored()?.map(|stored| stored.checksum) != self.origin {
            return Err(Error::Invalid("another process has just run in it".into()));
        }
        // A run that was killed may have left half a file.
        for entry in self
            .path
            .read_dir()?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(TEMPORARY))
        {
            fs::remove_file(entry.path())?;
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
        let champion = run.champion()?;
        let network = crate::save(&run.network(&champion.tensors)?, self.path.join(CHAMPION));
        let row = |Generation { number, best, mean, champion, diversity, failures, steps }: &Generation| {
            format!("{number},{best},{mean},{champion},{diversity},{failures},{},{steps}\n", run.backend)
        };
        let rows = String::from_iter(champion.history.iter().map(row));
        let metrics = write_atomically(&self.path.join(METRICS), |file| {
            write!(file, "generation,best,mean,champion,diversity,failures,backend,steps\n{rows}")
        });
        let page = report::page(run, &champion)?;
        let report = write_atomically(&self.path.join(REPORT), |file| file.write_all(page.as_bytes()));
        let written = network.and(metrics).and(report);
        self.saved = generations.filter(|_| written.is_ok());
        Ok(written)
    }

    /// The same, if the run has got the folder.
    pub fn save_again(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.lock.is_some() { self.save(run)? } else { Ok(()) }
    }
}
