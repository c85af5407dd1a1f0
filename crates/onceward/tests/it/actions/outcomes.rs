//! States, texts, retries, waits and notices.

use onceward::action::{Action, ActionState, Actions};
use onceward::json::Schema;
use onceward::store::NoticeKind;
use onceward::testing::{FakeBank, Fault};
use onceward::{Approval, Catalog, EffectError, Error, Recovery, Run, StepError, Store, Tool};
use serde_json::json;
use tokio::time::sleep;

use super::{answer, gated, keyless, offering, refund, submit, unattended};
use crate::desk::{HOUR, MINUTE, Order, Pay, amounts, order};

async fn assert_no_retry(action: &mut Action) {
    assert!(!action.can_retry());
    let retried = action.retry().await;
    assert!(matches!(retried, Err(Error::CannotRetry(_))), "{retried:?}");
}

async fn assert_open(action: &mut Action, state: ActionState) {
    assert_eq!(action.state(), state);
    let text = action.text();
    assert!(text.contains("not done yet") || text.contains("may be done"));
    assert!(text.ends_with("Do not try it another way."), "{text}");
    assert_no_retry(action).await;
}

/// Takes the notices that are due, and counts them.
async fn told(catalog: &Catalog) -> usize {
    let notices = catalog.take_notices("host", 10, HOUR).await.unwrap();
    for notice in &notices {
        notice.clone().done().await.unwrap();
    }
    notices.len()
}

fn watched(tool: Tool) -> Catalog {
    offering(tool).subscriber("host", [NoticeKind::ActionOver])
}

#[tokio::test(start_paused = true)]
async fn what_did_not_happen_stays_so_until_a_retry_asks_anew() {
    let bank = FakeBank::new();
    let gate = Approval::by("finance").expires(HOUR).editable(["cents"]);
    let catalog = watched(keyless(&bank).tool().approval(gate));
    let mut action = submit(&catalog, refund(900)).await;
    assert_open(&mut action, ActionState::Waiting).await;
    assert_eq!(told(&catalog).await, 0);

    let rejection = json!({"approved": false, "reason": "Too old."});
    assert_eq!(answer(&mut action, rejection).await, ActionState::Rejected);
    assert!(action.text().contains("Too old."));
    let repeat = submit(&catalog, refund(900)).await;
    assert_eq!(repeat.state(), ActionState::Rejected);

    action.retry().await.unwrap();
    let state = unattended(&catalog, &mut action, 2 * HOUR).await;
    assert_eq!(state, ActionState::Expired);
    action.retry().await.unwrap();
    assert_eq!(action.cancel().await.unwrap(), ActionState::Cancelled);
    action.retry().await.unwrap();
    bank.fail_next(Fault::Decline);
    let state = answer(&mut action, json!({"approved": true})).await;
    assert_eq!(state, ActionState::Refused);
    assert_eq!(action.reason(), Some("the card was declined"));

    action.retry().await.unwrap();
    let edit = json!({"approved": true, "args": {"cents": 500}, "reason": "A good customer"});
    assert_eq!(answer(&mut action, edit).await, ActionState::Done);
    assert_eq!(
        action.text(),
        r#"Done. The approver changed these arguments first: {"cents":500}. Do not call it again with them."#
    );
    assert_no_retry(&mut action).await;
    assert_eq!(submit(&catalog, refund(900)).await.id(), action.id());
    assert_eq!(amounts(&bank), [500]);
    assert_eq!(told(&catalog).await, 5);
}

#[tokio::test(start_paused = true)]
async fn business_keys_hold_across_scopes_until_a_release() {
    let bank = FakeBank::new();
    let catalog = watched(Pay::new(&bank, Recovery::ask).tool());
    let mut first = submit(&catalog, refund(1).scope("a")).await;
    let mut second = submit(&catalog, refund(1).scope("b")).await;
    assert_eq!(second.state(), ActionState::AlreadyDone);
    assert_eq!(second.data(), first.data());
    assert_no_retry(&mut second).await;
    let other = submit(&catalog, refund(2)).await;
    assert_eq!(other.state(), ActionState::Conflict);
    assert_eq!(told(&catalog).await, 3);

    let mut thread = first.thread().clone();
    let effect = thread.effects()[0].id();
    thread.release(effect, "It bounced").await.unwrap();
    assert_eq!(first.retry().await.unwrap(), ActionState::Done);
    assert_eq!(amounts(&bank), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn doubt_outlasts_a_cancel_and_the_window_and_its_end_is_told() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::LoseReply);
    let catalog = watched(keyless(&bank).tool());
    let mut action = submit(&catalog, refund(1)).await;
    assert_open(&mut action, ActionState::InDoubt).await;
    action.cancel().await.unwrap();
    assert_open(&mut action, ActionState::InDoubt).await;
    sleep(48 * HOUR).await;
    assert!(submit(&catalog, refund(1)).await.is_repeat());
    assert_eq!(told(&catalog).await, 0);

    let state = answer(&mut action, json!({"outcome": "done"})).await;
    assert_eq!(state, ActionState::Done);
    assert_eq!(told(&catalog).await, 1);
    assert_eq!(amounts(&bank), [1]);
}

