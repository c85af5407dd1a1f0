//! A thousand actions race for one budget on three nodes, through kills, lost replies and declines.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::harness::{Answer, OPERATOR, OWNER, Seen, Served, client, eventually, token, with_bank};
use crate::kills::fresh_store;

const ACTIONS: usize = 1000;
const KILLS: usize = 5;
/// About three quarters of what the bank would pay.
const LIMIT: u64 = 90_000;

const TABLES: &str = r#"
    lease = "2s"
    actions.tools = ["refund"]

    [tools.refund]
    kind = "effect"
    description = "Refund an order."
    parameters = { type = "object", properties = { order = { type = "integer" }, cents = { type = "integer" } } }
    key = "{{ args.order }}"
    timeout = "10s"
    request = { method = "POST", url = "${BANK_URL}/{{ args.order }}/{{ args.cents }}" }
    budget = [
        { name = "total", amount = "args.cents", limit = "${LIMIT}" },
        { name = "shard", per = "{{ args.order % 3 }}", limit = 1000 },
    ]
    recovery.settle = "2s"
    recovery.look_up.request = { method = "GET", url = "${BANK_URL}/{{ args.order }}/{{ args.cents }}" }
    recovery.look_up.done_when = "status == 200 and body.paid"
    recovery.look_up.refused_when = "status == 200 and not body.paid"
    recovery.look_up.absent_when = "status == 404"
"#;

/// It has no idempotency keys, and gives nothing back: so its sum is at its highest in the end.
#[derive(Default)]
struct Bank {
    payments: Vec<(u64, u64)>,
    declines: Vec<u64>,
}

impl Bank {
    fn answer(&mut self, request: &Seen) -> Answer {
        let (order, cents) = request.target[1..].split_once('/').unwrap();
        let payment: (u64, u64) = (order.parse().unwrap(), cents.parse().unwrap());
        let reply = |status| Answer::json(status, json!({}));
        if request.method == "GET" {
            let is_paid = self.payments.contains(&payment);
            let is_known = is_paid || self.declines.contains(&payment.0);
            let status = if is_known { 200 } else { 404 };
            return Answer::json(status, json!({ "paid": is_paid }));
        }
        match (payment.0 % 10, request.repeats) {
            // A request is lost, and for every second such order the next is declined.
            (1 | 2, 0) => Answer::DROP,
            (2 | 3, _) => {
                self.declines.push(payment.0);
                reply(402)
            }
            (kind, _) => {
                self.payments.push(payment);
                if kind == 4 { Answer::DROP } else { reply(200) }
            }
        }
    }
}

/// The action, if the node lived to take it.
async fn submit(client: &Client, url: &str, order: usize) -> Option<Value> {
    let body = json!({"tool": "refund", "args": {"order": order, "cents": 100 + order % 101}});
    let request = client
        .post(format!("{url}/api/v1/actions?wait=1s"))
        .bearer_auth(token(OWNER))
        .body(body.to_string());
    let reply = request.send().await.ok()?.error_for_status().ok()?;
    serde_json::from_str(&reply.text().await.ok()?).ok()
}

async fn used(node: &Served, budget: &str) -> u64 {
    let path = format!("/budgets?name={budget}");
    let page = node.call(OPERATOR, Method::GET, &path, None).await;
    let counts = page["items"].as_array().unwrap().iter();
    counts.map(|count| count["used"].as_u64().unwrap()).sum()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_banks_sum_never_passes_the_limit_and_equals_the_count() {
    let bank = Arc::new(Mutex::new(Bank::default()));
    let books = bank.clone();
    let tables = format!("store = '{}'\n{TABLES}", fresh_store());
    let (project, _mock) = with_bank(&tables, move |seen| books.lock().answer(seen)).await;
    let project = project.variable("LIMIT", &LIMIT.to_string());
    let mut nodes = Vec::new();
    for _ in 0..3 {
        nodes.push(project.serve().await);
    }
    let urls = Mutex::new(Vec::from_iter(nodes.iter().map(|node| node.url.clone())));
    let (client, taken) = (client(), AtomicUsize::new(0));

    let submit_until_taken = async |order: usize| {
        let try_once = async || {
            let url = urls.lock()[order % 3].clone();
            submit(&client, &url, order).await
        };
        let action = eventually("a node takes the action", try_once).await;
        taken.fetch_add(1, Ordering::Relaxed);
        action
    };
    let callers = stream::iter(0..ACTIONS).map(submit_until_taken);
    let kills = async {
        for kill in 1..=KILLS {
            let is_due = || taken.load(Ordering::Relaxed) >= kill * ACTIONS / (KILLS + 2);
            eventually("the next kill", async || is_due().then_some(())).await;
            let victim = kill % 3;
            nodes.remove(victim).kill().await;
            nodes.insert(victim, project.serve().await);
            urls.lock()[victim] = nodes[victim].url.clone();
        }
    };
    let (actions, ()) = tokio::join!(callers.buffer_unordered(48).collect::<Vec<_>>(), kills);

    let (mut done, mut over_budget) = (BTreeMap::new(), 0);
    for action in &actions {
        let path = format!("/actions/{}?wait=200s", action["id"].as_str().unwrap());
        let action = nodes[0].call(OWNER, Method::GET, &path, None).await;
        let arg = |name: &str| action["args"][name].as_u64().unwrap();
        if action["state"] == "done" {
            done.insert(arg("order"), arg("cents"));
        } else {
            assert_eq!(action["state"], "refused", "{action}");
            over_budget += usize::from(action["text"].as_str().unwrap().contains("budget"));
        }
    }
    let Bank {
        mut payments,
        declines,
    } = std::mem::take(&mut *bank.lock());
    payments.sort_unstable();
    assert_eq!(payments, Vec::from_iter(done));
    let paid: u64 = payments.iter().map(|(_, cents)| cents).sum();
    assert!(paid <= LIMIT, "{paid}");
    assert!(over_budget > 100, "{over_budget}");
    assert!(declines.len() > 100, "{declines:?}");
    // An amount that went back twice, or never, would show here.
    assert_eq!(used(&nodes[1], "total").await, paid);
    assert_eq!(used(&nodes[2], "shard").await, payments.len() as u64);
}
