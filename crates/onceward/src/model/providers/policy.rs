//! Tells a vendor's decision to block a reply from a fault. A block is final: another try, or another
//! model, would carry on with what was stopped.

use serde_json::Value;

use super::errors::{codes_of, details_of};
use crate::model::handle::ErrorKind;

/// Parts of the codes and finish reasons of a block, in lower case and without `_`.
const MARKS: [&str; 15] = [
    "toxic",
    "escalation",
    "modelarmor",
    "datainspection",
    "policy",
    "contentfilter",
    "moderation",
    "guardrail",
    "invalidprompt",
    "dataresidency",
    "safety",
    "prohibited",
    "blocklist",
    "recitation",
    "refusal",
];

/// Whether an error's code or a finish reason names a block.
pub(super) fn names_block(code: &str) -> bool {
    let code = code.to_ascii_lowercase().replace(['_', '-'], "");
    code == "spii" || code == "sensitive" || MARKS.iter().any(|mark| code.contains(mark))
}

/// Whether an error body, in any vendor's shape, tells of a block.
pub(super) fn is_block(body: &Value) -> bool {
    let error = details_of(body);
    // Anthropic's has no code of its own.
    let message = error["message"].as_str().unwrap_or_default();
    codes_of(body).split(' ').any(names_block)
        || message.contains("content filtering policy")
        || error["misalignment"].is_object()
        || error["metadata"]["flagged_input"].is_string()
}

/// A vendor that stops an agent for what it does has not refused one message of it.
pub(super) fn kind_of_block(body: &Value) -> ErrorKind {
    if codes_of(body).contains("misalignment") || details_of(body)["misalignment"].is_object() {
        ErrorKind::Halted
    } else {
        ErrorKind::Blocked
    }
}
