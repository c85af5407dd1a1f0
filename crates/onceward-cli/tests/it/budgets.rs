//! Budgets and audit values in the config file, by the manual's recipe for partial refunds.

use serde_json::{Value, json};

use crate::harness::{Answer, Mock, OWNER, Project, Ran, Seen, charging, with_bank};
use crate::manual::blocks;

/// Every order is of 10,000 cents. Of the order `by-hand`, 7,000 were refunded outside Onceward.
async fn recipe() -> (Project, Mock) {
    let reply = |seen: &Seen| {
        let elsewhere = if seen.target.ends_with("by-hand") {
            7000
        } else {
            0
        };
        let body = json!({
            "id": format!("re_{}", seen.repeats),
            "customer": OWNER,
            "total_cents": 10_000,
            "refunded_elsewhere_cents": elsewhere,
        });
        Answer::json(200, body)
    };
    let (project, shop) = with_bank(&blocks("how-to/budgets.md", "toml").concat(), reply).await;
    let project = project.variable("SHOP_URL", &shop.url);
    (project.variable("USER", OWNER), shop)
}

async fn refund(project: &Project, order: &str, ticket: &str, cents: u64) -> Value {
    let args = json!({"order_id": order, "cents": cents}).to_string();
    let metadata = json!({ "ticket": ticket }).to_string();
    let submit = ["submit", "refund", &args, "--json", "--scope", ticket];
    let ran = project
        .run(&[&submit[..], &["--metadata", &metadata]].concat())
        .await;
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

async fn stdout(project: &Project, args: &[&str]) -> String {
    let Ran {
        code,
        stdout,
        stderr,
    } = project.run(args).await;
    assert_eq!(code, 0, "{stderr}");
    stdout
}

#[tokio::test]
async fn partial_refunds_happen_once_for_each_ticket_and_never_pass_the_order() {
    let (project, shop) = recipe().await;
    for (order, ticket, cents, state) in [
        ("1043", "t1", 4000, "done"),
        ("1043", "t1", 3000, "conflict"),
        ("1043", "t2", 4000, "done"),
        ("1043", "t3", 2001, "refused"),
        ("1043", "t4", 2000, "done"),
        ("by-hand", "t5", 3001, "refused"),
    ] {
        let action = refund(&project, order, ticket, cents).await;
        assert_eq!(action["state"], state, "{action}");
    }
    assert_eq!(shop.seen("POST").len(), 3);
    let listed = stdout(&project, &["budgets", "order"]).await;
    let words: Vec<_> = listed.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(words, ["order", "10000", "10000", "spent", "1043"]);
}

#[tokio::test]
async fn a_card_in_the_terminal_shows_the_budgets_and_the_rejection() {
    let (project, _shop) = recipe().await;
    let first = refund(&project, "1043", "t1", 6000).await;
    let request = first["requests"][0]["id"].as_str().unwrap();
    let reject = ["reject", request, "--as", "finance-1", "--reason", "fraud"];
    stdout(&project, &reject).await;
    assert_eq!(
        refund(&project, "1043", "t1", 4999).await["state"],
        "waiting"
    );

    let card = stdout(&project, &["requests", "--as", "finance-1"]).await;
    for words in [
        "order for 1043, before 0, after 4999, limit 10000",
        "rejected before",
        "reason: fraud",
    ] {
        assert!(card.contains(words), "{card}");
    }
}

#[tokio::test]
async fn the_export_has_the_owner_and_the_audit_values_after_erasure() {
    let (project, _shop) = recipe().await;
    refund(&project, "=1043", "t1", 4000).await;
    stdout(&project, &["delete", "--owner", OWNER, "--yes"]).await;

    let text = stdout(&project, &["export", "--format", "csv"]).await;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let row = reader.records().next().unwrap().unwrap();
    let cell = |name| &row[header.iter().position(|column| column == name).unwrap()];
    assert_eq!(
        [
            "record",
            "owner",
            "audit.amount",
            "audit.order",
            "audit.refund"
        ]
        .map(cell),
        ["receipt", OWNER, "4000", "'=1043", "re_0"]
    );
    assert!(!cell("created_at").is_empty() && !cell("ended_at").is_empty());
    let found = stdout(&project, &["effects", "--audit", "re_0"]).await;
    assert!(found.contains(cell("id")), "{found}");
}

#[tokio::test]
async fn check_prints_each_budget_in_words() {
    let (project, _shop) = recipe().await;
    let ran = project.run(&["check", "--offline"]).await;
    let words = "unapproved: the sum of args.cents is at most 50000 in each day (Europe/Paris). \
                 Past that, a person decides.";
    assert!(format!("{ran:?}").contains(words), "{ran:?}");
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line() {
    let budget = |more: &str| format!("budget = [{{ name = 'b', {more} }}]");
    for (line, fault) in [
        (budget("amount = 1"), "`limit`"),
        (budget("limit = -1"), "a whole number from 0"),
        (budget("limit = 1.5"), "a whole number from 0"),
        (budget("limit = 1, amount = 'args.cent'"), "cent"),
        (budget("limit = 1, per = 'args.order'"), "Write a template"),
        (budget("limit = 1, period = 'daily'"), "day"),
        (budget("limit = 1, over = 'ask'"), "needs an approval"),
        (
            budget("limit = 1, period = 'day', time_zone = 'CEST'"),
            "no time zone",
        ),
        (
            "audit = { sum = 'args.cents * 2' }".to_owned(),
            "not a path",
        ),
        ("audit = { 'a b' = 'args.cents' }".to_owned(), "column"),
    ] {
        let tables = charging(&line);
        let number = tables.lines().count();
        let (project, _bank) = with_bank(&tables, |_| Answer::DROP).await;
        let ran = project.run(&["check", "--offline"]).await;
        assert_ne!(ran.code, 0, "{line}");
        assert!(ran.stderr.contains(fault), "{line}: {ran:?}");
        assert!(
            ran.stderr.contains(&format!("onceward.toml:{number}")),
            "{ran:?}"
        );
    }
}
