//! Hub ids, against a server on the loopback interface.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tempfile::TempDir;

use crate::{
    command_line::{Outcome, command},
    support::fixture,
};

const TOKEN: &str = "hf_test";

/// A status, more headers, and the body.
type Answer = (u16, String, Vec<u8>);

fn weights() -> Vec<u8> {
    fs::read(fixture("models/llama/model.safetensors")).unwrap()
}

/// Every model is the llama fixture, and its name says how the server behaves.
fn answer(head: &[String], count: usize) -> Answer {
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let refusal = |status, code: &str| {
        (status, format!("X-Error-Code: {code}\r\nX-Repo-Commit: abc123\r\n"), Vec::new())
    };
    let elsewhere = |page: &str| {
        let store = header("host: ").unwrap().replace("127.0.0.1", "localhost");
        (
            302,
            format!("Location: http://{store}/store/{page}\r\nX-Linked-Size: {}\r\n", weights().len()),
            Vec::new(),
        )
    };
    let (model, file) = match head[0].split([' ', '/']).collect::<Vec<_>>()[2..] {
        ["api", "models", "tiny", model, ..] => (model, None),
        ["tiny", "updated", "resolve", "def456", file, ..] => {
            return fs::read(fixture(&format!("models/mamba/{file}")))
                .map_or(refusal(404, "EntryNotFound"), |body| (200, String::new(), body));
        }
        ["tiny", model, "resolve", "abc123", file, ..] => (model, Some(file)),
        ["store", "moved", ..] if header("authorization").is_none() => {
            return (200, String::new(), weights());
        }
        ["store", "blocked", ..] => return (200, String::new(), b"<p>Ask your administrator".to_vec()),
        ["store", ..] => return (404, String::new(), Vec::new()),
        _ => return refusal(404, "RepoNotFound"),
    };
    let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let file = match (model, file) {
        ("private", _) => return refusal(401, "RepoNotFound"),
        ("busy", _) if count.is_multiple_of(2) => return refusal(503, "Busy"),
        ("limited", _) if count == 0 => return (429, "Retry-After: 2\r\n".into(), Vec::new()),
        ("updated", None) if count > 0 => return (200, String::new(), br#"{"sha": "def456"}"#.to_vec()),
        ("moved" | "blocked" | "mislaid", Some("model.safetensors")) => return elsewhere(model),
        (_, None) => return (200, String::new(), br#"{"sha": "abc123"}"#.to_vec()),
        ("gated", _) if header("authorization: bearer ") != Some(TOKEN) => return refusal(403, "GatedRepo"),
        ("withdrawn", _) if from > 0 => return refusal(404, "EntryNotFound"),
        ("sharded", Some("model.safetensors")) => return refusal(404, "EntryNotFound"),
        ("sharded", Some("model.safetensors.index.json")) => {
            return (200, String::new(), br#"{"weight_map": {"model.norm.weight": "shard"}}"#.to_vec());
        }
        ("sharded", Some("shard")) => "model.safetensors",
        (_, Some(file)) => file,
    };
    match fs::read(fixture(&format!("models/llama/{file}"))) {
        Ok(body) if from > 0 && model != "rangeless" => (
            206,
            format!("Content-Range: bytes {from}-{}/{}\r\n", body.len() - 1, body.len()),
            body[from..].to_vec(),
        ),
        Ok(body) => (200, String::new(), body),
        Err(_) => refusal(404, "EntryNotFound"),
    }
}

struct Hub {
    home: TempDir,
    endpoint: String,
    requests: Arc<AtomicUsize>,
}

impl Hub {
    fn new() -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
        let (endpoint, counted) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines =
                    BufReader::new(&stream).lines().map_while(Result::ok).map(|line| line.to_lowercase());
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let count = counted.fetch_add(1, Relaxed);
                let (status, headers, body) = answer(&head, count);
                let sent = match head[0].split('/').nth(2) {
                    Some("dropping" | "withdrawn" | "stalling") => 2000,
                    Some("rangeless") => 4000 * count,
                    _ => usize::MAX,
                };
                let length = body.len();
                let field = if head[0].contains("endless/resolve") { "X-Length" } else { "Content-Length" };
                write!(
                    stream,
                    "HTTP/1.1 {status} X\r\n{headers}{field}: {length}\r\nConnection: close\r\n\r\n"
                )
                .ok();
                stream.write_all(&body[..sent.min(length)]).ok();
                if head[0].contains("stalling") && sent < length {
                    std::io::copy(&mut stream, &mut std::io::sink()).ok();
                }
            }
        });
        Self { home: tempfile::tempdir().unwrap(), endpoint, requests }
    }

    /// Succeeds if `id` is the very model that was served.
    fn diff(&self, id: &str, variables: &[(&str, &str)]) -> Outcome {
        Outcome::of(self.command(id).envs(variables.iter().copied()))
    }

    fn command(&self, id: &str) -> std::process::Command {
        let mut command = command(&self.home, &format!("diff {id} @models/llama"));
        command.env_clear().env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.endpoint);
        command
    }

    fn cache(&self, model: &str) -> PathBuf {
        self.home.path().join(format!("hub/models--tiny--{model}"))
    }
}

