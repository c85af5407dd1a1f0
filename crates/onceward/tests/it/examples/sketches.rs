//! The shortest safe agent and the shortest safe graph: they must stay this short.

use onceward::testing::{FakeBank, Payment, ScriptedModel};
use onceward::trace::ModelOutput;
use onceward::*;
use serde_json::json;

type Charge = Payment;

/// A client that knows nothing of Onceward.
struct Bank(FakeBank);

impl Bank {
    async fn charge(&self, cents: u64, key: &str) -> std::io::Result<Charge> {
        self.0
            .pay(&Attempt::for_test(key), cents)
            .await
            .map_err(|error| std::io::Error::other(error.to_string()))
    }
}

/// Look up an order's total.
#[tool(repeatable)]
async fn lookup_order(order_id: String) -> Option<u64> {
    (order_id == "1043").then_some(5900)
}

/// Charge the customer's saved card for an order.
#[tool(effect, key = "charge-{order_id}", resend_within = "23h")]
async fn charge_card(
    #[bind] bank: &Bank,
    attempt: &Attempt,
    order_id: String,
    #[schemars(range(min = 1, max = 50_000))] amount_cents: u64,
) -> Result<Charge, EffectError> {
    Ok(bank.charge(amount_cents, attempt.idempotency_key()).await?)
}

#[tokio::test]
async fn the_first_agent() -> Result<(), Error> {
    let call = ModelOutput::call(
        "charge_card",
        json!({"order_id": "1043", "amount_cents": 5900}),
    );
    let (model, books) = (
        ScriptedModel::new([call, ModelOutput::text("Paid.")]),
        FakeBank::new(),
    );
    let bank = Bank(books.clone());

    let billing = ReactAgent::new(model)
        .system("Look up the order, then charge its total.")
        .tool(lookup_order)
        .tool(charge_card.bind(bank).approval(Approval::by("finance")));

    let catalog = Catalog::open("memory:").await?.agent("billing", billing);
    let mut thread = catalog.start("billing", "Charge order 1043").await?;

    let approver = User::new("finance-1").role("finance");
    thread
        .answer_as(
            &approver,
            thread.requests()[0].id(),
            json!({"approved": true}),
        )
        .await?;
    assert_eq!(
        (thread.state(), books.payments().len()),
        (State::Finished, 1)
    );
    Ok(())
}

/// Propose a refund.
#[tool(repeatable)]
async fn propose_refund(amount_cents: u64) -> u64 {
    amount_cents
}

fn proposed_claim(trace: &Trace) -> Option<u64> {
    trace.data("propose").pop()
}

struct Refund {
    bank: FakeBank,
}

impl Effect for Refund {
    type Args = u64;
    type Output = Payment;

    async fn intend(&self, cx: &Context) -> Result<Intent<u64>, StepError> {
        Ok(Intent::new(proposed_claim(cx.trace()).ok_or("no claim")?))
    }

    async fn perform(&self, cents: u64, attempt: &Attempt) -> Result<Payment, EffectError> {
        self.bank.pay(attempt, cents).await
    }
}

#[tokio::test]
async fn the_first_graph() -> Result<(), Error> {
    let model = ScriptedModel::new([ModelOutput::call(
        "propose_refund",
        json!({"amount_cents": 900}),
    )]);
    let (messages, books) = (Messages::new().tool(propose_refund), FakeBank::new());
    let (confirm, decline) = (
        async |_: Context| Ok("Paid."),
        async |_: Context| Ok("Declined."),
    );
    let bank = books.clone();

    let graph = Graph::starting_at("intake")
        .node("intake", ModelStep::new(model, messages))
        .node("propose", ToolStep::new([propose_refund]))
        .node(
            "approve",
            RequestStep::approval::<bool>().showing(proposed_claim),
        )
        .node("refund", EffectStep::new(Refund { bank }))
        .node("confirm", confirm)
        .node("decline", decline)
        .route("approve", |trace| {
            if trace.answer::<bool>("approve") == Some(true) {
                "refund"
            } else {
                "decline"
            }
        })
        .edge("intake", "propose")
        .edge("propose", "approve")
        .edge("refund", "confirm");

    let mut thread = Catalog::open("memory:")
        .await?
        .agent("desk", graph)
        .start("desk", "Refund me")
        .await?;
    thread.answer(thread.requests()[0].id(), true).await?;
    assert_eq!(
        (thread.text(), books.payments()[0].amount_cents),
        (Some("Paid."), 900)
    );
    Ok(())
}
