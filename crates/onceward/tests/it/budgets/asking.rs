//! Budgets at a gate, and approvals that grow old.

use onceward::action::{ActionState, Submission};
use onceward::budget::Over;
use onceward::testing::FakeBank;
use onceward::{Approval, Catalog};
use serde_json::json;

use super::{approve, cents_up_to, finance_from, refund, refunds, used};
use crate::actions::{answer, offering, unattended};
use crate::desk::{HOUR, MINUTE, amounts, order};

/// Finance decides from 5,000 cents, and once 10,000 are spent.
fn asking_past_the_limit(bank: &FakeBank) -> Catalog {
    let budget = cents_up_to(10_000).over(Over::Ask);
    offering(refunds(bank).approval(finance_from(5000)).budget(budget))
}

#[tokio::test]
async fn nobody_is_asked_about_what_a_budget_refuses() {
    let bank = FakeBank::new();
    let tool = refunds(&bank).approval(Approval::by("finance"));
    let action = refund(&offering(tool.budget(cents_up_to(100))), "a", 101).await;
    assert_eq!(action.state(), ActionState::Refused);
    assert!(
        action
            .thread()
            .trace()
            .latest::<onceward::trace::Request>()
            .is_none()
    );
}

#[tokio::test]
async fn a_card_reserves_nothing_and_an_edit_is_what_counts() {
    let bank = FakeBank::new();
    let gate = Approval::by("finance").editable(["cents"]);
    let catalog = offering(refunds(&bank).approval(gate).budget(cents_up_to(1000)));
    let mut first = refund(&catalog, "a", 700).await;
    let mut second = refund(&catalog, "b", 700).await;
    let mut third = refund(&catalog, "c", 100).await;
    let shown = second.requests()[0].budgets[0].clone();
    assert_eq!((shown.used, shown.after()), (0, 700));

    let less = json!({"approved": true, "args": {"cents": 400}});
    assert_eq!(answer(&mut first, less).await, ActionState::Done);
    assert_eq!(approve(&mut second).await, ActionState::Refused);
    let more = json!({"approved": true, "args": {"cents": 601}});
    assert_eq!(answer(&mut third, more).await, ActionState::Refused);
    assert_eq!(amounts(&bank), [400]);
}

#[tokio::test]
async fn small_actions_need_a_person_once_their_sum_passes_the_limit() {
    let bank = FakeBank::new();
    let catalog = asking_past_the_limit(&bank);
    refund(&catalog, "a", 4999).await;
    refund(&catalog, "b", 4999).await;
    let proposed = catalog.propose(Submission::new("refund", order("c", 4999)));
    let mut third = proposed.await.unwrap().expect("it needs a person");
    let card = &third.requests()[0];
    assert_eq!(card.role.as_deref(), Some("finance"));
    assert!(card.budgets[0].is_over());

    assert_eq!(approve(&mut third).await, ActionState::Done);
    assert_eq!(used(&catalog, "total").await, [14_997]);
    assert_eq!(refund(&catalog, "d", 1).await.state(), ActionState::Waiting);
}

#[tokio::test]
async fn an_approval_passes_only_a_limit_that_its_card_showed_as_passed() {
    let bank = FakeBank::new();
    let catalog = asking_past_the_limit(&bank);
    let mut first = refund(&catalog, "a", 6000).await;
    let mut second = refund(&catalog, "b", 6000).await;
    approve(&mut first).await;
    assert_eq!(approve(&mut second).await, ActionState::Waiting);
    assert_eq!(second.requests()[0].budgets[0].after(), 12_000);
    assert_eq!(approve(&mut second).await, ActionState::Done);
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_a_hold_outlasts_is_asked_again() {
    for (held_for, state) in [
        (50 * MINUTE, ActionState::Done),
        (70 * MINUTE, ActionState::Waiting),
    ] {
        let bank = FakeBank::new();
        let catalog = offering(refunds(&bank).approval(Approval::by("finance").valid_for(HOUR)));
        let mut action = refund(&catalog, "a", 500).await;
        // The time before the answer does not count.
        tokio::time::sleep(2 * HOUR).await;
        catalog.hold().await.unwrap();
        approve(&mut action).await;
        tokio::time::sleep(held_for).await;
        catalog.unhold().await.unwrap();
        assert_eq!(unattended(&catalog, &mut action, MINUTE).await, state);
        if state == ActionState::Waiting {
            assert!(action.requests()[0].lapsed);
            assert_eq!(bank.requests(), 0);
            approve(&mut action).await;
        }
        assert_eq!(amounts(&bank), [500]);
    }
}
