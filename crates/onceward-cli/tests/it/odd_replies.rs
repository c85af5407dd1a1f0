//! An oddity in a reply spoils only what depends on it.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::harness::{Answer, Seen, charge, charging, order_of, with_bank};

const JSON: &str = "content-type: application/json";
const READER: &str = r#"
    [agents.main]
    model = "main"
    tools = ["read"]
    [tools.read]
    kind = "repeatable"
    description = "Read an order."
    parameters = { type = "object", properties = { order = {}, cents = {} } }
    request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
    output = "[body.name, body.extra]"
"#;

fn order(request: &Seen) -> &str {
    request.target.split(['/', '?']).nth(2).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn odd_order(request: &Seen) -> Answer {
    let plain = r#"{"name": "Zoë", "extra": 1}"#;
    let with_extra = |extra: &str| Answer::with(200, JSON, plain.replace('1', extra));
    let in_charset =
        |name, body: &[u8]| Answer::with(200, &format!("{JSON}; charset={name}"), body);
    match order(request) {
        "decimal" => with_extra("0.92165898617511520737"),
        "integer" => with_extra("123456789012345678901234567890"),
        "nan" => with_extra("NaN"),
        "half" => with_extra(r#""\ud83d\ude00 \ud83d""#),
        "break" => with_extra("\"a\nb\""),
        "same" => with_extra(r#"1, "extra": 1"#),
        "twice" => with_extra(r#"1, "extra": 2"#),
        "latin" => in_charset(
            "ISO-8859-15",
            b"{\"name\": \"Zo\xeb\", \"extra\": \"\xa4\"}",
        ),
        "mislabelled" => in_charset("ISO-8859-1", plain.as_bytes()),
        "wide" => {
            let bytes: Vec<u8> = plain.encode_utf16().flat_map(u16::to_le_bytes).collect();
            in_charset("utf-16le", &bytes)
        }
        "byte" => Answer::with(
            200,
            JSON,
            b"{\"name\": \"Zo\xc3\xab\", \"extra\": \"\xff\"}",
        ),
        "guarded" => Answer::with(200, JSON, format!(")]}}'\n{plain}")),
        "gzip" => Answer::with(200, "content-encoding: gzip", gzip(plain.as_bytes())),
        "bomb" => Answer::with(200, "content-encoding: gzip", gzip(&vec![b' '; 5 << 20])),
        _ => Answer::with(200, "x-long: a\r\n  b\r\nx-spaced : c\r\nno colon", plain),
    }
}

#[tokio::test]
async fn the_rest_of_an_odd_reply_is_read() {
    let (project, _shop) = with_bank(READER, odd_order).await;
    let served = project.serve().await;
    for (order, extra) in [
        ("decimal", json!("0.92165898617511520737")),
        ("integer", json!("123456789012345678901234567890")),
        ("nan", json!("NaN")),
        ("half", json!("😀 \u{fffd}")),
        ("break", json!("a\nb")),
        ("same", json!(1)),
        ("twice", json!([1, 2])),
        ("latin", json!("€")),
        ("mislabelled", json!(1)),
        ("wide", json!(1)),
        ("byte", json!("\u{fffd}")),
        ("guarded", json!(1)),
        ("gzip", json!(1)),
        ("headers", json!(1)),
    ] {
        let told = served.told("read", order_of(order)).await;
        assert_eq!(told, json!(["Zoë", extra]).to_string(), "{order}");
    }
    let told = served.told("read", order_of("bomb")).await;
    assert!(told.contains("larger than 4 MiB"), "{told}");
}

#[tokio::test]
async fn an_effect_never_rests_on_an_unsure_fact() {
    let tables = charging(
        r#"
        request.json.extra = "{{ facts.order.extra if args.cents == 900 }}"
        facts.order.request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
        facts.order.require = "body.name == 'Zoë'"
    "#,
    );
    let (project, bank) = with_bank(&tables, |request| match request.method.as_str() {
        "GET" => odd_order(request),
        _ => Answer::json(200, json!("paid")),
    })
    .await;
    let served = project.serve().await;
    for order in ["twice", "byte", "half"] {
        let told = served.told("charge", order_of(order)).await;
        assert!(told.contains("missing"), "{order}: {told}");
        assert!(bank.seen(&format!("POST /charges/{order}")).is_empty());
        let without_it = json!({"order": order, "cents": 1});
        assert_eq!(
            served.told("charge", without_it).await,
            r#""paid""#,
            "{order}"
        );
    }
    served.told("charge", order_of("decimal")).await;
    let sent = bank.seen("POST /charges/decimal");
    assert_eq!(sent[0].json()["extra"], "0.92165898617511520737");
}

#[tokio::test]
async fn a_condition_on_a_field_with_two_values_decides_nothing() {
    let tables = charging(r#"refused_when = "body.state != 'paid'""#);
    let (project, _bank) = with_bank(&tables, |request| match order(request) {
        "state" => Answer::with(200, JSON, r#"{"state": "paid", "state": "declined"}"#),
        _ => Answer::with(200, JSON, r#"{"state": "paid", "note": 1, "note": 2}"#),
    })
    .await;
    let served = project.serve().await;
    assert!(
        served
            .told("charge", order_of("note"))
            .await
            .contains("paid")
    );
    let thread = served.start(&charge("state")).await;
    let asked = served.until(&thread, "waiting").await;
    assert_eq!(asked["requests"][0]["kind"], "reconcile");
}

#[tokio::test]
async fn an_odd_value_where_the_action_could_be_proves_no_absence() {
    let tables = charging(
        r#"
        timeout = "4s"
        recovery.settle = "1ms"
        [tools.charge.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/find/{{ args.order }}" }
        done_when = "args.order in body.paid"
        absent_when = "args.order not in body.paid"
        single_page = true
    "#,
    );
    let (project, _bank) = with_bank(&tables, |request| {
        let body: &[u8] = match order(request) {
            _ if request.method == "POST" && request.repeats == 0 => return Answer::DROP,
            _ if request.method == "POST" => br#""sent again""#,
            "key" => b"{\"paid\": {\"M\xfcller\": 1}}",
            "value" => b"{\"paid\": {\"p1\": \"M\xfcller\"}}",
            "decimal" => br#"{"paid": [19.98999999999999843680598]}"#,
            _ => b"{\"paid\": [], \"rate\": 0.92165898617511520737, \"note\": \"\xfc\"}",
        };
        Answer::with(200, JSON, body)
    })
    .await;
    let served = project.serve().await;
    let is_asked = async |order: &str| {
        let thread = served.start(&charge(order)).await;
        let asked = served.until(&thread, "waiting").await;
        assert_eq!(asked["requests"][0]["kind"], "reconcile", "{order}");
    };
    let (told, ..) = tokio::join!(
        served.told("charge", order_of("elsewhere")),
        is_asked("key"),
        is_asked("value"),
        is_asked("decimal")
    );
    assert_eq!(told, r#""sent again""#);
}

#[tokio::test]
async fn a_follow_up_is_not_sent_with_an_unsure_value() {
    let tables = charging(
        r#"
        then = ["credit"]
        [tools.credit]
        kind = "effect"
        request = { method = "POST", url = "${BANK_URL}/credits", json = { to = "{{ result.account }}" } }
    "#,
    );
    let (project, bank) = with_bank(&tables, |request| match request.target.as_str() {
        "/charges/twice" => Answer::with(200, JSON, r#"{"account": "A", "account": "B"}"#),
        _ => Answer::with(200, JSON, r#"{"account": "C"}"#),
    })
    .await;
    let served = project.serve().await;
    let unsure = served.start(&charge("twice")).await;
    let unsure = served.until(&unsure, "failed").await;
    assert!(unsure.to_string().contains("is missing"), "{unsure}");
    served.told("charge", order_of("once")).await;
    let credits = bank.seen("POST /credits");
    assert_eq!(
        Vec::from_iter(credits.iter().map(Seen::json)),
        [json!({"to": "C"})]
    );
}

#[tokio::test]
async fn an_acceptance_whose_id_is_lost_is_not_left_pending() {
    let tables = charging(
        r#"
        timeout = "4s"
        pending_when = "status == 201"
        output = "{'id': body.id}"
        recovery.look_up.request = { method = "GET", url = "${BANK_URL}/find/{{ pending.id }}" }
        recovery.look_up.done_when = "status == 200"
    "#,
    );
    let cut = |_: &Seen| Answer::with(201, JSON, r#"{"id": "ba"#);
    let (project, _bank) = with_bank(&tables, cut).await;
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    let asked = served.until(&thread, "waiting").await;
    assert_eq!(asked["requests"][0]["kind"], "reconcile");
}

/// Its bank loses the first request for each order, and lists the order `late` on the second page.
fn paging_bank(request: &Seen) -> Answer {
    if request.method == "POST" {
        return match request.repeats {
            0 => Answer::DROP,
            _ => Answer::json(200, json!("sent again")),
        };
    }
    let order = order(request);
    if request.target.contains("page=2") {
        return Answer::json(200, json!({"hydra:member": [{"order": "late"}]}));
    }
    let host = if order == "away" {
        "http://localhost:9"
    } else {
        ""
    };
    let link = format!(r#"Link: <{host}/find/{order}?page=2&fields=a,b>; rel="next""#);
    Answer::with(200, &link, r#"{"hydra:member": [], "next-page": 2}"#)
}

#[tokio::test]
async fn a_look_up_reads_lists_under_odd_names_to_a_last_page_with_no_cursor() {
    for next in [
        r#"{ when = "body['next-page']", query = { page = "{{ body['next-page'] }}" } }"#,
        r#"{ when = "links.next", url = "{{ links.next }}" }"#,
    ] {
        let tables = charging(&format!(
            r#"
            timeout = "6s"
            recovery.settle = "1ms"
            [tools.charge.recovery.look_up]
            request = {{ method = "GET", url = "${{BANK_URL}}/find/{{{{ args.order }}}}" }}
            found = "body['hydra:member'] | selectattr('order', 'eq', args.order) | first"
            done_when = "match.order"
            absent_when = "not match"
            next = {next}
        "#
        ));
        let (project, bank) = with_bank(&tables, paging_bank).await;
        let served = project.serve().await;
        let (found, absent) = tokio::join!(
            served.told("charge", order_of("late")),
            served.told("charge", order_of("none"))
        );
        assert_eq!(found, r#"{"order":"late"}"#, "{next}");
        assert_eq!(absent, r#""sent again""#, "{next}");
        assert_eq!(bank.seen("POST /charges/late").len(), 1);
        if next.contains("links") {
            let thread = served.start(&charge("away")).await;
            served.until(&thread, "waiting").await;
            let events = json!(served.events(&thread, "").await).to_string();
            assert!(events.contains("another host"), "{events}");
        }
    }
}
