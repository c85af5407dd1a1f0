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
    match tokio::time::timeout(READY_TIMEOUT, app.catalog.holds()).await {
        Ok(Ok(_)) => Ok(health().await),
        _ => Err(Problem::new(
            Code::Unavailable,
            "the store cannot be reached",
        )),
    }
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
