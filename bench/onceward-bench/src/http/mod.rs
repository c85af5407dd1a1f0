//! The refund workload over HTTP, with the client and the server in separate processes.

mod client;
mod flood;
mod node;
mod server;
mod trial;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use self::client::Client;
use self::node::Node;
use crate::Result;
use crate::load::Load;
use crate::refund::{AGENT, CONFIRMATION, claim, complaint, new_order};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Refund threads a second through the HTTP API, with tokens, against a server in a child process.
    Http {
        /// `sqlite://PATH` or `postgres://…`.
        #[arg(long)]
        store: String,
        /// Servers on the one store. With several, a thread is approved on another node than opened it.
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=16))]
        nodes: u8,
        #[command(flatten)]
        load: Load,
    },
    /// The server's CPU for an early and a late turn of one long thread.
    Turns(turns::Options),
    /// One user's approvals and the node's memory, while another user floods the node.
    Flood {
        /// `sqlite://PATH` or `postgres://…`.
        #[arg(long)]
        store: String,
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
            Self::Http { store, nodes, load } => onceward(&store, nodes, load, refund).await,
            Self::Flood { store } => flood::run(&store).await,
            Self::Turns(options) => turns::run(options).await,
            Self::HttpActions { store, load } => onceward(&store, 1, load, action).await,
            Self::Restate { port, load } => {
                let client = Client::new(port);
                load.measure(move || restate_refund(client.clone())).await
            }
            Self::HttpServer { store } => server::run(&store).await,
            Self::Trial(options) => trial::run(options).await,
        }
    }
}

async fn onceward<F>(
    store: &str,
    nodes: u8,
    load: Load,
    refund: fn(Client, Client) -> F,
) -> Result<Value>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let nodes = (0..nodes)
        .map(|_| Node::start(store))
        .collect::<Result<Vec<_>>>()?;
    let clients: Arc<[_]> = nodes.iter().map(|node| node.users.clone()).collect();
    let started = Arc::new(AtomicUsize::new(0));
    let counter = started.clone();
    let next_refund = move || {
        let number = counter.fetch_add(1, Ordering::Relaxed);
        let on_node = |node: usize| {
            let users = &clients[node % clients.len()];
            users[number % users.len()].clone()
        };
        refund(on_node(number), on_node(number + 1))
    };
    let figures = load.measure(next_refund).await?;

    let reports = nodes
        .into_iter()
        .map(Node::stop)
        .collect::<Result<Vec<_>>>()?;
    let total = |count: &str| {
        reports
            .iter()
            .filter_map(|it| it[count].as_u64())
            .sum::<u64>()
    };
    let started = started.load(Ordering::Relaxed) as u64;
    if total("orders") != started || total("payments") != started {
        return Err(
            format!("{started} threads finished, and the servers report {reports:?}").into(),
        );
    }
    Ok(figures)
}

async fn refund(client: Client, approver: Client) -> Result<()> {
    approve_refund(&approver, &open_refund(&client).await?).await
}

/// Gives the id of its request.
async fn open_refund(client: &Client) -> Result<String> {
    let input = json!({"agent": AGENT, "input": complaint(&new_order())});
    let thread = client.post("/api/v1/threads?wait=30s", &input).await?;
    let request = thread["requests"][0]["id"].as_str();
    Ok(request
        .ok_or_else(|| format!("no request in {thread}"))?
        .to_owned())
}

async fn approve_refund(client: &Client, request: &str) -> Result<()> {
    let path = format!("/api/v1/requests/{request}/answer?wait=30s");
    let thread = client.post(&path, &json!({"answer": true})).await?;
    if thread["state"] != "finished" || thread["answer"] != CONFIRMATION {
        return Err(format!("the thread did not confirm: {thread}").into());
    }
    Ok(())
}

/// It makes two calls, as a refund thread does. The ledger shows afterwards that each was paid once.
async fn action(client: Client, approver: Client) -> Result<()> {
    let submission = json!({"tool": AGENT, "args": claim(&new_order())});
    let action = client.post("/api/v1/actions?wait=30s", &submission).await?;
    let request = action["requests"][0]["id"]
        .as_str()
        .ok_or_else(|| format!("no request in {action}"))?;
    let path = format!("/api/v1/requests/{request}/answer?wait=30s");
    let approval = json!({"answer": {"approved": true}});
    let thread = approver.post(&path, &approval).await?;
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
