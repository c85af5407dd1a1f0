mod calls;
mod dialects;
mod faults;
mod hosts;
mod live;
mod mock;
mod odd_streams;
mod omissions;
mod refusals;
mod requests;
mod samples;
mod schemas;
mod settings;
mod streams;

use serde_json::{Value, json};

use super::Api;
use super::decode::decode_reply;
use super::prepare::{Prepared, Target};
use crate::json::Schema;
use crate::model::tests::Story;
use crate::model::{Deltas, Messages, Model, ModelError, ModelRequest, ToolSpec};
use crate::trace::ModelOutput;

const APIS: [Api; 4] = [
    Api::OpenAiChat,
    Api::OpenAiResponses,
    Api::Anthropic,
    Api::Gemini,
];

fn decode(api: Api, body: &str) -> Result<ModelOutput, ModelError> {
    decode_reply(api, [body.as_bytes()])
}

fn body_at(api: Api, host: &str, request: &ModelRequest) -> Value {
    (api.adapter().body)(&Prepared::new(
        &Target::new(api, "model", host),
        &[],
        request,
    ))
}

fn body(api: Api, request: &ModelRequest) -> Value {
    body_at(api, "localhost", request)
}

fn sse(frames: impl IntoIterator<Item = Value>) -> String {
    frames
        .into_iter()
        .map(|frame| format!("data: {frame}\n\n"))
        .collect()
}

fn chat_stream(deltas: impl IntoIterator<Item = Value>, finish_reason: &str) -> String {
    let frames = deltas
        .into_iter()
        .map(|delta| json!({"choices": [{"delta": delta, "finish_reason": null}]}));
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 12}});
    sse(frames.chain([
        json!({"choices": [{"delta": {}, "finish_reason": finish_reason}]}),
        usage,
    ])) + "data: [DONE]\n\n"
}

fn refund_tool() -> ToolSpec {
    let order = json!({"type": "string", "pattern": r"^P-\d{4}$"});
    let schema = json!({"type": "object", "properties": {"order": order}, "required": ["order"]});
    ToolSpec::new("refund", "Refund an order.", Schema::new(schema).unwrap())
}
