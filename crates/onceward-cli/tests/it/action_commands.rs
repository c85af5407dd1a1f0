//! Actions in the operator's commands and in the console.

use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{
    Answer, FINANCE_1, Mock, OPERATOR, OWNER, Project, Ran, Seen, token, with_bank,
};

const TABLES: &str = r#"
[actions]
tools = ["refund"]

[tools.refund]
kind = "effect"
description = "Refund an order."
parameters = { type = "object", properties = { order = { type = "string" }, cents = { type = "integer" } }, required = ["order"] }
key = "refund-{{ args.order }}"
request = { method = "POST", url = "${BANK_URL}/refunds/{{ args.order }}", json = { cents = "{{ args.cents }}" } }
approval = { role = "finance", when = "args.cents > 100" }
"#;

const NOT_OVER: i32 = 8;
const NOT_DONE: i32 = 9;

/// The bank loses its reply to the order `lost`, and declines the order `declined`.
async fn desk() -> (Project, Mock) {
    let reply = |seen: &Seen| match seen.target.rsplit('/').next() {
        Some("lost") => Answer::DROP,
        Some("declined") => Answer::json(402, json!({"error": "the card is closed"})),
        _ => Answer::json(200, json!({"id": "R-1"})),
    };
    let (project, bank) = with_bank(TABLES, reply).await;
    (project.variable("USER", OWNER), bank)
}

fn refund(order: &str, cents: u64) -> String {
    json!({"order": order, "cents": cents}).to_string()
}

async fn ends(project: &Project, code: i32, args: &[&str]) -> Ran {
    let ran = project.run(args).await;
    assert_eq!(ran.code, code, "{args:?}: {ran:?}");
    ran
}

async fn json_of(project: &Project, code: i32, args: &[&str]) -> Value {
    let ran = ends(project, code, &[args, &["--json"]].concat()).await;
    serde_json::from_str(&ran.stdout).unwrap()
}

fn id(value: &Value) -> &str {
    value["id"].as_str().unwrap()
}

