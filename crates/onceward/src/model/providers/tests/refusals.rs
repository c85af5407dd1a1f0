//! An error is classed by what it means, and a refused form of a request is not sent twice.

use serde_json::{Value, json};

use super::mock::{Mock, ask, ok, refusal};
use super::{APIS, body, refund_tool, samples};
use crate::model::handle::ErrorKind;
use crate::model::providers::Api;
use crate::model::providers::errors::classify;
use crate::model::tests::Story;
use crate::model::{Deltas, Messages, ModelRequest};
use crate::trace::{Body, Input, ModelOutput};

#[test]
fn an_error_is_classed_by_its_meaning() {
    let upstream = json!({"error": {"message": "prompt is too long"}}).to_string();
    let cases = [
        (
            Some(400),
            json!({"code": "tool_use_failed", "failed_generation": "image"}),
            ErrorKind::Transient,
        ),
        (
            Some(400),
            json!({"message": "Your credit balance is too low"}),
            ErrorKind::NoCredit,
        ),
        (Some(402), json!({}), ErrorKind::NoCredit),
        (
            Some(429),
            json!({"code": "insufficient_quota"}),
            ErrorKind::NoCredit,
        ),
        (
            Some(429),
            json!({"message": "You exceeded your current quota, check your billing details"}),
            ErrorKind::Transient,
        ),
        (
            Some(400),
            json!({"details": [{"reason": "API_KEY_INVALID"}]}),
            ErrorKind::Unauthorized,
        ),
        (
            Some(404),
            json!({"message": "No endpoints found that support image input"}),
            ErrorKind::BadImage,
        ),
        (
            Some(400),
            json!({"message": "Provider returned error", "metadata": {"raw": upstream}}),
            ErrorKind::TooLong,
        ),
        (
            Some(502),
            json!({"metadata": {"raw": r#"{"error": {"code": "content_filter"}}"#}}),
            ErrorKind::Blocked,
        ),
        (
            None,
            json!({"code": "context_length_exceeded"}),
            ErrorKind::TooLong,
        ),
        (
            None,
            json!({"code": "failed_to_download_image"}),
            ErrorKind::BadImage,
        ),
        (None, json!({"code": 402}), ErrorKind::NoCredit),
        (
            None,
            json!({"type": "throttlingException"}),
            ErrorKind::Transient,
        ),
    ];
    for (status, error, kind) in cases {
        assert_eq!(
            classify(status, &json!({"error": error})).kind,
            kind,
            "{error}"
        );
    }
    let gateway = json!({"error": {"message": "Provider returned error", "metadata": {"raw": "no such region"}}});
    assert_eq!(
        classify(Some(400), &gateway).to_string(),
        "HTTP 400: Provider returned error: no such region"
    );
}

#[tokio::test]
async fn a_fallback_answers_for_an_account_that_is_out_of_credit() {
    let broke = Mock::start(vec![refusal(400, "Your credit balance is too low."); 2]).await;
    let spare = Mock::start([ok(&samples::stream(Api::Gemini)), refusal(401, "no")]).await;
    let model = broke
        .model(Api::Anthropic)
        .fallback(spare.model(Api::Gemini));
    assert_eq!(ask(&model).await.unwrap().text, samples::TEXT);
    assert_eq!(broke.bodies().len(), 1);
    let error = ask(&model).await.unwrap_err();
    assert!(
        !error.is_transient() && error.to_string().contains("out of credit"),
        "{error}"
    );
}

fn with_tool(story: &Story) -> ModelRequest {
    Messages::new()
        .tool(refund_tool())
        .max_output_tokens(99)
        .build(&story.0)
        .unwrap()
}

#[tokio::test]
async fn a_form_that_worked_is_used_from_then_on() {
    type IsBad = fn(&str) -> bool;
    let cases: [(&str, IsBad); 4] = [
        (
            "Function tools with reasoning_effort are not supported",
            |body| !body.contains(r#""reasoning_effort":"none""#),
        ),
        ("Use 'max_completion_tokens' instead.", |body| {
            body.contains("max_tokens")
        }),
        ("Invalid schema for function 'refund'", |body| {
            body.contains(r#""pattern":"#)
        }),
        ("unknown tool: earlier", |body| {
            !body.contains("Not available")
        }),
    ];
    let mut story = Story::new("pay");
    story.calls(&["earlier"]);
    for (message, is_bad) in cases {
        let mock = Mock::refusing(400, json!({"message": message}), is_bad).await;
        let model = mock.model(Api::OpenAiChat);
        for _ in 0..2 {
            model
                .generate(&with_tool(&story), &Deltas::default())
                .await
                .unwrap();
        }
        assert_eq!(mock.bodies().len(), 3, "{message}");
    }
}

#[tokio::test]
async fn an_effort_that_the_author_chose_is_not_overruled() {
    let error = json!({"message": "Function tools with reasoning_effort are not supported"});
    let mock = Mock::refusing(400, error, |body| body.contains("high")).await;
    let model = mock
        .builder(Api::OpenAiChat)
        .option("reasoning_effort", "high")
        .build()
        .unwrap();
    let error = model
        .check_with(&with_tool(&Story::new("pay")))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("reasoning_effort"), "{error}");
}

/// Another agent's call, its answer, and then the outcome of a background action.
fn after_handoff_and_background() -> Story {
    let mut story = Story::new("pay");
    let seq = story.calls(&["bank.pay"]);
    story.result((seq, 0), "waiting");
    story.output(ModelOutput::text("It is under way."));
    let outcome = json!({
        "thread": "00000000-0000-4000-8000-000000000001",
        "tool": "bank.pay", "args": {}, "state": "done", "turn": 1, "events": 5,
    });
    let outcome = serde_json::from_value(outcome).unwrap();
    let input = Input {
        value: "Done.".into(),
        background: Some(outcome),
        ..Input::default()
    };
    story.push(None, Body::Input(input));
    story
}

#[test]
fn calls_of_tools_that_are_not_on_offer_make_a_valid_request() {
    let request = after_handoff_and_background().request();
    for api in APIS {
        let sent = body(api, &request);
        let text = sent.to_string();
        assert!(
            text.contains(r#""name":"bank_pay""#)
                && text.contains(r#""name":"background_outcome""#),
            "{text}"
        );
        let list = ["messages", "input", "contents"]
            .iter()
            .find_map(|key| sent[key].as_array());
        let is_models = |item: &Value| {
            item["role"] == "assistant"
                || item["role"] == "model"
                || item["type"] == "function_call"
        };
        let sides: Vec<bool> = list.unwrap().iter().map(is_models).collect();
        assert_eq!(
            sides,
            [false, true, false, true, false, true, false],
            "{api}"
        );
    }
    let claude = body(Api::Anthropic, &request);
    assert_eq!(claude["tools"].as_array().unwrap().len(), 2);
    assert_eq!(claude["tool_choice"], json!({"type": "none"}));
    let gemini = body(Api::Gemini, &request);
    assert!(gemini["contents"][5]["parts"][0]["thoughtSignature"].is_string());
}

#[tokio::test]
async fn thinking_is_off_for_the_one_request_that_ends_in_a_made_up_call() {
    let mock = Mock::start([
        refusal(
            400,
            "Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
        ),
        ok(&samples::stream(Api::Anthropic)),
        ok(&samples::stream(Api::Anthropic)),
    ])
    .await;
    let thinking = json!({"type": "enabled", "budget_tokens": 2000});
    let model = mock
        .builder(Api::Anthropic)
        .option("thinking", thinking)
        .build()
        .unwrap();
    let request = after_handoff_and_background().request();
    model.generate(&request, &Deltas::default()).await.unwrap();
    ask(&model).await.unwrap();
    let thinks = Vec::from_iter(
        mock.bodies()
            .iter()
            .map(|body| body["thinking"].is_object()),
    );
    assert_eq!(thinks, [true, false, true]);
}
