//! `basic_auth` and `oauth`: `Authorization` headers that are made when a request is sent, and never stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use reqwest::header::{self, HeaderValue};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::client::{LazyClient, Purpose, causes, halfway_to};
use super::reply::Reply;
use super::{response, tree};
use crate::Result;
use crate::config::source::{Node, Variables, choices};
use crate::config::template::{encode, url};

pub(super) const KEYS: [&str; 2] = ["basic_auth", "oauth"];
const OAUTH_KEYS: [&str; 6] = [
    "token_url",
    "client_id",
    "client_secret",
    "scopes",
    "params",
    "client_auth",
];
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
/// For a token that comes with no `expires_in`. A 401 ends it sooner.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(10);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
/// A token is renewed this long before its end, or halfway through a shorter life.
const MARGIN: Duration = Duration::from_secs(60);
/// After a failure, the calls that were waiting share it instead of each asking again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(super) enum Credentials {
    None,
    Basic(HeaderValue),
    OAuth(Arc<OAuthClient>),
}

/// The file's `[oauth.NAME]` tables.
#[derive(Clone, Default)]
pub(super) struct OAuthClients(BTreeMap<String, Arc<OAuthClient>>);

/// Gets access tokens by the client credentials grant of RFC 6749.
pub(super) struct OAuthClient {
    name: String,
    url: reqwest::Url,
    basic: Option<HeaderValue>,
    form: String,
    client: LazyClient,
    variables: Arc<Variables>,
    latest: Mutex<Option<Fetched>>,
    /// One token request at a time.
    fetching: tokio::sync::Mutex<()>,
}

struct Fetched {
    header: Result<HeaderValue, String>,
    until: Instant,
}

impl Credentials {
    /// `table` is a request or an MCP server.
    pub(super) fn read(table: &Node<'_>, oauth: &OAuthClients) -> Result<Self> {
        table.not_both("basic_auth", "oauth")?;
        let Some(node) = table.get("basic_auth").or(table.get("oauth")) else {
            return Ok(Self::None);
        };
        let mut headers = table.fields_of("headers")?.into_iter();
        if headers.any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            return Err(node.fault("an `Authorization` header is set too. Keep one of the two"));
        }
        if table.get("oauth").is_some() {
            return oauth.named_by(&node).map(Self::OAuth);
        }
        node.with_keys(&["user", "password"])?;
        let user = node.required("user")?;
        let name = fixed_text(&user)?;
        if name.contains(':') {
            return Err(user.fault("a user's name cannot hold a colon. Put the rest in `password`"));
        }
        let password = node.optional("password", fixed_text)?.unwrap_or_default();
        basic(&node, &name, &password).map(Self::Basic)
    }

    /// After an error, the request must not be sent.
    pub(super) async fn header(&self, deadline: Instant) -> Result<Option<HeaderValue>, String> {
        match self {
            Self::None => Ok(None),
            Self::Basic(header) => Ok(Some(header.clone())),
            Self::OAuth(client) => {
                let limit = halfway_to(deadline);
                let header = timeout_at(limit, client.header(limit)).await;
                let header = header.unwrap_or_else(|_| Err("it timed out".to_owned()));
                header.map(Some).map_err(|fault| {
                    format!("cannot get an access token for `{}`: {fault}", client.name)
                })
            }
        }
    }

    pub(super) fn can_renew(&self) -> bool {
        matches!(self, Self::OAuth(_))
    }

    /// The service has answered 401 to this header, so the next request gets a new token.
    pub(super) fn was_refused(&self, header: Option<&HeaderValue>) {
        if let Self::OAuth(client) = self {
            let mut latest = client.latest.lock();
            latest.take_if(|fetched| fetched.header.as_ref().ok() == header);
        }
    }
}

/// A string that is the same in every request, and whose secrets are hidden in what comes back.
fn fixed_text(node: &Node<'_>) -> Result<String> {
    if node.written()?.contains("{{") {
        return Err(node.fault("this cannot be a template. Use a variable, as in ${NAME}"));
    }
    node.hide_secrets(node.written()?);
    node.text()
}

fn basic(node: &Node<'_>, user: &str, password: &str) -> Result<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    node.file.variables.hide_value("credentials", &encoded);
    sensitive(format!("Basic {encoded}")).map_err(|fault| node.fault(fault))
}

