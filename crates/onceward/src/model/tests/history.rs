use super::*;
use crate::trace::{Alarm, Cancelled, EffectResult, KnownBy, Outcome, Source, Tag};

const TAG: Tag = Tag(1);

fn cancel_note() -> String {
    format!("note: {}", crate::model::history::CANCELLED)
}

#[test]
fn a_message_that_was_cancelled_before_any_reply_is_marked() {
    let mut story = Story::new("refund 55");
    story.push(None, Body::Cancelled(Cancelled {}));
    story.input("hello");
    assert_eq!(
        lines(&story.request()),
        ["user: refund 55", &cancel_note(), "user: hello"]
    );
}

fn intent() -> Body {
    let intent = json!({
        "effect": TAG, "attempt": 1, "basis": "first", "timeout_ms": 1,
        "action": {"kind": "pay", "key": "k", "args": {}},
        "claim": {"idempotency_key": uuid::Uuid::nil()},
    });
    Body::EffectIntent(serde_json::from_value(intent).unwrap())
}

fn settled(outcome: Outcome) -> Body {
    Body::EffectResult(EffectResult {
        data: json!({"id": 7}),
        ..EffectResult::new(outcome, KnownBy::LookUp)
    })
}

#[test]
fn results_stand_next_to_their_calls_whenever_they_came() {
    let mut story = Story::new("pay");
    let seq = story.calls(&["a", "b"]);
    story.result((seq, 1), "second");
    story.push(None, Body::Cancelled(Cancelled {}));
    story.input("hello");
    story.result((seq, 0), "first");
    assert_eq!(
        lines(&story.request()),
        [
            "user: pay",
            "a: first",
            "b: second",
            &cancel_note(),
            "user: hello"
        ]
    );
}

#[test]
fn a_call_without_an_output_is_told_what_is_known() {
    let mut story = Story::new("pay");
    let seq = story.calls(&["unsent", "doubt", "done", "refused", "late"]);
    (1..5).for_each(|index| _ = story.push(Some((seq, index)), intent()));
    story.push(Some((seq, 2)), settled(Outcome::Done));
    story.push(Some((seq, 3)), settled(Outcome::Refused));
    story.push(Some((seq, 4)), settled(Outcome::Failed));
    story.push(Some((seq, 4)), Body::ToolOutput(correction("it failed")));
    let alarm = Alarm {
        effect: TAG,
        message: String::new(),
        takes_key_back: true,
        left: false,
        data: Value::Null,
    };
    story.push(Some((seq, 4)), Body::Alarm(alarm));
    let expected = [
        "unsent error: This call was cancelled or not run, and has no result.",
        "doubt: The outcome of this action is unknown: it may have happened. Do not repeat it.",
        "done: The action was done.\n{\"id\":7}",
        "refused error: Not done: the action was refused.\n{\"id\":7}",
        "late: The action was done.",
    ];
    assert_eq!(lines(&story.request())[1..], expected);
}

#[test]
fn answers_hidden_outputs_and_plain_data_are_not_shown() {
    let mut story = Story::new("pay");
    let hidden = story.output(ModelOutput {
        hidden: true,
        ..ModelOutput::call("receipt", json!({}))
    });
    story.result((hidden, 0), "sent");
    story.push(
        None,
        Body::Input(Input {
            value: true.into(),
            request: Some(TAG),
            ..Input::default()
        }),
    );
    story.push(
        None,
        Body::ToolOutput(ToolOutput {
            text: "private".into(),
            ..ToolOutput::default()
        }),
    );
    story.output(ModelOutput::text("Paid."));
    assert_eq!(lines(&story.request()), ["user: pay", "assistant: Paid."]);
}

#[test]
fn a_correction_reads_the_same_recorded_or_not() {
    let mut story = Story::new("rate it");
    let mut request = story.request();
    request.correct(ModelOutput::text("five"), "Answer in JSON.");
    story.output(ModelOutput::text("five"));
    story.push(None, Body::ToolOutput(correction("Answer in JSON.")));
    assert_eq!(
        lines(&request),
        ["user: rate it", "assistant: five", "note: Answer in JSON."]
    );
    assert_eq!(lines(&story.request()), lines(&request));
    assert_eq!(request.last_user_text(), "rate it");
}

#[test]
fn the_turn_lowers_the_output_limit_and_never_raises_it() {
    for (asked, expected) in [(50, 50), (500, 100)] {
        let mut story = Story::new("first");
        story.push(
            None,
            Body::Input(Input {
                max_output_tokens: Some(asked),
                ..Input::default()
            }),
        );
        assert_eq!(
            Messages::new()
                .max_output_tokens(100)
                .build(&story.0)
                .unwrap()
                .max_output_tokens,
            Some(expected)
        );
    }
}

#[test]
fn markers_resolve_only_to_sources_that_the_model_was_shown() {
    let mut story = Story::new("rules?");
    assert_eq!(story.request().system, "");
    let sources = vec![
        Source::new("Fees", "No fee.").url("https://example.com/fees"),
        Source::new("Terms", "30 days."),
    ];
    let found = Body::ToolOutput(ToolOutput {
        sources,
        ..ToolOutput::default()
    });
    let seq = story.calls(&["search"]);
    story.push(Some((seq, 0)), found.clone());
    let hidden = story.output(ModelOutput {
        hidden: true,
        ..ModelOutput::call("search", json!({}))
    });
    story.push(Some((hidden, 0)), found.clone());
    story.push(None, found);

    let request = story.request();
    assert!(request.system.contains("[S0.1]"));
    let shown =
        "Sources:\n\n[S3.1] Fees (https://example.com/fees)\nNo fee.\n\n[S3.2] Terms\n30 days.";
    assert_eq!(request.last_results()[0].text, shown);

    let answer =
        "é [S3.2] [S0.1][S3.0][S3.3][S5.1][S6.1][S99999999999999999999.1] [S [S3.1, S3.2] [S3";
    let cited = citations(answer, &story.0);
    let cited: Vec<_> = cited
        .iter()
        .map(|one| (&answer[one.range.clone()], &*one.source.title))
        .collect();
    assert_eq!(
        cited,
        [
            ("[S3.2]", "Terms"),
            ("[S3.1, S3.2]", "Fees"),
            ("[S3.1, S3.2]", "Terms")
        ]
    );
}

#[test]
fn an_operators_note_is_kept_from_the_model() {
    let by_person = |outcome| {
        Body::EffectResult(EffectResult {
            reason: Some("suspected fraud".to_owned()),
            ..EffectResult::new(outcome, KnownBy::Person)
        })
    };
    let mut story = Story::new("pay");
    let seq = story.calls(&["stored", "equal", "failed", "done"]);
    story.push(Some((seq, 0)), by_person(Outcome::Failed));
    // As version 0.1 recorded them.
    let own = correction("Not done: suspected fraud");
    let shared = correction("This call equals another. Not done: suspected fraud");
    story.push(Some((seq, 0)), Body::ToolOutput(own));
    story.push(Some((seq, 1)), Body::ToolOutput(shared));
    story.push(Some((seq, 2)), by_person(Outcome::Failed));
    story.push(Some((seq, 3)), by_person(Outcome::Done));
    let expected = [
        "stored error: Not done: an operator found that it did not happen.",
        "equal error: This call equals another. Not done: an operator found that it did not happen.",
        "failed error: Not done: the action did not happen.",
        "done: The action was done.",
    ];
    assert_eq!(lines(&story.request())[1..], expected);
}
