//! The body of a Chat Completions request.

use serde_json::{Value, json};

use crate::model::providers::prepare::{Heard, Part, Prepared, Quirk, Said, Side, without_nulls};

pub(super) fn body(prepared: &Prepared<'_>) -> Value {
    let Prepared { target, quirks, .. } = prepared;
    let mut messages = Vec::from_iter(
        prepared
            .system
            .iter()
            .map(|text| json!({"role": "system", "content": text})),
    );
    for side in prepared.sides(outline) {
        match side {
            Side::User(heard) => user(&heard, quirks, &mut messages),
            Side::Assistant(said) => messages.push(assistant(&said, quirks)),
        }
    }
    let function = |function| json!({"type": "function", "function": function});
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    // OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
    let new_name = target.official || quirks.contains(&Quirk::MaxCompletionTokens);
    let limit = if new_name {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let wants_usage = target.stream && !quirks.contains(&Quirk::NoStreamOptions);
    without_nulls(json!({
        "model": target.name,
        "messages": messages,
        "tools": prepared.tools("parameters").map(|tools| Value::from_iter(tools.into_iter().map(function))),
        "response_format": prepared.output_schema.as_ref().filter(|schema| schema["type"] == "object").map(format),
        limit: prepared.max_output_tokens,
        "stream": target.stream,
        "stream_options": wants_usage.then(|| json!({"include_usage": true})),
    }))
}

/// The one kept item is the message. Its ids are never kept, since ours suit every server.
fn outline(items: &[Value]) -> (String, Vec<Option<&str>>) {
    let message = items.first().unwrap_or(&Value::Null);
    let calls = message["extra_content"].as_array().map_or(0, Vec::len);
    (
        message["content"].as_str().unwrap_or_default().into(),
        vec![None; calls],
    )
}

fn user(heard: &Heard<'_>, quirks: &[Quirk], messages: &mut Vec<Value>) {
    let results = heard.results.iter();
    messages.extend(results.map(
        |call| json!({"role": "tool", "tool_call_id": call.id, "content": call.result_text()}),
    ));
    if heard.parts.is_empty() {
        return;
    }
    if !heard.results.is_empty() && quirks.contains(&Quirk::AssistantAfterResults) {
        messages.push(json!({"role": "assistant", "content": "(No reply.)"}));
    }
    let parts = heard.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(image) => json!({"type": "image_url", "image_url": {"url": image.to_url()}}),
    });
    let content = heard
        .plain_text()
        .map_or_else(|| parts.collect(), Value::from);
    messages.push(json!({"role": "user", "content": content}));
}

fn assistant(said: &Said<'_>, quirks: &[Quirk]) -> Value {
    let kept = said.items.first().unwrap_or(&Value::Null);
    let calls = said.calls.iter().enumerate().map(|(index, call)| {
        without_nulls(json!({
            "id": call.id,
            "type": "function",
            "function": {"name": call.tool, "arguments": call.args().to_string()},
            "extra_content": kept["extra_content"][index],
        }))
    });
    let empty = (quirks.contains(&Quirk::EmptyReasoning) && !quirks.contains(&Quirk::NoReasoning))
        .then_some("");
    let mut message = without_nulls(json!({
        "role": "assistant",
        "reasoning_content": kept["reasoning_content"].as_str().or(empty),
        "tool_calls": (!said.calls.is_empty()).then(|| Value::from_iter(calls)),
    }));
    message["content"] = said.text.into();
    message
}
