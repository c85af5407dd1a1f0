//! Graphs, turns, plain steps, requests and interrupts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use onceward::store::ThreadQuery;
use onceward::testing::{FakeBank, ScriptedModel};
use onceward::trace::{FailureKind, ModelOutput, ToolOutput};
use onceward::*;
use serde_json::{Value, json};

use crate::desk::*;

async fn hello(_: Context) -> Result<&'static str, StepError> {
    Ok("Hello.")
}

fn one(step: impl Into<graph::Step>) -> Graph {
    Graph::starting_at("a").node("a", step)
}

#[test]
fn a_graph_that_cannot_run_names_the_fix() {
    let pay = |recovery| Pay::new(&FakeBank::new(), recovery);
    let cases = [
        (Graph::starting_at("a"), "`a`, which is no node"),
        (one(hello).node("a", hello), "two nodes"),
        (one(hello).edge("a", "b"), "`b`, which is no node"),
        (
            one(hello).branch("a", ["b"], |_| "b"),
            "`b`, which is no node",
        ),
        (one(hello).node("b", hello), "nothing leads to node `b`"),
        (
            one(hello).edge("a", "a").route("a", |_| "a"),
            "two ways out",
        ),
        (
            one(EffectStep::new(pay(|| Recovery::ask().settle(HOUR)))),
            "needs a look-up",
        ),
        (
            one(EffectStep::new(pay(|| {
                Recovery::ask().resend_within(TIMEOUT)
            }))),
            "longer than the timeout",
        ),
        (
            one(ToolStep::new([
                pay(Recovery::ask).tool(),
                pay(Recovery::ask).tool(),
            ])),
            "two tools",
        ),
        (
            one(ToolStep::new([pay(Recovery::ask)
                .tool()
                .approval(Approval::by_owner().quorum(2))])),
            "needs a role",
        ),
        (
            one(ToolStep::new([pay(Recovery::ask)
                .tool()
                .approval(Approval::by_owner().editable(["sum"]))])),
            "`sum`",
        ),
    ];
    for (graph, expected) in cases {
        let fault = graph.check().unwrap_err().to_string();
        assert!(fault.contains(expected), "{fault}");
    }
}

#[test]
fn a_graph_draws_as_mermaid_with_names_as_text() {
    let graph = one(RequestStep::approval::<bool>())
        .node("b\"]", hello)
        .route("a", |_| "b\"]");
    assert_eq!(
        graph.to_mermaid(),
        "flowchart TD\n    start(( )) --> n0\n    n0{{\"a\"}}\n    n1[\"b#34;#93;\"]\n    n0 -.-> n1\n"
    );
}

struct Picky([Model; 2]);

impl Agent for Picky {
    type Input = Order;

    fn build(&self, turn: &Turn, input: Order) -> Result<Graph, StepError> {
        let system = turn.resources::<String>()?.clone();
        Ok(Graph::starting_at(&input.order).node(
            "model",
            ModelStep::new(turn.model()?.clone(), Messages::new().system(system)),
        ))
    }

    fn models(&self) -> &[Model] {
        &self.0
    }
}

#[tokio::test]
async fn a_bad_turn_is_refused_before_anything_is_recorded() {
    let echo = |name: &'static str| {
        Model::new(
            name,
            ScriptedModel::from_fn(move |request| {
                ModelOutput::text(format!("{name}: {}", request.system))
            }),
        )
    };
    let catalog = Catalog::new(Store::memory())
        .agent("desk", Picky([echo("small"), echo("large")]))
        .resources(async |turn: Turn| Ok(format!("{} of {}", turn.owner(), turn.tenant())));
    let (good, unknown) = (order("model", 1), TurnOptions::new().model("huge"));
    assert!(matches!(
        catalog.start("other", &good).await,
        Err(Error::UnknownAgent(_))
    ));
    assert!(matches!(
        catalog.start_with("desk", &good, unknown.clone()).await,
        Err(Error::UnknownModel(_))
    ));
    assert!(matches!(
        catalog.by(User::new("a\0b")).start("desk", &good).await,
        Err(Error::InvalidInput(_))
    ));
    assert!(
        catalog
            .threads(ThreadQuery::new())
            .await
            .unwrap()
            .items
            .is_empty()
    );

    let mut thread = catalog
        .by(User::new("citizen-1"))
        .open_thread("desk")
        .await
        .unwrap();
    assert!(
        matches!(thread.send(order("model", 0)).await, Err(Error::InvalidInput(fault)) if fault.path == "/cents")
    );
    assert!(matches!(
        thread.send(order("elsewhere", 1)).await,
        Err(Error::Build(_))
    ));
    assert!(matches!(
        thread.send_with(&good, unknown).await,
        Err(Error::UnknownModel(_))
    ));
    assert_eq!(
        (thread.refresh().await.unwrap(), kinds(&thread)),
        (State::Idle, vec!["Opened"])
    );

    thread.send(&good).await.unwrap();
    assert_eq!(thread.text(), Some("small: citizen-1 of default"));
    thread
        .send_with(&good, TurnOptions::new().model("large"))
        .await
        .unwrap();
    assert_eq!(thread.text(), Some("large: citizen-1 of default"));
}

