//! The manual's snippets that are not Rust. Doctests cover the rest.

use serde_json::json;
use tokio::process::Command;

use crate::harness::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{DOCS}/{page}")).unwrap();
    let start = format!("```{language}\n");
    let blocks: Vec<_> = text
        .split(&start)
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(!blocks.is_empty(), "{page} has no {language} block");
    blocks.into_iter().map(str::to_owned).collect()
}

async fn stdout_of(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Serves the manual's agent `billing`, whose model asks for one charge.
async fn billing(command: &str, gate: &str) -> (Served, Mock, impl Sized) {
    let model = Mock::model_that_hears(charge("1043")).await;
    let tables =
        charging(&format!("approval = {{ {gate} }}")).replace("agents.main", "agents.billing");
    let (project, bank) = with_bank(&tables, |_| Answer::json(200, json!({}))).await;
    let project = project.variable("MODEL_URL", &format!("{}/v1", model.url));
    (project.listen(command).await, bank, (project, model))
}

/// The TOML blocks of a page make one file together.
#[tokio::test]
async fn config_files_and_prompt_files_are_valid() {
    let pages = [
        "how-to/agents.md",
        "how-to/approvers.md",
        "reference/auth.md",
        "how-to/budgets.md",
        "reference/config.md",
        "how-to/console.md",
        "how-to/mcp.md",
        "how-to/memory.md",
        "reference/models.md",
        "how-to/news.md",
        "how-to/sequences.md",
        "how-to/services.md",
        "how-to/testing.md",
        "tutorials/6-serving.md",
        "tutorials/7-no-rust.md",
    ];
    let compose =
        std::fs::read_to_string(format!("{DOCS}/../examples/compose/onceward.toml")).unwrap();
    let configs = pages.map(|page| (page, blocks(page, "toml").concat()));
    for (page, config) in configs
        .into_iter()
        .chain([("the Compose example", compose)])
    {
        let mut project = Project::empty().await;
        for name in config
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split('}').next())
        {
            let value = match name {
                _ if name.contains([':', '{']) => continue,
                "REDIS_URL" | "DATABASE_URL" => {
                    panic!("give {name} a default, so that the test needs no server")
                }
                "SMTP_URL" => "smtp://127.0.0.1:1".to_owned(),
                "STORE_URL" => "memory:".to_owned(),
                _ if name.ends_with("_URL") => project.model.url.clone(),
                _ if name.contains("WEBHOOK") => format!("whsec_{}", "A".repeat(32)),
                _ => token(name),
            };
            project = project.variable(name, &value);
        }
        project.write("onceward.toml", &config);
        project.write("billing.yaml", blocks("how-to/prompts.md", "yaml").concat());
        let ran = project.run(&["check", "--offline"]).await;
        assert_eq!(ran.code, 0, "{page}: {ran:?}");
    }
}

#[tokio::test]
async fn command_lines_parse() {
    for page in [
        "../README.md",
        "how-to/approvers.md",
        "how-to/budgets.md",
        "how-to/console.md",
        "how-to/import.md",
        "reference/operator-commands.md",
        "how-to/sequences.md",
        "how-to/testing.md",
        "tutorials/7-no-rust.md",
    ] {
        let shell = blocks(page, "sh").concat();
        let lines: Vec<_> = shell
            .lines()
            .filter(|line| line.starts_with("onceward "))
            .collect();
        assert!(!lines.is_empty(), "{page} has no command");
        let id = "00000000-0000-0000-0000-000000000000.00000001";
        let script = format!(
            "onceward() {{ \"$0\" \"$@\" --help; }}\n{}",
            lines.join("\n").replace("ID", id)
        );
        stdout_of(Command::new("bash").args(["-ec", &script, env!("CARGO_BIN_EXE_onceward")]))
            .await;
    }
}

#[tokio::test]
#[ignore = "needs curl: run scripts/test"]
async fn api_calls_do_what_the_pages_say() {
    // Fills in the request's id, as a reader does.
    const CURL: &str = r#"curl() {
        id=$(command curl -s "$0/api/v1/requests?state=open" --oauth2-bearer "$FINANCE_TOKEN" | cut -d'"' -f6)
        command curl -sS --fail-with-body "${@//REQUEST_ID/$id}"
    }"#;
    for (page, command, charges) in [
        ("reference/api.md", "serve", 1),
        ("reference/protocols.md", "serve", 0),
        ("tutorials/6-serving.md", "dev", 1),
    ] {
        let (served, bank, _keep) = billing(command, "role = 'finance'").await;
        let mut calls = blocks(page, "sh");
        calls.retain(|block| block.contains("curl "));
        let script = format!(
            "{CURL}\n{}",
            calls.concat().replace("http://127.0.0.1:8000", &served.url)
        );
        let mut bash = Command::new("bash");
        bash.args(["-ec", &script, &served.url])
            .env("no_proxy", "*")
            .env("REQUEST_ID", "REQUEST_ID");
        bash.env("TOKEN", token(OWNER))
            .env("CUSTOMER_TOKEN", token(OWNER));
        let replies = stdout_of(bash.env("FINANCE_TOKEN", token(FINANCE_1))).await;
        assert!(replies.contains(r#""cents":900"#), "{page}: {replies}");
        assert_eq!(bank.seen("POST").len(), charges, "{page}: {replies}");
    }
}

#[tokio::test]
#[ignore = "needs Node.js: run scripts/test"]
async fn the_ag_ui_client_pays_once() {
    let (served, bank, _keep) = billing("serve", "message = 'Charge it?'").await;
    let script = blocks("reference/protocols.md", "js")
        .concat()
        .replace("http://127.0.0.1:8000", &served.url);
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this through scripts/node-tools");
    let mut node = Command::new("node");
    node.args(["--input-type=module", "-e", &script])
        .current_dir(modules)
        .env("TOKEN", token(OWNER));
    stdout_of(&mut node).await;
    assert_eq!(bank.seen("POST").len(), 1);
}
