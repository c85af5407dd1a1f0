//! What an agent that runs elsewhere may ask of the shop: a refund, and an exchange that has to be undone.

use std::sync::Arc;

use onceward::action::{Actions, Submission};
use onceward::json::{Invalid, Schema};
use onceward::{
    Approval, Attempt, Context, Effect, EffectError, Intent, Sequence, StepError, Tool,
};
use serde_json::{Value, json};

use super::bank::{Bank, Direction};
use super::shop::{Payment, gated, paying};

pub(super) const AGENT: &str = "support-bot";

pub(super) fn actions(bank: &Arc<Bank>) -> Result<Actions, Invalid> {
    let refund = gated(bank, Direction::Refund)?;
    Ok(Actions::new().tool(refund).tool(exchange(bank)?))
}

/// What that agent has asked for when the demo starts.
pub(super) fn submissions() -> [Submission; 2] {
    let payment = |order, cents| json!({"order_id": order, "amount_cents": cents});
    [
        Submission::new("refund", payment("1049", 2_950)),
        Submission::new("exchange", payment("1052", 800)),
    ]
}

fn exchange(bank: &Arc<Bank>) -> Result<Tool, Invalid> {
    let payment = Schema::of::<Payment>()?;
    let charge_back = paying(bank, Direction::Charge)?;
    let refund =
        paying(bank, Direction::Refund)?.undo(charge_back, |done| Ok(done.action.args.clone()));
    let ship = Tool::effect("ship", "Ship the cheaper item.", payment.clone(), Warehouse);
    let description = "Refund the difference in price, and ship a cheaper item.";
    let steps = Sequence::new("exchange", description, payment);
    let approval =
        Approval::by("finance").message("Exchange for a cheaper item, and refund the difference?");
    Ok(Tool::from(steps.step(refund).step(ship)).approval(approval))
}

/// It has nothing in stock.
struct Warehouse;

impl Effect for Warehouse {
    type Args = Value;
    type Output = ();

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        cx.args().map(Intent::new)
    }

    async fn perform(&self, _: Value, _: &Attempt) -> Result<(), EffectError> {
        Err(EffectError::refused("the item is sold out"))
    }
}
