//! Sends a request until there is a whole reply.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Response, Url};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::decode::Decoder;
use super::prepare::{Prepared, Quirk, Target, wire_name};
use super::transport;
use crate::model::{Deltas, ModelError, ModelRequest, Provider};
use crate::trace::ModelOutput;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A longer wait is left to the worker, which holds nothing while it waits.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// After the last frame, how long to wait for the body's end, which lets the connection be used again.
const LINGER: Duration = Duration::from_millis(50);
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// The lowest limit that every API accepts.
const CHECK_TOKENS: u32 = 16;
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) retries: u32,
}

pub(super) struct HttpModel {
    pub(super) target: Target,
    pub(super) headers: HeaderMap,
    /// Made at the first call, since loading root certificates is slow.
    pub(super) http: OnceLock<Result<Client, ModelError>>,
    pub(super) url: Url,
    pub(super) api_key: Option<String>,
    pub(super) options: Map<String, Value>,
    pub(super) patience: Patience,
}

enum Fault {
    /// The server found fault with the request's body.
    BadRequest(ModelError),
    Other(ModelError),
}

impl From<ModelError> for Fault {
    fn from(error: ModelError) -> Self {
        Self::Other(error)
    }
}

impl Provider for HttpModel {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let mut quirks = Vec::new();
        let mut retries = 0;
        loop {
            let mut body = self.body(request, &quirks);
            fill_in(&mut body, &self.options);
            let mut decoder = Decoder::new(self.target.api);
            let attempt = self.attempt(&body, &mut decoder, deltas);
            let fault = match within(self.patience.timeout, "whole reply", attempt).await {
                Ok((mut output, items)) => {
                    for call in &mut output.calls {
                        let named = request
                            .tools
                            .iter()
                            .find(|tool| wire_name(request, &tool.name) == call.tool);
                        if let Some(tool) = named {
                            call.tool.clone_from(&tool.name);
                        }
                    }
                    let native = self
                        .target
                        .keep(items, quirks.contains(&Quirk::NoReasoning));
                    return Ok(ModelOutput { native, ..output });
                }
                Err(fault) => fault,
            };
            if decoder.showed_text() {
                deltas.reset();
            }
            let Some(error) = self.adapt(fault, request, &mut quirks) else {
                continue;
            };
            let wait = error.retry_after().unwrap_or_else(|| backoff(retries));
            if !error.is_transient() || retries == self.patience.retries || wait > MAX_WAIT {
                return Err(error);
            }
            retries += 1;
            tracing::info!(
                model = self.target.name,
                ?wait,
                "a model call failed and will be tried again"
            );
            tokio::time::sleep(wait).await;
        }
    }

    /// A list of models would cost nothing, but many servers show theirs to any key.
    async fn check(&self) -> Result<(), ModelError> {
        let request = ModelRequest {
            max_output_tokens: Some(CHECK_TOKENS),
            ..ModelRequest::new("Say OK.")
        };
        let mut quirks = Vec::new();
        loop {
            let body = self.body(&request, &quirks);
            let limit = self.patience.timeout.min(CHECK_TIMEOUT);
            let error = match within(limit, "reply", self.send(&body)).await {
                Ok(response) if is_web_page(&response) => Some(self.tell(ModelError::permanent(
                    "the reply is a web page: check the base URL",
                ))),
                Ok(_) => return Ok(()),
                Err(fault) => self.adapt(fault, &request, &mut quirks),
            };
            if let Some(error) = error {
                return Err(error);
            }
        }
    }
}

impl HttpModel {
    fn body(&self, request: &ModelRequest, quirks: &[Quirk]) -> Value {
        (self.target.api.adapter().body)(&Prepared::new(&self.target, quirks, request))
    }

    async fn send(&self, body: &Value) -> Result<Response, Fault> {
        let http = self
            .http
            .get_or_init(|| transport::client(&self.url, self.headers.clone()))
            .clone()?;
        let sent = http
            .post(self.url.clone())
            .body(body.to_string())
            .send()
            .await;
        let response = sent.map_err(transport::broken)?;
        match response.status().as_u16() {
            200..=299 => Ok(response),
            400 | 422 => Err(Fault::BadRequest(transport::refusal(response).await)),
            _ => Err(transport::refusal(response).await.into()),
        }
    }

    async fn attempt(
        &self,
        body: &Value,
        decoder: &mut Decoder,
        deltas: &Deltas,
    ) -> Result<(ModelOutput, Vec<Value>), Fault> {
        // A reply that is not streamed is silent until it is whole.
        let idle = if self.target.stream {
            self.patience.idle_timeout
        } else {
            self.patience.timeout
        };
        let mut response = within(idle, "reply", self.send(body)).await?;
        while !decoder.is_closed() {
            let next = async { Ok(response.chunk().await.map_err(transport::broken)?) };
            let Some(chunk) = within(idle, "more of the reply", next).await? else {
                break;
            };
            decoder.push(&chunk, deltas)?;
        }
        if decoder.is_closed() {
            let _ = timeout(LINGER, response.chunk()).await;
        }
        Ok(decoder.finish(deltas)?)
    }

    /// Adds a quirk that the refusal names and that changes the request. Without one it gives the error.
    fn adapt(
        &self,
        fault: Fault,
        request: &ModelRequest,
        quirks: &mut Vec<Quirk>,
    ) -> Option<ModelError> {
        let error = match fault {
            Fault::BadRequest(error) if !error.is_blocked() => error,
            Fault::BadRequest(error) | Fault::Other(error) => return Some(self.tell(error)),
        };
        let refused = self.body(request, quirks);
        let message = error.to_string();
        let helps =
            |quirk: &Quirk| self.body(request, &[&quirks[..], &[*quirk]].concat()) != refused;
        let Some(quirk) = Quirk::named_in(&message).find(helps) else {
            return Some(self.tell(error));
        };
        tracing::info!(
            model = self.target.name,
            ?quirk,
            "the server refused a request, which is sent in another form"
        );
        quirks.push(quirk);
        None
    }

    /// The error as it may be stored and shown: with its source, on one line, short, and without secrets.
    fn tell(&self, error: ModelError) -> ModelError {
        let mut text = error.to_string();
        let in_url = self
            .url
            .query_pairs()
            .map(|(_, value)| value.into_owned())
            .filter(|value| value.len() >= 16);
        for secret in self.api_key.clone().into_iter().chain(in_url) {
            text = text.replace(&secret, "[hidden]");
        }
        let text: String = text
            .chars()
            .take(MAX_MESSAGE_CHARS)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let Target { api, name, .. } = &self.target;
        error.with_message(format!(
            "{api}:{name} at {}: {}",
            self.url.origin().ascii_serialization(),
            text.trim_end()
        ))
    }
}

async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        Err(ModelError::transient(format!("timed out: no {what} in {limit:?}")).into())
    })
}

fn is_web_page(response: &Response) -> bool {
    response
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

/// Doubles with each retry. Up to a quarter is taken off at random, so that threads spread out.
fn backoff(retries: u32) -> Duration {
    let full = FIRST_BACKOFF
        .saturating_mul(2u32.saturating_pow(retries))
        .min(MAX_BACKOFF);
    full - full / 1024 * (getrandom::u32().unwrap_or_default() % 256)
}

/// Adds the fields that the body does not have, at any depth.
fn fill_in(body: &mut Value, options: &Map<String, Value>) {
    let Some(fields) = body.as_object_mut() else {
        return;
    };
    for (name, option) in options {
        let field = fields.entry(name).or_insert_with(|| option.clone());
        if let Some(inner) = option.as_object() {
            fill_in(field, inner);
        }
    }
}
