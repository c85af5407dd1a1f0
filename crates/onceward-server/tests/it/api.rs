//! Threads, requests and effects through the API.

use onceward::testing::Fault;
use serde_json::{Value, json};

use crate::harness::*;

fn yes() -> Value {
    json!({"approved": true})
}

fn path(thread: &Value, rest: &str) -> String {
    format!("/api/v1/threads/{}{rest}", id(thread))
}

async fn keyed(server: &Harness, token: &str, key: &str, path: &str, body: Value) -> Reply {
    Reply::of(
        server
            .request(token, "POST", path)
            .header("idempotency-key", key)
            .body(body.to_string()),
    )
    .await
}

/// A charge whose reply was lost, once an operator has been asked about it.
async fn in_doubt(server: &Harness) -> Value {
    server.billing.bank.fail_next(Fault::LoseReply);
    let thread = server.start("charge 1043 500").await;
    server
        .answer(FINANCE, &thread["requests"][0], yes())
        .await
        .expect(200);
    eventually(async || {
        let thread = server.get(OPERATOR, &path(&thread, "")).await.expect(200);
        (thread["requests"][0]["kind"] == "reconcile").then_some(thread)
    })
    .await
}

#[tokio::test]
async fn a_charge_is_approved_across_a_restart_and_paid_once() {
    let server = Harness::new().await;
    let thread = server.start("mail; charge 1043 500").await;
    let request = &server
        .get(FINANCE, "/api/v1/requests?state=open")
        .await
        .expect(200)["items"][0];
    assert_eq!(
        (&thread["state"], &request["kind"]),
        (&json!("waiting"), &json!("approval"))
    );
    assert_eq!(
        request["value"]["args"],
        json!({"order_id": "1043", "amount_cents": 500})
    );
    assert_eq!(request["input"], "mail; charge 1043 500");

    let server = server.restart().await;
    for _ in 0..2 {
        assert_eq!(
            server.answer(FINANCE, request, yes()).await.expect(200)["state"],
            "finished"
        );
    }
    assert_eq!(
        (server.billing.paid(), server.billing.mails.requests()),
        (vec![500], 1)
    );
    let events = server
        .get(OWNER, &path(&thread, "/events"))
        .await
        .expect(200);
    let of_type = |name: &str| {
        events["items"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|event| event["type"] == name)
            .unwrap()
    };
    assert_eq!(
        (
            &of_type("input")["actor"],
            &of_type("effect_result")["outcome"]
        ),
        (&json!(FINANCE), &json!("done"))
    );
    assert_eq!(
        of_type("effect_intent")["idempotency_key"],
        server.billing.bank.payments()[0].idempotency_key
    );
}

#[tokio::test]
async fn one_approval_at_two_nodes_pays_once() {
    let one = Harness::new().await;
    let two = one.sibling(|server| server).await;
    for order in 0..10 {
        let request = &one.start(&format!("charge {order} 500")).await["requests"][0];
        let (first, second) = tokio::join!(
            one.answer(FINANCE, request, yes()),
            two.answer(FINANCE_2, request, yes())
        );
        assert_eq!(
            (
                first.status.min(second.status),
                first.status.max(second.status)
            ),
            (200, 409)
        );
    }
    assert_eq!(one.billing.paid(), [500; 10]);
}

#[tokio::test]
async fn each_bad_answer_has_its_own_error_and_changes_nothing() {
    let server = Harness::new().await;
    let thread = server.start("charge 1043 500").await;
    let request = &thread["requests"][0];
    let problem = server
        .answer(FINANCE, request, json!({"approved": "no"}))
        .await
        .problem(422, "invalid_answer");
    assert_eq!(problem["path"], "/answer/approved");
    let edit = json!({"approved": true, "args": {"order_id": "9"}});
    assert_eq!(
        server
            .answer(FINANCE, request, edit)
            .await
            .problem(422, "invalid_answer")["path"],
        "/answer/args/order_id"
    );
    server
        .answer(OWNER, request, yes())
        .await
        .problem(403, "forbidden");
    server
        .answer(
            FINANCE,
            &json!({"id": format!("{}.00000000", id(&thread))}),
            yes(),
        )
        .await
        .problem(404, "not_found");
    let link = format!("/api/v1/requests/{}/answer?answer=true", id(request));
    server
        .get(FINANCE, &link)
        .await
        .problem(405, "method_not_allowed");
    assert_eq!(
        server.get(OWNER, &path(&thread, "")).await.expect(200),
        thread
    );

    server
        .post(OWNER, &path(&thread, "/inputs"), json!({"input": "hello"}))
        .await
        .problem(409, "busy");
    assert_eq!(
        server
            .post(OWNER, &path(&thread, "/cancel?wait=60s"), json!({}))
            .await
            .json["state"],
        "cancelled"
    );
    server
        .answer(FINANCE, request, yes())
        .await
        .problem(409, "closed");
    server.start("charge brief 500").await;
    let expired = eventually(async || {
        server
            .get(FINANCE, "/api/v1/requests?state=expired")
            .await
            .json["items"]
            .get(0)
            .cloned()
    });
    server
        .answer(FINANCE, &expired.await, yes())
        .await
        .problem(409, "expired");
    assert_eq!(server.billing.bank.requests(), 0);
}

