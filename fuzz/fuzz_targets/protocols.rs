//! Calls to a fresh server, one on each line: a byte for the caller, a byte for the route, and the body.
//!
//! In a body, `$0` to `$3` stand for the ids of the first four requests that replies have named.

#![no_main]

use std::collections::HashSet;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward::model::{Message, ModelRequest};
use onceward::testing::{FakeBank, Fault, Payment, ScriptedModel};
use onceward::trace::{ModelOutput, RequestId};
use onceward::{
    Approval, Attempt, Catalog, Context, EffectError, Question, ReactAgent, StepError, Store, User,
    tool,
};
use onceward_fuzz::charge;
use onceward_server::{Auth, Server};
use serde_json::{Value, json};
use tower::ServiceExt;

const MAX_CALLS: usize = 8;
/// On a paused clock, so it costs nothing.
const PATIENCE: Duration = Duration::from_secs(120);
/// A token, and an idempotency key.
const CALLERS: [(&str, Option<&str>); 4] = [
    ("owner", None),
    ("owner", Some("key")),
    ("finance", None),
    ("operator", None),
];
const ROUTES: [(&str, &str); 6] = [
    ("POST", "/v1/graph/invoke"),
    ("POST", "/v1/graph/stream"),
    ("POST", "/v1/graph/stop"),
    ("POST", "/ag-ui/chat"),
    ("POST", "/ag-ui/typed"),
    ("GET", "/v1/threads/t/state"),
];

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

fuzz_target!(|data: &[u8]| onceward_fuzz::block_on(play(data)));

async fn play(data: &[u8]) {
    let (bank, mut ids) = (FakeBank::new(), Vec::<RequestId>::new());
    let server = server(&bank);
    let router = server.router().unwrap();
    tokio::spawn(server.work(std::future::pending()));

    for line in data.split(|byte| *byte == b'\n').take(MAX_CALLS) {
        let [caller, route, body @ ..] = line else {
            continue;
        };
        let reply = call(&router, request(*caller, *route, with_ids(body, &ids)));
        let reply = tokio::time::timeout(PATIENCE, reply)
            .await
            .expect("every reply ends");
        for id in reply.split('"').filter_map(|word| word.parse().ok()) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
    }
    let mut keys = HashSet::new();
    assert!(
        bank.payments()
            .into_iter()
            .all(|payment| keys.insert(payment.key)),
        "a key was paid twice"
    );
}

fn with_ids(body: &[u8], ids: &[RequestId]) -> Body {
    let Ok(text) = String::from_utf8(body.to_vec()) else {
        return body.to_vec().into();
    };
    ids.iter()
        .zip(["$0", "$1", "$2", "$3"])
        .fold(text, |text, (id, name)| text.replace(name, &id.to_string()))
        .into()
}

/// The digit `0` picks the first caller, and the first route.
fn request(caller: u8, route: u8, body: Body) -> Request<Body> {
    let (token, key) = CALLERS[usize::from(caller) % CALLERS.len()];
    let (method, path) = ROUTES[usize::from(route) % ROUTES.len()];
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("authorization", format!("Bearer {token}"));
    key.into_iter()
        .fold(request, |request, key| {
            request.header("idempotency-key", key)
        })
        .body(body)
        .unwrap()
}

/// Checks the reply, and gives its text.
async fn call(router: &Router, request: Request<Body>) -> String {
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let parse = |json: &str| {
        serde_json::from_str::<Value>(json).unwrap_or_else(|_| panic!("no JSON: {text}"))
    };
    match head.headers["content-type"].to_str().unwrap() {
        "text/event-stream" => {
            let events: Vec<_> = text
                .lines()
                .filter_map(|line| line.strip_prefix("data: "))
                .map(parse)
                .collect();
            let last = events.last().expect("a run has events");
            let is_expected_error =
                last["code"] == "turn_continues" || is_step_limit(&last["message"]);
            assert!(events[0]["type"] == "RUN_STARTED", "{text}");
            assert!(
                last["type"] == "RUN_FINISHED" || is_expected_error,
                "{text}"
            );
        }
        "application/x-ndjson" => {
            let chunks: Vec<_> = text.lines().map(parse).collect();
            let mut errors = chunks.iter().filter(|chunk| chunk["event"] == "error");
            assert!(
                errors.all(|chunk| is_step_limit(&chunk["data"]["reason"])),
                "{text}"
            );
            assert!(
                chunks
                    .last()
                    .is_some_and(|chunk| chunk["data"]["status"] == "done"),
                "{text}"
            );
        }
        _ => {
            let body = parse(&text);
            assert!(
                !head.status.is_server_error() || is_step_limit(&body["error"]["message"]),
                "{text}"
            );
        }
    }
    text
}

/// A caller's own `recursion_limit` may fail the turn, and 10xGraph reports a failed turn with 500.
fn is_step_limit(message: &Value) -> bool {
    message
        .as_str()
        .is_some_and(|text| text.starts_with("The turn has stopped") && text.contains("steps"))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    note: String,
    amount_cents: u32,
}

fn server(bank: &FakeBank) -> Server {
    let agent = || {
        let gate = Approval::by("finance").editable(["amount_cents"]);
        ReactAgent::new(ScriptedModel::from_fn(reply))
            .tool(ask)
            .tool(charge.bind(bank.clone()).approval(gate))
            .tool(tip.bind(bank.clone()).approval(Approval::by_owner()))
    };
    let typed =
        agent().render_input(|order: Order| format!("{} {}", order.note, order.amount_cents));
    let catalog = Catalog::new(Store::memory())
        .agent("chat", agent())
        .agent("typed", typed);
    let staff = ["finance", "operator"].map(|role| User::new(role).role(role));
    let users = staff.into_iter().chain([User::new("owner")]);
    let auth = users.fold(Auth::new(), |auth, user| {
        auth.token(user.id(), user.clone())
    });
    Server::new(catalog).auth(auth).default_agent("chat")
}

/// Calls each tool that the user's message names.
fn reply(request: &ModelRequest) -> ModelOutput {
    let mut output = ModelOutput::text("Very well.");
    if !matches!(request.messages.last(), Some(Message::Assistant(_))) {
        for word in request.last_user_text().split(' ').take(4) {
            output = match word {
                "ask" => output.and_call(word, json!({})),
                "charge" | "tip" => output.and_call(word, json!({"amount_cents": 500})),
                _ => output,
            };
        }
    }
    output
}

/// Ask the user.
#[tool(repeatable)]
async fn ask(cx: &Context) -> Result<Option<Value>, StepError> {
    cx.interrupt(Question::new("Which one?")).await
}

/// Pay a tip. The request is always lost, so the effect is in doubt.
#[tool(effect, key = "tip-{amount_cents}")]
async fn tip(
    #[bind] bank: &FakeBank,
    attempt: &Attempt,
    amount_cents: u64,
) -> Result<Payment, EffectError> {
    bank.fail_next(Fault::LoseRequest);
    bank.pay(attempt, amount_cents).await
}
