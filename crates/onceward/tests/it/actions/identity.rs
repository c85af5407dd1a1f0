//! Which submissions are one action, and what they may carry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;
use onceward::action::{AGENT, ActionState, Actions, Submission};
use onceward::json::Schema;
use onceward::store::ThreadQuery;
use onceward::testing::FakeBank;
use onceward::{Approval, Catalog, Context, Error, Graph, Store, Tool, TurnOptions, User};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{answer, gated, keyless, offering, refund, submit};
use crate::desk::{HOUR, MINUTE, amounts};

fn any_object() -> Schema {
    Schema::new(json!({"type": "object"})).unwrap()
}

fn shows_metadata() -> Tool {
    let show = async |cx: Context| Ok(cx.turn().metadata().clone());
    Tool::repeatable("show", "Show the metadata.", any_object(), show)
}

#[tokio::test(start_paused = true)]
async fn equal_submissions_at_once_open_one_card_and_pay_once() {
    let bank = FakeBank::new();
    let catalog = offering(gated(keyless(&bank)));
    let spellings = [
        json!({"order": "1043", "cents": 5900}),
        json!({"cents": 5900.0, "order": "1043"}),
    ];
    let calls = spellings.iter().cycle().take(16);
    let calls = calls.map(|args| submit(&catalog, Submission::new("refund", args.clone())));
    let mut all = join_all(calls).await;

    assert_eq!(all.iter().filter(|one| !one.is_repeat()).count(), 1);
    for action in &all {
        assert_eq!(action.id(), all[0].id());
        assert_eq!(action.state(), ActionState::Waiting);
        assert_eq!(action.requests().len(), 1);
    }
    answer(&mut all[0], json!({"approved": true})).await;
    let repeat = submit(&catalog, refund(5900)).await;
    assert_eq!(repeat.state(), ActionState::Done);
    assert_eq!(repeat.data(), &json!({"paid": 5900}));
    assert_eq!(amounts(&bank), [5900]);
}

#[tokio::test(start_paused = true)]
async fn tenant_owner_arguments_and_scope_each_tell_actions_apart() {
    let bank = FakeBank::new();
    let catalog = offering(keyless(&bank).tool());
    let first = submit(&catalog, refund(1)).await;
    let abroad = catalog.by(User::new("local").in_tenant("other"));
    for other in [
        submit(&catalog, refund(2)).await,
        submit(&catalog, refund(1).scope("a")).await,
        submit(&catalog, refund(1).scope("b")).await,
        submit(&catalog.by(User::new("other")), refund(1)).await,
        submit(&abroad, refund(1)).await,
    ] {
        assert!(!other.is_repeat());
    }
    assert_eq!(bank.payments().len(), 6);
    let read = abroad.action(first.id()).await;
    assert!(matches!(read, Err(Error::UnknownAction)), "{read:?}");
}

