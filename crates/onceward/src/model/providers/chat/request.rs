//! The body of a Chat Completions request.

use serde_json::{Value, json};

use crate::model::providers::Host;
use crate::model::providers::prepare::{
    Heard, Part, Prepared, Said, Side, mark_cache, without_nulls,
};
use crate::model::providers::quirk::Quirk;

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
    if prepared.marks_cache() && target.host == Some(Host::OpenRouter) && target.is_claude() {
        add_cache_marks(&mut messages);
    }
    let function = |function| json!({"type": "function", "function": function});
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    // OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
    let is_azure = target.host == Some(Host::Azure);
    let new_name = target.official || is_azure != quirks.contains(&Quirk::OtherLimitName);
    let limit = if new_name {
        "max_completion_tokens"
    } else {
        "max_tokens"
    };
    let wants_usage = target.stream && !quirks.contains(&Quirk::NoStreamOptions);
    let stops_reasoning =
        quirks.contains(&Quirk::ReasoningOff) && !prepared.request.tools.is_empty();
    without_nulls(json!({
        "reasoning_effort": stops_reasoning.then_some("none"),
        "model": target.name,
        "messages": messages,
        "tools": prepared.tools("parameters").map(|tools| Value::from_iter(tools.into_iter().map(function))),
        "response_format": prepared.output_schema.as_ref().filter(|schema| schema["type"] == "object").map(format),
        limit: prepared.max_output_tokens,
        "stream": target.stream,
        "stream_options": wants_usage.then(|| json!({"include_usage": true})),
    }))
}

/// Marks the end of the system prompt and of the conversation. Only a part of a message can have a mark.
fn add_cache_marks(messages: &mut [Value]) {
    let last = messages.len().saturating_sub(1);
    for (index, message) in messages.iter_mut().enumerate() {
        if index != last && message["role"] != "system" {
            continue;
        }
        let content = &mut message["content"];
        if content.is_string() {
            *content = json!([{"type": "text", "text": content.take()}]);
        }
        mark_cache(Some(content));
    }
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
            "function": {"name": call.tool, "arguments": call.args.to_string()},
            "extra_content": kept["extra_content"][index],
        }))
    });
    let empty = (quirks.contains(&Quirk::EmptyReasoning) && !quirks.contains(&Quirk::NoReasoning))
        .then_some("");
    let mut message = without_nulls(json!({
        "role": "assistant",
        "reasoning_content": kept["reasoning_content"].as_str().or(empty),
        "reasoning_details": kept["reasoning_details"],
        "tool_calls": (!said.calls.is_empty()).then(|| Value::from_iter(calls)),
    }));
    message["content"] = said.text.into();
    message
}
