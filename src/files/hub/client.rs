//! Requests to the hub, and downloads that go on where a connection broke.
//!
//! A download resumes with a `Range` request, and gives up only after several tries in a row have brought nothing new.
//! `HF_ENDPOINT` sets the address, and the token comes from `HF_TOKEN` or the hub's token file. The parent module
//! decides what to fetch and where to keep it.

use std::{
    fs, io,
    io::{Read, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::{Error, Result, ensure};
use ureq::{
    Agent, Body,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use super::{home_folder, variable};

/// The milliseconds before each try, which start over whenever more bytes have come.
const WAITS: [u64; 5] = [0, 200, 1000, 3000, 8000];
/// How long one connection is used. This is also what ends one that has stalled.
const TURN: Duration = Duration::from_secs(120);

/// Why a try failed.
enum Setback {
    /// Another may work.
    Passing(String),
    Final(Error),
}

/// Something on the hub that is ready to be read.
pub struct Download {
    path: String,
    response: Response<Body>,
}

impl Download {
    /// `None` if the hub has nothing at `path`.
    pub fn start(path: &str) -> Result<Option<Self>> {
        let response = patiently(|| match request(path, 0, TURN) {
            // Without a network, or with a wrong endpoint, the answer should come at once.
            Err(error) if !is_interruption(&error) => Err(Setback::Final(unreachable(error))),
            other => accept(other),
        })?;
        Ok(response.map(|response| Self { path: path.to_owned(), response }))
    }

    /// Writes it all to `file`, with a progress bar called `name` if stderr is a terminal.
    pub fn copy(self, name: &str, file: &mut dyn Write) -> Result<()> {
        ensure!(
            self.response.body().content_length().is_some()
                || !header(&self.response, "transfer-encoding").is_empty(),
            Format,
            "{} sends it without its length, so a broken download would pass for a whole one",
            shown_endpoint()
        );
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = self.response.body().content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.expect("the template is sound")).with_message(name.to_owned());
        let (mut first, mut turn) = (Some(self.response), TURN);
        let mut advance = || {
            let before = bar.position();
            let response = match first.take() {
                Some(response) => response,
                None => accept(request(&self.path, before, turn))?
                    .ok_or_else(|| Setback::Final(Error::Missing("the hub no longer has it".into())))?,
            };
            let start = start_of(&response).filter(|&start| start <= before).ok_or_else(|| {
                Setback::Final(Error::Format("the hub sent another part of it than was asked for".into()))
            })?;
            // A server that always starts over needs longer for each try.
            turn *= if start < before { 2 } else { 1 };
            match append(response.into_body().into_reader(), before - start, file, &bar) {
                Err(Setback::Passing(_)) if bar.position() > before => Ok(false),
                other => other.map(|()| true),
            }
        };
        let copied = std::iter::repeat_with(|| patiently(&mut advance))
            .find(|is_whole| !matches!(is_whole, Ok(false)));
        bar.finish_and_clear();
        copied.transpose().map(drop)
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T, Setback>) -> Result<T> {
    let mut last = String::new();
    for wait in WAITS {
        std::thread::sleep(Duration::from_millis(wait));
        match attempt() {
            Ok(result) => return Ok(result),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Passing(cause)) => last = cause,
        }
    }
    Err(unreachable(format!("{last}, in {} tries", WAITS.len())))
}

/// Adds to `file` what follows the first `skipped` bytes of `body`.
fn append(mut body: impl Read, skipped: u64, file: &mut dyn Write, bar: &ProgressBar) -> Result<(), Setback> {
    let broken = |error: io::Error| Setback::Passing(format!("the connection broke: {error}"));
    io::copy(&mut body.by_ref().take(skipped), &mut io::sink()).map_err(broken)?;
    let mut buffer = vec![0; 1 << 18];
    while let length @ 1.. = body.read(&mut buffer).map_err(broken)? {
        file.write_all(&buffer[..length]).map_err(|error| Setback::Final(error.into()))?;
        bar.inc(length as u64);
    }
    // A later part may come without a length, and then ends with its connection, whole or not.
    match bar.length() {
        Some(length) if length != bar.position() => Err(broken(io::ErrorKind::UnexpectedEof.into())),
        _ => Ok(()),
    }
}

/// Where in the file the body begins.
fn start_of(response: &Response<Body>) -> Option<u64> {
    if response.status() != 206 {
        return Some(0);
    }
    header(response, "content-range").strip_prefix("bytes ")?.split('-').next()?.parse().ok()
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned()
}

/// The endpoint for messages, without a user's name and password.
fn shown_endpoint() -> String {
    let endpoint = endpoint();
    let start = endpoint.find("://").map_or(0, |scheme| scheme + "://".len());
    let host = endpoint.rfind('@').map_or(start, |at| at + 1);
    [&endpoint[..start.min(host)], &endpoint[host..]].concat()
}

fn token() -> Option<String> {
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(home_folder()?.join("token")).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

fn request(path: &str, from: u64, turn: Duration) -> Result<Response<Body>, ureq::Error> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but aws-lc would be a tenth of the build"
    )]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let agent: Agent = Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .http_status_as_error(false)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(turn))
        .timeout_recv_body(Some(turn))
        .user_agent(concat!("neurula/", env!("CARGO_PKG_VERSION")))
        .build()
        .into();
    let mut request = agent.get(format!("{}/{path}", endpoint()));
    if let Some(token) = token() {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    if from > 0 {
        request = request.header("Range", format!("bytes={from}-"));
    }
    request.call()
}

fn accept(answer: Result<Response<Body>, ureq::Error>) -> Result<Option<Response<Body>>, Setback> {
    let response = answer.map_err(|error| Setback::Passing(error.to_string()))?;
    match response.status().as_u16() {
        200 | 206 => Ok(Some(response)),
        404 => Ok(None),
        401 | 403 => Err(Setback::Final(refusal(&response))),
        status @ (408 | 429 | 500..) => Err(Setback::Passing(format!("status {status}"))),
        status => Err(Setback::Final(unreachable(format!("status {status}")))),
    }
}

/// To someone without access, the hub does not say whether a model is private or absent.
fn refusal(response: &Response<Body>) -> Error {
    let remedy = if token().is_some() { "use an HF_TOKEN that may read it" } else { "set HF_TOKEN" };
    Error::Missing(match header(response, "x-error-code") {
        "GatedRepo" => {
            format!("the model is gated; accept its terms on its page at {}, and {remedy}", shown_endpoint())
        }
        _ => format!(
            "no such file or folder, and the hub answers {}; check the name or, for a private model, {remedy}",
            response.status()
        ),
    })
}

fn is_interruption(error: &ureq::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error, ureq::Error::Io(error) if [BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof].contains(&error.kind()))
}

fn unreachable(cause: impl std::fmt::Display) -> Error {
    let shown = shown_endpoint();
    // A cause can quote the address.
    let cause = cause.to_string().replace(&endpoint(), &shown);
    io::Error::other(format!("no such file or folder, and fetching it from {shown} failed: {cause}")).into()
}
