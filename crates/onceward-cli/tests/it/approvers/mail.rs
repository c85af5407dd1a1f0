//! Mails, their links and their reminders.

use serde_json::json;
use tokio::process::Command;

use super::rig::{
    FIRST_MAIL, Page, Rig, SECOND_MAIL, answer, ask, ask_with, button, links_in, voters,
};
use crate::harness::{FINANCE_1, FINANCE_2, client};

const BROWSER_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/mail.mjs");

#[tokio::test]
#[ignore = "needs Chromium, PyPI packages and openssl: run scripts/test"]
async fn a_link_approves_once_in_a_browser_and_fetching_it_decides_nothing() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "1043").await;
    let link = rig.link(&served, FIRST_MAIL, &id).await;
    let others = rig.link(&served, SECOND_MAIL, &id).await;
    assert_ne!(link, others);

    // What a mail scanner may do.
    let scanner = client();
    for (request, status) in [
        (scanner.get(&link), 200),
        (scanner.head(&link), 200),
        (scanner.get(format!("{link}?decision=approve")), 200),
        (scanner.post(&link).body("decision=approve"), 403),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert!(voters(&served, &id).await.is_empty());

    let stale = Page::open(&others, None).await;
    let output = Command::new("node")
        .args([BROWSER_SCRIPT, &link])
        .output()
        .await
        .unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&printed)
    );
    rig.card(&[&id, "Done."]).await;
    assert_eq!(stale.post(&others, "decision=reject").await, 410);
    assert_eq!(voters(&served, &id).await, [FINANCE_1]);
    assert_eq!(rig.refunds(), 1);
    // Neither the owner nor the operator was mailed.
    assert_eq!(rig.all("mails").await.len(), 2);
    let secret = link.rsplit('/').next().unwrap();
    assert!(!served.logs().contains(secret));
    for file in ["onceward.db", "onceward.db-wal"] {
        let stored = std::fs::read(rig.project.path(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains(secret));
    }
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_link_opens_one_request_for_one_listed_person() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let why = "<b>now</b>\r\nBcc: x@a.example =?utf-8?q?Paid?=";
    let first = ask_with(&served, json!({"order": "1", "cents": 5900, "why": why})).await;
    let second = ask(&served, "2").await;
    let mail = rig.wait_for("mails", &[FIRST_MAIL, &first]).await;
    assert_eq!(mail["to"], json!([FIRST_MAIL]));
    assert_eq!(mail["headers"].get("bcc"), None);
    let subject = mail["headers"]["subject"].as_str().unwrap();
    assert!(subject.starts_with("Approval: Refund: 59.00"), "{subject}");
    assert!(subject.contains("utf-8?q?Paid"), "{subject}");
    assert!(!mail["html"].as_str().unwrap().contains("<b>now"));
    for shown in ["Cents: 5900 (59.00)", "account-1", "thank", "daily"] {
        assert!(
            mail["text"].as_str().unwrap().contains(shown),
            "{shown}: {mail}"
        );
    }

    let link = rig.link(&served, FIRST_MAIL, &first).await;
    let page = Page::open(&link, None).await;
    for wrong in [link.replace(&first, &second), format!("{link}x")] {
        let refused = Page::open(&wrong, None).await;
        assert_eq!(refused.status, 410);
        assert!(!refused.html.contains("59.00"));
        assert_eq!(page.post(&wrong, "decision=approve").await, 410);
    }
    assert!(voters(&served, &second).await.is_empty());

    // One person gets a new address, and the other's link outlasts the restart.
    let kept = rig.link(&served, SECOND_MAIL, &first).await;
    let old_url = served.url.clone();
    served.signal("TERM").await;
    served.exit().await;
    rig.reconfigure(FIRST_MAIL, "gone@shop.example");
    let served = rig.project.serve().await;
    let moved = |link: &str| link.replace(&old_url, &served.url);
    assert_eq!(Page::open(&moved(&link), None).await.status, 410);
    let page = Page::open(&moved(&kept), None).await;
    assert_eq!(
        page.post(&moved(&kept), "decision=reject&reason=No").await,
        200
    );
    assert_eq!(voters(&served, &first).await, [FINANCE_2]);

    // The mail server refuses that address, which holds up nobody else's mail.
    let third = ask(&served, "3").await;
    rig.link(&served, SECOND_MAIL, &third).await;
    assert_eq!(rig.refunds(), 0);
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_reminder_goes_to_whoever_has_not_voted_and_links_expire() {
    let rig = Rig::new(", quorum = 2, expires = '40s'").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "1043").await;
    let first_link = rig.link(&served, SECOND_MAIL, &id).await;
    answer(&served, FINANCE_1, &id, json!({"approved": true})).await;
    let reminder = rig.wait_for("mails", &["Expires soon: "]).await;
    assert_eq!(reminder["to"], json!([SECOND_MAIL]));

    let card = rig.card(&[&id, "Expired."]).await;
    assert_eq!(button(&card, "approve"), None);
    for link in [&first_link, &links_in(&reminder, &served)[0]] {
        assert_eq!(Page::open(link, None).await.status, 410);
    }
    assert_eq!(rig.all("mails").await.len(), 3);
    assert_eq!(rig.refunds(), 0);
}
