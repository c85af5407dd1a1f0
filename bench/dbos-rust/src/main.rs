//! The refund workload on the `dbos` crate, which runs on PostgreSQL only. It prints one JSON line.
//!
//! The steps are those of `peer_dbos.py`, and the loop is the one that measures Onceward.

#[path = "../../onceward-bench/src/load.rs"]
mod load;
#[path = "../../onceward-bench/src/measure.rs"]
mod measure;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::Parser;
use dbos::{Config, DBOS, WorkflowRef};
use serde_json::{Value, json};

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const COMPLAINT: &str =
    "I paid twice for my parking permit, order P-2041. Please refund the 120 euros.";
const CONFIRMATION: &str = "We refunded 120.00 euros for order P-2041.";
const PATIENCE: Duration = Duration::from_secs(60);

static PAYMENTS: AtomicU64 = AtomicU64::new(0);
static FINISHED: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
struct Options {
    /// `postgres://…`, a database that you can throw away.
    #[arg(long)]
    store: String,
    /// The size of the pool. The crate's default is 10.
    #[arg(long, default_value_t = 10)]
    connections: u32,
    /// How long a notification waits for company. The crate's default is 10.
    #[arg(long, default_value_t = 1)]
    coalesce_ms: u64,
    #[command(flatten)]
    load: load::Load,
}

async fn workflow(_complaint: String) -> dbos::Result<String> {
    let claim = json!({"order": "P-2041", "amount": 120.0, "reason": "The citizen paid twice."});
    let call =
        json!({"role": "assistant", "tool_calls": [{"name": "propose_refund", "args": claim}]});
    step("model", || call.clone()).await?;
    let proposal = step(
        "propose",
        || json!({"role": "tool", "content": "The refund waits for approval."}),
    );
    dbos::set_event("proposal", &proposal.await?).await?;
    let approved: Option<bool> = dbos::recv(None, PATIENCE).await?;
    if approved != Some(true) {
        return Ok("declined".to_owned());
    }
    step("pay", || {
        PAYMENTS.fetch_add(1, Ordering::Relaxed);
        json!("paid")
    })
    .await?;
    step("confirm", || json!(CONFIRMATION)).await?;
    Ok(CONFIRMATION.to_owned())
}

async fn step(name: &str, body: impl Fn() -> Value + Sync) -> dbos::Result<Value> {
    dbos::step(name, || async { Ok(body()) }).await
}

async fn refund(dbos: DBOS, workflow: WorkflowRef<String, String>) -> Result<()> {
    let handle = workflow.start(COMPLAINT.to_owned()).await?;
    dbos.get_event::<Value>(handle.workflow_id(), "proposal", PATIENCE)
        .await?
        .ok_or("no proposal came")?;
    dbos.send(handle.workflow_id(), &true).await?;
    match handle.result().await? {
        answer if answer == CONFIRMATION => FINISHED.fetch_add(1, Ordering::Relaxed),
        answer => return Err(format!("unexpected answer: {answer}").into()),
    };
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let dbos = DBOS::new(Config {
        app_version: Some("1".to_owned()),
        max_connections: options.connections,
        notification_coalesce: Some(Duration::from_millis(options.coalesce_ms)),
        outcome_poll_interval: Some(Duration::from_millis(10)),
        ..Config::new("refunds", options.store)
    });
    let workflow = dbos.register_workflow("refund", workflow)?;
    dbos.launch().await?;
    let clients = dbos.clone();
    let figures = options
        .load
        .measure(move || refund(clients.clone(), workflow.clone()))
        .await?;
    dbos.shutdown().await;
    let (payments, finished) = (
        PAYMENTS.load(Ordering::Relaxed),
        FINISHED.load(Ordering::Relaxed),
    );
    if payments != finished {
        return Err(format!("{finished} threads made {payments} payments").into());
    }
    println!("{figures}");
    Ok(())
}
