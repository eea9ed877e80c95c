//! `cargo run` in this folder builds the page into `site/`, and serves it on this machine.
//!
//! `cargo run -- 8123` takes another port, and `cargo run -- --build` only builds. Any web server can host that folder. A name after
//! `--build` picks another module of this workspace, which stays in the target folder.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, anyhow, ensure};
use tiny_http::{Header, Response, Server};
use wasm_bindgen_cli_support::Bindgen;

const TARGET: &str = "wasm32-unknown-unknown";
const USAGE: &str = "give a port such as 8000, or --build";

fn main() -> Result<()> {
    let (port, package) = match env::args().nth(1).as_deref() {
        Some("--build") => (None, env::args().nth(2)),
        port => (Some(port.unwrap_or("8000").parse::<u16>().context(USAGE)?), None),
    };
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let site = here.join("site");
    let target = env::var_os("CARGO_TARGET_DIR").map_or(Ok(here.join("target")), std::path::absolute)?;
    if let Some(package) = package {
        return build(here, &package, &target, &target.join(&package));
    }
    build(here, "world", &target, &site)?;
    for file in fs::read_dir(here.join("page"))? {
        let file = file?;
        fs::copy(file.path(), site.join(file.file_name()))?;
    }
    println!("The page is in {}", site.display());
    port.map_or(Ok(()), |port| serve(&site, port))
}

/// Compiles `package` in `target`, and writes its module and the script that loads it to `out`.
fn build(here: &Path, package: &str, target: &Path, out: &Path) -> Result<()> {
    let status = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", package, "--target", TARGET, "--target-dir"])
        .arg(target)
        .current_dir(here)
        .status()?;
    ensure!(status.success(), "the build failed; if it found no `core`, run `rustup target add {TARGET}`");
    let module = target.join(TARGET).join(format!("release/{package}.wasm"));
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).web(true)?.omit_default_module_path(false).typescript(true);
    bindgen.remove_name_section(true).generate(out)
}

fn serve(site: &Path, port: u16) -> Result<()> {
    let server =
        Server::http(("127.0.0.1", port)).map_err(|error| anyhow!("port {port}: {error}; {USAGE}"))?;
    println!("Open http://{}/, and end this with Ctrl-C", server.server_addr());
    for request in server.incoming_requests() {
        let path = request.url().split('?').next().unwrap_or_default().trim_start_matches('/');
        let name = if path.is_empty() { "index.html" } else { path };
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html",
            Some("css") => "text/css",
            Some("js") => "text/javascript",
            Some("wasm") => "application/wasm",
            _ => "application/octet-stream",
        };
        // Only what the folder lists is served.
        let response = match fs::read_dir(site)?.flatten().find(|file| file.file_name() == name) {
            Some(file) => Response::from_data(fs::read(file.path())?)
                .with_header(Header::from_bytes("Content-Type", kind).expect("it is ASCII")),
            None => Response::from_string("There is no such file.").with_status_code(404),
        };
        // A browser may have gone by now.
        request.respond(response).ok();
    }
    Ok(())
}