#[tokio::test]
async fn a_limit_ends_a_loop_even_of_steps_that_record_nothing() {
    let catalog = catalog(one(async |_: Context| Ok(())).edge("a", "a").max_steps(500));
    for (options, limit) in [
        (TurnOptions::new().max_steps(9000), 500),
        (TurnOptions::new().max_steps(7), 7),
    ] {
        let mut thread = catalog.start_with("desk", "Go", options).await.unwrap();
        assert_eq!(thread.resume().await.unwrap(), State::Failed);
        assert_eq!(kinds(&thread), ["Opened", "Input", "Failure"]);
        assert_eq!(
            (
                &thread.failure().unwrap().kind,
                thread.trace().get(2).unwrap().step
            ),
            (&FailureKind::Limit, limit)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_steps_events_are_recorded_all_or_none() {
    let deep = (0..100).fold(Value::Null, |inner, _| json!([inner]));
    let too_deep = one(move |_: Context| {
        std::future::ready(Ok(Outputs::from("Fine.").and(ToolOutput::data(&deep))))
    });
    let panics = one(hello).route("a", |_| -> &str { panic!("a bug") });
    for (graph, message) in [
        (too_deep, "nested deeper"),
        (panics, "a bug"),
        (one(hello).route("a", |_| "gone"), "`gone`"),
    ] {
        let thread = start(&catalog(graph), "Go").await;
        assert_eq!(kinds(&thread), ["Opened", "Input", "Failure"]);
        assert!(thread.failure().unwrap().message.contains(message));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_step_is_retried_with_backoff_up_to_a_limit_and_then_by_resume() {
    let runs = Arc::new(AtomicU64::new(0));
    let counter = runs.clone();
    let flaky = move |_: Context| {
        std::future::ready(if counter.fetch_add(1, SeqCst) < 4 {
            Err("it is down".into())
        } else {
            Ok("Up.")
        })
    };
    let catalog = catalog(one(flaky)).retries(3);
    let mut thread = start(&catalog, "Go").await;
    assert_eq!(
        (
            unattended(&catalog, &mut thread, HOUR).await,
            runs.load(SeqCst),
            thread.wake_at()
        ),
        (State::Failed, 4, None)
    );
    catalog
        .running(Run::Queue)
        .thread(thread.id())
        .await
        .unwrap()
        .resume()
        .await
        .unwrap();
    assert_eq!(
        (
            runs.load(SeqCst),
            unattended(&catalog, &mut thread, MINUTE).await
        ),
        (4, State::Finished)
    );
}

#[tokio::test]
async fn false_zero_empty_and_null_are_answers() {
    let read = async |cx: Context| {
        Ok(ToolOutput::data([cx
            .trace()
            .answer::<Value>("a")
            .expect("an answer")]))
    };
    let catalog = catalog(
        one(RequestStep::approval::<Value>())
            .node("b", read)
            .edge("a", "b"),
    );
    for answer in [json!(false), json!(0), json!(""), json!(null)] {
        let mut thread = start(&catalog, "Go").await;
        assert!(matches!(
            refusal(decide(&mut thread, answer.clone()).await),
            AnswerError::Forbidden(None)
        ));
        assert_eq!(
            thread
                .answer(thread.requests()[0].id(), &answer)
                .await
                .unwrap(),
            State::Finished
        );
        assert_eq!(thread.trace().data::<Value>("b"), [json!([answer])]);
    }
}

#[tokio::test]
async fn a_recorded_route_is_not_decided_again() {
    let graph = |next: &'static str| {
        one(hello)
            .node("b", RequestStep::approval::<bool>())
            .node("c", hello)
            .route("a", move |_| next)
    };
    let old = catalog(graph("b"));
    let thread = start(&old, "Go").await;
    let mut thread = catalog_on(old.store(), graph("c"))
        .thread(thread.id())
        .await
        .unwrap();
    thread
        .answer(thread.requests()[0].id(), true)
        .await
        .unwrap();
    assert_eq!(
        thread.trace().to_string(),
        "0 Opened\n1 Input\n2 ModelOutput a\n3 Request b\n4 Input\n5 Finished\n"
    );
}

#[tokio::test]
async fn interrupts_come_in_a_row_and_an_answer_to_another_value_is_void() {
    let price = Arc::new(AtomicU64::new(5));
    let seen = price.clone();
    let step = move |cx: Context| {
        let price = seen.load(SeqCst);
        async move {
            let size: Option<String> = cx.interrupt(Question::new("Size?")).await?;
            let agreed: Option<bool> = cx.interrupt(Question::new("Price?").value(price)).await?;
            Ok(format!("{size:?} {agreed:?} {price}"))
        }
    };
    let mut thread = start(&catalog(one(step)), "Go").await;
    thread.dismiss(thread.requests()[0].id()).await.unwrap();
    price.store(6, SeqCst);
    assert_eq!(
        thread
            .answer(thread.requests()[0].id(), true)
            .await
            .unwrap(),
        State::Waiting
    );
    assert_eq!(thread.requests()[0].value, 6);
    thread
        .answer(thread.requests()[0].id(), false)
        .await
        .unwrap();
    assert_eq!(thread.text(), Some("None Some(false) 6"));
}

#[tokio::test]
async fn a_bad_call_is_an_error_that_the_model_reads() {
    let bank = FakeBank::new();
    let extra = json!({"order": "P-1", "cents": 1, "tip": 1});
    let calls = [
        ("refund", order("P-1", 50_001)),
        ("refund", extra),
        ("refund", order("P-\n1", 1)),
        ("steal", json!({})),
    ];
    let thread = start(
        &catalog(tool_loop(
            &model(&[&calls]),
            [Pay::new(&bank, Recovery::ask).tool()],
        )),
        "Go",
    )
    .await;
    assert_eq!(
        (thread.state(), bank.requests(), told(&thread).len()),
        (State::Finished, 0, 4)
    );
    for (told, expected) in
        told(&thread)
            .iter()
            .zip(["/cents", "tip", "business key", "no tool named"])
    {
        assert!(told.contains(expected), "{told}");
    }
}

#[tokio::test]
async fn a_write_with_an_idempotency_key_happens_once_per_user() {
    let catalog = catalog(one(hello));
    let (first, again) = (
        start(&catalog.idempotent("k"), "Go").await,
        start(&catalog.idempotent("k"), "Go").await,
    );
    assert_eq!(
        (first.id(), first.trace().len()),
        (again.id(), again.trace().len())
    );
    assert!(matches!(
        catalog.idempotent("k").start("desk", "Stop").await,
        Err(Error::KeyReused)
    ));
    assert_ne!(
        start(&catalog.by(User::new("other")).idempotent("k"), "Go")
            .await
            .id(),
        first.id()
    );
    for _ in 0..2 {
        let mut thread = catalog.idempotent("next").thread(first.id()).await.unwrap();
        thread.send("More").await.unwrap();
        assert_eq!(thread.trace().turn(), 2);
    }
}

#[tokio::test]
async fn a_handle_on_a_deleted_thread_does_not_fit_its_namesake() {
    let catalog = catalog(one(RequestStep::approval::<bool>()));
    let named = async || {
        catalog
            .start_with("desk", "Go", TurnOptions::new().thread_name("t1"))
            .await
    };
    let mut old = named().await.unwrap();
    assert_eq!(old.id(), ThreadId::named("default", "local", "t1"));
    assert!(matches!(named().await, Err(Error::NameTaken)));
    catalog.delete(old.id()).await.unwrap();
    let (mut new, request) = (named().await.unwrap(), old.requests()[0].id());
    assert!(matches!(
        old.answer(request, true).await,
        Err(Error::UnknownThread)
    ));
    assert_eq!(
        refusal(new.answer(request, true).await),
        AnswerError::UnknownRequest
    );
}

#[test]
fn json_from_outside_is_read_exactly_or_refused() {
    for text in [
        "18446744073709551615",
        "-9223372036854775808",
        "0.1",
        "0.10000000000000001",
        "1e308",
        "-0.0",
        "120.50",
        r#""\u0000 1e999 \" 1""#,
    ] {
        assert_eq!(
            json::parse(text),
            Ok(serde_json::from_str(text).unwrap()),
            "{text}"
        );
    }
    let deep = format!("{}1{}", "[".repeat(70), "]".repeat(70));
    for text in [
        "18446744073709551616",
        "9007199254740993.0",
        "1e-400",
        "1e999",
        r#"{"a":{"b":1,"\u0062":2}}"#,
        r#""\ud800""#,
        &deep,
        "{",
    ] {
        assert!(json::parse(text).is_err(), "{text}");
    }
}
