//! A real MCP server's tools.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::harness::{
    Answer, BANK_KEY, Mock, OPERATOR, OWNER, Project, Seen, call, eventually, python,
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/mcp_server.py");

async fn bank(transport: &str, tables: &str) -> (Project, Option<Child>) {
    let project = Project::empty().await.variable("BANK_KEY", BANK_KEY);
    let (server, child) = if transport == "http" {
        let (child, url) = project.python_service(SCRIPT, "http").await;
        (format!("url = '{url}/mcp'"), Some(child))
    } else {
        (
            format!(
                "command = ['{}', '-B', '{SCRIPT}', 'stdio']\nenv.GIVEN = '${{BANK_KEY}}'",
                python()
            ),
            None,
        )
    };
    let agent = "[agents.main]\nmodel = 'main'\ntools = ['bank.pay', 'bank.variables']";
    project.configure(&format!(
        "lease = '2s'\n[mcp.bank]\n{server}\n{agent}\n{tables}"
    ));
    (project, child)
}

fn calls(project: &Project) -> Vec<String> {
    std::fs::read_to_string(project.path("calls.txt"))
        .unwrap_or_default()
        .lines()
        .map(str::to_owned)
        .collect()
}

async fn is_gated_and_not_called_again_after_a_kill(transport: &str) {
    let (project, _server) = bank(transport, "").await;
    let served = project.serve().await;
    let thread = served
        .start(&call("bank_pay", json!({"order_id": "slow"})))
        .await;
    assert_eq!(
        project.model.seen("")[0].json()["tools"][0]["function"]["name"],
        "bank_pay",
        "vendors refuse a dot"
    );
    assert_eq!(thread["requests"][0]["value"]["tool"], "bank.pay");
    assert_eq!(
        thread["requests"][0]["kind"], "approval",
        "its read-only hint counts for nothing"
    );
    assert_eq!(
        project.model.seen("")[0].json()["tools"][0]["function"]["description"],
        "Pay for an order."
    );
    assert!(calls(&project).is_empty());

    served.approve(OWNER, &thread).await;
    eventually("the tool is called", async || calls(&project).pop()).await;
    served.kill().await;
    project.write("release", "");

    let served = project.serve().await;
    let asked = served.until(&thread, "waiting").await;
    assert_eq!(asked["requests"][0]["kind"], "reconcile");
    served
        .answer(OPERATOR, &asked, json!({"outcome": "done"}))
        .await;
    served.until(&thread, "finished").await;

    let second = served
        .start(&call("bank.pay", json!({"order_id": "7"})))
        .await;
    served.approve(OWNER, &second).await;
    assert!(
        served.until(&second, "finished").await["answer"]
            .as_str()
            .unwrap()
            .contains("paid 7")
    );
    assert_eq!(calls(&project), ["pay slow ", "pay 7 "]);
}

#[tokio::test]
#[ignore = "needs the PyPI package mcp"]
async fn over_stdio_a_tool_is_gated_and_not_called_again_after_a_kill() {
    is_gated_and_not_called_again_after_a_kill("stdio").await;
}

#[tokio::test]
#[ignore = "needs the PyPI package mcp"]
async fn over_http_a_tool_is_gated_and_not_called_again_after_a_kill() {
    is_gated_and_not_called_again_after_a_kill("http").await;
}

#[tokio::test]
#[ignore = "needs the PyPI package mcp"]
async fn a_dead_server_is_started_again_for_the_look_up_and_later_calls() {
    let tables = r#"
        [tools."bank.variables"]
        kind = "repeatable"
        [tools."bank.pay"]
        kind = "effect"
        key = "pay-{{ args.order_id }}"
        arguments = { order_id = "{{ args.order_id }}", reference = "{{ idempotency_key }}" }
        [tools."bank.pay".recovery.look_up]
        request = { tool = "bank.find", arguments = { reference = "{{ idempotency_key }}" } }
        done_when = "status == 200 and body.result"
    "#;
    let (project, _) = bank("stdio", tables).await;
    let served = project.serve().await;
    for order in ["dies", "fails"] {
        let thread = served
            .start(&call("bank.pay", json!({ "order_id": order })))
            .await;
        served.until(&thread, "finished").await;
        assert_eq!(
            served.events(&thread, "effect_result").await[0]["known_by"],
            "look_up",
            "{order}"
        );
    }
    assert!(
        served
            .told("bank.pay", json!({"order_id": "dies"}))
            .await
            .contains("already done")
    );
    assert_eq!(calls(&project).len(), 2);
    assert!(
        served
            .told("bank.variables", json!({}))
            .await
            .contains("[redacted BANK_KEY] None")
    );
}

/// A server over HTTP whose tool fails as the order says.
fn failing_server(request: &Seen) -> Answer {
    if request.method != "POST" {
        return Answer::with(405, "x: y", "");
    }
    let message = request.json();
    let reply = |name: &str, value: Value| {
        Answer::json(
            200,
            json!({"jsonrpc": "2.0", "id": message["id"], name: value}),
        )
    };
    if message["id"].is_null() {
        return Answer::with(202, "x: y", "");
    }
    if message["method"] == "initialize" {
        let info = json!({"name": "bank", "version": "1"});
        let result =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info});
        return reply("result", result);
    }
    match message["params"]["arguments"]["order"].as_str() {
        Some("busy") => Answer::with(429, "retry-after: 1800", ""),
        Some("lost") => Answer::DROP,
        Some("passed on") => {
            let error = json!({"code": -32601, "message": "no sampling"});
            Answer::json(
                404,
                json!({"jsonrpc": "2.0", "id": message["id"], "error": error}),
            )
        }
        _ => reply("error", json!({"code": -32601, "message": "no sampling"})),
    }
}

#[tokio::test]
async fn no_protocol_error_proves_that_a_tool_did_not_run() {
    let server = Mock::start(failing_server).await;
    let tables = r#"
        [mcp.bank]
        url = "${BANK_URL}/mcp"
        [agents.main]
        model = "main"
        tools = ["bank.pay"]
        [tools."bank.pay"]
        kind = "effect"
        description = "Pay for an order."
        parameters = { type = "object" }
    "#;
    let url = server.url.replace("//", "//user:password@");
    let project = Project::new(tables).await.variable("BANK_URL", &url);
    let served = project.serve().await;
    let pay = async |order| {
        served
            .start(&call("bank.pay", json!({"order": order})))
            .await
    };
    let stays_in_doubt = async |order| {
        let thread = pay(order).await;
        assert_ne!(thread["state"], "finished", "{thread}");
        let asked = served.until(&thread, "waiting").await;
        assert_eq!(asked["requests"][0]["kind"], "reconcile", "{order}");
    };
    join_all(["sampling", "lost", "passed on"].map(stays_in_doubt)).await;
    assert_eq!(pay("busy").await["in_doubt"], json!([]));

    let mut calls = server.seen("POST");
    calls.retain(|request| request.json()["method"] == "tools/call");
    assert_eq!(calls.len(), 4);
    assert_eq!(
        calls[0].headers["authorization"],
        "Basic dXNlcjpwYXNzd29yZA=="
    );
    assert_eq!(format!("http://{}", calls[0].headers["host"]), server.url);
}
