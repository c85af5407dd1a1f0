//! A citizen asks a town for a refund. The bank pays and loses the connection, and is not asked to pay
//! again. Read `agent.rs` first: this file only runs it at a terminal.
//!
//! ```sh
//! cargo run --example refund_desk -- --yes
//! ```

mod agent;
mod bank;
#[path = "../common/mod.rs"]
mod common;
mod sandbox;
mod stand_in;

use std::process::ExitCode;
use std::time::Duration;

use onceward::store::ThreadQuery;
use onceward::trace::ModelOutput;
use onceward::{Catalog, State, Thread, User};

use agent::{CLERK, Claim};
use bank::Bank;
use common::{Arguments, Result, ask, confirm, say};
use sandbox::Sandbox;

const COMPLAINT: &str =
    "I was charged twice for my parking permit, order P-2041. Please refund 120 euros.";
const USAGE: &str = "usage: refund_desk [FLAGS] [COMPLAINT]
  --yes    approve without asking
  --no     decline without asking
  --crash  kill the process after the bank has paid; the next run finishes the thread
  --keep   keep the store and the books for the next run, which then cannot refund that order again";

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<()> {
    let arguments = Arguments::read(USAGE)?;
    let model = common::model(stand_in::StandIn)?;
    let sandbox = Sandbox::open()?;
    let bank = Bank {
        books: sandbox.books(),
        crash: arguments.has("--crash"),
    };

    let catalog = Catalog::open(&sandbox.store_url())
        .await?
        .lease(Duration::from_secs(2)) // how long a dead process keeps its thread
        .agent("refund_desk", agent::refund_desk(model, bank.clone()));

    let mut thread = match unfinished(&catalog).await? {
        Some(thread) => {
            say(
                "The last run left a thread unfinished. This run finishes it, and takes no new complaint.",
            );
            thread
        }
        None => {
            let complaint = arguments.text.as_deref().unwrap_or(COMPLAINT);
            say(&format!("Citizen: {complaint}"));
            catalog.start("refund_desk", complaint).await?
        }
    };
    let served = serve(&mut thread, arguments.answer).await;

    println!("\n{}\npayments: {}", thread.trace(), bank.payments()?.len());
    if !arguments.has("--keep") {
        sandbox.discard()?;
    }
    served
}

/// Does what the thread needs next, until it needs nothing. In a service, a worker does the resuming.
async fn serve(thread: &mut Thread, ahead: Option<bool>) -> Result<()> {
    loop {
        match thread.state() {
            State::Waiting => {
                let request = thread.requests().remove(0);
                let Claim { transfer, reason } = serde_json::from_value(request.value.clone())?;
                let approved = confirm(
                    &format!("Clerk: refund {transfer}? Reason: {reason:?}"),
                    ahead,
                )?;
                let clerk = User::new("clerk-1").role(CLERK);
                let state = thread.answer_as(&clerk, request.id(), approved).await?;
                say(&format!("After the answer: {state}"));
            }
            State::Finished => {
                let replies = thread
                    .trace()
                    .this_turn()
                    .filter_map(|event| event.get::<ModelOutput>());
                replies
                    .filter(|reply| !reply.text.is_empty())
                    .for_each(|reply| say(&format!("Desk: {}", reply.text)));
                if thread.trace().of_node("approve").next().is_some() {
                    return Ok(());
                }
                // The model asked a question, and the answer is the next turn.
                let Some(answer) = ask("Citizen:")? else {
                    return Ok(());
                };
                thread.send(answer).await?;
            }
            State::Failed
                if thread
                    .effects()
                    .iter()
                    .all(|effect| effect.result().is_some()) =>
            {
                let cause = thread
                    .failure()
                    .map(|failure| failure.message.clone())
                    .unwrap_or_default();
                thread.cancel().await?;
                return Err(cause.into());
            }
            _ => {
                thread
                    .failure()
                    .iter()
                    .for_each(|failure| say(&format!("In doubt: {}", failure.message)));
                tokio::time::sleep(Duration::from_millis(500)).await;
                let state = thread.resume().await?;
                say(&format!("After resume: {state}"));
            }
        }
    }
}

async fn unfinished(catalog: &Catalog) -> Result<Option<Thread>> {
    for state in [
        State::Running,
        State::Failed,
        State::Sleeping,
        State::Waiting,
    ] {
        if let Some(row) = catalog
            .threads(ThreadQuery::new().state(state))
            .await?
            .items
            .first()
        {
            return Ok(Some(catalog.thread(row.id).await?));
        }
    }
    Ok(None)
}
