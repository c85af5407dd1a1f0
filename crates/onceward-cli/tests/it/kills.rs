//! The binary is killed on PostgreSQL in the middle of its payments. The bank has no idempotency keys,
//! so every request that is sent twice shows.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{
    FINANCE_1, OWNER, Served, call, client, eventually, pay, token, with_stalling_server,
};

const KILLS: usize = 4;

pub(crate) fn fresh_store() -> String {
    let url = std::env::var("ONCEWARD_TEST_POSTGRES").expect("run this test with scripts/services");
    let schema = format!("kills_{}", jiff::Timestamp::now().as_nanosecond());
    format!("{url}?schema={schema}&pool_size=2&connect_timeout=120&timeout=120")
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Python"]
async fn each_order_is_paid_once_however_often_the_binary_is_killed() {
    let (project, bank) = with_stalling_server(&fresh_store(), "5s").await;
    let charge: fn(&str) -> String = |order| call("charge", json!({ "order": order }));
    let mut threads = Vec::new();
    let mut expected = BTreeMap::new();

    // Each process also takes over what the earlier ones left.
    for round in 0..KILLS {
        let served = project.serve().await;
        let mut order = async |message: fn(&str) -> String, kind: &str| {
            let order = format!("{kind}-{round}");
            threads.push(served.begin(&message(&order)).await);
            expected.insert(order.clone(), 1);
            order
        };
        order(pay, "early").await;
        let stalled = order(pay, "stall").await;
        project.stalled_on(&stalled).await;
        for kind in ["queued-a", "queued-b", "queued-c"] {
            order(pay, kind).await;
        }
        for kind in ["unanswered", "lost"] {
            let request = format!("POST /charges/{}/", order(charge, kind).await);
            eventually(&request, async || bank.mock.seen(&request).pop()).await;
        }
        // The kill meets these wherever they have got to.
        for kind in ["racing-a", "racing-b", "racing-c"] {
            order(charge, kind).await;
        }
        served.kill().await;
    }

    let (first, _second) = tokio::join!(project.serve(), project.serve());
    for thread in &threads {
        first.until(thread, "finished").await;
    }
    // A server that outlived its Onceward would pay now.
    project.write("wake", "");
    for round in 0..KILLS {
        project.stall_ends(&format!("stall-{round}")).await;
    }
    assert_eq!(bank.payments(), expected);
}

/// Sixteen equal submissions at once, in turn to each node. A reply is `None` if its node died first.
async fn submit_at_once(urls: &[String], order: &str) -> Vec<Option<(u16, Value)>> {
    let body = json!({"tool": "refund", "args": {"order": order}});
    let client = client();
    let submit = async |url: &String| {
        let request = client
            .post(format!("{url}/api/v1/actions?wait=100ms"))
            .bearer_auth(token(OWNER))
            .body(body.to_string());
        let reply = request.send().await.ok()?;
        let status = reply.status().as_u16();
        let action = serde_json::from_str(&reply.text().await.ok()?).ok()?;
        Some((status, action))
    };
    join_all(urls.iter().cycle().take(16).map(submit)).await
}

/// Every approval request so far, open or not.
async fn cards(served: &Served) -> Vec<Value> {
    let path = "/requests?kind=approval";
    let page = served.call(FINANCE_1, Method::GET, path, None).await;
    page["items"].as_array().unwrap().clone()
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Python"]
async fn equal_actions_on_two_nodes_open_one_card_and_pay_once_through_kills() {
    let (project, bank) = with_stalling_server(&fresh_store(), "5s").await;
    let urls = |first: &Served, second: &Served| [first.url.clone(), second.url.clone()];
    let orders = ["unanswered-1", "lost-1"];
    let mut first = project.serve().await;
    let mut second = project.serve().await;

    for (round, order) in orders.into_iter().enumerate() {
        // One node dies as the first of its eight submissions arrive.
        let both = urls(&first, &second);
        let dies = async {
            first.call(OWNER, Method::GET, "/me", None).await;
            first.kill().await;
        };
        let (mut replies, ()) = tokio::join!(submit_at_once(&both, order), dies);
        first = project.serve().await;
        replies.extend(submit_at_once(&urls(&first, &second), order).await);

        let card = eventually("a card opens", async || {
            cards(&first).await.get(round).cloned()
        });
        let card = json!({"requests": [card.await]});
        first.approve(FINANCE_1, &card).await;

        // Both nodes die while the bank has the payment and has not answered.
        let payment = format!("POST /charges/{order}/");
        eventually(&payment, async || bank.mock.seen(&payment).pop()).await;
        replies.extend(submit_at_once(&urls(&first, &second), order).await);
        tokio::join!(first.kill(), second.kill());
        (first, second) = tokio::join!(project.serve(), project.serve());
        replies.extend(submit_at_once(&urls(&first, &second), order).await);

        let id = &card["requests"][0]["action_id"];
        let path = format!("/actions/{}?wait=100s", id.as_str().unwrap());
        let action = second.call(OWNER, Method::GET, &path, None).await;
        assert_eq!(action["state"], "done", "{action}");
        replies.extend(submit_at_once(&urls(&first, &second), order).await);

        let replies: Vec<_> = replies.into_iter().flatten().collect();
        assert!(replies.len() >= 72, "only the killed node may not reply");
        assert!(replies.iter().filter(|(status, _)| *status == 201).count() <= 1);
        for (_, action) in &replies {
            assert_eq!(action["id"], *id, "{action}");
            assert_eq!(action["can_retry"], false, "{action}");
        }
        assert_eq!(cards(&first).await.len(), round + 1);
    }
    let once = orders.map(|order| (order.to_owned(), 1));
    assert_eq!(bank.payments(), BTreeMap::from(once));
}
