//! An MCP server over streamable HTTP. Each call has a session of its own, since a kept one may have
//! expired meanwhile, which would put an effect in doubt.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Request, Response};
use rmcp::RoleClient;
use rmcp::model::{
    CallToolRequestParams, ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, ProtocolVersion,
    ServerJsonRpcMessage, Tool,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};
use tokio::time::{Instant, timeout_at};

use super::{NO_ANSWER, START_TIMEOUT, halfway_to, reply_of};
use crate::config::tools::client::{LazyClient, Purpose, causes};
use crate::config::tools::http;
use crate::config::tools::reply::{Body, MAX_BODY_BYTES, NoReply, Reply};
use crate::config::tools::wire::{Fence, Socket, Wire};

const SESSION_HEADER: &str = "mcp-session-id";
/// A result may hold its body twice, and escaped.
const MAX_RESPONSE_BYTES: usize = 4 * MAX_BODY_BYTES;

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpError = StreamableHttpError<reqwest::Error>;

pub(super) struct RemoteServer {
    name: String,
    url: reqwest::Url,
    headers: HeaderMap,
    client: LazyClient,
}

impl RemoteServer {
    pub(super) fn new(name: &str, url: reqwest::Url, headers: HeaderMap) -> Self {
        Self {
            name: name.to_owned(),
            client: LazyClient::new(url.clone(), Purpose::Effect, START_TIMEOUT),
            url,
            headers,
        }
    }

    pub(super) async fn list_tools(&self) -> Result<Vec<Tool>, String> {
        let service = self.open(self.client.get()?.clone()).await?;
        let tools = service.list_all_tools().await;
        tools.map_err(|error| causes(&error))
    }

    pub(super) async fn call(
        &self,
        request: CallToolRequestParams,
        deadline: Instant,
    ) -> Result<Reply, NoReply> {
        let unreached =
            |fault: String| NoReply::NeverLeft(format!("cannot reach `{}`: {fault}", self.name));
        let fence = Fence::until(deadline);
        let client = OneCall(Arc::new(CallState {
            url: self.url.clone(),
            others: self.client.get().map_err(unreached)?.clone(),
            wire: self.client.wire().map_err(unreached)?.clone(),
            socket: fence.socket().clone(),
            is_sent: AtomicBool::new(false),
            failure: Mutex::default(),
        }));
        let service = timeout_at(halfway_to(deadline), self.open(client.clone()))
            .await
            .unwrap_or_else(|_| Err(NO_ANSWER.to_owned()))
            .map_err(unreached)?;
        let answer = service.call_tool_once(request).await;
        let failure = client.0.failure.lock().take();
        failure.unwrap_or_else(|| reply_of(answer))
    }

    async fn open(
        &self,
        client: impl StreamableHttpClient,
    ) -> Result<RunningService<RoleClient, ()>, String> {
        let mut headers = Headers::new();
        for (name, value) in &self.headers {
            headers.insert(name.clone(), value.clone());
        }
        let settings = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            // Otherwise it sends a POST again after a 404.
            .reinit_on_expired_session(false)
            .custom_headers(headers);
        let transport = StreamableHttpClientTransport::with_client(client, settings);
        let mode = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        };
        let service = serve_client_with_lifecycle((), transport, mode).await;
        service.map_err(|error| causes(&error))
    }
}

/// The HTTP client of one session. rmcp posts from a task of its own, which may run after the attempt is
/// over, so the tool's call goes behind the attempt's fence.
#[derive(Clone)]
struct OneCall(Arc<CallState>);

struct CallState {
    url: reqwest::Url,
    /// For the session's other messages.
    others: reqwest::Client,
    wire: Arc<Wire>,
    socket: Socket,
    is_sent: AtomicBool,
    /// How the call's own POST failed. An error from rmcp proves nothing: it may be a later request's.
    failure: Mutex<Option<Result<Reply, NoReply>>>,
}

