//! What real HTTP APIs demand of a request, and what a model is told when one cannot be made.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::harness::{
    Answer, BANK_KEY, Mock, OPERATOR, OWNER, Project, charge, charging, client, eventually,
    order_of, with_bank,
};

const OAUTH: &str = r#"
    [oauth.bank]
    token_url = "${BANK_URL}/token"
    client_id = "shop"
    client_secret = "${BANK_KEY}"
    scopes = ["pay", "read"]
    params.audience = "bank"
    [agents.main]
    model = "main"
    tools = ["charge"]
    [tools.charge]
    kind = "effect"
    description = "Charge an order."
    parameters = { type = "object", properties = { order = {}, cents = {} } }
    request = { method = "POST", url = "${BANK_URL}/charges/{{ args.order }}", oauth = "bank" }
    facts.order.request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}", oauth = "bank" }
"#;

#[tokio::test]
async fn an_access_token_is_shared_renewed_and_kept_nowhere() {
    let revoked = AtomicUsize::new(0);
    let (project, bank) = with_bank(OAUTH, move |request| {
        if request.target == "/token" {
            let token = format!("access-{}", request.repeats + 1);
            return Answer::json(200, json!({"access_token": token, "expires_in": "3600"}));
        }
        let header = &request.headers["authorization"];
        let number: usize = header["Bearer access-".len()..].parse().unwrap();
        if request.repeats == 0 && ["/orders/read", "/charges/write"].contains(&&*request.target) {
            revoked.store(number, Ordering::SeqCst);
        }
        if number <= revoked.load(Ordering::SeqCst) {
            return Answer::json(401, json!({}));
        }
        Answer::json(200, json!(header))
    })
    .await;
    let served = project.serve().await;
    for (order, tokens) in [("1", 1), ("2", 1), ("read", 2), ("write", 3)] {
        let thread = served.start(&charge(order)).await;
        let thread = served.until(&thread, "finished").await;
        assert_eq!(
            thread["answer"], r#""Bearer [redacted bank token]""#,
            "{order}"
        );
        assert_eq!(bank.seen("POST /token").len(), tokens, "{order}");
        let kept = json!(served.events(&thread, "").await).to_string() + &served.logs();
        assert!(!kept.contains("access-"), "{kept}");
    }
    let asked = &bank.seen("POST /token")[0];
    assert_eq!(
        asked.body,
        "audience=bank&grant_type=client_credentials&scope=pay%20read"
    );
    // shop:sk_test%2Fwith%2Bodd%3Dchars
    let basic = "Basic c2hvcDpza190ZXN0JTJGd2l0aCUyQm9kZCUzRGNoYXJz";
    assert_eq!(asked.headers["authorization"], basic);
}

#[tokio::test]
async fn with_no_token_nothing_is_sent_and_nothing_is_in_doubt() {
    let (tables, _) = OAUTH.split_once("facts.order").unwrap();
    let tables = tables.replace("scopes", "client_auth = 'body'\nscopes");
    let refusal = json!({"error": "invalid_client", "error_description": BANK_KEY});
    let (project, bank) = with_bank(&tables, move |_| Answer::json(401, refusal.clone())).await;
    let served = project.serve().await;
    let thread = served.start(&charge("1")).await;
    assert_eq!(thread["in_doubt"], json!([]));
    let events = eventually("the cause is recorded", async || {
        let events = json!(served.events(&thread, "").await).to_string();
        events.contains("invalid_client").then_some(events)
    });
    assert!(!events.await.contains("sk_test"));
    assert!(bank.seen("POST /charges").is_empty());
    assert!(
        bank.seen("POST /token")[0]
            .body
            .contains("client_id=shop&client_secret=sk_test")
    );
}

#[tokio::test]
async fn each_kind_of_body_keeps_values_in_their_place() {
    for (keys, content_type, sent) in [
        (
            "request.form_lists = 'repeated'\nrequest.form.To = ['{{ args.order }}', 'b']",
            "application/x-www-form-urlencoded",
            "To=%3Ca%26%22%3E&To=b",
        ),
        (
            "request.xml = '<pay to=\"{{ args.order }}\"/>'",
            "application/xml",
            "<pay to=\"&#60;a&#38;&#34;&#62;\"/>",
        ),
        (
            "request.text = 'to {{ args.order }}'",
            "text/plain",
            "to <a&\">",
        ),
        (
            "request.multipart.to = '{{ args.order }}'",
            "multipart/form-data",
            "--B\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\n<a&\">\r\n--B--\r\n",
        ),
    ] {
        let (project, bank) = with_bank(&charging(keys), |_| Answer::json(200, json!({}))).await;
        project
            .serve()
            .await
            .told("charge", order_of("<a&\">"))
            .await;
        let request = &bank.seen("POST")[0];
        let header = &request.headers["content-type"];
        assert!(header.starts_with(content_type), "{header}");
        let boundary = header.split_once("boundary=").map_or("B", |(_, rest)| rest);
        assert_eq!(request.body.replace(boundary, "B"), sent);
    }
}

