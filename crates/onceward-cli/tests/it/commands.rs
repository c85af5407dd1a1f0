//! `init`, `check`, `dev`, `serve`, `worker` and `migrate`.

use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn the_starter_passes_its_check_and_is_never_overwritten() {
    let project = Project::empty().await;
    let model = format!("{}/v1", project.model.url);
    let project = project.variable("OPENAI_BASE_URL", &model);
    assert_eq!(project.run(&["init", "new app"]).await.code, 0);
    let checked = project
        .run(&["check", "--config", "new app/onceward.toml"])
        .await;
    assert_eq!(checked.code, 0, "{checked:?}");
    for line in [
        "model main: ok",
        "charge_card: effect, with approval",
        "guarantee: never twice by itself",
    ] {
        assert!(checked.stdout.contains(line), "{checked:?}");
    }
    let served = project
        .run(&["serve", "--config", "new app/onceward.toml"])
        .await;
    assert!(
        served.code == 2 && served.stderr.contains("no auth is configured"),
        "{served:?}"
    );

    project.write("new app/onceward.toml", "# mine");
    assert_eq!(project.run(&["init", "new app"]).await.code, 1);
    assert_eq!(
        std::fs::read(project.path("new app/onceward.toml")).unwrap(),
        b"# mine"
    );
}

#[tokio::test]
async fn an_offline_check_needs_no_credential() {
    let project = Project::empty().await;
    assert_eq!(project.run(&["init"]).await.code, 0);
    let starter = project.run(&["check", "--offline"]).await;
    assert_eq!(starter.code, 0, "{starter:?}");
    assert!(starter.stdout.contains("the API key of"), "{starter:?}");

    let credentials = r#"
        [models.other]
        api = "anthropic"
        name = "any"
        base_url = "${MODEL_URL}"
        api_key = "${OTHER_API_KEY}"

        [[auth.tokens]]
        token = "${FIRST_TOKEN}"
        user = "first"

        [[auth.tokens]]
        token = "${SECOND_TOKEN}"
        user = "second"

        [[notify]]
        url = "${MODEL_URL}"
        secret = "${WEBHOOK_SECRET}"
    "#;
    project.configure(&charging(credentials));
    let no_url = project.run(&["check", "--offline"]).await;
    assert_eq!(no_url.code, 2, "{no_url:?}");
    assert!(no_url.stderr.contains("BANK_URL is not set"), "{no_url:?}");

    let url = project.model.url.clone();
    let project = project.variable("BANK_URL", &url);
    let offline = project.run(&["check", "--offline"]).await;
    assert_eq!(offline.code, 0, "{offline:?}");
    for name in ["BANK_KEY", "OTHER_API_KEY", "FIRST_TOKEN", "WEBHOOK_SECRET"] {
        let warning = format!("warning: {name} is missing");
        assert!(offline.stdout.contains(&warning), "{offline:?}");
    }
    for command in ["check", "serve", "worker"] {
        let refused = project.run(&[command]).await;
        assert_eq!(refused.code, 2, "{refused:?}");
        assert!(refused.stderr.contains("is not set"), "{refused:?}");
    }
    assert!(project.model.seen("").is_empty());
}

#[tokio::test]
async fn check_warns_and_says_what_it_cannot_reach() {
    let tables =
        charging("recovery.resend_within = '1h'").replace("{{ idempotency_key }}", "fixed");
    let (project, bank) = with_bank(&format!("store = 'memory:'\n{tables}"), |_| {
        Answer::json(401, json!({}))
    })
    .await;
    let checked = project
        .variable("MODEL_URL", &bank.url)
        .run(&["check"])
        .await;
    assert!(
        checked.code == 3 && checked.stderr.contains("model main: "),
        "{checked:?}"
    );
    for line in [
        "once, unattended, provided that",
        "a resend may repeat it",
        "memory",
    ] {
        assert!(checked.stdout.contains(line), "{line}: {checked:?}");
    }
}

#[tokio::test]
async fn migrate_needs_only_the_store() {
    let project = Project::new(&charging("")).await;
    assert_eq!(project.run(&["migrate"]).await.code, 0);
    assert!(project.path("onceward.db").exists());
}

