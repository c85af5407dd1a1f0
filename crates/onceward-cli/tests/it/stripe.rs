//! The recipe in `examples/stripe`, as it is, against localstripe.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Child;

use crate::harness::*;
use crate::inbound::{SECRET, deliver, signed};

const RECIPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/stripe");
const STRIPE_KEY: &str = "sk_test_12345";

struct Shop {
    served: Served,
    proxy: Mock,
    sandbox: String,
    _keep: (Project, Child),
}

impl Shop {
    /// `intercept` may answer in localstripe's place. Otherwise the reply to the first refund is dropped.
    async fn start(intercept: impl Fn(&Seen) -> Option<Answer> + Send + Sync + 'static) -> Self {
        let project = Project::empty()
            .await
            .variable("SHOP_JWT_SECRET", &token("shop"));
        let (child, sandbox) = project
            .python_service(&format!("{RECIPE}/sandbox.py"), "0")
            .await;
        let to = sandbox.trim_start_matches("http://").to_owned();
        let proxy = Mock::start(move |request| {
            let drops_reply = request.method == "POST" && request.repeats == 0;
            intercept(request).unwrap_or(Answer::Forward {
                to: to.clone(),
                drops_reply,
            })
        })
        .await;
        for name in ["onceward.toml", "refunds.yaml"] {
            project.write(name, std::fs::read(format!("{RECIPE}/{name}")).unwrap());
        }
        let project = project
            .variable("STRIPE_URL", &proxy.url)
            .variable("STRIPE_KEY", STRIPE_KEY)
            .variable("STRIPE_WEBHOOK_SECRET", SECRET)
            .variable("SHOP_URL", &format!("{sandbox}/shop"))
            .variable("FINANCE_1_TOKEN", &token(FINANCE_1))
            .variable("FINANCE_2_TOKEN", &token(FINANCE_2))
            .variable("OPERATOR_TOKEN", &token(OPERATOR));
        Self {
            served: project.serve().await,
            proxy,
            sandbox,
            _keep: (project, child),
        }
    }

    async fn text(&self, path: &str) -> String {
        let reply = client()
            .get(format!("{}{path}", self.sandbox))
            .bearer_auth(STRIPE_KEY)
            .send()
            .await;
        reply
            .unwrap()
            .error_for_status()
            .unwrap()
            .text()
            .await
            .unwrap()
    }

    async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path).await).unwrap()
    }

    /// Asks as `customer-1`, with the token that the shop signs.
    async fn refund(&self, order: &str, cents: u32) -> Value {
        let jwt = self.text("/shop/sign-in/customer-1").await;
        let input = call(
            "refund_order",
            json!({"order_id": order, "amount_cents": cents}),
        );
        let body = json!({"agent": "refunds", "input": input});
        self.served
            .call_with(&jwt, Method::POST, "/threads?wait=60s", Some(body))
            .await
    }
}

#[tokio::test]
#[ignore = "needs the PyPI package localstripe"]
async fn a_dropped_reply_ends_in_one_refund_and_one_mail() {
    let shop = Shop::start(|_| None).await;
    let charge = shop.get("/shop/orders/1044").await["charge"]
        .as_str()
        .unwrap()
        .to_owned();
    for (order, cents) in [("2001", 9_900), ("1044", 99_000)] {
        assert!(
            shop.refund(order, cents).await["answer"]
                .as_str()
                .unwrap()
                .contains("refused")
        );
    }
    let thread = shop.refund("1044", 62_000).await;
    assert_eq!(
        thread["requests"][0]["message"],
        "Refund 620.00 euros for order 1044?"
    );
    assert_eq!(
        shop.served.approve(FINANCE_1, &thread).await["state"],
        "waiting"
    );
    assert!(shop.proxy.seen("").is_empty());
    shop.served.approve(FINANCE_2, &thread).await;
    shop.served.until(&thread, "finished").await;
    assert!(
        shop.refund("1044", 62_000).await["answer"]
            .as_str()
            .unwrap()
            .contains("already done")
    );

    let refunds = shop.get(&format!("/v1/refunds?charge={charge}")).await["data"].clone();
    assert_eq!(
        (refunds.as_array().unwrap().len(), &refunds[0]["amount"]),
        (1, &json!(62_000))
    );
    assert_eq!(
        shop.served.events(&thread, "effect_result").await[0]["known_by"],
        "look_up"
    );
    let mail = json!({"to": "customer-1@shop.example", "subject": "Your refund for order 1044", "refund": refunds[0]["id"]});
    assert_eq!(shop.get("/shop/mail").await, json!([mail]));
}

