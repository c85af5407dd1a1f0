//! What one process runs at once, and who gets the room.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use onceward::json::Schema;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::store::{NoticeKind, ThreadQuery};
use onceward::testing::{FakeBank, Fault};
use onceward::trace::ModelOutput;
use onceward::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::desk::*;

const SECOND: Duration = Duration::from_secs(1);

/// It never answers the message `hang`, and counts those calls.
#[derive(Clone, Default)]
struct Hanging(Arc<AtomicU32>);

impl Provider for Hanging {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        if request.last_user_text() == "hang" {
            self.0.fetch_add(1, SeqCst);
            std::future::pending::<()>().await;
        }
        Ok(ModelOutput::text("Hello."))
    }
}

/// One user's turns, all of which hang, wait for a worker.
async fn flooded(model: &Hanging, bank: &FakeBank, turns: usize) -> Catalog {
    let catalog = catalog(paying(Pay::new(bank, Recovery::ask)))
        .agent(
            "chat",
            ReactAgent::new(Model::new("hanging", model.clone())),
        )
        .model_calls(8);
    let flooder = catalog.by(User::new("flooder")).running(Run::Queue);
    for _ in 0..turns {
        flooder.start("chat", "hang").await.unwrap();
    }
    catalog
}

#[tokio::test(start_paused = true)]
async fn one_users_hanging_turns_hold_up_neither_a_payment_nor_another_user() {
    let (model, bank) = (Hanging::default(), FakeBank::new());
    let catalog = flooded(&model, &bank, 1500).await;
    let other = catalog.by(User::new("other")).running(Run::Queue);
    let mut payment = start(&other, order("A", 500)).await;
    let mut chat = other.start("chat", "Hi").await.unwrap();

    assert_eq!(
        unattended(&catalog, &mut payment, 10 * SECOND).await,
        State::Finished
    );
    assert_eq!(chat.refresh().await.unwrap(), State::Finished);
    assert_eq!((amounts(&bank), model.0.load(SeqCst)), (vec![500], 4));
}

