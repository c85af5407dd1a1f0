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

/// What the user reads of a reply's items. Commentary on the work counts only where no answer follows.
fn answer_of(items: &[Value]) -> String {
    let answers = items.iter().filter(|item| !is_commentary(item));
    let answer: String = answers.flat_map(text_of).collect();
    if !answer.is_empty() {
        return answer;
    }
    items.iter().flat_map(text_of).collect()
}

fn is_commentary(item: &Value) -> bool {
    item["phase"]
        .as_str()
        .is_some_and(|phase| phase != "final_answer")
}

fn text_of(item: &Value) -> impl Iterator<Item = &str> {
    let parts = item["content"]
        .as_array()
        .filter(|_| item["type"] == "message")
        .into_iter()
        .flatten();
    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
}
