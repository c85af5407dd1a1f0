//! The refund desk: a model takes a complaint down, a clerk approves, and the bank pays once.

use std::time::Duration;

use onceward::trace::ModelOutput;
use onceward::{
    Attempt, Context, Effect, EffectError, EffectStep, Found, Graph, Intent, LookUp, Messages,
    Model, ModelStep, Outcome, Recovery, RequestStep, StepError, ToolStep, Trace, tool,
};
use serde::{Deserialize, Serialize};

use super::bank::{Bank, Receipt};

/// The role that approves. It is never the citizen, who owns the thread.
pub(crate) const CLERK: &str = "clerk";
const SYSTEM: &str = "You work at a town's refund desk. Call propose_refund with the order number, \
    the amount and the reason from the citizen's complaint. If the order number or the amount is missing, ask for it.";

pub(crate) fn refund_desk(model: Model, bank: Bank) -> Graph {
    Graph::starting_at("intake")
        .node(
            "intake",
            ModelStep::new(model, Messages::new().system(SYSTEM).tool(propose_refund)),
        )
        .node("propose", ToolStep::new([propose_refund]))
        .node(
            "approve",
            RequestStep::approval::<bool>()
                .by(CLERK)
                .showing(next_claim),
        )
        // The runner pays only what that request showed, and only after a yes.
        .node(
            "refund",
            EffectStep::new(Refund { bank }).approved_at("approve"),
        )
        .node("confirm", confirm)
        .node("decline", decline)
        .route("intake", |trace| {
            if trace.calls_tools() {
                Some("propose")
            } else {
                approve_or_end(trace)
            }
        })
        .route("propose", |trace| {
            if trace.call_failed() {
                Some("intake")
            } else {
                approve_or_end(trace)
            }
        })
        .route("approve", |trace| {
            if trace.answer("approve") == Some(true) {
                "refund"
            } else {
                "decline"
            }
        })
        .edge("refund", "confirm")
        .route("confirm", approve_or_end)
        .route("decline", approve_or_end)
        .max_steps(40)
}

// The model only proposes. This tool changes nothing, so it is safe to run again.

/// Propose a refund, for a clerk to approve.
#[tool(repeatable)]
async fn propose_refund(
    /// The order number: P- and four digits.
    #[schemars(regex(pattern = "^P-[0-9]{4}$"))]
    order: String,
    /// The amount in euros.
    #[schemars(range(min = 0.01, max = 500))]
    amount: f64,
    /// Why the citizen wants the money back.
    #[schemars(length(max = 500))]
    reason: String,
) -> Result<Claim, StepError> {
    // Models copy an amount better than they multiply it. From here on, money is whole cents.
    let cents = (amount * 100.0).round();
    if cents / 100.0 != amount {
        return Err("the amount has more than two decimals".into());
    }
    Ok(Claim {
        transfer: Transfer {
            order,
            amount_cents: cents as u64,
        },
        reason,
    })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Claim {
    #[serde(flatten)]
    pub(crate) transfer: Transfer,
    pub(crate) reason: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Transfer {
    order: String,
    amount_cents: u64,
}

impl std::fmt::Display for Transfer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}.{:02} euros for order {}",
            self.amount_cents / 100,
            self.amount_cents % 100,
            self.order
        )
    }
}

/// One reply may propose several refunds. They are taken one by one, and a repeated one only once.
fn next_claim(trace: &Trace) -> Option<Claim> {
    let mut claims: Vec<Claim> = Vec::new();
    for claim in trace.data::<Claim>("propose") {
        if claims
            .iter()
            .all(|earlier| earlier.transfer != claim.transfer)
        {
            claims.push(claim);
        }
    }
    let replies = trace.of_node("confirm").chain(trace.of_node("decline"));
    claims.into_iter().nth(
        replies
            .filter_map(|event| event.get::<ModelOutput>())
            .count(),
    )
}

fn approve_or_end(trace: &Trace) -> Option<&'static str> {
    next_claim(trace).map(|_| "approve")
}

// The payment cannot be taken back, so it is an effect. Onceward records the intent before it calls
// `perform`. When the reply is lost it calls `look_up`, and does not simply pay again.

struct Refund {
    bank: Bank,
}

impl Effect for Refund {
    type Args = Transfer;
    type Output = Receipt;

    async fn intend(&self, cx: &Context) -> Result<Intent<Transfer>, StepError> {
        let transfer = next_claim(cx.trace()).ok_or("there is no claim")?.transfer;
        // One refund for each order, whichever thread asks.
        let key = format!("refund-{}", transfer.order);
        Ok(Intent::new(transfer).key(key))
    }

    async fn perform(&self, transfer: Transfer, attempt: &Attempt) -> Result<Receipt, EffectError> {
        Ok(self.bank.pay(attempt.key(), transfer.amount_cents)?)
    }

    fn recovery(&self) -> Recovery<Self> {
        // This bank books a payment at once or never. Declare `settle` only if yours gives such a bound.
        Recovery::look_up().settle(Duration::from_secs(5))
    }
}

impl LookUp for Refund {
    async fn look_up(&self, _: Transfer, attempt: &Attempt) -> Result<Found<Receipt>, StepError> {
        Ok(self.bank.find(attempt.key())?.into())
    }
}

// What the citizen reads comes from the recorded outcome, and not from a model.

async fn confirm(cx: Context) -> Result<String, StepError> {
    let transfer = next_claim(cx.trace()).ok_or("there is no claim")?.transfer;
    let order = &transfer.order;
    Ok(
        match cx
            .trace()
            .effect("refund")
            .ok_or("there is no refund")?
            .outcome
        {
            Outcome::Done => format!("We have refunded {transfer}."),
            Outcome::AlreadyDone => {
                format!("We had already refunded {transfer}, so nothing was paid this time.")
            }
            Outcome::Conflict => {
                format!("Order {order} was already refunded with another amount. Nothing was paid.")
            }
            _ => format!("The refund of {transfer} did not go through. Nothing was paid."),
        },
    )
}

async fn decline(cx: Context) -> Result<String, StepError> {
    let transfer = next_claim(cx.trace()).ok_or("there is no claim")?.transfer;
    Ok(format!(
        "The refund of {transfer} was not approved. Nothing was paid."
    ))
}
