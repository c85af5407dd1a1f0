//! What the server says about itself, its agents and its caller.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::App;
use crate::problem::{Code, Problem};
use crate::service::{Caller, Result};
use crate::wire::{self, Page};

const READY_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_EVERY: Duration = Duration::from_secs(1);

/// All is well.
#[derive(Serialize, JsonSchema)]
pub(super) struct Status {
    #[schemars(extend("const" = "ok"))]
    status: &'static str,
}

pub(super) async fn health() -> Json<Status> {
    Json(Status { status: "ok" })
}

pub(super) async fn ready(State(app): State<App>) -> Result<Json<Status>> {
    if app.drain.has_begun() {
        return Err(Problem::new(
            Code::Unavailable,
            "the server is shutting down",
        ));
    }
    match tokio::time::timeout(READY_TIMEOUT, try_store(&app)).await {
        Ok(Ok(())) => Ok(health().await),
        _ => Err(Problem::new(
            Code::Unavailable,
            "the store cannot be reached, or takes no writes",
        )),
    }
}

/// Anybody may call, so it writes at most once in a while.
async fn try_store(app: &App) -> std::result::Result<(), onceward::Error> {
    app.catalog.holds().await?;
    let mut was_writable = app.was_writable.lock().await;
    if was_writable.is_none_or(|time| time.elapsed() >= PROBE_EVERY) {
        let probed = app.catalog.probe_store().await;
        probed.inspect_err(|error| tracing::warn!(%error, "the store takes no writes"))?;
        *was_writable = Some(tokio::time::Instant::now());
    }
    Ok(())
}

pub(super) async fn metrics(caller: Caller) -> Result<impl IntoResponse> {
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        caller.metrics().await?,
    ))
}

pub(super) async fn overview(caller: Caller) -> Result<Json<wire::Overview>> {
    Ok(Json(wire::Overview::new(
        &caller.overview().await?,
        caller.doubts().await?,
        !caller.holds().await?.is_empty(),
    )))
}

pub(super) async fn agents(caller: Caller) -> Json<Page<wire::Agent>> {
    let default = caller.app.default_agent.as_ref();
    let agents = caller
        .agents()
        .map(|agent| wire::Agent::new(agent, default == Some(&agent.name)));
    Json(Page {
        items: agents.collect(),
        next: None,
    })
}

pub(super) async fn me(caller: Caller) -> Json<wire::Me> {
    Json(caller.user.into())
}
