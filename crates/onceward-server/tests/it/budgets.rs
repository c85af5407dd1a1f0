//! Budgets, rejections and audit values, as each kind of caller sees them.

use onceward::action::Actions;
use onceward::budget::{Over, Period};
use onceward::json::Schema;
use onceward::store::NoticeKind;
use onceward::{Approval, Budget, Catalog, Store, Tool};
use onceward_server::Server;
use serde_json::{Value, json};

use crate::billing::{Billing, Pay};
use crate::harness::{FINANCE, Harness, MONITOR, OPERATOR, OTHER, OWNER, REPORTER, STRANGER, id};
use crate::webhooks::Receiver;

/// Finance decides from 9,000 cents, and once the day's 10,007 are spent. An order has at most 20,000.
async fn shop(configure: impl FnOnce(Server) -> Server) -> Harness {
    let billing = Billing::new();
    let cents = |name, limit: u64| Budget::new(name, limit).amount("args.amount_cents");
    let is_large =
        |action: &onceward::trace::Action| action.args["amount_cents"].as_u64() >= Some(9000);
    let schema = Schema::new(json!({"type": "object"})).unwrap();
    let tool = Tool::effect("charge", "", schema, Pay(billing.bank.clone()))
        .approval(Approval::by("finance").when(is_large))
        .budget(cents("daily", 10_007).period(Period::Day).over(Over::Ask))
        .budget(cents("order", 20_000).per("args.order_id"))
        .audit("risk", "facts.risk");
    let catalog = Catalog::new(Store::memory()).actions(Actions::new().tool(tool));
    Harness::serve(catalog.unwrap(), billing, configure).await
}

async fn charge(server: &Harness, token: &str, order: &str, cents: u64) -> Value {
    let body = json!({"tool": "charge", "args": {"order_id": order, "amount_cents": cents}});
    server.submit(token, body).await.expect(201)
}

/// All that the owner can read of an action.
async fn seen_by_owner(server: &Harness, action: &Value) -> String {
    let thread = action["thread_id"].as_str().unwrap();
    let request = id(&action["requests"][0]);
    let mut text = String::new();
    for path in [
        format!("/api/v1/actions/{}", id(action)),
        format!("/api/v1/threads/{thread}"),
        format!("/api/v1/threads/{thread}/events"),
        format!("/api/v1/requests/{request}"),
        format!("/threads/{thread}"),
        format!("/requests/{request}"),
    ] {
        let reply = server.get(OWNER, &path).await;
        assert_eq!(reply.status, 200, "{path}");
        text += &reply.text;
    }
    text
}

#[tokio::test]
async fn an_approver_sees_the_figures_and_the_owner_does_not() {
    let server = shop(|server| server).await;
    charge(&server, OTHER, "a", 8123).await;
    let action = charge(&server, OWNER, "b", 2000).await;
    let path = format!("/requests/{}", id(&action["requests"][0]));

    let card = server.get(FINANCE, &format!("/api/v1{path}")).await;
    let daily = &card.json["budgets"][0];
    assert_eq!(
        json!([
            daily["before"],
            daily["after"],
            daily["limit"],
            daily["over_limit"]
        ]),
        json!([8123, 10_123, 10_007, true])
    );
    let page = server.get(FINANCE, &path).await.text;
    assert!(page.contains("This passes the limit of the budget"));
    assert!(page.contains("8,123") && page.contains("10,123"));

    let seen = seen_by_owner(&server, &action).await;
    for figure in [":8123", "8,123", ":10123", "10,123", ":10007", "10,007"] {
        assert!(!seen.contains(figure), "{figure}");
    }
}

