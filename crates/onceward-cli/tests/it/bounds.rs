//! An outage, a log that nobody reads, and a store that takes no writes.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

#[tokio::test]
async fn an_outage_is_settled_only_as_it_was_previewed() {
    let (project, bank) = with_bank(&charging("timeout = '1s'"), |_| Answer::DROP).await;
    let served = project.serve().await;
    let mut threads = Vec::new();
    for order in ["1", "2", "3"] {
        threads.push(
            served
                .until(&served.start(&charge(order)).await, "waiting")
                .await,
        );
    }
    assert!(
        project
            .run(&["status"])
            .await
            .stdout
            .contains("3 of the kind charge")
    );
    let settle = async |more: &[&str]| {
        let command = [
            "settle",
            "charge",
            "--outcome",
            "done",
            "--reason",
            "on the statement",
            "--json",
        ];
        project.run(&[&command, more].concat()).await
    };
    let code = async |count: usize| {
        let preview: Value = serde_json::from_str(&settle(&[]).await.stdout).unwrap();
        assert_eq!(preview["effects"].as_array().unwrap().len(), count);
        preview["confirm"].as_str().unwrap().to_owned()
    };
    let stale = code(3).await;
    threads.push(
        served
            .until(&served.start(&charge("4")).await, "waiting")
            .await,
    );
    let refused = settle(&["--confirm", &stale]).await;
    assert!(
        refused.code != 0 && refused.stderr.contains("nothing was done"),
        "{refused:?}"
    );

    let settled = settle(&["--confirm", &code(4).await]).await;
    assert_eq!(settled.code, 0, "{settled:?}");
    for thread in &threads {
        served.until(thread, "finished").await;
    }
    assert_eq!(bank.seen("POST").len(), 4);
}

#[tokio::test]
async fn calls_are_answered_while_nobody_reads_the_log() {
    let (project, _bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    let mut command = project.command(&["serve", "--listen", "127.0.0.1:0"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let url = loop {
        let line: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
        if let Some(url) = line["url"].as_str() {
            break format!("{url}/api/v1/me");
        }
    };
    // Their lines are many times what a pipe holds.
    let client = client();
    for _ in 0..2000 {
        let call = client.get(&url).bearer_auth(token(OWNER)).send();
        assert_eq!(call.await.unwrap().status(), 200);
    }
}

#[tokio::test]
#[ignore = "needs Python: run scripts/test"]
async fn a_server_whose_store_takes_no_writes_is_not_ready() {
    let project = Project::new("").await;
    let served = project.serve().await;
    let is = async |status: u16| {
        let reply = client().get(format!("{}/ready", served.url)).send().await;
        (reply.unwrap().status() == status).then_some(())
    };
    eventually("it is ready", async || is(200).await).await;
    let lock = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE'); sys.stdin.read()";
    let mut python = tokio::process::Command::new(python());
    let locking = python
        .args(["-c", lock])
        .arg(project.path("onceward.db"))
        .stdin(Stdio::piped());
    let locker = locking.kill_on_drop(true).spawn().unwrap();
    eventually("it is not ready", async || is(503).await).await;
    drop(locker);
    eventually("it is ready again", async || is(200).await).await;
}