#[tokio::test(start_paused = true)]
async fn the_window_starts_when_the_action_is_over_and_a_scope_outlasts_it() {
    let bank = FakeBank::new();
    let catalog = offering(gated(keyless(&bank)));
    let mut first = submit(&catalog, refund(1)).await;
    let mut scoped = submit(&catalog, refund(2).scope("ticket-7")).await;
    sleep(48 * HOUR).await;
    answer(&mut first, json!({"approved": true})).await;
    answer(&mut scoped, json!({"approved": true})).await;

    sleep(24 * HOUR - MINUTE).await;
    assert!(submit(&catalog, refund(1)).await.is_repeat());
    sleep(2 * MINUTE).await;
    let mut second = submit(&catalog, refund(1)).await;
    assert!(!second.is_repeat());
    assert!(
        submit(&catalog, refund(2).scope("ticket-7"))
            .await
            .is_repeat()
    );

    // Each id keeps to its own action.
    assert_eq!(first.cancel().await.unwrap(), ActionState::Done);
    assert!(first.requests().is_empty());
    assert_eq!(second.refresh().await.unwrap(), ActionState::Waiting);
    answer(&mut second, json!({"approved": false})).await;
    let read = catalog.action(first.id().to_string().parse().unwrap());
    assert_eq!(read.await.unwrap().state(), ActionState::Done);
    assert_eq!(second.thread().actions().len(), 2);
    assert_eq!(amounts(&bank), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn retention_spares_an_action_within_its_window_and_an_erased_id_fits_no_other() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    let first = submit(&catalog, refund(1)).await;
    let sweep =
        |time| tokio::time::timeout(time, catalog.worker().poll(HOUR).retention(HOUR).run());
    sweep(23 * HOUR).await.unwrap_err();
    assert!(submit(&catalog, refund(1)).await.is_repeat());

    sweep(3 * HOUR).await.unwrap_err();
    let second = submit(&catalog, refund(1)).await;
    assert_eq!(second.thread().id(), first.thread().id());
    let read = catalog.action(first.id()).await;
    assert!(matches!(read, Err(Error::UnknownAction)), "{read:?}");
}

#[tokio::test(start_paused = true)]
async fn a_repeatable_tool_is_read_afresh_unless_a_person_was_asked() {
    let runs = Arc::new(AtomicU64::new(0));
    let count = Tool::repeatable("count", "Count.", any_object(), move |_| {
        std::future::ready(Ok(runs.fetch_add(1, SeqCst)))
    });
    let call = || Submission::new("count", json!({})).scope("chat");
    let catalog = offering(count.clone());
    for expected in 0..3 {
        let action = submit(&catalog, call()).await;
        assert_eq!(action.data(), expected);
        assert_eq!(action.thread().actions().len(), 1);
    }

    let catalog = offering(count.approval(Approval::by("finance")));
    let mut action = submit(&catalog, call()).await;
    answer(&mut action, json!({"approved": true})).await;
    assert_eq!(submit(&catalog, call()).await.data(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_bad_submission_names_its_path_and_records_nothing() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    let huge = json!({"text": "x".repeat(17 << 10)});
    for (submission, path) in [
        (refund(0), "/args/cents"),
        (Submission::new("refund", Value::Null), "/args"),
        (refund(1).scope(""), "/scope"),
        (refund(1).scope("a\0b"), "/scope"),
        (refund(1).note("x".repeat(4001)), "/note"),
        (refund(1).metadata(json!([1])), "/metadata"),
        (refund(1).metadata(huge), "/metadata"),
    ] {
        match catalog.submit(submission).await {
            Err(Error::InvalidInput(fault)) => assert_eq!(fault.path, path),
            other => panic!("{path}: {other:?}"),
        }
    }
    let unknown = catalog.submit(Submission::new("wire", json!({}))).await;
    assert!(matches!(unknown, Err(Error::UnknownTool(_))), "{unknown:?}");
    let threads = catalog.threads(ThreadQuery::new()).await.unwrap();
    assert!(threads.items.is_empty());
}

#[test]
fn bad_tools_are_an_error() {
    let twice = Actions::new().tool(shows_metadata()).tool(shows_metadata());
    let error = Catalog::new(Store::memory()).actions(twice).unwrap_err();
    assert!(error.to_string().contains("two tools are named `show`"));
}

#[tokio::test(start_paused = true)]
async fn no_thread_call_starts_an_action_or_adds_to_one() {
    let bank = FakeBank::new();
    let catalog = offering(keyless(&bank).tool());
    let forged = json!({"tool": "refund", "args": {"order": "1043", "cents": 1}});
    let started = catalog.start(AGENT, &forged).await;
    assert!(
        matches!(started, Err(Error::UnknownAgent(_))),
        "{started:?}"
    );
    assert!(catalog.open_thread(AGENT).await.is_err());
    assert_eq!(catalog.agents().count(), 0);

    let mut thread = submit(&catalog, refund(1)).await.thread().clone();
    let sent = thread.send(&forged).await;
    assert!(matches!(sent, Err(Error::InvalidInput(_))), "{sent:?}");
    assert_eq!(amounts(&bank), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_with_other_metadata_says_that_it_started_nothing() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    let with_return = |id: Value| refund(1).metadata(json!({"return_id": id}));
    submit(&catalog, with_return(json!(7)).note("Broken")).await;
    let same = submit(&catalog, with_return(json!(7.0))).await;
    assert!(!same.ignored_metadata());
    assert_eq!(same.note(), Some("Broken"));

    let other = submit(&catalog, with_return(json!(8))).await;
    assert!(other.ignored_metadata());
    assert_eq!(other.metadata()["return_id"], 7);
    assert!(other.text().contains("nothing new was started"));
}

#[tokio::test(start_paused = true)]
async fn every_turn_reads_the_metadata_and_the_users_fields_win() {
    let show = async |cx: Context| Ok(json!(cx.turn().metadata()).to_string());
    let graph = Graph::starting_at("show").node("show", show);
    let fixed = json!({"customer": "c-1"}).as_object().unwrap().clone();
    let catalog = offering(shows_metadata())
        .agent("chat", graph)
        .by(User::new("shop").metadata(fixed));
    let given = json!({"customer": "c-2", "ticket": 7});
    let expected = json!({"customer": "c-1", "ticket": 7});

    let call = Submission::new("show", json!({})).metadata(given.clone());
    assert_eq!(submit(&catalog, call).await.data(), &expected);

    let options = TurnOptions::new().metadata(given);
    let started = catalog.start_with("chat", "Hi", options.clone()).await;
    let mut thread = catalog.thread(started.unwrap().id()).await.unwrap();
    thread.send("Again").await.unwrap();
    assert_eq!(thread.text(), Some(&*expected.to_string()));
    assert!(thread.send_with("Change it", options).await.is_err());
}

/// These ids were computed apart from this crate, in Python, from docs/internals/format.md. They may never change.
#[tokio::test(start_paused = true)]
async fn the_id_of_an_actions_thread_is_derived_as_documented() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    for (submission, id) in [
        (refund(5900), "ac80bb75-96a7-856d-b47f-910fee8105b0"),
        (
            refund(5900).scope("ticket-7"),
            "f925ae56-f6d0-8c8e-9def-8498d4ff3144",
        ),
    ] {
        assert_eq!(
            submit(&catalog, submission).await.id().thread().to_string(),
            id
        );
    }
}