#[tokio::test]
async fn an_action_goes_from_submission_to_done_against_the_store() {
    let (project, bank) = desk().await;
    let tools = ends(&project, 0, &["tools"]).await.stdout;
    assert!(
        tools.contains("refund") && tools.contains("cents?"),
        "{tools}"
    );

    let args = refund("1043", 5900);
    let submit = [
        "submit",
        "refund",
        &args,
        "--scope=ticket-7",
        "--note=Broken\u{1b}[2J",
        r#"--metadata={"return_id": "RT-1"}"#,
    ];
    let waiting = ends(&project, NOT_OVER, &submit).await;
    assert!(waiting.stdout.contains("not done yet"), "{waiting:?}");
    assert!(!waiting.stderr.contains("error"), "{waiting:?}");
    assert!(!waiting.stdout.contains("/threads/"), "{waiting:?}");

    let card = ends(&project, 0, &["requests"]).await.stdout;
    for words in ["submitted by", r#""Broken\u001b[2J""#, "ticket-7", "RT-1"] {
        assert!(card.contains(words), "{words}: {card}");
    }
    let listed = json_of(&project, 0, &["actions"]).await;
    let request = id(&listed[0]["requests"][0]);
    let approved = ends(&project, 0, &["approve", request, "--as", FINANCE_1]).await;
    assert!(approved.stdout.contains(": done"), "{approved:?}");

    let repeat = json_of(&project, 0, &submit).await;
    assert_eq!(repeat["data"]["id"], "R-1");
    assert_eq!(id(&repeat), id(&listed[0]));
    ends(&project, 0, &["actions", id(&repeat)]).await;
    ends(&project, 6, &["cancel", id(&repeat)]).await;
    ends(&project, 6, &["retry", id(&repeat)]).await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn a_shell_with_another_bank_asks_anew_and_names_that_bank() {
    let (project, bank) = desk().await;
    let other = Mock::start(|_| Answer::json(200, json!({}))).await;
    let submit = ["submit", "refund", &refund("1043", 5900)];
    let action = json_of(&project, NOT_OVER, &submit).await;
    let card = ends(&project, 0, &["requests"]).await.stdout;
    assert!(card.contains(&bank.url), "{card}");

    let project = project.variable("BANK_URL", &other.url);
    let first = id(&action["requests"][0]);
    let approved = ends(&project, 0, &["approve", first, "--as", FINANCE_1]).await;
    assert!(
        approved.stderr.contains("to another service"),
        "{approved:?}"
    );
    let card = ends(&project, 0, &["requests"]).await.stdout;
    assert!(card.contains(&other.url), "{card}");
    assert_eq!(bank.seen("").len() + other.seen("").len(), 0);
}

#[tokio::test]
async fn a_request_says_when_its_key_was_paid_while_it_waited() {
    let (project, _bank) = desk().await;
    let waiting = json_of(&project, NOT_OVER, &["submit", "refund", &refund("1", 500)]).await;
    let show = ["requests", id(&waiting["requests"][0])];
    let warns = async || {
        ends(&project, 0, &show)
            .await
            .stderr
            .contains("done already")
    };
    assert!(!warns().await);
    ends(&project, 0, &["submit", "refund", &refund("1", 5)]).await;
    assert!(warns().await);
}

#[tokio::test]
async fn an_action_says_so_while_its_undo_waits() {
    let undo = "undo = 'back'\n[tools.back]\nkind = 'effect'\napproval = { role = 'finance' }\n\
                request = { method = 'POST', url = '${BANK_URL}/back' }";
    let paid = |_: &Seen| Answer::json(200, json!({}));
    let (project, _bank) = with_bank(&format!("{TABLES}{undo}"), paid).await;
    let action = json_of(&project, 0, &["submit", "refund", &refund("1", 5)]).await;
    assert_eq!(action["status"]["label"], "Done");

    let effects = json_of(&project, 0, &["effects"]).await;
    let served = project.serve().await;
    let path = format!("/effects/{}/undo", id(&effects[0]));
    let reason = json!({"reason": "a mistake"});
    served
        .call(OPERATOR, Method::POST, &path, Some(reason))
        .await;
    let action = json_of(&project, 0, &["actions", id(&action)]).await;
    assert_eq!(action["status"]["label"], "Being undone");
}

#[tokio::test]
async fn exit_codes_tell_what_happened_from_what_may_have() {
    let (project, bank) = desk().await;
    ends(&project, 0, &["submit", "refund", &refund("1", 5)]).await;
    ends(&project, 6, &["submit", "refund", &refund("1", 6)]).await;
    let declined = ["submit", "refund", &refund("declined", 5)];
    ends(&project, NOT_DONE, &declined).await;

    let lost = ["submit", "refund", &refund("lost", 5)];
    let doubt = json_of(&project, NOT_OVER, &lost).await;
    assert_eq!(doubt["state"], "in_doubt");
    ends(&project, 6, &["retry", id(&doubt)]).await;
    ends(&project, NOT_OVER, &["cancel", id(&doubt)]).await;

    let large = ["submit", "refund", &refund("2", 500), "-f", "--timeout=1s"];
    let waiting = json_of(&project, NOT_OVER, &large).await;
    ends(&project, 0, &["cancel", id(&waiting)]).await;
    ends(&project, NOT_DONE, &["actions", id(&waiting)]).await;
    ends(&project, NOT_OVER, &["retry", id(&waiting)]).await;

    let mut piped = project.command(&["actions", id(&waiting)]);
    let mut piped = piped.stdout(Stdio::piped()).spawn().unwrap();
    drop(piped.stdout.take());
    assert_eq!(piped.wait().await.unwrap().code(), Some(NOT_OVER));

    let bad = ends(&project, 1, &["submit", "refund", r#"{"order": 7}"#]).await;
    assert!(bad.stderr.contains("/args/order"), "{bad:?}");
    ends(&project, 1, &["submit", "refnd"]).await;
    ends(&project, 2, &["submit", "refund", "{"]).await;
    ends(&project, 2, &["actions", "--follow"]).await;
    assert_eq!(bank.seen("POST").len(), 3);
}

#[tokio::test]
async fn following_on_a_server_ends_with_the_approvers_decision() {
    let (project, bank) = desk().await;
    let served = project.serve().await;
    let project = project
        .variable("ONCEWARD_URL", &served.url)
        .variable("ONCEWARD_TOKEN", &token(OWNER));
    for (order, verb, code) in [("1", "approve", 0), ("2", "reject", NOT_DONE)] {
        let mut follow = project.command(&["submit", "refund", &refund(order, 500), "--follow"]);
        let follow = follow.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut follow = follow.spawn().unwrap();
        let mut hints = BufReader::new(follow.stderr.take().unwrap()).lines();
        let request = loop {
            let hint = hints.next_line().await.unwrap().expect("a hint to approve");
            if let Some(request) = hint.strip_prefix("onceward approve ") {
                break request.to_owned();
            }
        };
        ends(&project, 0, &[verb, &request, "--token", &token(FINANCE_1)]).await;
        assert_eq!(follow.wait().await.unwrap().code(), Some(code));
    }
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
#[ignore = "needs Chromium and npm packages: scripts/test"]
async fn the_starter_with_no_model_works_in_a_browser() {
    let project = Project::empty().await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/actions.mjs");
    let output = Command::new("node")
        .args([script, env!("CARGO_BIN_EXE_onceward")])
        .current_dir(project.path(""))
        .output()
        .await
        .expect("Node.js is installed");
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    assert!(output.status.success(), "{said}");
}
