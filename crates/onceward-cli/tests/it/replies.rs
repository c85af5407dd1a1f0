//! What each reply of a service means for an effect.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::harness::{
    Answer, BANK_KEY, Mock, Project, Seen, Served, charge, charging, order_of, with_bank,
};

/// Waits until a person is asked about the order's charge.
async fn in_doubt(served: &Served, order: &str) -> Value {
    let thread = served
        .until(&served.start(&charge(order)).await, "waiting")
        .await;
    assert_eq!(
        thread["requests"][0]["kind"], "reconcile",
        "{order}: {thread}"
    );
    thread
}

fn order(request: &Seen) -> &str {
    request.target.rsplit('/').next().unwrap()
}

#[tokio::test]
async fn each_status_has_its_default() {
    let (project, bank) = with_bank(&charging(""), |request| match order(request).parse() {
        Ok(401 | 429) if request.repeats > 0 => Answer::json(200, json!({"id": "second try"})),
        Ok(status @ (302 | 307)) => Answer::with(status, "location: /elsewhere", ""),
        Ok(204) => Answer::with(204, "x: y", ""),
        Ok(status) => Answer::json(status, json!({"id": "ch_1"})),
        Err(_) => Answer::DROP,
    })
    .await;
    let served = project.serve().await;
    for (status, told) in [
        ("200", "ch_1"),
        ("201", "ch_1"),
        ("204", "Done."),
        ("401", "second try"),
        ("429", "second try"),
    ] {
        assert!(
            served.told("charge", order_of(status)).await.contains(told),
            "{status}"
        );
    }
    for status in ["400", "402", "403", "404", "422"] {
        assert!(
            served
                .told("charge", order_of(status))
                .await
                .contains(&format!("refused: status {status}"))
        );
    }
    let doubtful = ["302", "307", "408", "409", "500", "503", "drop"];
    join_all(doubtful.map(|order| in_doubt(&served, order))).await;
    assert_eq!(served.start(&charge("202")).await["state"], "sleeping");

    for request in bank.seen("") {
        assert!(
            request.target.starts_with("/charges/"),
            "a redirect was followed"
        );
        assert!(
            request.repeats <= usize::from(["401", "429"].contains(&order(&request))),
            "{request:?}"
        );
    }
    let tries = bank.seen("POST /charges/429");
    assert_eq!(
        tries[0].headers["idempotency-key"],
        tries[1].headers["idempotency-key"]
    );
}

