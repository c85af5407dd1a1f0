//! Runs the manual's `onceward` command lines. Each page has a test that follows it with a [`Reader`].

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::harness::{
    Answer, FINANCE_1, Mock, OWNER, Project, charging, client, eventually, token, with_bank,
};
use crate::manual::{arguments_in, blocks, pages, shell_lines};
use crate::mcp_serving::with_small_server;

/// The exit code of an action that is not over.
const NOT_OVER: i32 = 8;

/// For the pages that speak of a refund, and have no config file of their own.
const REFUND: &str = r#"
[actions]
tools = ["refund"]

[tools.refund]
kind = "effect"
description = "Refund an order."
parameters = { type = "object", properties = { order_id = { type = "string" }, cents = { type = "integer" } } }
key = "refund-{{ args.order_id }}"
request = { method = "POST", url = "${BANK_URL}/refunds/{{ args.order_id }}" }
approval = { role = "finance", when = "args.cents > 100" }
"#;

/// Only the Python package's command has `--app`, so `python/tests/test_docs.py` runs such lines.
fn is_for_python(line: &str) -> bool {
    line.contains(" --app ")
}

fn is_for_reader(line: &str) -> bool {
    arguments_in(line).is_some() && !is_for_python(line)
}

/// Runs a page's command lines in order, and follows its `cd`s. It fails the test if one is left.
struct Reader {
    page: &'static str,
    lines: VecDeque<String>,
    project: Project,
    folder: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl Reader {
    fn of(page: &'static str, project: Project) -> Self {
        let mut lines = shell_lines(page);
        lines.retain(|line| is_for_reader(line) || line.starts_with("cd "));
        Self {
            page,
            lines: lines.into(),
            folder: project.path(""),
            project: project.variable("USER", "reader"),
            variables: Vec::new(),
        }
    }

    /// Fills in a placeholder, in the next line that has it.
    fn fill(&mut self, placeholder: &str, value: &str) {
        let line = self.lines.iter_mut().find(|it| it.contains(placeholder));
        let line = line.unwrap_or_else(|| panic!("{}: no line has {placeholder}", self.page));
        *line = line.replace(placeholder, value);
    }

    /// Takes the next line. A server gets a free port.
    fn next_command(&mut self) -> Command {
        let line = self.lines.pop_front().expect("the page has another line");
        if let Some(folder) = line.strip_prefix("cd ") {
            self.folder.push(folder);
            return self.next_command();
        }
        let words = arguments_in(&line).unwrap();
        let mut args: Vec<&str> = words
            .iter()
            .map(String::as_str)
            .take_while(|word| !matches!(*word, "&" | "2>"))
            .collect();
        match args[0] {
            "dev" | "serve" => args.extend(["--listen", "127.0.0.1:0"]),
            "demo" | "sandbox" => args.extend(["--port", "0"]),
            _ => {}
        }
        eprintln!("{}: {line}", self.page);
        let mut command = self.project.command(&args);
        command
            .current_dir(&self.folder)
            .envs(self.variables.iter().cloned());
        command
    }

    /// Starts the next line, and leaves it running.
    fn start(&mut self) -> Running {
        Running::new(&mut self.next_command())
    }

    /// Runs the next line, which must succeed and print all of `parts`. Gives what it printed.
    async fn run(&mut self, parts: &[&str]) -> String {
        self.start().ends(0, parts).await
    }

    /// Runs the next line again and again, until it succeeds.
    async fn run_until_accepted(&mut self) -> String {
        let mut command = self.next_command();
        let probe = async || {
            let mut running = Running::new(&mut command);
            let status = running.child.wait().await.unwrap();
            status.success().then(|| running.printed())
        };
        eventually("the line succeeds", probe).await
    }

    /// Starts the sandbox, which is the next line, and leads the starter's URLs to it.
    async fn start_sandbox(&mut self) -> Running {
        let mut sandbox = self.start();
        let url = sandbox.url().await;
        self.variables = vec![("SHOP_URL", url.clone()), ("BANK_URL", url)];
        sandbox
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let Self { page, lines, .. } = self;
            assert!(lines.is_empty(), "{page}: no test runs {lines:?}");
        }
    }
}

/// A command, with its stdout and stderr in one file. Dropping it kills the process.
struct Running {
    child: Child,
    output: NamedTempFile,
}

