//! The body of a Responses request.

use serde_json::{Value, json};

use super::answer_of;
use crate::model::providers::prepare::{Heard, Part, Prepared, Said, Side, without_nulls};
use crate::model::providers::quirk::Quirk;

pub(super) fn body(prepared: &Prepared<'_>) -> Value {
    let input = prepared
        .sides(outline)
        .into_iter()
        .flat_map(|side| match side {
            Side::User(heard) => user(&heard),
            Side::Assistant(said) => assistant(said),
        });
    let mut tools = prepared.tools("parameters");
    for tool in tools.iter_mut().flatten() {
        // Strict mode is the default here, and it makes every optional argument required.
        tool["type"] = "function".into();
        tool["strict"] = false.into();
    }
    let text = |schema| json!({"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": false}});
    // OpenAI's own host sends it unasked.
    let asks_for_reasoning =
        !prepared.target.official && !prepared.quirks.contains(&Quirk::NoReasoning);
    without_nulls(json!({
        "model": prepared.target.name,
        "instructions": prepared.system,
        "input": Value::from_iter(input),
        "tools": tools,
        "text": prepared.output_schema.as_ref().filter(|schema| schema["type"] == "object").map(text),
        "max_output_tokens": prepared.max_output_tokens,
        "stream": prepared.target.stream,
        "store": false,
        "include": asks_for_reasoning.then_some(["reasoning.encrypted_content"]),
    }))
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn outline(items: &[Value]) -> (String, Vec<Option<&str>>) {
    let ids = items
        .iter()
        .filter(|item| is_call(item))
        .map(|call| call["call_id"].as_str());
    (answer_of(items), ids.collect())
}

fn user(heard: &Heard<'_>) -> Vec<Value> {
    let results = heard.results.iter();
    let results = results.map(
        |call| json!({"type": "function_call_output", "call_id": call.id, "output": call.result_text()}),
    );
    let parts = heard.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Image(image) => {
            json!({"type": "input_image", "image_url": image.to_url(), "detail": "auto"})
        }
    });
    let message = json!({"type": "message", "role": "user", "content": Value::from_iter(parts)});
    results
        .chain((!heard.parts.is_empty()).then_some(message))
        .collect()
}

fn assistant(
    Said {
        text,
        calls,
        mut items,
    }: Said<'_>,
) -> Vec<Value> {
    if items.is_empty() {
        items.extend(
            text.map(|text| json!({"type": "message", "role": "assistant", "content": text})),
        );
        items.extend(calls.iter().map(|_| json!({"type": "function_call"})));
    }
    for (item, call) in items.iter_mut().filter(|item| is_call(item)).zip(calls) {
        item["arguments"] = call.args.to_string().into();
        item["call_id"] = call.id.into();
        item["name"] = call.tool.into();
    }
    // The API refuses reasoning that nothing follows, as in a reply that was cut off.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    items
}
