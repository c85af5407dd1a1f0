//! The 10xGraph protocol.

mod chunks;
mod envelope;
mod graph;
mod parse;
mod shapes;
mod threads;

use axum::Router;
use axum::routing::{get, post};

use crate::app::App;
use crate::problem::{Code, Problem};
use envelope::{Client, Refusal};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/ping", get(async || envelope::ok("pong".into())))
        .route("/v1/graph/invoke", post(graph::invoke))
        .route("/v1/graph/stream", post(graph::stream))
        .route("/v1/graph/stop", post(graph::stop))
        .route("/v1/graph/fix", post(rewrite))
        .route("/v1/threads", get(threads::list))
        .route(
            "/v1/threads/{id}",
            get(threads::one).delete(threads::delete),
        )
        .route(
            "/v1/threads/{id}/state",
            get(threads::state).put(rewrite).delete(rewrite),
        )
        .route(
            "/v1/threads/{id}/messages",
            get(threads::messages).post(rewrite),
        )
        .route(
            "/v1/threads/{id}/messages/{message_id}",
            get(threads::message).delete(rewrite),
        )
}

async fn rewrite(_: Client) -> Refusal {
    let why = "a thread's history cannot be rewritten, because it is the record of what was approved and sent; \
               stop the turn, or delete the whole thread";
    Problem::new(Code::MethodNotAllowed, why).into()
}
