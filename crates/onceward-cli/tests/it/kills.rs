//! The binary is killed on PostgreSQL in the middle of its payments. The bank has no idempotency keys,
//! so every request that is sent twice shows.

use std::collections::BTreeMap;

use serde_json::json;

use crate::harness::{call, eventually, pay, with_stalling_server};

const KILLS: usize = 4;

fn fresh_store() -> String {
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
