//! The refund workload over HTTP, with the client and the server in separate processes.

mod client;
mod server;
mod trial;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use self::client::Client;
use crate::load::Load;
use crate::process::Owned;
use crate::refund::{AGENT, CONFIRMATION, claim, complaint, new_order};
use crate::{Result, random_text};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Refund threads a second through the HTTP API, with tokens, against a server in a child process.
    Http {
        /// `sqlite://PATH` or `postgres://…`.
        #[arg(long)]
        store: String,
        #[command(flatten)]
        load: Load,
    },
    /// As `http`, with each refund as an action: submit, approve, pay.
    HttpActions {
        /// `sqlite://PATH` or `postgres://…`.
        #[arg(long)]
        store: String,
        #[command(flatten)]
        load: Load,
    },
    /// The same client against Restate's `object` variant. `bench/peers/restate_load.py` runs this.
    Restate {
        /// The ingress's port on 127.0.0.1.
        #[arg(long)]
        port: u16,
        #[command(flatten)]
        load: Load,
    },
    /// The server of `http`. It runs until its standard input closes.
    #[command(hide = true)]
    HttpServer { store: String },
    /// A server that pays the bank of the safety trials. `bench/peers/peer_onceward.py` runs this.
    Trial(trial::Options),
}

impl Command {
    pub(crate) async fn run(self) -> Result<Value> {
        match self {
            Self::Http { store, load } => onceward(&store, load, refund).await,
            Self::HttpActions { store, load } => onceward(&store, load, action).await,
            Self::Restate { port, load } => {
                let client = Client::new(port);
                load.measure(move || restate_refund(client.clone())).await
            }
            Self::HttpServer { store } => server::run(&store).await,
            Self::Trial(options) => trial::run(options).await,
        }
    }
}

async fn onceward<F>(store: &str, load: Load, refund: fn(Client) -> F) -> Result<Value>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let secret = random_text::<32>();
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command
        .args(["http-server", store])
        .env(server::SECRET, &secret);
    let mut child = Owned(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let mut lines =
        BufReader::new(child.0.stdout.take().ok_or("the server has no output")?).lines();
    let client = Client::new(lines.next().ok_or("the server did not start")??.parse()?);

    let users: Arc<[_]> = server::tokens(&secret)
        .map(|token| client.bearing(&token))
        .collect();
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    let next_user = move || users[counter.fetch_add(1, Ordering::Relaxed) % users.len()].clone();
    let figures = load.measure(move || refund(next_user())).await?;

    drop(child.0.stdin.take());
    let report: Value = serde_json::from_str(&lines.next().ok_or("the server gave no report")??)?;
    let started = started.load(Ordering::Relaxed);
    if report["orders"] != started || report["payments"] != started {
        return Err(format!("{started} threads finished, and the server reports {report}").into());
    }
    Ok(figures)
}

async fn refund(client: Client) -> Result<()> {
    let input = json!({"agent": AGENT, "input": complaint(&new_order())});
    let thread = client.post("/api/v1/threads?wait=30s", &input).await?;
    let request = thread["requests"][0]["id"]
        .as_str()
        .ok_or_else(|| format!("no request in {thread}"))?;
    let path = format!("/api/v1/requests/{request}/answer?wait=30s");
    let thread = client.post(&path, &json!({"answer": true})).await?;
    if thread["state"] != "finished" || thread["answer"] != CONFIRMATION {
        return Err(format!("the thread did not confirm: {thread}").into());
    }
    Ok(())
}

/// It makes two calls, as a refund thread does. The ledger shows afterwards that each was paid once.
async fn action(client: Client) -> Result<()> {
    let submission = json!({"tool": AGENT, "args": claim(&new_order())});
    let action = client.post("/api/v1/actions?wait=30s", &submission).await?;
    let request = action["requests"][0]["id"]
        .as_str()
        .ok_or_else(|| format!("no request in {action}"))?;
    let path = format!("/api/v1/requests/{request}/answer?wait=30s");
    let approval = json!({"answer": {"approved": true}});
    let thread = client.post(&path, &approval).await?;
    if thread["state"] != "finished" {
        return Err(format!("the action did not end: {thread}").into());
    }
    Ok(())
}

async fn restate_refund(client: Client) -> Result<()> {
    let order = new_order();
    client
        .post(&format!("/refund/{order}/open"), &json!(complaint(&order)))
        .await?;
    match client
        .post(&format!("/refund/{order}/approve"), &json!(true))
        .await?
    {
        answer if answer == CONFIRMATION => Ok(()),
        answer => Err(format!("unexpected answer: {answer}").into()),
    }
}
