//! No stream yields a call that the model did not make, or carries on past a block.

use serde_json::{Value, json};

use super::{APIS, chat_stream, decode, sse};
use crate::model::providers::Api;
use crate::model::{Deltas, Model, ModelError, ModelRequest};
use crate::testing::ScriptedModel;

const SOME: &str = r#"{"cents":100}"#;
const OTHER: &str = r#"{"cents":1}"#;

/// A call of `refund`: its id, its place and its arguments.
type Sent = (&'static str, u32, &'static str);

fn frame(api: Api, (id, place, arguments): Sent) -> Value {
    match api {
        Api::OpenAiChat => {
            json!({"tool_calls": [{"id": id, "index": place, "function": {"name": "refund", "arguments": arguments}}]})
        }
        Api::OpenAiResponses => {
            let item = json!({"type": "function_call", "id": id, "call_id": id, "name": "refund", "arguments": arguments});
            json!({"type": "response.output_item.done", "output_index": place, "item": item})
        }
        Api::Anthropic => {
            let block = json!({"type": "tool_use", "id": id, "name": "refund", "input": arguments});
            json!({"type": "content_block_start", "index": place, "content_block": block})
        }
        Api::Gemini => {
            let part = json!({"functionCall": {"id": id, "name": "refund", "args": arguments}});
            json!({"candidates": [{"content": {"parts": [part]}}]})
        }
    }
}

fn stream(api: Api, mut frames: Vec<Value>) -> String {
    match api {
        Api::OpenAiChat => return chat_stream(frames, "tool_calls"),
        Api::OpenAiResponses => {
            frames.push(json!({"type": "response.completed", "response": {"status": "completed"}}))
        }
        Api::Anthropic => {
            frames.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}));
            frames.push(json!({"type": "message_stop"}));
        }
        Api::Gemini => frames.push(json!({"candidates": [{"finishReason": "STOP"}]})),
    }
    sse(frames)
}

/// The arguments of the calls that would run.
fn running(api: Api, body: &str) -> Vec<String> {
    let calls = decode(api, body).unwrap().calls.into_iter();
    calls
        .filter(|call| call.problem.is_none())
        .map(|call| call.args.to_string())
        .collect()
}

