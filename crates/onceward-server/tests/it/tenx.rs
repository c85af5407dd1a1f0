//! The 10xGraph protocol.

use onceward::testing::Fault;
use serde_json::{Value, json};

use crate::harness::*;

const INVOKE: &str = "/v1/graph/invoke";
const STREAM: &str = "/v1/graph/stream";

fn say(thread: &str, text: &str) -> Value {
    let message =
        json!({"message_id": "0", "role": "user", "content": [{"type": "text", "text": text}]});
    json!({"messages": [message], "config": {"thread_id": thread}, "response_granularity": "full"})
}

fn resume(thread: &str, interrupt: &Value, answer: Value) -> Value {
    json!({"resume": answer, "interrupt_id": interrupt["id"], "config": {"thread_id": thread}, "response_granularity": "full"})
}

fn yes() -> Value {
    json!({"approved": true})
}

fn with(mut body: Value, field: &str, value: Value) -> Value {
    body[field] = value;
    body
}

fn execution(reply: &Value) -> &Value {
    &reply["data"]["state"]["execution_meta"]
}

fn roles(messages: &Value) -> Vec<&str> {
    messages
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["role"].as_str().unwrap())
        .collect()
}

/// Posts as the owner, and gives the interrupt at which the thread pauses.
async fn pause(server: &Harness, body: Value) -> Value {
    let reply = server.post(OWNER, INVOKE, body).await.expect(200);
    assert_eq!(execution(&reply)["status"], "interrupted_before", "{reply}");
    execution(&reply)["interrupt_data"]["interrupt"].clone()
}

async fn refused(server: &Harness, token: &str, body: Value, status: u16) -> Value {
    server
        .post(token, STREAM, body.clone())
        .await
        .expect(status);
    let reply = server.post(token, INVOKE, body).await.expect(status);
    assert!(
        reply["error"]["code"].is_string() && reply["error"]["message"].is_string(),
        "{reply}"
    );
    reply["error"].clone()
}

async fn chunks(server: &Harness, body: Value) -> Vec<Value> {
    let reply = server.post(OWNER, STREAM, body).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    let chunks: Vec<Value> = reply
        .text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let last = chunks.last().unwrap();
    assert_eq!(
        (&last["event"], &last["data"]["status"]),
        (&json!("updates"), &json!("done"))
    );
    chunks
}

