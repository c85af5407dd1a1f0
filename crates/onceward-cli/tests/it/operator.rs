//! The operator's commands, against the store and against a server.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::harness::*;

const TABLES: &str = r#"
[agents.main]
model = "main"
system = "Do as you are told."
tools = ["charge"]

[tools.charge]
kind = "effect"
description = "Charge an order."
parameters = { type = "object", properties = { order = { type = "string" }, cents = { type = "integer" }, note = { type = "string" } } }
key = "{{ args.order }}"
request = { method = "POST", url = "BANK_URL/charges", json = { order = "{{ args.order }}", cents = "{{ args.cents }}" } }

[tools.charge.approval]
message = "{{ args.order }}?"
role = "finance"
editable = ["cents"]

[agents.board]
model = "main"
system = "Do as you are told."
tools = ["wire"]

[tools.wire]
kind = "effect"
description = "Wire money."
parameters = { type = "object" }
request = { method = "POST", url = "BANK_URL/wires" }
approval = { role = "finance", quorum = 2 }
"#;

/// A project, and a bank that loses its reply to the order `lost`.
struct Desk {
    project: Project,
    bank: Mock,
}

impl Desk {
    async fn new() -> Self {
        let reply = |seen: &Seen| {
            if seen.body.contains("lost") {
                Answer::DROP
            } else {
                Answer::json(200, json!({}))
            }
        };
        let bank = Mock::start(reply).await;
        Self {
            project: Project::new(&TABLES.replace("BANK_URL", &bank.url))
                .await
                .variable("USER", "operator-9"),
            bank,
        }
    }

    /// Everything that a command which ends with this code prints.
    async fn ends(&self, code: i32, args: &[&str]) -> String {
        let ran = self.project.run(args).await;
        assert_eq!(ran.code, code, "{args:?}: {ran:?}");
        ran.stdout + &ran.stderr
    }

    async fn stdout(&self, args: &[&str]) -> String {
        let ran = self.project.run(args).await;
        assert_eq!(ran.code, 0, "{args:?}: {ran:?}");
        ran.stdout
    }

    async fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[args, &["--json"]].concat()).await).unwrap()
    }

    /// The ids of a new thread and of the request at which it waits.
    async fn charge(&self, order: &str, cents: u64) -> (String, String) {
        let message = call("charge", json!({"order": order, "cents": cents}));
        let thread = self
            .json(&["chat", "--agent", "main", "--as", OWNER, &message])
            .await;
        (id(&thread), id(&thread["requests"][0]))
    }

    fn charged(&self) -> Vec<u64> {
        self.bank
            .seen("POST /charges")
            .iter()
            .map(|seen| seen.json()["cents"].as_u64().unwrap())
            .collect()
    }
}

fn id(object: &Value) -> String {
    object["id"]
        .as_str()
        .unwrap_or_else(|| panic!("no id in {object}"))
        .to_owned()
}

#[tokio::test]
async fn an_amount_past_2_to_the_53_shows_and_edits_exactly() {
    let desk = Desk::new().await;
    let (thread, request) = desk.charge("1043", 9_007_199_254_740_993).await;
    assert!(
        desk.stdout(&["requests"])
            .await
            .contains("9007199254740993")
    );
    desk.ends(
        2,
        &[
            "approve",
            &request,
            "--set",
            "cents=123456789012345678901234567890",
        ],
    )
    .await;
    assert!(
        desk.ends(1, &["approve", &request, "--set", "order=7"])
            .await
            .contains("not editable")
    );
    assert!(
        desk.ends(5, &["approve", &request, "--as", OWNER])
            .await
            .contains("--as")
    );
    for _ in 0..2 {
        let said = desk
            .stdout(&["approve", &request, "--set", "cents=9007199254740995"])
            .await;
        assert!(
            said.contains("9007199254740995") && said.contains("finished"),
            "{said}"
        );
    }
    desk.ends(6, &["reject", &request, "--as", FINANCE_1]).await;
    assert_eq!(desk.charged(), [9_007_199_254_740_995]);
    assert!(
        desk.stdout(&["trace", &thread])
            .await
            .contains("9007199254740995,\"order\":\"1043\"} approved by operator-9")
    );
    let csv = desk.stdout(&["export", "--format", "csv"]).await;
    assert!(
        csv.contains("9007199254740993") && csv.contains("9007199254740995"),
        "{csv}"
    );
}

