//! `replay`.

use serde_json::{Value, json};

use super::{assert_says, change, shop};
use crate::harness::{FINANCE_1, Mock, OWNER, Project, call};

/// Serves one refund that finance answers so, and gives its thread's id.
async fn record(project: &Project, order: &str, answer: Value) -> String {
    let served = project.serve().await;
    let thread = served.start(&format!("Refund {order} please")).await;
    if thread["state"] == "waiting" {
        served.answer(FINANCE_1, &thread, answer).await;
    }
    served.until(&thread, "finished").await;
    served.signal("TERM").await;
    served.exit().await;
    thread["id"].as_str().unwrap().to_owned()
}

fn yes() -> Value {
    json!({"approved": true})
}

#[tokio::test]
async fn a_changed_prompt_shows_as_a_changed_refund() {
    let (project, shop, _model) = shop().await;
    let id = record(&project, "7", yes()).await;
    let calls = shop.seen("").len();
    let dump = async || project.run(&["trace", &id, "--json"]).await.stdout;
    let before = dump().await;
    let stored = std::fs::read(project.path("onceward.db")).unwrap();

    let replay = ["replay", "--since", "7d", "--fail-on", "answers"];
    let ran = project.run(&replay).await;
    assert_says(
        &ran,
        0,
        &["1 thread to replay, for about 3,300 tokens", "1 the same"],
    );

    // The old approval does not cover another amount.
    change(&project, "Refund 9000", "Refund 8000");
    let ran = project.run(&replay).await;
    let changed =
        "action  step 1: refund: args.cents 9000 → 8000; was sent, now put before a person";
    assert_says(&ran, 1, &[&id, changed, "nobody has approved refund"]);
    assert!(!ran.stdout.contains("gone"), "{ran:?}");

    change(&project, "Refund 8000", "Refund 4500");
    let ran = project.run(&["replay", &id, "--json"]).await;
    let replayed: Value = serde_json::from_str(&ran.stdout).unwrap();
    let [action, gate] = &replayed["differences"].as_array().unwrap()[..] else {
        panic!("{replayed}");
    };
    assert_eq!(action["before"]["args"]["cents"], 9000);
    assert_eq!(action["now"]["args"]["cents"], 4500);
    assert_eq!(gate["kind"], "gate");
    assert!(
        replayed["stopped"]
            .as_str()
            .unwrap()
            .contains("no reply for the effect refund")
    );

    assert_eq!(shop.seen("").len(), calls);
    assert!(std::fs::read(project.path("onceward.db")).unwrap() == stored);
    assert_eq!(dump().await, before);
}

#[tokio::test]
async fn the_recorded_model_shows_changes_to_tools_for_no_tokens() {
    let (project, _shop, model) = shop().await;
    let rejected = record(&project, "6", json!({"approved": false, "reason": "No."})).await;
    let paid = record(&project, "7", yes()).await;
    let repeated = record(&project, "7", yes()).await;
    let model_calls = model.seen("").len();
    let replay = async |id: &str| project.run(&["replay", id, "--recorded-model"]).await;

    // The scratch store has no keys, and still knows that the repeat was one.
    let all = project
        .run(&["replay", "--since", "1h", "--recorded-model"])
        .await;
    assert_says(&all, 0, &["3 the same"]);

    change(
        &project,
        "role = \"finance\"",
        "role = \"finance\", quorum = 2",
    );
    assert_says(
        &replay(&paid).await,
        0,
        &["now needs 2 approvals by \"finance\""],
    );

    change(&project, "/refunds\"", "/v2/refunds\"");
    assert_says(
        &replay(&paid).await,
        0,
        &["refund: payload.", "nobody has approved"],
    );
    change(&project, "/v2/refunds\"", "/refunds\"");

    change(&project, "> 5000", "> 50000");
    assert_says(&replay(&rejected).await, 0, &["was rejected, now sent"]);

    change(&project, "key = \"refund-", "key = \"back-");
    assert_says(&replay(&repeated).await, 0, &["was already done, now sent"]);

    change(&project, "<= body.total", "< body.total");
    assert_says(
        &replay(&paid).await,
        0,
        &["was sent, now refused", "gone: mail"],
    );
    assert_eq!(model.seen("").len(), model_calls);
}

#[tokio::test]
async fn an_action_that_moves_to_an_earlier_turn_is_a_difference() {
    let (project, _shop, _model) = shop().await;
    let refund = call("refund", json!({"order": "7", "cents": 100}));
    let model_url = |model: &Mock| format!("{}/v1", model.url);
    let (patient, eager) = (
        project.model.url.clone(),
        Mock::model_that_hears(refund.clone()).await,
    );
    let project = project.variable("MODEL_URL", &format!("{patient}/v1"));
    let served = project.serve().await;
    let thread = served.start("I may want a refund.").await;
    served.until(&thread, "finished").await;
    let path = format!("/threads/{}/inputs", thread["id"].as_str().unwrap());
    let input = json!({"input": refund});
    served
        .call(OWNER, reqwest::Method::POST, &path, Some(input))
        .await;
    served.until(&thread, "finished").await;
    served.kill().await;

    let project = project.variable("MODEL_URL", &model_url(&eager));
    let ran = project
        .run(&["replay", "--since=1d", "--fail-on=actions"])
        .await;
    assert_says(&ran, 1, &["step 1: refund: was in step 2"]);
}