fn sensitive(text: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text).map_err(|_| "it does not fit in a header")?;
    value.set_sensitive(true);
    Ok(value)
}

impl OAuthClients {
    pub(super) fn read(root: &Node<'_>) -> Result<Self> {
        let mut clients = BTreeMap::new();
        for (name, node) in root.fields_of("oauth")? {
            clients.insert(name.to_owned(), Arc::new(OAuthClient::read(name, &node)?));
        }
        Ok(Self(clients))
    }

    fn named_by(&self, node: &Node<'_>) -> Result<Arc<OAuthClient>> {
        let name = node.name()?;
        self.0.get(&name).cloned().ok_or_else(|| {
            let known: Vec<&String> = self.0.keys().collect();
            node.fault(format!(
                "there is no [oauth.{name}]. {}",
                choices(&name, &known)
            ))
        })
    }
}

impl OAuthClient {
    fn read(name: &str, node: &Node<'_>) -> Result<Self> {
        node.with_keys(&OAUTH_KEYS)?;
        let address = node.required("token_url")?;
        let url = url::parse(&fixed_text(&address)?).map_err(|fault| address.fault(fault))?;
        let id = fixed_text(&node.required("client_id")?)?;
        let secret = fixed_text(&node.required("client_secret")?)?;
        let mut form = BTreeMap::from([("grant_type", "client_credentials".to_owned())]);
        if let Some(scopes) = node.optional("scopes", Node::names)? {
            form.insert("scope", scopes.join(" "));
        }
        for (name, value) in node.fields_of("params")? {
            form.insert(name, fixed_text(&value)?);
        }
        let places = [("basic", false), ("body", true)];
        let mut header = None;
        if node.optional("client_auth", |node| node.one_of(&places))? == Some(true) {
            form.extend([("client_id", id), ("client_secret", secret)]);
        } else {
            header = Some(basic(node, &encode(&id), &encode(&secret))?);
        }
        let pairs = form
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value));
        Ok(Self {
            name: name.to_owned(),
            client: LazyClient::new(url.clone(), Purpose::Effect, TOKEN_TIMEOUT),
            url,
            basic: header,
            form: tree::url_encoded(&pairs.collect::<Vec<_>>()),
            variables: node.file.variables.clone(),
            latest: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        })
    }

    async fn header(&self, deadline: Instant) -> Result<HeaderValue, String> {
        let _turn = self.fetching.lock().await;
        if let Some(latest) = &*self.latest.lock()
            && Instant::now() < latest.until
        {
            return latest.header.clone();
        }
        let fetched = self.fetch(deadline).await.unwrap_or_else(|fault| Fetched {
            header: Err(fault),
            until: Instant::now() + PAUSE_AFTER_FAILURE,
        });
        let header = fetched.header.clone();
        *self.latest.lock() = Some(fetched);
        header
    }

    async fn fetch(&self, deadline: Instant) -> Result<Fetched, String> {
        let began = Instant::now();
        let mut request = self.client.get()?.post(self.url.clone());
        request = request
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(self.form.clone());
        if let Some(basic) = &self.basic {
            request = request.header(header::AUTHORIZATION, basic.clone());
        }
        let sent = request.send().await;
        let response = sent.map_err(|error| causes(&error.without_url()))?;
        let reply = response::read(response, deadline).await;
        let body = reply.body.value()?;
        let token = body["access_token"].as_str().unwrap_or_default();
        if token.is_empty() || !reply.is_success() {
            return Err(refusal(&reply, &body));
        }
        let source = format!("{} token", self.name);
        self.variables.hide_token(&source, token);
        let lifetime = lifetime(&body["expires_in"]);
        Ok(Fetched {
            header: Ok(sensitive(format!("Bearer {token}"))?),
            until: began + lifetime - MARGIN.min(lifetime / 2),
        })
    }
}

/// Some servers write the seconds as a string.
fn lifetime(expires_in: &Value) -> Duration {
    let seconds = expires_in
        .as_f64()
        .or_else(|| expires_in.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    lifetime.unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME)
}

/// Nothing else of the body is kept, since it may hold a token.
fn refusal(reply: &Reply, body: &Value) -> String {
    let mut words = format!("status {}", reply.status);
    for name in ["error", "error_description"] {
        if let Some(text) = body[name].as_str() {
            words += &format!(", {text:.300}");
        }
    }
    if reply.is_success() {
        words += ", with no `access_token`";
    }
    words
}
