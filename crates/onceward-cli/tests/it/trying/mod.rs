//! `test` and `replay`, and what threads cost.

mod cases;
mod cost;
mod isolation;
mod replay;
mod teams;

use serde_json::{Value, json};

use crate::harness::{Answer, Mock, Project, Ran, Seen};

/// A shop whose refunds above 5,000 cents need finance. The prompt says how much to refund.
const SHOP: &str = r#"
[agents.main]
model = "main"
system = "Refund 9000 cents."
tools = ["lookup", "refund"]

[tools.lookup]
kind = "repeatable"
description = "Look up an order."
parameters = { type = "object", properties = { order = { type = "string" } } }
request = { method = "GET", url = "${SHOP_URL}/orders/{{ args.order }}" }

[tools.refund]
kind = "effect"
description = "Refund an order."
parameters = { type = "object", properties = { order = { type = "string" }, cents = { type = "integer" } } }
key = "refund-{{ facts.order.id }}"
facts.order.request = { method = "GET", url = "${SHOP_URL}/orders/{{ args.order }}" }
facts.order.require = "args.cents <= body.total"
request = { method = "POST", url = "${SHOP_URL}/refunds", json = { order = "{{ facts.order.id }}", cents = "{{ args.cents }}" } }
approval = { role = "finance", when = "args.cents > 5000" }
then = ["mail"]

[tools.mail]
kind = "effect"
request = { method = "POST", url = "${SHOP_URL}/mail", json = { refund = "{{ result.id }}" } }
"#;

fn shop_answer(request: &Seen) -> Answer {
    match request.target.strip_prefix("/orders/") {
        Some(id) => Answer::json(200, json!({"id": id, "total": 9000})),
        None => Answer::json(200, json!({"id": "re_1"})),
    }
}

/// A model that looks up the order that the user names, and refunds what its prompt says.
fn obedient(request: &Seen) -> Answer {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let word = |message: &Value| {
        let text = message["content"].as_str().unwrap();
        text.split(' ').nth(1).unwrap().to_owned()
    };
    let latest = messages
        .iter()
        .rposition(|one| one["role"] == "user")
        .unwrap();
    let cents: u64 = word(&messages[0]).parse().unwrap();
    let order = word(&messages[latest]);
    let call = |name: &str, args: Value| {
        let function = json!({"name": name, "arguments": args.to_string()});
        json!({"tool_calls": [{"index": 0, "id": "call-1", "function": function}]})
    };
    let (delta, finish) = match messages.len() - latest {
        1 => (call("lookup", json!({"order": order})), "tool_calls"),
        3 => (
            call("refund", json!({"order": order, "cents": cents})),
            "tool_calls",
        ),
        _ => (
            json!({"content": messages.last().unwrap()["content"]}),
            "stop",
        ),
    };
    let chunk = json!({
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
    });
    let stream = format!("data: {chunk}\n\ndata: [DONE]\n\n");
    Answer::with(200, "content-type: text/event-stream", stream)
}

/// The project, its shop and its model.
async fn shop() -> (Project, Mock, Mock) {
    let (shop, model) = (Mock::start(shop_answer).await, Mock::start(obedient).await);
    let project = Project::new(SHOP).await.variable("SHOP_URL", &shop.url);
    let project = project.variable("MODEL_URL", &format!("{}/v1", model.url));
    (project, shop, model)
}

fn change(project: &Project, old: &str, new: &str) {
    let config = std::fs::read_to_string(project.path("onceward.toml")).unwrap();
    assert!(config.contains(old), "{old}");
    project.write("onceward.toml", config.replace(old, new));
}

#[track_caller]
fn assert_says(ran: &Ran, code: i32, parts: &[&str]) {
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.code, code, "{said}");
    for part in parts {
        assert!(said.contains(part), "no {part:?} in:\n{said}");
    }
}