#[test]
fn a_placeholder_an_echo_or_a_second_version_is_no_second_call() {
    let cases: [(&[Sent], &[&str]); 10] = [
        (&[("a", 0, "{}"), ("a", 0, SOME)], &[SOME]),
        (&[("a", 0, SOME), ("a", 0, "{ }")], &[SOME]),
        (&[("a", 0, SOME), ("a", 1, "")], &[SOME]),
        (&[("a", 0, ""), ("b", 0, SOME)], &[SOME]),
        (&[("", 0, "{}"), ("", 0, SOME)], &[SOME]),
        (&[("a", 0, SOME), ("a", 1, r#"{"cents": 1e2}"#)], &[SOME]),
        (&[("", 0, SOME), ("", 0, SOME)], &[SOME]),
        (&[("a", 0, OTHER), ("a", 0, SOME)], &[]),
        (&[("a", 0, OTHER), ("b", 0, SOME)], &[OTHER, SOME]),
        (&[("", 0, OTHER), ("", 0, SOME)], &[OTHER, SOME]),
    ];
    for api in APIS {
        for (sent, expected) in cases {
            let frames = sent.iter().map(|call| frame(api, *call)).collect();
            assert_eq!(
                running(api, &stream(api, frames)),
                expected,
                "{api}: {sent:?}"
            );
        }
    }
}

#[test]
fn a_call_whose_arguments_went_astray_does_not_run_without_them() {
    let chat = Api::OpenAiChat;
    let piece = |call: Value| json!({"tool_calls": [call]});
    let frames = vec![
        piece(json!({"id": "a", "function": {"name": "refund"}})),
        piece(json!({"id": "b", "function": {"name": "mail"}})),
        piece(json!({"function": {"arguments": SOME}})),
        piece(json!({"function": {"arguments": OTHER}})),
    ];
    assert!(running(chat, &stream(chat, frames)).is_empty());

    let anthropic = Api::Anthropic;
    let text =
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text"}});
    let delta = json!({"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": SOME}});
    for next in [text, frame(anthropic, ("b", 1, "{}"))] {
        let frames = vec![frame(anthropic, ("a", 0, "{}")), next, delta.clone()];
        assert!(decode(anthropic, &stream(anthropic, frames)).is_err());
    }

    let responses = Api::OpenAiResponses;
    let delta =
        json!({"type": "response.function_call_arguments.delta", "item_id": "a", "delta": SOME});
    let frames = vec![delta, frame(responses, ("a", 0, ""))];
    assert_eq!(running(responses, &stream(responses, frames)), [SOME]);

    let part = json!({"functionCall": {"name": "refund", "willContinue": true}});
    let frames = vec![json!({"candidates": [{"content": {"parts": [part]}}]})];
    assert!(decode(Api::Gemini, &stream(Api::Gemini, frames)).is_err());
}

#[test]
fn the_last_frames_list_repeats_no_call() {
    let api = Api::OpenAiResponses;
    let done = frame(api, ("a", 1, SOME));
    let response = json!({"status": "completed", "output": [{"type": "reasoning"}, done["item"]]});
    let body = sse([
        done,
        json!({"type": "response.completed", "response": response}),
    ]);
    assert_eq!(running(api, &body), [SOME]);
}

#[test]
fn a_second_reply_in_one_stream_adds_no_call() {
    for (api, start) in [
        (Api::Anthropic, "message_start"),
        (Api::OpenAiResponses, "response.created"),
    ] {
        let frames = vec![
            frame(api, ("a", 0, SOME)),
            json!({"type": start}),
            frame(api, ("b", 0, OTHER)),
        ];
        assert!(
            decode(api, &stream(api, frames))
                .unwrap_err()
                .is_transient(),
            "{api}"
        );
    }

    let chat = Api::OpenAiChat;
    let second = json!({"choices": [{"index": 1, "delta": frame(chat, ("b", 0, OTHER))}]});
    let body = sse([second]) + &stream(chat, vec![frame(chat, ("a", 0, SOME))]);
    assert_eq!(running(chat, &body), [SOME]);

    let gemini = Api::Gemini;
    let mut second = frame(gemini, ("b", 0, OTHER));
    second["candidates"][0]["index"] = 1.into();
    assert_eq!(
        running(
            gemini,
            &stream(gemini, vec![frame(gemini, ("a", 0, SOME)), second])
        ),
        [SOME]
    );
}

fn blocks() -> Vec<ModelError> {
    let error = json!({"code": "misalignment_policy_violation", "message": "stopped"});
    let filtered = json!({"type": "invalid_request_error", "message": "Output blocked by content filtering policy"});
    let cases = [
        (Api::OpenAiChat, json!({"error": error})),
        (
            Api::OpenAiChat,
            json!({"choices": [{"error": error, "finish_reason": "error"}]}),
        ),
        (
            Api::OpenAiChat,
            json!({"choices": [{"finish_reason": "content_filter"}]}),
        ),
        (
            Api::OpenAiResponses,
            json!({"type": "error", "code": "bio_policy", "message": "stopped"}),
        ),
        (
            Api::OpenAiResponses,
            json!({"type": "response.failed", "response": {"status": "failed", "error": error}}),
        ),
        (Api::Anthropic, json!({"type": "error", "error": filtered})),
        (
            Api::Anthropic,
            json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}}),
        ),
        (
            Api::Gemini,
            json!({"error": {"details": [{"reason": "PROHIBITED_CONTENT"}]}}),
        ),
        (
            Api::Gemini,
            json!({"candidates": [{"finishReason": "SAFETY"}]}),
        ),
        (
            Api::Gemini,
            json!({"promptFeedback": {"blockReason": "OTHER"}}),
        ),
    ];
    cases
        .into_iter()
        .map(|(api, frame)| decode(api, &sse([frame])).unwrap_err())
        .collect()
}

#[tokio::test]
async fn a_block_is_final_for_a_model_and_for_its_fallback() {
    let failing = |error: &ModelError| ScriptedModel::with_errors([Err(error.clone())]);
    let down = ModelError::transient("overloaded");
    for block in blocks() {
        for (first, second, fallback_calls) in [(&block, &down, 0), (&down, &block, 1)] {
            let fallback = failing(second);
            let model = Model::from(failing(first)).fallback(fallback.clone());
            let error = model
                .generate(&ModelRequest::new("pay"), &Deltas::default())
                .await
                .unwrap_err();
            assert!(!error.is_transient(), "{error}");
            assert_eq!(fallback.calls(), fallback_calls, "{error}");
        }
    }
}