const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

#[test]
fn a_model_is_downloaded_once_and_then_needs_no_hub() {
    let hub = Hub::new();
    hub.diff("tiny/llama", OFFLINE).assert_fails(&["tiny/llama", "no such file", "HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests.load(Relaxed), 0);
    for id in ["tiny/llama", "tiny/sharded"] {
        hub.diff(id, &[]).success();
    }
    assert!(hub.cache("llama").join("snapshots/abc123/model.safetensors").is_file());

    // Python's library leaves no note of the files that a model lacks, unless it has asked for them.
    fs::remove_dir_all(hub.cache("sharded").join(".no_exist")).unwrap();
    let before = hub.requests.load(Relaxed);
    for (id, variables) in [("tiny/llama", OFFLINE), ("tiny/sharded", &[("TRANSFORMERS_OFFLINE", "1")])] {
        hub.diff(id, variables).success();
    }
    assert_eq!(hub.requests.load(Relaxed), before);
    fs::remove_file(hub.cache("sharded").join("snapshots/abc123/shard")).unwrap();
    hub.diff("tiny/sharded", OFFLINE).assert_fails(&["shard is missing", "HF_HUB_OFFLINE"]);
}

#[cfg(unix)]
#[test]
fn the_links_in_a_cache_are_followed() {
    let hub = Hub::new();
    hub.diff("tiny/sharded", &[]).success();
    let [shard, blob] = ["snapshots/abc123/shard", "blob"].map(|name| hub.cache("sharded").join(name));
    fs::rename(&shard, blob).and_then(|()| std::os::unix::fs::symlink("../../blob", &shard)).unwrap();
    hub.diff("tiny/sharded", OFFLINE).success();
    hub.diff("hub/models--tiny--sharded/snapshots/abc123", OFFLINE).success();
}

#[test]
fn a_download_survives_dropped_connections_and_a_busy_hub_or_leaves_nothing() {
    for id in ["tiny/dropping", "tiny/rangeless", "tiny/busy"] {
        let hub = Hub::new();
        hub.diff(id, &[]).success();
        assert!(hub.requests.load(Relaxed) >= 4, "{id}");
    }
    let hub = Hub::new();
    hub.diff("tiny/withdrawn", &[]).assert_fails(&["tiny/withdrawn", "model.safetensors", "no longer"]);
    hub.diff("tiny/endless", &[]).assert_fails(&["without its length"]);
    assert!(!hub.cache("withdrawn").exists());
}

#[test]
fn a_gated_or_missing_model_is_explained_and_a_mistyped_path_stays_a_path() {
    let hub = Hub::new();
    for path in ["./tiny/llama", "tiny/llama.gguf", "tiny/llama/more", "llama"] {
        hub.diff(path, &[]).assert_fails(&[&format!("{path}: no such file or folder\n")]);
    }
    assert_eq!(hub.requests.load(Relaxed), 0);
    hub.diff("other/absent", &[]).assert_fails(&["other/absent: no such file or folder", "no such model"]);
    hub.diff("tiny/private", &[]).assert_fails(&["no such file or folder", "private", "set HF_TOKEN"]);
    hub.diff("tiny/gated", &[]).assert_fails(&["tiny/gated", "accept its terms", "set HF_TOKEN"]);
    hub.diff("tiny/gated", &[("HF_TOKEN", "hf_other")])
        .assert_fails(&["gated", "an HF_TOKEN that may read it"]);
    hub.diff("tiny/gated", &[("HF_TOKEN", TOKEN), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")])
        .assert_fails(&["gated"]);
    assert!(!hub.cache("gated").exists());
    hub.diff("tiny/gated", &[("HF_TOKEN", TOKEN)]).success();
}

#[test]
fn a_password_in_the_endpoint_is_never_shown() {
    let hub = Hub::new();
    let endpoint = hub.endpoint.replace("://", "://someone:hunter2@");
    for id in ["tiny/gated", "tiny/endless"] {
        let stderr = hub.diff(id, &[("HF_ENDPOINT", &endpoint)]).stderr;
        assert!(stderr.contains(&hub.endpoint) && !stderr.contains("hunter2"), "{stderr}");
    }
}

#[test]
fn a_new_commit_is_seen_and_the_cache_serves_while_the_hub_is_away() {
    let hub = Hub::new();
    hub.diff("tiny/updated", &[]).success();
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    hub.diff("tiny/updated", &[("HF_ENDPOINT", &closed)]).success();
    assert_eq!(hub.diff("tiny/updated", &[]).status, 1);
    assert_eq!(fs::read_to_string(hub.cache("updated").join("refs/main")).unwrap(), "def456");
}

#[test]
fn another_server_gets_no_token_and_its_mistakes_stay_out_of_the_cache() {
    let hub = Hub::new();
    hub.diff("tiny/moved", &[("HF_TOKEN", TOKEN)]).success();
    for (model, cause) in [("blocked", "a proxy may be blocking it"), ("mislaid", "404")] {
        hub.diff(&format!("tiny/{model}"), &[]).assert_fails(&[cause]);
        assert!(!hub.cache(model).exists());
    }
}

#[test]
fn a_hub_that_asks_for_a_pause_gets_it() {
    let (hub, start) = (Hub::new(), std::time::Instant::now());
    hub.diff("tiny/limited", &[]).success();
    assert!(start.elapsed().as_secs() >= 2);
}

#[test]
fn the_variables_of_pythons_library_are_honoured() {
    let hub = Hub::new();
    let home = hub.home.path().to_str().unwrap();
    fs::write(hub.home.path().join("secret"), format!("{TOKEN}\n")).unwrap();
    hub.diff("tiny/gated", &[("HOME", home), ("HF_HOME", "~/tilde"), ("HF_TOKEN_PATH", "$HOME/secret")])
        .success();
    hub.diff("tiny/llama", &[("HUGGINGFACE_HUB_CACHE", "older")]).success();
    for cache in ["tilde/hub/models--tiny--gated", "older/models--tiny--llama"] {
        assert!(hub.home.path().join(cache).is_dir(), "{cache}");
    }
    let before = hub.requests.load(Relaxed);
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for scheme in ["socks5", "gopher"] {
        hub.diff("tiny/moved", &[("ALL_PROXY", &format!("{scheme}://{closed}"))]).assert_fails(&["failed"]);
    }
    assert_eq!(hub.requests.load(Relaxed), before);
}

#[cfg(unix)]
#[test]
fn a_signal_during_a_download_leaves_no_temporary_file() {
    let hub = Hub::new();
    let mut child = hub.command("tiny/stalling").spawn().unwrap();
    let files = || fs::read_dir(hub.cache("stalling").join("snapshots/abc123")).map_or(0, Iterator::count);
    while files() == 0 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!((child.wait().unwrap().success(), files()), (false, 0));
}
