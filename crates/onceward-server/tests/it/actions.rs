//! Actions over HTTP.

use futures_util::future::join_all;
use onceward::testing::Fault;
use onceward_server::Limits;
use serde_json::{Value, json};

use crate::harness::{
    FINANCE, Harness, LEGAL, MONITOR, OPERATOR, OTHER, OWNER, REPORTER, Reply, STRANGER, id,
};

pub(crate) fn charge(order: &str) -> Value {
    json!({"tool": "charge_card", "args": {"order_id": order, "amount_cents": 500}})
}

fn with(mut body: Value, field: &str, value: Value) -> Value {
    body[field] = value;
    body
}

impl Harness {
    /// Replies once the action stops running.
    pub(crate) async fn submit(&self, token: &str, body: Value) -> Reply {
        self.post(token, "/api/v1/actions?wait=60s", body).await
    }

    /// `verb` is `cancel` or `retry`.
    pub(crate) async fn act_on(&self, token: &str, action: &Value, verb: &str) -> Reply {
        let path = format!("/api/v1/actions/{}/{verb}?wait=60s", id(action));
        self.post(token, &path, json!({})).await
    }

    async fn action(&self, token: &str, action: &Value, query: &str) -> Reply {
        let path = format!("/api/v1/actions/{}{query}", id(action));
        self.get(token, &path).await
    }
}

#[tokio::test]
async fn equal_submissions_on_two_nodes_have_one_card_and_a_wait_sees_the_other_pay() {
    let server = Harness::new().await;
    let sibling = server.sibling(|server| server).await;
    let body = with(charge("1043"), "note", json!("It arrived broken"));
    let nodes = [&server, &sibling].into_iter().cycle().take(8);
    let replies = join_all(nodes.map(|node| node.submit(OWNER, body.clone()))).await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 200, 201]);

    let action = &replies[0].json;
    assert_eq!(action["state"], "waiting");
    assert_eq!(action["over"], false);
    assert_eq!(
        replies[0].headers["location"],
        format!("/api/v1/actions/{}", id(action))
    );
    assert!(!replies[0].text.contains("staff-only"));
    let cards = server.get(FINANCE, "/api/v1/requests").await.expect(200);
    assert_eq!(cards["items"].as_array().unwrap().len(), 1);
    let card = &cards["items"][0];
    assert_eq!(card["action_id"], action["id"]);
    assert_eq!(card["input"]["note"], "It arrived broken");

    let (waited, _) = tokio::join!(
        server.action(OWNER, action, "?wait=60s"),
        sibling.answer(FINANCE, card, json!({"approved": true})),
    );
    let done = waited.expect(200);
    assert_eq!(done["state"], "done");
    assert_eq!(done["data"]["amount_cents"], 500);
    assert_eq!(server.billing.paid(), [500]);
    let retried = server.act_on(OWNER, action, "retry").await;
    retried.problem(409, "cannot_retry");
}

#[tokio::test]
async fn a_bad_submission_is_refused_with_its_path_and_records_nothing() {
    let server = Harness::new().await;
    let wrong_amount = json!({"order_id": "1", "amount_cents": 0});
    let huge = json!({"text": "x".repeat(17 << 10)});
    for (field, value, code, path) in [
        ("tool", json!("wire"), "unknown_tool", "/tool"),
        ("args", wrong_amount, "invalid_input", "/args/amount_cents"),
        ("scope", json!(""), "invalid_input", "/scope"),
        ("note", json!("x".repeat(4001)), "invalid_input", "/note"),
        ("metadata", json!([]), "invalid_body", "/metadata"),
        ("metadata", huge.clone(), "invalid_input", "/metadata"),
        ("call_id", json!("c1"), "invalid_body", "/call_id"),
    ] {
        let reply = server.submit(OWNER, with(charge("1"), field, value)).await;
        assert_eq!(reply.problem(422, code)["path"], path);
    }
    let thread = json!({"input": "Hi", "metadata": huge});
    let reply = server.post(OWNER, "/api/v1/threads", thread).await;
    assert_eq!(reply.problem(422, "invalid_input")["path"], "/metadata");

    let threads = server.get(OPERATOR, "/api/v1/threads").await.expect(200);
    assert_eq!(threads["items"], json!([]));
}

