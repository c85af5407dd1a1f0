//! Keys and tokens for a model's requests, fetched again before they expire.
//!
//! A source is used only where a setting or a variable names it. No metadata address is tried on a guess.

mod aws;
mod azure;
mod command;
mod google;
mod sigv4;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

pub(super) use sigv4::Signer;

use super::{Host, transport};
use crate::model::ModelError;

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long before its expiry a token is replaced.
const MARGIN: Duration = Duration::from_secs(300);
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Reads an environment variable that is set and not empty.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;
pub(super) type TokenFn = dyn Fn() -> BoxFuture<'static, Result<String, ModelError>> + Send + Sync;

#[derive(Clone, PartialEq)]
pub(super) enum Secret {
    /// It goes in the header that the API or the host has for keys.
    Key(String),
    Bearer(String),
    Aws(sigv4::Keys),
}

impl Secret {
    /// The texts that no error may repeat.
    pub(super) fn texts(&self) -> Vec<&str> {
        match self {
            Self::Key(text) | Self::Bearer(text) => vec![text],
            Self::Aws(keys) => [&keys.secret]
                .into_iter()
                .chain(&keys.session_token)
                .map(String::as_str)
                .collect(),
        }
    }
}

#[derive(Clone)]
pub(super) enum Source {
    Fixed(Secret),
    /// The application's own, which does its own caching.
    Function(Arc<TokenFn>),
    Command(Vec<String>),
    Aws(aws::Role),
    Azure(azure::Identity),
    Google(google::Account),
}

impl Source {
    /// What the host's own tools would find in these variables, other than an API key.
    pub(super) fn of_host(host: Host, region: Option<&str>, read: Environment<'_>) -> Option<Self> {
        match host {
            Host::Azure => azure::Identity::find(read).map(Self::Azure),
            Host::Bedrock => aws::find(region, read),
            Host::Vertex => google::Account::find(read).map(Self::Google),
            Host::OpenRouter | Host::Ollama => None,
        }
    }

    async fn fetch(&self) -> Result<Fetched, ModelError> {
        let fetching = async {
            match self {
                Self::Fixed(secret) => Ok(Fetched::undated(secret.clone())),
                Self::Function(token) => Ok(Fetched::undated(Secret::Bearer(token().await?))),
                Self::Command(words) => command::run(words).await,
                Self::Aws(role) => role.fetch().await,
                Self::Azure(identity) => identity.fetch().await,
                Self::Google(account) => account.fetch().await,
            }
        };
        let late = || ModelError::transient(format!("no answer in {FETCH_TIMEOUT:?}"));
        let fetched = timeout(FETCH_TIMEOUT, fetching).await;
        fetched.unwrap_or_else(|_| Err(late())).map_err(|error| {
            let message = format!("cannot get credentials: {error}");
            error.with_message(message)
        })
    }
}

struct Fetched {
    secret: Secret,
    lifetime: Duration,
}

impl Fetched {
    fn undated(secret: Secret) -> Self {
        Self {
            secret,
            lifetime: ASSUMED_LIFETIME,
        }
    }

    /// Reads an OAuth 2.0 token reply.
    fn token(reply: &str) -> Result<Self, ModelError> {
        let reply: Value = serde_json::from_str(reply).unwrap_or_default();
        let token = reply["access_token"]
            .as_str()
            .or(reply["accessToken"].as_str());
        let token = token.ok_or_else(|| ModelError::permanent("the reply has no access_token"))?;
        // Azure writes numbers as strings.
        let number = |name: &str| {
            let field = &reply[name];
            field.as_i64().or_else(|| field.as_str()?.parse().ok())
        };
        let now = jiff::Timestamp::now().as_second();
        let seconds = number("expires_in").or_else(|| number("expires_on")?.checked_sub(now));
        Ok(Self {
            secret: Secret::Bearer(token.to_owned()),
            lifetime: seconds.map_or(ASSUMED_LIFETIME, |seconds| {
                Duration::from_secs(seconds.try_into().unwrap_or(0))
            }),
        })
    }
}

