//! The shop's orders, and the billing agent's tools.

use std::sync::Arc;
use std::time::Duration;

use onceward::budget::Period;
use onceward::json::{Invalid, Schema};
use onceward::trace::Action;
use onceward::{
    Approval, Attempt, Budget, Context, Effect, EffectError, Found, Intent, LookUp, Model,
    Question, ReactAgent, Recovery, StepError, Tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bank::{Bank, Direction, Receipt, Transfer};
use super::model::StandIn;

/// From this amount on, two people must approve.
const LARGE_CENTS: u64 = 50_000;
/// The refunds that wait at the start nearly use it up.
const DAILY_REFUND_CENTS: u64 = 100_000;

const ORDERS: [(&str, u64, Status); 14] = [
    ("Linen apron", 3_400, Status::Paid),
    ("Ceramic teapot", 4_900, Status::Paid),
    ("Walnut desk lamp", 12_900, Status::Paid),
    ("Espresso machine", 84_000, Status::Paid),
    ("Coffee beans, 3 kg", 7_250, Status::Unpaid),
    ("Hand grinder", 15_900, Status::Paid),
    ("Wool blanket", 9_800, Status::Paid),
    ("Cast iron pan", 6_400, Status::Paid),
    ("Glass carafe", 2_950, Status::Paid),
    ("Oak cutting board", 5_500, Status::Unpaid),
    ("Kitchen scale", 4_200, Status::Paid),
    ("Set of four mugs", 3_800, Status::Paid),
    ("Bread knife", 7_900, Status::Paid),
    ("Tea towels", 1_800, Status::Unpaid),
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Unpaid,
    Paid,
    Refunded,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) order_id: String,
    pub(super) customer: String,
    pub(super) item: String,
    pub(super) total_cents: u64,
    pub(super) status: Status,
}

pub(super) fn orders(bank: &Bank) -> Vec<Order> {
    let order = |(number, (item, total_cents, status)): (u32, (&str, u64, Status))| {
        let order_id = (1040 + number).to_string();
        let status = match bank.latest(&order_id) {
            Some(Direction::Refund) => Status::Refunded,
            Some(Direction::Charge) => Status::Paid,
            None => status,
        };
        Order {
            order_id,
            customer: format!("customer-{number}"),
            item: item.to_owned(),
            total_cents,
            status,
        }
    };
    (1..).zip(ORDERS).map(order).collect()
}

/// A customer sees their own orders, whatever the model asks for. The visitor is staff, and sees all.
fn orders_of(bank: &Bank, cx: &Context) -> impl Iterator<Item = Order> + use<> {
    let owner = cx.turn().owner().to_owned();
    orders(bank)
        .into_iter()
        .filter(move |order| order.customer == owner || !owner.starts_with("customer-"))
}

fn find(bank: &Bank, cx: &Context) -> Result<Order, StepError> {
    let Named { order_id } = cx.args()?;
    let order = orders_of(bank, cx).find(|order| order.order_id == order_id);
    order.ok_or_else(|| StepError::refuse(format!("there is no order {order_id}")))
}

#[derive(Deserialize, JsonSchema)]
struct Named {
    /// The order's number.
    order_id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Payment {
    /// The order's number.
    order_id: String,
    #[schemars(range(min = 1))]
    amount_cents: u64,
}

/// What the workshop answers about a repair.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Quote {
    /// What the customer would pay.
    pub(super) price_cents: u64,
    pub(super) ready: Ready,
    /// The customer reads this.
    pub(super) note: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ready {
    ThisWeek,
    NextWeek,
}

struct Pay(Arc<Bank>, Direction);

impl Effect for Pay {
    type Args = Payment;
    type Output = Receipt;

    async fn intend(&self, cx: &Context) -> Result<Intent<Payment>, StepError> {
        let (payment, order): (Payment, _) = (cx.args()?, find(&self.0, cx)?);
        if payment.amount_cents > order.total_cents {
            return Err(StepError::refuse(format!(
                "the order's total is only {}",
                money(order.total_cents)
            )));
        }
        match (self.1, order.status) {
            (Direction::Refund, Status::Unpaid) => {
                return Err(StepError::refuse("the order was never paid"));
            }
            (Direction::Charge, Status::Paid | Status::Refunded)
                if self.0.latest(&order.order_id).is_none() =>
            {
                return Err(StepError::refuse("the order was paid when it was placed"));
            }
            _ => {}
        }
        let facts = json!({"item": order.item, "customer": order.customer, "order_total_cents": order.total_cents});
        Ok(Intent::new(payment)
            .key(format!(
                "{}-{}",
                self.1.name().to_lowercase(),
                order.order_id
            ))
            .facts(facts))
    }

