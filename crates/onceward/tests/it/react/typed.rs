//! Typed input and output.

use std::net::Ipv4Addr;

use onceward::json::Schema;
use onceward::model::Message;
use onceward::testing::ScriptedModel;
use onceward::trace::ModelOutput;
use onceward::{Error, ReactAgent, State, tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{catalog, nodes, run};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Rating {
    #[schemars(range(min = 1, max = 5))]
    stars: u8,
}

fn saying(replies: &[&str]) -> ScriptedModel {
    ScriptedModel::new(replies.iter().copied().map(ModelOutput::text))
}

fn last_note(model: &ScriptedModel) -> String {
    match model.requests().pop().unwrap().messages.pop() {
        Some(Message::Note(note)) => note,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_typed_input_is_checked_and_rendered() {
    let model = saying(&["Thanks."]);
    let plain = catalog(ReactAgent::new(model.clone()).input::<Rating>()).await;
    assert!(matches!(
        plain.start("agent", json!({"stars": 9})).await,
        Err(Error::InvalidInput(_))
    ));
    plain.start("agent", json!({"stars": 4})).await.unwrap();

    let agent = ReactAgent::new(model.clone())
        .render_input(|rating: Rating| "*".repeat(rating.stars.into()));
    catalog(agent)
        .await
        .start("agent", json!({"stars": 4}))
        .await
        .unwrap();
    let read: Vec<_> = model
        .requests()
        .iter()
        .map(|request| request.last_user_text().to_owned())
        .collect();
    assert_eq!(read, [r#"{"stars":4}"#, "****"]);
}

#[tokio::test]
async fn a_typed_output_is_recorded_after_the_tools() {
    #[tool(repeatable)]
    async fn read() {}

    let model = ScriptedModel::new([
        ModelOutput::call("read", json!({})),
        ModelOutput::text(r#"{"stars": 4}"#),
    ]);
    let thread = run(ReactAgent::new(model.clone()).tool(read).output::<Rating>()).await;
    assert_eq!(
        (thread.output(), thread.text()),
        (Some(Rating { stars: 4 }), Some(r#"{"stars": 4}"#))
    );
    assert_eq!(nodes(&thread), ["model", "tools", "model", "check_output"]);
    assert!(model.requests()[0].output_schema.is_some());
}

#[tokio::test]
async fn a_mismatch_is_told_to_the_model_and_never_repaired() {
    let mut cut_off = ModelOutput::text(r#"{"stars": 1}"#);
    cut_off.cut_off = true;
    for (reply, fault) in [
        (ModelOutput::text(r#"{"stars": 9}"#), "/stars"),
        (
            ModelOutput::text("```json\n{\"stars\": 1}\n```"),
            "not valid JSON",
        ),
        (ModelOutput::text(r#"{"stars": 1, "stars": 2}"#), "twice"),
        (ModelOutput::text(""), "not valid JSON"),
        (cut_off, "cut off"),
    ] {
        let model = ScriptedModel::new([reply, ModelOutput::text(r#"{"stars": 5}"#)]);
        let thread = run(ReactAgent::new(model.clone()).output::<Rating>()).await;
        assert_eq!(thread.output(), Some(Rating { stars: 5 }));
        assert!(last_note(&model).contains(fault), "{}", last_note(&model));
    }
}

#[tokio::test]
async fn what_the_schema_allows_and_the_type_refuses_is_a_mismatch() {
    #[derive(Deserialize, JsonSchema)]
    struct Host(#[schemars(with = "String")] Ipv4Addr);

    let thread =
        run(ReactAgent::new(saying(&[r#""here""#, r#""127.0.0.1""#])).output::<Host>()).await;
    assert_eq!(thread.output::<Host>().unwrap().0, Ipv4Addr::LOCALHOST);
}

#[tokio::test]
async fn the_retries_are_bounded_and_each_resume_asks_once_more() {
    let model = saying(&["a", "b", "c", "false", "d", "true"]);
    let schema = Schema::new(json!({"type": "boolean"})).unwrap();
    let mut thread = run(ReactAgent::new(model.clone())
        .output_schema(schema)
        .output_retries(1))
    .await;
    assert!(
        thread
            .failure()
            .unwrap()
            .message
            .starts_with("reply 2 does not fit")
    );
    assert_eq!(
        (model.calls(), thread.wake_at(), thread.output::<bool>()),
        (2, None, None)
    );
    assert_eq!(
        (thread.resume().await.unwrap(), model.calls()),
        (State::Failed, 3)
    );
    assert_eq!(
        (thread.resume().await.unwrap(), thread.output()),
        (State::Finished, Some(false))
    );
    assert_eq!(
        (thread.send("Again").await.unwrap(), thread.output()),
        (State::Finished, Some(true))
    );
}
