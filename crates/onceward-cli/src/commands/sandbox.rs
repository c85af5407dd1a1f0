//! `sandbox`: a stand-in shop and bank, for the starter with no model.
//!
//! The bank pays every refund that reaches it, repeats included, so its books show what was sent.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::signals::stop_signal;
use crate::stdout::announce;
use crate::{Error, Result};

/// Each order's id, item and total in cents.
const ORDERS: [(&str, &str, u64); 3] = [
    ("1042", "Teapot", 4900),
    ("1043", "Desk lamp", 5900),
    (ORDER_WITH_LOST_REPLY, "Coffee grinder", 12_000),
];
const ORDER_WITH_LOST_REPLY: &str = "1044";
const MAX_BODY_BYTES: usize = 4096;
const MAX_REFUNDS: usize = 10_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8420)]
    port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
struct Refund {
    #[serde(skip_deserializing)]
    id: String,
    order_id: String,
    cents: u64,
    /// The sender's own name for it.
    reference: Option<String>,
}

type Books = Arc<Mutex<Vec<Refund>>>;
type Reply<T> = Result<Json<T>, (StatusCode, &'static str)>;

const NO_SUCH_ORDER: (StatusCode, &str) = (StatusCode::NOT_FOUND, "There is no such order.");

pub(super) async fn run(Args { port }: Args) -> Result {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = bound.map_err(|error| {
        Error::failed(format!(
            "cannot listen on port {port}: {error}; choose another with --port"
        ))
    })?;
    let routes = Router::new()
        .route("/orders/{id}", get(order))
        .route("/refunds", get(list).post(pay))
        .route("/refunds/{reference}", get(find))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Books::default());
    let stop = stop_signal()?;
    let address = listener.local_addr()?;
    announce(format!("The sandbox shop and bank are at http://{address}"));
    for (id, item, total) in ORDERS {
        announce(format!("Order {id}: {item}, {total} cents"));
    }
    announce(format!(
        "The bank loses its reply to a refund of order {ORDER_WITH_LOST_REPLY}."
    ));
    announce("No money moves and nothing is saved. Ctrl-C stops it.");
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        () = stop => Ok(()),
    }
}

async fn order(Path(wanted): Path<String>) -> Reply<Value> {
    let found = ORDERS.iter().find(|(id, ..)| *id == wanted);
    let (id, item, total) = found.ok_or(NO_SUCH_ORDER)?;
    Ok(Json(json!({"id": id, "item": item, "total_cents": total})))
}

async fn list(State(books): State<Books>) -> Json<Vec<Refund>> {
    Json(books.lock().clone())
}

async fn find(State(books): State<Books>, Path(reference): Path<String>) -> Reply<Refund> {
    let books = books.lock();
    let found = books
        .iter()
        .find(|refund| refund.reference.as_ref() == Some(&reference));
    let refund = found.ok_or((StatusCode::NOT_FOUND, "There is no such refund."))?;
    Ok(Json(refund.clone()))
}

async fn pay(State(books): State<Books>, Json(mut refund): Json<Refund>) -> Reply<Refund> {
    if !ORDERS.iter().any(|(id, ..)| *id == refund.order_id) {
        return Err(NO_SUCH_ORDER);
    }
    let mut books = books.lock();
    if books.len() >= MAX_REFUNDS {
        return Err((StatusCode::FORBIDDEN, "The sandbox is full. Restart it."));
    }
    refund.id = format!("R-{}", books.len() + 1);
    books.push(refund.clone());
    announce(format!(
        "The bank paid {} cents for order {}.",
        refund.cents, refund.order_id
    ));
    if refund.order_id == ORDER_WITH_LOST_REPLY {
        return Err((StatusCode::GATEWAY_TIMEOUT, "The bank did not reply."));
    }
    Ok(Json(refund))
}