impl Running {
    fn new(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&output).unwrap();
        let child = command.stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output }
    }

    fn printed(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    /// The word that follows `start`, once it is printed.
    async fn word_after(&mut self, start: &str) -> String {
        let probe = async || {
            let status = self.child.try_wait().unwrap();
            let printed = self.printed();
            assert!(status.is_none(), "it ended: {printed}");
            let (_, rest) = printed.split_once(start)?;
            let (word, _) = rest.split_once([' ', '"', '\n'])?;
            Some(word.to_owned())
        };
        eventually(start, probe).await
    }

    async fn url(&mut self) -> String {
        let host = "http://127.0.0.1:";
        format!("{host}{}", self.word_after(host).await)
    }

    async fn ends(mut self, code: i32, parts: &[&str]) -> String {
        let probe = async || self.child.try_wait().unwrap();
        let status = eventually("the command ends", probe).await;
        let printed = self.printed();
        assert_eq!(status.code(), Some(code), "{printed}");
        for part in parts {
            assert!(printed.contains(part), "no {part:?} in:\n{printed}");
        }
        printed
    }

    async fn assert_serves_the_console(&mut self) {
        let reply = client().get(self.url().await).send().await.unwrap();
        let html = reply.error_for_status().unwrap().text().await.unwrap();
        assert!(html.contains("Onceward"), "{html}");
    }
}

fn config_of(page: &str) -> String {
    blocks(page, "toml").concat()
}

fn id(value: &Value) -> &str {
    value["id"].as_str().unwrap()
}

/// Runs a command that is not on the page.
async fn json_of(project: &Project, args: &[&str]) -> Value {
    let ran = project.run(&[args, &["--json"]].concat()).await;
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

async fn submit(project: &Project, tool: &str, args: Value) -> Value {
    json_of(project, &["submit", tool, &args.to_string(), "--as", OWNER]).await
}

async fn approve(project: &Project, action: &Value) {
    let request = id(&action["requests"][0]);
    let ran = project.run(&["approve", request, "--as", FINANCE_1]).await;
    assert_eq!(ran.code, 0, "{ran:?}");
}

/// Runs a worker until this many requests are open, and gives them.
async fn wait_for_requests(project: &Project, count: usize) -> Vec<Value> {
    let worker = project.serve().await;
    let probe = async || {
        let open = json_of(project, &["requests"]).await;
        open.as_array().filter(|open| open.len() == count).cloned()
    };
    let requests = eventually("the requests open", probe).await;
    worker.signal("TERM").await;
    worker.exit().await;
    requests
}

#[test]
fn every_page_with_a_command_line_has_a_test() {
    let rust: String = include_str!("manual_commands.rs")
        .split_whitespace()
        .collect();
    let python = include_str!("../../../../python/tests/test_docs.py");
    for page in pages() {
        for line in shell_lines(&page) {
            if is_for_reader(&line) {
                let is_run = rust.contains(&format!("Reader::of(\"{page}\""));
                assert!(is_run, "{page}: no test runs {line:?}");
            } else if is_for_python(&line) {
                let path = format!("docs/{page}").replace("docs/../", "");
                let is_run = python.contains(&format!("app_commands(\"{path}\")"));
                assert!(is_run, "{page}: no Python test runs {line:?}");
            }
        }
    }
}

#[tokio::test]
async fn the_readme_pays_once_though_the_reply_is_lost() {
    let mut reader = Reader::of("../README.md", Project::empty().await);
    reader.start().assert_serves_the_console().await;

    reader.run(&["shop/onceward.toml"]).await;
    let sandbox = reader.start_sandbox().await;
    let mut dev = reader.start();
    let url = dev.url().await;
    let mut submitted = reader.start();
    let request = submitted.word_after("onceward approve ").await;
    let approval = ["approve", &request, "--url", &url];
    let approved = reader.project.run(&approval).await;
    assert_eq!(approved.code, 0, "{approved:?}");
    submitted.ends(0, &["done"]).await;
    let books = sandbox.printed();
    assert_eq!(books.matches("The bank paid").count(), 1, "{books}");
    assert!(books.contains("12000 cents for order 1044"), "{books}");
}

/// `clients/typescript/test/tutorial.test.ts` runs the page's agent.
#[tokio::test]
async fn the_tutorials_shop_lists_what_was_submitted() {
    let mut reader = Reader::of("tutorials/protect-your-agent.md", Project::empty().await);
    reader.folder.push("checkout");
    std::fs::create_dir(&reader.folder).unwrap();
    reader.run(&["onceward.toml"]).await;
    let _sandbox = reader.start_sandbox().await;
    let mut dev = reader.start();
    let url = dev.url().await;
    let refund = r#"{"order_id": "1043", "cents": 5900}"#;
    let submission = ["submit", "refund", refund, "--url", &url];
    let action = json_of(&reader.project, &submission).await;
    reader.run(&[id(&action), "waiting"]).await;
}

/// The binary with an agent in its config file stands in for the page's program.
#[tokio::test]
async fn a_served_agent_is_open_under_dev_and_closed_under_serve() {
    let hooks = Mock::start(|_| Answer::json(200, json!({}))).await;
    let page = config_of("tutorials/6-serving.md").replace("https://shop.example", &hooks.url);
    let tables = format!("{page}{}", charging("approval = { role = 'finance' }"));
    let (project, _bank) = with_bank(&tables.replace("finance-1", "desk"), |_| Answer::DROP).await;
    let project = project
        .variable("SHOP_JWT_SECRET", &token("shop"))
        .variable("FINANCE_TOKEN", &token("desk"))
        .variable("WEBHOOK_SECRET", &format!("whsec_{}", "A".repeat(32)));
    let mut reader = Reader::of("tutorials/6-serving.md", project);
    reader.start().assert_serves_the_console().await;
    reader.run(&["charge: effect, with approval"]).await;
    let mut served = reader.start();
    let threads = format!("{}/api/v1/threads", served.url().await);
    assert_eq!(client().get(&threads).send().await.unwrap().status(), 401);
    let signed_in = client().get(&threads).bearer_auth(token("desk"));
    assert_eq!(signed_in.send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn check_prints_the_guarantee_that_the_tutorial_shows() {
    let page = "tutorials/7-no-rust.md";
    let (project, _bank) = with_bank("", |_| Answer::DROP).await;
    let local_model = "[models.main]\nbase_url = '${MODEL_URL}'";
    let config = config_of(page).replace("[models.main]", local_model);
    project.write("onceward.toml", config.replace("SHOP_URL", "BANK_URL"));
    let project = project.variable("OPENAI_API_KEY", "key-for-tests");
    let mut reader = Reader::of("tutorials/7-no-rust.md", project);
    reader.run(&[&blocks(page, "text")[0]]).await;
}

/// A mail server that agrees to everything, and takes no mail. Gives its URL.
async fn mail_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("smtp://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (input, mut output) = stream.split();
            let mut lines = BufReader::new(input).lines();
            let _ = output.write_all(b"220 mail\r\n").await;
            while let Ok(Some(line)) = lines.next_line().await {
                let is_mail = line.starts_with("MAIL");
                let reply = if is_mail { "550 no\r\n" } else { "250 ok\r\n" };
                let _ = output.write_all(reply.as_bytes()).await;
            }
        }
    });
    url
}