#[tokio::test]
async fn escapes_and_formulas_stay_visible_text() {
    let desk = Desk::new().await;
    let (order, nasty) = (
        "=SUM(A1)\u{202e}\";=1",
        "@x\u{1b}[2J\u{9b}\u{7}\r\n\u{2066}",
    );
    let message = format!(
        "{}\n{nasty}",
        call("charge", json!({"order": order, "cents": 1, "note": nasty}))
    );
    let mut all = desk
        .ends(
            0,
            &["chat", "--agent", "main", "--as", "+1\u{202e}", &message],
        )
        .await;
    all += &desk.ends(0, &["chat", "--agent", "main", nasty]).await;
    let request = desk.json(&["requests"]).await[0].clone();
    assert_eq!(request["value"]["args"]["note"], nasty);
    all += &desk
        .ends(0, &["approve", &id(&request), "--as=-1", "--reason", nasty])
        .await;
    let effect = id(&desk.json(&["effects"]).await[0]);
    let lists: [&[&str]; 6] = [
        &["threads"],
        &["requests", "--state", "all"],
        &["trace", &effect],
        &["effects"],
        &["effects", &effect],
        &["export"],
    ];
    for args in lists {
        all += &(desk.ends(0, args).await + &desk.ends(0, &[args, &["--json"]].concat()).await);
    }
    let csv = desk.stdout(&["export", "--format", "csv"]).await;
    all += &csv.replace("\r\n", "\n");
    assert!(
        !all.contains(|c: char| c != '\n' && c.is_control() || "\u{202e}\u{2066}".contains(c)),
        "{all:?}"
    );
    assert!(all.contains("\\u001b[2J\\u009b") && all.contains("\\u202e"));

    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes())
        .records()
        .map(Result::unwrap)
        .collect();
    assert_eq!(rows.len(), 2);
    assert!(
        rows.iter()
            .flatten()
            .all(|cell| !cell.starts_with(['=', '+', '-', '@'])),
        "{csv}"
    );
    assert!(
        rows.iter()
            .all(|row| row.iter().any(|cell| cell == "'=SUM(A1)\\u202e\";=1")),
        "{csv}"
    );
}

#[tokio::test]
async fn a_quorum_counts_names() {
    let desk = Desk::new().await;
    let thread = desk
        .json(&[
            "chat",
            "--agent",
            "board",
            "--as",
            OWNER,
            "--tenant",
            "north",
            "call wire {}",
        ])
        .await;
    assert_eq!(desk.json(&["requests"]).await, json!([]));
    let request = id(&desk.json(&["requests", "--tenant", "north"]).await[0]);
    desk.ends(4, &["approve", &request, "--tenant", "south"])
        .await;
    for _ in 0..2 {
        assert!(
            desk.stdout(&["approve", &request, "--as", FINANCE_1])
                .await
                .contains("others must agree")
        );
    }
    assert!(desk.bank.seen("POST").is_empty());
    let done = desk.json(&["approve", &request, "--as", FINANCE_2]).await;
    assert_eq!(
        (&done["id"], &done["state"], desk.bank.seen("POST").len()),
        (&thread["id"], &json!("finished"), 1)
    );
}

#[tokio::test]
async fn the_emergency_stop_and_an_approval_need_only_the_store() {
    let desk = Desk::new().await;
    let ((thread, request), (other, _)) =
        (desk.charge("1", 500).await, desk.charge("2", 600).await);
    desk.project.write(
        "broken.toml",
        "[models.main]\napi = 'anthropic'\nname = 'm'\napi_key = '${MISSING}'\n",
    );
    let bare = async |args: &[&str]| {
        desk.json(&[args, &["--config", "broken.toml"]].concat())
            .await
    };
    let holds = bare(&["hold"]).await;
    assert_eq!(
        (&holds["holds"][0]["tenant"], &holds["holds"][0]["actor"]),
        (&Value::Null, &json!("operator-9"))
    );
    assert_eq!(bare(&["status"]).await["open_requests"], 2);
    assert_eq!(bare(&["approve", &request]).await["state"], "running");
    assert_eq!(bare(&["cancel", &other]).await["state"], "cancelled");

    assert_eq!(desk.json(&["resume", &thread]).await["state"], "sleeping");
    assert_eq!(bare(&["unhold", "--tenant", "default"]).await["held"], true);
    assert!(desk.charged().is_empty());
    assert_eq!(bare(&["unhold"]).await["held"], false);
    assert_eq!(desk.json(&["resume", &thread]).await["state"], "finished");
    assert_eq!(desk.charged(), [500]);
}