struct Held {
    secret: Secret,
    renew_at: Instant,
    expires_at: Instant,
}

pub(super) struct Credentials {
    source: Source,
    /// Locked during a fetch, so that concurrent requests share it.
    held: Mutex<Option<Held>>,
}

impl Credentials {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            held: Mutex::default(),
        }
    }

    pub(super) async fn current(&self) -> Result<Secret, ModelError> {
        if let Source::Fixed(_) | Source::Function(_) = self.source {
            return Ok(self.source.fetch().await?.secret);
        }
        let mut held = self.held.lock().await;
        let now = Instant::now();
        if let Some(held) = held.as_ref().filter(|held| now < held.renew_at) {
            return Ok(held.secret.clone());
        }
        let error = match self.source.fetch().await {
            Ok(Fetched { secret, lifetime }) => {
                let lifetime = lifetime.min(MAX_LIFETIME);
                *held = Some(Held {
                    secret: secret.clone(),
                    renew_at: now + lifetime - MARGIN.min(lifetime / 2),
                    expires_at: now + lifetime,
                });
                return Ok(secret);
            }
            Err(error) => error,
        };
        let now = Instant::now();
        let Some(held) = held.as_mut().filter(|held| now < held.expires_at) else {
            return Err(error);
        };
        tracing::warn!(%error, "a model's credentials were not renewed, and will soon expire");
        held.renew_at = held.expires_at.min(now + FETCH_TIMEOUT);
        Ok(held.secret.clone())
    }

    /// Forgets a secret that the host refused. It tells whether another can be had.
    pub(super) async fn forget(&self, refused: &Secret) -> bool {
        let mut held = self.held.lock().await;
        held.take_if(|held| held.secret == *refused);
        !matches!(self.source, Source::Fixed(_))
    }
}

/// A header whose value logs do not show.
pub(super) fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Asks a service for credentials: by POST if there is a form, and otherwise by GET.
async fn ask(
    url: &str,
    headers: &[(&'static str, &str)],
    form: &[(&str, &str)],
) -> Result<String, ModelError> {
    let unusable = |what| ModelError::permanent(format!("the {what} for them is not valid"));
    let url = Url::parse(url).map_err(|_| unusable("URL"))?;
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        let value = sensitive(value).ok_or_else(|| unusable("header"))?;
        map.insert(HeaderName::from_static(name), value);
    }
    let http = transport::client(&url)?;
    let origin = url.origin().ascii_serialization();
    let request = if form.is_empty() {
        http.request(Method::GET, url)
    } else {
        let mut encoder = url.clone();
        encoder.query_pairs_mut().clear().extend_pairs(form);
        http.request(Method::POST, url)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(encoder.query().unwrap_or_default().to_owned())
    };
    let sent = request.headers(map).send().await;
    let mut response = sent.map_err(transport::broken)?;
    let bytes = transport::short_body(&mut response).await;
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    let status = response.status().as_u16();
    if response.status().is_success() {
        return Ok(text);
    }
    for (name, value) in form.iter().chain(headers) {
        let is_secret = ["secret", "token", "assertion", "authorization", "identity"]
            .iter()
            .any(|word| name.to_lowercase().contains(word));
        if is_secret && !value.is_empty() {
            text = text.replace(value, "[hidden]");
        }
    }
    let message = format!("HTTP {status} from {origin}: {text:.500}");
    Err(match status {
        408 | 429 | 500.. => ModelError::transient(message),
        _ => ModelError::permanent(message),
    })
}

/// Read anew each time, since platforms replace these files.
async fn read_file(path: &str) -> Result<String, ModelError> {
    const MAX_BYTES: u64 = 1 << 20;
    let owned = path.to_owned();
    let read = move || {
        let file = std::fs::File::open(owned)?;
        std::io::read_to_string(std::io::Read::take(file, MAX_BYTES))
    };
    let text = tokio::task::spawn_blocking(read)
        .await
        .map_err(ModelError::transient)?
        .map_err(|error| ModelError::permanent(format!("cannot read {path}: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
