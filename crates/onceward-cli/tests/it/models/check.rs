//! `check` fails on what would fail the first turn.

use serde_json::json;

use super::{agent_with, check, ok};
use crate::harness::{Answer, Mock, Project};

const TOOL: &str = "[tools.read]\nkind = 'repeatable'\ndescription = 'Read.'\n\
    request = { method = 'GET', url = '${MODEL_URL}' }\n";

fn config(url: &str) -> String {
    let keys = format!(
        "api = 'anthropic'\nname = 'm'\nbase_url = '{url}'\nmax_output_tokens = 70000\n\
         options.temperature = 3\nheaders.anthropic-beta = 'feature-1'"
    );
    agent_with(&keys).replace("model = 'hosted'", "model = 'hosted'\ntools = ['read']") + TOOL
}

#[tokio::test]
async fn check_sends_the_agents_tools_and_the_models_options_limit_and_headers() {
    for refused in [r#""name":"read""#, "temperature", "70000", "nothing"] {
        let vendor = Mock::start(move |request| {
            if request.body.contains(refused) {
                return Answer::json(400, json!({"error": {"message": "Not that."}}));
            }
            ok()
        })
        .await;
        let checked = check(&Project::new(&config(&vendor.url)).await).await;
        assert_eq!(
            vendor.seen("POST")[0].headers["anthropic-beta"],
            "feature-1"
        );
        if refused == "nothing" {
            assert!(
                checked.code == 0 && checked.stdout.contains("model hosted: ok"),
                "{checked:?}"
            );
        } else {
            assert_eq!(checked.code, 3, "{checked:?}");
            assert!(
                checked
                    .stderr
                    .contains("model hosted: for the agent main: "),
                "{checked:?}"
            );
        }
    }
}

#[tokio::test]
async fn check_reads_the_reply_to_its_end() {
    let stream = "data: {\"error\": {\"message\": \"No such model.\"}}\n\n";
    let vendor =
        Mock::start(move |_| Answer::with(200, "content-type: text/event-stream", stream)).await;
    let checked = check(&Project::new(&config(&vendor.url)).await).await;
    assert!(
        checked.code == 3 && checked.stderr.contains("No such model."),
        "{checked:?}"
    );
}

#[tokio::test]
async fn a_mistake_in_a_hosts_keys_is_named() {
    let cases = [
        ("host = 'bedrok'", "bedrock"),
        ("host = 'bedrock'", "AWS_REGION"),
        ("host = 'ollama'\napi = 'gemini'", "does not speak"),
        (
            "host = 'ollama'\ncredentials_command = 'gcloud auth'",
            "as a list",
        ),
        ("host = 'ollama'\nheaders.Host = 'x'", "set by Onceward"),
    ];
    for (keys, fix) in cases {
        let project = Project::new(&agent_with(&format!("name = 'm'\n{keys}"))).await;
        let checked = project.run(&["check", "--offline"]).await;
        assert!(
            checked.code == 2 && checked.stderr.contains(fix),
            "{checked:?}"
        );
    }
}
