//! A proposal may open a card, and starts nothing else.

use onceward::action::ActionState;
use onceward::store::{NoticeKind, ThreadQuery};
use onceward::testing::FakeBank;
use onceward::{Approval, Catalog, Run};
use serde_json::json;

use super::{answer, keyless, offering, refund, submit, unattended};
use crate::desk::{HOUR, MINUTE, amounts};

fn gated_above_5000(bank: &FakeBank) -> Catalog {
    let gate = Approval::by("finance").when(|action| action.args["cents"].as_u64() > Some(5000));
    offering(keyless(bank).tool().approval(gate)).subscriber("host", [NoticeKind::ActionOver])
}

#[tokio::test(start_paused = true)]
async fn a_tool_with_no_gate_records_nothing() {
    let catalog = offering(keyless(&FakeBank::new()).tool());
    assert!(catalog.propose(refund(1)).await.unwrap().is_none());
    let threads = catalog.threads(ThreadQuery::new()).await.unwrap();
    assert!(threads.items.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_tool_with_no_gate_gives_the_action_that_was_submitted() {
    let bank = FakeBank::new();
    let catalog = offering(keyless(&bank).tool());
    let action = submit(&catalog, refund(1)).await;
    let found = catalog.propose(refund(1)).await.unwrap().unwrap();
    assert_eq!(found.id(), action.id());
    assert_eq!(amounts(&bank), [1]);
}

#[tokio::test(start_paused = true)]
async fn what_the_gate_lets_through_starts_only_when_it_is_submitted() {
    let bank = FakeBank::new();
    let catalog = gated_above_5000(&bank);
    for _ in 0..2 {
        assert!(catalog.propose(refund(1)).await.unwrap().is_none());
    }
    assert_eq!(bank.requests(), 0);
    let notices = catalog.take_notices("host", 10, HOUR).await.unwrap();
    assert!(notices.is_empty());

    let action = submit(&catalog, refund(1)).await;
    assert!(!action.is_repeat());
    let again = catalog.propose(refund(1)).await.unwrap().unwrap();
    assert_eq!(again.id(), action.id());
    assert_eq!(again.state(), ActionState::Done);
    assert_eq!(amounts(&bank), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_proposals_card_is_the_actions_one_card() {
    let bank = FakeBank::new();
    let catalog = gated_above_5000(&bank);
    let mut proposed = catalog.propose(refund(5900)).await.unwrap().unwrap();
    assert_eq!(submit(&catalog, refund(5900)).await.id(), proposed.id());
    let state = answer(&mut proposed, json!({"approved": true})).await;
    assert_eq!(state, ActionState::Done);
    assert!(submit(&catalog, refund(5900)).await.is_repeat());
    assert_eq!(amounts(&bank), [5900]);
}

#[tokio::test(start_paused = true)]
async fn a_submission_is_not_lost_behind_a_proposal_that_has_yet_to_run() {
    let bank = FakeBank::new();
    let catalog = gated_above_5000(&bank).running(Run::Queue);
    catalog.propose(refund(1)).await.unwrap();
    let mut action = submit(&catalog, refund(1)).await;
    let state = unattended(&catalog, &mut action, MINUTE).await;
    assert_eq!(state, ActionState::Done);
    assert_eq!(amounts(&bank), [1]);
}
