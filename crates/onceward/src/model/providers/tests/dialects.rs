//! The ways in which servers that speak one API differ.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::mock::{Mock, ask, ok};
use super::{APIS, body, chat_stream, decode, samples, sse};
use crate::model::providers::Api;
use crate::model::providers::decode::decode_reply;
use crate::model::tests::Story;
use crate::model::{Delta, Deltas, ModelRequest};

/// The reply's text, and all that listeners got, with `|` for a reset.
async fn heard(api: Api, stream: &str) -> [String; 2] {
    let heard = Arc::new(Mutex::new(String::new()));
    let sink = heard.clone();
    let deltas = Deltas::to(move |delta| match delta {
        Delta::Text(text) => sink.lock().push_str(text),
        Delta::Reset => sink.lock().push('|'),
    });
    let model = Mock::start([ok(stream)]).await.model(api);
    let output = model.generate(&ModelRequest::new("hi"), &deltas).await;
    [output.unwrap().text, heard.lock().clone()]
}

#[tokio::test]
async fn thoughts_in_tags_reach_neither_the_answer_nor_listeners() {
    let cases = [
        ("<think>secret é</think>\n\nNo.", "No.", "No."),
        (
            "\n<reasoning>a</reasoning><reasoning>b</reasoning>No.",
            "No.",
            "No.",
        ),
        ("◁think▷secret◁/think▷No.", "No.", "No."),
        ("<think>never closed", "", ""),
        ("early</think>\nNo.", "No.", "early</think>\nNo.|No."),
        (
            " Use <think>x</think>\n",
            " Use <think>x</think>\n",
            " Use <think>x</think>\n",
        ),
        ("<th", "<th", "<th"),
    ];
    for (content, answer, streamed) in cases {
        let stream = chat_stream(content.chars().map(|c| json!({"content": c})), "stop");
        assert_eq!(heard(Api::OpenAiChat, &stream).await, [answer, streamed]);
    }
}

#[tokio::test]
async fn commentary_gives_way_to_the_final_answer_and_is_still_replayed() {
    let mut frames = Vec::new();
    for (phase, text) in [("commentary", "Looking."), ("final_answer", "42")] {
        let item = json!({"type": "message", "phase": phase, "content": [{"text": text}]});
        frames.push(json!({"type": "response.output_item.added", "item": item}));
        frames.push(json!({"type": "response.output_text.delta", "delta": text}));
        frames.push(json!({"type": "response.output_item.done", "item": item}));
    }
    frames.push(json!({"type": "response.completed", "response": {"status": "completed"}}));
    let (api, stream) = (Api::OpenAiResponses, sse(frames));
    assert_eq!(heard(api, &stream).await, ["42", "Looking.|42"]);
    let mut story = Story::new("hi");
    story.output(decode(api, &stream).unwrap());
    assert_eq!(
        body(api, &story.request())["input"][1]["phase"],
        "commentary"
    );
}

#[test]
fn a_finish_reason_is_read_in_any_vendors_words() {
    let read = |reason| {
        decode(
            Api::OpenAiChat,
            &chat_stream([json!({"content": "Hi"})], reason),
        )
    };
    for reason in ["eos_token", "end_turn", "stop_sequence", "STOP", "COMPLETE"] {
        assert!(!read(reason).unwrap().cut_off, "{reason}");
    }
    assert!(read("MAX_TOKENS").unwrap().cut_off);
    assert!(read("network_error").unwrap_err().is_transient());
    assert!(read("sensitive").unwrap_err().kind.is_block());
}

#[test]
fn no_arguments_can_be_written_in_many_ways() {
    for api in APIS {
        for raw in [
            r#""null""#,
            r#""None""#,
            "[]",
            r#""[]""#,
            r#""\"\"""#,
            r#""\"{}\"""#,
        ] {
            let call = decode(api, &samples::one_call(api, raw, false))
                .unwrap()
                .calls
                .remove(0);
            assert_eq!((call.args, call.problem), (json!({}), None), "{api}: {raw}");
        }
    }
}

