//! Outages, kills, rate limits and floods.

use serde_json::{Value, json};

use super::rig::{FIRST, FIRST_MAIL, Page, Rig, SECOND_MAIL, answer, ask, links_in, press};
use crate::harness::{FINANCE_1, eventually};

fn seconds_between(calls: &[Value]) -> Vec<f64> {
    let time = |call: &Value| call["time"].as_f64().unwrap();
    calls
        .windows(2)
        .map(|pair| time(&pair[1]) - time(&pair[0]))
        .collect()
}

async fn until_tried(rig: &Rig) {
    let probe = async || {
        let state = rig.control(json!({})).await;
        (state["calls"] != json!([]) && state["knocks"] != 0).then_some(())
    };
    eventually("both channels are tried", probe).await;
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn an_outage_or_a_kill_loses_no_request_and_delays_no_payment() {
    let outage = async |mode: &str| {
        let rig = Rig::new("").await;
        rig.control(json!({"slack": mode, "mail": mode})).await;
        let mut served = rig.project.serve().await;
        let waiting = ask(&served, "1").await;
        until_tried(&rig).await;

        let urgent = ask(&served, "2").await;
        answer(&served, FINANCE_1, &urgent, json!({"approved": true})).await;
        let thanked = async || rig.bank.seen("POST /thanks").pop();
        eventually("the payment during the outage", thanked).await;
        assert_eq!((rig.refunds(), rig.all("messages").await.len()), (1, 0));

        if mode == "silent" {
            served.kill().await;
            rig.control(json!({"slack": "up", "mail": "up"})).await;
            served = rig.project.serve().await;
        }
        rig.control(json!({"slack": "up", "mail": "up"})).await;
        let card = rig.card(&[&waiting]).await;
        for to in [FIRST_MAIL, SECOND_MAIL] {
            let link = rig.link(&served, to, &waiting).await;
            assert_eq!(Page::open(&link, None).await.status, 200);
        }

        // A click pays while Slack's API is away, and the card catches up afterwards.
        rig.control(json!({"slack": "down"})).await;
        rig.interact(&served, &press(FIRST, &card, "approve")).await;
        eventually("the second payment", async || {
            (rig.refunds() == 2).then_some(())
        })
        .await;
        rig.control(json!({"slack": "up"})).await;
        rig.card(&[&waiting, "Done."]).await;
        assert_eq!(rig.all("messages").await.len(), 1);
        assert_eq!(rig.all("mails").await.len(), 2);
    };
    tokio::join!(outage("down"), outage("silent"));
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_flood_becomes_a_digest_within_slacks_limits() {
    const REQUESTS: usize = 30;
    let rig = Rig::new("").await;
    // The requests pile up behind an outage, so that they are a flood on a slow machine too.
    rig.control(json!({"slack": "down", "mail": "down"})).await;
    let served = rig.project.serve().await;
    let mut ids = Vec::new();
    for order in 0..REQUESTS {
        ids.push(ask(&served, &order.to_string()).await);
    }
    rig.control(json!({"slack": "limited", "mail": "up"})).await;

    rig.card(&["more request"]).await;
    assert_eq!(rig.all("messages").await.len(), 11);
    let mut calls = rig.all("calls").await;
    calls.retain(|call| call["method"] == "chat.postMessage" && call["mode"] != "down");
    let gaps = seconds_between(&calls);
    assert_eq!(calls[0]["mode"], "limited");
    assert!(
        gaps[0] >= 3.0 && gaps.iter().all(|gap| *gap >= 1.0),
        "{gaps:?}"
    );

    let digest = rig.wait_for("mails", &[FIRST_MAIL, "more request"]).await;
    let mut mails = rig.all("mails").await;
    mails.retain(|mail| mail["to"][0] == FIRST_MAIL);
    assert_eq!(mails.len(), 11);
    let link = &links_in(&digest, &served)[0];
    assert!(ids.iter().any(|id| link.contains(id)));
    let page = Page::open(link, None).await;
    assert_eq!(page.post(link, "decision=approve").await, 200);
    eventually("the payment", async || (rig.refunds() == 1).then_some(())).await;
}