#[tokio::test]
async fn both_channels_are_checked_and_slack_gets_a_request() {
    let slack = Mock::start(|_| Answer::json(200, json!({"ok": true, "ts": "1.1"}))).await;
    let api = format!("[slack]\napi_url = '{}'", slack.url);
    let tables = config_of("how-to/approvers.md").replace("[slack]", &api) + REFUND;
    let (project, _bank) = with_bank(&tables, |_| Answer::DROP).await;
    let project = project
        .variable("SLACK_BOT_TOKEN", "xoxb-for-tests")
        .variable("SLACK_SIGNING_SECRET", &token("slack"))
        .variable("SMTP_URL", &mail_server().await);
    let mut reader = Reader::of("how-to/approvers.md", project);
    reader.run(&["slack: ok", "email: ok"]).await;
    assert!(slack.seen("POST /chat.").is_empty());

    let mut served = reader.start();
    let url = served.url().await;
    let (refund, owner) = (r#"{"order_id": "1", "cents": 900}"#, token(OWNER));
    let submission = ["submit", "refund", refund, "--url", &url, "--token", &owner];
    json_of(&reader.project, &submission).await;
    let posted = async || slack.seen("POST /chat.postMessage").pop();
    assert!(eventually("a card", posted).await.body.contains("C0123"));
}

#[tokio::test]
async fn a_refund_counts_in_its_budget_and_is_found_by_its_audit_value() {
    let reply = json!({
        "id": "re_1",
        "customer": "reader",
        "total_cents": 10_000,
        "refunded_elsewhere_cents": 0,
    });
    let tables = config_of("how-to/budgets.md");
    let (project, shop) = with_bank(&tables, move |_| Answer::json(200, reply.clone())).await;
    let mut reader = Reader::of("how-to/budgets.md", project.variable("SHOP_URL", &shop.url));
    reader.run(&["done"]).await;
    reader.run(&["1043", "4000", "10000"]).await;
    reader.run(&["refund-1043-T-7"]).await;
    assert_eq!(shop.seen("POST").len(), 1);
}

#[tokio::test]
async fn the_demo_needs_no_file() {
    let mut reader = Reader::of("how-to/console.md", Project::empty().await);
    reader.start().assert_serves_the_console().await;
}

#[tokio::test]
async fn imported_operations_pass_the_check() {
    let description = json!({
        "openapi": "3.0.1",
        "info": {"title": "Twilio"},
        "servers": [{"url": "https://twilio.example"}],
        "paths": {
            "/Messages.json": {
                "get": {"operationId": "ListMessage"},
                "post": {"operationId": "CreateMessage"},
            },
            "/Calls.json": {"post": {"operationId": "CreateCall"}},
        },
    });
    let mut reader = Reader::of("how-to/import.md", Project::empty().await);
    reader.project.write("twilio.json", description.to_string());
    reader.run(&["/Messages.json", "/Calls.json"]).await;
    reader.run(&[]).await;
    let checked = reader.run(&["effect, with approval", "repeatable"]).await;
    assert_eq!(checked.matches(": effect").count(), 1, "{checked}");
}

#[tokio::test]
async fn a_wrapped_server_has_a_link() {
    let mut reader = Reader::of("how-to/mcp.md", with_small_server().await);
    let mut wrap = reader.project.command(&["mcp", "--", "sh", "server.sh"]);
    let _wrapped = Running::new(wrap.stdin(Stdio::piped()));
    let link = reader.run_until_accepted().await;
    assert!(link.starts_with("http://127.0.0.1:"), "{link}");
    assert!(link.contains("/sign-in/link?token="), "{link}");
}

#[tokio::test]
async fn an_outage_is_settled_with_nothing_sent_again() {
    let look_up = r#"
        [tools.refund.recovery.look_up]
        request = { method = "GET", url = "${BANK_URL}/refunds/{{ args.order_id }}" }
        done_when = "status == 200"
        absent_when = "status == 404"
    "#;
    let is_over = Arc::new(AtomicBool::new(false));
    let shows_payment = is_over.clone();
    let (project, bank) = with_bank(&format!("{REFUND}{look_up}"), move |seen| {
        if seen.method == "POST" {
            Answer::DROP
        } else if seen.target == "/refunds/paid" && shows_payment.load(Ordering::SeqCst) {
            Answer::json(200, json!({}))
        } else {
            Answer::json(404, json!({}))
        }
    })
    .await;
    let mut reader = Reader::of("how-to/operations.md", project);
    for order in ["paid", "lost"] {
        let args = json!({"order_id": order, "cents": 5});
        submit(&reader.project, "refund", args).await;
    }
    let listed = reader.run(&["refund-paid", "refund-lost"]).await;
    reader.fill("CODE", listed.split_whitespace().last().unwrap());
    reader.run(&["Recorded for 2 of 2"]).await;

    is_over.store(true, Ordering::SeqCst);
    let _worker = reader.project.serve().await;
    let one_is_left = async || {
        let open = json_of(&reader.project, &["requests"]).await;
        let done = json_of(&reader.project, &["effects", "--state", "done"]).await;
        (open.as_array()?.len() == 1 && done.as_array()?.len() == 1).then_some(())
    };
    eventually("the look-up finds the payment", one_is_left).await;
    reader.fill("2026-03-02", "2020-01-01");
    let preview = ["refund-lost", "These 1 would be sent again", "--confirm"];
    reader.run(&preview).await;
    assert_eq!(bank.seen("POST").len(), 2);
}

#[tokio::test]
async fn an_operator_undoes_a_booking() {
    let tables = config_of("how-to/sequences.md");
    let (project, travel) = with_bank(&tables, |_| Answer::json(200, json!({"id": "b1"}))).await;
    let project = project.variable("TRAVEL_URL", &travel.url);
    let mut reader = Reader::of("how-to/sequences.md", project);
    let args = json!({"trip": "7", "flight": "AZ 611", "hotel": "Roma", "cents": 84_000});
    let trip = submit(&reader.project, "book_trip", args).await;
    approve(&reader.project, &trip).await;
    let hotels = json_of(&reader.project, &["effects", "--kind", "book_hotel"]).await;
    reader.fill("ID", id(&hotels[0]));
    reader.run(&[]).await;
    assert_eq!(travel.seen("DELETE /hotels/b1").len(), 1);
}

#[tokio::test]
async fn the_starter_is_tested_and_replayed() {
    let project = Project::empty().await;
    let model = format!("{}/v1", project.model.url);
    let project = project.variable("OPENAI_BASE_URL", &model);
    let mut reader = Reader::of("how-to/testing.md", project);
    let project = &reader.project;
    assert_eq!(project.run(&["init"]).await.code, 0);
    project.write("cases/charge.yaml", &blocks(reader.page, "yaml")[0]);
    let question = "{name: A refund question, user: Hi, model: [Hi], expect: {said: Hi}}";
    project.write("cases/refund.yaml", question);
    let chat = project.run(&["chat", "Hello"]).await;
    assert_eq!(chat.code, 0, "{chat:?}");
    let threads = json_of(project, &["threads"]).await;

    reader.run(&["2 passed, 0 failed"]).await;
    reader.run(&["1 the same"]).await;

    reader.run(&["1 passed, 0 failed"]).await;
    assert!(reader.project.path("results.xml").exists());
    reader.run(&[" crashes", "2 passed, 0 failed"]).await;
    let calls = reader.project.model.seen("POST").len();
    reader.run(&["1 passed, 0 failed"]).await;
    assert_eq!(reader.project.model.seen("POST").len(), calls + 20);

    // Of these three replays, only the second calls the model.
    reader.run(&["1 thread"]).await;
    reader.run(&["1 the same"]).await;
    reader.run(&["1 the same"]).await;
    assert_eq!(reader.project.model.seen("POST").len(), calls + 21);

    reader.run(&[id(&threads[0])]).await;
    reader.fill("2026-03-01", "2020-01-01");
    reader.fill("2026-04-01", "2200-01-01");
    reader.run(&[id(&threads[0]), "cost"]).await;
}

#[tokio::test]
async fn an_operator_follows_settles_and_exports_refunds() {
    let is_down = Arc::new(AtomicBool::new(false));
    let loses_replies = is_down.clone();
    let (project, bank) = with_bank(REFUND, move |_| {
        if loses_replies.load(Ordering::SeqCst) {
            Answer::DROP
        } else {
            Answer::json(200, json!({}))
        }
    })
    .await;
    let mut reader = Reader::of("reference/operator-commands.md", project);
    reader.start().ends(NOT_OVER, &["waiting"]).await;
    let action = &json_of(&reader.project, &["actions"]).await[0];
    reader.fill("ID", id(action));
    let following = reader.start();
    approve(&reader.project, action).await;
    following.ends(0, &["done"]).await;
    assert_eq!(bank.seen("POST").len(), 1);

    // `retry` and `failed` wait for the attempt's deadline, so these attempts have a short one.
    let project = &reader.project;
    project.configure(&format!("{REFUND}timeout = '1s'"));
    is_down.store(true, Ordering::SeqCst);
    let mut doubts = Vec::new();
    for order in ["1", "2", "3"] {
        doubts.push(submit(project, "refund", json!({"order_id": order, "cents": 5})).await);
    }
    let requests = wait_for_requests(project, doubts.len()).await;
    project.configure(REFUND);
    is_down.store(false, Ordering::SeqCst);

    let listed = reader.run(&[]).await;
    for (action, (state, resends)) in doubts.iter().zip([("done", 0), ("done", 1), ("failed", 0)]) {
        let is_its = |request: &&Value| request["thread_id"] == action["thread_id"];
        let request = id(requests.iter().find(is_its).unwrap());
        assert!(listed.contains(request), "{listed}");
        let sends = bank.seen("POST").len();
        reader.fill("ID", request);
        reader.run_until_accepted().await;
        let action = json_of(&reader.project, &["actions", id(action)]).await;
        assert_eq!(action["state"], state, "{action}");
        assert_eq!(bank.seen("POST").len(), sends + resends);
    }

    reader.fill("2026-03-01", "2020-01-01");
    reader.fill("2026-04-01", "2200-01-01");
    reader.run(&[]).await;
    let export = std::fs::read_to_string(reader.project.path("march.csv")).unwrap();
    assert!(export.contains(FINANCE_1) && export.contains("refund-1043"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_moved_store_still_knows_what_was_paid() {
    let server = std::env::var("ONCEWARD_TEST_POSTGRES").unwrap();
    let postgres = format!("{server}?schema=manual_{}", std::process::id());
    let (project, bank) = with_bank(REFUND, |_| Answer::json(200, json!({}))).await;
    let mut reader = Reader::of("reference/stores.md", project);
    let args = json!({"order_id": "1043", "cents": 5});
    let paid = submit(&reader.project, "refund", args.clone()).await;

    // With no terminal, `--yes` answers the command's question.
    let target = format!("'{postgres}' --yes");
    reader.fill("postgres://onceward@db-1/shop", &target);
    reader.run(&["verified"]).await;
    let project = &reader.project;
    project.configure(&format!("store = '{postgres}'\n{REFUND}"));
    assert_eq!(id(&submit(project, "refund", args).await), id(&paid));
    assert_eq!(bank.seen("POST").len(), 1);
}
