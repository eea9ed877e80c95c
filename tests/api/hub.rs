//! Hub ids, against a server on the loopback interface.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use crate::{
    command_line::{Outcome, command},
    support::fixture,
};

/// Serves the llama fixture as `tiny/llama`, and as `tiny/cut` with every download cut short.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let body = match path.split('/').collect::<Vec<_>>()[1..] {
                ["api", "models", "tiny", "llama" | "cut"] => Some(br#"{"sha": "abc123"}"#.to_vec()),
                ["tiny", _, "resolve", "abc123", name] => {
                    fs::read(fixture(&format!("models/llama/{name}"))).ok()
                }
                _ => None,
            };
            let (status, body) =
                body.map_or((if path.contains("gated") { 401 } else { 404 }, Vec::new()), |body| (200, body));
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream
                .write_all(&body[..if path.starts_with("/tiny/cut") { body.len() / 2 } else { body.len() }])
                .unwrap();
        }
    });
    endpoint
}

#[test]
fn a_hub_id_is_downloaded_once_and_whole_or_not_at_all() {
    let (home, endpoint) = (tempfile::tempdir().unwrap(), serve());
    let diff = |id: &str, offline: &str| {
        let mut command = command(&home, &format!("diff {id} @models/llama"));
        command
            .env_clear()
            .env("HF_HOME", home.path())
            .env("HF_ENDPOINT", &endpoint)
            .env("HF_HUB_OFFLINE", offline);
        Outcome::of(&mut command)
    };
    diff("tiny/llama", "1").assert_fails(&["tiny/llama", "HF_HUB_OFFLINE"]);
    diff("tiny/llama", "0").success();
    diff("tiny/llama", "1").success();
    assert!(home.path().join("hub/models--tiny--llama/snapshots/abc123/model.safetensors").is_file());

    diff("tiny/absent", "0").assert_fails(&["tiny/absent", "no such model"]);
    diff("tiny/gated", "0").assert_fails(&["tiny/gated", "HF_TOKEN"]);
    diff("tiny/cut", "0").assert_fails(&["tiny/cut", "model.safetensors"]);
    assert_eq!(fs::read_dir(home.path().join("hub/models--tiny--cut/snapshots/abc123")).unwrap().count(), 0);
}
