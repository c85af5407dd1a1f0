//! A turn that is cancelled, fails or meets a deploy, and values that stores tend to change.

use std::sync::Arc;

use onceward::model::{Message, ModelError};
use onceward::testing::ScriptedModel;
use onceward::trace::{FailureKind, ModelOutput, ToolOutput};
use onceward::*;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::processes::database::Database;
use crate::processes::desk::{any_object, approve, finance};
use crate::processes::{on_both_databases, until_finished, until_thread};

on_both_databases!(
    after_a_cancel_during_a_tool_every_call_has_a_result,
    a_model_error_after_the_payment_resumes_after_its_result,
    a_renamed_node_parks_the_thread_until_it_is_back,
    odd_json_reads_back_unchanged_or_is_refused_before_the_effect,
);

/// An effect that keeps what it was sent, and replies with it.
#[derive(Clone, Default)]
struct Echo(Arc<Mutex<Vec<Value>>>);

impl Effect for Echo {
    type Args = Value;
    type Output = Value;

    async fn perform(&self, args: Value, _: &Attempt) -> Result<Value, EffectError> {
        self.0.lock().push(args.clone());
        Ok(args)
    }
}

impl Echo {
    fn tool(&self) -> Tool {
        Tool::effect("pay", "Pay.", any_object(), self.clone()).approval(Approval::by("finance"))
    }
}

fn tool_loop(model: &ScriptedModel, tools: &[Tool]) -> Graph {
    Graph::starting_at("model")
        .node(
            "model",
            ModelStep::new(
                model.clone(),
                tools.iter().fold(Messages::new(), Messages::tool),
            ),
        )
        .node("tools", ToolStep::new(tools.to_vec()))
        .route("model", |trace| trace.calls_tools().then_some("tools"))
        .edge("tools", "model")
}

/// A catalog with connections of its own, as after a restart.
async fn deploy(database: &Database, agent: impl Agent) -> Catalog {
    Catalog::open(&database.url())
        .await
        .unwrap()
        .agent("agent", agent)
}

async fn approve_first(thread: &mut Thread) -> State {
    let request = thread.requests()[0].id();
    approve(thread, &finance(1), request).await.unwrap()
}

async fn after_a_cancel_during_a_tool_every_call_has_a_result(database: &Database) {
    let quick = Tool::repeatable("quick", "Returns.", any_object(), async |_| Ok("Here."));
    let endless = Tool::repeatable("endless", "Hangs.", any_object(), |_| {
        std::future::pending::<Result<(), _>>()
    });
    let calls = ModelOutput::call("endless", json!({})).and_call("quick", json!({}));
    let model = ScriptedModel::new([calls, ModelOutput::text("Hello to you.")]);
    let graph = tool_loop(
        &model,
        &[quick, endless.timeout(std::time::Duration::from_hours(1))],
    );
    let running = deploy(database, graph.clone())
        .await
        .running(Run::Background)
        .start("agent", "Go")
        .await
        .unwrap();

    let mut thread = deploy(database, graph)
        .await
        .thread(running.id())
        .await
        .unwrap();
    until_thread(&mut thread, |thread| {
        thread.trace().latest::<ToolOutput>().is_some()
    })
    .await;
    assert_eq!(thread.cancel().await.unwrap(), State::Cancelled);
    assert_eq!(thread.send("hello").await.unwrap(), State::Finished);

    let messages = model.requests().pop().unwrap().messages;
    let [
        Message::User(_),
        Message::Assistant(reply),
        Message::Note(_cancelled),
        Message::User(hello),
    ] = &messages[..]
    else {
        panic!("{messages:#?}")
    };
    let results: Vec<_> = reply
        .calls()
        .map(|(call, result)| (&*call.tool, result.is_error))
        .collect();
    assert_eq!(
        (&*hello.text, &results[..]),
        ("hello", &[("endless", true), ("quick", false)][..])
    );
}

async fn a_model_error_after_the_payment_resumes_after_its_result(database: &Database) {
    let (echo, order) = (Echo::default(), json!({"order": 7}));
    let model = ScriptedModel::with_errors([
        Ok(ModelOutput::call("pay", order.clone())),
        Err(ModelError::transient("HTTP 500")),
        Ok(ModelOutput::text("Paid.")),
    ]);
    let graph = tool_loop(&model, &[echo.tool()]);
    let mut thread = deploy(database, graph.clone())
        .await
        .start("agent", "Pay")
        .await
        .unwrap();
    assert_eq!(approve_first(&mut thread).await, State::Failed);
    assert!(thread.failure().unwrap().message.contains("HTTP 500"));

    let mut thread = deploy(database, graph)
        .await
        .thread(thread.id())
        .await
        .unwrap();
    assert_eq!(
        (thread.resume().await.unwrap(), thread.text()),
        (State::Finished, Some("Paid."))
    );
    assert_eq!(
        model.requests().pop().unwrap().last_results()[0].text,
        order.to_string()
    );
    assert_eq!((model.calls(), &*echo.0.lock()), (3, &vec![order]));
}