#[tokio::test]
#[ignore = "needs the PyPI package localstripe"]
async fn a_refund_is_found_on_a_later_page() {
    let first_page = json!({"data": [{"id": "re_other", "status": "succeeded", "metadata": {}}], "has_more": true});
    let is_first = |request: &Seen| {
        request.method == "GET" && !request.target.contains("starting_after=re_other")
    };
    let shop = Shop::start(move |request| {
        is_first(request).then(|| Answer::json(200, first_page.clone()))
    })
    .await;
    let thread = shop.refund("1043", 4_200).await;
    shop.served.approve(FINANCE_1, &thread).await;
    shop.served.until(&thread, "finished").await;
    assert_eq!(
        (shop.proxy.seen("POST").len(), shop.proxy.seen("GET").len()),
        (1, 2)
    );
}

#[tokio::test]
#[ignore = "needs the PyPI package localstripe"]
async fn a_pending_refund_or_an_idempotency_error_is_neither_done_nor_refused() {
    let shop = Shop::start(|request| {
        Some(match request.method.as_str() {
            "GET" => Answer::json(500, json!({})),
            _ if request.body.contains("1043") => {
                Answer::json(200, json!({"id": "re_1", "status": "pending"}))
            }
            _ => Answer::json(400, json!({"error": {"type": "idempotency_error"}})),
        })
    })
    .await;
    let (pending, reused) = (
        shop.refund("1043", 4_200).await,
        shop.refund("1044", 62_000).await,
    );
    for (approver, thread) in [
        (FINANCE_1, &pending),
        (FINANCE_1, &reused),
        (FINANCE_2, &reused),
    ] {
        shop.served.approve(approver, thread).await;
    }
    shop.served.until(&pending, "sleeping").await;
    assert_ne!(
        shop.served.until(&reused, "failed").await["in_doubt"],
        json!([])
    );
    for thread in [&pending, &reused] {
        assert!(shop.served.events(thread, "effect_result").await.is_empty());
    }
    assert_eq!(shop.get("/shop/mail").await, json!([]));
}

#[tokio::test]
#[ignore = "needs the PyPI packages localstripe and stripe"]
async fn the_webhook_settles_a_pending_refund_and_reports_its_bounce() {
    let pending = json!({"id": "re_1", "amount": 4200, "status": "pending"});
    let shop = Shop::start(move |request| match request.method.as_str() {
        "POST" => Some(Answer::json(200, pending.clone())),
        _ => Some(Answer::json(503, json!({}))),
    })
    .await;
    let served = &shop.served;
    let thread = shop.refund("1043", 4200).await;
    served.approve(FINANCE_1, &thread).await;
    let sent = eventually("the refund", async || shop.proxy.seen("POST").pop()).await;
    let tell = async |status: &str| {
        let metadata = json!({"onceward": sent.headers["idempotency-key"]});
        let refund =
            json!({"object": "refund", "id": "re_1", "status": status, "metadata": metadata});
        let body = json!({"type": "refund.updated", "data": {"object": refund}}).to_string();
        let headers = signed("stripe", SECRET, &body, 0).await;
        assert_eq!(deliver(served, "stripe", &headers, &body).await.0, 200);
    };
    tell("succeeded").await;
    served.until(&thread, "finished").await;
    assert_eq!(shop.get("/shop/mail").await.as_array().unwrap().len(), 1);
    tell("failed").await;
    let alarms = served.call(OPERATOR, Method::GET, "/alarms", None).await;
    assert_eq!(alarms["items"][0]["audit"]["reference"], "re_1");
}
