//! OpenAI Responses, used without the state that the vendor can keep: the trace is the state.

mod reply;
mod request;

use serde_json::Value;

use super::{Adapter, chat, extend_path};

pub(super) const ADAPTER: Adapter = Adapter {
    route: |url, _, _| extend_path(url, &["responses"]),
    body: request::body,
    assembler: || Box::<reply::Responses>::default(),
    ..chat::ADAPTER
};

/// What the user reads of an output item.
fn text_of(item: &Value) -> impl Iterator<Item = &str> {
    let parts = item["content"]
        .as_array()
        .filter(|_| item["type"] == "message")
        .into_iter()
        .flatten();
    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
}