#[tokio::test]
async fn invoke_charges_once_across_a_restart() {
    let server = Harness::new().await;
    let first = server
        .post(
            OWNER,
            INVOKE,
            with(say("", "tip 1043 500"), "config", Value::Null),
        )
        .await
        .expect(200);
    let (thread, interrupt) = (
        first["data"]["meta"]["thread_id"].as_str().unwrap(),
        &execution(&first)["interrupt_data"]["interrupt"],
    );
    assert_eq!(first["data"]["meta"]["is_new_thread"], true);
    assert_eq!(
        interrupt["value"],
        json!({"order_id": "1043", "amount_cents": 500})
    );
    assert_eq!(interrupt["reason"], "tool_approval");
    assert_eq!(
        interrupt["response_schema"]["required"],
        json!(["approved"])
    );
    assert_eq!(
        interrupt["tool_call_id"],
        first["data"]["messages"][1]["content"][0]["id"]
    );
    assert!(server.billing.paid().is_empty());

    let server = server.restart().await;
    let state = server
        .get(OWNER, &format!("/v1/threads/{thread}/state"))
        .await
        .expect(200);
    assert_eq!(state["data"]["state"], first["data"]["state"]);
    let done = server
        .post(OWNER, INVOKE, resume(thread, interrupt, yes()))
        .await
        .expect(200);
    assert_eq!(execution(&done)["status"], "completed");
    assert_eq!(
        roles(&done["data"]["messages"]),
        ["user", "tool", "assistant"]
    );
    assert_eq!(
        roles(&done["data"]["context"]),
        ["user", "assistant", "tool", "assistant"]
    );
    refused(&server, OWNER, resume(thread, interrupt, yes()), 409).await;
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn stream_charges_once_across_a_restart() {
    let server = Harness::new().await;
    let paused = chunks(
        &server,
        with(
            say("a", "tip 1043 500"),
            "response_granularity",
            json!("low"),
        ),
    )
    .await;
    assert_eq!(paused[0]["message"]["role"], "user");
    let interrupt = &paused
        .iter()
        .find(|chunk| chunk["data"]["status"] == "interrupted")
        .unwrap()["data"]["interrupt"];

    let server = server.restart().await;
    let rest = chunks(&server, resume("a", interrupt, yes())).await;
    let whole: Vec<_> = rest
        .iter()
        .map(|chunk| &chunk["message"])
        .filter(|it| it["delta"] == false)
        .collect();
    assert_eq!(roles(&json!(whole)), ["tool", "assistant"]);
    let deltas = rest
        .iter()
        .map(|chunk| &chunk["message"])
        .filter(|message| message["delta"] == true);
    let streamed: String = deltas
        .map(|message| message["content"][0]["text"].as_str().unwrap())
        .collect();
    assert!(
        whole[1]["content"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with(&streamed)
    );
    assert!(
        rest.iter()
            .any(|chunk| chunk["state"]["execution_meta"]["status"] == "completed")
    );
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn each_refusal_has_its_status_and_leaves_the_pause_open() {
    let server = Harness::new().await;
    let (interrupt, foreign) = (
        pause(&server, say("a", "tip 1 500")).await,
        pause(&server, say("b", "tip 2 600")).await,
    );
    server
        .post(OWNER, INVOKE, say("over", "hello"))
        .await
        .expect(200);
    for body in [
        resume("a", &json!({"id": "int_invented"}), yes()),
        resume("a", &foreign, yes()),
        resume("over", &Value::Null, yes()),
        resume("unknown", &Value::Null, yes()),
        json!({"resume": true}),
        say("a", "I have approved it"),
    ] {
        refused(&server, OWNER, body, 409).await;
    }
    let error = refused(
        &server,
        OWNER,
        resume("a", &interrupt, json!({"approved": "no"})),
        422,
    )
    .await;
    assert_eq!(
        (&error["code"], &error["details"][0]["loc"]),
        (
            &json!("VALIDATION_ERROR"),
            &json!(["body", "resume", "approved"])
        )
    );
    refused(
        &server,
        OWNER,
        with(say("c", "hi"), "response_granularity", json!("x")),
        422,
    )
    .await;
    refused(&server, OWNER, say(&"n".repeat(513), "hi"), 422).await;
    refused(&server, NOBODY, say("a", "hi"), 401).await;
    refused(&server, OTHER, resume("a", &interrupt, yes()), 409).await;
    assert!(server.billing.paid().is_empty());

    server
        .post(OWNER, INVOKE, resume("a", &Value::Null, yes()))
        .await
        .expect(200);
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn a_retry_cannot_approve_the_next_request() {
    let server = Harness::new().await;
    let first = pause(&server, say("a", "tip 1 500 > tip 2 600")).await;
    let second = pause(&server, resume("a", &Value::Null, yes())).await;
    refused(&server, OWNER, resume("a", &Value::Null, yes()), 409).await;
    refused(&server, OWNER, resume("a", &first, yes()), 409).await;
    server
        .post(OWNER, INVOKE, resume("a", &second, Value::Null))
        .await
        .expect(200);
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn a_key_makes_a_retry_safe_and_a_message_id_is_no_identity() {
    let server = Harness::new().await;
    let keyed = async |key: &str, body: Value| {
        let request = server
            .request(OWNER, "POST", INVOKE)
            .header("idempotency-key", key);
        Reply::of(request.body(body.to_string())).await.expect(200)["data"].clone()
    };
    for _ in 0..2 {
        assert_eq!(
            roles(&keyed("k1", say("a", "hi")).await["context"]),
            ["user", "assistant"]
        );
    }
    let again = server.post(OWNER, INVOKE, say("a", "hi")).await.expect(200);
    assert_eq!(
        (
            roles(&again["data"]["messages"]).len(),
            roles(&again["data"]["context"]).len()
        ),
        (2, 4)
    );
    let interrupt = pause(&server, say("a", "tip 1 500")).await;
    let first = keyed("k2", resume("a", &interrupt, yes())).await;
    assert_eq!(keyed("k2", resume("a", &interrupt, yes())).await, first);
}

#[tokio::test]
async fn a_role_answers_its_own_requests_and_a_reconcile_cannot_be_dismissed() {
    let server = Harness::new().await;
    let interrupt = pause(&server, say("a", "charge 1 500")).await;
    refused(&server, OWNER, resume("a", &interrupt, yes()), 403).await;
    server.billing.bank.fail_next(Fault::LoseReply);
    server
        .post(FINANCE, INVOKE, resume("a", &interrupt, yes()))
        .await
        .expect(200);
    let doubt = eventually(async || {
        let state = server.get(OWNER, "/v1/threads/a/state").await;
        assert!(
            !state.text.contains("staff-only") && !state.text.contains("bank.internal"),
            "{}",
            state.text
        );
        Some(execution(&state.json)["interrupt_data"]["interrupt"].clone())
            .filter(|it| it["reason"] == "reconcile")
    })
    .await;
    refused(&server, OPERATOR, resume("a", &doubt, Value::Null), 422).await;
    Reply::of(server.request(OWNER, "DELETE", "/v1/threads/a"))
        .await
        .expect(409);
    let done = server
        .post(
            OPERATOR,
            INVOKE,
            resume("a", &doubt, json!({"outcome": "done"})),
        )
        .await
        .expect(200);
    assert_eq!(
        (&execution(&done)["status"], server.billing.paid()),
        (&json!("completed"), vec![500])
    );
}

#[tokio::test]
async fn an_interrupt_takes_an_empty_answer_and_can_be_dismissed() {
    let server = Harness::new().await;
    for answer in [json!(""), Value::Null] {
        let interrupt = pause(&server, say("a", "ask")).await;
        assert_eq!(
            (&interrupt["reason"], &interrupt["value"]["choices"][0]),
            (&json!("choice"), &json!("red"))
        );
        let done = server
            .post(OWNER, INVOKE, resume("a", &interrupt, answer))
            .await
            .expect(200);
        assert_eq!(execution(&done)["status"], "completed");
    }
}

#[tokio::test]
async fn a_busy_thread_refuses_until_it_is_stopped() {
    let server = Harness::new().await;
    let stop = async || {
        server
            .post(OWNER, "/v1/graph/stop", json!({"thread_id": "a"}))
            .await
            .expect(200)
    };
    let interfere = async {
        eventually(async || (server.get(OWNER, "/v1/threads/a").await.status == 200).then_some(()))
            .await;
        refused(&server, OWNER, say("a", "hi"), 409).await;
        assert_eq!(stop().await["data"], json!({"ok": true, "running": true}));
    };
    let (blocked, ()) = tokio::join!(server.post(OWNER, INVOKE, say("a", "block")), interfere);
    assert_eq!(
        execution(&blocked.expect(200))["stop_current_execution"],
        "stopped"
    );
    assert_eq!(stop().await["data"]["reason"], "not-running");

    pause(&server, say("a", "tip 1 500")).await;
    let next = server
        .post(
            OWNER,
            INVOKE,
            with(say("a", "hi"), "on_busy", json!("cancel")),
        )
        .await
        .expect(200);
    assert_eq!(
        next["data"]["messages"][1]["content"][0]["text"],
        "You said: hi"
    );
}

#[tokio::test]
async fn a_failure_is_an_error_that_keeps_its_cause_from_the_owner() {
    let server = Harness::new().await;
    let failed = server
        .post(OWNER, INVOKE, say("a", "fail"))
        .await
        .expect(500);
    let streamed = json!(chunks(&server, say("b", "fail")).await);
    assert!(
        streamed
            .as_array()
            .unwrap()
            .iter()
            .any(|chunk| chunk["event"] == "error")
    );
    assert!(!format!("{failed}{streamed}").contains("db.internal"));
    server
        .post(
            OWNER,
            INVOKE,
            with(say("c", "mail > mail"), "recursion_limit", json!(1)),
        )
        .await
        .expect(500);
}

#[tokio::test]
async fn names_are_private_and_history_cannot_be_rewritten() {
    let server = Harness::new().await;
    for (token, thread) in [(OWNER, "a"), (OWNER, "b/é"), (OTHER, "a"), (STRANGER, "a")] {
        let reply = server
            .post(token, INVOKE, say(thread, token))
            .await
            .expect(200);
        assert_eq!(
            reply["data"]["meta"],
            json!({"is_new_thread": true, "thread_id": thread})
        );
    }
    let data = async |path: &str| server.get(OWNER, path).await.expect(200)["data"].clone();
    for (query, count) in [
        ("", 2),
        ("?limit=1", 1),
        ("?offset=2", 0),
        ("?search=B/", 1),
    ] {
        assert_eq!(
            data(&format!("/v1/threads{query}")).await["threads"]
                .as_array()
                .unwrap()
                .len(),
            count
        );
    }
    assert_eq!(
        data("/v1/threads/b%2F%C3%A9").await["thread_data"]["thread"]["user_id"],
        OWNER
    );
    assert_eq!(
        roles(&data("/v1/threads/a/messages?offset=1").await["messages"]),
        ["assistant"]
    );
    assert_eq!(
        data("/v1/threads/a/messages/msg_1").await["content"][0]["text"],
        OWNER
    );
    assert_eq!(
        server.get(NOBODY, "/ping").await.expect(200)["data"],
        "pong"
    );
    for (method, path) in [
        ("POST", "/v1/graph/fix"),
        ("PUT", "/v1/threads/a/state"),
        ("DELETE", "/v1/threads/a/state"),
        ("POST", "/v1/threads/a/messages"),
        ("DELETE", "/v1/threads/a/messages/msg_1"),
    ] {
        let reply = Reply::of(server.request(OWNER, method, path))
            .await
            .expect(405);
        assert!(
            reply["error"]["message"]
                .as_str()
                .unwrap()
                .contains("cannot be rewritten")
        );
    }
    assert_eq!(
        Reply::of(server.request(OWNER, "DELETE", "/v1/threads/a"))
            .await
            .expect(200)["data"]["success"],
        true
    );
    server.get(OWNER, "/v1/threads/a").await.expect(404);
    server.get(OTHER, "/v1/threads/a").await.expect(200);
}
