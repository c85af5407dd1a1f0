//! Leases, workers, shutdown and streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::testing::{FakeBank, Fault};
use onceward::trace::{ModelOutput, ToolOutput};
use onceward::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::desk::*;

const SECOND: Duration = Duration::from_secs(1);

/// One step that takes this long, and counts the runs that reach their end.
fn slow(time: Duration, runs: &Arc<AtomicU64>) -> Graph {
    let runs = runs.clone();
    Graph::starting_at("slow").node("slow", move |_: Context| {
        let runs = runs.clone();
        async move {
            sleep(time).await;
            Ok(runs.fetch_add(1, SeqCst).to_string())
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_timer_holds_nothing_and_resume_does_not_skip_it() {
    let catalog = catalog(Graph::starting_at("nap").node("nap", SleepStep::new(HOUR)));
    let mut thread = start(&catalog, "Go").await;
    assert_eq!(thread.resume().await.unwrap(), State::Sleeping);
    assert_eq!(
        unattended(&catalog, &mut thread, HOUR - MINUTE).await,
        State::Sleeping
    );
    assert_eq!(
        unattended(&catalog, &mut thread, 2 * MINUTE).await,
        State::Finished
    );
}

#[tokio::test(start_paused = true)]
async fn a_worker_takes_only_its_own_agents() {
    let own = catalog(slow(SECOND, &Arc::default()));
    let mut thread = start(&own.running(Run::Queue), "Go").await;
    let stranger = Catalog::new(own.store().clone()).agent("other", slow(SECOND, &Arc::default()));
    assert_eq!(
        unattended(&stranger, &mut thread, MINUTE).await,
        State::Running
    );
    assert_eq!(unattended(&own, &mut thread, MINUTE).await, State::Finished);
}

#[tokio::test(start_paused = true)]
async fn one_tenants_backlog_does_not_starve_another() {
    let runs = Arc::default();
    let catalog = catalog(slow(HOUR, &runs))
        .agent("quick", slow(SECOND, &Arc::default()))
        .running(Run::Queue);
    for _ in 0..100 {
        start(&catalog.by(User::new("busy").in_tenant("busy")), "Go").await;
    }
    tokio::spawn(catalog.worker().concurrency(8).run());
    sleep(MINUTE).await;
    let mut thread = catalog.start("quick", "Go").await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(thread.refresh().await.unwrap(), State::Finished);
    sleep(HOUR).await;
    assert_eq!(runs.load(SeqCst), 7);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_from_another_process_stops_a_step_at_once() {
    let runs = Arc::default();
    let here = catalog(slow(MINUTE, &runs));
    let id = start(&here.running(Run::Background), "Go").await.id();
    sleep(SECOND).await;
    let (mut there, began) = (
        catalog_on(here.store(), slow(MINUTE, &runs))
            .thread(id)
            .await
            .unwrap(),
        Instant::now(),
    );
    assert_eq!(there.cancel().await.unwrap(), State::Cancelled);
    assert!(began.elapsed() < SECOND);
    sleep(HOUR).await;
    assert_eq!(runs.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_stops_nothing() {
    let catalog = catalog(slow(MINUTE, &Arc::default()));
    let mut thread = catalog.open_thread("desk").await.unwrap();
    assert!(
        tokio::time::timeout(SECOND, thread.send("Go"))
            .await
            .is_err()
    );
    sleep(2 * MINUTE).await;
    assert_eq!(thread.refresh().await.unwrap(), State::Finished);
}

#[tokio::test(start_paused = true)]
async fn a_stale_holder_keeps_its_results_and_takes_up_the_answer() {
    let (bank, runs) = (FakeBank::new(), Arc::new(AtomicU64::new(0)));
    let counter = runs.clone();
    let search = Tool::repeatable(
        "search",
        "Searches.",
        json::Schema::new(json!({})).unwrap(),
        move |_| {
            counter.fetch_add(1, SeqCst);
            async {
                sleep(Duration::from_millis(1050)).await;
                Ok(())
            }
        },
    );
    let tools = [
        search,
        Pay::new(&bank, Recovery::ask)
            .tool()
            .approval(Approval::by("finance")),
    ];
    let graph = tool_loop(
        &model(&[&[("search", json!({})), ("refund", order("P-1", 900))]]),
        tools,
    );
    let here = catalog(graph.clone());
    let id = start(&here.running(Run::Background), "Go").await.id();
    // The search ends before the holder next polls for outside input.
    sleep(Duration::from_millis(1010)).await;
    let mut there = catalog_on(here.store(), graph).thread(id).await.unwrap();
    assert_eq!(
        decide(&mut there, json!({"approved": true})).await.unwrap(),
        State::Finished
    );
    assert_eq!((runs.load(SeqCst), amounts(&bank)), (1, vec![900]));
}

#[tokio::test(start_paused = true)]
async fn calls_run_concurrently_up_to_the_limit() {
    let nap = Tool::repeatable(
        "nap",
        "Naps.",
        json::Schema::new(json!({})).unwrap(),
        async |_| {
            sleep(SECOND).await;
            Ok(())
        },
    );
    let calls = async |_: Context| {
        Ok((0..6).fold(ModelOutput::default(), |output, _| {
            output.and_call("nap", json!({}))
        }))
    };
    let graph = Graph::starting_at("call")
        .node("call", calls)
        .node("run", ToolStep::new([nap]).concurrency(3))
        .edge("call", "run");
    let began = Instant::now();
    let thread = start(&catalog(graph), "Go").await;
    assert_eq!(
        (
            began.elapsed().as_secs(),
            thread.trace().by_type::<ToolOutput>().count()
        ),
        (2, 6)
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_attempts_end_and_hands_other_work_over_at_once() {
    let (bank, runs) = (FakeBank::new(), Arc::default());
    bank.fail_next(Fault::Hang);
    let process = |store| {
        catalog_on(store, paying(Pay::new(&bank, Recovery::look_up)))
            .agent("slow", slow(MINUTE, &runs))
            .lease(HOUR)
    };
    let store = Store::memory();
    let old = process(&store).running(Run::Background);
    let (mut paying, mut thinking) = (
        start(&old, order("P-1", 900)).await,
        old.start("slow", "Go").await.unwrap(),
    );
    let worker = tokio::spawn(old.worker().run());
    sleep(SECOND).await;
    old.shutdown().await;
    worker.await.unwrap();
    assert_eq!(paying.refresh().await.unwrap(), State::Failed);
    assert_eq!(
        unattended(&process(&store), &mut thinking, 2 * MINUTE).await,
        State::Finished
    );
    assert_eq!(
        (
            paying.refresh().await.unwrap(),
            bank.requests(),
            runs.load(SeqCst)
        ),
        (State::Finished, 1, 1)
    );
}

/// Types this many letters, after a false start.
struct Typist(usize, Duration);

impl Provider for Typist {
    async fn generate(&self, _: &ModelRequest, deltas: &Deltas) -> Result<ModelOutput, ModelError> {
        deltas.text("oops");
        deltas.reset();
        for _ in 0..self.0 {
            sleep(self.1).await;
            deltas.text("a");
        }
        Ok(ModelOutput::text("a".repeat(self.0)))
    }
}

fn typing(letters: usize, pause: Duration) -> Graph {
    Graph::starting_at("model").node(
        "model",
        ModelStep::new(
            Model::new("typist", Typist(letters, pause)),
            Messages::new(),
        ),
    )
}

async fn until_stopped(updates: &mut Updates) -> Vec<String> {
    let mut seen = Vec::new();
    loop {
        seen.push(match updates.next().await.unwrap() {
            Update::Event(event) => event.body.name().to_owned(),
            Update::Delta(text) => text,
            Update::Stopped(_) => return seen,
            other => format!("{other:?}"),
        });
    }
}

#[tokio::test(start_paused = true)]
async fn one_stream_has_events_and_deltas_in_order_from_any_seq() {
    let mut thread = catalog(typing(3, SECOND))
        .running(Run::Background)
        .open_thread("desk")
        .await
        .unwrap();
    let mut early = thread.updates(0);
    assert_eq!(until_stopped(&mut early).await, ["Opened"]);
    thread.send("Go").await.unwrap();
    sleep(Duration::from_millis(2500)).await;
    assert_eq!(
        until_stopped(&mut thread.updates(1)).await,
        ["Input", "aa", "a", "ModelOutput", "Finished"]
    );
    assert_eq!(
        until_stopped(&mut early).await,
        [
            "Input",
            "oops",
            "Reset",
            "a",
            "a",
            "a",
            "ModelOutput",
            "Finished"
        ]
    );
    assert_eq!(until_stopped(&mut thread.updates(3)).await, ["Finished"]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_never_reads_stalls_nothing_and_loses_no_event() {
    let mut thread = catalog(typing(5000, SECOND / 1000))
        .open_thread("desk")
        .await
        .unwrap();
    let mut asleep = thread.updates(0);
    assert_eq!(thread.send("Go").await.unwrap(), State::Finished);
    let mut seen = until_stopped(&mut asleep).await;
    seen.retain(|update| update != "a" && update != "Reset");
    assert_eq!(seen, kinds(&thread));
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs Redis: run scripts/test"]
async fn redis_carries_deltas_between_processes_and_losing_it_loses_only_those() {
    let working =
        std::env::var("ONCEWARD_TEST_REDIS").expect("scripts/services sets ONCEWARD_TEST_REDIS");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (url, has_deltas) in [
        (working, true),
        (format!("redis://{}", silent.local_addr().unwrap()), false),
    ] {
        let store = Store::memory();
        let process = || {
            catalog_on(&store, typing(300, SECOND / 100))
                .redis(&url)
                .unwrap()
        };
        let thread = start(&process().running(Run::Background), "Go").await;
        let (deltas, events): (Vec<_>, Vec<_>) =
            until_stopped(&mut process().thread(thread.id()).await.unwrap().updates(0))
                .await
                .into_iter()
                .partition(|update| update == "a");
        assert_eq!(!deltas.is_empty(), has_deltas);
        assert!(
            events.ends_with(&["ModelOutput".to_owned(), "Finished".to_owned()]),
            "{events:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_tools_progress_reaches_a_listener_before_its_output() {
    let search = Tool::repeatable(
        "search",
        "Searches.",
        json::Schema::new(json!({})).unwrap(),
        async |cx| {
            cx.progress("halfway");
            sleep(SECOND).await;
            Ok("found".to_owned())
        },
    );
    let graph = tool_loop(&model(&[&[("search", json!({}))]]), [search]);
    let mut thread = catalog(graph).open_thread("desk").await.unwrap();
    let mut updates = thread.updates(1);
    thread.send("Go").await.unwrap();
    let seen = until_stopped(&mut updates).await;
    assert!(
        seen[2].contains("halfway") && seen[3] == "ToolOutput",
        "{seen:?}"
    );
}
