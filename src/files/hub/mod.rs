//! Models of the Hugging Face hub, in the cache that its Python library uses.
//!
//! The hub is asked for a model's newest commit, and the cache's is used if it cannot be reached. Files are fetched singly
//! as they are needed. Python trusts whatever the cache holds, so nothing enters it that is not whole and certain:
//! `refs/main` names a commit only once its weights are there.

mod download;
mod request;
mod settings;

use std::{
    fs,
    path::{Path, PathBuf},
};

use neurula_tensor::{Context, Error, Result, ensure};

use self::download::{Download, Found};
use super::write_atomically;

const REFERENCE: &str = "refs/main";

/// One revision of a model.
#[derive(Clone)]
pub struct Repository {
    id: String,
    cache: PathBuf,
    commit: String,
    /// Why the hub is not asked for files, if it is not.
    offline: Option<&'static str>,
}

impl Repository {
    pub fn open(id: &str) -> Result<Self> {
        let cache = settings::cache_folder()?.join(format!("models--{}", id.replace('/', "--")));
        let (commit, offline) = match (fs::read_to_string(cache.join(REFERENCE)).ok(), settings::is_offline())
        {
            (Some(cached), true) => (cached, Some("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set")),
            (None, true) => {
                let cause = "no such file or folder, nor is it in the hub's cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";
                return Err(Error::Missing(cause.into()));
            }
            (Some(cached), false) => newest_commit(id, false)
                .map_or((cached, Some("the hub cannot be reached")), |newest| (newest, None)),
            (None, false) => (newest_commit(id, true)?, None),
        };
        let commit = commit.trim().to_owned();
        let is_hash = !commit.is_empty() && commit.chars().all(|c| c.is_ascii_hexdigit());
        ensure!(is_hash, Format, "its revision `{commit}` is not a commit hash");
        Ok(Self { id: id.to_owned(), cache, commit, offline })
    }

    /// Has the cache name this commit, now that its weights are there. One that cannot be written only stays behind.
    pub fn make_current(&self) {
        let reference = self.cache.join(REFERENCE);
        if fs::read_to_string(&reference).ok().is_none_or(|cached| cached.trim() != self.commit) {
            self.create(&reference, |file| Ok(file.write_all(self.commit.as_bytes())?)).ok();
        }
    }

    fn cached(&self, kind: &str, name: &str) -> PathBuf {
        self.cache.join(kind).join(&self.commit).join(name)
    }

    /// The folder with the files that have been fetched.
    pub fn snapshot(&self) -> PathBuf {
        self.cached("snapshots", "")
    }

    pub fn is_cached(&self, name: &str) -> bool {
        self.cached("snapshots", name).is_file()
    }

    /// Why there is no telling whether the model has this file, if there is none.
    pub fn why_unknown(&self, name: &str) -> Option<String> {
        let cause =
            self.offline.filter(|_| !self.is_cached(name) && !self.cached(".no_exist", name).exists())?;
        Some(format!("it is not in the hub's cache, and {cause}"))
    }

    /// The cached path of a file, or `None` if the model has no such file. Offline, it has only those in the cache.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let [path, absent] = ["snapshots", ".no_exist"].map(|kind| self.cached(kind, name));
        if path.is_file() {
            return Ok(Some(path));
        }
        if absent.exists() || self.offline.is_some() {
            return Ok(None);
        }
        match Download::start(&format!("{}/resolve/{}/{name}", self.id, self.commit), true)? {
            Found::Download(download) => {
                self.create(&path, |file| download.copy(name, file)).map(|()| Some(path))
            }
            Found::Nothing { is_certain } => {
                // Python calls a model without a snapshot corrupt. A note that cannot be written only costs a request.
                if is_certain && self.snapshot().is_dir() {
                    self.create(&absent, |_| Ok(())).ok();
                }
                Ok(None)
            }
        }
    }

    /// If it fails, it leaves no empty folder either.
    fn create(&self, path: &Path, write: impl FnOnce(&mut dyn std::io::Write) -> Result<()>) -> Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all).in_file(path)?;
        write_atomically(path, |file| write(file)).inspect_err(|_| {
            let mut folders = path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.cache));
            folders.try_for_each(fs::remove_dir).ok();
        })
    }
}

fn newest_commit(id: &str, is_needed: bool) -> Result<String> {
    #[derive(serde::Deserialize)]
    struct Model {
        sha: String,
    }
    let Found::Download(download) = Download::start(&format!("api/models/{id}"), is_needed)? else {
        return Err(download::no_model());
    };
    let mut answer = Vec::new();
    download.copy(id, &mut answer)?;
    serde_json::from_slice(&answer)
        .map(|model: Model| model.sha)
        .map_err(|error| Error::Format(format!("the hub's answer makes no sense: {error}")))
}