#[tokio::test]
async fn an_answer_reaches_only_its_own_action() {
    let server = Harness::new().await;
    let thread = server
        .start("charge a 100; charge b 200 > charge c 50000")
        .await;
    let of = |order: &str| {
        thread["requests"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["value"]["args"]["order_id"] == order)
            .unwrap()
    };
    server
        .answer(FINANCE, of("b"), json!({"approved": false}))
        .await
        .expect(200);
    server
        .answer(
            FINANCE,
            of("a"),
            json!({"approved": true, "args": {"amount_cents": 40}}),
        )
        .await
        .expect(200);
    let again = server
        .answer(
            FINANCE,
            of("a"),
            json!({"approved": true, "args": {"amount_cents": 40}}),
        )
        .await;
    let large = &again.expect(200)["requests"][0];
    for _ in 0..2 {
        let votes = &server.answer(FINANCE, large, yes()).await.expect(200)["requests"][0]["votes"];
        assert_eq!(
            (votes.as_array().unwrap().len(), server.billing.paid()),
            (1, vec![40])
        );
    }
    server.answer(FINANCE_2, large, yes()).await.expect(200);
    assert_eq!(server.billing.paid(), [40, 50_000]);
}

#[tokio::test]
async fn an_idempotency_key_is_per_user_and_per_content() {
    let (server, start, mail) = (
        Harness::new().await,
        "/api/v1/threads?wait=60s",
        json!({"input": "mail"}),
    );
    let send = || keyed(&server, OWNER, "k", start, mail.clone());
    let (first, second) = tokio::join!(send(), send());
    let (first, second) = (first.expect(201), second.expect(201));
    assert_eq!((&first, server.billing.mails.requests()), (&second, 1));
    keyed(&server, OWNER, "k", start, json!({"input": "hello"}))
        .await
        .problem(422, "idempotency_key_reused");
    assert_ne!(
        id(&keyed(&server, OTHER, "k", start, mail.clone())
            .await
            .expect(201)),
        id(&first)
    );
    for _ in 0..2 {
        keyed(
            &server,
            OWNER,
            "next",
            &path(&first, "/inputs?wait=60s"),
            mail.clone(),
        )
        .await
        .expect(200);
    }
    assert_eq!(server.billing.mails.requests(), 3);
    keyed(&server, OWNER, &"k".repeat(256), start, mail)
        .await
        .problem(422, "invalid_parameter");
}

#[tokio::test]
async fn a_run_goes_on_after_its_reply_and_a_cancel_frees_the_thread() {
    let server = Harness::new().await;
    let reply = server
        .post(
            OWNER,
            "/api/v1/threads?wait=10ms",
            json!({"input": "block"}),
        )
        .await;
    assert_eq!(reply.headers["location"], path(&reply.json, ""));
    let thread = reply.expect(201);
    assert_eq!(thread["state"], "running");
    server.billing.unblock();
    assert_eq!(
        server.get(OWNER, &path(&thread, "?wait=60s")).await.json["answer"],
        "Results: unblocked"
    );

    server
        .post(OWNER, &path(&thread, "/inputs"), json!({"input": "block"}))
        .await
        .expect(200);
    let hello = json!({"input": "hello", "on_busy": "cancel"});
    assert_eq!(
        server
            .post(OWNER, &path(&thread, "/inputs?wait=1m"), hello)
            .await
            .json["answer"],
        "You said: hello"
    );
}

