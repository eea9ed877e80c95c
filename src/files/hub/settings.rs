//! The environment variables of Hugging Face's Python library, read as it reads them.

use std::{env, fs, path::PathBuf};

use neurula_tensor::{Error, Result};

/// The first of these that is set, and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

fn is_on(names: &[&str]) -> bool {
    variable(names).is_some_and(|value| ["1", "true", "on", "yes"].contains(&&*value.to_lowercase()))
}

/// It may start with `~`, and name other variables.
fn path(names: &[&str]) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    Some(
        (*shellexpand::full_with_context_no_errors(&variable(names)?, home, |name| env::var(name).ok()))
            .into(),
    )
}

pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

fn home_folder() -> Option<PathBuf> {
    let user_cache = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(user_cache()?.join("huggingface")))
}

pub fn cache_folder() -> Result<PathBuf> {
    let folder =
        path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home_folder()?.join("hub")));
    folder.ok_or_else(|| Error::Missing("there is no home folder for the hub's cache; set HF_HOME".into()))
}

pub fn token() -> Option<String> {
    let stored =
        || fs::read_to_string(path(&["HF_TOKEN_PATH"]).or_else(|| Some(home_folder()?.join("token")))?).ok();
    let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored)?;
    Some(token.trim().to_owned())
        .filter(|token| !token.is_empty() && !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]))
}

pub fn endpoint() -> String {
    variable(&["HF_ENDPOINT"]).as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// The endpoint for messages, without a user's name and password.
pub fn shown_endpoint() -> String {
    let endpoint = endpoint();
    let start = endpoint.find("://").map_or(0, |scheme| scheme + "://".len());
    let host = endpoint.rfind('@').map_or(start, |at| at + 1);
    [&endpoint[..start.min(host)], &endpoint[host..]].concat()
}
