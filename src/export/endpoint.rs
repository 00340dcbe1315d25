//! Sends OTLP over HTTP.

use std::io;
use std::time::Duration;

use gputrace_core::{Error, Result};
use gputrace_format::wire::{Reader, Value};
use percent_encoding::percent_decode_str;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];
const TIMEOUT: Duration = Duration::from_secs(30);
/// The answers after which OTLP wants a client to try again.
const BUSY: [u16; 4] = [429, 502, 503, 504];
const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub struct Endpoint {
    uri: Uri,
    headers: Vec<(String, String)>,
    agent: Agent,
}

impl Endpoint {
    pub fn new(url: &str) -> Result<Self> {
        let is_sound = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        let parse = |url: &str| url.parse().ok().filter(is_sound);
        let uri = parse(url).and_then(|uri: Uri| match (uri.path(), uri.query()) {
            ("/", None) => parse(&format!("{}/v1/traces", url.trim_end_matches('/'))),
            _ => Some(uri),
        });
        let uri =
            uri.ok_or_else(|| Error::new("the endpoint is no HTTP URL", "Give one like http://localhost:4318."))?;
        let listed = HEADER_VARIABLES.iter().find_map(|name| std::env::var(name).ok()).unwrap_or_default();
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let headers = listed.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (decode(k), decode(v)));
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
        // A redirect would take the trace and the credentials somewhere that the user did not name.
        let config = Agent::config_builder().max_redirects(0).http_status_as_error(false).tls_config(tls);
        let is_local = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let config = if is_local { config.proxy(None) } else { config };
        Ok(Self { uri, headers: headers.collect(), agent: config.timeout_global(Some(TIMEOUT)).build().into() })
    }

    pub fn send(&self, request: &[u8]) -> io::Result<()> {
        let mut retries = 0..RETRIES;
        loop {
            let post = self.agent.post(&self.uri).content_type("application/x-protobuf");
            let post = self.headers.iter().fold(post, |post, (name, value)| post.header(name, value));
            let mut answer = post.send(request).map_err(ureq::Error::into_io)?;
            match (answer.status(), retries.next()) {
                (status, _) if status.is_success() => {
                    let body = answer.body_mut().read_to_vec().map_err(ureq::Error::into_io)?;
                    return rejection(&body).map_or(Ok(()), |why| Err(io::Error::other(why)));
                }
                (status, Some(retry)) if BUSY.contains(&status.as_u16()) => {
                    let asked = answer.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
                    std::thread::sleep(asked.map_or(FIRST_PAUSE * (1 << retry), Duration::from_secs).min(TIMEOUT));
                }
                (status, _) => return Err(io::Error::other(format!("it answered {status}"))),
            }
        }
    }
}

/// Without the credentials or the query that the URL may hold.
impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = self.uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        write!(f, "{}://{}{}", self.uri.scheme_str().unwrap_or_default(), place.unwrap_or_default(), self.uri.path())
    }
}

pub fn remedy(error: &io::Error) -> &'static str {
    match error.to_string() {
        why if why.starts_with("invalid peer certificate") => {
            "Use the host name in its certificate, and set SSL_CERT_FILE if this system does not trust the issuer."
        }
        why if why.starts_with("it answered 401") || why.starts_with("it answered 403") => {
            "Give its credentials in OTEL_EXPORTER_OTLP_HEADERS."
        }
        _ => "Check that an OTLP/HTTP receiver listens there.",
    }
}

/// A receiver that drops some spans still answers 200, and says so in the body's `partial_success`.
fn rejection(body: &[u8]) -> Option<String> {
    let (1, Value::Bytes(partial)) = Reader(body).field().ok()?? else { return None };
    let (mut fields, mut rejected, mut why) = (Reader(partial), 0, Default::default());
    while let Ok(Some(field)) = fields.field() {
        match field {
            (1, Value::Number(spans)) => rejected = spans,
            (2, Value::Bytes(message)) => why = String::from_utf8_lossy(message),
            _ => {}
        }
    }
    (rejected > 0).then(|| format!("it rejected {rejected} spans ({why})"))
}
