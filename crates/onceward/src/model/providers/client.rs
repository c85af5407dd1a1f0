//! Sends a request until there is a whole reply.

use std::time::Duration;

use reqwest::Response;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::decode::Decoder;
use super::endpoint::Endpoint;
use super::omit::{self, Search};
use super::prepare::{Prepared, Target};
use super::quirk::{Learned, Quirk};
use super::reply::Kept;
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
/// How often one reply may be taken up again where the vendor paused it.
const MAX_CONTINUATIONS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) retries: u32,
}

pub(super) struct HttpModel {
    pub(super) target: Target,
    pub(super) endpoint: Endpoint,
    pub(super) options: Map<String, Value>,
    pub(super) patience: Patience,
    pub(super) learned: Learned,
}

impl Provider for HttpModel {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let replied = self.reply(request, deltas, self.patience).await;
        replied.map_err(|error| self.tell(error))
    }

    /// A list of models would cost nothing, but many servers show theirs to any key.
    async fn check(&self) -> Result<(), ModelError> {
        let request = ModelRequest {
            max_output_tokens: Some(CHECK_TOKENS),
            ..ModelRequest::new("Say OK.")
        };
        let mut quirks = Vec::new();
        loop {
            // Without the options, since a budget for thinking would not fit the limit.
            let prepared = Prepared::new(&self.target, &quirks, &request);
            let body = (self.target.api.adapter().body)(&prepared);
            let limit = self.patience.timeout.min(CHECK_TIMEOUT);
            let error = match within(limit, "reply", self.endpoint.post(body.to_string())).await {
                Ok((response, _)) if is_web_page(&response) => {
                    ModelError::permanent("the reply is a web page: check the base URL")
                }
                Ok(_) => return Ok(()),
                Err(error) => error,
            };
            match self.quirk_for(&error, &request, &quirks) {
                Some(quirk) => quirks.push(quirk),
                None => return Err(self.tell(error)),
            }
        }
    }

    async fn check_with(&self, request: &ModelRequest) -> Result<(), ModelError> {
        let mut patience = Patience {
            idle_timeout: self.patience.idle_timeout.min(CHECK_TIMEOUT),
            retries: 0,
            ..self.patience
        };
        if !self.target.stream {
            patience.timeout = patience.timeout.min(CHECK_TIMEOUT);
        }
        let replied = self.reply(request, &Deltas::default(), patience).await;
        replied.map(drop).map_err(|error| self.tell(error))
    }
}

impl HttpModel {
    /// After a refusal it tries another form of the request, and then less of it.
    async fn reply(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
        patience: Patience,
    ) -> Result<ModelOutput, ModelError> {
        let whole = omit::as_before(&self.target, request);
        let mut quirks = self.learned.for_request(request);
        let mut search = Search::default();
        let mut retries = 0;
        loop {
            let request = search.current.applied(&whole);
            let prepared = Prepared::new(&self.target, &quirks, &request);
            let mut decoder = Decoder::new(self.target.api);
            if !request.last_results().is_empty() {
                decoder.allow_silence();
            }
            let attempt = self.attempt(self.body(&prepared), &mut decoder, deltas, patience);
            let error = match within(patience.timeout, "whole reply", attempt).await {
                Ok((mut output, items)) => {
                    prepared.restore_names(&mut output);
                    // Otherwise it is not known that the quirks were what helped.
                    if search.current.is_empty() {
                        self.learned.add(&request, &quirks);
                    }
                    output.native = self.target.keep(Kept {
                        items,
                        restarts: quirks.contains(&Quirk::NoReasoning),
                        omitted: search.current,
                    });
                    return Ok(output);
                }
                Err(error) => error,
            };
            if decoder.showed_text() {
                deltas.reset();
            }
            let model = &self.target.name;
            if let Some(quirk) = self.quirk_for(&error, &request, &quirks) {
                tracing::info!(
                    model,
                    ?quirk,
                    "the server refused a request, which is sent in another form"
                );
                quirks.push(quirk);
                continue;
            }
            if search.advance(&error, &whole.messages) {
                tracing::warn!(model, cause = ?error.kind, "the server refused a request, which is sent with parts left out");
                continue;
            }
            let wait = error.retry_after().unwrap_or_else(|| backoff(retries));
            if !error.is_transient() || retries == patience.retries || wait > MAX_WAIT {
                return Err(search.cause(error));
            }
            retries += 1;
            tracing::info!(model, ?wait, "a model call failed and will be tried again");
            tokio::time::sleep(wait).await;
        }
    }

    fn body(&self, prepared: &Prepared<'_>) -> Value {
        let mut body = (self.target.api.adapter().body)(prepared);
        fill_in(&mut body, &self.options);
        if prepared.quirks.contains(&Quirk::ThinkingOff)
            && let Some(fields) = body.as_object_mut()
        {
            fields.remove("thinking");
        }
        body
    }

    async fn attempt(
        &self,
        mut body: Value,
        decoder: &mut Decoder,
        deltas: &Deltas,
        patience: Patience,
    ) -> Result<(ModelOutput, Vec<Value>), ModelError> {
        // A reply that is not streamed is silent until it is whole.
        let idle = if self.target.stream {
            patience.idle_timeout
        } else {
            patience.timeout
        };
        for _ in 0..=MAX_CONTINUATIONS {
            let posting = self.endpoint.post(body.to_string());
            let (response, secret) = within(idle, "reply", posting).await?;
            let read = read_body(response, decoder, deltas, idle).await;
            read.map_err(|error| self.endpoint.without_secrets(error, secret.as_ref()))?;
            match decoder.take_continuation() {
                Some(token) => body["continuationToken"] = token.into(),
                None => break,
            }
        }
        decoder.finish(deltas)
    }

    /// A quirk that the refusal names and that changes the request.
    fn quirk_for(
        &self,
        error: &ModelError,
        request: &ModelRequest,
        quirks: &[Quirk],
    ) -> Option<Quirk> {
        if !error.kind.is_refusal() {
            return None;
        }
        let body = |quirks: &[Quirk]| self.body(&Prepared::new(&self.target, quirks, request));
        let refused = body(quirks);
        let mut named = Quirk::named_in(&error.to_string());
        // An effort that the author chose is not overruled.
        if self.options.contains_key("reasoning_effort") {
            named.retain(|quirk| *quirk != Quirk::ReasoningOff);
        }
        named
            .into_iter()
            .find(|quirk| body(&[quirks, &[*quirk]].concat()) != refused)
    }

    /// The error as it may be stored and shown: with its source, on one line, and short.
    fn tell(&self, error: ModelError) -> ModelError {
        let text: String = error
            .to_string()
            .chars()
            .take(MAX_MESSAGE_CHARS)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let Target { api, name, .. } = &self.target;
        error.with_message(format!(
            "{api}:{name} at {}: {}",
            self.endpoint.url.origin().ascii_serialization(),
            text.trim_end()
        ))
    }
}

async fn read_body(
    mut response: Response,
    decoder: &mut Decoder,
    deltas: &Deltas,
    idle: Duration,
) -> Result<(), ModelError> {
    while !decoder.is_closed() {
        let next = async { response.chunk().await.map_err(transport::broken) };
        let Some(chunk) = within(idle, "more of the reply", next).await? else {
            break;
        };
        decoder.push(&chunk, deltas)?;
    }
    if decoder.is_closed() {
        let _ = timeout(LINGER, response.chunk()).await;
    }
    decoder.end_body(deltas)
}

async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, ModelError>>,
) -> Result<T, ModelError> {
    let late = || ModelError::transient(format!("timed out: no {what} in {limit:?}"));
    timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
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
