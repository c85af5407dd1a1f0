//! Reads a store that `writing` once filled, checks that nothing is missing, and finishes its threads.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use onceward::store::{EffectQuery, MAX_PAGE, NoticeKind, RequestQuery, ThreadQuery};
use onceward::trace::*;
use onceward::{Catalog, Thread, User};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::agent::{Cases, Deploy};
use super::writing::{held_user, operator, start};
use crate::processes::database::Database;
use crate::processes::desk::finance;
use crate::processes::until_thread;

/// These cases are those of format 1, which lacks the kinds in these two lists. See `additions`.
pub(super) const EVENTS_OF_FORMAT_2: [&str; 9] = [
    "withdrawn",
    "subcall",
    "kept_news",
    "queued",
    "handoff",
    "child",
    "child_request",
    "child_news",
    "delivered",
];
const NOTICES_OF_FORMAT_2: [&str; 9] = [
    "action_over",
    "budget_nearly_spent",
    "budget_spent",
    "budget_refused",
    "request_answered",
    "request_closed",
    "thread_failed",
    "outage",
    "progress",
];

/// Every variant's name, from the error that lists them, so that a new variant cannot be overlooked.
pub(super) fn names<T: FromStr<Err = UnknownName>>() -> BTreeSet<String> {
    let error = "?".parse::<T>().err().unwrap().to_string();
    error
        .split_once(": ")
        .unwrap()
        .1
        .split(", ")
        .map(str::to_owned)
        .collect()
}

fn assert_all<T: FromStr<Err = UnknownName> + Display>(found: impl Iterator<Item = T>) {
    assert_complete(found.map(|value| value.to_string()), names::<T>());
}

fn assert_complete(found: impl Iterator<Item = String>, mut all: BTreeSet<String>) {
    let newer = [EVENTS_OF_FORMAT_2, NOTICES_OF_FORMAT_2].concat();
    let is_of_format_1 = |name: &String| !newer.contains(&name.as_str());
    all.retain(is_of_format_1);
    assert_eq!(found.filter(is_of_format_1).collect::<BTreeSet<_>>(), all);
}

/// As [`assert_all`], by the names in JSON.
fn assert_all_stored<'a, T: Serialize + DeserializeOwned + 'a>(found: impl Iterator<Item = &'a T>) {
    let error = serde_json::from_value::<T>(json!("?"))
        .err()
        .unwrap()
        .to_string();
    let all: BTreeSet<_> = error
        .split('`')
        .skip(3)
        .step_by(2)
        .map(str::to_owned)
        .collect();
    let name = |value| match serde_json::to_value(value).unwrap() {
        Value::Object(fields) => fields.into_iter().next().unwrap().0,
        name => name.as_str().unwrap().to_owned(),
    };
    assert_complete(found.map(name), all);
}

pub(super) async fn read_and_finish(database: &Database) {
    let cases = Cases::new(Deploy::Reading);
    let catalog = cases.catalog(&database.url()).await;
    let mut threads = Vec::new();
    for row in catalog
        .threads(ThreadQuery::new().limit(MAX_PAGE))
        .await
        .unwrap()
        .items
    {
        let thread = catalog.thread(row.id).await.unwrap();
        assert_eq!(thread.state(), row.state, "{}", thread.trace());
        threads.push(thread);
    }
    threads.sort_by_key(Thread::id);
    check_events(database, &threads);
    check_indexes(&catalog, &threads).await;

    catalog.by(held_user()).unhold().await.unwrap();
    tokio::spawn(catalog.worker().run());
    futures_util::future::join_all(threads.iter_mut().map(finish)).await;
    let after_receipt = start(&catalog, "erased+again").await;
    assert_eq!(
        after_receipt.trace().effect("first").unwrap().outcome,
        Outcome::AlreadyDone
    );

    let mut sent = cases.sent.lock().clone();
    sent.sort();
    let keys: Vec<_> = sent.iter().map(|(key, _)| key).collect();
    assert_eq!(
        keys,
        ["crashed", "held", "new", "queued", "quorum", "turned_away"]
    );
    for (key, idempotency_key) in &sent {
        let effects = threads
            .iter()
            .flat_map(Thread::effects)
            .filter(|effect| effect.intent().action.key == *key);
        assert_eq!(
            effects
                .map(|effect| effect.intent().idempotency_key())
                .collect::<Vec<_>>(),
            [&**idempotency_key]
        );
    }
    catalog.shutdown().await;
}

