//! Several agents, memory and typed answers in the config file.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;
use crate::manual::blocks;

async fn say(served: &Served, thread: &Value, input: &str) -> Value {
    let path = format!(
        "/threads/{}/inputs?wait=60s",
        thread["id"].as_str().unwrap()
    );
    served
        .call(OWNER, Method::POST, &path, Some(json!({"input": input})))
        .await
}

fn last_system(project: &Project) -> String {
    let request = project.model.seen("POST").pop().unwrap().json();
    request["messages"][0]["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn a_key_that_reads_the_thread_id_holds_across_sub_agents() {
    let tables = charging("[agents.front]\nmodel = 'main'\nagents = ['main']")
        .replace("charge-{{ args.order }}", "{{ thread_id }}");
    let (project, bank) = with_bank(&tables, |_| Answer::json(200, json!({}))).await;
    let served = project.serve().await;
    let once = call("main", json!({"input": charge("1043")}));
    let body = json!({"agent": "front", "input": format!("{once}\n{once}")});
    let thread = served
        .call(OWNER, Method::POST, "/threads", Some(body))
        .await;
    let thread = served.until(&thread, "finished").await;
    assert_eq!(
        (
            thread["children"].as_array().unwrap().len(),
            bank.seen("POST").len()
        ),
        (2, 1)
    );
}

#[tokio::test]
async fn after_a_handoff_a_background_charge_outlives_a_kill_while_the_chat_goes_on() {
    let more = "background = true\napproval = { role = 'finance' }\n[agents.front]\nmodel = 'main'\nhandoffs = ['main']";
    let (project, bank) = with_bank(&charging(more), |_| {
        Answer::json(200, json!({"id": "ch_1"}))
    })
    .await;
    let served = project.serve().await;
    let body = json!({"agent": "front", "input": call("transfer_to_main", json!({}))});
    let thread = served
        .call(OWNER, Method::POST, "/threads?wait=60s", Some(body))
        .await;
    assert_eq!(thread["agent"], "main");
    let action = say(&served, &thread, &charge("1043")).await["children"][0].take();
    assert_eq!(
        say(&served, &thread, "Hello").await["answer"],
        "You said: Hello"
    );
    let waiting = served.until(&action, "waiting").await;
    served.kill().await;

    let served = project.serve().await;
    served.approve(FINANCE_1, &waiting).await;
    let told = async || {
        let answer = served.until(&thread, "finished").await["answer"].to_string();
        answer.contains("ch_1").then_some(())
    };
    eventually("the outcome is told", told).await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
#[ignore = "needs Node.js and the npm packages: run scripts/test"]
async fn the_memory_recipe_keeps_each_users_notes_apart_on_the_real_server() {
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this through scripts/node-tools");
    let recipe = blocks("how-to/memory.md", "toml").concat();
    let recipe =
        recipe[recipe.find("[mcp.memory]").unwrap()..].replace("agents.assistant", "agents.main");
    let script = format!("{modules}/@modelcontextprotocol/server-memory/dist/index.js");
    let installed = recipe.replace(
        r#""npx", "-y", "@modelcontextprotocol/server-memory""#,
        &format!(r#""node", {script:?}"#),
    );
    assert_ne!(installed, recipe);
    let project = Project::new(&installed).await;
    let file = project.path("memory.jsonl");
    let project = project.variable("MEMORY_FILE", file.to_str().unwrap());
    let served = project.serve().await;
    served
        .told(
            "memory.add_observations",
            json!({"note": "Prefers {{ tea }}"}),
        )
        .await;

    served.start("Hello").await;
    let system = last_system(&project);
    assert!(
        system.contains("- Prefers {{ tea }}") && system.contains("Today is 2"),
        "{system}"
    );
    let body = json!({"input": "Hello"});
    served
        .call(FINANCE_1, Method::POST, "/threads?wait=60s", Some(body))
        .await;
    assert!(!last_system(&project).contains("tea"));
}

#[tokio::test]
async fn facts_read_the_input_and_are_fetched_once_a_turn_and_without_their_secret() {
    let more = r#"
        [agents.main.facts.hints]
        request = { method = "GET", url = "${BANK_URL}/hints?q={{ input }}", headers = { Authorization = "${BANK_KEY}" } }
    "#;
    let (project, bank) = with_bank(&charging(more), |_| {
        Answer::json(200, json!({"echo": BANK_KEY, "hint": "be kind"}))
    })
    .await;
    let served = project.serve().await;
    served.told("charge", order_of("1043")).await;
    let system = last_system(&project);
    assert!(
        system.contains("be kind") && !system.contains(BANK_KEY),
        "{system}"
    );
    assert_eq!(bank.seen("GET /hints?q=call%20charge").len(), 1);
}

#[tokio::test]
async fn an_agent_has_a_typed_input_and_output() {
    let tables = r#"
        [agents.main]
        model = "main"
        input = { type = "object", properties = { order = { type = "string" } }, required = ["order"] }
        output = { type = "object", required = ["verdict"] }
        output_retries = 0
    "#;
    let model = Mock::start(|request| {
        let knows = request.json()["messages"].to_string().contains("1043");
        let content = if knows { r#"{"verdict": "refund"}"# } else { "{}" };
        let chunk = json!({"choices": [{"index": 0, "delta": {"content": content}, "finish_reason": "stop"}]});
        Answer::with(200, "content-type: text/event-stream", format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    })
    .await;
    let project = Project::new(tables).await.variable("MODEL_URL", &model.url);
    let served = project.serve().await;
    let start = |order| {
        served.call(
            OWNER,
            Method::POST,
            "/threads?wait=60s",
            Some(json!({"input": {"order": order}})),
        )
    };
    assert_eq!(start("1043").await["output"], json!({"verdict": "refund"}));
    assert_eq!(
        (&start("7").await["state"], model.seen("POST").len()),
        (&json!("failed"), 2)
    );
    assert_ne!(project.run(&["chat", "just words"]).await.code, 0);
}

#[tokio::test]
async fn a_long_history_is_summarised() {
    let project =
        Project::new("[agents.main]\nmodel = 'main'\nsummarize = { threshold_tokens = 200 }").await;
    let served = project.serve().await;
    let thread = served.start(&"word ".repeat(200)).await;
    say(&served, &thread, "More").await;
    assert_eq!(served.events(&thread, "summary").await.len(), 1);
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line() {
    let agent = |line: &str| format!("[agents.other]\nmodel = 'main'\n{line}");
    for (more, fault) in [
        (agent("agents = ['mian']"), "there is no agent `mian`"),
        (agent("handoffs = ['main', 'main']"), "twice"),
        (agent("on_busy = 'wait'"), "queue"),
        (agent("output_retries = 1"), "needs an `output`"),
        (agent("output = { type = 'thing' }"), "not a JSON Schema"),
        (
            agent("summarize = { threshold_tokens = 5, keep_tokens = 5 }"),
            "less than",
        ),
        (agent("system = '{{ facts.notes }}'"), "facts"),
        ("rate = 10".to_owned(), "calls = 10"),
        ("rate = { calls = 1, per = '2d' }".to_owned(), "at most 1d"),
        ("concurrency = 0".to_owned(), "above 0"),
    ] {
        let tables = charging(&more);
        let (project, _bank) = with_bank(&tables, |_| Answer::DROP).await;
        let ran = project.run(&["check", "--offline"]).await;
        let place = format!("onceward.toml:{}", tables.lines().count());
        assert!(
            ran.stderr.contains(fault) && ran.stderr.contains(&place),
            "{more}: {ran:?}"
        );
    }
    let circle =
        "[agents.a]\nmodel = 'main'\nagents = ['b']\n[agents.b]\nmodel = 'main'\nagents = ['a']";
    let ran = Project::new(circle)
        .await
        .run(&["check", "--offline"])
        .await;
    assert!(ran.stderr.contains("a → b → a"), "{ran:?}");
}
