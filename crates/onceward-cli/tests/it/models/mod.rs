//! Models from the config file: hosts, credentials, `check`, TLS and spans.

mod check;
mod credentials;
mod real_parts;

use serde_json::json;

use crate::harness::{Answer, Project, Ran};

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/models");

/// A whole reply that every API's adapter reads as "OK", since each looks at other fields.
fn ok() -> Answer {
    let reply = json!({
        "choices": [{"message": {"content": "OK"}, "finish_reason": "stop"}],
        "candidates": [{"content": {"parts": [{"text": "OK"}]}, "finishReason": "STOP"}],
        "content": [{"type": "text", "text": "OK"}],
        "stop_reason": "end_turn",
        "output": [{"type": "message", "content": [{"text": "OK"}]}],
        "status": "completed",
        "usage": {"prompt_tokens": 30, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 20}},
    });
    Answer::json(200, reply)
}

/// The agent `main`, whose model `hosted` has these keys.
fn agent_with(model_keys: &str) -> String {
    format!("store = 'memory:'\n[agents.main]\nmodel = 'hosted'\n[models.hosted]\n{model_keys}\n")
}

async fn check(project: &Project) -> Ran {
    project.run(&["check"]).await
}
