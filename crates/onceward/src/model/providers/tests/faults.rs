use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::super::transport::retry_after;
use super::mock::{KEY, Mock, ask, http, ok, refusal};
use super::*;
use crate::model::Delta;

#[tokio::test]
async fn a_broken_stream_is_discarded_and_listeners_start_again() {
    for api in APIS {
        let stream = samples::stream(api);
        let short = &stream[..stream.rfind("data:").unwrap()];
        let with_error = format!(
            "{short}{}",
            sse([json!({"error": {"message": "overloaded"}})])
        );
        let mock = Mock::start([ok(short), ok(&with_error), ok(&stream)]).await;
        let heard = Arc::new(Mutex::new(String::new()));
        let sink = heard.clone();
        let deltas = Deltas::to(move |delta| {
            sink.lock().push_str(if let Delta::Text(text) = delta {
                text
            } else {
                "|"
            })
        });
        let output = mock
            .model(api)
            .generate(&ModelRequest::new("hi"), &deltas)
            .await
            .unwrap();
        assert_eq!(
            (&*output.text, output.calls.len(), output.model.as_deref()),
            (samples::TEXT, 2, Some("m-1"))
        );
        assert_eq!(*heard.lock(), [samples::TEXT; 3].join("|"), "{api}");
    }
}

