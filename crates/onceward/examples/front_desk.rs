//! Triage asks a sub-agent and hands over to billing, whose refund waits for approval while the chat goes on.
//!
//! `cargo run -p onceward --example front_desk`

use onceward::model::{Deltas, Message, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use onceward::{
    Approval, Attempt, Catalog, EffectError, Model, ReactAgent, State, Thread, Tool, User, tool,
};
use serde_json::{Value, json};

/// Refund an order.
#[tool(effect, key = "refund-{order_id}")]
async fn refund(attempt: &Attempt, order_id: String, cents: u64) -> Result<Value, EffectError> {
    println!("  bank: refunded {cents} cents for {order_id}");
    Ok(json!({"id": format!("re_{:.4}", attempt.idempotency_key())}))
}

/// Rules in place of a model, so that the example runs offline.
struct StandIn(fn(&ModelRequest) -> ModelOutput);

impl Provider for StandIn {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        Ok(self.0(request))
    }
}

fn agent(rules: fn(&ModelRequest) -> ModelOutput) -> ReactAgent {
    ReactAgent::new(Model::new("stand-in", StandIn(rules)))
}

fn triage(request: &ModelRequest) -> ModelOutput {
    match request.last_results() {
        [] => ModelOutput::call("research", json!({"input": "What became of order 1043?"})),
        _ => ModelOutput::call("transfer_to_billing", json!({})),
    }
}

fn research(_: &ModelRequest) -> ModelOutput {
    ModelOutput::text("Order 1043, of 4500 cents, was lost in the post.")
}

fn billing(request: &ModelRequest) -> ModelOutput {
    match (request.messages.last(), request.last_results()) {
        // Only the runtime can write such a result.
        (_, [result]) if result.tool == "background_outcome" => {
            ModelOutput::text(format!("There is news. {}", result.text))
        }
        (Some(Message::User(_)), _) => ModelOutput::text("Yes, we are open until six."),
        (_, [result]) if result.tool == "refund" => {
            ModelOutput::text("I have asked for your refund.")
        }
        _ => ModelOutput::call("refund", json!({"order_id": "1043", "cents": 4500})),
    }
}

fn print_reply(thread: &Thread) {
    println!("{}: {}", thread.agent(), thread.text().unwrap_or_default());
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gated = Tool::from(refund).approval(Approval::by("finance"));
    let front = agent(triage)
        .tool(Tool::agent(
            "research",
            "Finds out what happened to an order.",
        ))
        .handoff("billing", "Handles refunds.");
    let catalog = Catalog::open("memory:")
        .await?
        .agent("triage", front)
        .agent("research", agent(research))
        .agent("billing", agent(billing).tool(gated.background()));
    catalog.check_agents()?;
    tokio::spawn(catalog.worker().run());

    println!("customer: My order 1043 never came.");
    let mut chat = catalog.start("triage", "My order 1043 never came.").await?;
    print_reply(&chat);

    println!("customer: Are you open today?");
    chat.send("Are you open today?").await?;
    print_reply(&chat);

    let child = chat.children().into_iter().find(|child| child.background);
    let mut action = catalog
        .thread(child.ok_or("no refund was asked for")?.id)
        .await?;
    action.wait().await?;
    let request = action.requests()[0].id();
    println!("  finance approves");
    let finance = User::new("finance-1").role("finance");
    let turns = chat.trace().turn();
    action
        .answer_as(&finance, request, json!({"approved": true}))
        .await?;

    let mut updates = chat.updates(chat.trace().len());
    while chat.refresh().await? != State::Finished || chat.trace().turn() == turns {
        updates.next().await?;
    }
    print_reply(&chat);
    Ok(())
}
