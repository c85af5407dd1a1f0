//! A bank with no idempotency keys, reached over HTTP and through an MCP server that can stall.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::{Answer, Mock, Project, Seen, call, eventually, python};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stalling_server.py");

/// The shell stands for a launcher such as `npx`, whose child is the real server.
const TABLES: &str = r#"
    lease = "2s"

    [mcp.bank]
    command = ["/bin/sh", "-c", '"$@"; exit', "launcher", "${PYTHON}", "-B", "${SCRIPT}", "${BANK_URL}"]

    [actions]
    tools = ["refund"]

    [agents.main]
    model = "main"
    tools = ["charge", "bank.pay", "bank.quote"]

    [tools.charge]
    request = { method = "POST", url = "${BANK_URL}/charges/{{ args.order }}/{{ idempotency_key }}" }
    EFFECT

    [tools.refund]
    request = { method = "POST", url = "${BANK_URL}/charges/{{ args.order }}/{{ idempotency_key }}" }
    approval.role = "finance"
    KEYLESS

    [tools."bank.pay"]
    arguments = { order = "{{ args.order }}", reference = "{{ idempotency_key }}" }
    EFFECT

    [tools."bank.quote"]
    kind = "repeatable"
    description = "A tool that changes nothing."
    parameters = { type = "object" }
    timeout = "${TIMEOUT}"
"#;

const EFFECT: &str = r#"
    kind = "effect"
    description = "Pay for an order."
    parameters = { type = "object", properties = { order = { type = "string" } } }
    key = "{{ args.order }}"
    timeout = "${TIMEOUT}"
    recovery.settle = "2s"
    recovery.look_up.request = { method = "GET", url = "${BANK_URL}/charges/{{ args.order }}/{{ idempotency_key }}" }
    recovery.look_up.done_when = "status == 200"
    recovery.look_up.absent_when = "status == 404"
"#;

/// It pays for each POST. It never answers the first one for an order that starts with `unanswered`,
/// which it pays, or with `lost`, which it does not.
pub(crate) struct Bank {
    pub(crate) mock: Mock,
    paid: Arc<Mutex<Vec<Seen>>>,
}

fn order(request: &Seen) -> &str {
    request.target.split('/').nth(2).unwrap()
}

fn answer(paid: &mut Vec<Seen>, request: &Seen) -> Answer {
    if request.method == "GET" {
        let is_paid = paid.iter().any(|payment| payment.target == request.target);
        return Answer::json(if is_paid { 200 } else { 404 }, json!({}));
    }
    let is_first_of = |kind| request.repeats == 0 && order(request).starts_with(kind);
    if is_first_of("lost") {
        return Answer::Silence;
    }
    paid.push(request.clone());
    if is_first_of("unanswered") {
        return Answer::Silence;
    }
    Answer::json(200, json!({}))
}

impl Bank {
    async fn start() -> Self {
        let paid = Arc::new(Mutex::new(Vec::new()));
        let books = paid.clone();
        let mock = Mock::start(move |request| answer(&mut books.lock(), request)).await;
        Self { mock, paid }
    }

    /// How often each order was paid.
    pub(crate) fn payments(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for payment in self.paid.lock().iter() {
            *counts.entry(order(payment).to_owned()).or_default() += 1;
        }
        counts
    }
}

/// A project with the effects `charge` and `bank.pay`, which are sent again once they are found absent.
/// The action `refund` is like them, with a gate and no business key.
pub(crate) async fn with_stalling_server(store: &str, timeout: &str) -> (Project, Bank) {
    let bank = Bank::start().await;
    let keyless = EFFECT.replace(r#"key = "{{ args.order }}""#, "");
    let tables = TABLES
        .replace("EFFECT", EFFECT)
        .replace("KEYLESS", &keyless);
    let tables = format!("store = '{store}'\n{tables}");
    let project = Project::new(&tables)
        .await
        .variable("BANK_URL", &bank.mock.url)
        .variable("PYTHON", &python())
        .variable("SCRIPT", SCRIPT)
        .variable("TIMEOUT", timeout);
    (project, bank)
}

/// The message that makes the model pay for this order through the MCP server.
pub(crate) fn pay(order: &str) -> String {
    call("bank.pay", json!({ "order": order }))
}

impl Project {
    /// Waits until a server has stalled on this order.
    pub(crate) async fn stalled_on(&self, order: &str) -> File {
        eventually("the server stalls", async || {
            File::open(self.path(order)).ok()
        })
        .await
    }

    /// Waits until the server that stalled on this order is dead, or has woken and paid.
    pub(crate) async fn stall_ends(&self, order: &str) {
        let marker = self.stalled_on(order).await;
        eventually("the stall ends", async || marker.try_lock().ok()).await;
    }
}