#[tokio::test(start_paused = true)]
async fn pending_and_held_actions_are_not_failures() {
    let pay = Pay {
        perform: |_| Some(Err(EffectError::pending("re_1"))),
        ..keyless(&FakeBank::new())
    };
    let catalog = offering(pay.tool());
    catalog.hold().await.unwrap();
    let mut action = submit(&catalog, refund(1)).await;
    assert_open(&mut action, ActionState::Running).await;
    catalog.unhold().await.unwrap();
    unattended(&catalog, &mut action, MINUTE).await;
    assert_open(&mut action, ActionState::Pending).await;
}

#[tokio::test(start_paused = true)]
async fn a_first_try_that_was_done_after_all_stops_its_retry() {
    for verdict in [true, false] {
        let bank = FakeBank::new();
        bank.fail_next(Fault::LoseReply);
        let gate = Approval::by("finance").editable(["cents"]);
        let catalog = offering(keyless(&bank).tool().approval(gate));
        let mut action = submit(&catalog, refund(2)).await;
        // The edit gives the first try another key than the retry has.
        answer(&mut action, json!({"approved": true, "args": {"cents": 1}})).await;
        unattended(&catalog, &mut action, MINUTE).await;
        let mistake = json!({"outcome": "failed", "reason": "Staff only: suspected fraud"});
        assert_eq!(answer(&mut action, mistake).await, ActionState::Failed);
        assert!(!action.text().contains("fraud"));
        assert!(!action.reason().unwrap().contains("fraud"));

        assert_eq!(action.retry().await.unwrap(), ActionState::Waiting);
        let mut thread = action.thread().clone();
        let effect = thread.effects()[0].id();
        thread.report_done(effect, "re_1").await.unwrap();
        let state = answer(&mut action, json!({"approved": verdict})).await;
        assert_eq!(state, ActionState::Done);
        assert_eq!(action.data(), "re_1");
        assert_no_retry(&mut action).await;
        assert_eq!(amounts(&bank), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_fault_before_any_attempt_ends_the_action() {
    let bank = FakeBank::new();
    let gate = Approval::choose(|_, _| Err(StepError::from("db.internal is down")));
    let catalog = offering(keyless(&bank).tool().approval(gate)).retries(2);
    let mut action = submit(&catalog, refund(1)).await;
    assert_open(&mut action, ActionState::Running).await;

    let state = unattended(&catalog, &mut action, MINUTE).await;
    assert_eq!(state, ActionState::Failed);
    assert_eq!(action.fault(), Some("db.internal is down"));
    assert!(!action.text().contains("db.internal"));
    assert!(action.can_retry());

    let mended = Actions::new().tool(keyless(&bank).tool());
    let mended = catalog.actions(mended).unwrap();
    let mut thread = mended.thread(action.thread().id()).await.unwrap();
    thread.resume().await.unwrap();
    assert_eq!(bank.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_with_an_idempotency_key_is_safe_to_send_again() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::Decline);
    bank.fail_next(Fault::Decline);
    let catalog = offering(keyless(&bank).tool());
    let id = submit(&catalog, refund(1)).await.id();
    for _ in 0..2 {
        let mut action = catalog.idempotent("retry-1").action(id).await.unwrap();
        assert_eq!(action.retry().await.unwrap(), ActionState::Refused);
    }
    assert_eq!(bank.requests(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_wait_sees_another_process_approve_recover_and_follow_up() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::LoseReply);
    let fee = Pay {
        key: |intent, _| intent.key("fee"),
        ..keyless(&bank)
    };
    let fee = Tool::effect("fee", "", Schema::of::<Order>().unwrap(), fee);
    let actions = Actions::new()
        .tool(gated(Pay::new(&bank, Recovery::look_up)))
        .follow_up("refund", fee, |_| Ok(order("1043", 30)));
    let store = Store::memory();
    let here = Catalog::new(store.clone()).actions(actions.clone());
    let here = here.unwrap().running(Run::Queue);
    let there = Catalog::new(store).actions(actions).unwrap();
    tokio::spawn(there.worker().run());
    assert_eq!(here.tools().count(), 1);

    let mut action = submit(&here, refund(900)).await;
    let state = action.wait_while_running(HOUR).await.unwrap();
    assert_eq!(state, ActionState::Waiting);
    assert_eq!(action.wait(MINUTE).await.unwrap(), ActionState::Waiting);

    let mut elsewhere = there.action(action.id()).await.unwrap();
    answer(&mut elsewhere, json!({"approved": true})).await;
    assert_eq!(action.wait(HOUR).await.unwrap(), ActionState::Done);
    assert_eq!(action.data(), &json!({"paid": 900}));
    assert_eq!(amounts(&bank), [900, 30]);
}
