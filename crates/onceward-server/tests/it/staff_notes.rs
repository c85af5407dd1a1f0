//! What an operator writes about an effect reaches neither the model nor the thread's owner.

use onceward::testing::Fault;
use serde_json::{Value, json};

use crate::harness::{FINANCE, Harness, OPERATOR, OWNER, Reply, eventually, id};

const NOTE: &str = "suspected fraud";

/// The first call opens the conversation, and a later one joins it.
async fn ag_ui(server: &Harness) -> Reply {
    let message = json!({"id": "m", "role": "user", "content": "charge 1043 500"});
    let input = json!({"threadId": "a", "runId": "r", "messages": [message]});
    server.post(OWNER, "/ag-ui/billing", input).await
}

async fn open_request(server: &Harness, kind: &str) -> Value {
    let url = format!("/api/v1/requests?state=open&kind={kind}");
    eventually(async || {
        let page = server.get(OPERATOR, &url).await.expect(200);
        page["items"].get(0).cloned()
    })
    .await
}

/// Settles a charge in doubt, and then acknowledges an alarm and releases the key, each with the note.
async fn write_notes(server: &Harness, outcome: &str) -> Value {
    server.billing.bank.fail_next(Fault::LoseReply);
    ag_ui(server).await;
    let approval = open_request(server, "approval").await;
    let yes = json!({"approved": true});
    server.answer(FINANCE, &approval, yes).await.expect(200);

    let request = open_request(server, "reconcile").await;
    let answer = json!({"outcome": outcome, "reason": NOTE});
    // `failed` is refused until the attempt's deadline.
    eventually(async || {
        let reply = server.answer(OPERATOR, &request, answer.clone()).await;
        (reply.status == 200).then_some(())
    })
    .await;

    let effect = request["effect_id"].as_str().unwrap();
    let contrary = if outcome == "done" { "failed" } else { "done" };
    let writes = [
        ("report", json!({"outcome": contrary})),
        ("acknowledge", json!({"reason": NOTE})),
        ("release", json!({"reason": NOTE})),
    ];
    for (verb, body) in writes {
        let url = format!("/api/v1/effects/{effect}/{verb}");
        server.post(OPERATOR, &url, body).await.expect(200);
    }
    request
}

/// The owner's live stream, from its start to the release.
async fn streamed(server: &Harness, thread: &str) -> String {
    let request = server.request(OWNER, "GET", &format!("/api/v1/threads/{thread}/events"));
    let request = request.header("accept", "text/event-stream");
    let mut response = request.send().await.unwrap();
    let mut text = String::new();
    while !(text.contains("event: released") && text.ends_with("\n\n")) {
        let chunk = response.chunk().await.unwrap().expect("the stream ended");
        text += &String::from_utf8_lossy(&chunk);
    }
    text
}

#[tokio::test]
async fn an_operators_notes_are_for_staff_only() {
    for outcome in ["failed", "done"] {
        let server = Harness::new().await;
        let request = write_notes(&server, outcome).await;
        let thread = request["thread_id"].as_str().unwrap();
        let effect = request["effect_id"].as_str().unwrap();
        let request = id(&request);

        let with_the_note = [
            format!("/api/v1/threads/{thread}/events"),
            format!("/api/v1/requests/{request}"),
            format!("/api/v1/effects/{effect}"),
            format!("/threads/{thread}"),
            format!("/requests/{request}"),
            format!("/effects/{effect}"),
        ];
        for url in &with_the_note {
            assert!(server.get(OPERATOR, url).await.text.contains(NOTE), "{url}");
        }
        let others = [
            format!("/api/v1/threads/{thread}"),
            format!("/playground/{thread}"),
            format!("/v1/threads/{thread}/state"),
            format!("/v1/threads/{thread}/messages"),
        ];
        for url in with_the_note.iter().chain(&others) {
            let reply = server.get(OWNER, url).await;
            assert_eq!(reply.status, 200, "{url}: {}", reply.text);
            assert!(!reply.text.contains(NOTE), "{url}: {}", reply.text);
        }

        let joined = ag_ui(&server).await.text;
        assert!(joined.contains("Results: "), "{joined}");
        let read_by_model = format!("{:?}", server.billing.model.requests());
        for text in [joined, streamed(&server, thread).await, read_by_model] {
            assert!(!text.contains(NOTE), "{text}");
        }
    }
}
