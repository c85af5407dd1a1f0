//! Both spellings of the billing agent.

#[path = "../../../examples/charge_card/agent.rs"]
mod agent;
#[path = "../../../examples/charge_card/shop.rs"]
mod shop;
#[path = "../../../examples/charge_card/stand_in.rs"]
mod stand_in;

use onceward::testing::ScriptedModel;
use onceward::trace::ModelOutput;
use onceward::{Catalog, Model, State};
use serde_json::json;

use shop::Shop;

async fn both_spellings(model: Model) -> [(Catalog, Shop); 2] {
    let open = async |spelling: fn(_, _) -> _| {
        let shop = Shop::default();
        (
            Catalog::open("memory:")
                .await
                .unwrap()
                .agent("billing", spelling(model.clone(), shop.clone())),
            shop,
        )
    };
    [
        open(agent::with_gate).await,
        open(agent::with_interrupt).await,
    ]
}

#[tokio::test]
async fn the_exact_amount_is_approved_and_charged_once() {
    for (catalog, shop) in both_spellings(Model::new("stand-in", stand_in::StandIn)).await {
        for (approved, charges) in [(false, 0), (true, 1)] {
            let mut thread = catalog.start("billing", "Charge order 1043").await.unwrap();
            let request = thread.requests().remove(0);
            assert_eq!(
                request.value["args"],
                json!({"order_id": "1043", "amount_cents": 5900})
            );
            assert!(
                thread
                    .answer(request.id(), json!({"approved": "yes"}))
                    .await
                    .is_err()
            );
            assert_eq!(
                thread
                    .answer(request.id(), json!({"approved": approved}))
                    .await
                    .unwrap(),
                State::Finished
            );
            assert_eq!(
                (
                    thread.text() == Some("Order 1043 is paid."),
                    shop.charges().await.len()
                ),
                (approved, charges)
            );
        }
        let mut again = catalog.start("billing", "Charge order 1043").await.unwrap();
        for request in again.requests() {
            again
                .answer(request.id(), json!({"approved": true}))
                .await
                .unwrap();
        }
        let cents: Vec<_> = shop
            .charges()
            .await
            .iter()
            .map(|charge| charge.charged_cents)
            .collect();
        assert_eq!((again.state(), cents), (State::Finished, vec![5900]));
    }
}

#[tokio::test]
async fn nobody_is_asked_about_the_models_own_amount_or_an_unknown_order() {
    let calls = ModelOutput::call(
        "charge_card",
        json!({"order_id": "1043", "amount_cents": 59}),
    )
    .and_call("charge_card", json!({"order_id": "1044"}));
    for (catalog, shop) in
        both_spellings(ScriptedModel::new([calls, ModelOutput::text("No.")]).into()).await
    {
        let thread = catalog.start("billing", "Charge order 1043").await.unwrap();
        assert_eq!(
            (thread.state(), shop.charges().await.len()),
            (State::Finished, 0)
        );
    }
}
