//! What one user, one receiver or one outage can take from a node.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::routing::post;
use futures_util::future::join_all;
use onceward::store::NoticeKind;
use onceward::testing::Fault;
use onceward_server::Webhook;
use serde_json::{Value, json};

use crate::harness::*;
use crate::webhooks::{Receiver, SECRET};

/// A thread of about this many megabytes: half are inputs, and half their echoes.
async fn large_thread(server: &Harness, megabytes: usize) -> String {
    let text = "x".repeat(500_000);
    let thread = server.start(&text).await;
    let path = format!("/api/v1/threads/{}", id(&thread));
    for _ in 1..megabytes {
        let inputs = format!("{path}/inputs?wait=60s");
        let sent = server.post(OWNER, &inputs, json!({"input": text}));
        sent.await.expect(200);
    }
    path
}

#[tokio::test]
async fn a_page_of_events_is_bounded_in_bytes_and_the_pages_have_them_all() {
    let server = Harness::new().await;
    let path = large_thread(&server, 10).await;
    let (mut cursor, mut inputs) = (String::new(), 0);
    loop {
        let reply = server.get(OWNER, &format!("{path}/events{cursor}")).await;
        assert!(reply.text.len() < 5 << 20, "{}", reply.text.len());
        let page = reply.expect(200);
        inputs += page["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == "input")
            .count();
        match page["next"].as_str() {
            Some(next) => cursor = format!("?cursor={next}"),
            None => break,
        }
    }
    assert_eq!(inputs, 10);
}

#[tokio::test]
async fn a_user_who_reads_no_replies_gets_no_more_and_others_do() {
    let server = Harness::new().await;
    let path = format!("{}/events", large_thread(&server, 5).await);
    let mut unread = Vec::new();
    let refusal = loop {
        let response = server.request(OWNER, "GET", &path).send().await.unwrap();
        if response.status() != 200 {
            break response;
        }
        unread.push(response);
        assert!(unread.len() < 200, "no read was refused");
    };
    assert_eq!(refusal.status(), 429);
    server.get(OPERATOR, &path).await.expect(200);
    assert_eq!(server.start("Hello").await["state"], "finished");

    drop(unread);
    eventually(async || (server.get(OWNER, &path).await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn a_flood_of_calls_with_no_valid_token_is_limited_and_users_are_not() {
    let server = Harness::new().await;
    let refusal = eventually(async || {
        let replies = join_all((0..100).map(|_| server.get("wrong", "/api/v1/me"))).await;
        replies.into_iter().find(|reply| reply.status != 401)
    });
    refusal.await.problem(429, "rate_limited");
    server.get(OWNER, "/api/v1/me").await.expect(200);
}

#[tokio::test]
async fn notices_that_hang_hold_up_no_others_and_are_counted() {
    let (listener, url) = listen().await;
    let arrived = Arc::new(AtomicUsize::new(0));
    let count = arrived.clone();
    let receive = post(async move |body: String| {
        if body.contains("hang") {
            std::future::pending::<()>().await;
        }
        count.fetch_add(1, SeqCst);
    });
    tokio::spawn(async { axum::serve(listener, axum::Router::new().route("/", receive)).await });
    let server = Harness::with(|server| server.notify(Webhook::new(url, SECRET))).await;
    for number in 0..200 {
        server
            .start(if number % 5 == 0 { "hang" } else { "Hello" })
            .await;
    }
    eventually(async || (arrived.load(SeqCst) == 160).then_some(())).await;
    let has_backlog = async || {
        server
            .get(MONITOR, "/metrics")
            .await
            .text
            .contains("onceward_webhook_backlog 40\n")
            .then_some(())
    };
    eventually(has_backlog).await;
}

#[tokio::test]
async fn the_notice_of_a_large_thread_arrives() {
    let (receiver, webhook) = Receiver::start(&[]).await;
    let server = Harness::with(|server| server.notify(webhook)).await;
    large_thread(&server, 10).await;
    eventually(async || (receiver.bodies().len() == 10).then_some(())).await;
}

#[tokio::test]
async fn a_notice_of_a_deleted_thread_arrives_with_no_content() {
    let (receiver, webhook) = Receiver::start(&[500]).await;
    let server =
        Harness::with(|server| server.notify(webhook.events([NoticeKind::EffectSettled]))).await;
    let thread = server.start("tip private-order 500").await;
    server
        .answer(OWNER, &thread["requests"][0], json!({"approved": true}))
        .await
        .expect(200);
    let delete = server.request(OWNER, "DELETE", &format!("/api/v1/threads/{}", id(&thread)));
    Reply::of(delete).await.expect(204);

    let notice = eventually(async || receiver.bodies().get(1).cloned()).await;
    assert_eq!(
        (
            &notice["data"]["erased"],
            &notice["data"]["effect"]["state"]
        ),
        (&json!(true), &json!("done"))
    );
    assert!(!notice.to_string().contains("private-order"), "{notice}");
}

#[tokio::test]
async fn an_outage_has_one_notice_and_is_settled_in_one_call() {
    let (receiver, webhook) = Receiver::start(&[]).await;
    let kinds = [
        NoticeKind::Outage,
        NoticeKind::EffectInDoubt,
        NoticeKind::TurnFinished,
    ];
    let server = Harness::with(|server| server.notify(webhook.events(kinds))).await;
    for _ in 0..60 {
        server.billing.mails.fail_next(Fault::LoseReply);
        server.start("mail").await;
    }
    let all_asked = async || {
        let page = server
            .get(OPERATOR, "/api/v1/requests?limit=100")
            .await
            .expect(200);
        let ids = page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| request["id"].clone());
        Some(ids.collect::<Vec<_>>()).filter(|ids| ids.len() == 60)
    };
    let mut requests = eventually(all_asked).await;
    assert!(receiver.data_of("outage").await["outage"]["count"].as_u64() >= Some(10));
    let overview = server.get(OPERATOR, "/api/v1/overview").await.expect(200);
    assert_eq!(overview["doubts"][0]["count"], 60);

    let approval = server.start("charge 1043 500").await["requests"][0]["id"].take();
    requests.push(approval);
    let body = json!({"requests": requests, "answer": {"outcome": "done"}});
    let page = server
        .post(OPERATOR, "/api/v1/requests/answers", body)
        .await
        .expect(200);
    let problems: Vec<&Value> = page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["problem"]["code"])
        .collect();
    assert_eq!(
        (
            problems[..60].iter().all(|code| code.is_null()),
            problems[60]
        ),
        (true, &json!("forbidden"))
    );
    let count = |kind: &str| {
        receiver
            .bodies()
            .iter()
            .filter(|body| body["type"] == kind)
            .count()
    };
    eventually(async || (count("turn_finished") == 60).then_some(())).await;
    assert_eq!((count("outage"), server.billing.mails.requests()), (1, 60));
}
