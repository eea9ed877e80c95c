//! Models of the Hugging Face hub, in the cache that its Python library uses.
//!
//! A repository is pinned to the commit in the cache's `refs/main`, and the hub is asked for the newest only if there
//! is none, so a cached model is never updated from here. Files are fetched singly as they are needed, and the cache
//! also remembers which ones the model lacks. With `HF_HUB_OFFLINE` no request is made.

mod client;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use neurula_tensor::{Context, Error, Result, ensure};

use self::client::Download;
use super::write_atomically;

/// One revision of a model: the one in the cache, or else the newest.
#[derive(Clone)]
pub struct Repository {
    id: String,
    cache: PathBuf,
    commit: String,
}

impl Repository {
    pub fn open(id: &str) -> Result<Self> {
        let cache = cache_folder()?.join(format!("models--{}", id.replace('/', "--")));
        let reference = cache.join("refs/main");
        let cached = fs::read_to_string(&reference).ok();
        let commit = cached.clone().map_or_else(|| newest_commit(id), Ok)?.trim().to_owned();
        let is_hash = !commit.is_empty() && commit.chars().all(|c| c.is_ascii_hexdigit());
        ensure!(is_hash, Format, "its revision `{commit}` is not a commit hash");
        if cached.is_none() {
            create(&reference, |file| Ok(file.write_all(commit.as_bytes())?))?;
        }
        Ok(Self { id: id.to_owned(), cache, commit })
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

    /// The cached path of a file, or `None` if the model has no such file. Offline, it has only those in the cache.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let [path, absent] = ["snapshots", ".no_exist"].map(|kind| self.cached(kind, name));
        if path.is_file() {
            return Ok(Some(path));
        }
        if absent.exists() || is_offline() {
            return Ok(None);
        }
        match Download::start(&format!("{}/resolve/{}/{name}", self.id, self.commit))? {
            Some(download) => create(&path, |file| download.copy(name, file)).map(|()| Some(path)),
            // A cache that cannot be written only costs this request again.
            None => create(&absent, |_| Ok(())).or(Ok(())).map(|()| None),
        }
    }
}

pub fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase()))
}

fn create(path: &Path, write: impl FnOnce(&mut dyn std::io::Write) -> Result<()>) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).in_file(path)?;
    write_atomically(path, write)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home_folder() -> Option<PathBuf> {
    let user_cache =
        || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(user_cache()?.join("huggingface")))
}

fn cache_folder() -> Result<PathBuf> {
    let folder = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home_folder()?.join("hub")));
    folder.ok_or_else(|| Error::Missing("there is no home folder for the hub's cache; set HF_HOME".into()))
}

fn newest_commit(id: &str) -> Result<String> {
    #[derive(serde::Deserialize)]
    struct Model {
        sha: String,
    }
    ensure!(
        !is_offline(),
        Missing,
        "no such file or folder, nor is it in the hub's cache, and HF_HUB_OFFLINE is set"
    );
    let missing = || Error::Missing("no such file or folder, and the hub has no such model".into());
    let mut answer = Vec::new();
    Download::start(&format!("api/models/{id}"))?.ok_or_else(missing)?.copy(id, &mut answer)?;
    serde_json::from_slice(&answer)
        .map(|model: Model| model.sha)
        .map_err(|error| Error::Format(format!("the hub's answer makes no sense: {error}")))
}
