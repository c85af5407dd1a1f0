//! Reads a client's message as strictly as the API reads a body.
//!
//! An ordinary parser rounds a long number and drops a repeated key. A person would then approve
//! arguments that the agent never gave.

use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Why a message was not read.
pub(super) struct Refusal {
    /// Without it, a client cannot tell which of its calls is meant.
    pub(super) id: Option<RequestId>,
    error: ErrorData,
}

/// A client's answer has an id too, but not one of its own.
#[derive(Deserialize)]
struct Envelope {
    id: RequestId,
    #[serde(rename = "method")]
    _method: IgnoredAny,
}

impl Refusal {
    pub(super) fn of(message: &[u8], reason: &str) -> Self {
        let envelope = serde_json::from_slice::<Envelope>(message).ok();
        let id = envelope.map(|envelope| envelope.id);
        let words = format!("this message was not accepted: {reason:.1000}");
        let error = match id {
            Some(_) => ErrorData::invalid_request(words, None),
            None => ErrorData::parse_error(words, None),
        };
        Self { id, error }
    }

    pub(super) fn into_message(self) -> ServerJsonRpcMessage {
        ServerJsonRpcMessage::error(self.error, self.id)
    }
}

pub(super) fn read(message: &[u8]) -> Result<ClientJsonRpcMessage, Box<Refusal>> {
    let message = message.strip_prefix(b"\xef\xbb\xbf").unwrap_or(message);
    let refuse = |reason: &str| Box::new(Refusal::of(message, reason));
    let text = str::from_utf8(message).map_err(|_| refuse("it is not UTF-8"))?;
    let value = onceward::json::parse(text).map_err(|fault| refuse(&fault.to_string()))?;
    serde_json::from_value(value).map_err(|_| refuse("it is not one JSON-RPC message of MCP"))
}
