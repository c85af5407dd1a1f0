//! MCP's messages, apart from how they travel.
//!
//! They are read as plain JSON, and only as far as they are needed. A typed client drops a whole message for
//! one odd field, which would put an effect in doubt, and sends from tasks that know no deadline.

use std::collections::BTreeSet;

use rmcp::model::{ErrorCode, TASKS_EXTENSION_ID};
use serde_json::{Value, json};

use crate::config::tools::decode::{Parsed, parse_json};

/// The first revision with no handshake, in which each request describes its client.
const MODERN: &str = "2026-07-28";
/// The last revision that opens with `initialize`. A server may answer with an older one.
const WITH_HANDSHAKE: &str = "2025-11-25";

/// What a server has agreed to speak.
#[derive(Clone)]
pub(super) struct Dialect {
    pub(super) version: String,
    /// What the server calls itself. It may be empty.
    pub(super) server_name: String,
    /// Some of its tools may have to be called as tasks, which only their listing shows.
    pub(super) lists_tasks: bool,
}

/// A server's response to one request.
pub(super) struct Answer {
    /// The result, or JSON-RPC's error object.
    pub(super) outcome: Result<Value, Value>,
    /// The fields in it that nothing may be decided by.
    pub(super) unsure: BTreeSet<String>,
}

/// A message from a server. Notifications are left out.
pub(super) enum Incoming {
    /// Its id is `None` if it is none that this client gave.
    Answer(Option<u64>, Answer),
    /// The server has asked something, and must get this response.
    Question(Value),
}

/// An open session, for the requests that change nothing.
pub(super) trait Peer: Sync {
    fn dialect(&self) -> &Dialect;

    fn ask(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<Answer, String>> + Send;
}

impl Dialect {
    /// For the request that asks whether the server speaks it.
    pub(super) fn modern() -> Self {
        Self {
            version: MODERN.to_owned(),
            server_name: String::new(),
            lists_tasks: false,
        }
    }

    /// From the result of `server/discover`.
    pub(super) fn discovered(result: &Value) -> Option<Self> {
        let versions = result["supportedVersions"].as_array()?;
        let identity = &result["_meta"]["io.modelcontextprotocol/serverInfo"];
        let name = identity["name"]
            .as_str()
            .or(result["serverInfo"]["name"].as_str());
        versions.contains(&MODERN.into()).then(|| Self {
            server_name: name.unwrap_or_default().to_owned(),
            ..Self::modern()
        })
    }

    /// From the result of `initialize`.
    pub(super) fn initialized(result: &Value) -> Self {
        let version = result["protocolVersion"].as_str();
        let name = result["serverInfo"]["name"].as_str();
        Self {
            version: version.unwrap_or(WITH_HANDSHAKE).to_owned(),
            server_name: name.unwrap_or_default().to_owned(),
            lists_tasks: result["capabilities"]["tasks"].is_object(),
        }
    }

    pub(super) fn is_modern(&self) -> bool {
        self.version == MODERN
    }

    pub(super) fn request(&self, id: u64, method: &str, mut params: Value) -> Value {
        if self.is_modern() {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {"extensions": {TASKS_EXTENSION_ID: {}}},
            });
        }
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }
}

fn client_info() -> Value {
    json!({"name": "onceward", "version": env!("CARGO_PKG_VERSION")})
}

pub(super) fn initialize(id: u64) -> Value {
    let params =
        json!({"protocolVersion": WITH_HANDSHAKE, "capabilities": {}, "clientInfo": client_info()});
    json!({"jsonrpc": "2.0", "id": id, "method": "initialize", "params": params})
}

pub(super) fn initialized() -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
}

impl Answer {
    /// The result, or the error in words.
    pub(super) fn result(self) -> Result<Value, String> {
        self.outcome
            .map_err(|error| match error["message"].as_str() {
                Some(message) => format!("{message:.500} (error {})", error["code"]),
                None => format!("{:.500}", error.to_string()),
            })
    }
}

/// The messages of one line, event or body, which may be a batch. What is no message gives none.
pub(super) fn read(text: &str, is_damaged: bool) -> Vec<Incoming> {
    let Some(Parsed { value, unsure }) = parse_json(text, is_damaged) else {
        return Vec::new();
    };
    let messages = match value {
        Value::Array(batch) => batch,
        single => vec![single],
    };
    let read = |message| read_one(message, &unsure);
    messages.into_iter().filter_map(read).collect()
}

fn read_one(mut message: Value, unsure: &BTreeSet<String>) -> Option<Incoming> {
    let id = message.get("id").cloned().unwrap_or_default();
    if let Some(method) = message["method"].as_str() {
        let response = if method == "ping" {
            json!({"jsonrpc": "2.0", "id": id, "result": {}})
        } else {
            let error = json!({"code": ErrorCode::METHOD_NOT_FOUND, "message": "this client does not offer that"});
            json!({"jsonrpc": "2.0", "id": id, "error": error})
        };
        return (!id.is_null()).then_some(Incoming::Question(response));
    }
    // A server's own log lines may be JSON too.
    message.get("jsonrpc")?;
    let outcome = match message["error"].take() {
        Value::Null => Ok(message.get_mut("result")?.take()),
        error => Err(error),
    };
    let answer = Answer {
        outcome,
        unsure: unsure.clone(),
    };
    let id = id.as_u64().or_else(|| id.as_str()?.parse().ok());
    Some(Incoming::Answer(id, answer))
}
