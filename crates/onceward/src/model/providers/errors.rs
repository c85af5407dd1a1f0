//! What a vendor's error means. The status is the last resort, since vendors use each for many causes.

use serde_json::Value;

use super::policy;
use crate::model::ModelError;
use crate::model::handle::ErrorKind;

// Parts of codes and messages, in lower case.
const NO_CREDIT: [&str; 11] = [
    "insufficient_quota",
    "credit balance",
    "insufficient balance",
    "insufficient credits",
    "billing_hard_limit",
    "billing_not_active",
    "billing_disabled",
    "billing_error",
    "api usage limits",
    "spending limit",
    "key limit exceeded",
];
const WRONG_KEY: [&str; 4] = [
    "api_key_invalid",
    "invalid_api_key",
    "authentication_error",
    "expiredtoken",
];
const TOO_LONG: [&str; 15] = [
    "context_length",
    "context length",
    "context window",
    "context size",
    "context limit",
    "exceed_context",
    "prompt is too long",
    "input is too long",
    "input too long",
    "maximum prompt length",
    "maximum number of tokens allowed",
    "input tokens exceed",
    "reduce the length",
    "string_above_max_length",
    "request too large for",
];
const BAD_IMAGE: [&str; 8] = [
    "image",
    "download",
    "url source",
    "robots.txt",
    "provided url",
    "file uri",
    "file_uri",
    "multimodal",
];
/// The model garbled one reply, or the server is busy.
const PASSING: [&str; 9] = [
    "tool_use_failed",
    "output_parse_failed",
    "json_validate_failed",
    "error parsing tool call",
    "overloaded",
    "throttl",
    "rate_limit",
    "rate limit",
    "try again later",
];

/// The error that a body stands for. `status` is missing for one that came after HTTP 200.
pub(super) fn classify(status: Option<u16>, body: &Value) -> ModelError {
    let inner = passed_on(body);
    let mut text = message_of(body);
    let mut codes = codes_of(body);
    if let Some(inner) = &inner {
        text = format!("{text}: {}", message_of(inner));
        codes += &codes_of(inner);
    }
    let mut bodies = std::iter::once(body).chain(&inner);
    // A quota's code may name a policy too.
    let kind = if status != Some(429) && bodies.any(policy::is_block) {
        policy::kind_of_block(body)
    } else {
        let status = status.unwrap_or_else(|| status_within(body, &codes));
        kind_of(status, &format!("{codes} {text}").to_lowercase())
    };
    let hint = match (kind, status) {
        (ErrorKind::NoCredit, _) => " (the account is out of credit)",
        (ErrorKind::Unauthorized, _) => " (check the API key)",
        (_, Some(300..=399)) => " (redirects are not followed: check the base URL)",
        (_, Some(404)) => " (check the base URL and the model's name)",
        _ => "",
    };
    let message = match status {
        Some(status) => format!("HTTP {status}{hint}: {text}"),
        None if kind.is_block() => format!("the vendor blocked the reply: {text}"),
        None => format!("the reply holds an error{hint}: {text}"),
    };
    ModelError::new(kind, message)
}

fn kind_of(status: u16, words: &str) -> ErrorKind {
    let says = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
    match status {
        _ if status == 402 || says(&NO_CREDIT) => ErrorKind::NoCredit,
        _ if status == 401 || says(&WRONG_KEY) => ErrorKind::Unauthorized,
        413 => ErrorKind::TooLarge,
        // OpenAI says this of one request that is past the limit for a whole minute.
        429 if says(&["request too large for"]) => ErrorKind::TooLong,
        429 => ErrorKind::Transient,
        _ if says(&TOO_LONG) => ErrorKind::TooLong,
        _ if says(&PASSING) => ErrorKind::Transient,
        _ if says(&["image input"]) => ErrorKind::BadImage,
        400 | 415 | 422 if says(&BAD_IMAGE) => ErrorKind::BadImage,
        400 | 422 => ErrorKind::BadRequest,
        403 => ErrorKind::Unauthorized,
        408 | 409 | 424 | 425 | 498.. => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    }
}

/// The status that an error within a reply names, or stands for.
fn status_within(body: &Value, codes: &str) -> u16 {
    const REFUSALS: [&str; 3] = ["invalid_request", "validationException", "image"];
    let code = details_of(body)["code"].as_u64();
    match code.and_then(|code| u16::try_from(code).ok()) {
        Some(status @ 400..=599) => status,
        _ if REFUSALS.iter().any(|sign| codes.contains(sign)) => 400,
        _ => 500,
    }
}

/// The object that has an error's code and message, in any vendor's shape.
pub(super) fn details_of(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    if body["error"].is_object() {
        &body["error"]
    } else {
        body
    }
}

pub(super) fn codes_of(body: &Value) -> String {
    const PLACES: [&str; 6] = [
        "/code",
        "/type",
        "/status",
        "/innererror/code",
        "/metadata/error_type",
        "/details/0/reason",
    ];
    let details = details_of(body);
    let mut codes = String::new();
    for code in PLACES.iter().filter_map(|at| details.pointer(at)?.as_str()) {
        codes += code;
        codes.push(' ');
    }
    codes
}

fn message_of(body: &Value) -> String {
    let details = details_of(body);
    let places = ["", "/message", "/Message", "/error", "/detail"];
    let message = places.iter().find_map(|at| details.pointer(at)?.as_str());
    message.map_or_else(|| body.to_string(), str::to_owned)
}

/// The error of the vendor behind a gateway, which OpenRouter passes on as text.
fn passed_on(body: &Value) -> Option<Value> {
    match details_of(body).pointer("/metadata/raw")? {
        Value::Null => None,
        Value::String(raw) => Some(serde_json::from_str(raw).unwrap_or_else(|_| raw[..].into())),
        other => Some(other.clone()),
    }
}
