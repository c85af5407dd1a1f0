//! A stand-in for a language model: a few rules over the conversation, with no network.

use std::time::Duration;

use onceward::model::{CallResult, Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::{ModelOutput, Usage};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::bank::Receipt;
use super::reading::{Amount, Reading, Wish, read};
use super::shop::{Order, Quote, Ready, Status, money};

const HELP: &str = "I am a stand-in for a model, and know only a few things. I can list the orders, look one up, \
    refund it in full or in part, charge it, or get a quote for its repair. Try: refund $20 of order 1047.";

/// It takes this long over each word.
pub(super) struct StandIn(pub(super) Duration);

impl Provider for StandIn {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let mut output = reply(request);
        for word in output.text.split_inclusive(' ') {
            tokio::time::sleep(self.0).await;
            deltas.text(word);
        }
        // One token for each word.
        let words = |text: &str| text.split_whitespace().count() as u64;
        let read = words(&request.system)
            + request
                .user_messages()
                .map(|user| words(&user.text))
                .sum::<u64>();
        output.usage = Usage::new(read, words(&output.text) + output.calls.len() as u64);
        Ok(output)
    }
}

/// The newest message. The one before it supplies an order that it leaves out, or the wish that
/// still lacked one.
fn understand(request: &ModelRequest) -> Reading {
    let mut readings = request
        .user_messages()
        .rev()
        .map(|message| read(&message.text));
    let (newest, earlier) = (
        readings.next().unwrap_or_default(),
        readings.next().unwrap_or_default(),
    );
    match (newest.wish, newest.orders.is_empty()) {
        (Some(_), true) => Reading {
            orders: earlier.orders,
            ..newest
        },
        (None, false) if earlier.orders.is_empty() => Reading {
            wish: earlier.wish,
            amount: newest.amount.or(earlier.amount),
            ..newest
        },
        _ => newest,
    }
}

fn reply(request: &ModelRequest) -> ModelOutput {
    let reading = understand(request);
    if !request.last_results().is_empty() {
        let mut output = ModelOutput::default();
        let sentences: Vec<_> = request
            .last_results()
            .iter()
            .filter_map(|result| go_on(&reading, result, &mut output))
            .collect();
        output.text = sentences.join("\n");
        return output;
    }
    match reading.wish {
        Some(Wish::List) => ModelOutput::call("list_orders", json!({})),
        _ if reading.amount == Some(Amount::Unclear) => {
            ModelOutput::text("I could not read that amount. Write it as $12.50.")
        }
        None if reading.orders.is_empty() => ModelOutput::text(HELP),
        _ if reading.orders.is_empty() => {
            ModelOutput::text("Which order is it? Give me its number, such as 1047.")
        }
        _ => reading
            .orders
            .iter()
            .fold(ModelOutput::default(), |output, order_id| {
                output.and_call("lookup_order", json!({"order_id": order_id}))
            }),
    }
}

/// What to say of one result. It may add a call to `output` too.
fn go_on(reading: &Reading, result: &CallResult, output: &mut ModelOutput) -> Option<String> {
    let text = &result.text;
    if result.is_error {
        return Some(format!("I am sorry, that did not go through. {text}"));
    }
    Some(match result.tool.as_str() {
        "list_orders" => serde_json::from_str::<Vec<_>>(text)
            .ok()?
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join("\n"),
        "lookup_order" => {
            let order: Order = data(text)?;
            let amount_cents = match reading.amount {
                Some(Amount::Cents(cents)) => cents,
                Some(Amount::Percent(percent)) => order.total_cents.saturating_mul(percent) / 100,
                _ => order.total_cents,
            };
            let payment = json!({"order_id": order.order_id, "amount_cents": amount_cents});
            let (tool, args, plan) = match reading.wish {
                Some(Wish::Refund) => (
                    "refund",
                    payment,
                    format!("I will ask to refund {}.", money(amount_cents)),
                ),
                Some(Wish::Charge) => (
                    "charge_card",
                    payment,
                    format!("I will ask to charge {}.", money(amount_cents)),
                ),
                Some(Wish::Repair) => (
                    "quote_repair",
                    json!({"order_id": order.order_id}),
                    "I will ask the workshop.".to_owned(),
                ),
                _ => return Some(describe(&order)),
            };
            *output = std::mem::take(output).and_call(tool, args);
            format!("{} {plan}", describe(&order))
        }
        "quote_repair" => {
            data(text).map_or("The workshop gave no quote.".to_owned(), |quote: Quote| {
                let ready = if matches!(quote.ready, Ready::ThisWeek) {
                    "this week"
                } else {
                    "next week"
                };
                let note = quote.note.unwrap_or_default();
                format!(
                    "The repair costs {}, and would be ready {ready}. {note}",
                    money(quote.price_cents)
                )
            })
        }
        tool => paid(if tool == "refund" { "refund" } else { "charge" }, text),
    })
}

fn paid(what: &str, text: &str) -> String {
    let receipt = data(text).map_or(String::new(), |receipt: Receipt| {
        format!(
            " The bank booked {} as payment {}.",
            money(receipt.amount_cents),
            receipt.payment
        )
    });
    if text.contains("already done") {
        format!("That {what} was made earlier, so I did not send it again.{receipt}")
    } else if text.contains("approver changed") {
        format!("Finance changed the amount, and the {what} is done.{receipt}")
    } else {
        format!("The {what} is done.{receipt}")
    }
}

/// The object that ends a result, after any notes from the runtime.
fn data<T: DeserializeOwned>(text: &str) -> Option<T> {
    text.match_indices('{')
        .find_map(|(at, _)| serde_json::from_str(&text[at..]).ok())
}

fn describe(order: &Order) -> String {
    let status = match order.status {
        Status::Unpaid => "not paid yet",
        Status::Paid => "paid",
        Status::Refunded => "with a refund on record",
    };
    format!(
        "Order {}: {}, {}, {status}.",
        order.order_id,
        order.item,
        money(order.total_cents)
    )
}
