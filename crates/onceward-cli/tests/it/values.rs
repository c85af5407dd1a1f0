//! Equal values give one key and one request, and one person has one id.

use serde_json::json;

use crate::harness::*;

const REFUND: &str = r#"
    [agents.main]
    model = "main"
    tools = ["refund"]

    [tools.refund]
    kind = "effect"
    description = "Refund an order."
    parameters = { type = "object", properties = { order = { type = "integer" }, cents = { type = "integer", default = 500 } } }
    facts.charge.request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
    key = "refund-{{ args.order }}-{{ facts.charge.id }}"
    request = { method = "POST", url = "${BANK_URL}/refunds/{{ key }}", json = { cents = "{{ args.cents }}" } }
"#;

#[tokio::test]
async fn arguments_and_facts_reach_keys_and_requests_in_one_form() {
    let (project, bank) = with_bank(REFUND, |request| match request.target.as_str() {
        "/orders/1043" if request.repeats == 0 => {
            Answer::json(200, json!({"id": 7.0, "mass": 1.2345678901234568e18}))
        }
        "/orders/1043" => Answer::json(200, json!({"id": 7})),
        "/orders/1" => Answer::json(200, json!({"id": 1.2345678901234568e18})),
        _ => Answer::json(200, json!({})),
    })
    .await;
    let served = project.serve().await;
    served.told("refund", json!({"order": 1043.0})).await;
    let again = served
        .told("refund", json!({"order": 1043, "cents": 500.0}))
        .await;
    assert!(again.contains("already done"), "{again}");
    let rounded = served.told("refund", json!({"order": 1})).await;
    assert!(rounded.contains("too large to be exact"), "{rounded}");

    let sent = bank.seen("POST");
    assert_eq!(sent.len(), 1);
    assert_eq!(sent[0].target, "/refunds/refund-1043-7");
    assert_eq!(sent[0].json(), json!({"cents": 500}));
}

fn keyed(key: &str) -> String {
    let own_key = "refund-{{ args.order }}-{{ facts.charge.id }}";
    REFUND.replace(own_key, key)
}

#[tokio::test]
async fn a_key_that_was_made_of_arguments_as_they_came_stays_taken() {
    let cases = [
        ("{{ args.order }}", "1043.0"),
        ("{{ args.order * 10 }}", "10430.0"),
        ("{{ args.order }}-{{ args.cents * 10 }}", "1043-5000.0"),
        ("{{ args.order }}-{{ facts.charge.id + 1 }}", "1043-8.0"),
        (
            "{{ args.order }}-{{ args.cents | default('all') }}",
            "1043-all",
        ),
    ];
    for (template, stored) in cases {
        let charge = |_: &_| Answer::json(200, json!({"id": 7}));
        let (project, bank) = with_bank(&keyed(stored), charge).await;
        let before = project.serve().await;
        before.told("refund", json!({"order": 1043})).await;
        before.kill().await;

        project.configure(&keyed(template));
        let served = project.serve().await;
        let again = served.told("refund", json!({"order": 1043})).await;
        assert_eq!(bank.seen("POST").len(), 1, "{template}: {again}");
        served.told("refund", json!({"order": 1044})).await;
        assert_eq!(bank.seen("POST").len(), 2, "{template}");
    }
}

/// A refund with this key, whose `cents` and `note` may be null.
fn nullable(key: &str) -> String {
    let tables = r#"
        [agents.main]
        model = "main"
        tools = ["refund"]

        [tools.refund]
        kind = "effect"
        description = "Refund an order."
        parameters.type = "object"
        parameters.properties.order = { type = "integer" }
        parameters.properties.cents = { type = ["integer", "null"], default = 500 }
        parameters.properties.note = { type = ["string", "null"] }
        request.method = "POST"
        request.url = "${BANK_URL}/refunds"
        request.form = { amount = "{{ args.cents }}", note = "{{ args.note }}" }
    "#;
    format!("{tables}key = \"{key}\"")
}

#[tokio::test]
async fn a_null_never_drops_a_field_that_has_a_default() {
    let tables = nullable("{{ args.order }}");
    let (project, bank) = with_bank(&tables, |_| Answer::json(200, json!({}))).await;
    let served = project.serve().await;
    let null_cents = json!({"order": 1, "cents": null});
    let told = served.told("refund", null_cents).await;
    assert!(told.contains("Give it a value"), "{told}");
    let null_note = json!({"order": 1, "note": null});
    served.told("refund", null_note).await;

    let sent = bank.seen("POST");
    assert_eq!(sent.len(), 1);
    assert_eq!(sent[0].body, "amount=500");
}

#[tokio::test]
async fn a_key_of_many_numbers_is_tried_as_the_model_wrote_them() {
    let with_lines = |key: &str| nullable(key) + "\nparameters.properties.lines = {}";
    let stored = "1.0-2-3.0-4-5.0-6-7.0-8-9.0-10.0";
    let (project, bank) = with_bank(&with_lines(stored), |_| Answer::json(200, json!({}))).await;
    let args = json!({"lines": [1.0, 2, 3.0, 4, 5.0, 6, 7.0, 8, 9.0, 10.0]});
    let before = project.serve().await;
    before.told("refund", args.clone()).await;
    before.kill().await;

    project.configure(&with_lines("{{ args.lines | join('-') }}"));
    let again = project.serve().await.told("refund", args).await;
    assert_eq!(bank.seen("POST").len(), 1, "{again}");
}

#[tokio::test]
async fn check_warns_of_a_key_whose_old_spellings_are_too_many() {
    for (key, is_open) in [
        ("{{ args | tojson }}", true),
        ("{{ args.order }}-{{ args.cents * 100 }}", false),
    ] {
        let (project, _bank) = with_bank(&nullable(key), |_| Answer::DROP).await;
        let checked = project.run(&["check", "--offline"]).await;
        assert_eq!(checked.code, 0, "{checked:?}");
        assert_eq!(checked.stdout.contains("Old keys"), is_open, "{key}");
    }
}

#[tokio::test]
async fn check_and_serve_warn_of_two_kinds_of_token_from_one_issuer() {
    let tables = r#"
        [server]
        public_url = "http://127.0.0.1:1"

        [auth.oidc]
        issuer = "http://127.0.0.1:1"
        client_id = "onceward"
        client_secret = "a secret of enough length"

        [[auth.jwt]]
        issuer = "http://127.0.0.1:1"
        audience = "api"
        secret = "another secret, of more than 32 bytes"
    "#;
    let project = Project::new(tables).await;
    let checked = project.run(&["check", "--offline"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    assert!(
        checked.stdout.contains("Set `user_claim` in both"),
        "{checked:?}"
    );

    let served = project.serve().await;
    eventually("the warning", async || {
        served
            .logs()
            .contains("Set `user_claim` in both")
            .then_some(())
    })
    .await;
}
