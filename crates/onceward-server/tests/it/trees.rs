//! Sub-agents and queued messages, through the API and both chat protocols.

use onceward::testing::ScriptedModel;
use onceward::trace::ModelOutput;
use onceward::{ReactAgent, Store, Tool};
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::*;

/// The agent `front` has `billing` deal with each message, and repeats its answer.
async fn with_front() -> Harness {
    let model = ScriptedModel::from_fn(|request| match request.last_results() {
        [] => ModelOutput::call("billing", json!({"input": request.last_user_text()})),
        [result, ..] => ModelOutput::text(result.text.clone()),
    });
    let front = ReactAgent::new(model).tool(Tool::agent("billing", "Bills."));
    let billing = Billing::new();
    let catalog = billing.catalog(Store::memory()).agent("front", front);
    Harness::serve(catalog, billing, |server| server.default_agent("front")).await
}

fn yes() -> Value {
    json!({"approved": true})
}

async fn events(server: &Harness, thread: &str, kind: &str) -> Vec<Value> {
    let path = format!("/api/v1/threads/{thread}/events");
    let page = server.get(OWNER, &path).await.expect(200);
    let all = page["items"].as_array().unwrap().iter();
    all.filter(|event| event["type"] == kind).cloned().collect()
}

#[tokio::test]
async fn a_childs_request_shows_on_the_root_in_its_events_and_once_in_the_inbox() {
    let server = with_front().await;
    let body = json!({"input": "charge 1043 500"});
    let root = server
        .post(OWNER, "/api/v1/threads?wait=60s", body)
        .await
        .expect(201);
    let (request, child) = (&root["requests"][0], &root["children"][0]);
    assert_eq!(
        (&root["state"], &request["thread_id"]),
        (&json!("waiting"), &child["id"]),
        "{root}"
    );
    assert_eq!(request["agent"], "billing");
    assert_eq!(
        events(&server, id(&root), "request").await[0]["request_id"],
        request["id"]
    );
    let inbox = server.get(FINANCE, "/api/v1/requests").await.expect(200);
    assert_eq!(inbox["items"].as_array().unwrap().len(), 1);

    let child_path = format!("/api/v1/threads/{}", id(child));
    server
        .get(OTHER, &child_path)
        .await
        .problem(404, "not_found");
    let sent = server
        .post(
            OWNER,
            &format!("{child_path}/inputs"),
            json!({"input": "Hi"}),
        )
        .await;
    assert_eq!(sent.status, 409, "{}", sent.text);
    server
        .answer(OWNER, request, yes())
        .await
        .problem(403, "forbidden");
    server.answer(FINANCE, request, yes()).await.expect(200);
    let path = format!("/api/v1/threads/{}", id(&root));
    eventually(async || (server.get(OWNER, &path).await.json["state"] == "finished").then_some(()))
        .await;
    assert_eq!(server.billing.paid(), [500]);
}

fn last_event(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.text);
    let mut data = reply
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    serde_json::from_str(data.next_back().unwrap()).unwrap()
}

#[tokio::test]
async fn a_childs_request_is_answered_through_ag_ui() {
    let server = with_front().await;
    let messages = json!([{"id": "1", "role": "user", "content": "tip 1043 500"}]);
    let mut run = json!({"threadId": "a", "runId": "r", "messages": messages});
    let paused = last_event(&server.post(OWNER, "/ag-ui/front", run.clone()).await);
    let interrupt = &paused["outcome"]["interrupts"][0];
    assert_eq!(
        interrupt["metadata"]["value"]["args"]["amount_cents"], 500,
        "{paused}"
    );

    run["resume"] =
        json!([{"interruptId": interrupt["id"], "status": "resolved", "payload": yes()}]);
    for _ in 0..2 {
        let ended = last_event(&server.post(OWNER, "/ag-ui/front", run.clone()).await);
        assert_eq!(ended["outcome"]["type"], "success", "{ended}");
    }
    assert_eq!(server.billing.paid(), [500]);
}

fn said(text: &str) -> Value {
    let message = json!({"role": "user", "content": [{"type": "text", "text": text}]});
    json!({"messages": [message], "config": {"thread_id": "a"}, "response_granularity": "full"})
}

#[tokio::test]
async fn a_childs_request_is_answered_through_the_10xgraph_routes() {
    let server = with_front().await;
    let paused = server
        .post(OWNER, "/v1/graph/invoke", said("tip 1043 500"))
        .await
        .expect(200);
    let interrupt = &paused["data"]["state"]["execution_meta"]["interrupt_data"]["interrupt"];
    let resume =
        json!({"resume": yes(), "interrupt_id": interrupt["id"], "config": {"thread_id": "a"}});
    let ended = server
        .post(OWNER, "/v1/graph/invoke", resume)
        .await
        .expect(200);
    assert!(
        ended["data"]["messages"].to_string().contains("Results: "),
        "{ended}"
    );
    assert_eq!(server.billing.paid(), [500]);
}

#[tokio::test]
async fn messages_queued_on_each_route_and_on_two_nodes_are_answered_in_order_after_a_restart() {
    let first = Harness::new().await;
    let second = first.sibling(|server| server).await;
    let thread = first.start("charge 1043 500").await;
    let (thread_id, request) = (id(&thread), &thread["requests"][0]);

    let path = format!("/api/v1/threads/{thread_id}/inputs");
    let queued = second
        .post(OWNER, &path, json!({"input": "one", "on_busy": "queue"}))
        .await;
    assert_eq!(queued.expect(200)["queued"], 1);
    let messages = json!([{"id": "2", "role": "user", "content": "two"}]);
    let run = json!({"threadId": thread_id, "runId": "r", "messages": messages, "forwardedProps": {"onBusy": "queue"}});
    for node in [&first, &second] {
        let paused = last_event(&node.post(OWNER, "/ag-ui/billing", run.clone()).await);
        assert_eq!(paused["outcome"]["type"], "interrupt", "{paused}");
    }
    let mut third = said("three");
    third["config"]["thread_id"] = thread_id.into();
    third["on_busy"] = "queue".into();
    second
        .post(OWNER, "/v1/graph/invoke", third)
        .await
        .expect(200);

    second.stop().await;
    let server = first.restart().await;
    let ended = server.answer(FINANCE, request, yes()).await.expect(200);
    assert_eq!(
        (&ended["state"], &ended["queued"]),
        (&json!("finished"), &json!(0))
    );
    let replies = events(&server, thread_id, "model_output").await;
    let texts: Vec<&Value> = replies[2..].iter().map(|reply| &reply["text"]).collect();
    assert_eq!(texts, ["You said: one", "You said: two", "You said: three"]);
}

#[tokio::test]
async fn a_full_queue_says_so() {
    let server = Harness::new().await;
    let path = format!("/api/v1/threads/{}/inputs", id(&server.start("ask").await));
    let message = json!({"input": "Hello", "on_busy": "queue"});
    for _ in 0..100 {
        server.post(OWNER, &path, message.clone()).await.expect(200);
    }
    server
        .post(OWNER, &path, message)
        .await
        .problem(409, "queue_full");
}
