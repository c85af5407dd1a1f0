//! Calls to a fresh server that offers actions, one on each line: a byte for the route, and the body.
//!
//! Nobody approves anything, so only a tip may be paid.

#![no_main]

use std::collections::HashSet;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward::action::Actions;
use onceward::testing::{FakeBank, Fault, Payment};
use onceward::{Approval, Attempt, Catalog, EffectError, Store, User, tool};
use onceward_fuzz::charge;
use onceward_server::{Auth, Hmac, Inbound, InboundMessage, Server, Signature};
use ring::hmac;
use serde_json::Value;
use tower::ServiceExt;

const MAX_CALLS: usize = 8;
/// On a paused clock, so it costs nothing.
const PATIENCE: Duration = Duration::from_secs(120);
const ROUTES: [&str; 3] = ["/api/v1/actions?wait=1s", "/mcp", "/inbound/bank"];
const SECRET: &str = "the secret of the bank's messages";

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

fuzz_target!(|data: &[u8]| onceward_fuzz::block_on(play(data)));

async fn play(data: &[u8]) {
    let bank = FakeBank::new();
    let server = server(&bank);
    let router = server.router().unwrap();
    tokio::spawn(server.work(std::future::pending()));

    for line in data.split(|byte| *byte == b'\n').take(MAX_CALLS) {
        let [route, body @ ..] = line else { continue };
        let call = async {
            let reply = router.clone().oneshot(request(*route, body)).await;
            let (head, body) = reply.unwrap().into_parts();
            (head.status, to_bytes(body, usize::MAX).await.unwrap())
        };
        let reply = tokio::time::timeout(PATIENCE, call).await;
        let (status, body) = reply.expect("every reply ends");
        assert!(!status.is_server_error(), "{status}: {body:?}");
    }
    let mut keys = HashSet::new();
    for payment in bank.payments() {
        assert!(payment.key.starts_with("tip-"), "nobody approved it");
        assert!(keys.insert(payment.key), "a key was paid twice");
    }
}

/// The digit `0` picks the first route.
fn request(route: u8, body: &[u8]) -> Request<Body> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes());
    let signature = hmac::sign(&key, body);
    let digits = signature.as_ref().iter().map(|byte| format!("{byte:02x}"));
    Request::post(ROUTES[usize::from(route) % ROUTES.len()])
        .header("host", "localhost")
        .header("authorization", "Bearer owner")
        .header("accept", "application/json, text/event-stream")
        .header("content-type", "application/json")
        .header("x-signature", digits.collect::<String>())
        .body(body.to_vec().into())
        .unwrap()
}

fn server(bank: &FakeBank) -> Server {
    let actions = Actions::new()
        .tool(charge.bind(bank.clone()).approval(Approval::by("finance")))
        .tool(tip.bind(bank.clone()));
    let catalog = Catalog::new(Store::memory()).actions(actions).unwrap();
    let signature = Signature::hmac(Hmac::in_header("x-signature"), SECRET);
    let inbound = Inbound::new("bank", signature, |body| Ok(read(body))).kind("tip");
    let auth = Auth::new().token("owner", User::new("owner"));
    Server::new(catalog).auth(auth).inbound(inbound)
}

fn read(body: &Value) -> Option<InboundMessage> {
    let message = match body["failure"].as_str() {
        Some(reason) => InboundMessage::failed(reason),
        None => InboundMessage::done(body["data"].clone()),
    };
    match body["key"].as_str() {
        Some(key) => Some(message.idempotency_key(key)),
        None => Some(message.reference(body["id"].as_str()?)),
    }
}

/// Pay a tip. For an odd amount the reply is lost, so the effect is in doubt.
#[tool(effect, key = "tip-{amount_cents}")]
async fn tip(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    amount_cents: u64,
) -> Result<Payment, EffectError> {
    if amount_cents % 2 == 1 {
        bank.fail_next(Fault::LoseReply);
    }
    bank.pay(attempt, amount_cents).await
}
