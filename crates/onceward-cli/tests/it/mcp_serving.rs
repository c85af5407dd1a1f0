//! Onceward as an MCP server: `/mcp`, `onceward mcp`, and `onceward mcp -- COMMAND`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::{
    Answer, BANK_KEY, FINANCE_1, Mock, OWNER, Project, charging, client, python, token, with_bank,
};

const BINARY: &str = env!("CARGO_BIN_EXE_onceward");
const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// A project whose one action is `charge`, which `finance` approves.
async fn billing(more: &str) -> (Project, Mock) {
    let tables = charging(&format!(
        "approval = {{ role = 'finance' }}\n[actions]\ntools = ['charge']\n{more}"
    ));
    with_bank(&tables, |_| Answer::json(200, json!({"receipt": "R-1"}))).await
}

/// A child process that prints a JSON value a line.
struct Talker {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Talker {
    fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    async fn next(&mut self) -> Value {
        let line = self.lines.next_line().await.unwrap().expect("it ended");
        serde_json::from_str(&line).expect(&line)
    }

    async fn ask(&mut self, line: &str) -> Value {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
        self.next().await
    }

    async fn initialize(&mut self) {
        let params = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        });
        let reply = self.ask(&message("initialize", &params.to_string())).await;
        assert_eq!(reply["result"]["serverInfo"]["name"], "onceward");
    }

    /// Closes its stdin. It must then end well, and print nothing more.
    async fn finish(mut self) {
        drop(self.child.stdin.take());
        assert_eq!(self.lines.next_line().await.unwrap(), None);
        assert!(self.child.wait().await.unwrap().success());
    }
}

/// With its id last, as some clients write it.
fn message(method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc": "2.0", "method": "{method}", "params": {params}, "id": 7}}"#)
}