#[tokio::test]
async fn dev_lets_its_user_approve_and_stays_on_loopback() {
    let (project, bank) = with_bank(&charging("approval.role = 'finance'"), |_| {
        Answer::json(200, json!({}))
    })
    .await;
    let refused = project.run(&["dev", "--listen", "0.0.0.0:0"]).await;
    assert!(
        refused.code == 2 && refused.stderr.contains("loopback only"),
        "{refused:?}"
    );
    let served = project.listen("dev").await;
    let thread = served.start(&charge("1")).await;
    served.approve(OWNER, &thread).await;
    served.until(&thread, "finished").await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_signal_waits_for_the_attempt_in_flight_and_a_worker_goes_on() {
    for signal in ["TERM", "INT"] {
        let reply = Arc::new(Barrier::new(2));
        let held = reply.clone();
        let (project, bank) = with_bank(&charging("approval = {}"), move |_| {
            tokio::task::block_in_place(|| held.wait());
            Answer::json(200, json!({"id": "ch_1"}))
        })
        .await;
        let served = project.serve().await;
        let thread = served.start(&charge("1")).await;
        served.approve(OWNER, &thread).await;
        eventually("the charge is sent", async || bank.seen("POST").pop()).await;
        served.signal(signal).await;
        eventually("it drains", async || {
            served.logs().contains("draining").then_some(())
        })
        .await;
        reply.wait();
        for line in served.logs().lines() {
            assert!(serde_json::from_str::<Value>(line).unwrap()["level"].is_string());
        }
        assert!(served.exit().await.success());

        let _worker = project.command(&["worker"]).spawn().unwrap();
        let is_told = |request: &Seen| request.body.contains("ch_1");
        eventually("the model is told", async || {
            project.model.seen("").into_iter().find(is_told)
        })
        .await;
        assert_eq!(bank.seen("POST").len(), 1);
    }
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn spans_are_exported_by_the_time_it_stops() {
    let collector = Mock::start(|_| Answer::with(200, "x: y", "")).await;
    let (project, _bank) = with_bank(&charging(""), |_| Answer::json(200, json!({}))).await;
    let project = project.variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let served = project.serve().await;
    served.start(&charge("1")).await;
    served.signal("TERM").await;
    assert!(served.exit().await.success());
    let spans: String = collector
        .seen("POST /v1/traces")
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert!(
        spans.contains("onceward") && spans.contains("charge") && !spans.contains("sk_test"),
        "{spans}"
    );
}

#[tokio::test]
async fn check_refuses_what_serve_would_and_warns_of_a_lone_done_when() {
    let oidc = "[auth.oidc]\nissuer = 'https://id.example'\nclient_id = 'console'\nclient_secret = 'secret'";
    let checked = Project::new(oidc).await.run(&["check", "--offline"]).await;
    assert!(
        checked.code == 2 && checked.stderr.contains("public"),
        "{checked:?}"
    );

    for (conditions, warns) in [
        ("", true),
        ("refused_when = \"body.state == 'declined'\"", false),
    ] {
        let tables = charging(&format!(
            "done_when = \"body.state == 'paid'\"\n{conditions}"
        ));
        let (project, _bank) = with_bank(&tables, |_| Answer::json(200, json!({}))).await;
        let checked = project.run(&["check", "--offline"]).await;
        assert_eq!(
            checked.stdout.contains("even where `done_when` is false"),
            warns,
            "{checked:?}"
        );
    }
}

#[tokio::test]
async fn fallbacks_form_a_chain_in_which_none_is_tried_twice() {
    let model = |name: &str, url: &str, next: &str| {
        format!(
            "[models.{name}]\napi = 'openai-chat'\nname = '{name}'\nbase_url = '{url}'\nfallback = '{next}'\n"
        )
    };
    let chain = [
        model("a", "${BANK_URL}", "b"),
        model("b", "${BANK_URL}", "c"),
        model("c", "${MODEL_URL}", "a"),
    ];
    let tables = format!(
        "[agents.main]\nmodel = 'a'\nsystem = 'Hi'\n{}",
        chain.concat()
    );
    let (project, down) = with_bank(&tables, |_| Answer::json(503, json!({}))).await;
    let served = project.serve().await;
    served.until(&served.start("Hi").await, "finished").await;
    let mut asked: Vec<_> = down
        .seen("POST")
        .iter()
        .map(|request| request.json()["model"].clone())
        .collect();
    asked.dedup();
    assert_eq!(
        (asked, project.model.seen("").len()),
        (vec![json!("a"), json!("b")], 1)
    );
}
