//! `[actions]` and `metadata` in the config file.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Answer, Mock, OWNER, Project, Served, token};

const REFUNDS: &str = r#"
    [actions]
    tools = ["refund"]
    repeat_window = "1h"

    [tools.refund]
    kind = "effect"
    description = "Refund a return."
    parameters = { type = "object", properties = { cents = { type = "integer" } } }
    key = "refund-{{ metadata.return_id }}"
    request = { method = "POST", url = "${BANK_URL}/refunds/{{ metadata.return_id }}" }
    then = ["mail"]

    [tools.mail]
    kind = "effect"
    request = { method = "POST", url = "${BANK_URL}/mails/{{ metadata.return_id }}" }
"#;

async fn without_model(tables: &str) -> (Project, Mock) {
    let bank = Mock::start(|_| Answer::json(200, json!({"id": "re_1"}))).await;
    let project = Project::empty().await.variable("BANK_URL", &bank.url);
    let auth = format!(
        "[[auth.tokens]]\ntoken = '{}'\nuser = '{OWNER}'",
        token(OWNER)
    );
    project.write("onceward.toml", format!("{tables}\n{auth}"));
    (project, bank)
}

pub(crate) async fn submit(served: &Served, body: &Value) -> Value {
    let path = "/actions?wait=60s";
    served
        .call(OWNER, Method::POST, path, Some(body.clone()))
        .await
}

#[tokio::test]
async fn a_file_with_no_model_takes_actions_whose_keys_read_metadata() {
    let (project, bank) = without_model(REFUNDS).await;
    let checked = project.run(&["check", "--offline"]).await;
    assert_eq!(checked.code, 0, "{checked:?}");
    assert!(checked.stdout.contains("refund: effect"), "{checked:?}");
    assert!(!checked.stdout.contains("no agent"), "{checked:?}");

    let served = project.serve().await;
    for (scope, metadata, state) in [
        ("a", json!({"return_id": 7}), "done"),
        ("b", json!({"return_id": 7.0}), "already_done"),
        ("c", json!({"return_id": 8}), "done"),
        ("d", json!({}), "refused"),
    ] {
        let body =
            json!({"tool": "refund", "args": {"cents": 900}, "scope": scope, "metadata": metadata});
        assert_eq!(submit(&served, &body).await["state"], state, "{scope}");
    }
    let sent: Vec<_> = bank.seen("").into_iter().map(|seen| seen.target).collect();
    assert_eq!(sent, ["/refunds/7", "/mails/7", "/refunds/8", "/mails/8"]);
}

#[tokio::test]
async fn a_mistake_in_the_table_names_its_fix() {
    for (wrong, fix) in [
        (r#"tools = ["refnd"]"#, "there is no [tools.refnd]"),
        (r#"tools = ["refund", "refund"]"#, "listed twice"),
        (r#"tools = ["mail"]"#, "is in a `then`"),
        ("", "`tools` is missing"),
    ] {
        let (project, _bank) =
            without_model(&REFUNDS.replace(r#"tools = ["refund"]"#, wrong)).await;
        let checked = project.run(&["check", "--offline"]).await;
        assert!(checked.stderr.contains(fix), "{checked:?}");
    }
}

#[tokio::test]
async fn a_prompt_reads_the_threads_metadata() {
    let tables = "[agents.main]\nmodel = 'main'\nsystem = 'The plan is {{ metadata.plan }}.'";
    let project = Project::new(tables).await;
    let served = project.serve().await;
    let body = json!({"input": "Hi", "metadata": {"plan": "gold"}});
    let path = "/threads?wait=60s";
    let thread = served.call(OWNER, Method::POST, path, Some(body)).await;
    assert_eq!(thread["metadata"], json!({"plan": "gold"}));
    let asked = project.model.seen("POST")[0].json();
    assert_eq!(asked["messages"][0]["content"], "The plan is gold.");
}
