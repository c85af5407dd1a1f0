//! The manual's snippets. Doctests run the Rust, `python/tests/test_docs.py` the Python, and
//! `clients/typescript/test` the programs that use that package. `manual_commands.rs` runs the
//! `onceward` command lines. The rest is here.

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

/// The one page whose TOML is a Cargo manifest, and not a config file.
const CARGO_PAGE: &str = "tutorials/1-first-agent.md";

/// Every page by its path from `docs/`, with those at the repository's root.
pub(crate) fn pages() -> Vec<String> {
    let mut pages = Vec::new();
    let mut folders = vec![String::new(), "../".to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(Path::new(DOCS).join(&folder)).unwrap() {
            let entry = entry.unwrap();
            let path = format!("{folder}{}", entry.file_name().to_string_lossy());
            if path.ends_with(".md") {
                pages.push(path);
            } else if folder != "../" && entry.path().is_dir() {
                folders.push(format!("{path}/"));
            }
        }
    }
    pages.sort();
    pages
}

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{DOCS}/{path}")).unwrap()
}

fn pages_with(language: &str) -> Vec<String> {
    let start = format!("```{language}\n");
    let mut pages = pages();
    pages.retain(|page| read(page).contains(&start));
    pages
}

pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read(page);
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

#[test]
fn every_block_has_a_test() {
    let doctests = [
        "../crates/onceward/src/manual.rs",
        "../crates/onceward-cli/src/lib.rs",
        "../crates/onceward-server/src/lib.rs",
    ]
    .map(read)
    .concat();
    for page in pages() {
        let text = read(&page);
        let fences = text
            .lines()
            .filter(|line| line.trim_start().starts_with("```"));
        for fence in fences.step_by(2) {
            let is_tested = match fence.split(',').next().unwrap() {
                // Output and formulas.
                _ if fence.trim_start() == "```text" => true,
                // Their tests find the pages themselves.
                "```console" | "```json" | "```python" | "```sh" | "```toml" => true,
                "```rust" => {
                    doctests.contains(&format!("\"{page}\""))
                        || doctests.contains(&format!("/docs/{page}\""))
                }
                "```js" => matches!(
                    page.as_str(),
                    "reference/protocols.md" | "tutorials/protect-your-agent.md"
                ),
                "```ts" => page == "how-to/typescript.md",
                "```yaml" => matches!(page.as_str(), "how-to/prompts.md" | "how-to/testing.md"),
                _ => false,
            };
            assert!(is_tested, "{page}: no test reads the block {fence:?}");
        }
    }
}

#[test]
fn json_and_manifests_parse() {
    for page in pages_with("json") {
        for block in blocks(&page, "json") {
            let parsed = serde_json::from_str::<Value>(&block);
            assert!(parsed.is_ok(), "{page}: {parsed:?}");
        }
    }
    let cargo = blocks(CARGO_PAGE, "toml").concat();
    toml::de::DeTable::parse(&cargo).unwrap();

    let slack: Value = serde_saphyr::from_str(&read("how-to/slack-manifest.yaml")).unwrap();
    let url = &slack["settings"]["interactivity"]["request_url"];
    assert!(url.as_str().unwrap().ends_with("/slack/interactions"));
}

/// The TOML blocks of a page make one file together.
#[tokio::test]
async fn config_files_and_prompt_files_are_valid() {
    let compose = "../examples/compose/onceward.toml";
    let mut configs = vec![(compose.to_owned(), read(compose))];
    for page in pages_with("toml") {
        if page != CARGO_PAGE {
            let config = blocks(&page, "toml").concat();
            configs.push((page, config));
        }
    }
    for (page, config) in configs {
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

/// The arguments of a line that runs `onceward`, or a program that has its commands.
pub(crate) fn arguments_in(line: &str) -> Option<Vec<String>> {
    let line = line.trim_start_matches("$ ");
    let rest = [
        "onceward ",
        "cargo run -- ",
        "cargo run -p onceward-cli -- ",
    ]
    .into_iter()
    .find_map(|program| line.strip_prefix(program))?;
    Some(shlex::split(rest).expect(line))
}

/// The lines of a page's `sh` blocks, and then those of its `console` blocks.
pub(crate) fn shell_lines(page: &str) -> Vec<String> {
    let mut shell = String::new();
    for language in ["sh", "console"] {
        if read(page).contains(&format!("```{language}\n")) {
            shell += &blocks(page, language).concat().replace("\\\n", "");
        }
    }
    shell.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn shell_blocks_parse() {
    for page in pages_with("sh") {
        let shell = blocks(&page, "sh").concat();
        stdout_of(Command::new("bash").arg("-nc").arg(&shell)).await;
    }
}

/// Running them would download a server from npm. With `--help`, the binary only checks them.
#[tokio::test]
async fn the_arguments_in_the_mcp_clients_settings_parse() {
    let page = "how-to/mcp.md";
    let client: Value = serde_json::from_str(&blocks(page, "json")[0]).unwrap();
    let args = client["mcpServers"]["memory"]["args"].clone();
    let words: Vec<String> = serde_json::from_value(args).unwrap();
    let args: Vec<&str> = words
        .iter()
        .map(String::as_str)
        .take_while(|word| *word != "--")
        .chain(["--help"])
        .collect();
    let ran = Project::empty().await.run(&args).await;
    assert_eq!(ran.code, 0, "{args:?}: {ran:?}");
}

#[tokio::test]
#[ignore = "needs curl: run scripts/test"]
async fn the_action_of_the_page_is_paid_once() {
    // After each call, notes the action's id as a reader does, and approves as finance does.
    const CURL: &str = r#"curl() {
        reply=$(command curl -sS --fail-with-body "$@")
        echo "$reply"
        ACTION_ID=$(cut -d'"' -f4 <<<"$reply")
        id=$(command curl -s "$0/api/v1/requests?state=open" --oauth2-bearer "$FINANCE_TOKEN" | cut -d'"' -f6)
        [ -z "$id" ] || command curl -s -o /dev/null "$0/api/v1/requests/$id/answer" \
            --oauth2-bearer "$FINANCE_TOKEN" --json '{"answer": {"approved": true}}'
    }"#;
    let page = "how-to/actions.md";
    let tables = blocks(page, "toml")
        .concat()
        .replace("https://shop.example", "${BANK_URL}");
    let (project, bank) = with_bank(&tables, |_| Answer::json(200, json!({}))).await;
    let served = project.serve().await;
    let calls = blocks(page, "sh")
        .concat()
        .replace("http://127.0.0.1:8000", &served.url);
    let script = format!("{CURL}\n{calls}");
    let mut bash = Command::new("bash");
    bash.args(["-ec", &script, &served.url])
        .env("no_proxy", "*")
        .env("AGENT_TOKEN", token(OWNER))
        .env("FINANCE_TOKEN", token(FINANCE_1));
    let replies = stdout_of(&mut bash).await;
    assert!(replies.contains(r#""state":"done""#), "{replies}");
    assert_eq!(bank.seen("POST").len(), 1, "{replies}");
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
