//! One reply in each API's form, written from the vendors' references: reasoning, text and two calls.

use super::*;

pub(super) const TEXT: &str = "Voilà 🙂";
const ARGUMENTS: [&str; 2] = [r#"{"order":"P-1"}"#, r#"{"order":"P-2"}"#];

pub(super) fn whole(api: Api) -> Value {
    match api {
        Api::OpenAiChat => {
            let calls = ARGUMENTS
                .map(|text| json!({"id": "", "function": {"name": "refund", "arguments": text}}));
            let message = json!({"content": TEXT, "reasoning_content": "secret thought", "tool_calls": calls});
            json!({
                "choices": [{"message": message, "finish_reason": "tool_calls"}],
                "usage": {"prompt_tokens": 30, "completion_tokens": 12},
            })
        }
        Api::OpenAiResponses => json!({
            "status": "completed", "error": null, "output": items(api),
            "usage": {"input_tokens": 30, "output_tokens": 12},
        }),
        Api::Anthropic => json!({
            "type": "message", "content": items(api), "stop_reason": "tool_use",
            "usage": {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 12},
        }),
        Api::Gemini => gemini_end(items(api)),
    }
}

/// The reply's items, which are also what a later request must hold.
pub(super) fn items(api: Api) -> Value {
    let [first, second] = ARGUMENTS.map(|text| serde_json::from_str::<Value>(text).unwrap());
    match api {
        Api::OpenAiChat => unreachable!("a chat message has no items"),
        Api::OpenAiResponses => json!([
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "secret+/="},
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary",
             "content": [{"type": "output_text", "text": TEXT, "annotations": []}]},
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "refund", "arguments": ARGUMENTS[0]},
            {"type": "function_call", "id": "fc_2", "call_id": "call_2", "name": "refund", "arguments": ARGUMENTS[1]},
        ]),
        Api::Anthropic => json!([
            {"type": "thinking", "thinking": "", "signature": "secret+/="},
            {"type": "text", "text": TEXT},
            {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": first},
            {"type": "redacted_thinking", "data": "secret2"},
            {"type": "tool_use", "id": "toolu_2", "name": "refund", "input": second},
        ]),
        Api::Gemini => json!([
            {"text": "secret thought", "thought": true},
            {"text": TEXT},
            {"functionCall": {"id": "g1", "name": "refund", "args": first}, "thoughtSignature": "secret+/="},
            {"functionCall": {"name": "refund", "args": second}},
            {"text": "", "thoughtSignature": "secret2"},
        ]),
    }
}

pub(super) fn stream(api: Api) -> String {
    let (start, end) = TEXT.split_at(3);
    let list = || items(api).as_array().unwrap().clone();
    match api {
        Api::OpenAiChat => {
            let texts = [
                json!({"reasoning_content": "secret "}),
                json!({"reasoning_content": "thought", "content": null}),
            ];
            let calls = ARGUMENTS.iter().enumerate().flat_map(|(index, text)| {
                let first = json!({"index": index, "id": index.to_string(), "function": {"name": "refund", "arguments": &text[..4]}});
                [first, json!({"index": index, "function": {"arguments": &text[4..]}})]
            });
            let texts = texts
                .into_iter()
                .chain([json!({"content": start}), json!({"content": end})]);
            chat_stream(
                texts.chain(calls.map(|call| json!({"tool_calls": [call]}))),
                "tool_calls",
            )
        }
        Api::OpenAiResponses => {
            let deltas = [start, end]
                .map(|text| json!({"type": "response.output_text.delta", "delta": text}));
            let done = list()
                .into_iter()
                .map(|item| json!({"type": "response.output_item.done", "item": item}));
            sse(deltas
                .into_iter()
                .chain(done)
                .chain([json!({"type": "response.completed", "response": whole(api)})]))
        }
        Api::Anthropic => {
            let usage =
                json!({"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1});
            let mut frames =
                vec![json!({"type": "message_start", "message": {"content": [], "usage": usage}})];
            frames.extend(list().into_iter().enumerate().flat_map(anthropic_block));
            frames.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 12}}));
            sse(frames
                .into_iter()
                .chain([json!({"type": "ping"}), json!({"type": "message_stop"})]))
        }
        Api::Gemini => {
            let mut parts = list();
            parts.splice(1..2, [json!({"text": start}), json!({"text": end})]);
            let frames = parts
                .into_iter()
                .map(|part| json!({"candidates": [{"content": {"parts": [part]}}]}));
            sse(frames.chain([gemini_end(json!([{"text": ""}]))]))
        }
    }
}

fn anthropic_block((index, mut block): (usize, Value)) -> Vec<Value> {
    let kind = block["type"].as_str().unwrap().to_owned();
    let mut take = |field: &str, empty: Value| std::mem::replace(&mut block[field], empty);
    let delta = match kind.as_str() {
        "thinking" => json!({"type": "signature_delta", "signature": take("signature", json!(""))}),
        "text" => json!({"type": "text_delta", "text": take("text", json!(""))}),
        "tool_use" => {
            json!({"type": "input_json_delta", "partial_json": take("input", json!({})).to_string()})
        }
        _ => json!({"type": "a_future_delta"}),
    };
    vec![
        json!({"type": "content_block_start", "index": index, "content_block": block}),
        json!({"type": "content_block_delta", "index": index, "delta": delta}),
        json!({"type": "content_block_stop", "index": index}),
    ]
}

fn gemini_end(parts: Value) -> Value {
    json!({
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 30, "candidatesTokenCount": 8, "thoughtsTokenCount": 4},
    })
}

/// A whole reply with one call, whose arguments field is this raw text.
pub(super) fn one_call(api: Api, arguments: &str, cut_off: bool) -> String {
    let pick = |cut, whole| if cut_off { cut } else { whole };
    let reply = match api {
        Api::OpenAiChat => json!({"choices": [{
            "message": {"tool_calls": [{"function": {"name": "refund", "arguments": "ARGS"}}]},
            "finish_reason": pick("length", "tool_calls"),
        }]}),
        Api::OpenAiResponses => json!({
            "output": [{"type": "function_call", "name": "refund", "arguments": "ARGS"}],
            "status": pick("incomplete", "completed"),
            "incomplete_details": cut_off.then(|| json!({"reason": "max_output_tokens"})),
        }),
        Api::Anthropic => json!({
            "content": [{"type": "tool_use", "name": "refund", "input": "ARGS"}],
            "stop_reason": pick("max_tokens", "tool_use"),
        }),
        Api::Gemini => json!({"candidates": [{
            "content": {"parts": [{"functionCall": {"name": "refund", "args": "ARGS"}}]},
            "finishReason": pick("MAX_TOKENS", "STOP"),
        }]}),
    };
    reply.to_string().replace("\"ARGS\"", arguments)
}
