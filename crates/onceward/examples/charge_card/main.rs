//! A billing agent charges a card, once a person has approved the exact amount. Read `agent.rs` first:
//! this file only runs it at a terminal.
//!
//! ```sh
//! cargo run --example charge_card -- --yes
//! ONCEWARD_MODEL=anthropic:NAME cargo run --example charge_card
//! ```

mod agent;
#[path = "../common/mod.rs"]
mod common;
mod shop;
mod stand_in;

use std::process::ExitCode;

use onceward::Catalog;
use serde_json::json;

use common::{Arguments, Result, confirm, say};
use shop::Shop;

const USAGE: &str = "usage: charge_card [FLAGS] [MESSAGE]
  --yes        approve without asking
  --no         decline without asking
  --interrupt  ask from inside a repeatable tool, and not with a gate";

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<()> {
    let arguments = Arguments::read(USAGE)?;
    let (model, shop) = (common::model(stand_in::StandIn)?, Shop::default());
    let billing = match arguments.has("--interrupt") {
        false => agent::with_gate(model, shop.clone()),
        true => agent::with_interrupt(model, shop.clone()),
    };

    // With "sqlite://billing.db", the answer could come days later, in another process.
    let catalog = Catalog::open("memory:").await?.agent("billing", billing);
    let message = arguments.text.as_deref().unwrap_or("Charge order 1043");
    say(&format!("User: {message}"));
    let mut thread = catalog.start("billing", message).await?;

    while let Some(request) = thread.requests().first() {
        let approved = confirm(
            &format!("{} {}", request.message, request.value["args"]),
            arguments.answer,
        )?;
        let answer = match approved {
            true => json!({"approved": true}),
            false => json!({"approved": false, "reason": "nothing was charged"}), // the model reads this
        };
        thread.answer(request.id(), answer).await?;
    }

    thread
        .text()
        .iter()
        .for_each(|text| say(&format!("Agent: {text}")));
    println!(
        "\n{}\npayments: {}",
        thread.trace(),
        shop.charges().await.len()
    );
    thread
        .failure()
        .map_or(Ok(()), |failure| Err(failure.message.as_str().into()))
}