#[tokio::test]
async fn roles_and_tenants_apply_as_they_do_to_threads() {
    let server = Harness::new().await;
    for token in [REPORTER, MONITOR] {
        let reply = server.submit(token, charge("1")).await;
        reply.problem(403, "forbidden");
        let tools = server.get(token, "/api/v1/tools").await.expect(200);
        assert_eq!(tools["items"], json!([]));
    }
    let tools = server.get(OWNER, "/api/v1/tools").await.expect(200);
    assert_eq!(tools["items"][0]["name"], "charge_card");
    assert_eq!(tools["items"][0]["kind"], "effect");

    let action = server.submit(OWNER, charge("1")).await.expect(201);
    for token in [OTHER, LEGAL, STRANGER] {
        let read = server.action(token, &action, "").await;
        read.problem(404, "not_found");
        let cancelled = server.act_on(token, &action, "cancel").await;
        cancelled.problem(404, "not_found");
    }
    server.action(FINANCE, &action, "").await.expect(200);
    let cancelled = server.act_on(FINANCE, &action, "cancel").await;
    cancelled.problem(403, "forbidden");

    let cancelled = server.act_on(OPERATOR, &action, "cancel").await;
    assert_eq!(cancelled.expect(200)["state"], "cancelled");
    let retried = server.act_on(OPERATOR, &action, "retry").await;
    retried.problem(403, "forbidden");
    let retried = server.act_on(OWNER, &action, "retry").await.expect(200);
    assert_eq!(retried["state"], "waiting");
    assert_eq!(retried["id"], action["id"]);
}

#[tokio::test]
async fn the_thread_routes_cannot_start_or_continue_an_action() {
    let server = Harness::new().await;
    let mail = json!({"tool": "send_mail", "args": {}});
    let forged = json!({"agent": "onceward.actions", "input": mail});
    let started = server.post(OWNER, "/api/v1/threads", forged).await;
    started.problem(422, "unknown_agent");

    let action = server.submit(OWNER, mail.clone()).await.expect(201);
    let path = format!("/api/v1/threads/{}", action["thread_id"].as_str().unwrap());
    let input = json!({"input": mail, "on_busy": "cancel"});
    let sent = server.post(OWNER, &format!("{path}/inputs"), input).await;
    sent.problem(422, "invalid_input");
    let thread = server.get(OWNER, &path).await.expect(200);
    assert_eq!(thread["action_id"], action["id"]);
    assert_eq!(server.billing.mails.requests(), 1);
}

#[tokio::test]
async fn a_repeat_passes_the_limit_that_its_action_used_up() {
    let server = Harness::with(|server| server.limits(Limits::new().turns_per_user(1))).await;
    let first = server.submit(OWNER, charge("1")).await.expect(201);
    server.submit(OWNER, charge("1")).await.expect(200);
    let second = server.submit(OWNER, charge("2")).await;
    second.problem(429, "too_many_turns");

    server.act_on(OWNER, &first, "cancel").await.expect(200);
    server.submit(OWNER, charge("2")).await.expect(201);
    let retried = server.act_on(OWNER, &first, "retry").await;
    retried.problem(429, "too_many_turns");
}

#[tokio::test]
async fn a_proposal_opens_a_card_and_starts_nothing_else() {
    let server = Harness::new().await;
    let propose = async |body| {
        let reply = server.post(OWNER, "/api/v1/actions/propose", body).await;
        reply.expect(200)["action"].take()
    };
    let mail = json!({"tool": "send_mail", "args": {}});
    assert_eq!(propose(mail).await, Value::Null);
    assert_eq!(server.billing.mails.requests(), 0);

    let proposed = propose(charge("1")).await;
    assert_eq!(proposed["state"], "waiting");
    let submitted = server.submit(OWNER, charge("1")).await.expect(200);
    assert_eq!(submitted["requests"], proposed["requests"]);
}

#[tokio::test]
async fn doubt_is_an_ordinary_reply_and_a_wait_lasts_through_it() {
    let server = Harness::new().await;
    server.billing.mails.fail_next(Fault::LoseReply);
    let mail = json!({"tool": "send_mail", "args": {}});
    let action = server.submit(OWNER, mail).await.expect(201);
    assert_eq!(action["state"], "in_doubt");
    let retried = server.act_on(OWNER, &action, "retry").await;
    retried.problem(409, "cannot_retry");

    let settle = async {
        let request = crate::harness::eventually(async || {
            let now = server.action(OWNER, &action, "").await.expect(200);
            now["requests"].get(0).cloned()
        });
        let answer = json!({"outcome": "done", "reason": "Asked our man at the bank"});
        server.answer(OPERATOR, &request.await, answer).await
    };
    let (waited, _) = tokio::join!(server.action(OWNER, &action, "?wait=60s"), settle);
    assert!(!waited.text.contains("our man"));
    assert_eq!(waited.expect(200)["state"], "done");
}
