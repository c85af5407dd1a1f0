//! Fills a store with threads in every state, through the public API.

use onceward::trace::EffectId;
use onceward::{Catalog, OPERATOR, Run, State, Thread, TurnOptions, User};
use serde_json::{Value, json};

use super::agent::{Cases, Deploy};
use crate::processes::desk::finance;
use crate::processes::until;

pub(super) fn operator() -> User {
    User::new("operator-1").role(OPERATOR)
}

/// Its tenant is on hold.
pub(super) fn held_user() -> User {
    User::new("customer-2").in_tenant("held")
}

pub(super) async fn start(catalog: &Catalog, case: &str) -> Thread {
    catalog
        .start_with("cases", case, TurnOptions::new().thread_name(case))
        .await
        .unwrap()
}

/// Starts a case, and resumes it once.
async fn recovered(catalog: &Catalog, case: &str) -> Thread {
    let mut thread = start(catalog, case).await;
    thread.resume().await.unwrap();
    thread
}

async fn answer(thread: &mut Thread, user: &User, answer: Value) {
    let request = thread.requests()[0].id();
    thread.answer_as(user, request, answer).await.unwrap();
}

fn effect(thread: &Thread) -> EffectId {
    thread.effects()[0].id()
}

pub(super) async fn write(url: &str) {
    let (cases, customer) = (Cases::new(Deploy::Writing), User::new("customer-1"));
    let catalog = cases.catalog(url).await.by(customer.clone());
    turns(&catalog, &customer).await;
    settled_effects(&catalog).await;
    open_effects(&catalog, &cases).await;

    let parked = start(&catalog.running(Run::Queue), "parked").await.id();
    Cases::new(Deploy::Broken)
        .catalog(url)
        .await
        .thread(parked)
        .await
        .unwrap()
        .resume()
        .await
        .unwrap();
}

async fn turns(catalog: &Catalog, customer: &User) {
    catalog.open_thread("cases").await.unwrap();
    start(&catalog.running(Run::Queue), "queued").await;
    for case in ["question", "expiring", "interrupt", "timer", "failed"] {
        start(catalog, case).await;
    }
    let options = TurnOptions::new()
        .model("scripted")
        .max_steps(20)
        .max_output_tokens(500);
    let mut talk = catalog
        .idempotent("click-1")
        .start_with("cases", "conversation", options)
        .await
        .unwrap();
    answer(
        &mut talk,
        &finance(1),
        json!({"approved": true, "args": {"cents": 400}}),
    )
    .await;
    talk.send("question").await.unwrap();

    answer(
        &mut start(catalog, "quorum").await,
        &finance(1),
        json!({"approved": true}),
    )
    .await;
    answer(
        &mut start(catalog, "rejected").await,
        &finance(1),
        json!({"approved": false, "reason": "no"}),
    )
    .await;
    answer(&mut start(catalog, "limit").await, customer, json!(false)).await;
    start(catalog, "cancelled").await.cancel().await.unwrap();
    let mut dismissed = start(catalog, "dismissed").await;
    dismissed
        .dismiss(dismissed.requests()[0].id())
        .await
        .unwrap();
    resume_to_the_end(start(catalog, "expired").await).await;
}

async fn settled_effects(catalog: &Catalog) {
    for case in [
        "done",
        "done+again",
        "done+other",
        "refused",
        "found",
        "retried",
        "key_window",
        "custom",
        "settled",
    ] {
        resume_to_the_end(start(catalog, case).await).await;
    }
    answer(
        &mut recovered(catalog, "ordered").await,
        &operator(),
        json!({"outcome": "retry"}),
    )
    .await;
    answer(
        &mut recovered(catalog, "given_up").await,
        &operator(),
        json!({"outcome": "failed"}),
    )
    .await;
    start(catalog, "given_up+again").await;

    let mut thread = start(catalog, "reported").await;
    thread
        .report_done(effect(&thread), json!({"receipt": 3}))
        .await
        .unwrap();
    thread
        .report_failed(effect(&thread), "it bounced")
        .await
        .unwrap();
    thread
        .acknowledge(effect(&thread), "the customer was told")
        .await
        .unwrap();
    let mut thread = start(catalog, "taken_back").await;
    thread
        .report_done(effect(&thread), json!({"receipt": 4}))
        .await
        .unwrap();
    let mut thread = start(catalog, "released").await;
    thread.release(effect(&thread), "it bounced").await.unwrap();
    start(catalog, "released+again").await;
    catalog
        .delete(start(catalog, "erased").await.id())
        .await
        .unwrap();
}

async fn open_effects(catalog: &Catalog, cases: &Cases) {
    recovered(catalog, "in_doubt").await;
    for case in ["in_doubt+again", "turned_away", "pending"] {
        start(catalog, case).await;
    }
    catalog.by(held_user()).hold().await.unwrap();
    start(&catalog.by(held_user()), "held").await;
    // The backup finds this thread as a crash leaves it: with a lease, and an intent that has no end.
    start(&catalog.running(Run::Background), "crashed").await;
    until("the attempt begins", async || {
        cases.sent.lock().iter().any(|(key, _)| key == "crashed")
    })
    .await;
}

async fn resume_to_the_end(mut thread: Thread) {
    while thread.state() != State::Finished {
        tokio::time::sleep(thread.wake_at().unwrap_or_default().since(thread.now())).await;
        thread.resume().await.unwrap();
        assert!(thread.trace().len() < 100, "{}", thread.trace());
    }
}
