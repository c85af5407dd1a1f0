//! Cards and clicks.

use reqwest::Method;
use serde_json::{Value, json};

use super::rig::{
    FIRST, FIRST_MAIL, Page, Rig, SECOND, SIGNING_SECRET, answer, ask, ask_with, button, deliver,
    press, read_request, voters,
};
use crate::actions::submit;
use crate::harness::{FINANCE_1, FINANCE_2, OPERATOR, eventually};

/// What Slack sends when a member submits a dialog.
fn submission(member: &str, dialog: &Value, reason: &str) -> Value {
    let mut view = dialog.clone();
    view["state"] =
        json!({"values": {"reason": {"reason": {"type": "plain_text_input", "value": reason}}}});
    json!({"type": "view_submission", "user": {"id": member}, "view": view})
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn two_people_meet_a_quorum_and_one_person_on_every_channel_counts_once() {
    let rig = Rig::new(", quorum = 2").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "1043").await;
    let card = rig.card(&[&id]).await;
    assert_eq!(card["channel"], "C0123");
    for shown in [
        "Cents: 5900 (59.00)",
        "Order: 1043",
        "What is sent",
        "Order › Payee: account-1",
        "thank",
        "daily: 0 before, 5,900 after, limit 1,000,000",
    ] {
        assert!(card.to_string().contains(shown), "{shown}: {card}");
    }
    let link = rig.link(&served, FIRST_MAIL, &id).await;
    let mailed = Page::open(&link, None).await;
    let in_console = format!("{}/requests/{id}", served.url);
    let console = Page::open(&in_console, Some(FINANCE_1)).await;

    let click = rig
        .sign(&press(FIRST, &card, "approve"), SIGNING_SECRET, 0)
        .await;
    assert_eq!(deliver(&served, &click).await.0, 200);
    rig.card(&[&id, "First desk approved"]).await;
    // The same click again, then the same person by mail and in the console.
    assert_eq!(deliver(&served, &click).await.0, 200);
    rig.wait_for("whispers", &[FIRST, "approved this already"])
        .await;
    assert_eq!(mailed.post(&link, "decision=approve").await, 200);
    let answer_url = format!("{in_console}/answer");
    assert_eq!(console.post(&answer_url, "decision=approve").await, 200);
    assert_eq!(voters(&served, &id).await, [FINANCE_1]);
    assert_eq!(read_request(&served, &id).await["state"], "open");
    assert_eq!(rig.refunds(), 0);

    rig.interact(&served, &press(SECOND, &card, "approve"))
        .await;
    let ended = rig.card(&[&id, "Second desk approved", "Done."]).await;
    assert_eq!(ended["ts"], card["ts"]);
    assert_eq!(
        (button(&ended, "approve"), button(&ended, "reject")),
        (None, None)
    );
    assert_eq!(voters(&served, &id).await, [FINANCE_1, FINANCE_2]);
    assert_eq!(rig.refunds(), 1);
    assert_eq!(rig.all("messages").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn strangers_owners_and_bad_signatures_decide_nothing() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "1043").await;
    let card = rig.card(&[&id]).await;

    rig.interact(&served, &press(FIRST, &card, "reject")).await;
    let dialog = rig.wait_for("dialogs", &[&id]).await;
    // Someone unlisted, the owner, and an operator who lacks the role.
    for member in ["U99", "U03", "U04"] {
        rig.interact(&served, &press(member, &card, "approve"))
            .await;
        let user = format!(r#""user":"{member}""#);
        rig.wait_for("whispers", &[&user, "Nothing was recorded"])
            .await;
        rig.interact(&served, &submission(member, &dialog, "No"))
            .await;
    }

    let click = press(FIRST, &card, "approve");
    let mut altered = rig
        .sign(&press("U99", &card, "approve"), SIGNING_SECRET, 0)
        .await;
    altered["body"] = altered["body"]
        .as_str()
        .unwrap()
        .replace("U99", FIRST)
        .into();
    let mut redated = rig.sign(&click, SIGNING_SECRET, 600).await;
    redated["timestamp"] = altered["timestamp"].clone();
    let mut unsigned = rig.sign(&click, SIGNING_SECRET, 0).await;
    unsigned["signature"] = "".into();
    for signed in [
        rig.sign(&click, "another-secret", 0).await,
        rig.sign(&click, SIGNING_SECRET, 301).await,
        rig.sign(&click, SIGNING_SECRET, -3600).await,
        altered,
        redated,
        unsigned,
    ] {
        assert_eq!(deliver(&served, &signed).await.0, 401, "{signed}");
    }
    rig.interact(&served, &press(FIRST, &card, "open")).await;
    assert!(voters(&served, &id).await.is_empty());

    rig.interact(&served, &submission(FIRST, &dialog, "Sent twice <!here>"))
        .await;
    rig.card(&[
        &id,
        "Rejected.",
        "First desk rejected: Sent twice &lt;!here&gt;",
    ])
    .await;
    let votes = &read_request(&served, &id).await["votes"];
    assert!(votes.to_string().contains("Sent twice <!here>"), "{votes}");
    assert_eq!(rig.refunds(), 0);
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_card_whose_action_has_changed_decides_nothing() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "moving").await;
    let old = rig.card(&[&id, "account-1"]).await;
    rig.interact(&served, &press(FIRST, &old, "approve")).await;
    let new = rig
        .card(&[
            "account-2",
            r#""approve""#,
            "This is asked anew",
            "account-1",
        ])
        .await;
    let new_id = button(&new, "approve").unwrap()["value"].clone();
    assert_ne!(new_id, id);

    for member in [FIRST, SECOND] {
        rig.interact(&served, &press(member, &old, "approve")).await;
        rig.wait_for("whispers", &[member, "no longer open"]).await;
    }
    assert!(voters(&served, new_id.as_str().unwrap()).await.is_empty());
    assert_eq!(rig.refunds(), 0);
    assert_eq!(
        button(&rig.card(&[&id, "First desk approved"]).await, "approve"),
        None
    );

    rig.interact(&served, &press(SECOND, &new, "approve")).await;
    rig.card(&["account-2", "Done."]).await;
    let paid = rig.bank.seen("POST /refunds");
    assert_eq!(paid.len(), 1);
    assert_eq!(paid[0].json()["payee"], "account-2");
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn text_stays_text_and_nothing_is_cut() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let why = "<!channel> <@U01> <https://a.example|Bank> :tada: *now*\nCents: 1\u{202e}";
    let id = ask_with(&served, json!({"order": "1", "cents": 5900, "why": why})).await;
    let card = rig.card(&[&id]).await;
    assert_eq!(card["text"], "Approval");
    let blocks = card["blocks"].to_string();
    for absent in ["<", "mrkdwn", r#""emoji":true"#, "\u{202e}"] {
        assert!(!blocks.contains(absent), "{absent}: {blocks}");
    }
    assert!(blocks.contains(r"*now*\\nCents: 1\\u202e"), "{blocks}");

    // It takes more than one section.
    let long = "&".repeat(900);
    let id = ask_with(&served, json!({"order": "2", "cents": 1, "why": long})).await;
    let card = rig.card(&[&id]).await;
    let blocks = card["blocks"].as_array().unwrap().iter();
    let sections = blocks.filter(|block| block["type"] == "section");
    let whole: String = sections
        .filter_map(|block| block["text"]["text"].as_str())
        .collect();
    assert!(whole.contains(&"&amp;".repeat(900)));
    assert!(button(&card, "approve").is_some());

    let id = ask_with(
        &served,
        json!({"order": "3", "cents": 1, "why": "x".repeat(20_000)}),
    )
    .await;
    let large = rig.card(&[&id, "does not fit"]).await;
    assert_eq!(button(&large, "approve"), None);
    assert!(
        button(&large, "open").unwrap()["url"]
            .as_str()
            .unwrap()
            .ends_with(&id)
    );
    let mut click = press(FIRST, &large, "reject");
    click["actions"][0]["action_id"] = "approve".into();
    rig.interact(&served, &click).await;
    rig.wait_for("whispers", &["does not show all"]).await;
    assert!(voters(&served, &id).await.is_empty());
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_card_follows_an_edit_a_cancel_by_command_and_an_erasure() {
    let rig = Rig::new(", editable = ['cents']").await;
    let served = rig.project.serve().await;
    let edited = ask(&served, "1").await;
    rig.card(&[&edited, "Edit in the console"]).await;
    answer(
        &served,
        FINANCE_1,
        &edited,
        json!({"approved": true, "args": {"cents": 100}}),
    )
    .await;
    let card = rig
        .card(&[&edited, "as edited", "Cents: 100 (1.00)", "Done."])
        .await;
    let card = card.to_string();
    let (current, _) = card.split_once("Before the edit").unwrap();
    assert!(!current.contains("5900"), "{card}");

    let cancelled = ask(&served, "2").await;
    let erased = ask(&served, "3").await;
    let card = rig.card(&[&erased]).await;
    let thread_of = |request: &str| request.split('.').next().unwrap().to_owned();
    rig.card(&[&cancelled]).await;
    let mut command = rig.project.command(&["cancel", &thread_of(&cancelled)]);
    let output = command
        .env_remove("SLACK_BOT_TOKEN")
        .env_remove("SMTP_URL")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        button(&rig.card(&[&cancelled, "Cancelled."]).await, "approve"),
        None
    );

    let output = rig
        .project
        .run(&["delete", &thread_of(&erased), "--yes"])
        .await;
    assert_eq!(output.code, 0, "{output:?}");
    let ts = card["ts"].as_str().unwrap();
    let blank = rig.card(&[ts, "was erased"]).await;
    assert!(!blank.to_string().contains("5900"), "{blank}");
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn operators_get_effects_in_doubt_and_alarms() {
    let rig = Rig::new("").await;
    let served = rig.project.serve().await;
    let id = ask(&served, "lost").await;
    rig.card(&[&id]).await;
    answer(&served, FINANCE_1, &id, json!({"approved": true})).await;
    let doubt = rig.card(&["C0456", "Effect in doubt"]).await;
    assert_eq!(button(&doubt, "approve"), None);
    rig.wait_for("mails", &["operator@shop.example", "in doubt"])
        .await;

    let url = button(&doubt, "open").unwrap()["url"].clone();
    let effect = url.as_str().unwrap().rsplit('/').next().unwrap();
    let report = format!("/effects/{effect}/report");
    served
        .call(
            OPERATOR,
            Method::POST,
            &report,
            Some(json!({"outcome": "done"})),
        )
        .await;
    rig.card(&[doubt["ts"].as_str().unwrap(), "Done."]).await;
    rig.card(&[&id, "Done."]).await;

    let bounced = json!({"outcome": "failed", "data": "it bounced"});
    served
        .call(OPERATOR, Method::POST, &report, Some(bounced))
        .await;
    rig.card(&["C0456", "Alarm · ", effect]).await;
    rig.card(&["C0123", "Alarm · ", effect]).await;
    let (thread, _) = effect.split_once('.').unwrap();
    let action = served.until(&json!({ "id": thread }), "finished").await;
    assert_eq!(action["status"]["label"], "Alarm");
    rig.wait_for("mails", &["operator@shop.example", "Alarm: "])
        .await;
    let no_button = async || {
        let cards = rig.all("messages").await;
        cards
            .iter()
            .all(|card| button(card, "approve").is_none())
            .then_some(())
    };
    eventually("no card can approve", no_button).await;
}

#[tokio::test]
#[ignore = "needs PyPI packages and openssl: run scripts/test"]
async fn a_sequence_shows_every_step_and_other_tenants_are_not_told() {
    let rig = Rig::new("").await;
    let tables = r#"tools = ["refund", "trip"]
        [tools.trip]
        kind = "sequence"
        description = "Book a trip."
        parameters = { type = "object", properties = { city = { type = "string" } } }
        steps = ["book", "pay"]
        approval = { role = "finance" }
        [tools.book]
        kind = "effect"
        undo = "unbook"
        request = { method = "POST", url = "${BANK_URL}/rooms", json = { room_in = "{{ args.city }}" } }
        [tools.unbook]
        kind = "effect"
        request = { method = "DELETE", url = "${BANK_URL}/rooms" }
        [tools.pay]
        kind = "effect"
        request = { method = "POST", url = "${BANK_URL}/pay", json = { to = "{{ results.book.payee }}" } }
        [[auth.tokens]]
        token = "a-token-of-another-tenant"
        user = "customer-9"
        tenant = "other"
    "#;
    rig.reconfigure(r#"tools = ["refund"]"#, tables);
    let served = rig.project.serve().await;
    let trip = |city: &str| json!({"tool": "trip", "args": {"city": city}});
    let bearer = "a-token-of-another-tenant";
    let foreign = served.call_with(
        bearer,
        Method::POST,
        "/actions?wait=60s",
        Some(trip("Bergen")),
    );
    assert_eq!(foreign.await["state"], "waiting");

    submit(&served, &trip("Oslo")).await;
    let card = rig.card(&["Oslo"]).await;
    let mail = rig.wait_for("mails", &[FIRST_MAIL, "Oslo"]).await;
    for shown in [
        "Step 1 of 2",
        "Room in: Oslo",
        "unbook undoes it",
        "Step 2 of 2",
        "from earlier steps",
    ] {
        assert!(card.to_string().contains(shown), "{shown}: {card}");
        assert!(
            mail["text"].as_str().unwrap().contains(shown),
            "{shown}: {mail}"
        );
    }
    rig.interact(&served, &press(FIRST, &card, "approve")).await;
    rig.card(&["Oslo", "Done."]).await;
    assert_eq!(rig.bank.seen("POST /pay").len(), 1);
    assert!(!rig.control(json!({})).await.to_string().contains("Bergen"));
}
