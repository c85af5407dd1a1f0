//! From a model's call to the request that is approved and sent.

use serde_json::{Value, json};

use crate::harness::*;

const FACTS: &str = r#"
    request.json = { cents = "{{ facts.order.total }}", reference = "{{ idempotency_key }}" }
    [tools.charge.facts.order]
    request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
    require = "body.customer == user and body.total == args.cents"
"#;

fn shop(request: &Seen) -> Answer {
    match request.target.strip_prefix("/orders/") {
        None => Answer::json(200, json!({"id": "ch_1"})),
        Some("theirs") => Answer::json(200, json!({"customer": "customer-2", "total": 900})),
        Some("larger") => Answer::json(200, json!({"customer": OWNER, "total": 7777})),
        Some("missing") => Answer::json(404, json!({})),
        Some("shapeless") => Answer::json(200, json!({})),
        Some("null") => Answer::json(200, json!({"customer": OWNER, "total": 900, "risk": null})),
        Some("text") => Answer::json(200, json!({"customer": OWNER, "total": 900, "risk": "0"})),
        Some("unrated") => Answer::json(200, json!({"customer": OWNER, "total": 900})),
        Some(risk) => Answer::json(
            200,
            json!({"customer": OWNER, "total": 900, "risk": risk.parse::<u32>().unwrap()}),
        ),
    }
}

#[tokio::test]
async fn a_failed_require_sends_nothing_and_reveals_nothing() {
    let (project, bank) = with_bank(&charging(FACTS), shop).await;
    let served = project.serve().await;
    let mut told = Vec::new();
    for order in ["theirs", "larger", "missing", "shapeless"] {
        let thread = served.start(&charge(order)).await;
        let trace = Value::from(served.events(&thread, "").await).to_string();
        assert!(
            !trace.contains("customer-2") && !trace.contains(":7777"),
            "{trace}"
        );
        told.push(thread["answer"].as_str().unwrap().to_owned());
    }
    assert!(
        told[0].contains("refused") && told.iter().all(|text| *text == told[0]),
        "{told:?}"
    );
    assert!(bank.seen("POST").is_empty());
}