    async fn perform(&self, payment: Payment, attempt: &Attempt) -> Result<Receipt, EffectError> {
        let Payment {
            order_id,
            amount_cents,
        } = payment;
        let (reference, thread) = (
            attempt.idempotency_key().to_owned(),
            attempt.turn().thread_id(),
        );
        self.0
            .send(Transfer {
                direction: self.1,
                order_id,
                amount_cents,
                reference,
                thread,
            })
            .await
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up()
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(3)
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Payment, attempt: &Attempt) -> Result<Found<Receipt>, StepError> {
        Ok(self.0.look_up(attempt.idempotency_key()).into())
    }
}

fn gate(direction: Direction) -> Approval {
    Approval::choose(move |action: &Action, _| {
        let Payment {
            order_id,
            amount_cents,
        } = action.args()?;
        let approval = Approval::by("finance")
            .message(format!(
                "{} {} for order {order_id}?",
                direction.name(),
                money(amount_cents)
            ))
            .quorum(if amount_cents >= LARGE_CENTS { 2 } else { 1 })
            .editable(["amount_cents"])
            .expires(Duration::from_hours(72));
        Ok(Some(approval))
    })
}

async fn quote_repair(bank: Arc<Bank>, cx: Context) -> Result<Option<Quote>, StepError> {
    let Order { order_id, item, .. } = find(&bank, &cx)?;
    let question = Question::new(format!("What would it cost to repair order {order_id}?"));
    cx.interrupt(
        question
            .value(json!({"order_id": order_id, "item": item}))
            .by("workshop"),
    )
    .await
}

pub(super) fn paying(bank: &Arc<Bank>, direction: Direction) -> Result<Tool, Invalid> {
    let (payment, pay) = (Schema::of::<Payment>()?, Pay(bank.clone(), direction));
    Ok(match direction {
        Direction::Refund => {
            let daily = Budget::new("daily_refund_cents", DAILY_REFUND_CENTS)
                .amount("args.amount_cents")
                .period(Period::Day);
            let description = "Refund an order, in full or in part.";
            Tool::effect("refund", description, payment, pay).budget(daily)
        }
        Direction::Charge => {
            let description = "Charge the saved card for an order.";
            Tool::effect("charge_card", description, payment, pay)
        }
    })
}

pub(super) fn gated(bank: &Arc<Bank>, direction: Direction) -> Result<Tool, Invalid> {
    Ok(paying(bank, direction)?.approval(gate(direction)))
}

pub(super) fn agent(bank: &Arc<Bank>, model: StandIn) -> Result<ReactAgent, Invalid> {
    let named = Schema::of::<Named>()?;
    let [one, all, repairs] = [(); 3].map(|()| bank.clone());
    let lookup_order = move |cx: Context| std::future::ready(find(&one, &cx));
    let list_orders =
        move |cx: Context| std::future::ready(Ok(orders_of(&all, &cx).collect::<Vec<_>>()));
    Ok(ReactAgent::new(Model::new("stand-in", model))
        .system("You handle a shop's billing. Look an order up before you refund or charge it.")
        .tool(Tool::repeatable(
            "lookup_order",
            "Look up an order.",
            named.clone(),
            lookup_order,
        ))
        .tool(Tool::repeatable(
            "list_orders",
            "List orders.",
            Schema::new(json!({"type": "object"}))?,
            list_orders,
        ))
        .tool(Tool::repeatable(
            "quote_repair",
            "Ask the workshop for a quote.",
            named,
            move |cx| quote_repair(repairs.clone(), cx),
        ))
        .tool(gated(bank, Direction::Refund)?)
        .tool(gated(bank, Direction::Charge)?))
}

pub(super) fn money(cents: u64) -> String {
    format!("${}.{:02}", cents / 100, cents % 100)
}
