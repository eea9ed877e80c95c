//! Downloads that go on where a connection broke.
//!
//! A download resumes with a `Range` request, and gives up only after several tries in a row have brought nothing new. It
//! counts only if it is as long as the hub says, so a page that a proxy sends in its place never passes for it. The parent
//! module decides what to fetch and where to keep it.

use std::{
    io,
    io::{Read, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use neurula_tensor::{Error, Result, ensure};

use super::{
    request::Answer,
    settings::{endpoint, shown_endpoint, token},
};

/// The milliseconds before each try, which start over whenever more bytes have come.
const WAITS: [u64; 5] = [0, 200, 1000, 3000, 8000];
/// The longest that we wait when the hub asks us to, in seconds.
const MAX_WAIT: u64 = 600;
/// How long one connection is used. This is also what ends one that has stalled.
const TURN: Duration = Duration::from_secs(120);
/// The same for a request that we can do without.
const SHORT_TURN: Duration = Duration::from_secs(10);

/// Why a try failed.
enum Setback {
    /// Another may work, after this many seconds.
    Passing(String, u64),
    Final(Error),
}

/// What the hub has at a path.
pub enum Found {
    Download(Box<Download>),
    /// `is_certain` if it says that this commit has no such file, which then holds for ever.
    Nothing {
        is_certain: bool,
    },
}

/// Something on the hub that is ready to be read.
pub struct Download {
    path: String,
    answer: Answer,
}

impl Download {
    /// Unless it `is_needed`, there is one short try.
    pub fn start(path: &str, is_needed: bool) -> Result<Found> {
        patiently(|| match Answer::get(path, 0, if is_needed { TURN } else { SHORT_TURN }) {
            // Without a network, or with a wrong endpoint, the answer should come at once.
            Err(error) if !is_interruption(&error) => Err(Setback::Final(unreachable(error))),
            other => match accept(path, other) {
                Err(Setback::Passing(cause, _)) if !is_needed => Err(Setback::Final(unreachable(cause))),
                other => other,
            },
        })
    }

    /// Writes it all to `file`, with a progress bar called `name` if stderr is a terminal.
    pub fn copy(self, name: &str, file: &mut dyn Write) -> Result<()> {
        let (sent, linked, hub) =
            (self.answer.response.body().content_length(), self.answer.linked_size, shown_endpoint());
        let length = linked.or(sent);
        ensure!(
            length.is_some() || !self.answer.header("transfer-encoding").is_empty(),
            Format,
            "{hub} sends it without its length, so a broken download would pass for a whole one"
        );
        if let Some((sent, linked)) = sent.zip(linked).filter(|(sent, linked)| sent != linked) {
            return Err(Error::Format(format!(
                "it has {linked} bytes on {hub}, but {sent} came; a proxy may be blocking it"
            )));
        }
        let is_page = linked.is_none() && self.answer.header("content-type").starts_with("text/html");
        ensure!(!is_page, Format, "a web page came from {hub} in its place; a proxy may be blocking it");
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style.expect("the template is sound")).with_message(name.to_owned());
        let (mut first, mut turn) = (Some(self.answer), TURN);
        let mut advance = || {
            let before = bar.position();
            let answer = match first.take() {
                Some(answer) => answer,
                None => match accept(&self.path, Answer::get(&self.path, before, turn))? {
                    Found::Download(download) => download.answer,
                    Found::Nothing { .. } => {
                        return Err(Setback::Final(Error::Missing("the hub no longer has it".into())));
                    }
                },
            };
            let start = start_of(&answer).filter(|&start| start <= before).ok_or_else(|| {
                Setback::Final(Error::Format("the hub sent another part of it than was asked for".into()))
            })?;
            // A server that always starts over needs longer for each try.
            turn *= if start < before { 2 } else { 1 };
            match append(answer.response.into_body().into_reader(), before - start, file, &bar) {
                Err(Setback::Passing(..)) if bar.position() > before => Ok(false),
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
    let (mut last, mut asked) = (String::new(), 0);
    for wait in WAITS {
        std::thread::sleep(Duration::from_millis(wait).max(Duration::from_secs(asked)));
        match attempt() {
            Ok(result) => return Ok(result),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Passing(cause, seconds)) if seconds > MAX_WAIT => {
                return Err(unreachable(format!("{cause}; try again in {seconds} s")));
            }
            Err(Setback::Passing(cause, seconds)) => (last, asked) = (cause, seconds),
        }
    }
    Err(unreachable(format!("{last}, in {} tries", WAITS.len())))
}

/// Adds to `file` what follows the first `skipped` bytes of `body`.
fn append(mut body: impl Read, skipped: u64, file: &mut dyn Write, bar: &ProgressBar) -> Result<(), Setback> {
    let broken = |error: io::Error| Setback::Passing(format!("the connection broke: {error}"), 0);
    io::copy(&mut body.by_ref().take(skipped), &mut io::sink()).map_err(broken)?;
    let mut buffer = vec![0; 1 << 18];
    while let length @ 1.. = body.read(&mut buffer).map_err(broken)? {
        file.write_all(&buffer[..length]).map_err(|error| Setback::Final(error.into()))?;
        bar.inc(length as u64);
    }
    // A later part may come without a length, and then ends with its connection, whole or not.
    match bar.length() {
        Some(length) if length < bar.position() => {
            Err(Setback::Final(Error::Format(format!("more than its {length} bytes came"))))
        }
        Some(length) if length > bar.position() => Err(broken(io::ErrorKind::UnexpectedEof.into())),
        _ => Ok(()),
    }
}

/// Where in the file the body begins.
fn start_of(answer: &Answer) -> Option<u64> {
    if answer.response.status() != 206 {
        return Some(0);
    }
    answer.header("content-range").strip_prefix("bytes ")?.split('-').next()?.parse().ok()
}

fn accept(path: &str, answer: Result<Answer, ureq::Error>) -> Result<Found, Setback> {
    let answer = answer.map_err(|error| Setback::Passing(error.to_string(), 0))?;
    match (answer.response.status().as_u16(), answer.header("x-error-code")) {
        (200 | 206, _) => Ok(Found::Download(Box::new(Download { path: path.to_owned(), answer }))),
        (404, code @ ("EntryNotFound" | "")) if answer.is_from_hub => {
            Ok(Found::Nothing { is_certain: !code.is_empty() && !answer.header("x-repo-commit").is_empty() })
        }
        (404, _) if answer.is_from_hub => Err(Setback::Final(no_model())),
        (401 | 403, _) if answer.is_from_hub => Err(Setback::Final(refusal(&answer))),
        (status @ (408 | 429 | 500..), _) => {
            let limit = answer
                .header("ratelimit")
                .split(';')
                .find_map(|part| part.trim().strip_prefix("t=")?.parse().ok());
            Err(Setback::Passing(
                format!("status {status}"),
                answer.header("retry-after").parse().ok().or(limit).unwrap_or(0),
            ))
        }
        (status, _) => Err(Setback::Final(unreachable(format!("status {status}")))),
    }
}

pub fn no_model() -> Error {
    Error::Missing("no such file or folder, and the hub has no such model".into())
}

/// To someone without access, the hub does not say whether a model is private or absent.
fn refusal(answer: &Answer) -> Error {
    let remedy = if token().is_some() { "use an HF_TOKEN that may read it" } else { "set HF_TOKEN" };
    Error::Missing(match answer.header("x-error-code") {
        "GatedRepo" => {
            format!("the model is gated; accept its terms on its page at {}, and {remedy}", shown_endpoint())
        }
        _ => format!(
            "no such file or folder, and the hub answers {}; check the name or, for a private model, {remedy}",
            answer.response.status()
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
