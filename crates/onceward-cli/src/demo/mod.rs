//! `onceward demo`: a billing agent, a sandbox bank and the console, all in memory.

mod bank;
mod model;
mod outside;
mod page;
mod reading;
mod shop;

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::time::Duration;

use onceward::{Catalog, Store, User};
use onceward_server::{Auth, Server};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::bank::{Bank, Transfer};
use self::model::StandIn;
use crate::stdout::announce;
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 8000;
/// Long enough to read the evidence, and short enough to wait for.
const DELAY: Duration = Duration::from_secs(35);

/// What customers have written, and who has approved it so far.
const MESSAGES: [(&str, &str, Option<&str>); 6] = [
    (
        "customer-1",
        "The apron is too small. Please refund order 1041.",
        Some("finance-1"),
    ),
    (
        "customer-2",
        "My teapot arrived with a cracked lid. Could you refund order 1042?",
        None,
    ),
    (
        "customer-3",
        "The lamp from order 1043 has a scratch on its base. I would keep it for a refund of $25.",
        None,
    ),
    (
        "customer-4",
        "The machine in order 1044 leaks, and I have sent it back. I would like my money back.",
        Some("finance-1"),
    ),
    (
        "customer-5",
        "My card works again. Please charge it for order 1045.",
        None,
    ),
    (
        "customer-6",
        "The crank of my grinder came loose (order 1046). Can you repair it?",
        None,
    ),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The port on 127.0.0.1; 0 picks a free one [default: 8000, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) async fn run(args: Args) -> Result {
    let listener = listen(args.port).await?;
    let (webhook, arrivals) = unbounded_channel();
    let bank = Bank::new(DELAY, webhook);
    let agent = |pace| shop::agent(&bank, StandIn(pace)).map_err(Error::failed);
    let catalog = Catalog::new(Store::memory())
        .agent("billing", agent(Duration::ZERO)?)
        .actions(outside::actions(&bank).map_err(Error::failed)?)
        .map_err(Error::failed)?;
    for (customer, message, approver) in MESSAGES {
        let mut thread = catalog
            .by(User::new(customer))
            .start("billing", message)
            .await?;
        if let (Some(approver), Some(request)) = (approver, thread.requests().first()) {
            thread
                .answer_as(
                    &User::new(approver).role("finance"),
                    request.id(),
                    json!({"approved": true}),
                )
                .await?;
        }
    }
    let from_outside = catalog.by(User::new(outside::AGENT));
    for submission in outside::submissions() {
        from_outside.submit(submission).await?;
    }
    let catalog = catalog.agent("billing", agent(Duration::from_millis(30))?);
    tokio::spawn(report_late_payments(catalog.clone(), arrivals));
    announce(format!("The demo is at http://{}", listener.local_addr()?));
    announce(
        "Approve a refund. Then make the bank lose a reply or delay a request, and approve another.",
    );
    announce(
        "Order 1049 comes from an outside agent. The exchange is a sequence that gets undone.",
    );
    announce("No money moves and nothing is saved. Ctrl-C stops it.");
    let stop = crate::signals::stop_signal()?;
    Server::new(catalog)
        .auth(Auth::dev())
        .sandbox(bank)
        .serve(listener, stop)
        .await
        .map_err(Error::failed)
}

async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let wanted = port.unwrap_or(DEFAULT_PORT);
    match bind(wanted).await {
        Err(error) if port.is_none() && error.kind() == ErrorKind::AddrInUse => Ok(bind(0).await?),
        bound => bound.map_err(|error| {
            Error::failed(format!(
                "cannot listen on port {wanted}: {error}; choose another with --port"
            ))
        }),
    }
}

/// The bank's webhook. It settles a delayed payment that is in doubt, and raises an alarm if a person
/// has called it failed.
async fn report_late_payments(catalog: Catalog, mut arrivals: UnboundedReceiver<Transfer>) {
    let catalog = catalog.running(onceward::Run::Background);
    while let Some(transfer) = arrivals.recv().await {
        let Ok(mut thread) = catalog.thread(transfer.thread).await else {
            continue;
        };
        for effect in thread.effects() {
            if effect.intent().idempotency_key() == transfer.reference
                && let Err(error) = thread
                    .report_done(effect.id(), json!({"amount_cents": transfer.amount_cents}))
                    .await
            {
                eprintln!("the bank's report was refused: {error}");
            }
        }
    }
}
