//! Tells a vendor's decision to block a reply from a fault. A block is final: another try, or another
//! model, would carry on with what was stopped.

use serde_json::Value;

/// Parts of the codes and finish reasons of a block, in lower case and without `_`.
const MARKS: [&str; 11] = [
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
    code == "spii" || MARKS.iter().any(|mark| code.contains(mark))
}

/// Whether an error body, in any vendor's shape, tells of a block.
pub(super) fn is_block(body: &Value) -> bool {
    let body = body.get(0).unwrap_or(body);
    let error = if body["error"].is_object() {
        &body["error"]
    } else {
        body
    };
    let places = [
        "/code",
        "/type",
        "/status",
        "/innererror/code",
        "/metadata/error_type",
        "/details/0/reason",
    ];
    let mut codes = places
        .iter()
        .filter_map(|place| error.pointer(place)?.as_str());
    // Anthropic's has no code of its own.
    let message = error["message"].as_str().unwrap_or_default();
    codes.any(names_block)
        || message.contains("content filtering policy")
        || error["misalignment"].is_object()
        || error["metadata"]["flagged_input"].is_string()
}