#[tokio::test]
async fn a_success_that_cannot_be_read_is_done() {
    let (project, bank) = with_bank(
        &charging(r#"unknown_when = "body.error.type == 'odd'""#),
        |request| match order(request) {
            "huge" => Answer::json(200, "x".repeat(5 << 20).into()),
            "binary" => Answer::with(200, "content-type: application/json", [0xff, 0xfe, 0]),
            "digits" => Answer::with(
                200,
                "content-type: application/json",
                "{\"n\": 1e999, \"n\": 1",
            ),
            _ => Answer::Raw(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{\"id\"".to_vec()),
        },
    )
    .await;
    let served = project.serve().await;
    for order in ["huge", "binary", "digits", "cut"] {
        let thread = served.start(&charge(order)).await;
        assert_eq!(
            served.events(&thread, "effect_result").await[0]["outcome"],
            "done",
            "{order}"
        );
        assert!(
            served
                .told("charge", order_of(order))
                .await
                .contains("already done")
        );
    }
    assert_eq!(bank.seen("POST").len(), 4);
}

#[tokio::test]
async fn conditions_come_before_the_defaults() {
    let conditions = r#"
        done_when = "status == 409 and body.code == 'exists'"
        pending_when = "body.state == 'queued'"
        refused_when = "body.problem or body.state == 'declined'"
        unknown_when = "body.error.type == 'idempotency_error'"
        output = "{'id': body.id}"
    "#;
    let (project, _bank) = with_bank(&charging(conditions), |request| match order(request) {
        "exists" => Answer::json(409, json!({"code": "exists", "id": "ch_0"})),
        "reused" => Answer::json(400, json!({"error": {"type": "idempotency_error"}})),
        "torn" => Answer::json(409, json!({"code": "exists", "state": "declined"})),
        "page" => Answer::with(200, "content-type: text/html", "<h1>Sign in</h1>"),
        state => Answer::json(200, json!({"state": state, "id": "ch_1", "card": "4242"})),
    })
    .await;
    let served = project.serve().await;
    assert_eq!(
        served.told("charge", order_of("paid")).await,
        r#"{"id":"ch_1"}"#
    );
    assert_eq!(
        served.told("charge", order_of("exists")).await,
        r#"{"id":"ch_0"}"#
    );
    let declined = served.told("charge", order_of("declined")).await;
    assert!(
        declined.contains("refused: status 200: declined") && !declined.contains("4242"),
        "{declined}"
    );
    assert_eq!(served.start(&charge("queued")).await["state"], "sleeping");
    join_all(["reused", "torn", "page"].map(|order| in_doubt(&served, order))).await;
}

#[tokio::test]
async fn a_connection_that_never_opened_is_tried_again() {
    // Bound and not listening: connections are refused, and no other test can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let project = Project::new(&charging(""))
        .await
        .variable("BANK_URL", &url)
        .variable("BANK_KEY", BANK_KEY);
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    let bank = Mock::on(socket.listen(8).unwrap(), |_| Answer::json(200, json!({})));

    served.until(&thread, "finished").await;
    assert_eq!(
        served.events(&thread, "effect_intent").await[1]["basis"],
        "not_taken"
    );
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn retry_after_sets_the_next_try() {
    let (project, _bank) = with_bank(&charging(""), |_| {
        Answer::with(429, "retry-after: 1800", "")
    })
    .await;
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    let time = |value: &Value| {
        value
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    let sent = time(&served.events(&thread, "effect_intent").await[0]["time"]);
    assert!(time(&thread["retry_at"]) - sent >= 1800, "{thread}");
}

#[tokio::test]
async fn a_later_refusal_leaves_a_lost_reply_in_doubt() {
    let (project, bank) =
        with_bank(
            &charging(r#"recovery.resend_within = "1h""#),
            |request| match request.repeats {
                0 => Answer::DROP,
                1 => Answer::json(order(request).parse().unwrap(), json!({})),
                _ => Answer::json(200, json!({"id": "replayed"})),
            },
        )
        .await;
    let served = project.serve().await;
    let settle = async |status| {
        assert!(
            served
                .told("charge", order_of(status))
                .await
                .contains("replayed")
        );
        let tries = bank.seen(&format!("POST /charges/{status}"));
        assert_eq!(tries.len(), 3);
        assert!(
            tries
                .iter()
                .all(|sent| sent.headers["idempotency-key"] == tries[0].headers["idempotency-key"])
        );
    };
    join_all(["401", "409", "429"].map(settle)).await;
}

#[tokio::test]
async fn a_secret_that_a_service_echoes_is_kept_nowhere() {
    let (project, bank) = with_bank(&charging(r#"request.query.key = "${BANK_KEY}""#), |request| {
        let echo = json!({"header": request.headers["authorization"], "url": request.target, BANK_KEY: 1});
        match &request.target["/charges/".len()..][..3] {
            "bad" => Answer::DROP,
            "txt" => Answer::with(400, "x: y", format!("not JSON {echo}").replace('/', "\\/")),
            status => Answer::json(status.parse().unwrap(), echo),
        }
    })
    .await;
    let project = project.variable("ONCEWARD_LOG", "trace");
    let served = project.serve().await;
    let mut kept = String::new();
    for order in ["200", "202", "400", "500", "txt", "bad"] {
        kept +=
            &Value::from(served.events(&served.start(&charge(order)).await, "").await).to_string();
    }
    assert!(
        kept.contains("Bearer ${BANK_KEY}") && kept.contains("Bearer [redacted BANK_KEY]"),
        "{kept}"
    );
    kept += &served.logs();
    kept.extend(
        project
            .model
            .seen("")
            .into_iter()
            .map(|request| request.body),
    );
    served.kill().await;
    for file in ["onceward.db", "onceward.db-wal"] {
        kept += &String::from_utf8_lossy(&std::fs::read(project.path(file)).unwrap());
    }
    assert!(!kept.contains("sk_test"));
    assert_eq!(
        bank.seen("POST")[0].headers["authorization"],
        format!("Bearer {BANK_KEY}")
    );
}

#[tokio::test]
async fn a_reply_that_a_condition_cannot_compare_is_unknown() {
    let conditions = "unknown_when = 'body.paid < 1'\nrefused_when = 'status >= 400 or body.error'";
    let (project, _bank) = with_bank(&charging(conditions), |request| {
        let paid = serde_json::from_str::<Value>(order(request)).unwrap_or("0".into());
        Answer::json(200, json!({"paid": paid, "error": null}))
    })
    .await;
    let served = project.serve().await;
    assert!(
        served
            .told("charge", order_of("900"))
            .await
            .contains(r#""paid":900"#)
    );
    join_all(["null", "text"].map(|order| in_doubt(&served, order))).await;
}

const REUSES: [&str; 13] = [
    "batch",
    "invoice",
    "running",
    "key",
    "text",
    "unreadable",
    "latin",
    "wide",
    "flag",
    "field",
    "paid",
    "code",
    "exists",
];

/// Errors that say that a key, a batch or a reference was used before, in the shapes of several services.
fn reuse(order: &str) -> Answer {
    match order {
        "batch" => {
            let detail =
                json!({"field": "SENDER_BATCH_ID", "issue": "A batch with this id already exists"});
            Answer::json(
                400,
                json!({"name": "USER_BUSINESS_ERROR", "details": [detail]}),
            )
        }
        "invoice" => Answer::json(422, json!({"details": [{"issue": "DUPLICATE_INVOICE_ID"}]})),
        "running" => Answer::json(
            422,
            json!({"errorCode": "704", "message": "Already processed"}),
        ),
        "key" => Answer::json(400, json!({"error": {"type": "idempotency_error"}})),
        "text" => Answer::with(403, "x: y", "This reference has been used"),
        "unreadable" => Answer::with(400, "x: y", [0xff, 0xfe]),
        "latin" => Answer::with(403, "x: y", b"d\xe9j\xe0 vu"),
        "wide" => Answer::with(400, "x: y", "duplicate".replace("", "\0")),
        "flag" => Answer::json(400, json!({"duplicate": true})),
        "field" => Answer::json(422, json!({"errors": {"idempotency_key": ["is invalid"]}})),
        "paid" => Answer::json(400, json!({"error": "This invoice is already paid"})),
        "code" => Answer::json(400, json!({"error": {"code": "charge_already_refunded"}})),
        "exists" => Answer::json(400, json!({"error": "A payout with this reference exists"})),
        "graphql" => Answer::json(200, json!({"errors": [{"message": "Duplicate payment"}]})),
        "missing" => Answer::json(400, json!({"error": "No such account exists"})),
        "echo" => Answer::json(400, json!({"idempotency_key": "k-1", "duplicate": false})),
        _ => Answer::json(400, json!({"error": {"type": "card_expired"}})),
    }
}

#[tokio::test]
async fn a_refusal_that_speaks_of_an_earlier_request_is_unknown() {
    for conditions in ["", "refused_when = 'status in [400, 403, 422]'"] {
        let (project, _bank) =
            with_bank(&charging(conditions), |request| reuse(order(request))).await;
        let served = project.serve().await;
        join_all(REUSES.map(|order| in_doubt(&served, order))).await;
        for order in ["expired", "missing", "echo"] {
            let told = served.told("charge", order_of(order)).await;
            assert!(told.contains("refused: status 400"), "{order}: {told}");
        }
    }
}

#[tokio::test]
async fn what_was_turned_away_as_a_repeat_is_never_sent_again_by_itself() {
    let settling = r#"
        recovery.settle = "1ms"
        recovery.look_up.request = { method = "GET", url = "${BANK_URL}/find" }
        recovery.look_up.done_when = "status == 200"
        recovery.look_up.absent_when = "status == 404"
    "#;
    let sends_once = async |recovery: &str| {
        let tables = charging(&format!("timeout = '8s'\n{recovery}"));
        let (project, bank) = with_bank(&tables, |request| match request.method.as_str() {
            "GET" => Answer::json(404, json!({})),
            _ if request.repeats == 0 => reuse(order(request)),
            _ => Answer::json(200, json!({"id": "the guard has lapsed"})),
        })
        .await;
        let served = project.serve().await;
        let orders = ["invoice", "unreadable", "graphql"];
        join_all(orders.map(|order| in_doubt(&served, order))).await;
        assert_eq!(bank.seen("POST").len(), orders.len(), "{recovery}");
    };
    join_all([settling, "recovery.resend_within = '1h'"].map(sends_once)).await;
}

#[tokio::test]
async fn a_condition_that_names_the_reuse_decides() {
    let tables = charging(r#"refused_when = "body.error.type == 'idempotency_error'""#);
    let (project, _bank) = with_bank(&tables, |request| reuse(order(request))).await;
    let told = project.serve().await.told("charge", order_of("key")).await;
    assert!(told.contains("refused: status 400"), "{told}");
}

fn failing_200(request: &Seen) -> Answer {
    let body = match (order(request), request.repeats) {
        ("throttled", 0) => json!({"errors": [{"extensions": {"code": "THROTTLED"}}]}),
        ("partial", _) => json!({"data": {"refund": null}, "errors": [{"message": "broke"}]}),
        ("user", _) => json!({"data": {"refund": {"userErrors": [{"message": "no"}]}}}),
        ("rpc", _) => json!({"error": {"code": -32000}}),
        ("flag", _) => json!({"ok": false}),
        ("capitals", _) => json!({"Success": false, "Errors": ["no"]}),
        ("batch", _) => json!([{"data": {}}, {"errors": [{"message": "no"}]}]),
        _ => json!({"data": {"refund": {"id": "re_1", "userErrors": []}}, "errors": []}),
    };
    Answer::json(200, body)
}

#[tokio::test]
async fn a_200_that_reports_errors_is_unknown() {
    let (project, _bank) = with_bank(&charging(""), failing_200).await;
    let served = project.serve().await;
    let orders = [
        "throttled",
        "partial",
        "user",
        "rpc",
        "flag",
        "capitals",
        "batch",
    ];
    join_all(orders.map(|order| in_doubt(&served, order))).await;
    let told = served.told("charge", order_of("fine")).await;
    assert!(told.contains("re_1"), "{told}");
}

#[tokio::test]
async fn errors_count_in_a_200_that_does_not_parse() {
    let (project, _bank) = with_bank(&charging(""), |request| {
        let body: &[u8] = match order(request) {
            "digits" => br#"{"errors": [{}], "trace": 123456789012345678901234}"#,
            "twice" => br#"{"errors": [{}], "errors": []}"#,
            "latin" => b"{\"Success\" : false, \"note\": \"requ\xeates\"}",
            "cut" => {
                let cut = b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{\"errors\": [";
                return Answer::Raw(cut.to_vec());
            }
            _ => br#"{"id": "re_1", "errors": [ ], "trace": 123456789012345678901234}"#,
        };
        Answer::with(200, "content-type: application/json", body)
    })
    .await;
    let served = project.serve().await;
    let orders = ["digits", "twice", "latin", "cut"];
    join_all(orders.map(|order| in_doubt(&served, order))).await;
    let told = served.told("charge", order_of("fine")).await;
    assert!(told.contains("re_1"), "{told}");
}

#[tokio::test]
async fn not_taken_when_tries_again_with_the_same_key() {
    let tables = charging(r#"not_taken_when = "body.errors[0].extensions.code == 'THROTTLED'""#);
    let (project, bank) = with_bank(&tables, failing_200).await;
    let served = project.serve().await;
    let told = served.told("charge", order_of("throttled")).await;
    assert!(told.contains("re_1"), "{told}");
    let tries = bank.seen("POST /charges/throttled");
    assert_eq!(tries.len(), 2);
    assert_eq!(
        tries[0].headers["idempotency-key"],
        tries[1].headers["idempotency-key"]
    );
    in_doubt(&served, "partial").await;
}

#[tokio::test]
async fn a_condition_that_holds_for_any_error_proves_nothing_of_a_5xx() {
    for (condition, told_of_400) in [
        ("refused_when = 'status != 200'", "refused"),
        ("refused_when = 'not body.id'", "refused"),
        ("not_taken_when = 'status >= 400'", "second try"),
    ] {
        let (project, _bank) = with_bank(&charging(condition), |request| match request.repeats {
            0 => Answer::json(order(request).parse().unwrap(), json!({})),
            _ => Answer::json(200, json!({"id": "second try"})),
        })
        .await;
        let served = project.serve().await;
        join_all(["409", "500", "504"].map(|order| in_doubt(&served, order))).await;
        let told = served.told("charge", order_of("400")).await;
        assert!(told.contains(told_of_400), "{condition}: {told}");
    }
}