#[tokio::test]
async fn a_report_settles_doubt_and_a_contradiction_is_an_alarm() {
    let server = Harness::new().await;
    let thread = in_doubt(&server).await;
    Reply::of(server.request(OWNER, "DELETE", &path(&thread, "")))
        .await
        .problem(409, "effect_open");
    let metrics = server.get(MONITOR, "/metrics").await.text;
    assert!(
        metrics.contains("\nonceward_effects_in_doubt 1\n")
            && metrics.contains("\nonceward_open_requests 1\n")
    );
    assert!(
        !metrics.contains("\nonceward_oldest_effect_in_doubt_age_seconds 0.0\n"),
        "{metrics}"
    );
    assert!(
        metrics.contains("\nonceward_oldest_request_age_seconds "),
        "{metrics}"
    );
    let elsewhere = server.get(STRANGER, "/metrics").await.text;
    assert!(
        elsewhere.contains("\nonceward_effects_in_doubt 0\n")
            && !elsewhere.contains("http_requests")
    );

    let key = &server.billing.bank.payments()[0].idempotency_key;
    let found = server
        .get(
            REPORTER,
            &format!("/api/v1/effects?state=in_doubt&key=&idempotency_key={key}"),
        )
        .await;
    // A reporter is not told whose effect it is.
    let mut without_owner = thread["in_doubt"].clone();
    without_owner[0]["owner"] = Value::Null;
    assert_eq!(found.json["items"], without_owner);
    let effect = format!("/api/v1/effects/{}", id(&thread["in_doubt"][0]));
    assert_eq!(
        server.get(OPERATOR, &effect).await.json["attempts"][0]["message"],
        "the connection broke"
    );
    server
        .post(
            OPERATOR,
            &format!("{effect}/release"),
            json!({"reason": "no"}),
        )
        .await
        .problem(409, "not_done");

    let done = json!({"outcome": "done", "data": {"id": "ch_1"}});
    let settled = server
        .post(REPORTER, &format!("{effect}/report?wait=60s"), done.clone())
        .await
        .expect(200);
    assert_eq!(
        (&settled["state"], &settled["result"]["data"]["id"]),
        (&json!("done"), &json!("ch_1"))
    );
    server
        .post(
            REPORTER,
            &format!("{effect}/report"),
            json!({"outcome": "failed"}),
        )
        .await
        .expect(200);
    assert_eq!(
        server.get(OPERATOR, "/api/v1/alarms").await.json["items"][0]["id"],
        settled["id"]
    );
    server
        .post(
            OPERATOR,
            &format!("{effect}/acknowledge"),
            json!({"reason": "paid"}),
        )
        .await
        .expect(200);
    assert_eq!(
        server.get(OPERATOR, "/api/v1/alarms").await.json["items"],
        json!([])
    );

    Reply::of(server.request(OWNER, "DELETE", &path(&thread, "")))
        .await
        .expect(204);
    let receipt = server.get(OPERATOR, &effect).await.expect(200);
    assert_eq!(
        (&receipt["key"], &receipt["approvers"]),
        (&Value::Null, &json!([FINANCE]))
    );
    server
        .post(REPORTER, &format!("{effect}/report"), done)
        .await
        .problem(409, "erased");
    assert_eq!(
        (
            &server.start("charge 1043 500").await["state"],
            server.billing.paid()
        ),
        (&json!("finished"), vec![500])
    );
}

#[tokio::test]
async fn nobody_calls_an_effect_failed_while_its_attempt_may_land() {
    let server = Harness::new().await;
    let thread = in_doubt(&server).await;
    let effect = format!("/api/v1/effects/{}", id(&thread["in_doubt"][0]));
    let deadline = server.get(OPERATOR, &effect).await.json["doubt_deadline"].clone();
    let reply = server
        .post(
            REPORTER,
            &format!("{effect}/report"),
            json!({"outcome": "failed"}),
        )
        .await;
    // On a very slow machine the deadline may have passed.
    if reply.status == 200 {
        assert!(reply.json["updated_at"].as_str() > deadline.as_str());
    } else {
        reply.problem(409, "too_early");
    }
}