#[tokio::test]
async fn a_replys_headers_can_be_read_in_any_case() {
    let tables = charging(
        r#"
        done_when = "status == 202 and headers.x_message_id"
        output = "[headers['X-Message-Id'], headers.echo]"
    "#,
    );
    let (project, _bank) = with_bank(&tables, |_| {
        Answer::with(202, &format!("X-MESSAGE-ID: m-1\r\necho: {BANK_KEY}"), "")
    })
    .await;
    let told = project.serve().await.told("charge", order_of("1")).await;
    assert_eq!(told, r#"["m-1","[redacted BANK_KEY]"]"#);
}

#[tokio::test]
async fn a_version_4_key_differs_only_in_its_version_and_is_the_recorded_one() {
    let mut keys = Vec::new();
    for option in ["", "uuid_v4 = true"] {
        let tables = charging(&format!("{option}\nrecovery.resend_within = '1h'"));
        let (project, bank) = with_bank(&tables, |request| match request.repeats {
            0 => Answer::DROP,
            _ => Answer::json(200, json!({})),
        })
        .await;
        let served = project.serve().await;
        served.told("charge", order_of("1")).await;
        let tries = bank.seen("POST");
        let key = tries[0].headers["idempotency-key"].clone();
        assert_eq!(tries[1].headers["idempotency-key"], key);
        let path = format!("/effects?idempotency_key={key}");
        let found = served
            .call(OPERATOR, reqwest::Method::GET, &path, None)
            .await;
        assert_eq!(found["items"].as_array().unwrap().len(), 1, "{found}");
        keys.push(key);
    }
    assert_eq!(&keys[0][14..15], "8");
    keys[0].replace_range(14..15, "4");
    assert_eq!(keys[0], keys[1]);
}

#[tokio::test]
async fn settings_stay_readable_and_anything_else_is_redacted() {
    let tables = charging(
        r#"
        request.json = ["${SHOP_REGION}", "${PARTNER}", "${GREETING}", "${CLIENT_ID}", "${SESSION_ID}"]
        [variables]
        plain = ["GREETING"]
        secret = ["CLIENT_ID"]
    "#,
    );
    let (mut project, _bank) =
        with_bank(&tables, |request| Answer::json(200, request.json())).await;
    for name in [
        "SHOP_REGION",
        "PARTNER",
        "GREETING",
        "CLIENT_ID",
        "SESSION_ID",
    ] {
        project = project.variable(name, &format!("the {}", name.to_lowercase()));
    }
    let told = project.serve().await.told("charge", order_of("1")).await;
    let expected = json!([
        "the shop_region",
        "[redacted PARTNER]",
        "the greeting",
        "[redacted CLIENT_ID]",
        "[redacted SESSION_ID]"
    ]);
    assert_eq!(told, expected.to_string());
}

#[tokio::test]
async fn a_failed_requirement_has_its_own_words_and_no_fault_names_the_file() {
    let tables = charging(
        r#"
        request.json.to = "{{ facts.order.address.city }}"
        [tools.charge.facts.order]
        request = { method = "GET", url = "${BANK_URL}/orders/{{ args.order }}" }
        message = "You have no order {{ args.order }}."
        require = [
            "body.customer == user",
            { that = "body.cents == args.cents", message = "Its total is {{ body.cents }} cents." },
        ]
    "#,
    );
    let (project, bank) = with_bank(&tables, |request| {
        match &request.target["/orders/".len()..] {
            "missing" => Answer::json(404, json!({})),
            "foreign" => Answer::json(200, json!({"customer": "other", "cents": 5})),
            "cheaper" => Answer::json(200, json!({"customer": OWNER, "cents": 5})),
            _ => Answer::json(200, json!({"customer": OWNER, "cents": 900})),
        }
    })
    .await;
    let served = project.serve().await;
    for (order, words) in [
        ("missing", "You have no order missing."),
        ("foreign", "You have no order foreign."),
        ("cheaper", "Its total is 5 cents."),
        (
            "homeless",
            "tools.charge.request.json.to: a value that it reads is missing",
        ),
    ] {
        let told = served.told("charge", order_of(order)).await;
        assert!(told.contains(words) && !told.contains(".toml"), "{told}");
    }
    assert!(bank.seen("POST").is_empty());
}

#[tokio::test]
async fn sign_in_asks_for_the_chosen_scopes() {
    let provider = Mock::start(|request| {
        let issuer = format!("http://{}", request.headers["host"]);
        let metadata = json!({"issuer": issuer, "authorization_endpoint": issuer, "scopes_supported": ["email"]});
        Answer::json(200, metadata)
    })
    .await;
    let tables = format!(
        "server.public_url = 'http://127.0.0.1'\n[auth.oidc]\nissuer = '{}'\nclient_id = 'onceward'\n\
         client_secret = 'a secret of some length'\nscopes = ['groups']",
        provider.url
    );
    let project = Project::new(&tables).await;
    let served = project.serve().await;
    let start = client().get(format!("{}/sign-in/oidc", served.url));
    start.send().await.unwrap();
    let asked = provider.seen("GET /?");
    assert!(
        asked[0].target.contains("&scope=openid+groups&"),
        "{asked:?}"
    );
}
