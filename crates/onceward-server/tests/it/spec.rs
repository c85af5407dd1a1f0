//! The OpenAPI spec: its committed copy, and whether the server keeps to it.

use std::path::Path;
use std::process::Command;

use onceward::Store;
use onceward::testing::Fault;
use serde_json::{Value, json};

use crate::actions::charge;
use crate::billing::Billing;
use crate::harness::*;

#[tokio::test]
async fn the_committed_spec_is_the_served_one() {
    let served = Harness::new()
        .await
        .get(OWNER, "/api/v1/openapi.json")
        .await
        .expect(200);
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("openapi.json");
    if std::env::var_os("ONCEWARD_UPDATE_SPEC").is_some() {
        std::fs::write(&file, format!("{served:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    assert!(
        committed == served,
        "the API changed: if that is meant, run this test with ONCEWARD_UPDATE_SPEC=1"
    );
}

/// The spec, with the ids of threads in every state among the values of its paths.
async fn spec_with_ids(server: &Harness) -> Value {
    for fault in [Fault::LoseReply, Fault::Decline] {
        server.billing.mails.fail_next(fault);
    }
    for input in [
        "mail",
        "mail",
        "mail",
        "ask",
        "fail",
        "hello",
        "tip 1 5",
        "charge 2 5",
        "charge 3 50000",
        "charge brief 5",
    ] {
        server.start(input).await;
    }
    let mut spec = server.get(OWNER, "/api/v1/openapi.json").await.expect(200);
    let mut actions = Vec::new();
    for order in ["4", "5", "brief"] {
        actions.push(server.submit(OPERATOR, charge(order)).await.expect(201));
    }
    let mut lists = vec![("/api/v1/actions", Value::from(actions))];
    for list in ["/api/v1/threads", "/api/v1/requests", "/api/v1/effects"] {
        let mut page = server.get(OPERATOR, list).await.expect(200);
        lists.push((list, page["items"].take()));
    }
    for (list, items) in lists {
        let ids: Vec<_> = items.as_array().unwrap().iter().map(id).collect();
        let paths = spec["paths"]
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(path, _)| path.starts_with(&format!("{list}/{{id}}")));
        for operation in
            paths.flat_map(|(_, methods)| methods.as_object_mut().unwrap().values_mut())
        {
            // These come early in a run, and would leave nothing for the others to find.
            let destroys = ["delete_thread", "cancel_thread"]
                .iter()
                .any(|name| operation["operationId"] == *name);
            let ids = if destroys { &ids[..1] } else { &ids[..] };
            operation["parameters"][0]["schema"] = json!({"type": "string", "enum": ids});
        }
    }
    spec
}

#[tokio::test]
#[ignore = "needs schemathesis: run scripts/test, or scripts/fuzz-api for longer"]
async fn schemathesis_finds_no_server_error_and_no_reply_outside_the_spec() {
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    for token in setting("ONCEWARD_FUZZ_CALLERS", OPERATOR).split(' ') {
        let (folder, billing) = (tempfile::tempdir().unwrap(), Billing::new());
        let store = Store::open(&format!("sqlite://{}/fuzz.db", folder.path().display()))
            .await
            .unwrap();
        let server = Harness::serve(billing.catalog(store), billing, |server| server).await;
        std::fs::write(
            folder.path().join("spec.json"),
            spec_with_ids(&server).await.to_string(),
        )
        .unwrap();
        let mut command = Command::new(python_path());
        command.current_dir(&folder).args([
            "-m",
            "schemathesis.cli",
            "run",
            "spec.json",
            "--url",
            &server.url,
        ]);
        command.args([
            "--header",
            &format!("Authorization: Bearer {token}"),
            "--checks",
            checks,
        ]);
        command.args(["--max-examples", &setting("ONCEWARD_FUZZ_EXAMPLES", "5")]);
        command.args(["--phases", &setting("ONCEWARD_FUZZ_PHASES", "fuzzing")]);
        command.args([
            "--seed",
            &setting("ONCEWARD_FUZZ_SEED", "1"),
            "--suppress-health-check",
            "all",
        ]);
        command
            .args(["--request-timeout", "60", "--no-color"])
            .env("NO_PROXY", "127.0.0.1");
        let status = tokio::task::spawn_blocking(move || command.status())
            .await
            .unwrap()
            .unwrap();
        assert!(status.success(), "schemathesis found a fault as {token}");
    }
}
