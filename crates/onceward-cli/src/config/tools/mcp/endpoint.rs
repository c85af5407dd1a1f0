//! One exchange with an MCP server over streamable HTTP.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, Request, Response};
use rmcp::model::ErrorCode;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::events::Events;
use super::protocol::{self, Answer, Dialect, Incoming};
use super::{MAX_MESSAGE_BYTES, NO_ANSWER, START_TIMEOUT, headers};
use crate::config::tools::client::{LazyClient, Purpose, causes};
use crate::config::tools::credentials::Credentials;
use crate::config::tools::decode::decode_text;
use crate::config::tools::reply::{Body, NoReply, Reply};
use crate::config::tools::response;
use crate::config::tools::wire::Fence;

const SESSION_HEADER: &str = "mcp-session-id";
const DEFAULT_RESUME_PAUSE: Duration = Duration::from_millis(250);
const MIN_RESUME_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Endpoint {
    url: reqwest::Url,
    headers: HeaderMap,
    pub(super) credentials: Credentials,
    client: LazyClient,
    last_id: AtomicU64,
}

/// What was agreed with the server.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) dialect: Dialect,
    /// A server that keeps no state gives none.
    pub(super) id: Option<HeaderValue>,
}

/// How the server met a request.
pub(super) enum Met {
    /// With this HTTP status.
    Answered(u16, Answer),
    /// With a status that is no success, and no answer to this request.
    TurnedAway(Reply),
}

impl Met {
    pub(super) fn answer(self) -> Result<Answer, String> {
        match self {
            Self::Answered(_, answer) => Ok(answer),
            Self::TurnedAway(reply) => Err(in_words(&reply)),
        }
    }
}

/// An answer to this very request, or an internal error. Whatever the status, the tool may have run.
fn answer_beside_error(reply: &Reply, id: Option<u64>) -> Option<Answer> {
    let messages = match &reply.body {
        Body::Json(body) => protocol::read(&body.to_string(), false),
        Body::Text(events) => events
            .lines()
            .filter_map(|line| line.strip_prefix("data:"))
            .flat_map(|data| protocol::read(data, false))
            .collect(),
        Body::Unreadable { .. } => Vec::new(),
    };
    let is_internal = |answer: &Answer| {
        let error = answer.outcome.as_ref().err();
        error.is_some_and(|error| error["code"] == ErrorCode::INTERNAL_ERROR.0)
    };
    messages.into_iter().find_map(|message| match message {
        Incoming::Answer(answered, answer) if answered == id || is_internal(&answer) => {
            Some(answer)
        }
        _ => None,
    })
}

fn in_words(reply: &Reply) -> String {
    let hint = match reply.status {
        300..=399 => "redirects are not followed, so give the final URL",
        401 | 403 => "check its `headers` or `oauth`",
        404 | 405 => {
            "check its URL, which must be that of streamable HTTP and not of the older /sse"
        }
        _ => "it gave no MCP result",
    };
    let mut words = format!("status {}: {hint}", reply.status);
    if let Some(location) = reply.headers.get("location") {
        let path = location.split('?').next().unwrap_or_default();
        words += &format!(". It points to {path:.300}");
    }
    match &reply.body {
        Body::Json(body) => words + &format!(". It said {:.300}", body.to_string()),
        Body::Text(text) if !text.trim().is_empty() => {
            words + &format!(". It said {:.300}", text.trim())
        }
        _ => words,
    }
}

impl Endpoint {
    pub(super) fn new(url: reqwest::Url, headers: HeaderMap, credentials: Credentials) -> Self {
        Self {
            client: LazyClient::new(url.clone(), Purpose::Effect, START_TIMEOUT),
            url,
            headers,
            credentials,
            last_id: AtomicU64::new(0),
        }
    }