async fn a_renamed_node_parks_the_thread_until_it_is_back(database: &Database) {
    let echo = Echo::default();
    let graph = |name: &str| {
        Graph::starting_at("propose")
            .node("propose", async |_: Context| {
                Ok(ModelOutput::call("pay", json!({"order": 7})))
            })
            .node(name, ToolStep::new([echo.tool()]))
            .edge("propose", name)
    };
    let old = deploy(database, graph("payout")).await;
    let id = old.start("agent", "Pay").await.unwrap().id();

    let mut thread = deploy(database, graph("transfer"))
        .await
        .thread(id)
        .await
        .unwrap();
    assert_eq!(approve_first(&mut thread).await, State::Failed);
    let failure = thread.failure().unwrap();
    assert!(
        failure.kind == FailureKind::Parked && failure.message.contains("`payout`"),
        "{failure:?}"
    );
    assert!(echo.0.lock().is_empty());

    tokio::spawn(old.worker().run());
    until_finished(&mut thread).await;
    assert_eq!(
        (
            echo.0.lock().len(),
            thread.trace().by_type::<ModelOutput>().count()
        ),
        (1, 1)
    );
}

/// Pays its input, whatever JSON that is.
struct PayInput(Echo);

impl Agent for PayInput {
    type Input = Value;

    fn build(&self, _: &Turn, input: Value) -> Result<Graph, StepError> {
        let call = ModelOutput::call("pay", json!({"value": input}));
        Ok(Graph::starting_at("propose")
            .node("propose", move |_: Context| {
                std::future::ready(Ok(call.clone()))
            })
            .node("pay", ToolStep::new([self.0.tool()]))
            .edge("propose", "pay"))
    }
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

async fn odd_json_reads_back_unchanged_or_is_refused_before_the_effect(database: &Database) {
    let echo = Echo::default();
    let (writer, reader) = (
        deploy(database, PayInput(echo.clone())).await,
        deploy(database, PayInput(echo.clone())).await,
    );
    let texts = [
        "",
        "\0",
        "a\0b\u{1}\u{1}\u{2}",
        "\\u0000",
        "'; --\"\\",
        "\u{feff}\u{ffff}\u{10ffff}",
        "e\u{301} \r\n\u{2028}",
    ];
    let floats = [
        -0.0,
        120.0,
        0.1 + 0.2,
        5e-324,
        2.225_073_858_507_201e-308,
        f64::MAX,
        1e23,
    ];
    let mut values = vec![
        json!(null),
        json!(false),
        json!({}),
        json!({"": [], "\0": null}),
        nested(50),
    ];
    values.extend([
        json!(texts),
        json!(floats),
        json!([u64::MAX, i64::MIN, (1_u64 << 53) + 1]),
        json!("é".repeat(100_000)),
    ]);
    for value in values {
        let mut thread = reader
            .thread(writer.start("agent", &value).await.unwrap().id())
            .await
            .unwrap();
        assert_eq!(approve_first(&mut thread).await, State::Finished);
        let stored = writer.thread(thread.id()).await.unwrap();
        let args = any_object().normalize(&json!({"value": value})).unwrap();
        let (trace, result) = (stored.trace(), stored.trace().effect("pay").unwrap());
        // As text, since -0.0 equals 0.0.
        assert_eq!(
            trace.input::<Value>().unwrap().to_string(),
            value.to_string()
        );
        let copies = [
            echo.0.lock().pop(),
            result.args(),
            result.data(),
            trace.data("pay").pop(),
        ];
        assert_eq!(
            copies.map(|copy| copy.unwrap().to_string()),
            [(); 4].map(|()| args.to_string())
        );
    }

    for value in [nested(65), json!({"$serde_json::private::RawValue": "1"})] {
        assert!(matches!(
            writer.start("agent", value).await,
            Err(Error::InvalidInput(_))
        ));
    }
    // This one fits as an input, and is too deep as an argument.
    let thread = writer.start("agent", nested(64)).await.unwrap();
    assert!(thread.failure().unwrap().message.contains("nested deeper"));
    assert!(echo.0.lock().is_empty());
}
