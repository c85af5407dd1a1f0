//! A client of the HTTP API. Against the store it calls the server's router in this process, so both
//! ways have one set of rules.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Method, Request, header};
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use onceward::{Catalog, User};
use onceward_server::{Auth, Server};
use reqwest::Url;
use serde_json::Value;
use tower_service::Service;

use super::text;
use crate::config::tools::{LazyClient, Purpose};
use crate::{Error, Result};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const MAX_REPLY_BYTES: usize = 256 << 20;
const PAGE: usize = 200;

pub(super) type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Clone)]
pub(super) enum Client {
    Server {
        http: reqwest::Client,
        url: Url,
        token: Option<String>,
    },
    Store {
        router: Router,
        catalog: Catalog,
        user: User,
    },
}

impl Client {
    pub(super) fn server(url: &str, token: Option<String>) -> Result<Self> {
        let is_plain = |url: &Url| {
            url.username().is_empty() && url.password().is_none() && url.query().is_none()
        };
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        let url = url.ok_or_else(|| {
            Error::usage("--url must be like https://agents.example, with no password or query")
        })?;
        let token = token
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        if token
            .iter()
            .any(|token| !token.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Error::usage(
                "the token may hold only visible ASCII characters",
            ));
        }
        let http = LazyClient::new(url.clone(), Purpose::Read, PATIENCE)
            .get()
            .map_err(Error::failed)?
            .clone();
        Ok(Self::Server { http, url, token })
    }

    pub(super) fn store(server: Server, user: User) -> Result<Self> {
        let auth = Auth::new()
            .hook(|request| std::future::ready(request.extensions.get::<User>().cloned()));
        Ok(Self::Store {
            catalog: server.catalog(),
            router: server.auth(auth).router().map_err(Error::usage)?,
            user,
        })
    }

    /// Whoever can open the store has every right, so there the user takes the role that a request names.
    pub(super) fn answering(&self, request: &Value) -> Self {
        let mut client = self.clone();
        if let Self::Store { user, .. } = &mut client {
            *user = request["role"]
                .as_str()
                .map_or(user.clone().unrestricted(), |role| user.clone().role(role));
        }
        client
    }

    /// Whether a write leaves this thread for a worker, because this process does not have its agent.
    pub(super) fn only_queues(&self, thread: &Value) -> bool {
        let Self::Store { catalog, .. } = self else {
            return false;
        };
        if thread["agent"] == onceward::action::AGENT {
            return catalog.tools().next().is_none();
        }
        !catalog.agents().any(|agent| thread["agent"] == agent.name)
    }

    /// The thread's latest action, if it is an action's thread and has not been deleted since.
    pub(super) async fn action_of(&self, thread: &Value) -> Result<Option<Value>> {
        let Some(id) = thread["action_id"].as_str() else {
            return Ok(None);
        };
        match self.get(&format!("/actions/{}", encode(id))).await {
            Err(error) if error.code() == NOT_FOUND => Ok(None),
            read => read.map(Some),
        }
    }

    pub(super) async fn thread(&self, id: &Value) -> Result<Value> {
        self.get(&format!("/threads/{}", text::plain(id))).await
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub(super) async fn post(&self, path: &str, body: impl Into<Option<Value>>) -> Result<Value> {
        self.call(Method::POST, path, body.into()).await
    }

    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let whole =
            async { read_json(self.open(method, path, body, "application/json").await?).await };
        let late =
            |_| Error::unreachable("no reply came within a minute; a write may have been recorded");
        tokio::time::timeout(PATIENCE, whole).await.map_err(late)?
    }

    pub(super) fn pages(&self, path: &str, filters: &[(&str, Option<&str>)]) -> Pages<'_> {
        let filters = filters
            .iter()
            .filter_map(|(name, value)| Some(format!("&{name}={}", encode((*value)?))));
        Pages {
            client: self,
            path: path.to_owned(),
            filters: filters.collect(),
            cursor: Some(String::new()),
        }
    }

    /// The body of a reply that is no refusal.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        accept: &str,
    ) -> Result<Chunks> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .header(header::ACCEPT, accept);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let (status, chunks) = match self {
            Self::Store { router, user, .. } => {
                let request = request
                    .uri(format!("/api/v1{path}"))
                    .extension(user.clone());
                let Ok(response) = router
                    .clone()
                    .call(request.body(Body::from(body)).map_err(Error::usage)?)
                    .await;
                (
                    response.status(),
                    response
                        .into_body()
                        .into_data_stream()
                        .map_err(Error::failed)
                        .boxed(),
                )
            }
            Self::Server { http, url, token } => {
                let request = request.uri(format!(
                    "{}/api/v1{path}",
                    url.as_str().trim_end_matches('/')
                ));
                let bearer = token.iter().map(|token| format!("Bearer {token}"));
                let request = bearer.fold(request, |request, bearer| {
                    request.header(header::AUTHORIZATION, bearer)
                });
                let request = reqwest::Request::try_from(request.body(body).map_err(Error::usage)?)
                    .map_err(Error::usage)?;
                let response = http.execute(request).await.map_err(unreachable)?;
                let next = |mut response: reqwest::Response| async move {
                    Ok::<_, Error>(
                        response
                            .chunk()
                            .await
                            .map_err(unreachable)?
                            .map(|chunk| (chunk, response)),
                    )
                };
                (
                    response.status(),
                    futures_util::stream::try_unfold(response, next).boxed(),
                )
            }
        };
        if status.is_success() {
            return Ok(chunks);
        }
        Err(self.refusal(
            status.as_u16(),
            &read_json(chunks).await.unwrap_or_default(),
        ))
    }

    fn refusal(&self, status: u16, problem: &Value) -> Error {
        let detail = match problem["detail"].as_str() {
            Some(detail) => text::line(detail),
            None => format!(
                "the server replied with status {status}; is --url the address of an Onceward server?"
            ),
        };
        match (status, self) {
            (401, _) => Error::with_code(
                NOT_ALLOWED,
                format!("{detail}. Put your token in ONCEWARD_TOKEN"),
            ),
            (403, Self::Store { user, .. }) => Error::with_code(
                NOT_ALLOWED,
                format!("{detail}. You act as {}; see --as", text::line(user.id())),
            ),
            (403, _) => Error::with_code(NOT_ALLOWED, detail),
            (404, _) if problem.is_object() => Error::with_code(NOT_FOUND, detail),
            (409, _) => Error::with_code(CONFLICT, detail),
            (429 | 502..=504, _) => Error::unreachable(detail),
            _ => Error::failed(detail),
        }
    }
}

