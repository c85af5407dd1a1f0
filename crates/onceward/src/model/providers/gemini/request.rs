//! The body of a `generateContent` request.

use serde_json::{Value, json};

use super::text_of;
use crate::model::Image;
use crate::model::providers::prepare::{Heard, Part, Prepared, Said, Side, without_nulls};

/// What Google documents for a call that Gemini did not make, and so did not sign.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn body(prepared: &Prepared<'_>) -> Value {
    let contents = prepared
        .sides(outline)
        .into_iter()
        .flat_map(|side| match side {
            Side::User(heard) => user(&heard),
            Side::Assistant(said) => vec![json!({"role": "model", "parts": assistant(said)})],
        });
    without_nulls(json!({
        "systemInstruction": prepared.system.as_ref().map(|text| json!({"parts": [{"text": text}]})),
        "contents": Value::from_iter(contents),
        // The field `parameters` takes a subset of OpenAPI, and refuses ordinary JSON Schema.
        "tools": prepared.tools("parametersJsonSchema").map(|tools| json!([{"functionDeclarations": tools}])),
        "generationConfig": without_nulls(json!({
            "maxOutputTokens": prepared.max_output_tokens,
            "responseMimeType": prepared.output_schema.as_ref().map(|_| "application/json"),
            "responseJsonSchema": prepared.output_schema,
        })),
    }))
}

fn is_call(part: &Value) -> bool {
    part["functionCall"].is_object()
}

fn outline(parts: &[Value]) -> (String, Vec<Option<&str>>) {
    let ids = parts
        .iter()
        .filter(|part| is_call(part))
        .map(|part| part["functionCall"]["id"].as_str());
    (parts.iter().filter_map(text_of).collect(), ids.collect())
}

/// All results go in one content, which holds nothing else.
fn user(heard: &Heard<'_>) -> Vec<Value> {
    let results = heard.results.iter().map(|call| {
        let field = if call.result.is_error { "error" } else { "output" };
        let id = call.has_own_id.then_some(&call.id);
        json!({"functionResponse": without_nulls(json!({"id": id, "name": call.tool, "response": {field: call.result.text}}))})
    });
    let parts = heard.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"text": text}),
        Part::Image(Image::Url { url }) => {
            json!({"fileData": {"mimeType": media_type(url), "fileUri": url}})
        }
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({"inlineData": {"mimeType": media_type, "data": data}})
        }
    });
    let contents = [Vec::from_iter(results), parts.collect()]
        .into_iter()
        .filter(|parts| !parts.is_empty());
    contents
        .map(|parts| json!({"role": "user", "parts": parts}))
        .collect()
}

/// A guess, since the API wants one and the image is never fetched here.
fn media_type(url: &str) -> String {
    let path = url
        .split(['?', '#'])
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let known = ["png", "gif", "webp"]
        .into_iter()
        .find(|ending| path.rsplit('.').next() == Some(ending));
    format!("image/{}", known.unwrap_or("jpeg"))
}

fn assistant(
    Said {
        text,
        calls,
        items: mut parts,
    }: Said<'_>,
) -> Vec<Value> {
    if parts.is_empty() {
        parts.extend(text.map(|text| json!({"text": text})));
        parts.extend(calls.iter().map(|_| json!({"functionCall": {}})));
    }
    for (index, (part, call)) in parts
        .iter_mut()
        .filter(|part| is_call(part))
        .zip(calls)
        .enumerate()
    {
        let id = call.has_own_id.then_some(&call.id);
        part["functionCall"] =
            without_nulls(json!({"id": id, "name": call.tool, "args": call.args}));
        if index == 0 && part["thoughtSignature"].is_null() {
            part["thoughtSignature"] = UNSIGNED.into();
        }
    }
    parts
}
