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
