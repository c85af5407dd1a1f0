//! A rejection sticks to its business key.

use onceward::action::{Action, ActionState, Submission};
use onceward::testing::FakeBank;
use onceward::{
    Approval, Catalog, EffectStep, Graph, Recovery, State, Store, ThreadId, TurnOptions,
};
use serde_json::json;

use super::{approve, finance_from, refund, refunds};
use crate::actions::{answer, offering, submit, unattended};
use crate::desk::{AnyInput, HOUR, MINUTE, Pay, amounts, order, staff};

fn desk(bank: &FakeBank) -> Catalog {
    offering(refunds(bank).approval(finance_from(5000).expires(HOUR)))
}

async fn reject(action: &mut Action) {
    let state = answer(action, json!({"approved": false, "reason": "fraud"})).await;
    assert_eq!(state, ActionState::Rejected);
}

#[tokio::test]
async fn a_smaller_amount_does_not_slip_under_the_gate() {
    let bank = FakeBank::new();
    let catalog = desk(&bank);
    reject(&mut refund(&catalog, "1043", 6000).await).await;

    let mut smaller = refund(&catalog, "1043", 4999).await;
    let card = &smaller.requests()[0];
    let rejection = card.rejection.as_ref().unwrap();
    assert_eq!(card.role.as_deref(), Some("finance"));
    assert_eq!(rejection.user, "staff-1");
    assert_eq!(rejection.reason.as_deref(), Some("fraud"));
    assert!(!smaller.text().contains("fraud"));

    refund(&catalog, "another order", 10).await;
    assert_eq!(approve(&mut smaller).await, ActionState::Done);
    assert_eq!(amounts(&bank), [10, 4999]);
}

#[tokio::test(start_paused = true)]
async fn an_equal_card_closes_and_another_is_asked_anew_with_the_rejection() {
    let bank = FakeBank::new();
    let catalog = desk(&bank);
    let elsewhere = Submission::new("refund", order("1043", 6000)).scope("another chat");
    let mut equal = submit(&catalog, elsewhere).await;
    let mut other = refund(&catalog, "1043", 7000).await;
    reject(&mut refund(&catalog, "1043", 6000).await).await;

    equal.refresh().await.unwrap();
    assert!(equal.requests().is_empty());
    let state = unattended(&catalog, &mut equal, MINUTE).await;
    assert_eq!(state, ActionState::Rejected);
    other.refresh().await.unwrap();
    assert!(other.requests()[0].rejection.is_some());
    assert_eq!(bank.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_waits_out_a_hold_yields_to_a_later_rejection() {
    let bank = FakeBank::new();
    let catalog = desk(&bank);
    let elsewhere = Submission::new("refund", order("1043", 6000)).scope("another chat");
    let mut approved = submit(&catalog, elsewhere).await;
    catalog.hold().await.unwrap();
    approve(&mut approved).await;
    reject(&mut refund(&catalog, "1043", 6000).await).await;

    catalog.unhold().await.unwrap();
    let state = unattended(&catalog, &mut approved, MINUTE).await;
    assert_eq!((state, bank.requests()), (ActionState::Rejected, 0));
}

#[tokio::test]
async fn it_outlives_erasure_and_the_gate_itself_but_its_reason_does_not() {
    let bank = FakeBank::new();
    let catalog = desk(&bank);
    let mut first = refund(&catalog, "1043", 6000).await;
    reject(&mut first).await;
    catalog.delete(first.thread().id()).await.unwrap();

    let ungated = onceward::action::Actions::new().tool(refunds(&bank));
    let deploy = Catalog::new(catalog.store().clone()).actions(ungated);
    let later = refund(&deploy.unwrap(), "1043", 1).await;
    let card = &later.requests()[0];
    assert_eq!(card.role.as_deref(), Some("finance"));
    assert_eq!(card.rejection.as_ref().unwrap().reason, None);
}

#[tokio::test(start_paused = true)]
async fn an_expiry_does_not_stick_and_neither_does_an_action_with_no_business_key() {
    let bank = FakeBank::new();
    let catalog = desk(&bank);
    let mut expiring = refund(&catalog, "1043", 6000).await;
    let state = unattended(&catalog, &mut expiring, HOUR + MINUTE).await;
    assert_eq!(state, ActionState::Expired);
    refund(&catalog, "1043", 1).await;

    let keyless = Pay {
        key: |intent, _| intent,
        ..Pay::new(&bank, Recovery::ask)
    };
    let catalog = offering(keyless.tool().approval(finance_from(5000)));
    reject(&mut refund(&catalog, "1043", 6000).await).await;
    refund(&catalog, "1043", 2).await;
    assert_eq!(amounts(&bank), [1, 2]);
}

#[tokio::test]
async fn an_owner_cannot_overrule_staff() {
    let bank = FakeBank::new();
    let gate = Approval::choose(|action, _| match action.args["cents"].as_u64() {
        Some(5000..) => Ok(Some(Approval::by("finance"))),
        _ => Ok(Some(Approval::by_owner())),
    });
    let catalog = offering(refunds(&bank).approval(gate));
    reject(&mut refund(&catalog, "1043", 6000).await).await;
    let mut smaller = refund(&catalog, "1043", 4999).await;
    assert_eq!(smaller.requests()[0].role.as_deref(), Some("finance"));
    assert_eq!(approve(&mut smaller).await, ActionState::Done);
}

#[tokio::test]
async fn an_edit_to_another_rejected_key_is_asked_anew_with_that_rejection() {
    let bank = FakeBank::new();
    let catalog = offering(refunds(&bank).approval(finance_from(0).editable(["order"])));
    for id in ["a", "b"] {
        reject(&mut refund(&catalog, id, 6000).await).await;
    }
    let mut action = refund(&catalog, "a", 100).await;
    let edit = json!({"approved": true, "args": {"order": "b"}});
    assert_eq!(answer(&mut action, edit).await, ActionState::Waiting);
    assert!(action.requests()[0].rejection.is_some());
    assert_eq!(bank.requests(), 0);
}

#[tokio::test]
async fn a_key_may_start_with_the_id_of_its_thread() {
    let bank = FakeBank::new();
    let id = ThreadId::named("default", "local", "chat");
    let pay = Pay {
        key: |intent, _| {
            intent.key(format!(
                "{}/1043",
                ThreadId::named("default", "local", "chat")
            ))
        },
        ..Pay::new(&bank, Recovery::ask)
    };
    let step = EffectStep::new(pay).approval(finance_from(5000));
    let graph = AnyInput(Graph::starting_at("pay").node("pay", step));
    let catalog = Catalog::new(Store::memory()).agent("desk", graph);
    let named = TurnOptions::new().thread_name("chat");
    let started = catalog.start_with("desk", order("1043", 6000), named);
    let mut thread = started.await.unwrap();
    assert_eq!(thread.id(), id);
    let (card, no) = (thread.requests()[0].id(), json!({"approved": false}));
    thread.answer_as(&staff("staff-1"), card, no).await.unwrap();
    assert_eq!(
        thread.send(order("1043", 4999)).await.unwrap(),
        State::Waiting
    );
}
