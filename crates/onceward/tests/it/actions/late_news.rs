//! A try that was called failed turns out to be done, while a later one is under way.

use onceward::action::{Action, ActionState};
use onceward::testing::{FakeBank, Fault};
use onceward::{Approval, Catalog};
use serde_json::json;

use super::{answer, keyless, offering, refund, submit, unattended};
use crate::desk::{HOUR, MINUTE, amounts};

/// An approved refund that the bank has paid, and that a person has called failed.
async fn wrongly_failed(bank: &FakeBank) -> (Catalog, Action) {
    let gate = Approval::by("finance").editable(["cents"]);
    let catalog = offering(keyless(bank).tool().approval(gate));
    bank.fail_next(Fault::LoseReply);
    let mut action = submit(&catalog, refund(500)).await;
    answer(&mut action, json!({"approved": true})).await;
    unattended(&catalog, &mut action, MINUTE).await;
    let state = answer(&mut action, json!({"outcome": "failed"})).await;
    assert_eq!(state, ActionState::Failed);
    (catalog, action)
}

async fn report_first_done(action: &Action) {
    let mut thread = action.thread().clone();
    let first = thread.effects()[0].id();
    thread.report_done(first, ()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_edited_retry_that_was_turned_away_is_not_sent_again() {
    let bank = FakeBank::new();
    let (catalog, mut action) = wrongly_failed(&bank).await;
    action.retry().await.unwrap();
    bank.fail_next(Fault::Busy);
    answer(
        &mut action,
        json!({"approved": true, "args": {"cents": 300}}),
    )
    .await;

    report_first_done(&action).await;
    assert_eq!(
        unattended(&catalog, &mut action, MINUTE).await,
        ActionState::Done
    );
    assert_eq!(amounts(&bank), [500]);
}

#[tokio::test(start_paused = true)]
async fn an_equal_action_after_the_window_is_neither_sent_nor_retried() {
    let bank = FakeBank::new();
    let (catalog, first) = wrongly_failed(&bank).await;
    tokio::time::sleep(25 * HOUR).await;
    let mut second = submit(&catalog, refund(500)).await;
    assert_ne!(second.id(), first.id());

    report_first_done(&first).await;
    assert!(
        answer(&mut second, json!({"approved": true}))
            .await
            .is_over()
    );
    assert!(
        second
            .text()
            .contains("an equal action was reported as done"),
        "{}",
        second.text()
    );
    assert!(!second.can_retry());
    assert_eq!(amounts(&bank), [500]);
}

#[tokio::test]
async fn a_repeat_of_a_done_action_says_that_nothing_was_sent() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    assert_eq!(submit(&catalog, refund(500)).await.text(), "Done.");
    let repeat = submit(&catalog, refund(500)).await;
    assert!(repeat.text().ends_with("nothing was sent again."));
}