pub(super) const NOT_FOUND: u8 = 4;
pub(super) const NOT_ALLOWED: u8 = 5;
pub(super) const CONFLICT: u8 = 6;
pub(super) const THREAD_FAILED: u8 = 7;

pub(super) fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn unreachable(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    });
    let cause = text::line(&causes.last().map(ToString::to_string).unwrap_or_default());
    Error::unreachable(if error.is_connect() {
        format!("the server cannot be reached: {cause}")
    } else {
        format!("the connection to the server broke, and a write may have been recorded: {cause}")
    })
}

pub(super) fn too_long() -> Error {
    Error::failed(format!(
        "the server's reply is larger than {} MiB",
        MAX_REPLY_BYTES >> 20
    ))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(bytes).map_err(|_| {
        Error::failed("the reply is not JSON; is --url the address of an Onceward server?")
    })
}

async fn read_json(mut chunks: Chunks) -> Result<Value> {
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend(chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(too_long());
        }
    }
    if bytes.is_empty() {
        Ok(Value::Null)
    } else {
        parse(&bytes)
    }
}

pub(super) struct Pages<'a> {
    client: &'a Client,
    path: String,
    filters: String,
    /// `None` after the last page.
    cursor: Option<String>,
}

impl Pages<'_> {
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Value>>> {
        self.next_of(PAGE).await
    }

    async fn next_of(&mut self, size: usize) -> Result<Option<Vec<Value>>> {
        let Some(cursor) = &self.cursor else {
            return Ok(None);
        };
        let mut page = self
            .client
            .get(&format!(
                "{}?limit={size}{}{cursor}",
                self.path, self.filters
            ))
            .await?;
        let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) else {
            return Err(Error::failed(
                "the reply is no list; is --url the address of an Onceward server?",
            ));
        };
        self.cursor = (!page["next"].is_null())
            .then(|| format!("&cursor={}", encode(&text::plain(&page["next"]))));
        Ok(Some(items))
    }

    /// The first items, or with a limit of 0 all, and whether there may be more.
    pub(super) async fn take(mut self, limit: usize) -> Result<(Vec<Value>, bool)> {
        let mut items = Vec::new();
        let limit = if limit == 0 { usize::MAX } else { limit };
        while items.len() < limit
            && let Some(page) = self.next_of(PAGE.min(limit - items.len())).await?
        {
            items.extend(page);
        }
        Ok((items, self.cursor.is_some()))
    }
}