#[tokio::test]
async fn a_hold_stops_sending_until_it_is_lifted() {
    let server = Harness::new().await;
    let hold = Reply::of(server.request(OPERATOR, "PUT", "/api/v1/hold"))
        .await
        .expect(200);
    assert_eq!(hold["holds"][0]["actor"], OPERATOR);
    assert_eq!(server.start("mail").await["state"], "sleeping");
    Reply::of(server.request(STRANGER, "DELETE", "/api/v1/hold"))
        .await
        .expect(200);
    assert_eq!(
        server.get(OPERATOR, "/api/v1/overview").await.json["held"],
        true
    );
    assert_eq!(server.billing.mails.requests(), 0);
    Reply::of(server.request(OPERATOR, "DELETE", "/api/v1/hold"))
        .await
        .expect(200);
    eventually(async || (server.billing.mails.requests() == 1).then_some(())).await;
}

#[tokio::test]
async fn paging_gives_each_item_once() {
    let server = Harness::new().await;
    let mut thread = Value::Null;
    for order in 0..5 {
        thread = server.start(&format!("mail > charge {order} 500")).await;
    }
    let lists = ["threads", "requests", "effects"].map(|list| format!("/api/v1/{list}"));
    for list in lists.into_iter().chain([path(&thread, "/events")]) {
        let (whole, mut items, mut query) = (
            server.get(OPERATOR, &list).await.json,
            Vec::new(),
            String::new(),
        );
        loop {
            let page = server
                .get(OPERATOR, &format!("{list}?limit=2{query}"))
                .await
                .expect(200);
            items.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["next"].as_str() else {
                break;
            };
            query = format!("&cursor={next}");
        }
        assert!(items.len() >= 5 && whole["items"] == json!(items), "{list}");
    }
    assert_eq!(
        server
            .get(OTHER, &format!("/api/v1/threads?owner={OWNER}"))
            .await
            .json["items"],
        json!([])
    );
    assert_eq!(
        server
            .get(OWNER, &path(&thread, "/events?after=2"))
            .await
            .json["items"][0]["seq"],
        3
    );
}

#[tokio::test]
async fn every_mistake_is_a_problem_that_names_its_cause() {
    let server = Harness::new().await;
    let deep = format!(r#"{{"input": {}{}}}"#, "[".repeat(70), "]".repeat(70));
    for (body, code, at) in [
        ("", "invalid_json", ""),
        (r#"{"input": "a", "input": "b"}"#, "invalid_json", ""),
        (
            r#"{"input": 123456789012345678901234567890}"#,
            "invalid_json",
            "",
        ),
        (&deep, "invalid_json", ""),
        (r#"["billing", "hello"]"#, "invalid_body", ""),
        ("{}", "invalid_body", "/input"),
        (
            r#"{"input": "a", "owner": "finance-1"}"#,
            "invalid_body",
            "/owner",
        ),
        (
            r#"{"input": "a", "limits": {"steps_per_turn": 0}}"#,
            "invalid_body",
            "/limits/steps_per_turn",
        ),
        (r#"{"input": 7}"#, "invalid_input", "/input"),
        (
            r#"{"input": "a", "agent": "sales"}"#,
            "unknown_agent",
            "/agent",
        ),
        (
            r#"{"input": "a", "model": "large"}"#,
            "unknown_model",
            "/model",
        ),
    ] {
        let reply = Reply::of(
            server
                .request(OWNER, "POST", "/api/v1/threads")
                .body(body.to_owned()),
        )
        .await;
        assert_eq!(reply.problem(422, code)["path"], at, "{body}");
    }
    for query in [
        "state=open",
        "limit=0",
        "limit=x",
        "cursor=1",
        "stat=failed",
        "owner=%00",
        "limit=1&limit=2",
    ] {
        let problem = server
            .get(OWNER, &format!("/api/v1/threads?{query}"))
            .await
            .problem(422, "invalid_parameter");
        assert!(
            problem["detail"]
                .as_str()
                .unwrap()
                .contains(query.split('=').next().unwrap()),
            "{problem}"
        );
    }
    server
        .post(OWNER, "/api/v1/threads?wait=soon", json!({"input": "a"}))
        .await
        .problem(422, "invalid_parameter");
    for (path, code) in [
        ("/api/v1/threads/7", "not_found"),
        ("/api/v1/requests/%FF", "not_found"),
        ("/api/v1/x", "unknown_route"),
    ] {
        server.get(OWNER, path).await.problem(404, code);
    }
    assert_eq!(
        server.get(OWNER, "/api/v1/threads").await.json["items"],
        json!([])
    );
}