/// The times at which twenty threads' calls of a tool began. Each takes a second.
async fn starts_of(limit: fn(Tool) -> Tool) -> Vec<Duration> {
    let (starts, origin) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let seen = starts.clone();
    let schema = Schema::new(json!({"type": "object"})).unwrap();
    let tool = Tool::repeatable("slow", "Takes a second.", schema, move |_| {
        seen.lock().unwrap().push(origin.elapsed());
        async {
            sleep(SECOND).await;
            Ok("Done.")
        }
    });
    // The wait in line is far longer than this.
    let tool = limit(tool.timeout(2 * SECOND));
    let catalog = catalog(tool_loop(&model(&[&[("slow", json!({}))]]), [tool]));
    let mut threads = join_all((0..20).map(|_| start(&catalog, "Go"))).await;
    unattended(&catalog, &mut threads[0], 5 * MINUTE).await;
    for mut thread in threads {
        assert_eq!(thread.refresh().await.unwrap(), State::Finished);
        assert_eq!(told(&thread).len(), 1);
    }
    starts.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_tool_limits_how_many_of_its_calls_run_at_once() {
    let starts = starts_of(|tool| tool.concurrency(3)).await;
    assert_eq!(starts.len(), 20);
    assert!(
        starts.windows(4).all(|four| four[3] - four[0] >= SECOND),
        "{starts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_tool_limits_its_rate() {
    let starts = starts_of(|tool| tool.rate(2, SECOND)).await;
    assert_eq!(starts.len(), 20);
    assert!(
        starts.windows(3).all(|three| three[2] - three[0] >= SECOND),
        "{starts:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn payments_that_a_hold_kept_back_go_out_at_the_tools_rate_and_are_counted_until_then() {
    let bank = FakeBank::new();
    let tool = Pay::new(&bank, Recovery::ask).tool().rate(1, SECOND);
    let catalog = Catalog::new(Store::memory())
        .actions(action::Actions::new().tool(tool))
        .unwrap();
    catalog.hold().await.unwrap();
    let mut last = None;
    for number in 0..30 {
        let submission = action::Submission::new("refund", order(&number.to_string(), 500));
        last = Some(catalog.submit(submission).await.unwrap().thread().clone());
    }
    assert_eq!(catalog.overview().await.unwrap().unsent, 30);
    let listed = catalog
        .threads(ThreadQuery::new().unsent(true))
        .await
        .unwrap();
    assert_eq!(listed.items.len(), 30);

    catalog.unhold().await.unwrap();
    let mut last = last.unwrap();
    unattended(&catalog, &mut last, 10 * SECOND).await;
    assert!((5..=11).contains(&bank.requests()), "{}", bank.requests());
    unattended(&catalog, &mut last, 5 * MINUTE).await;
    assert_eq!(
        (bank.requests(), catalog.overview().await.unwrap().unsent),
        (30, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_action_that_the_service_turns_away_counts_as_unsent() {
    let bank = FakeBank::new();
    let catalog = catalog(paying(Pay::new(&bank, Recovery::ask)));
    bank.fail_next(Fault::Busy);
    let mut thread = start(&catalog.running(Run::Background), order("A", 500)).await;
    sleep(Duration::from_millis(10)).await;
    assert_eq!(catalog.overview().await.unwrap().unsent, 1);
    assert_eq!(
        unattended(&catalog, &mut thread, MINUTE).await,
        State::Finished
    );
    assert_eq!(catalog.overview().await.unwrap().unsent, 0);
}

#[tokio::test(start_paused = true)]
async fn a_notice_outlives_its_erased_thread_without_its_content() {
    let catalog = catalog(paying(Pay::new(&FakeBank::new(), Recovery::ask)))
        .subscriber("books", [NoticeKind::EffectSettled]);
    let thread = start(&catalog, order("private-order", 500)).await;
    catalog.delete(thread.id()).await.unwrap();
    let notices = catalog.take_notices("books", 10, MINUTE).await.unwrap();
    assert_eq!(notices.len(), 1);
    assert_eq!(notices[0].effect(), Some(thread.effects()[0].id()));
    assert!(!format!("{:?}", notices[0].erased().unwrap()).contains("private-order"));
}

#[tokio::test(start_paused = true)]
async fn an_erased_thread_leaves_the_cache_of_every_node() {
    let store = Store::memory();
    let graph = Graph::starting_at("greet").node("greet", async |_: Context| Ok("Hello."));
    let (first, second) = (catalog_on(&store, graph.clone()), catalog_on(&store, graph));
    let id = start(&first, "x".repeat(100_000)).await.id();
    assert!(first.cached_thread(id).is_some());

    second.delete(id).await.unwrap();
    sleep(11 * SECOND).await;
    assert!(first.cached_thread(id).is_none());

    let id = start(&first, "x".repeat(100_000)).await.id();
    second.delete(id).await.unwrap();
    assert!(matches!(first.thread(id).await, Err(Error::UnknownThread)));
}

/// The old events are made unreadable, so a turn that read them again would fail.
#[cfg(all(unix, feature = "sqlite"))]
#[tokio::test]
async fn a_turn_of_a_long_thread_reads_none_of_its_old_events_again() {
    let database = crate::processes::database::Database::sqlite();
    let graph = Graph::starting_at("greet").node("greet", async |_: Context| Ok("Hello."));
    let catalog = catalog_on(&Store::open(&database.url()).await.unwrap(), graph.clone());
    let mut thread = start(&catalog, "x".repeat(100_000)).await;
    for _ in 0..5 {
        thread.send("More").await.unwrap();
    }
    database.sql("UPDATE events SET body = 'damaged' WHERE seq BETWEEN 1 AND 6");

    let mut again = catalog.thread(thread.id()).await.unwrap();
    assert_eq!(again.send("More").await.unwrap(), State::Finished);
    let cold = catalog_on(&Store::open(&database.url()).await.unwrap(), graph);
    assert!(cold.thread(thread.id()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn those_who_wait_for_a_key_leave_the_tools_rate_to_its_holder() {
    let bank = FakeBank::new();
    let tool = Pay::new(&bank, Recovery::ask).tool().rate(1, 10 * SECOND);
    let catalog = catalog(tool_loop(&model(&[&[("refund", order("A", 500))]]), [tool]));
    bank.fail_next(Fault::LoseRequest);
    let mut holder = start(&catalog, "Go").await;
    for _ in 0..8 {
        start(&catalog.running(Run::Queue), "Go").await;
    }
    assert_eq!(
        unattended(&catalog, &mut holder, 5 * MINUTE).await,
        State::Waiting
    );

    let mut holder = catalog
        .running(Run::Queue)
        .thread(holder.id())
        .await
        .unwrap();
    decide(&mut holder, json!({"outcome": "retry"}))
        .await
        .unwrap();
    assert_eq!(
        unattended(&catalog, &mut holder, MINUTE).await,
        State::Finished
    );
    assert_eq!(amounts(&bank), [500]);
}
