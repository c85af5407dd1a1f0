//! Asking a service what became of an effect.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Answer, Mock, Project, Seen, Served, charge, charging, order_of, with_bank};

const BY_KEY: &str = r#"
    [tools.charge.recovery.look_up]
    request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/{{ idempotency_key }}" }
    done_when = "body.state == 'paid'"
    refused_when = "body.state == 'declined'"
    pending_when = "body.state == 'queued'"
    absent_when = "status == 404 or status == 503"
"#;

const BY_LIST: &str = r#"
    [tools.charge.recovery.look_up]
    request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/list?after=0" }
    found = "body.data | selectattr('meta.key', 'eq', idempotency_key) | first"
    done_when = "match.state == 'paid'"
    absent_when = "not match"
"#;

const NEXT: &str =
    r#"next = { when = "body.has_more", query = { after = "{{ body.data[-1].id }}" } }"#;

/// A bank that loses the reply to each order's first charge. `find` gets the order, the request and the key.
async fn losing(
    look_up: &str,
    find: impl Fn(&str, &Seen, &str) -> Answer + Send + Sync + 'static,
) -> (Project, Mock) {
    let keys = Arc::new(Mutex::new(
        std::collections::BTreeMap::<String, String>::new(),
    ));
    let tables = charging(&format!(
        "timeout = '8s'\n[tools.charge.recovery]\nsettle = '1ms'\n{look_up}"
    ));
    with_bank(&tables, move |request| {
        let order = request.target.split('/').nth(2).unwrap();
        if request.method == "GET" {
            return find(
                order,
                request,
                &keys.lock().get(order).cloned().unwrap_or_default(),
            );
        }
        keys.lock()
            .insert(order.to_owned(), request.headers["idempotency-key"].clone());
        if request.repeats == 0 {
            Answer::DROP
        } else {
            Answer::json(200, json!("sent again"))
        }
    })
    .await
}

/// With `settle`, an absent charge is sent again, so a person is asked only if the look-up cannot tell.
async fn stays_in_doubt(served: &Served, bank: &Mock, order: &str) {
    let thread = served
        .until(&served.start(&charge(order)).await, "waiting")
        .await;
    assert_eq!(thread["requests"][0]["kind"], "reconcile");
    assert!(!bank.seen(&format!("GET /find/{order}/")).is_empty());
    assert_eq!(
        bank.seen(&format!("POST /charges/{order}")).len(),
        1,
        "{order}"
    );
}

#[tokio::test]
async fn a_look_up_by_key_settles_only_what_its_conditions_name() {
    let (project, bank) = losing(BY_KEY, |order, request, key| {
        assert!(request.target.ends_with(key));
        match order {
            "missing" => Answer::json(404, json!({})),
            "down" => Answer::json(503, json!({})),
            "empty" => Answer::json(200, json!([])),
            "slow" if request.repeats == 0 => Answer::json(200, json!({"state": "queued"})),
            "slow" => Answer::json(200, json!({"state": "paid"})),
            state => Answer::json(200, json!({ "state": state })),
        }
    })
    .await;
    let served = project.serve().await;
    let settles = async |(order, told, sends): (&str, &str, usize)| {
        assert!(
            served.told("charge", order_of(order)).await.contains(told),
            "{order}"
        );
        assert_eq!(
            bank.seen(&format!("POST /charges/{order}")).len(),
            sends,
            "{order}"
        );
    };
    let settled = [
        ("paid", "paid", 1),
        ("slow", "paid", 1),
        ("declined", "refused", 1),
        ("missing", "sent again", 2),
    ];
    tokio::join!(
        join_all(settled.map(settles)),
        join_all(["down", "empty", "odd"].map(|order| stays_in_doubt(&served, &bank, order))),
    );
}

