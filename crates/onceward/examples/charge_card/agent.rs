//! A billing agent that looks an order up and charges it, once a person has approved the exact amount.

use onceward::{
    Approval, Attempt, Context, EffectError, Intent, Model, Question, ReactAgent, StepError, Tool,
    tool,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::shop::{Charge, Order, Shop};

const SYSTEM: &str = "You are a billing agent. First call lookup_order. \
    Then call charge_card. Then tell the user the result.";

/// Look up an order and its total.
#[tool(repeatable)]
async fn lookup_order(#[bind] shop: &Shop, order_id: &str) -> Result<Order, StepError> {
    shop.order(order_id)
        .ok_or_else(|| StepError::refuse("there is no such order"))
}

fn billing(model: Model, shop: Shop, charge: Tool) -> ReactAgent {
    ReactAgent::new(model)
        .system(SYSTEM)
        .tool(lookup_order.bind(shop))
        .tool(charge)
        .max_steps(20)
}

// The first spelling, and the one to prefer: an effect with a gate. Onceward asks, claims the key across
// all threads, and sends again only while the provider remembers the idempotency key.

pub(crate) fn with_gate(model: Model, shop: Shop) -> ReactAgent {
    let gate = Approval::by_owner().message("Charge this card?");
    billing(model, shop.clone(), charge_card.bind(shop).approval(gate))
}

/// Charge the customer's saved card for an order's total.
#[tool(effect, key = "charge-{order_id}", resend_within = "23h", intend = total)]
async fn charge_card(
    #[bind] shop: &Shop,
    attempt: &Attempt,
    order_id: &str,
    #[from_intend] amount_cents: u64,
) -> Result<Charge, EffectError> {
    // The idempotency key is derived from `key`, and so from the order.
    Ok(shop
        .charge(order_id, amount_cents, attempt.idempotency_key())
        .await?)
}

/// A model can get an amount wrong, so it names only the order.
async fn total(shop: &Shop, _: &Context, order_id: &str) -> Result<Intent<u64>, StepError> {
    Ok(Intent::new(
        lookup_order::call(shop, order_id).await?.total_cents,
    ))
}

// The second spelling: a repeatable tool that asks at its top. It runs again from the top after the answer
// and after a crash, however late. Only the provider's memory of the key keeps that from charging twice.

pub(crate) fn with_interrupt(model: Model, shop: Shop) -> ReactAgent {
    billing(model, shop.clone(), ask_and_charge.bind(shop))
}

#[derive(Deserialize, JsonSchema)]
struct Decision {
    approved: bool,
}

/// Charge the customer's saved card for an order's total.
#[tool(repeatable, name = "charge_card")]
async fn ask_and_charge(
    #[bind] shop: &Shop,
    cx: &Context,
    order_id: &str,
) -> Result<Charge, StepError> {
    let amount_cents = lookup_order::call(shop, order_id).await?.total_cents;
    let shown = json!({"args": {"order_id": order_id, "amount_cents": amount_cents}});
    let decision: Option<Decision> = cx
        .interrupt(Question::new("Charge this card?").value(shown))
        .await?;
    if !decision.is_some_and(|decision| decision.approved) {
        return Err("The charge was declined. Nothing was charged.".into());
    }
    Ok(shop
        .charge(order_id, amount_cents, &format!("charge-{order_id}"))
        .await?)
}