    pub(super) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// `None` if the server does not speak the modern protocol.
    pub(super) async fn discover(&self, deadline: Instant) -> Result<Option<Session>, String> {
        let mut session = Session {
            dialect: Dialect::modern(),
            id: None,
        };
        let request = session
            .dialect
            .request(self.next_id(), "server/discover", json!({}));
        let result = match self.call(&session, &request, None, deadline).await {
            Ok(Met::TurnedAway(reply)) if matches!(reply.status, 401 | 429) => {
                return Err(in_words(&reply));
            }
            Err(NoReply::NeverLeft(fault)) => return Err(fault),
            Ok(Met::Answered(_, answer)) => answer.result().ok(),
            Ok(Met::TurnedAway(_)) | Err(NoReply::Broke(_)) => None,
        };
        let Some(dialect) = result.as_ref().and_then(Dialect::discovered) else {
            return Ok(None);
        };
        session.dialect = dialect;
        Ok(Some(session))
    }

    pub(super) async fn initialize(&self, deadline: Instant) -> Result<Session, String> {
        let request = protocol::initialize(self.next_id());
        let fence = Fence::until(deadline);
        let response = self.post(None, &request, None, &fence, deadline).await;
        let response = response.map_err(NoReply::message)?;
        let mut session = Session {
            dialect: Dialect::initialized(&Value::Null),
            id: response.headers().get(SESSION_HEADER).cloned(),
        };
        let met = self.read(&session, &request, response, deadline).await?;
        session.dialect = Dialect::initialized(&met.answer()?.result()?);
        self.tell(&session, &protocol::initialized(), deadline)
            .await?;
        Ok(session)
    }

    /// Lets the server free the session. It may refuse.
    pub(super) async fn end(&self, session: &Session) {
        if session.id.is_none() {
            return;
        }
        let deadline = Instant::now() + Duration::from_secs(5);
        if let Ok(request) = self.request(Method::DELETE, Some(session), deadline).await {
            let _ = self.execute(request, deadline).await;
        }
    }

    /// Sends a request once, and not after the deadline. `schema` is that of the tool that it calls.
    pub(super) async fn call(
        &self,
        session: &Session,
        request: &Value,
        schema: Option<&Value>,
        deadline: Instant,
    ) -> Result<Met, NoReply> {
        let fence = Fence::until(deadline);
        let response = self
            .post(Some(session), request, schema, &fence, deadline)
            .await?;
        let met = timeout_at(deadline, self.read(session, request, response, deadline)).await;
        let met = met.unwrap_or_else(|_| Err(NO_ANSWER.to_owned()));
        met.map_err(NoReply::Broke)
    }

    /// Sends a message that gets no answer.
    async fn tell(
        &self,
        session: &Session,
        message: &Value,
        deadline: Instant,
    ) -> Result<(), String> {
        let fence = Fence::until(deadline);
        let sent = self
            .post(Some(session), message, None, &fence, deadline)
            .await;
        sent.map(drop).map_err(NoReply::message)
    }

    async fn request(
        &self,
        method: Method,
        session: Option<&Session>,
        deadline: Instant,
    ) -> Result<Request, String> {
        // The builder turns a URL's user and password into a header.
        let built = self.client.get()?.request(method, self.url.clone()).build();
        let mut request = built.map_err(|error| causes(&error.without_url()))?;
        let all = request.headers_mut();
        all.extend(self.headers.clone());
        if let Some(authorization) = self.credentials.header(deadline).await? {
            all.insert(header::AUTHORIZATION, authorization);
        }
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        all.insert(header::ACCEPT, accepted);
        all.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        if let Some(session) = session {
            if let Ok(version) = HeaderValue::try_from(&session.dialect.version) {
                all.insert("mcp-protocol-version", version);
            }
            if let Some(id) = &session.id {
                all.insert(SESSION_HEADER, id.clone());
            }
        }
        Ok(request)
    }

    async fn execute(&self, request: Request, deadline: Instant) -> Result<Response, String> {
        let sent = timeout_at(deadline, self.client.get()?.execute(request)).await;
        let sent = sent.map_err(|_| NO_ANSWER)?;
        sent.map_err(|error| causes(&error.without_url()))
    }

