//! What a model reads of a tool that was stopped after a person let it go on.

use onceward::json::Schema;
use onceward::testing::{FakeBank, ScriptedModel};
use onceward::{Approval, Context, Question, Recovery, StepError, Tool};
use serde_json::{Value, json};

use crate::desk::{Pay, TIMEOUT, catalog, decide, model, order, start, tool_loop};

const UNKNOWN: &str = "unknown: it may have happened. Do not repeat it.";

/// It asks as often as its arguments say, and then panics or hangs.
fn charge() -> Tool {
    let run = async |cx: Context| -> Result<(), StepError> {
        let args: Value = cx.args()?;
        for _ in 0..args["asks"].as_u64().unwrap() {
            cx.interrupt::<Value>(Question::new("Charge?").by("finance"))
                .await?;
        }
        assert!(args["panics"] != true, "the card reader broke");
        std::future::pending().await
    };
    Tool::repeatable("charge", "Charge.", Schema::new(json!({})).unwrap(), run).timeout(TIMEOUT)
}

fn first_result(script: &ScriptedModel) -> String {
    let request = script.requests().pop().unwrap();
    let reply = request.assistant_messages().next().unwrap();
    reply.calls().next().unwrap().1.text.clone()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_or_a_panic_is_unknown_only_after_an_answer_or_an_approval() {
    for panics in [false, true] {
        for (asks, is_gated) in [(0, false), (1, false), (0, true)] {
            let tool = if is_gated {
                charge().approval(Approval::by("finance"))
            } else {
                charge()
            };
            let script = model(&[&[("charge", json!({"asks": asks, "panics": panics}))]]);
            let mut thread = start(&catalog(tool_loop(&script, [tool])), "charge").await;
            let is_asked = asks > 0 || is_gated;
            if is_asked {
                decide(&mut thread, json!({"approved": true}))
                    .await
                    .unwrap();
            }
            let result = first_result(&script);
            assert_eq!(result.contains(UNKNOWN), is_asked, "{result}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_is_unknown_only_after_an_answer() {
    for is_answered in [false, true] {
        let script = model(&[&[("charge", json!({"asks": 2}))]]);
        let mut thread = start(&catalog(tool_loop(&script, [charge()])), "charge").await;
        if is_answered {
            decide(&mut thread, json!(true)).await.unwrap();
        }
        thread.cancel().await.unwrap();
        thread.send("hello").await.unwrap();
        let result = first_result(&script);
        assert_eq!(result.contains(UNKNOWN), is_answered, "{result}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_approved_effect_that_was_never_sent_is_not_unknown() {
    let tool = Pay::new(&FakeBank::new(), Recovery::ask)
        .tool()
        .approval(Approval::by("finance"));
    let script = model(&[&[("refund", order("P-1", 900))]]);
    let catalog = catalog(tool_loop(&script, [tool]));
    let mut thread = start(&catalog, "refund").await;
    catalog.hold().await.unwrap();
    decide(&mut thread, json!({"approved": true}))
        .await
        .unwrap();
    thread.cancel().await.unwrap();
    thread.send("hello").await.unwrap();
    assert!(first_result(&script).contains("not run"));
}
