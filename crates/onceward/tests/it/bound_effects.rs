//! An effect that is approved at an earlier request node.

use onceward::testing::{FakeBank, Fault};
use onceward::trace::RequestKind;
use onceward::{Approval, EffectStep, Graph, Outcome, Recovery, RequestStep, State};
use serde_json::{Value, json};

use crate::desk::{Pay, amounts, catalog, catalog_on, decide, order, outcome, start};

fn bound(bank: &FakeBank) -> EffectStep {
    EffectStep::new(Pay::new(bank, Recovery::ask)).approved_at("ask")
}

/// Its edge leads to the payment whatever the answer was.
fn desk(bank: &FakeBank, role: &str, shown: Value) -> Graph {
    let ask = RequestStep::approval::<bool>()
        .by(role)
        .showing(move |_| shown.clone());
    Graph::starting_at("ask")
        .node("ask", ask)
        .node("pay", bound(bank))
        .edge("ask", "pay")
}

#[tokio::test]
async fn the_answer_decides_whatever_the_router_does() {
    for (answer, expected) in [(true, Outcome::Done), (false, Outcome::Rejected)] {
        let bank = FakeBank::new();
        let shown = json!({"order": "P-1", "cents": 900, "reason": "late"});
        let mut thread = start(&catalog(desk(&bank, "finance", shown)), order("P-1", 900)).await;
        assert_eq!(
            decide(&mut thread, json!(answer)).await.unwrap(),
            State::Finished
        );
        assert_eq!(outcome(&thread), Some(expected));
        assert_eq!(bank.requests(), usize::from(answer));
    }
}

#[tokio::test]
async fn what_the_request_did_not_show_is_asked_anew() {
    for shown in [order("P-1", 90), json!({"order": "P-1"}), Value::Null] {
        let bank = FakeBank::new();
        let mut thread = start(&catalog(desk(&bank, "finance", shown)), order("P-1", 900)).await;
        assert_eq!(
            decide(&mut thread, json!(true)).await.unwrap(),
            State::Waiting
        );
        let request = thread.requests().remove(0);
        assert_eq!(request.kind, RequestKind::Approval);
        assert_eq!(request.role.as_deref(), Some("finance"));
        assert_eq!(request.value["args"], order("P-1", 900));
        assert_eq!(bank.requests(), 0);

        decide(&mut thread, json!({"approved": true}))
            .await
            .unwrap();
        assert_eq!(amounts(&bank), [900]);
    }
}

#[tokio::test]
async fn one_answer_covers_one_payment() {
    let bank = FakeBank::new();
    bank.fail_next(Fault::Decline);
    let graph = desk(&bank, "finance", order("P-1", 900)).edge("pay", "pay");
    let mut thread = start(&catalog(graph), order("P-1", 900)).await;
    assert_eq!(
        decide(&mut thread, json!(true)).await.unwrap(),
        State::Waiting
    );
    assert_eq!(bank.requests(), 1);
}

#[tokio::test]
async fn a_route_past_the_request_asks_all_the_same() {
    let bank = FakeBank::new();
    let graph = Graph::starting_at("pay")
        .node("pay", bound(&bank))
        .node("ask", RequestStep::approval::<bool>().by("finance"))
        .edge("pay", "ask");
    let thread = start(&catalog(graph), order("P-1", 900)).await;
    assert_eq!(thread.requests()[0].kind, RequestKind::Approval);
    assert_eq!(bank.requests(), 0);
}

#[tokio::test]
async fn a_yes_under_a_looser_policy_does_not_count() {
    let bank = FakeBank::new();
    let before = catalog(desk(&bank, "finance", order("P-1", 900)));
    before.hold().await.unwrap();
    let mut thread = start(&before, order("P-1", 900)).await;
    assert_eq!(
        decide(&mut thread, json!(true)).await.unwrap(),
        State::Sleeping
    );

    let after = catalog_on(before.store(), desk(&bank, "legal", order("P-1", 900)));
    after.unhold().await.unwrap();
    let mut thread = after.thread(thread.id()).await.unwrap();
    assert_eq!(thread.resume().await.unwrap(), State::Waiting);
    assert_eq!(thread.requests()[0].role.as_deref(), Some("legal"));
}

#[test]
fn a_bad_binding_names_its_fix() {
    let bank = FakeBank::new();
    let fault = |step| {
        Graph::starting_at("pay")
            .node("pay", step)
            .check()
            .unwrap_err()
            .to_string()
    };
    assert!(fault(bound(&bank)).contains("`ask`, which is no node with a RequestStep"));
    assert!(fault(bound(&bank).approval(Approval::by("finance"))).contains("keep one"));
}
