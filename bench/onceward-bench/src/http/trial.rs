//! Onceward's worker in the safety trials: the refund agent, paying `bench/peers/bank.py`.

use std::time::Duration;

use onceward::{
    Attempt, Context, Effect, EffectError, Found, Intent, LookUp, Model, Recovery, StepError,
};
use onceward_server::Server;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::client::Client;
use crate::Result;
use crate::refund::{AGENT, Claim, Proposer, graph, open_durable};

// Like the peers' timeouts, these are cut so that a trial takes seconds.
const LEASE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
const SETTLE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `sqlite://PATH` or `postgres://…`.
    #[arg(long)]
    store: String,
    /// The port to serve on 127.0.0.1.
    #[arg(long)]
    port: u16,
    /// The bank's port on 127.0.0.1.
    #[arg(long)]
    bank_port: u16,
    /// This worker's name in the bank's ledger.
    #[arg(long)]
    payer: String,
    /// Recovers by a look-up and `settle`, instead of asking a person.
    #[arg(long)]
    look_up: bool,
}

/// Serves until it is killed.
pub(super) async fn run(options: Options) -> Result<Value> {
    let pay = Pay {
        bank: Client::new(options.bank_port),
        payer: options.payer,
        look_up: options.look_up,
    };
    let graph = graph(Model::new("proposer", Proposer), pay)?;
    let catalog = open_durable(&options.store)
        .await?
        .lease(LEASE)
        .agent(AGENT, graph);
    let listener = TcpListener::bind(("127.0.0.1", options.port)).await?;
    Server::new(catalog)
        .auth(super::server::auth()?)
        .serve(listener, std::future::pending())
        .await?;
    Err("the server stopped".into())
}

struct Pay {
    bank: Client,
    payer: String,
    look_up: bool,
}

impl Effect for Pay {
    type Args = Claim;
    type Output = &'static str;

    async fn intend(&self, cx: &Context) -> Result<Intent<Claim>, StepError> {
        Claim::intent(cx)
    }

    async fn perform(&self, claim: Claim, _: &Attempt) -> Result<&'static str, EffectError> {
        let payment = json!({"thread": claim.order, "payer": self.payer});
        self.bank
            .post("/pay", &payment)
            .await
            .map(|_| "paid")
            .map_err(EffectError::unknown)
    }

    fn recovery(&self) -> Recovery<Self> {
        if self.look_up {
            Recovery::look_up().settle(SETTLE)
        } else {
            Recovery::ask()
        }
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }
}

impl LookUp for Pay {
    async fn look_up(&self, claim: Claim, _: &Attempt) -> Result<Found<&'static str>, StepError> {
        let ledger = self
            .bank
            .post("/ledger", &json!({"thread": claim.order}))
            .await;
        let ledger = ledger.map_err(|error| std::io::Error::other(error.to_string()))?;
        let payments = ledger["payments"]
            .as_array()
            .ok_or_else(|| StepError::permanent("no ledger"))?;
        Ok(payments.first().map(|_| "paid").into())
    }
}
