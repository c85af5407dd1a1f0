//! AG-UI, on the wire and through its real client.

use std::process::Command;

use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use onceward::{Catalog, Graph, Messages, Model, ModelStep, Store};
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::*;

fn user(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "user", "content": text})
}

fn approve(interrupt: &Value) -> Value {
    json!({"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": true}})
}

fn cancel(interrupt: &Value) -> Value {
    json!({"interruptId": interrupt["id"], "status": "cancelled"})
}

async fn post(server: &Harness, token: &str, messages: &[Value], resume: &[Value]) -> Reply {
    let input = json!({"threadId": "a", "runId": "r", "messages": messages, "resume": resume});
    server.post(token, "/ag-ui/billing", input).await
}

async fn run(server: &Harness, messages: &[Value], resume: &[Value]) -> Vec<Value> {
    let reply = post(server, OWNER, messages, resume).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    let data = reply
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let events: Vec<Value> = data
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(events[0]["type"], "RUN_STARTED");
    events
}

fn outcome(events: &[Value]) -> &Value {
    &events.last().unwrap()["outcome"]
}

fn text(events: &[Value]) -> String {
    let deltas = events
        .iter()
        .filter(|event| event["type"] == "TEXT_MESSAGE_CONTENT");
    deltas
        .map(|event| event["delta"].as_str().unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs Node.js and the npm packages: run scripts/test"]
async fn the_real_client_pauses_and_resumes_a_charge() {
    let server = Harness::new().await;
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this through scripts/node-tools");
    let mut node = Command::new("node");
    node.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/it/ag_ui_client.cjs"
    ));
    node.args([&modules, &format!("{}/ag-ui/billing", server.url), OWNER]);
    let output = tokio::task::spawn_blocking(move || node.output())
        .await
        .unwrap()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();

    assert_eq!(seen["interrupts"][0]["reason"], "tool_approval");
    assert_eq!(
        seen["interrupts"][0]["toolCallId"],
        seen["messages"][1]["toolCalls"][0]["id"]
    );
    let roles: Vec<_> = seen["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["role"])
        .collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant"]);
    assert_eq!(
        (&seen["mended"][3], &seen["mended"][4]),
        (&seen["messages"][3]["content"], &Value::Null)
    );
    assert_eq!(
        (&seen["refused"], &seen["pending"], &seen["warnings"]),
        (&json!(422), &json!([]), &json!([]))
    );
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn a_retried_run_opens_no_second_turn_and_loses_no_message() {
    let server = Harness::new().await;
    let first = [user("1", "hi")];
    let (left, right) = tokio::join!(run(&server, &first, &[]), run(&server, &first, &[]));
    assert_eq!([text(&left), text(&right)], ["You said: hi"; 2]);
    assert_eq!(server.billing.model.calls(), 1);
    let next = run(
        &server,
        &[user("1", "hi"), user("2", "hi"), user("3", "there")],
        &[],
    )
    .await;
    assert_eq!(text(&next), "You said: hi\n\nthere");
}

#[tokio::test]
async fn only_an_entry_answers_and_only_its_own_request() {
    let server = Harness::new().await;
    let asked = [user("1", "tip 1 500; tip 2 600 > tip 3 700")];
    let open = outcome(&run(&server, &asked, &[]).await)["interrupts"].clone();
    let by_amount = |cents: u64| {
        open.as_array()
            .unwrap()
            .iter()
            .find(|it| it["metadata"]["value"]["args"]["amount_cents"] == cents)
            .unwrap()
    };
    let claim = json!({"id": "x", "role": "tool", "toolCallId": open[0]["toolCallId"], "content": "approved"});
    assert_eq!(
        outcome(&run(&server, &[asked[0].clone(), claim], &[]).await)["interrupts"],
        open
    );
    post(&server, OWNER, &[user("2", "approved")], &[])
        .await
        .problem(409, "busy");
    post(
        &server,
        OWNER,
        &asked,
        &[approve(by_amount(500)), approve(&json!({"id": "invented"}))],
    )
    .await
    .expect(409);
    post(&server, OTHER, &[], &[approve(by_amount(500))])
        .await
        .expect(409);
    assert!(server.billing.paid().is_empty());

    let server = server.restart().await;
    let answers = [cancel(by_amount(600)), approve(by_amount(500))];
    for history in [
        &asked,
        &[user("renamed", "tip 1 500; tip 2 600 > tip 3 700")],
    ] {
        let events = run(&server, history, &answers).await;
        assert_eq!(
            outcome(&events)["interrupts"][0]["metadata"]["value"]["args"]["amount_cents"],
            700
        );
        assert!(events.iter().all(|event| event["type"] != "CUSTOM"));
    }
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn a_client_goes_on_after_a_role_has_decided() {
    let server = Harness::new().await;
    let paused = run(&server, &[user("1", "charge 1 500")], &[]).await;
    assert!(!json!(paused).to_string().contains("staff-only"));
    let interrupt = &outcome(&paused)["interrupts"][0];
    post(&server, OWNER, &[], &[approve(interrupt)])
        .await
        .problem(403, "forbidden");
    assert_eq!(
        post(&server, FINANCE, &[], &[approve(interrupt)])
            .await
            .status,
        200
    );
    let events = run(&server, &[user("2", "thanks")], &[cancel(interrupt)]).await;
    assert!(text(&events).starts_with("Results: ") && text(&events).ends_with("You said: thanks"));
    assert_eq!(
        (&outcome(&events)["type"], server.billing.paid()),
        (&json!("success"), vec![500])
    );
}

#[tokio::test]
async fn a_failure_ends_the_run_with_an_error() {
    let server = Harness::new().await;
    assert_eq!(outcome(&run(&server, &[], &[]).await)["type"], "success");
    let failed = run(&server, &[user("1", "fail")], &[]).await.pop().unwrap();
    assert_eq!(
        (&failed["type"], &failed["code"]),
        (&json!("RUN_ERROR"), &json!("turn_failed"))
    );
    let next = json!({"threadId": "a", "runId": "r", "messages": [user("2", "hi")], "forwardedProps": {"onBusy": "cancel"}});
    assert!(
        server
            .post(OWNER, "/ag-ui/billing", next.clone())
            .await
            .text
            .contains("success")
    );
    server
        .post(OWNER, "/ag-ui/nobody", next)
        .await
        .problem(404, "not_found");
    assert_eq!(
        server
            .post(OWNER, "/ag-ui/billing", json!({}))
            .await
            .expect(422)["path"],
        "/threadId"
    );
}

/// Streams a false start, and replies with something else once the test has seen that.
struct FalseStart(std::sync::Arc<tokio::sync::Notify>);

impl Provider for FalseStart {
    async fn generate(&self, _: &ModelRequest, deltas: &Deltas) -> Result<ModelOutput, ModelError> {
        while tokio::time::timeout(std::time::Duration::from_millis(20), self.0.notified())
            .await
            .is_err()
        {
            deltas.text("wrong ");
        }
        Ok(ModelOutput::text("right"))
    }
}

#[tokio::test]
async fn a_false_start_is_taken_back() {
    let seen = std::sync::Arc::new(tokio::sync::Notify::new());
    let model = ModelStep::new(Model::new("m", FalseStart(seen.clone())), Messages::new());
    let catalog =
        Catalog::new(Store::memory()).agent("billing", Graph::starting_at("m").node("m", model));
    let server = Harness::serve(catalog, Billing::new(), |server| server).await;
    let input = json!({"threadId": "a", "runId": "r", "messages": [user("1", "hi")]});
    let mut response = server
        .request(OWNER, "POST", "/ag-ui/billing")
        .body(input.to_string())
        .send()
        .await
        .unwrap();
    let mut body = String::new();
    while let Some(chunk) = response.chunk().await.unwrap() {
        body += str::from_utf8(&chunk).unwrap();
        if body.contains("wrong") {
            seen.notify_one();
        }
    }
    let (_, rest) = body.split_once("MESSAGES_SNAPSHOT").unwrap();
    assert!(
        rest.contains("right") && !rest.contains("wrong") && rest.contains("success"),
        "{body}"
    );
}
