//! Agents for the tests of the console's pages. Their models do what the user's message says:
//!
//! - `refund 1042 500` asks `finance`, and a mail follows. The order's total is 5,000 cents, and its
//!   budget 4,000.
//! - `later 1042 500` is the same in the background.
//! - `trip 1042 500` is a sequence of a flight and a hotel. The first hotel is declined.
//! - `below …` gives the rest to the agent `shop` as a sub-agent, and `over` hands the chat to `closer`.
//! - `long` is a reply that is cut off, and `mute` an empty one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use onceward::json::Schema;
use onceward::model::ModelRequest;
use onceward::testing::{FakeBank, Fault, Payment, ScriptedModel};
use onceward::trace::ModelOutput;
use onceward::{
    Approval, Attempt, Budget, Catalog, Context, Effect, EffectError, Found, Intent, LookUp, Model,
    ReactAgent, Recovery, Sequence, StepError, Store, Tool,
};
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::Harness;

const ORDER_TOTAL: u64 = 5000;

#[derive(Clone, Default)]
pub(crate) struct Shop {
    pub(crate) bank: FakeBank,
    /// It is added to each refund, so a change makes another action.
    pub(crate) fee: Arc<AtomicU64>,
}

impl Shop {
    pub(crate) async fn serve(&self) -> Harness {
        Harness::serve(self.catalog(Store::memory()), Billing::new(), |server| {
            server
        })
        .await
    }

    pub(crate) fn catalog(&self, store: Store) -> Catalog {
        let model = |name: &str| Model::new(name, ScriptedModel::from_fn(reply));
        let fields = json!({"order_id": {"type": "string"}, "amount_cents": {"type": "integer"}});
        let order = Schema::new(json!({"type": "object", "properties": fields})).unwrap();
        let cents = |name, limit: u64| Budget::new(name, limit).amount("args.amount_cents");
        let refund = |name: &str| {
            let gate = Approval::by("finance").editable(["amount_cents"]);
            Tool::effect(name, "Refund.", order.clone(), self.clone())
                .approval(gate.expires(Duration::from_hours(72)))
                .budget(cents("order", 4000).per("args.order_id"))
                .budget(cents("all", 100_000))
        };
        let ungated = |name, service: Self| Tool::effect(name, "", order.clone(), service);
        let mail = ungated("send_mail", Self::default());
        let hotel = Self::default();
        hotel.bank.fail_next(Fault::Decline);
        let flight = ungated("book_flight", Self::default())
            .undo(ungated("cancel_flight", Self::default()), |done| {
                Ok(done.action.args.clone())
            });
        let trip = Sequence::new("trip", "Book a trip.", order.clone())
            .step(flight)
            .step(ungated("book_hotel", hotel));
        let shop = ReactAgent::new(model("small"))
            .model(model("large"))
            .tool(refund("refund"))
            .tool(Tool::from(trip).approval(Approval::by("finance")))
            .tool(refund("later").background())
            .follow_up("refund", mail, |done| Ok(done.action.args.clone()));
        let front = ReactAgent::new(model("small"))
            .tool(Tool::agent("shop", "Refunds."))
            .handoff("closer", "Ends the chat.");
        Catalog::new(store)
            .agent("shop", shop)
            .agent("front", front)
            .agent(
                "closer",
                ReactAgent::new(ScriptedModel::from_fn(|_| ModelOutput::text("Goodbye."))),
            )
    }
}

fn reply(request: &ModelRequest) -> ModelOutput {
    if let [result, ..] = request.last_results() {
        return ModelOutput::text(format!("The tool said: {}", result.text));
    }
    let text = request.last_user_text();
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [tool @ ("refund" | "later" | "trip"), order, cents] => {
            let cents = cents.parse::<u64>().unwrap();
            ModelOutput::call(tool, json!({"order_id": order, "amount_cents": cents}))
        }
        ["below", ref task @ ..] => ModelOutput::call("shop", json!({"input": task.join(" ")})),
        ["over"] => ModelOutput::call("transfer_to_closer", json!({})),
        ["long"] => {
            let mut output = ModelOutput::text("It all began");
            output.cut_off = true;
            output
        }
        ["mute"] => ModelOutput::text(""),
        _ => ModelOutput::text(format!("I read {} characters.", text.len())),
    }
}

impl Effect for Shop {
    type Args = Value;
    type Output = Payment;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let args: Value = cx.args()?;
        if args["amount_cents"].as_u64() > Some(ORDER_TOTAL) {
            return Err(StepError::refuse("that is more than the order's total"));
        }
        let key = format!("order-{}", args["order_id"].as_str().unwrap_or_default());
        let payload = json!({"fee_cents": self.fee.load(Ordering::SeqCst)});
        Ok(Intent::new(args).key(key).payload(payload))
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Payment, EffectError> {
        let cents = args["amount_cents"].as_u64().unwrap_or(0);
        self.bank.pay(attempt, cents).await
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up()
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(5)
    }
}

impl LookUp for Shop {
    async fn look_up(&self, _: Value, attempt: &Attempt) -> Result<Found<Payment>, StepError> {
        Ok(self.bank.find(attempt).map_or(Found::Absent, Found::Done))
    }
}