#[test]
fn reasoning_details_go_back_whole() {
    let piece = |detail: Value| json!({"reasoning_details": [detail]});
    let encrypted = json!({"type": "reasoning.encrypted", "data": "c2ln", "index": 0});
    let deltas = [
        piece(json!({"type": "reasoning.text", "text": "Le", "index": 0, "signature": ""})),
        piece(json!({"type": "reasoning.text", "text": "t me", "index": 0})),
        piece(json!({"type": "reasoning.text", "signature": "abc", "index": 0})),
        piece(encrypted.clone()),
        json!({"content": "Hi"}),
    ];
    let mut story = Story::new("hi");
    story.output(decode(Api::OpenAiChat, &chat_stream(deltas, "stop")).unwrap());
    assert_eq!(
        body(Api::OpenAiChat, &story.request())["messages"][1]["reasoning_details"],
        json!([{"type": "reasoning.text", "text": "Let me", "index": 0, "signature": "abc"}, encrypted])
    );
}

#[tokio::test]
async fn gemini_may_have_nothing_to_add_to_a_result() {
    let silence =
        sse([json!({"candidates": [{"content": {"role": "model"}, "finishReason": "STOP"}]})]);
    let model = Mock::start([ok(&silence)]).await.model(Api::Gemini);
    let mut story = Story::new("pay");
    story.calls(&["refund"]);
    let output = model.generate(&story.request(), &Deltas::default()).await;
    assert_eq!(output.unwrap().text, "");
}

#[tokio::test]
async fn a_reply_that_gemini_pauses_is_continued() {
    let part = |text: &str, reason: &str, token: Option<&str>| {
        let candidate = json!({"content": {"parts": [{"text": text}]}, "finishReason": reason, "continuationToken": token});
        let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": 2});
        ok(&sse([
            json!({"candidates": [candidate], "usageMetadata": usage}),
        ]))
    };
    let mock = Mock::start([
        part("Hel", "CONTINUATION", Some("dG9r")),
        part("lo", "STOP", None),
        part("Hel", "CONTINUATION", None),
    ])
    .await;
    let output = ask(&mock.model(Api::Gemini)).await.unwrap();
    assert_eq!(
        (&*output.text, output.cut_off, output.usage.total()),
        ("Hello", false, 24)
    );
    assert_eq!(mock.bodies()[1]["continuationToken"], "dG9r");
    assert!(ask(&mock.model(Api::Gemini)).await.unwrap().cut_off);
}

#[test]
fn cached_tokens_are_counted() {
    let details = json!({"cached_tokens": 20, "cache_write_tokens": 5});
    let usages = [
        json!({"prompt_tokens": 30, "prompt_tokens_details": details}),
        json!({"input_tokens": 30, "input_tokens_details": details}),
        json!({"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 5}),
        json!({"promptTokenCount": 30, "cachedContentTokenCount": 20}),
    ];
    for (api, usage) in APIS.into_iter().zip(usages) {
        let mut reply = samples::whole(api);
        let is_gemini = api == Api::Gemini;
        reply[if is_gemini { "usageMetadata" } else { "usage" }] = usage;
        let usage = decode(api, &reply.to_string()).unwrap().usage;
        let counts = [
            usage.input_tokens,
            usage.cached_tokens,
            usage.cache_write_tokens,
        ];
        assert_eq!(counts, [30, 20, if is_gemini { 0 } else { 5 }], "{api}");
    }
}

#[test]
fn a_stream_that_never_ends_is_given_up_early() {
    let filler = "x".repeat(20_000);
    let chat = |delta: Value| sse([json!({"choices": [{"delta": delta}]})]);
    let cases = [
        (Api::OpenAiChat, chat(json!({"content": filler})), 9),
        (
            Api::OpenAiChat,
            chat(json!({"reasoning_content": filler})),
            9,
        ),
        (
            Api::OpenAiChat,
            chat(json!({"reasoning_details": [{"data": filler}]})),
            9,
        ),
        (
            Api::OpenAiChat,
            chat(json!({"tool_calls": [{"function": {"arguments": filler}}]})),
            9,
        ),
        (Api::OpenAiChat, filler.clone(), 13),
        (
            Api::Anthropic,
            sse([json!({"type": "content_block_start", "content_block": {"data": filler}})]),
            9,
        ),
        (
            Api::OpenAiResponses,
            sse([json!({"type": "response.output_item.done", "item": {"data": filler}})]),
            9,
        ),
        (
            Api::Gemini,
            sse([
                json!({"candidates": [{"content": {"parts": [{"thought": true, "text": filler}]}}]}),
            ]),
            9,
        ),
    ];
    for (api, piece, max_mib) in cases {
        let mut sent = 0;
        let endless = std::iter::repeat(piece.as_bytes()).inspect(|piece| sent += piece.len());
        let error = decode_reply(api, endless).unwrap_err();
        assert!(
            !error.is_transient() && sent < max_mib << 20,
            "{api}: {sent}, {error}"
        );
    }
}
