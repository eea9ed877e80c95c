//! Downloads from the Hugging Face hub, into the cache that its Python library uses.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::{Context, Error, Result, ensure};
use ureq::{
    Agent, Body,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use super::write_atomically;

/// One revision of a model: the one in the cache, or else the newest.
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
            create(&reference, |file| file.write_all(commit.as_bytes()))?;
        }
        Ok(Self { id: id.to_owned(), cache, commit })
    }

    /// The cached path of a file, or `None` if the model has no such file.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let [path, absent] =
            ["snapshots", ".no_exist"].map(|kind| self.cache.join(kind).join(&self.commit).join(name));
        if path.is_file() {
            return Ok(Some(path));
        }
        if absent.exists() {
            return Ok(None);
        }
        let Some(response) = get(&format!("{}/resolve/{}/{name}", self.id, self.commit))? else {
            return create(&absent, |_| Ok(())).map(|()| None);
        };
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = response.body().content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.expect("the template is sound")).with_message(name.to_owned());
        let copied = create(&path, |file| {
            std::io::copy(&mut bar.wrap_read(response.into_body().into_reader()), file).map(drop)
        });
        bar.finish_and_clear();
        copied.map(|()| Some(path))
    }
}

fn create(path: &Path, write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> Result<()> {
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
    let missing = || Error::Missing("no such file or folder, and the hub has no such model".into());
    let body = get(&format!("api/models/{id}"))?.ok_or_else(missing)?.into_body();
    let model: Result<Model, _> = serde_json::from_reader(body.into_reader());
    model
        .map(|model| model.sha)
        .map_err(|error| Error::Format(format!("the hub's answer makes no sense: {error}")))
}

/// `None` if the hub has nothing at `path`.
fn get(path: &str) -> Result<Option<Response<Body>>> {
    let offline = variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase()));
    ensure!(!offline, Missing, "it is not on disk or in the hub's cache, and HF_HUB_OFFLINE is set");
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    let agent: Agent = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .user_agent(concat!("neurula/", env!("CARGO_PKG_VERSION")))
        .build()
        .into();
    let mut request = agent.get(format!("{}/{path}", endpoint.trim_end_matches('/')));
    if let Some(token) =
        variable("HF_TOKEN").or_else(|| fs::read_to_string(home_folder()?.join("token")).ok())
    {
        request = request.header("Authorization", format!("Bearer {}", token.trim()));
    }
    match request.call() {
        Ok(response) => Ok(Some(response)),
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        Err(ureq::Error::StatusCode(status @ (401 | 403))) => Err(Error::Missing(format!(
            "it is not on disk, and the hub refused it with status {status}: the model does not exist, or is private \
             or gated and needs HF_TOKEN"
        ))),
        Err(error) => {
            Err(std::io::Error::other(format!("it is not on disk, and {endpoint} failed: {error}")).into())
        }
    }
}
