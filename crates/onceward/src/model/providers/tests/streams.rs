use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::*;
use crate::trace::Usage;

#[test]
fn a_stream_and_a_whole_reply_give_one_output() {
    for api in APIS {
        let output = decode(api, &samples::stream(api)).unwrap();
        assert_eq!(
            output,
            decode(api, &format!("\n {}", samples::whole(api))).unwrap(),
            "{api}"
        );
        let expected = ModelOutput::text(samples::TEXT)
            .and_call("refund", json!({"order": "P-1"}))
            .and_call("refund", json!({"order": "P-2"}));
        assert_eq!(
            ModelOutput {
                native: None,
                ..output
            },
            ModelOutput {
                usage: Usage {
                    cached_tokens: if api == Api::Anthropic { 20 } else { 0 },
                    ..Usage::new(30, 12)
                },
                ..expected
            },
            "{api}"
        );
    }
}

#[test]
fn comments_line_endings_and_any_split_change_nothing() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for api in APIS {
        let plain = samples::stream(api);
        let expected = decode(api, &plain).unwrap();
        let noisy = plain.replace(
            "data: {",
            ": ping\n\ndata: {}\n\ndata:\n\nevent: x\nid: 1\ndata:{\ndata: ",
        );
        let forms = [
            format!("\u{feff}{plain}"),
            noisy.replace('\n', "\r\n"),
            noisy.replace('\n', "\r"),
            plain.trim_end().into(),
        ];
        for form in forms.into_iter().chain([samples::whole(api).to_string()]) {
            for longest in 1..40 {
                let mut rest = form.as_bytes();
                let chunks = std::iter::from_fn(|| {
                    let length = (random.next_u32() as usize % (longest + 1)).min(rest.len());
                    if rest.is_empty() {
                        None
                    } else {
                        rest.split_off(..length)
                    }
                });
                assert_eq!(decode_reply(api, chunks).unwrap(), expected, "{api}");
            }
        }
    }
}

#[test]
fn a_body_that_ends_at_any_earlier_byte_is_a_transient_fault() {
    for api in APIS {
        for body in [samples::stream(api), samples::whole(api).to_string()] {
            for length in 0..body.trim_end().len() {
                let result = decode_reply(api, [&body.as_bytes()[..length]]);
                assert!(
                    result.is_err_and(|error| error.is_transient()),
                    "{api} at {length}"
                );
            }
        }
    }
}

#[test]
fn damaged_bytes_never_panic_and_never_depend_on_the_split() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for api in APIS {
        let stream = samples::stream(api);
        for _ in 0..300 {
            let mut bytes = stream.clone().into_bytes();
            let place = random.next_u32() as usize % bytes.len();
            bytes[place] = b"\"{}[]0\n\\x\xff"[random.next_u32() as usize % 10];
            let read =
                |size| decode_reply(api, bytes.chunks(size)).map_err(|error| error.to_string());
            assert_eq!(read(7), read(bytes.len()), "{api}");
        }
    }
}

#[test]
fn an_error_after_http_200_is_a_transient_fault() {
    let error = json!({"message": "overloaded"});
    let cases = [
        (Api::OpenAiChat, json!({"error": error})),
        (
            Api::OpenAiResponses,
            json!({"type": "error", "message": "overloaded"}),
        ),
        (
            Api::OpenAiResponses,
            json!({"type": "response.failed", "response": {"status": "failed", "error": error}}),
        ),
        (Api::Anthropic, json!({"type": "error", "error": error})),
        (Api::Gemini, json!({"error": error})),
    ];
    for (api, frame) in cases {
        let stream = samples::stream(api).replacen("\n\n", &format!("\n\n{}", sse([frame])), 1);
        let error = decode(api, &stream).unwrap_err();
        assert!(
            error.is_transient() && error.to_string().ends_with("overloaded"),
            "{api}: {error}"
        );
    }
}

#[test]
fn an_unknown_finish_reason_is_a_failure() {
    let reasons = [
        r#""finish_reason":"tool_calls""#,
        r#""status":"completed""#,
        r#""stop_reason":"tool_use""#,
        r#""finishReason":"STOP""#,
    ];
    for (api, reason) in APIS.into_iter().zip(reasons) {
        let unknown = format!("{}:\"novel\"", reason.split_once(':').unwrap().0);
        let error = decode(api, &samples::stream(api).replace(reason, &unknown)).unwrap_err();
        assert!(error.to_string().contains("`novel`"), "{api}: {error}");
    }
}

#[test]
fn gemini_without_content_is_a_failure() {
    let cases = [
        (json!({}), "no content", true),
        (
            json!({"candidates": [{"finishReason": "STOP"}]}),
            "no content",
            true,
        ),
        (
            json!({"candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": "MAX_TOKENS"}]}),
            "raise",
            false,
        ),
        (
            json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
            "MALFORMED",
            true,
        ),
        (
            json!({"promptFeedback": {"blockReason": "SAFETY"}}),
            "SAFETY",
            false,
        ),
    ];
    for (body, cause, transient) in cases {
        let error = decode(Api::Gemini, &body.to_string()).unwrap_err();
        assert!(
            error.to_string().contains(cause) && error.is_transient() == transient,
            "{error}"
        );
    }
}

#[test]
fn a_reply_past_a_limit_is_refused() {
    let long = chat_stream(
        [json!({"content": "x".repeat(crate::json::MAX_BYTES + 1)})],
        "stop",
    );
    assert!(
        decode(Api::OpenAiChat, &long)
            .unwrap_err()
            .to_string()
            .contains("larger than 8 MiB")
    );
    let (start, block) = (b"{".as_slice(), vec![b' '; 1 << 20]);
    let endless = decode_reply(
        Api::Gemini,
        std::iter::once(start).chain(std::iter::repeat(&block[..])),
    );
    assert!(
        endless
            .unwrap_err()
            .to_string()
            .contains("larger than 12 MiB")
    );
    let delta = json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(1 << 20)}}]});
    let frame = format!("data: {delta}\n\n");
    let endless = decode_reply(Api::OpenAiChat, std::iter::repeat(frame.as_bytes()));
    let fault = endless.unwrap_err().to_string();
    assert!(fault.contains("larger than 8 MiB"), "{fault}");
}
