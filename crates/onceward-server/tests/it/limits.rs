//! Limits, on one node and on several.

use onceward_server::Limits;
use serde_json::json;

use crate::harness::*;

async fn limited(limits: Limits) -> Harness {
    Harness::with(|server| server.limits(limits)).await
}

async fn say(server: &Harness, token: &str, input: &str) -> Reply {
    server
        .post(token, "/api/v1/threads?wait=60s", json!({"input": input}))
        .await
}

/// The count starts anew each minute, so it may take twice the limit.
async fn until_refused(nodes: &[&Harness], token: &str, limit: usize) -> Reply {
    for node in nodes.iter().cycle().take(2 * limit + 1) {
        let reply = node.get(token, "/api/v1/me").await;
        if reply.status != 200 {
            return reply;
        }
    }
    panic!("no call was refused");
}

#[tokio::test]
async fn a_large_body_is_refused() {
    let server = limited(Limits::new().body_bytes(100)).await;
    say(&server, OWNER, &"a".repeat(88)).await.expect(201);
    for size in [89, 5 << 20] {
        say(&server, OWNER, &"a".repeat(size))
            .await
            .problem(413, "body_too_large");
    }
}

#[tokio::test]
async fn each_user_has_their_own_rate() {
    let server = limited(Limits::new().calls_per_minute(3)).await;
    let refusal = until_refused(&[&server], OWNER, 3).await;
    assert!(refusal.headers.contains_key("retry-after"));
    refusal.problem(429, "rate_limited");
    server.get(STRANGER, "/api/v1/me").await.expect(200);
}

#[tokio::test]
async fn turns_under_way_are_limited_and_a_repeat_is_no_new_turn() {
    let server = limited(Limits::new().turns_per_user(2)).await;
    let keyed = || {
        server
            .request(OWNER, "POST", "/api/v1/threads")
            .header("idempotency-key", "k")
            .body(r#"{"input": "ask"}"#)
    };
    let first = Reply::of(keyed()).await.expect(201);
    let rush = futures_util::future::join_all((0..8).map(|_| say(&server, OWNER, "ask"))).await;
    assert_eq!(
        rush.iter()
            .filter(|reply| reply.json["code"] == "too_many_turns")
            .count(),
        7
    );
    assert_eq!(id(&Reply::of(keyed()).await.expect(201)), id(&first));
    say(&server, OTHER, "ask").await.expect(201);

    let replace = json!({"input": "hello", "on_busy": "cancel"});
    server
        .post(
            OWNER,
            &format!("/api/v1/threads/{}/inputs?wait=60s", id(&first)),
            replace,
        )
        .await
        .expect(200);
    say(&server, OWNER, "ask").await.expect(201);
}

#[tokio::test]
async fn spent_tokens_stop_new_turns_but_no_approval() {
    let server = limited(Limits::new().tokens_per_day(100)).await;
    let thread = server.start("tip 7 100").await;
    say(&server, OWNER, "hello")
        .await
        .problem(429, "too_many_tokens");
    say(&server, OTHER, "hello").await.expect(201);
    let answered = server
        .answer(OWNER, &thread["requests"][0], json!({"approved": true}))
        .await;
    assert_eq!(answered.json["state"], "finished");
}

#[tokio::test]
async fn a_caller_can_only_lower_a_limit() {
    let server = limited(Limits::new().steps_per_turn(4).max_output_tokens(500)).await;
    for (steps, tokens, calls, sent) in [(100, 9000, 2, 500), (2, 20, 1, 20)] {
        let (before, limits) = (
            server.billing.model.calls(),
            json!({"steps_per_turn": steps, "max_output_tokens": tokens}),
        );
        let body = json!({"input": "mail > mail > mail", "limits": limits});
        assert_eq!(
            server
                .post(OWNER, "/api/v1/threads?wait=60s", body)
                .await
                .json["state"],
            "failed"
        );
        assert_eq!(server.billing.model.calls() - before, calls);
        assert_eq!(
            server
                .billing
                .model
                .requests()
                .last()
                .unwrap()
                .max_output_tokens,
            Some(sent)
        );
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs Redis: run scripts/test"]
async fn nodes_share_their_counts_through_redis() {
    let url = std::env::var("ONCEWARD_TEST_REDIS").unwrap();
    let limits = Limits::new().calls_per_minute(3).tokens_per_day(100);
    let shared = |server: onceward_server::Server| server.limits(limits.clone()).redis(&url);
    let one = Harness::with(shared).await;
    say(&one, OWNER, "hello").await.expect(201);
    say(&one.sibling(shared).await, OWNER, "hello")
        .await
        .problem(429, "too_many_tokens");

    let (two, three) = (one.sibling(shared).await, one.sibling(shared).await);
    until_refused(&[&one, &two, &three], OTHER, 3)
        .await
        .problem(429, "rate_limited");
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn a_silent_or_missing_redis_leaves_each_node_its_own_limits() {
    let ((_silent, hangs), (_, refuses)) = (listen().await, listen().await);
    for url in [hangs, refuses].map(|url| url.replace("http", "redis")) {
        let limits = Limits::new().tokens_per_day(100).turns_per_user(5);
        let server = Harness::with(|server| server.limits(limits.clone()).redis(&url)).await;
        say(&server, OWNER, "hello").await.expect(201);
        say(&server, OWNER, "hello")
            .await
            .problem(429, "too_many_tokens");
    }
}
