//! One request to the hub, through its redirects.
//!
//! The hub sends large files on to another server. The token goes only to the hub's own origin, and what the hub said of a
//! file on the way is kept, because that server knows nothing of models.

use std::time::Duration;

use ureq::{
    Agent, Body, Proxy,
    http::{Response, Uri},
    tls::{RootCerts, TlsConfig},
};

use super::settings::{endpoint, token, variable};

const MAX_REDIRECTS: usize = 10;

pub struct Answer {
    pub response: Response<Body>,
    /// Whether it is from the hub itself.
    pub is_from_hub: bool,
    /// The bytes that the hub says the file has.
    pub linked_size: Option<u64>,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Asks for `path` from a byte on, and waits up to a `turn` for each part of the answer.
    pub fn get(path: &str, from: u64, turn: Duration) -> Result<Self, ureq::Error> {
        let (agent, mut address) = (agent(turn)?, parse(&format!("{}/{path}", endpoint()))?);
        let (hub, mut linked_size) = (origin(&address), None);
        for _ in 0..=MAX_REDIRECTS {
            let (mut request, is_from_hub) = (agent.get(&address), origin(&address) == hub);
            if let Some(token) = token().filter(|_| is_from_hub) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if from > 0 {
                request = request.header("Range", format!("bytes={from}-"));
            }
            let answer = Self { response: request.call()?, is_from_hub, linked_size };
            linked_size = linked_size.or(answer.header("x-linked-size").parse().ok());
            if !answer.response.status().is_redirection() || answer.header("location").is_empty() {
                return Ok(Self { linked_size, ..answer });
            }
            address = resolve(&address, answer.header("location"))?;
        }
        Err(ureq::Error::TooManyRedirects)
    }
}

fn agent(turn: Duration) -> Result<Agent, ureq::Error> {
    // ureq would pass over a proxy that it cannot read, and connect without one.
    let proxy =
        variable(&["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]);
    proxy.iter().try_for_each(|proxy| Proxy::new(proxy).map(drop))?;
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but aws-lc would be a tenth of the build"
    )]
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(turn.min(Duration::from_secs(30))))
        .timeout_recv_response(Some(turn))
        .timeout_recv_body(Some(turn))
        .user_agent(concat!("neurula/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

fn parse(address: &str) -> Result<Uri, ureq::Error> {
    address.parse().map_err(|error| ureq::Error::BadUri(format!("{error}")))
}

fn origin(address: &Uri) -> (Option<String>, Option<String>, u16) {
    let usual_port = if address.scheme_str() == Some("https") { 443 } else { 80 };
    (
        address.scheme_str().map(str::to_lowercase),
        address.host().map(str::to_lowercase),
        address.port_u16().unwrap_or(usual_port),
    )
}

/// Where a `location` leads from `base`.
fn resolve(base: &Uri, location: &str) -> Result<Uri, ureq::Error> {
    let (scheme, host) =
        (base.scheme_str().unwrap_or_default(), base.authority().map_or("", |host| host.as_str()));
    parse(&match location {
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{host}{location}"),
        _ if location.split(['/', '?']).next().is_some_and(|first| first.ends_with(':')) => {
            location.to_owned()
        }
        _ => format!(
            "{scheme}://{host}{}/{location}",
            base.path().rsplit_once('/').map_or("", |(folder, _)| folder)
        ),
    })
}
