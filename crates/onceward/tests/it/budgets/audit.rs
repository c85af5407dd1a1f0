//! The values that a receipt keeps.

use onceward::store::{EffectQuery, EffectRow};
use onceward::testing::{FakeBank, Fault};
use onceward::{Approval, Catalog, User};
use serde_json::{Value, json};

use super::{approve, refund, refunds};
use crate::actions::offering;

fn audited(bank: &FakeBank) -> Catalog {
    let tool = refunds(bank)
        .approval(Approval::by("finance"))
        .audit("order", "args.order")
        .audit("paid", "result.paid")
        .audit("absent", "facts.nothing");
    offering(tool)
}

async fn found(catalog: &Catalog, query: EffectQuery) -> Vec<EffectRow> {
    catalog.effects(query).await.unwrap().items
}

#[tokio::test]
async fn a_receipt_keeps_its_values_and_can_be_found_by_them() {
    let catalog = audited(&FakeBank::new());
    let mut action = refund(&catalog.by(User::new("customer-1")), "1043", 500).await;
    approve(&mut action).await;
    catalog.delete(action.thread().id()).await.unwrap();

    let of = |value| EffectQuery::new().audit(value);
    let receipt = found(&catalog, of("1043")).await.remove(0);
    assert_eq!(receipt.key, None);
    assert_eq!(receipt.owner.as_deref(), Some("customer-1"));
    assert_eq!(receipt.approvers, ["staff-1"]);
    assert_eq!(
        Value::from(receipt.audit),
        json!({"order": "1043", "paid": 500})
    );
    assert_eq!(found(&catalog, of("500").audit_name("paid")).await.len(), 1);
    assert!(
        found(&catalog, of("500").audit_name("order"))
            .await
            .is_empty()
    );
    assert!(found(&catalog, of("104")).await.is_empty());
}

#[tokio::test]
async fn a_report_gives_the_values_that_a_lost_reply_did_not() {
    let bank = FakeBank::new();
    let catalog = audited(&bank);
    bank.fail_next(Fault::LoseReply);
    let mut action = refund(&catalog, "1043", 500).await;
    approve(&mut action).await;
    let mut thread = action.thread().clone();
    assert_eq!(thread.effects()[0].audit().len(), 1);

    let effect = thread.effects()[0].id();
    thread
        .report_done(effect, json!({"paid": 500}))
        .await
        .unwrap();
    assert_eq!(
        found(&catalog, EffectQuery::new().audit("500")).await.len(),
        1
    );
}