#[tokio::test]
async fn a_rejection_on_another_customers_thread_is_for_staff() {
    let server = shop(|server| server).await;
    let first = charge(&server, OTHER, "1043", 9500).await;
    let no = json!({"approved": false, "reason": "a <b>stolen</b> card"});
    let rejected = server.answer(FINANCE, &first["requests"][0], no).await;
    rejected.expect(200);

    let action = charge(&server, OWNER, "1043", 100).await;
    let path = format!("/requests/{}", id(&action["requests"][0]));
    let card = server.get(FINANCE, &format!("/api/v1{path}")).await.json;
    assert_eq!(card["rejection"]["request_id"], first["requests"][0]["id"]);
    let page = server.get(FINANCE, &path).await.text;
    assert!(page.contains("a &lt;b&gt;stolen&lt;/b&gt; card"));

    let seen = seen_by_owner(&server, &action).await;
    assert!(!seen.contains("stolen") && !seen.contains(id(&first["requests"][0])));
}

#[tokio::test]
async fn an_operator_lists_the_tenants_counts() {
    let server = shop(|server| server).await;
    charge(&server, OWNER, "<i>a", 8123).await;
    charge(&server, OWNER, "b", 20_001).await;
    let counts = async |token, query: &str| {
        let path = format!("/api/v1/budgets?{query}");
        server.get(token, &path).await.expect(200)["items"].take()
    };
    let daily = &counts(OPERATOR, "shared=true&current=true").await[0];
    assert_eq!(
        json!([daily["name"], daily["used"], daily["level"]]),
        json!(["daily", 8123, "nearly_spent"])
    );
    assert_eq!(counts(OPERATOR, "per=%3Ci%3Ea").await[0]["name"], "order");
    assert_eq!(counts(OPERATOR, "per=b").await, json!([]));
    assert_eq!(counts(STRANGER, "").await, json!([]));

    let page = server.get(OPERATOR, "/budgets").await.text;
    assert!(page.contains("Nearly spent") && page.contains("&lt;i&gt;a"));
    let metrics = server.get(MONITOR, "/metrics").await.text;
    for line in [
        r#"onceward_budget_used_ratio{budget="daily"} 0.81"#,
        r#"onceward_budget_refusals_total{budget="order"} 1"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[tokio::test]
async fn a_webhook_that_asks_is_told_of_each_level_and_of_a_refusal() {
    let (receiver, webhook) = Receiver::start(&[]).await;
    let webhook = webhook.events([
        NoticeKind::BudgetNearlySpent,
        NoticeKind::BudgetSpent,
        NoticeKind::BudgetRefused,
    ]);
    let server = shop(|server| server.notify(webhook)).await;
    charge(&server, OWNER, "a", 8000).await;
    for (order, cents, kind, budget) in [
        ("b", 6, "budget_nearly_spent", "daily"),
        ("c", 2001, "budget_spent", "daily"),
        ("d", 20_001, "budget_refused", "order"),
    ] {
        let action = charge(&server, OWNER, order, cents).await;
        let data = receiver.data_of(kind).await;
        assert_eq!(data["thread_id"], action["thread_id"], "{kind}");
        assert_eq!(data["budgets"][0]["name"], budget);
    }
}

#[tokio::test]
async fn audit_values_are_for_staff_also_on_a_receipt() {
    let server = shop(|server| server).await;
    let action = charge(&server, OWNER, "a", 100).await;
    let search = "/api/v1/effects?audit=staff-only&audit_name=risk";
    let effect = server.get(OPERATOR, search).await.expect(200)["items"][0].take();
    let path = format!("/api/v1/effects/{}", id(&effect));
    assert_eq!(server.get(OWNER, &path).await.json["audit"], json!({}));

    let thread = action["thread_id"].as_str().unwrap().parse().unwrap();
    server.catalog.delete(thread).await.unwrap();
    let receipt = server.get(OPERATOR, &path).await.expect(200);
    assert_eq!(receipt["audit"], json!({"risk": "staff-only"}));
    assert_eq!(receipt["owner"], OWNER);
    assert_eq!(server.get(REPORTER, &path).await.json["audit"], json!({}));
    let page = server.get(OPERATOR, "/effects?q=staff-only").await.text;
    assert!(page.contains(id(&effect)));
}