#[tokio::test]
async fn no_call_of_a_cut_off_reply_runs_and_its_history_is_valid() {
    for reason in ["length", "tool_calls"] {
        let call = |id: &str, arguments: &str| json!({"tool_calls": [{"id": id, "function": {"name": "refund", "arguments": arguments}}]});
        let mock = Mock::start([ok(&chat_stream(
            [
                call("a", r#"{"order": "P-1"}"#),
                call("b", r#"{"order": "P-"#),
            ],
            reason,
        ))])
        .await;
        let output = ask(&mock.model(Api::OpenAiChat)).await.unwrap();
        assert_eq!(
            output
                .calls
                .iter()
                .filter(|call| call.problem.is_some())
                .count(),
            2
        );
        let mut story = Story::new("pay");
        story.output(output);
        let messages = body(Api::OpenAiChat, &story.request())["messages"].take();
        assert_eq!(messages[1]["tool_calls"][1]["function"]["arguments"], "{}");
        assert_eq!(
            messages[3]["content"],
            "Error: This call was not run: the reply was cut off before its end"
        );
    }
}

#[tokio::test]
async fn only_passing_faults_are_tried_again() {
    for (status, tries) in [
        (429, 3),
        (500, 3),
        (529, 3),
        (400, 1),
        (401, 1),
        (404, 1),
        (307, 1),
    ] {
        let reply = http(
            status,
            "retry-after: 0\r\nlocation: /elsewhere\r\n",
            &format!("bad key {KEY}\x1b[2J"),
        );
        let mock = Mock::start(vec![reply; 4]).await;
        let error = ask(&mock.model(Api::Anthropic)).await.unwrap_err();
        assert_eq!(
            (mock.bodies().len(), error.is_transient()),
            (tries, tries > 1),
            "{status}"
        );
        let text = error.to_string();
        assert!(
            text.starts_with(&format!("anthropic:m-1 at {}: HTTP {status}", mock.url)),
            "{text}"
        );
        assert!(text.ends_with("bad key [hidden] [2J"), "{text}");
    }
}

#[tokio::test]
async fn a_short_retry_after_is_waited_for_and_a_long_one_is_passed_on() {
    let mock = Mock::start([
        http(429, "retry-after: 1\r\n", ""),
        http(429, "retry-after: 600\r\n", ""),
    ])
    .await;
    let start = tokio::time::Instant::now();
    let error = ask(&mock.model(Api::OpenAiChat)).await.unwrap_err();
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(
        (mock.bodies().len(), error.retry_after()),
        (2, Some(Duration::from_secs(600)))
    );
}

#[test]
fn retry_after_is_read_in_every_form() {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    let cases = [
        ("retry-after", "1.5", Some(1500)),
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", "Thu, 01 Jan 1970 00:00:31 GMT", Some(30_000)),
        ("retry-after", "Thu, 01 Jan 1970 00:00:00 GMT", Some(0)),
        ("retry-after", "-1", None),
        ("retry-after", "NaN", None),
    ];
    for (name, value, expected_ms) in cases {
        let headers = [(name.parse().unwrap(), value.parse().unwrap())]
            .into_iter()
            .collect();
        assert_eq!(
            retry_after(&headers, &Value::Null, now),
            expected_ms.map(Duration::from_millis),
            "{value}"
        );
    }
    let gemini = json!({"error": {"details": [{}, {"retryDelay": "7s"}]}});
    assert_eq!(
        retry_after(&Default::default(), &gemini, now),
        Some(Duration::from_secs(7))
    );
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let stalled = "HTTP/1.1 200 X\r\ncontent-length: 99\r\n\r\ndata: {}\n\n";
    let short = Duration::from_millis(100);
    for (reply, stream) in [("", true), (stalled, true), (stalled, false)] {
        let builder = Mock::start([reply.into()])
            .await
            .builder(Api::OpenAiChat)
            .stream(stream)
            .retries(0);
        let builder = if stream {
            builder.idle_timeout(short)
        } else {
            builder.timeout(short)
        };
        let error = ask(&builder.build().unwrap()).await.unwrap_err();
        assert!(
            error.is_transient() && error.to_string().contains("timed out"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn refused_reasoning_is_dropped_once_and_newer_reasoning_is_kept() {
    let replies = ["first", "second", "third"]
        .map(|name| ok(&samples::stream(Api::Anthropic).replace("secret", name)));
    let [first, second, third] = replies;
    let mock = Mock::start([
        first,
        refusal(400, "Invalid `signature` in `thinking` block."),
        second,
        third,
    ])
    .await;
    let (model, mut story) = (mock.model(Api::Anthropic), Story::new("pay"));
    for _ in 0..3 {
        story.output(
            model
                .generate(&story.request(), &Deltas::default())
                .await
                .unwrap(),
        );
    }
    let signed =
        |body: &Value| ["first+", "second+"].map(|signature| body.to_string().contains(signature));
    let sent: Vec<_> = mock.bodies().iter().map(signed).collect();
    assert_eq!(
        sent,
        [[false, false], [true, false], [false, false], [false, true]]
    );
}

#[tokio::test]
async fn a_compatible_server_gets_the_form_that_its_refusal_names() {
    let refusals = [
        "Use 'max_completion_tokens' instead.",
        "stream_options: extra inputs are not permitted",
        "This response_format type is unavailable now",
        "The `reasoning_content` in the thinking mode must be passed back",
        "Unexpected role 'user' after role 'tool'",
        "stream_options again",
    ];
    let mock = Mock::start(refusals.map(|message| refusal(400, message))).await;
    let mut story = Story::new("pay");
    story.calls(&["refund"]);
    story.input("hello");
    let schema = Schema::new(json!({"type": "object"})).unwrap();
    let request = Messages::new()
        .max_output_tokens(9)
        .output_schema(schema)
        .build(&story.0)
        .unwrap();
    let error = mock
        .model(Api::OpenAiChat)
        .generate(&request, &Deltas::default())
        .await
        .unwrap_err();
    assert!(
        error.to_string().ends_with("stream_options again"),
        "{error}"
    );
    let last = mock.bodies().remove(5);
    let mut fields = Vec::from_iter(last.as_object().unwrap().keys());
    fields.sort();
    assert_eq!(
        fields,
        ["max_completion_tokens", "messages", "model", "stream"]
    );
    assert_eq!(
        (
            &last["messages"][2]["reasoning_content"],
            &last["messages"][4]["role"]
        ),
        (&json!(""), &json!("assistant"))
    );
}

#[tokio::test]
async fn a_fallback_on_another_api_takes_over() {
    let down = Mock::start(vec![refusal(503, "down"); 3]).await;
    let up = Mock::start([ok(&samples::stream(Api::Gemini))]).await;
    let model = down.model(Api::OpenAiChat).fallback(up.model(Api::Gemini));
    assert_eq!(ask(&model).await.unwrap().text, samples::TEXT);
}

#[tokio::test]
async fn a_check_tells_a_working_model_from_a_wrong_key_or_address() {
    let page = http(200, "content-type: text/html\r\n", "<html>");
    let mock = Mock::start([
        ok(&samples::stream(Api::Anthropic)),
        refusal(401, "no"),
        page,
    ])
    .await;
    let model = mock.model(Api::Anthropic);
    model.check().await.unwrap();
    assert_eq!(mock.bodies()[0]["max_tokens"], 16);
    assert!(
        model
            .check()
            .await
            .unwrap_err()
            .to_string()
            .contains("check the API key")
    );
    assert!(
        model
            .check()
            .await
            .unwrap_err()
            .to_string()
            .contains("check the base URL")
    );
}
