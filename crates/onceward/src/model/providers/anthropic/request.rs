//! The body of a Messages request.

use serde_json::{Value, json};

use crate::model::Image;
use crate::model::providers::host::Wrapping;
use crate::model::providers::prepare::{
    Heard, Part, Prepared, Said, Side, mark_cache, without_nulls,
};
use crate::model::providers::schema;

pub(super) fn body(prepared: &Prepared<'_>) -> Value {
    let messages = prepared.sides(outline).into_iter().map(|side| match side {
        Side::User(heard) => json!({"role": "user", "content": user(&heard)}),
        Side::Assistant(said) => json!({"role": "assistant", "content": assistant(said)}),
    });
    let output_schema = prepared.output_schema.as_ref().and_then(schema::closed);
    let target = prepared.target;
    let tools = prepared.tools("input_schema");
    let has_only_retired = tools.is_some() && prepared.request.tools.is_empty();
    let version = match target.wrapping {
        Wrapping::None => None,
        Wrapping::Bedrock => Some("bedrock-2023-05-31"),
        Wrapping::Vertex => Some("vertex-2023-10-16"),
    };
    let mut body = without_nulls(json!({
        "model": version.is_none().then_some(&target.name),
        "anthropic_version": version,
        "system": prepared.system,
        "messages": Value::from_iter(messages),
        "tools": tools,
        "tool_choice": has_only_retired.then(|| json!({"type": "none"})),
        "output_config": output_schema.map(|schema| json!({"format": {"type": "json_schema", "schema": schema}})),
        "max_tokens": prepared.max_output_tokens.unwrap_or(super::MAX_OUTPUT_TOKENS),
        "stream": (target.wrapping != Wrapping::Bedrock).then_some(target.stream),
    }));
    if prepared.marks_cache() {
        add_cache_marks(&mut body, prepared);
    }
    body
}

/// Threads share the tools and the system prompt, and a thread's next request shares its messages.
fn add_cache_marks(body: &mut Value, prepared: &Prepared<'_>) {
    mark_cache(body.get_mut("tools"));
    // Servers that imitate the API may take the system prompt only as a string.
    let takes_blocks = prepared.target.official || prepared.target.host.is_some();
    if let Some(system) = prepared.system.as_ref().filter(|_| takes_blocks) {
        body["system"] = json!([{"type": "text", "text": system}]);
        mark_cache(body.get_mut("system"));
    }
    let last = body["messages"]
        .as_array_mut()
        .and_then(|all| all.last_mut());
    mark_cache(last.and_then(|message| message.get_mut("content")));
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

fn text_of(block: &Value) -> Option<&str> {
    (block["type"] == "text").then(|| block["text"].as_str().unwrap_or_default())
}

fn outline(blocks: &[Value]) -> (String, Vec<Option<&str>>) {
    let ids = blocks
        .iter()
        .filter(|block| is_call(block))
        .map(|call| call["id"].as_str());
    (blocks.iter().filter_map(text_of).collect(), ids.collect())
}

fn user(heard: &Heard<'_>) -> Value {
    let results = heard.results.iter().map(|call| {
        let result = call.result;
        json!({"type": "tool_result", "tool_use_id": call.id, "content": result.text, "is_error": result.is_error})
    });
    let parts = heard.parts.iter().map(|part| match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(Image::Url { url }) => json!({"type": "image", "source": {"type": "url", "url": url}}),
        Part::Image(Image::Base64 { media_type, data }) => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
        }
    });
    results.chain(parts).collect()
}

fn assistant(
    Said {
        text,
        calls,
        items: mut blocks,
    }: Said<'_>,
) -> Vec<Value> {
    if blocks.is_empty() {
        blocks.extend(text.map(|text| json!({"type": "text", "text": text})));
        blocks.extend(calls.iter().map(|_| json!({"type": "tool_use"})));
    }
    for (block, call) in blocks.iter_mut().filter(|block| is_call(block)).zip(calls) {
        (block["input"], block["id"], block["name"]) =
            (call.args, call.id.into(), call.tool.into());
    }
    blocks.retain(|block| text_of(block).is_none_or(|text| !text.trim().is_empty()));
    // The API refuses a message that ends in thinking, as a reply that was cut off can.
    while blocks.pop_if(|block| block["type"] == "thinking").is_some() {}
    blocks
}
