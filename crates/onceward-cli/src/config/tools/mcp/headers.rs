//! The headers by which the modern protocol lets a gateway route a request without reading it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

/// `schema` is that of the tool that the request calls.
pub(super) fn of_request(request: &Value, schema: Option<&Value>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let params = &request["params"];
    set(&mut headers, "mcp-method", &request["method"]);
    set(&mut headers, "mcp-name", &params["name"]);
    set(&mut headers, "mcp-name", &params["taskId"]);
    if let Some(schema) = schema {
        mirror(&mut headers, schema, &params["arguments"]);
    }
    headers
}

/// An argument whose schema has `x-mcp-header` goes in a header as well.
fn mirror(headers: &mut HeaderMap, schema: &Value, arguments: &Value) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(header) = property["x-mcp-header"].as_str() {
            set(headers, &format!("mcp-param-{header}"), &arguments[name]);
        }
        mirror(headers, property, &arguments[name]);
    }
}

fn set(headers: &mut HeaderMap, name: &str, value: &Value) {
    let text = match value {
        Value::String(text) => encode(text),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return,
    };
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) {
        headers.insert(name, value);
    }
}

fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    if is_plain && text.trim() == text && !looks_encoded {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    }
}