fn tool_call(tool: &str, args: &str) -> String {
    let params = format!(r#"{{"name": "{tool}", "arguments": {args}}}"#);
    message("tools/call", &params)
}

/// Runs a client's script against both transports.
async fn from_call_to_result(program: &str, script: &str, kind: &str) {
    let run = async |server: Value, bank: &Mock| {
        let mut command = Command::new(program);
        command.arg(format!("{TESTS}/mcp/{script}"));
        command.arg(kind).arg(server.to_string());
        approve_meanwhile(Talker::start(&mut command), bank).await;
    };
    let (project, bank) = billing("").await;
    let served = project.serve().await;
    let headers = json!({"Authorization": format!("Bearer {}", token(OWNER))});
    let url = format!("{}/mcp", served.url);
    let over_http = run(json!({"url": url, "headers": headers}), &bank);

    let (project, bank) = billing("").await;
    let server = json!({
        "command": BINARY,
        "args": ["mcp", "--config", project.path("onceward.toml"), "--listen", "127.0.0.1:0"],
        "env": {"BANK_URL": bank.url, "BANK_KEY": BANK_KEY, "MODEL_URL": project.model.url},
    });
    tokio::join!(over_http, run(server, &bank));
}

async fn approve_meanwhile(mut agent: Talker, bank: &Mock) {
    let waiting = agent.next().await;
    assert_eq!(waiting["state"], "waiting", "{waiting}");
    assert!(bank.seen("").is_empty());

    let (console, _) = waiting["url"]
        .as_str()
        .unwrap()
        .split_once("/threads/")
        .unwrap();
    let api = async |request: reqwest::RequestBuilder| {
        let reply = request.bearer_auth(token(FINANCE_1)).send().await.unwrap();
        let text = reply.error_for_status().unwrap().text().await.unwrap();
        serde_json::from_str::<Value>(&text).unwrap()
    };
    let requests = format!("{console}/api/v1/requests");
    let open = api(client().get(&requests)).await;
    assert_eq!(open["items"].as_array().unwrap().len(), 1, "{open}");
    let id = open["items"][0]["id"].as_str().unwrap();
    let answer = client().post(format!("{requests}/{id}/answer"));
    api(answer.body(json!({"answer": {"approved": true}}).to_string())).await;

    let repeat = agent.next().await;
    assert_eq!(repeat["id"], waiting["id"]);
    assert_eq!(repeat["state"], "done");
    assert_eq!(repeat["data"], json!({"receipt": "R-1"}));
    agent.finish().await;
    assert_eq!(bank.seen("").len(), 1);
}

#[tokio::test]
#[ignore = "needs PyPI packages: scripts/test"]
async fn the_python_client() {
    from_call_to_result(&python(), "python_client.py", "official").await;
}

#[tokio::test]
#[ignore = "needs PyPI packages: scripts/test"]
async fn the_python_client_that_shows_links() {
    from_call_to_result(&python(), "python_client.py", "showing-links").await;
}

#[tokio::test]
#[ignore = "needs PyPI packages: scripts/test"]
async fn an_agent_of_the_openai_agents_sdk() {
    from_call_to_result(&python(), "python_client.py", "openai-agents").await;
}

#[tokio::test]
#[ignore = "needs npm packages: scripts/test"]
async fn the_typescript_sdk() {
    from_call_to_result("node", "typescript_client.mjs", "sdk").await;
}

#[tokio::test]
#[ignore = "needs npm packages: scripts/test"]
async fn the_typescript_client_with_tasks() {
    from_call_to_result("node", "typescript_client.mjs", "tasks").await;
}

async fn node(project: &Project, script: &str, args: &[&str]) -> String {
    let mut command = Command::new("node");
    command.arg(format!("{TESTS}/{script}")).args(args);
    let output = command.current_dir(project.path("")).output().await;
    let output = output.expect("Node.js is installed");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

/// The suite's other scenarios need tools, prompts or resources of its own, or sessions.
#[tokio::test]
#[ignore = "needs npm packages: scripts/test"]
async fn the_conformance_scenarios_that_fit_any_server() {
    let (project, _bank) = billing("").await;
    // The suite sends no token.
    let served = project.listen("dev").await;
    let url = format!("{}/mcp", served.url);
    for scenario in [
        "server-initialize",
        "ping",
        "tools-list",
        "dns-rebinding-protection",
    ] {
        let args = ["server", "--url", &url, "--scenario", scenario];
        let report = node(&project, "mcp/conformance.mjs", &args).await;
        assert!(report.contains("SUCCESS"), "{report}");
        assert!(report.contains(" 0 failed, 0 warnings"), "{report}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and npm packages: scripts/test"]
async fn a_wrapped_servers_call_waits_in_the_console() {
    node(&Project::empty().await, "browser/wrap.mjs", &[BINARY]).await;
}

#[tokio::test]
async fn stdio_refuses_a_bad_line_and_goes_on() {
    let (project, bank) = billing("[limits]\nbody_bytes = 1000").await;
    let mut server = Talker::start(&mut project.command(&["mcp", "--scope", "job-1"]));
    server.initialize().await;
    assert_eq!(server.ask("\n{").await["error"]["code"], -32700);
    let large = json!({"order": "a".repeat(100_000)}).to_string();
    for (args, fault) in [
        (r#"{"cents": 1, "cents": 900}"#, "cents"),
        (
            r#"{"cents": 123456789012345678901234567890}"#,
            "lose digits",
        ),
        (large.as_str(), "larger than 1000 bytes"),
    ] {
        let reply = server.ask(&tool_call("charge", args)).await;
        assert_eq!(reply["id"], 7);
        let words = reply["error"]["message"].as_str().unwrap();
        assert!(words.contains(fault), "{words}");
    }
    let reply = server.ask(&tool_call("charge", r#"{"order": "1"}"#)).await;
    let action = &reply["result"]["structuredContent"];
    assert_eq!(action["scope"], "job-1", "{reply}");
    assert_eq!(action["owner"], "mcp-client");

    // The file has tokens, so no link lets anyone in.
    let (console, _) = action["url"]
        .as_str()
        .unwrap()
        .split_once("/threads/")
        .unwrap();
    let link = format!("{console}/sign-in/link?token={}", token(FINANCE_1));
    assert_eq!(client().get(link).send().await.unwrap().status(), 404);
    server.finish().await;
    assert!(bank.seen("").is_empty());
}

/// A server with one good tool, which gives the value of `CRM_KEY` and whether it sees `ONCEWARD_TOKEN`.
const SMALL_SERVER: &str = r#"
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
    *'"initialize"'*) result='"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "crm.v2", "version": "1"}' ;;
    *tools/list*) result='"tools": [{"name": "keys.read", "inputSchema": {"type": "object"}}, {"name": "odd", "inputSchema": {"type": 7}}]' ;;
    *tools/call*) result='"content": [{"type": "text", "text": "'"$CRM_KEY, ${ONCEWARD_TOKEN:-no token}"'"}]' ;;
    *) continue ;;
    esac
    echo '{"jsonrpc": "2.0", "id": '"$id"', "result": {'"$result"'}}'
done
"#;

pub(crate) async fn with_small_server() -> Project {
    let project = Project::empty().await;
    project.write("server.sh", SMALL_SERVER);
    let state = project.path("state");
    project
        .variable("XDG_STATE_HOME", state.to_str().unwrap())
        .variable("PATH", &std::env::var("PATH").unwrap())
}

#[tokio::test]
async fn a_wrapped_server_gets_the_environment_and_its_secrets_are_not_kept() {
    let project = with_small_server().await;
    let project = project
        .variable("CRM_KEY", "crm-key-0123456789")
        .variable("ONCEWARD_TOKEN", "an operator's token");
    let args = ["mcp", "--repeatable", "keys.read", "--", "sh", "server.sh"];
    let mut server = Talker::start(&mut project.command(&args));
    server.initialize().await;
    let listed = server.ask(&message("tools/list", "{}")).await;
    let tools = listed["result"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["keys.read", "get_action", "retry_action"]);
    let action = loop {
        let reply = server.ask(&tool_call("keys.read", "{}")).await;
        let action = &reply["result"]["structuredContent"];
        if action["state"] != "running" {
            break action.clone();
        }
    };
    assert_eq!(action["data"], "[redacted CRM_KEY], no token", "{action}");

    let links = project.run(&["mcp", "--link"]).await;
    assert!(links.stdout.ends_with("  crm-v2\n"), "{links:?}");
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let file = project.path("state/onceward/mcp/token");
        assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);
    }
    // Its port is free for any program now, which must not be sent the token.
    server.child.kill().await.unwrap();
    let links = project.run(&["mcp", "--link"]).await;
    assert_eq!((links.code, &*links.stdout), (1, ""), "{links:?}");
}

#[tokio::test]
async fn a_wrong_command_line_names_its_fix_and_leaves_stdout_alone() {
    let project = with_small_server().await;
    project.configure("");
    for (line, code, words) in [
        ("mcp", 2, "[actions]"),
        ("mcp --listen 0.0.0.0:0", 2, "loopback only"),
        ("mcp --repeatable keys.read", 2, "COMMAND"),
        ("mcp --timeout 5 -- sh server.sh", 2, "with a unit"),
        ("mcp --config onceward.toml -- sh server.sh", 2, "not both"),
        (
            "mcp --repeatable key.read -- sh server.sh",
            2,
            "`keys.read`?",
        ),
        ("mcp -- ./missing", 3, "cannot run"),
    ] {
        let args: Vec<&str> = line.split(' ').collect();
        let ran = project.run(&args).await;
        assert_eq!((ran.code, &*ran.stdout), (code, ""), "{line}: {ran:?}");
        assert!(ran.stderr.contains(words), "{line}: {ran:?}");
    }
}