    async fn post(
        &self,
        session: Option<&Session>,
        message: &Value,
        schema: Option<&Value>,
        fence: &Fence,
        deadline: Instant,
    ) -> Result<Response, NoReply> {
        let request = self.request(Method::POST, session, deadline).await;
        let mut request = request.map_err(NoReply::NeverLeft)?;
        *request.body_mut() = Some(message.to_string().into());
        let all = request.headers_mut();
        all.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        if session.is_some_and(|session| session.dialect.is_modern()) {
            all.extend(headers::of_request(message, schema));
        }
        let authorization = all.get(header::AUTHORIZATION).cloned();
        let wire = self.client.wire().map_err(NoReply::NeverLeft)?;
        let sent = timeout_at(deadline, wire.send(request, fence.socket())).await;
        let response = sent.map_err(|_| NoReply::Broke(NO_ANSWER.to_owned()))??;
        if response.status() == 401 {
            self.credentials.was_refused(authorization.as_ref());
        }
        Ok(response)
    }

    async fn read(
        &self,
        session: &Session,
        request: &Value,
        mut response: Response,
        deadline: Instant,
    ) -> Result<Met, String> {
        let id = request["id"].as_u64();
        let status = response.status().as_u16();
        if !response.status().is_success() {
            let reply = response::read(response, deadline).await;
            return Ok(match answer_beside_error(&reply, id) {
                Some(answer) => Met::Answered(status, answer),
                None => Met::TurnedAway(reply),
            });
        }
        let content_type = response::headers_of(&response).remove("content-type");
        let content_type = content_type.unwrap_or_default().to_lowercase();
        if content_type.starts_with("text/event-stream") {
            let answer = self.await_event(session, id, response, deadline).await?;
            return Ok(Met::Answered(status, answer));
        }
        let bytes = response::read_bytes(&mut response, MAX_MESSAGE_BYTES, deadline).await;
        let bytes = bytes.map_err(|body| body.value().err().unwrap_or_default())?;
        let answer = self
            .answer_in(session, id, &bytes, &content_type, deadline)
            .await;
        let answer = answer.ok_or_else(|| format!("status {status}, with no MCP result"))?;
        Ok(Met::Answered(status, answer))
    }

    /// A server may close its stream before the answer, and have it fetched from the last event on.
    async fn await_event(
        &self,
        session: &Session,
        id: Option<u64>,
        response: Response,
        deadline: Instant,
    ) -> Result<Answer, String> {
        let mut events = Events::new(response);
        loop {
            let fault = match events.next().await {
                Ok(Some(data)) => match self.answer_in(session, id, &data, "", deadline).await {
                    Some(answer) => return Ok(answer),
                    None => continue,
                },
                Ok(None) => "the server's stream ended before its answer".to_owned(),
                Err(fault) => fault,
            };
            let Some(Ok(last_id)) = events.last_id.as_ref().map(HeaderValue::try_from) else {
                return Err(fault);
            };
            let pause = events.retry.unwrap_or(DEFAULT_RESUME_PAUSE);
            sleep(pause.max(MIN_RESUME_PAUSE)).await;
            let mut request = self.request(Method::GET, Some(session), deadline).await?;
            request.headers_mut().insert("last-event-id", last_id);
            let response = self.execute(request, deadline).await?;
            if !response.status().is_success() {
                return Err(fault);
            }
            events = events.resumed(response);
        }
    }

    /// The answer to the request `id` among these messages. The server's own questions get their responses.
    async fn answer_in(
        &self,
        session: &Session,
        id: Option<u64>,
        bytes: &[u8],
        content_type: &str,
        deadline: Instant,
    ) -> Option<Answer> {
        let decoded = decode_text(bytes, content_type)?;
        for message in protocol::read(&decoded.text, decoded.is_damaged) {
            match message {
                Incoming::Answer(answered, answer) if answered == id => return Some(answer),
                Incoming::Answer(None, answer) if answer.outcome.is_err() => return Some(answer),
                Incoming::Answer(..) => {}
                Incoming::Question(response) => {
                    // If it is lost, the call ends by its deadline.
                    let _ = self.tell(session, &response, deadline).await;
                }
            }
        }
        None
    }
}