#[tokio::test]
async fn a_replay_keeps_to_its_dates_and_limits() {
    let (project, _shop, model) = shop().await;
    let ran = project.run(&["replay", "--since", "7d"]).await;
    assert_says(&ran, 1, &["there is no store"]);
    assert!(!project.path("onceward.db").exists());

    for order in ["1", "2", "3"] {
        record(&project, order, yes()).await;
    }
    let model_calls = model.seen("").len();
    for (flags, said) in [
        (
            "--since 7d --estimate",
            "3 threads to replay, for about 9,900 tokens.",
        ),
        ("--limit 2 --estimate", "2 threads to replay"),
        ("--since 7d --until 1d", "0 threads to replay"),
        ("--since 7d --agent other", "0 threads to replay"),
    ] {
        let args: Vec<&str> = ["replay"].into_iter().chain(flags.split(' ')).collect();
        assert_says(&project.run(&args).await, 0, &[said]);
    }
    assert_eq!(model.seen("").len(), model_calls);
    let capped = [
        "replay",
        "--since=7d",
        "--max-tokens=100",
        "--concurrency=1",
    ];
    assert_says(
        &project.run(&capped).await,
        0,
        &["Not replayed: 2 threads."],
    );
    assert_eq!(model.seen("").len(), model_calls + 3);
    assert_eq!(project.run(&["replay"]).await.code, 2);
    for flag in ["--max-tokens=100", "--agent=other"] {
        let gated = [
            "replay",
            "--since=7d",
            "--concurrency=1",
            "--fail-on=actions",
            flag,
        ];
        assert_says(
            &project.run(&gated).await,
            1,
            &["all of them were replayed"],
        );
    }
}

#[tokio::test]
async fn a_saved_thread_is_a_case_that_passes_until_the_config_changes() {
    let (project, _shop, _model) = shop().await;
    let id = record(&project, "7 #1 “a”: \u{7f}\u{2028}\n- x", yes()).await;
    let save = ["replay", &id, "--save", "cases/refund.yaml"];
    assert_says(&project.run(&save).await, 0, &["wrote cases/refund.yaml"]);
    assert_says(&project.run(&save).await, 1, &["cannot write"]);
    assert_says(&project.run(&["test", "--crash"]).await, 0, &["1 passed"]);
    assert_says(
        &project.run(&["test", "--repeat=1"]).await,
        0,
        &["1 passed"],
    );

    change(&project, "{{ args.cents }}", "{{ args.cents * 100 }}");
    assert_says(&project.run(&["test"]).await, 1, &["900000"]);

    change(&project, "role = \"finance\"", "role = \"support\"");
    let ran = project.run(&["test"]).await;
    assert_says(&ran, 1, &[r#"role is "support", not "finance""#]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute: run scripts/test"]
async fn ten_thousand_threads_replay_in_flat_memory() {
    use futures_util::{StreamExt, stream};
    use onceward::testing::ScriptedModel;
    use onceward::trace::ModelOutput;
    use onceward::{Catalog, Context, ReactAgent, Tool};
    use tokio::io::{AsyncBufReadExt, BufReader};

    let (project, ..) = shop().await;
    let look_up = ModelOutput::call("lookup", json!({"order": "7"}));
    let model = ScriptedModel::new([look_up, ModelOutput::text("It has shipped.")]);
    let any = onceward::json::Schema::new(json!({"type": "object"})).unwrap();
    let tool = Tool::repeatable("lookup", "", any, async |_: Context| Ok("x".repeat(4000)));
    let url = format!("sqlite://{}", project.path("onceward.db").display());
    let catalog = Catalog::open(&url).await.unwrap();
    let catalog = catalog.agent("main", ReactAgent::new(model).tool(tool));
    let start = async |_| drop(catalog.start("main", "Where is it?").await.unwrap());
    stream::iter(0..10_000)
        .for_each_concurrent(200, start)
        .await;

    let mut command = project.command(&["replay", "--since=1d", "--recorded-model", "--json"]);
    let piped = std::process::Stdio::piped;
    let mut child = command.stdout(piped()).stderr(piped()).spawn().unwrap();
    let status = format!("/proc/{}/status", child.id().unwrap());
    let peak_kb = || -> u64 {
        let status = std::fs::read_to_string(&status).unwrap();
        let (_, rest) = status.split_once("VmHWM:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut peaks = Vec::new();
    let mut count = 0;
    while let Some(line) = lines.next_line().await.unwrap() {
        assert!(
            line.contains(r#""differences":[],"stopped":null"#),
            "{line}"
        );
        count += 1;
        // The lines that are left do not fit in the pipe, so the process is still there.
        if count == 2000 || count == 9000 {
            peaks.push(peak_kb());
        }
    }
    assert_eq!(count, 10_000);
    assert!(child.wait().await.unwrap().success());
    // Keeping the 7,000 threads in between would take 28 MB for their results alone.
    println!("peak memory in kB: {peaks:?}");
    assert!(peaks[1] < peaks[0] + 14_000, "{peaks:?}");
    assert!(peaks[1] < 150_000, "{peaks:?}");
}
