//! The refund agent behind `onceward-server`, with default limits.

use onceward::User;
use onceward_server::{Auth, Server};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{flood, turns};
use crate::Result;
use crate::refund::Desk;

/// The variable from which the tokens are made.
pub(super) const SECRET: &str = "BENCH_TOKEN";
/// One user alone would reach the default limit on calls in a minute.
const USERS: usize = 32;

pub(super) fn tokens(secret: &str) -> impl Iterator<Item = String> {
    (0..USERS).map(move |user| format!("{secret}-{user}"))
}

pub(super) fn auth() -> Result<Auth> {
    let secret = std::env::var(SECRET).map_err(|error| format!("{SECRET}: {error}"))?;
    let add = |auth: Auth, (user, token)| auth.token(token, User::new(format!("citizen-{user}")));
    Ok(tokens(&secret).enumerate().fold(Auth::new(), add))
}

/// Prints its port, serves until standard input closes, and then reports what it paid.
pub(super) async fn run(store: &str) -> Result<Value> {
    let Desk { catalog, ledger } = Desk::open(store).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let closed = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
    let catalog = catalog
        .agent(turns::AGENT, turns::agent())
        .agent(flood::AGENT, flood::agent());
    Server::new(catalog)
        .auth(auth()?)
        .serve(listener, async { drop(closed.await) })
        .await?;
    let payments = ledger.payments();
    Ok(json!({"orders": payments.len(), "payments": payments.values().sum::<u32>()}))
}