#[tokio::test]
async fn an_effect_goes_from_doubt_to_its_receipt() {
    let desk = Desk::new().await;
    let (thread, request) = desk.charge("lost", 500).await;
    assert!(
        desk.stdout(&["approve", &request])
            .await
            .contains("in doubt")
    );
    let effect = desk.json(&["effects", "--state", "in_doubt"]).await[0].clone();
    let doubt = id(&desk.json(&["resume", &thread]).await["requests"][0]);
    assert!(
        desk.stdout(&["requests", &doubt])
            .await
            .contains(effect["idempotency_key"].as_str().unwrap())
    );
    desk.ends(2, &["approve", &doubt]).await;
    desk.ends(6, &["delete", &thread, "--yes"]).await;
    assert_eq!(
        desk.json(&["answer", &doubt, r#"{"outcome": "done"}"#])
            .await["state"],
        "finished"
    );

    let effect = id(&effect);
    let reported = eventually("the deadline passes", async || {
        let ran = desk
            .project
            .run(&["report", &effect, "failed", "--reason", "bounced"])
            .await;
        (ran.code != 6).then_some(ran.code)
    });
    assert_eq!(
        (reported.await, id(&desk.json(&["alarms"]).await[0])),
        (0, effect.clone())
    );
    assert_eq!(
        desk.json(&["release", &effect, "--reason", "bounced"])
            .await["state"],
        "released"
    );
    desk.ends(2, &["delete", &thread]).await;
    desk.ends(6, &["delete", "--owner", OWNER, "--yes"]).await;
    desk.ends(
        0,
        &["acknowledge", &effect, "--reason", "paid again by hand"],
    )
    .await;
    desk.ends(0, &["delete", "--owner", OWNER, "--yes"]).await;
    desk.ends(4, &["trace", &thread]).await;
    let receipt: Value = serde_json::from_str(&desk.stdout(&["export"]).await).unwrap();
    assert_eq!(
        (&receipt["record"], &receipt["approvers"]),
        (&json!("receipt"), &json!(["operator-9"]))
    );
    assert!(receipt["key_hash"].is_string() && receipt["args_hash"].is_string());
    assert_eq!(desk.charged(), [500]);
}

#[tokio::test]
async fn a_server_applies_the_tokens_rights() {
    let desk = Desk::new().await;
    let server = desk.project.serve().await;
    let by = async |user: &str, code: i32, args: &[&str]| {
        desk.ends(
            code,
            &[args, &["--url", &server.url, "--token", &token(user)]].concat(),
        )
        .await
    };
    by(
        OWNER,
        0,
        &[
            "chat",
            "--agent",
            "main",
            &call("charge", json!({"order": "1", "cents": 500})),
        ],
    )
    .await;
    let request = id(&desk.json(&["requests"]).await[0]);
    let mut follow = desk
        .project
        .command(&["trace", &request, "--follow", "--json"]);
    follow
        .env("ONCEWARD_URL", &server.url)
        .env("ONCEWARD_TOKEN", token(OPERATOR))
        .stdout(Stdio::piped());
    let mut follow = follow.spawn().unwrap();
    let (mut printed, mut events) = (BufReader::new(follow.stdout.take().unwrap()), String::new());
    printed.read_line(&mut events).await.unwrap();

    by("nobody", 5, &["threads"]).await;
    by(OWNER, 5, &["approve", &request]).await;
    let refusal = by(FINANCE_1, 4, &["export"]).await;
    assert!(refusal.contains("`operator` can export"), "{refusal}");
    by(FINANCE_1, 2, &["approve", &request, "--as", FINANCE_2]).await;
    assert!(
        by(OPERATOR, 0, &["hold"])
            .await
            .contains("the tenant default")
    );
    by(OPERATOR, 0, &["unhold"]).await;
    by(FINANCE_1, 0, &["approve", &request]).await;
    assert_eq!(desk.charged(), [500]);
    printed.read_to_string(&mut events).await.unwrap();
    assert!(follow.wait().await.unwrap().success());
    let events: Value = events
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(events, desk.json(&["trace", &request]).await);

    let url = server.url.clone();
    server.kill().await;
    desk.ends(3, &["threads", "--url", &url]).await;
}

#[tokio::test]
async fn lists_and_the_export_read_every_page() {
    let desk = Desk::new().await;
    for part in 0..7 {
        let calls = (0..30).map(|n| {
            call(
                "charge",
                json!({"order": format!("{part}-{n}"), "cents": 1}),
            )
        });
        desk.json(&[
            "chat",
            "--agent",
            "main",
            "--as",
            OWNER,
            &calls.collect::<Vec<_>>().join("\n"),
        ])
        .await;
    }
    let all = desk.json(&["requests", "--limit", "0"]).await;
    assert_eq!(all.as_array().unwrap().len(), 210);
    assert!(
        desk.ends(0, &["requests", "--limit", "2"])
            .await
            .contains("the first 2")
    );
    desk.ends(0, &["reject", &id(&all[0]), "--reason", "no"])
        .await;
    desk.ends(0, &["export", "--output", "audit.jsonl"]).await;
    assert_eq!(
        std::fs::read_to_string(desk.project.path("audit.jsonl"))
            .unwrap()
            .lines()
            .count(),
        210
    );
    let middle = all[30]["created_at"].as_str().unwrap();
    for (flag, time, count) in [
        ("--since", middle, 180),
        ("--until", middle, 30),
        ("--until", "2001-01-01", 0),
    ] {
        assert_eq!(
            desk.stdout(&["export", flag, time]).await.lines().count(),
            count
        );
    }
    for args in [&["export"][..], &["requests"], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = desk
            .project
            .command(args)
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let ended = child.wait_with_output().await.unwrap();
        assert_eq!(
            (ended.status.code(), ended.stderr.as_slice()),
            (Some(0), &b""[..]),
            "{args:?}"
        );
    }
}

#[tokio::test]
async fn chat_takes_a_turn_for_each_line() {
    let desk = Desk::new().await;
    assert!(desk.ends(2, &["chat", "hi"]).await.contains("board, main"));
    let mut chat = desk.project.command(&["chat", "--agent", "main"]);
    let mut chat = chat
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    chat.stdin
        .take()
        .unwrap()
        .write_all(b"one\r\n\ntwo")
        .await
        .unwrap();
    assert_eq!(
        chat.wait_with_output().await.unwrap().stdout,
        b"| You said: one\n| You said: two\n"
    );
    assert_eq!(desk.json(&["threads"]).await.as_array().unwrap().len(), 1);
    assert!(
        desk.stdout(&["completions", "fish"])
            .await
            .contains("unhold")
    );
}

#[tokio::test]
async fn after_an_edit_commands_and_exports_show_what_was_sent() {
    let desk = Desk::new().await;
    let (_, request) = desk.charge("1043", 2500).await;
    let said = desk
        .stdout(&["approve", &request, "--set", "cents=1000"])
        .await;
    assert!(
        said.starts_with("Edited and approved: charge {\"cents\":1000"),
        "{said}"
    );

    let effect = id(&desk.json(&["effects"]).await[0]);
    for command in [["requests", &request], ["effects", &effect]] {
        let shown = desk.stdout(&command).await;
        let mut old = shown
            .lines()
            .filter(|line| line.contains(":2500") || line.ends_with(" 2500"));
        assert!(
            old.all(|line| line.contains("before the edit") || line.contains("their words")),
            "{shown}"
        );
        assert!(
            shown.contains(" 1000\n") && shown.contains("edit"),
            "{shown}"
        );
    }

    let csv = desk.stdout(&["export", "--format", "csv"]).await;
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 2);
    for row in &rows {
        assert_eq!(row["args"], r#"{"cents":1000,"order":"1043"}"#);
        assert_eq!(row["edits"], r#"{"cents":1000}"#);
    }
    assert_eq!(rows[0]["asked_args"], r#"{"cents":2500,"order":"1043"}"#);
}

#[tokio::test]
#[ignore = "needs Python: scripts/test"]
async fn lines_typed_ahead_in_a_chat_answer_nothing() {
    let bank = Mock::start(|_: &Seen| Answer::json(200, json!({}))).await;
    let (one_agent, _) = TABLES.split_once("[agents.board]").unwrap();
    let tables = one_agent
        .replace("BANK_URL", &bank.url)
        .replace("role = \"finance\"\n", "");
    let project = Project::new(&tables).await;
    let output = tokio::process::Command::new(python())
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/it/typing_ahead.py"
        ))
        .arg(env!("CARGO_BIN_EXE_onceward"))
        .arg(call("charge", json!({"order": "1043", "cents": 500})))
        .current_dir(project.path(""))
        .env_clear()
        .env("MODEL_URL", format!("{}/v1", project.model.url))
        .output()
        .await
        .unwrap();
    let screen = String::from_utf8_lossy(&output.stdout);
    assert!(
        screen.contains(r#"decides {"approved":false}"#),
        "{output:?}"
    );
    assert_eq!(screen.matches("Not sent").count(), 3, "{screen}");
    assert!(bank.seen("POST /charges").is_empty());
}
