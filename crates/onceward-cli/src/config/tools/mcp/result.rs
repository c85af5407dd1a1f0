//! From a tool's result to a reply.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::protocol::Answer;
use crate::config::tools::decode::{Decoded, decode_text, parse_json};
use crate::config::tools::reply::{MAX_BODY_BYTES, NoReply, Reply};

/// Of the text beside structured content. Together they must fit in one stored value.
const MAX_TEXT_BYTES: usize = MAX_BODY_BYTES / 2;

pub(super) fn reply_of(answer: Answer) -> Result<Reply, NoReply> {
    let result = match answer.outcome {
        Ok(result) => result,
        // No code proves that the tool did not run. Servers give "invalid params" when its output fails
        // their check, and pass on "method not found" from a request that the tool itself made.
        Err(error) => return Ok(of_text(500, json!({ "error": error }).to_string())),
    };
    match result["resultType"].as_str() {
        None | Some("complete") if result.is_object() => {}
        Some("input_required") => {
            return Err(NoReply::Broke(
                "the server asks for more input, which Onceward does not give".to_owned(),
            ));
        }
        _ => {
            return Err(NoReply::Broke(
                "the server's result is of no known kind".to_owned(),
            ));
        }
    }
    // A tool that reports an error may have done part of its work, as a service that answers 500 may.
    let has_failed = !matches!(result["isError"], Value::Null | Value::Bool(false));
    let status = if has_failed { 500 } else { 200 };
    let mut texts = match &result["content"] {
        Value::Null => Vec::new(),
        Value::Array(blocks) => blocks.iter().map(text_of).collect(),
        block => vec![text_of(block)],
    };
    // The oldest servers give `toolResult`.
    let structured = [&result["structuredContent"], &result["toolResult"]];
    let Some(structured) = structured.into_iter().find(|value| !value.is_null()) else {
        let text = texts.join("\n");
        let is_damaged = answer.unsure.contains("text") && text.starts_with(['{', '[']);
        return Ok(Reply::of_text(status, Decoded { text, is_damaged }));
    };
    let mut reply = of_text(status, structured.to_string());
    reply.unsure.extend(answer.unsure);
    texts.retain(|text| !text.trim().is_empty());
    if !only_repeat(&texts, structured) {
        let mut text = texts.join("\n");
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text += "… [cut]";
        }
        reply.text = Some(text);
    }
    Ok(reply)
}

fn of_text(status: u16, text: String) -> Reply {
    let is_damaged = false;
    Reply::of_text(status, Decoded { text, is_damaged })
}

/// Servers repeat their structured content as text: whole, as its one field, or an item to a block.
fn only_repeat(texts: &[String], structured: &Value) -> bool {
    let says = |text: &String, value: &Value| {
        value == text || parse_json(text, false).is_some_and(|parsed| parsed.value == *value)
    };
    let says_all = |value: &Value| {
        let by_items = value.as_array().is_some_and(|items| {
            let mut pairs = texts.iter().zip(items);
            items.len() == texts.len() && pairs.all(|(text, item)| says(text, item))
        });
        by_items || matches!(texts, [text] if says(text, value))
    };
    let mut fields = structured
        .as_object()
        .into_iter()
        .flat_map(|all| all.values());
    texts.is_empty() || says_all(structured) || fields.any(says_all)
}

fn text_of(block: &Value) -> String {
    if let Some(text) = block.as_str().or(block["text"].as_str()) {
        return text.to_owned();
    }
    let resource = &block["resource"];
    if let Some(text) = resource["text"].as_str() {
        return text.to_owned();
    }
    if let Some(text) = text_in_blob(resource) {
        return text;
    }
    if let Some(uri) = block["uri"].as_str() {
        let parts = [
            block["name"].as_str(),
            Some(uri),
            block["description"].as_str(),
        ];
        let parts: Vec<&str> = parts.into_iter().flatten().collect();
        return format!("[link: {}]", parts.join(", "));
    }
    let kinds = [&block["mimeType"], &resource["mimeType"], &block["type"]];
    match kinds.into_iter().find_map(Value::as_str) {
        Some(kind) => format!("[{kind:.100} content is left out]"),
        None => block.to_string(),
    }
}

fn text_in_blob(resource: &Value) -> Option<String> {
    let kind = resource["mimeType"].as_str()?;
    let is_text = ["text/", "json", "/xml", "yaml"]
        .iter()
        .any(|word| kind.contains(word));
    let blob = resource["blob"].as_str().filter(|_| is_text)?;
    let bytes = BASE64_STANDARD.decode(blob).ok()?;
    Some(decode_text(&bytes, kind)?.text)
}