fn check_events(database: &Database, threads: &[Thread]) {
    let events = || threads.iter().flat_map(|thread| thread.trace().iter());
    let stored = database.sql("SELECT body FROM events ORDER BY thread, seq");
    assert_eq!(events().count(), stored.len());
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    for (event, text) in events().zip(stored) {
        assert_eq!(
            json(&onceward::testing::internals::stored_json(event)),
            json(&text)
        );
    }
    assert_all_stored(events().map(|event| &event.body));
    assert_all_stored(events().filter_map(|event| event.route.as_ref()));
    assert_all_stored(
        events()
            .filter_map(Event::get::<EffectIntent>)
            .map(|intent| &intent.basis),
    );
    assert_all_stored(
        events()
            .filter_map(Event::get::<EffectResult>)
            .map(|result| &result.outcome),
    );
    assert_all_stored(
        events()
            .filter_map(Event::get::<EffectResult>)
            .map(|result| &result.known_by),
    );
    assert_all_stored(
        events()
            .filter_map(Event::get::<Failure>)
            .map(|failure| &failure.kind),
    );
    assert_all_stored(
        events()
            .filter_map(Event::get::<Sleep>)
            .map(|sleep| &sleep.reason),
    );
    assert_all(threads.iter().map(Thread::state));
}

async fn check_indexes(catalog: &Catalog, threads: &[Thread]) {
    let requests = catalog
        .requests(RequestQuery::new().limit(MAX_PAGE))
        .await
        .unwrap()
        .items;
    assert_all(requests.iter().map(|(request, _)| request.state()));
    assert_all(
        requests
            .iter()
            .filter(|(request, _)| request.state() == RequestState::Open)
            .map(|(request, _)| request.kind),
    );

    let effects = catalog
        .effects(EffectQuery::new().limit(MAX_PAGE))
        .await
        .unwrap()
        .items;
    assert_all(effects.iter().map(|row| row.state));
    for row in &effects {
        let record = threads.iter().find_map(|thread| thread.effect(row.id));
        assert_eq!(
            record.map(|record| record.state()),
            row.key.as_ref().map(|_| row.state),
            "{row:?}"
        );
    }
    let receipts = catalog
        .effects(EffectQuery::new().key("erased"))
        .await
        .unwrap()
        .items;
    assert!(
        matches!(&receipts[..], [receipt] if receipt.key.is_none() && receipt.state == EffectState::Done)
    );

    assert_eq!(catalog.overview().await.unwrap().alarms, 1);
    assert!(
        matches!(&catalog.holds().await.unwrap()[..], [hold] if hold.tenant.as_deref() == Some("held"))
    );
    let notices = catalog
        .take_notices("audit", MAX_PAGE, Duration::from_hours(1))
        .await
        .unwrap();
    assert_all::<NoticeKind>(notices.iter().map(|notice| notice.kind()));
}

/// One answer or one `resume` is all that any of them needs. The worker does the rest.
async fn finish(thread: &mut Thread) {
    let (before, owner) = (thread.state(), User::new(&thread.opened().owner));
    match thread
        .requests()
        .first()
        .filter(|request| request.expires_at().is_none())
    {
        Some(request) => {
            let (user, answer) = match request.kind {
                RequestKind::Approval => (finance(2), json!({"approved": true})),
                RequestKind::Reconcile => (operator(), json!({"outcome": "done"})),
                _ => (owner, json!(true)),
            };
            thread.answer_as(&user, request.id(), answer).await.unwrap();
        }
        None if before == State::Idle => drop(thread.send("new").await.unwrap()),
        None if thread.wake_at().is_none() && before == State::Failed => {
            thread.resume().await.unwrap();
        }
        None => {}
    }
    let end = if before == State::Cancelled {
        State::Cancelled
    } else {
        State::Finished
    };
    until_thread(thread, |thread| thread.state() == end).await;
    assert!(
        thread.requests().is_empty()
            && thread
                .effects()
                .iter()
                .all(|effect| !effect.state().is_open())
    );
}