fn page(order: &str, request: &Seen, key: &str) -> Answer {
    let after: u32 = request
        .target
        .split_once("?after=")
        .unwrap()
        .1
        .parse()
        .unwrap();
    let other = json!({"id": after + 1, "state": "paid", "meta": {}, "owner": "someone else"});
    let data: Value = match (order, after) {
        ("third", 2) => json!([other, {"id": 9, "state": "paid", "meta": {"key": key}}]),
        ("odd", 2) => json!([{"id": 9, "state": "odd", "meta": {"key": key}}]),
        ("broken", 1) | ("gone", 0) => return Answer::json(404, json!({})),
        ("shapeless", _) => return Answer::json(200, json!({"has_more": false})),
        ("stuck", _) => json!([{"id": 1}]),
        _ => json!([other]),
    };
    Answer::json(200, json!({"data": data, "has_more": after < 2}))
}

#[tokio::test]
async fn only_a_list_that_was_read_to_its_end_is_absent() {
    let (project, bank) = losing(&format!("{BY_LIST}{NEXT}"), page).await;
    let served = project.serve().await;
    let doubtful = ["odd", "broken", "gone", "shapeless", "stuck"]
        .map(|order| stays_in_doubt(&served, &bank, order));
    let (found, absent, _) = tokio::join!(
        served.told("charge", order_of("third")),
        served.told("charge", order_of("none")),
        join_all(doubtful),
    );
    assert!(
        found.contains(r#""id":9"#) && !found.contains("someone else"),
        "{found}"
    );
    assert_eq!(bank.seen("POST /charges/third").len(), 1);
    assert!(absent.contains("sent again"));
}

#[tokio::test]
async fn one_page_of_many_is_not_absent() {
    let (project, bank) = losing(BY_LIST, page).await;
    stays_in_doubt(&project.serve().await, &bank, "third").await;
}

#[tokio::test]
async fn a_replayed_500_stays_in_doubt_until_a_look_up_finds_the_payment() {
    let tables = charging(&format!(
        "[tools.charge.recovery]\nresend_within = '1h'\n{BY_KEY}"
    ));
    let (project, bank) = with_bank(&tables, |request| {
        match (request.method.as_str(), request.repeats) {
            ("POST", _) => Answer::json(500, json!({})),
            (_, 0) => Answer::json(404, json!({})),
            _ => Answer::json(200, json!({"state": "paid"})),
        }
    })
    .await;
    let served = project.serve().await;
    let thread = served
        .until(&served.start(&charge("1")).await, "finished")
        .await;
    assert_eq!(
        served.events(&thread, "effect_result").await[0]["known_by"],
        "look_up"
    );
    let keys: std::collections::BTreeSet<_> = bank
        .seen("POST")
        .into_iter()
        .map(|sent| sent.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys.len(), 1);
}

#[tokio::test]
async fn a_condition_that_compares_text_or_null_with_a_number_settles_nothing() {
    let look_up = r#"
        [tools.charge.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/{{ idempotency_key }}" }
        done_when = "body.paid > 0"
        absent_when = "body.paid < 1"
    "#;
    let paid = |order: &str| {
        if order == "text" {
            json!("0")
        } else {
            Value::Null
        }
    };
    let (project, bank) = losing(look_up, move |order, _, _| {
        Answer::json(200, json!({"paid": paid(order)}))
    })
    .await;
    let served = project.serve().await;
    join_all(["text", "null"].map(|order| stays_in_doubt(&served, &bank, order))).await;
}

#[tokio::test]
async fn look_up_first_sends_nothing_for_what_the_service_has() {
    let (project, bank) = losing(&format!("look_up_first = true\n{BY_KEY}"), |_, _, _| {
        Answer::json(200, json!({"state": "paid"}))
    })
    .await;
    assert!(
        project
            .serve()
            .await
            .told("charge", order_of("1"))
            .await
            .contains("paid")
    );
    assert_eq!((bank.seen("GET").len(), bank.seen("POST").len()), (1, 0));
}

/// A first page without the charge. The order names how it leads to the next.
fn first_page(order: &str, _: &Seen, _: &str) -> Answer {
    let mut body = json!({"data": [{"id": 1, "state": "paid", "meta": {}}]});
    match order {
        "cursor" => body["cursor"] = "page2".into(),
        "uri" => body["next_page_uri"] = "/list?page=2".into(),
        "links" => body["links"] = json!([{"rel": "next", "href": "/list?page=2"}]),
        "nested" => body["meta"] = json!({"pageInfo": {"hasNextPage": true}}),
        "header" => {
            let lines = "link: </list>; rel=\"first\"\r\nlink: </list?page=2>; rel=\"last next\"";
            return Answer::with(200, lines, body.to_string());
        }
        "partial" => return Answer::json(206, body),
        "errors" => body["errors"] = json!([{"message": "one shard is down"}]),
        "empty" => body["data"] = json!([]),
        "numbered" => body["paging"] = json!({"page": 1, "pages": 9}),
        "other" => body["next_cursor"] = "page2".into(),
        "back" => body["prev_cursor"] = "page0".into(),
        "unflagged" => body["has_more"] = Value::Null,
        "table" => body["data"] = json!({}),
        "null" => body["data"] = Value::Null,
        "html" => return Answer::with(200, "content-type: text/html", "<h1>Back soon</h1>"),
        "blank" => return Answer::with(200, "content-type: text/plain", ""),
        "word" => return Answer::with(200, "content-type: text/plain", "NOT_FOUND"),
        _ => {}
    }
    Answer::json(200, body)
}

#[tokio::test]
async fn a_list_with_undeclared_pages_proves_nothing_and_the_fix_is_named() {
    let (project, bank) = losing(BY_LIST, first_page).await;
    let checked = project.run(&["check", "--offline"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    assert!(
        checked.stdout.contains("never twice by itself"),
        "{checked:?}"
    );
    assert!(!checked.stdout.contains("unattended"), "{checked:?}");

    let served = project.serve().await;
    let orders = ["cursor", "silent", "empty"];
    join_all(orders.map(|order| stays_in_doubt(&served, &bank, order))).await;
    for said in [checked.stdout, served.logs()] {
        assert!(said.contains("`settle` is ignored"), "{said}");
        assert!(said.contains("`next`, or `single_page = true`"), "{said}");
    }
}

#[tokio::test]
async fn a_list_that_only_a_condition_reads_needs_declared_pages_too() {
    let look_up = r#"
        [tools.charge.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/{{ idempotency_key }}" }
        done_when = "body.data"
        absent_when = "not body.data"
    "#;
    let (project, bank) = losing(look_up, first_page).await;
    stays_in_doubt(&project.serve().await, &bank, "empty").await;
}

#[tokio::test]
async fn a_single_page_proves_absence_unless_it_shows_that_it_is_not_whole() {
    let (project, bank) = losing(&format!("{BY_LIST}single_page = true"), first_page).await;
    let checked = project.run(&["check", "--offline"]).await;
    assert!(checked.stdout.contains("once, unattended"), "{checked:?}");
    assert!(!checked.stdout.contains("single_page"), "{checked:?}");

    let served = project.serve().await;
    let orders = [
        "cursor", "uri", "links", "nested", "header", "partial", "errors", "numbered",
    ];
    let (told, _) = tokio::join!(
        served.told("charge", order_of("silent")),
        join_all(orders.map(|order| stays_in_doubt(&served, &bank, order))),
    );
    assert!(told.contains("sent again"), "{told}");
}

#[tokio::test]
async fn a_refused_item_counts_only_if_no_other_item_matches() {
    let look_up = format!("{BY_LIST}refused_when = \"match.state == 'declined'\"\n{NEXT}");
    let (project, _bank) = losing(&look_up, |order, request, key| {
        let item = |state| json!({"id": 1, "state": state, "meta": {"key": key}});
        let is_first = request.target.ends_with("after=0");
        let data = match (order, is_first) {
            ("beside", true) => json!([item("declined"), item("paid")]),
            (_, true) => json!([item("declined")]),
            ("later", false) => json!([item("paid")]),
            (_, false) => json!([]),
        };
        Answer::json(200, json!({"data": data, "has_more": is_first}))
    })
    .await;
    let served = project.serve().await;
    let ends_as = async |(order, expected): (&str, &str)| {
        let told = served.told("charge", order_of(order)).await;
        assert!(told.contains(expected), "{order}: {told}");
    };
    join_all([("beside", "paid"), ("later", "paid"), ("alone", "refused")].map(ends_as)).await;
}

#[tokio::test]
async fn a_look_up_that_fails_is_neither_absent_nor_refused() {
    let look_up = r#"
        [tools.charge.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/{{ idempotency_key }}" }
        done_when = "status == 200"
    "#;
    let fails = |order: &str, _: &Seen, _: &str| Answer::json(order.parse().unwrap(), json!({}));
    let stays = async |(condition, status): (&str, &str)| {
        let (project, bank) = losing(&format!("{look_up}{condition}"), fails).await;
        stays_in_doubt(&project.serve().await, &bank, status).await;
    };
    let cases = [
        ("absent_when = 'status != 200'", "400"),
        (
            "absent_when = 'status == 404'\nrefused_when = 'status >= 500'",
            "503",
        ),
    ];
    join_all(cases.map(stays)).await;
}

async fn is_sent_again(served: &Served, order: &str) {
    let told = served.told("charge", order_of(order)).await;
    assert!(told.contains("sent again"), "{order}: {told}");
}

#[tokio::test]
async fn a_list_has_not_ended_because_next_found_nothing_where_it_looked() {
    let next =
        r#"next = { when = "body.cursor is defined", query = { after = "{{ body.cursor }}" } }"#;
    let (project, bank) = losing(&format!("{BY_LIST}{next}"), first_page).await;
    let served = project.serve().await;
    let orders = ["other", "uri", "numbered", "unflagged", "table"];
    tokio::join!(
        join_all(orders.map(|order| stays_in_doubt(&served, &bank, order))),
        join_all(["silent", "back"].map(|order| is_sent_again(&served, order))),
    );
}

fn absent_when(condition: &str) -> String {
    let look_up = r#"
        [tools.charge.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}/{{ idempotency_key }}" }
        done_when = "status == 201"
    "#;
    format!("{look_up}absent_when = \"{condition}\"\n")
}

#[tokio::test]
async fn any_search_of_the_body_needs_declared_pages() {
    for (condition, is_a_search) in [
        ("idempotency_key not in (body | tojson)", true),
        ("not (idempotency_key in body | string)", true),
        ("idempotency_key not in body.by_ref", true),
        ("body.by_ref[idempotency_key] is undefined", true),
        ("status in [404] and 'No such' in body.error", false),
    ] {
        let (project, _bank) = losing(&absent_when(condition), first_page).await;
        let checked = project.run(&["check", "--offline"]).await;
        assert_eq!(checked.code, 0, "{checked:?}");
        let warns = checked.stdout.contains("`settle` is ignored");
        assert_eq!(warns, is_a_search, "{condition}");
    }
}

#[tokio::test]
async fn text_and_null_are_absent_only_if_the_condition_names_them() {
    let settles = async |(condition, order, is_proof): (&str, &str, bool)| {
        let look_up = absent_when(condition) + "single_page = true";
        let (project, bank) = losing(&look_up, first_page).await;
        let served = project.serve().await;
        if is_proof {
            is_sent_again(&served, order).await;
        } else {
            stays_in_doubt(&served, &bank, order).await;
        }
    };
    let cases = [
        ("idempotency_key not in body", "html", false),
        ("not body", "blank", false),
        ("body == 'NOT_FOUND'", "word", true),
        ("not body.data", "null", false),
        ("body.data is none", "null", true),
    ];
    join_all(cases.map(settles)).await;
}