impl CallState {
    fn request(
        &self,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: Headers,
    ) -> Result<Request, String> {
        // The builder turns a URL's user and password into a header, as it does for the other messages.
        let built = self.others.post(self.url.clone()).build();
        let mut request = built.map_err(|error| causes(&error.without_url()))?;
        let body = serde_json::to_vec(message).map_err(|error| causes(&error))?;
        *request.body_mut() = Some(body.into());
        let all = request.headers_mut();
        all.extend(headers);
        let accepted = HeaderValue::from_static("text/event-stream, application/json");
        all.insert(header::ACCEPT, accepted);
        all.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        if let Some(session) = session {
            let value = HeaderValue::from_str(session).map_err(|error| causes(&error))?;
            all.insert(SESSION_HEADER, value);
        }
        Ok(request)
    }

    fn fail(&self, failure: Result<Reply, NoReply>) -> HttpError {
        *self.failure.lock() = Some(failure);
        HttpError::UnexpectedServerResponse("the call failed".into())
    }

    async fn post(&self, request: Request) -> Result<StreamableHttpPostResponse, HttpError> {
        let sent = self.wire.send(request, &self.socket).await;
        let response = sent.map_err(|fault| self.fail(Err(fault)))?;
        let status = response.status();
        let text_of = |name: &str| {
            let value = response.headers().get(name)?;
            value.to_str().ok().map(str::to_owned)
        };
        let session = text_of(SESSION_HEADER);
        let content_type = text_of("content-type").unwrap_or_default().to_lowercase();
        let bare_reply = Reply {
            retry_after: text_of("retry-after")
                .as_deref()
                .and_then(http::retry_after),
            ..Reply::new(status.as_u16(), Body::Text(String::new()))
        };
        match status.as_u16() {
            202 | 204 => return Ok(StreamableHttpPostResponse::Accepted),
            401 | 429 => return Err(self.fail(Ok(bare_reply))),
            _ => {}
        }
        if status.is_success() && content_type.starts_with("text/event-stream") {
            let events = SseStream::from_bytes_stream(chunks(response));
            return Ok(StreamableHttpPostResponse::Sse(events.boxed(), session));
        }
        match read_message(response).await {
            Some(message) if status.is_success() || matches!(message, JsonRpcMessage::Error(_)) => {
                Ok(StreamableHttpPostResponse::Json(message, session))
            }
            _ if status.is_server_error() => Err(self.fail(Ok(bare_reply))),
            _ => {
                let fault = format!("status {}, with no MCP result", status.as_u16());
                Err(self.fail(Err(NoReply::Broke(fault))))
            }
        }
    }
}

/// The body, up to its limit.
fn chunks(response: Response) -> BoxStream<'static, io::Result<axum::body::Bytes>> {
    let next = async |(mut response, read): (Response, usize)| {
        let Some(chunk) = response.chunk().await.map_err(io::Error::other)? else {
            return Ok(None);
        };
        let read = read + chunk.len();
        if read > MAX_RESPONSE_BYTES {
            return Err(io::Error::other("the reply is too large"));
        }
        Ok(Some((chunk, (response, read))))
    };
    stream::try_unfold((response, 0), next).boxed()
}

async fn read_message(response: Response) -> Option<ServerJsonRpcMessage> {
    let mut chunks = chunks(response);
    let mut body = Vec::new();
    while let Some(chunk) = chunks.next().await {
        body.extend(chunk.ok()?);
    }
    serde_json::from_slice(&body).ok()
}

impl StreamableHttpClient for OneCall {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let state = &self.0;
        let is_call = matches!(
            &message,
            JsonRpcMessage::Request(sent) if matches!(sent.request, ClientRequest::CallToolRequest(_))
        );
        if !is_call {
            let others = &state.others;
            return others
                .post_message(uri, message, session, token, headers)
                .await;
        }
        if state.is_sent.swap(true, Ordering::Relaxed) {
            return Err(HttpError::UnexpectedServerResponse(
                "a call is sent only once".into(),
            ));
        }
        match state.request(&message, session.as_deref(), headers) {
            Ok(request) => state.post(request).await,
            Err(fault) => Err(state.fail(Err(NoReply::NeverLeft(fault)))),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        let others = &self.0.others;
        others.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, HttpError> {
        let others = &self.0.others;
        others
            .get_stream(uri, session, last_event, token, headers)
            .await
    }
}