#[tokio::test]
async fn the_approver_sees_the_request_and_the_facts() {
    let gate = r#"
        [tools.charge.approval]
        message = "Charge ${{ args.cents }} to {{ user }}?"
        when = "facts.order.risk > 0"
        role = "finance"
        quorum = "2 if facts.order.risk >= 5 else 1"
    "#;
    let (project, bank) = with_bank(&charging(&format!("{FACTS}{gate}")), shop).await;
    let served = project.serve().await;
    for order in ["unrated", "null", "text"] {
        assert_eq!(
            served.start(&charge(order)).await["state"],
            "failed",
            "a gate that cannot decide is closed"
        );
    }
    let thread = served.start(&charge("5")).await;
    let path = format!(
        "/requests/{}",
        thread["requests"][0]["id"].as_str().unwrap()
    );
    let request = served
        .call(FINANCE_1, reqwest::Method::GET, &path, None)
        .await;
    assert_eq!(request["message"], "Charge $900 to customer-1?");
    assert_eq!(
        (&request["value"]["tool"], &request["value"]["args"]),
        (&json!("charge"), &order_of("5"))
    );
    let shown = request.to_string();
    for part in [
        "${BANK_URL}/charges/5",
        "Bearer ${BANK_KEY}",
        "${idempotency_key}",
        r#""risk":5"#,
    ] {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    assert_eq!(served.approve(FINANCE_1, &thread).await["state"], "waiting");
    assert!(bank.seen("POST").is_empty());

    served.approve(FINANCE_2, &thread).await;
    served.until(&thread, "finished").await;
    let sent = &bank.seen("POST")[0];
    assert_eq!(
        sent.json(),
        json!({"cents": 900, "reference": sent.headers["idempotency-key"]})
    );
    assert_eq!(sent.headers["idempotency-key"].len(), 36);
    assert_eq!(served.start(&charge("0")).await["state"], "finished");
}

const ECHO: &str = r#"
    [agents.main]
    model = "main"
    tools = ["json", "form"]

    [tools.json]
    kind = "effect"
    description = "Send JSON."
    parameters = { type = "object", properties = { a = {}, header = {}, optional = {} } }
    [tools.json.request]
    method = "POST"
    url = "${BANK_URL}/in/x{{ args.a }}/here?first={{ args.a }}"
    query = { second = "{{ args.a }}", optional = "{{ args.optional }}" }
    headers = { X-Note = "{{ args.header }}", Authorization = "${BANK_KEY}" }
    json = { whole = "{{ args.a }}", text = "${{ args.a }}{BANK_KEY}", optional = "{{ args.optional | upper if args.optional is defined }}", list = [1, "{{ [args.a] }}"] }

    [tools.form]
    kind = "repeatable"
    description = "Send a form."
    parameters = { type = "object", properties = { a = {}, path = {} } }
    request = { method = "POST", url = "${BANK_URL}/in/{{ args.path }}/form", form = { a = "{{ args.a }}", metadata = { b = "{{ args.a }}", c = [true] } } }
"#;

fn pairs(encoded: &str) -> Vec<(String, String)> {
    reqwest::Url::parse(&format!("http://localhost/?{encoded}"))
        .unwrap()
        .query_pairs()
        .into_owned()
        .collect()
}

#[tokio::test]
async fn values_stay_data() {
    let (project, bank) = with_bank(ECHO, |_| Answer::json(200, json!("ok"))).await;
    let served = project.serve().await;
    let texts = [
        "${BANK_KEY}",
        "$${BANK_KEY}",
        "${idempotency_key}",
        "{{ 7 * 7 }}",
        "$",
        "../../a?b=c&d#e",
        "\"\r\n\0é %2F+",
    ];
    for text in texts {
        served
            .told("json", json!({"a": text, "header": "${BANK_KEY}"}))
            .await;
        let sent = bank.seen("POST").pop().unwrap();
        assert_eq!(
            sent.json(),
            json!({"whole": text, "text": format!("${text}{{BANK_KEY}}"), "list": [1, [text]]})
        );
        assert_eq!(sent.headers["x-note"], "${BANK_KEY}");
        let (path, query) = sent.target.split_once('?').unwrap();
        let segments = path
            .split('/')
            .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        assert_eq!(
            segments.collect::<Vec<_>>(),
            ["", "in", &format!("x{text}"), "here"]
        );
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        assert_eq!(pairs(query), [pair("first", text), pair("second", text)]);

        served.told("form", json!({"a": text, "path": "p"})).await;
        let sent = pairs(&bank.seen("POST").pop().unwrap().body);
        assert_eq!(
            sent,
            [
                pair("a", text),
                pair("metadata[b]", text),
                pair("metadata[c][0]", "true")
            ]
        );
    }
    for typed in [json!(9_007_199_254_740_993_u64), json!(false), json!(0.1)] {
        served.told("json", json!({ "a": typed })).await;
        assert_eq!(bank.seen("POST").pop().unwrap().json()["whole"], typed);
    }
}

#[tokio::test]
async fn a_value_that_cannot_stay_data_is_refused() {
    let (project, bank) = with_bank(ECHO, |_| Answer::json(200, json!("ok"))).await;
    let served = project.serve().await;
    for (tool, args, told) in [
        (
            "form",
            json!({"path": ".."}),
            "cannot be empty, `.` or `..`",
        ),
        ("form", json!({"path": "."}), "cannot be empty, `.` or `..`"),
        ("form", json!({"path": ""}), "cannot be empty, `.` or `..`"),
        ("form", json!({"path": null}), "missing or null"),
        ("form", json!({"path": "p", "a": {"x][y": 1}}), "bracket"),
        (
            "json",
            json!({"a": 1, "header": "a\r\nX-Admin: 1"}),
            "control character",
        ),
        ("json", json!({"a": 1, "undeclared": 1}), "undeclared"),
    ] {
        let answer = served.told(tool, args).await;
        assert!(answer.contains(told), "{answer}");
    }
    assert!(bank.seen("").is_empty());
}

#[tokio::test]
async fn a_follow_up_runs_once_and_is_hidden_from_the_model() {
    let mail = r#"
        [tools.mail]
        kind = "effect"
        request = { method = "POST", url = "${BANK_URL}/mail", json = ["{{ args.order }}", "{{ facts.order.risk }}", "{{ result.id }}", "{{ key }}"] }
    "#;
    let (project, bank) =
        with_bank(&charging(&format!("then = ['mail']\n{FACTS}{mail}")), shop).await;
    let served = project.serve().await;
    served.told("charge", order_of("larger")).await;
    served.told("charge", order_of("3")).await;
    assert!(
        served
            .told("charge", order_of("3"))
            .await
            .contains("already done")
    );

    let mails: Vec<Value> = bank.seen("POST /mail").iter().map(Seen::json).collect();
    assert_eq!(mails, [json!(["3", 3, "ch_1", "charge/charge-3"])]);
    assert!(
        project
            .model
            .seen("")
            .iter()
            .all(|request| !request.body.contains("mail"))
    );
}

#[tokio::test]
async fn a_thread_whose_tool_was_renamed_is_parked_until_it_is_back() {
    let tables = charging("approval.role = 'finance'");
    let (project, bank) = with_bank(&tables, shop).await;
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    served.kill().await;

    project.configure(
        &tables
            .replace("tools.charge", "tools.bill")
            .replace(r#"["charge"]"#, r#"["bill"]"#),
    );
    let served = project.serve().await;
    served.approve(FINANCE_1, &thread).await;
    served.until(&thread, "failed").await;
    let failure = served.events(&thread, "failure").await[0].to_string();
    assert!(failure.contains("`charge`"), "{failure}");
    assert!(bank.seen("").is_empty());
    served.kill().await;

    project.configure(&tables);
    project.serve().await.until(&thread, "finished").await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn an_effect_kind_keeps_keys_taken_through_a_rename() {
    let (project, bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    project.serve().await.told("charge", order_of("1")).await;
    project.configure(
        &charging("effect_kind = 'charge'")
            .replace("tools.charge", "tools.pay")
            .replace("[\"charge\"]", "[\"pay\"]"),
    );
    assert!(
        project
            .serve()
            .await
            .told("pay", order_of("1"))
            .await
            .contains("already done")
    );
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn a_template_that_compares_null_sends_nothing() {
    for field in [
        "{{ args.cents > 100 }}",
        "is {{ 'big' if args.cents > 100 else 'small' }}",
        "{% if args.cents > 100 %}big{% else %}small{% endif %}",
        "{% for n in [1] if args.cents > 100 %}big{% endfor %}",
    ] {
        let tables = charging(&format!("request.json.size = \"{field}\""));
        let tables = tables.replace(r#"type = "integer""#, r#"type = ["integer", "null"]"#);
        let (project, bank) = with_bank(&tables, |_| Answer::json(200, json!("paid"))).await;
        let served = project.serve().await;
        let told = served
            .told("charge", json!({"order": "1", "cents": null}))
            .await;
        assert!(told.contains("`args.cents > 100` compares null"), "{told}");
        assert!(bank.seen("").is_empty());
        assert!(served.told("charge", order_of("1")).await.contains("paid"));
    }
}
