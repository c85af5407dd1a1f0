//! The recipes in `examples/paypal` and `examples/twilio`, as they are, against mocks of those services' docs.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use crate::actions::submit;
use crate::harness::{
    Answer, FINANCE_1, Mock, OPERATOR, OWNER, Project, Seen, Served, eventually, token,
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const MESSAGES: &str = "/2010-04-01/Accounts/AC0123456789/Messages.json";

async fn serve(recipe: &str, service: &Mock) -> (Project, Served) {
    let mut project = Project::empty().await;
    let config = std::fs::read(format!("{EXAMPLES}/{recipe}/onceward.toml"));
    project.write("onceward.toml", config.unwrap());
    for name in ["PAYPAL_URL", "BOOKS_URL", "TWILIO_URL", "SHOP_URL"] {
        project = project.variable(name, &service.url);
    }
    let project = project
        .variable("AGENT_TOKEN", &token(OWNER))
        .variable("FINANCE_TOKEN", &token(FINANCE_1))
        .variable("SUPPORT_TOKEN", &token(FINANCE_1))
        .variable("OPERATOR_TOKEN", &token(OPERATOR))
        .variable("PAYPAL_CLIENT_ID", "client")
        .variable("PAYPAL_CLIENT_SECRET", "s3cr3t")
        .variable("TWILIO_ACCOUNT_SID", "AC0123456789")
        .variable("TWILIO_AUTH_TOKEN", "s3cr3t")
        .variable("TWILIO_FROM", "+15555550100");
    let checked = project.run(&["check", "--offline"]).await;
    assert!(
        checked.code == 0 && !checked.stdout.contains("warning"),
        "{checked:?}"
    );
    let served = project.serve().await;
    (project, served)
}

/// Submits and approves an action, and gives it once it is over or a person is asked about it.
async fn outcome(served: &Served, tool: &str, args: Value, scope: &str) -> Value {
    let action = submit(served, &json!({"tool": tool, "args": args, "scope": scope})).await;
    if action["over"] == true {
        return action;
    }
    served.approve(FINANCE_1, &action).await;
    let path = format!("/actions/{}", action["id"].as_str().unwrap());
    eventually("the action ends", async || {
        let now = served.call(OPERATOR, Method::GET, &path, None).await;
        (now["over"] == true || now["requests"][0]["kind"] == "reconcile").then_some(now)
    })
    .await
}

/// Each batch's invoice, by its `sender_batch_id`.
type Batches = Mutex<BTreeMap<String, String>>;

fn paypal(request: &Seen, batches: &Batches, has_funds: &Mutex<bool>) -> Answer {
    if let Some(id) = request.target.strip_prefix("/invoices/") {
        let invoice = json!({"id": id, "state": "due", "email": "a@supplier.example", "amount": "42.00", "currency": "EUR"});
        return Answer::json(200, invoice);
    }
    if request.target == "/v1/oauth2/token" {
        assert_eq!(
            request.headers["authorization"],
            "Basic Y2xpZW50OnMzY3IzdA=="
        );
        return Answer::json(
            200,
            json!({"access_token": "A21AAtoken", "expires_in": 32400}),
        );
    }
    assert_eq!(request.headers["authorization"], "Bearer A21AAtoken");
    if let Some(id) = request.target.strip_prefix("/v1/payments/payouts/") {
        let (batch, item) = match (batches.lock()[id].as_str(), request.repeats) {
            (_, 0) => ("PROCESSING", "PENDING"),
            ("Invoice returned", 1) => ("SUCCESS", "UNCLAIMED"),
            ("Invoice returned", _) => ("SUCCESS", "RETURNED"),
            _ => ("SUCCESS", "SUCCESS"),
        };
        let header = json!({"payout_batch_id": id, "batch_status": batch});
        let items = json!([{"payout_item_id": "ITEM", "transaction_status": item}]);
        return Answer::json(200, json!({"batch_header": header, "items": items}));
    }
    let body = request.json();
    assert_eq!(
        body["items"][0]["amount"],
        json!({"value": "42.00", "currency": "EUR"})
    );
    let id = body["sender_batch_header"]["sender_batch_id"]
        .as_str()
        .unwrap();
    let note = body["items"][0]["note"].as_str().unwrap();
    if note == "Invoice poor" && !std::mem::replace(&mut has_funds.lock(), true) {
        return Answer::json(
            422,
            json!({"name": "INSUFFICIENT_FUNDS", "message": "Add funds."}),
        );
    }
    if batches
        .lock()
        .insert(id.to_owned(), note.to_owned())
        .is_some()
    {
        let link = json!([{"href": format!("https://paypal.example/v1/payments/payouts/{id}"), "rel": "self"}]);
        let detail = json!({"field": "SENDER_BATCH_ID", "issue": "A batch with this id already exists", "link": link});
        return Answer::json(
            400,
            json!({"name": "USER_BUSINESS_ERROR", "details": [detail]}),
        );
    }
    if note == "Invoice lost" {
        return Answer::DROP;
    }
    Answer::json(
        201,
        json!({"batch_header": {"payout_batch_id": id, "batch_status": "PENDING"}}),
    )
}

#[tokio::test]
async fn paypal_pays_each_invoice_once() {
    let batches = std::sync::Arc::new(Batches::default());
    let (books, has_funds) = (batches.clone(), Mutex::new(false));
    let service = Mock::start(move |request| paypal(request, &books, &has_funds)).await;
    let (_project, served) = serve("paypal", &service).await;
    let pay = async |invoice: &str, scope: &str, state: &str| {
        let action = outcome(
            &served,
            "pay_invoice",
            json!({"invoice_id": invoice}),
            scope,
        )
        .await;
        assert_eq!(action["state"], state, "{action}");
        action
    };
    let (plain, ..) = tokio::join!(
        pay("plain", "a", "done"),
        pay("lost", "a", "done"),
        pay("returned", "a", "refused"),
        pay("poor", "a", "refused"),
    );
    assert_eq!(plain["data"]["item"], "ITEM");
    pay("lost", "b", "already_done").await;
    pay("poor", "b", "done").await;
    let mut paid: Vec<String> = batches.lock().values().cloned().collect();
    paid.sort();
    assert_eq!(
        paid,
        [
            "Invoice lost",
            "Invoice plain",
            "Invoice poor",
            "Invoice returned"
        ]
    );
}

fn twilio(request: &Seen) -> Answer {
    if let Some(id) = request.target.strip_prefix("/orders/") {
        let photos = ["https://shop.example/a", "https://shop.example/b"];
        return Answer::json(
            200,
            json!({"id": id, "state": "shipped", "phone": "+15555550123", "photos": photos}),
        );
    }
    assert_eq!(
        request.headers["authorization"],
        "Basic QUMwMTIzNDU2Nzg5OnMzY3IzdA=="
    );
    let message =
        |text: &str| json!({"sid": "SM1", "body": text, "status": "queued", "error_code": null});
    match request.method.as_str() {
        "POST" if request.body.contains("plain") => Answer::json(201, message("")),
        "POST" => Answer::DROP,
        _ if request.target.contains("PageToken") => {
            let earlier =
                json!({"body": "Your order unlisted has shipped.", "status": "undelivered"});
            let messages = [message("Your order lost has shipped."), earlier];
            Answer::json(
                200,
                json!({"messages": messages, "page": 1, "next_page_uri": null}),
            )
        }
        _ => {
            let next = format!("{}&Page=1&PageToken=PASM0", request.target);
            Answer::json(
                200,
                json!({"messages": [message("Hello")], "page": 0, "next_page_uri": next}),
            )
        }
    }
}

#[tokio::test]
async fn twilio_finds_a_lost_message_and_never_sends_one_again() {
    let service = Mock::start(twilio).await;
    let (_project, served) = serve("twilio", &service).await;
    for (order, state) in [
        ("plain", "done"),
        ("lost", "done"),
        ("unlisted", "in_doubt"),
    ] {
        let action = outcome(&served, "text_shipped", json!({"order_id": order}), "a").await;
        assert_eq!(action["state"], state, "{action}");
    }
    let sent = service.seen(&format!("POST {MESSAGES}"));
    assert_eq!(sent.len(), 3);
    assert_eq!(
        sent[0].body,
        "Body=Your%20order%20plain%20has%20shipped.&From=%2B15555550100\
         &MediaUrl=https%3A%2F%2Fshop.example%2Fa&MediaUrl=https%3A%2F%2Fshop.example%2Fb&To=%2B15555550123"
    );
}
