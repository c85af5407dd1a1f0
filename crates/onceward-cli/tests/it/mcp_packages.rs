//! MCP servers from npm, as people run them.

use serde_json::json;

use crate::harness::{Project, Served};

async fn serve(package: &str, argument: &str, tools: &[&str]) -> (Project, Served) {
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this through scripts/node-tools");
    let script = format!("{modules}/@modelcontextprotocol/{package}/dist/index.js");
    let names: Vec<String> = tools.iter().map(|tool| format!("srv.{tool}")).collect();
    let mut tables = format!(
        "[mcp.srv]\ncommand = {}\n[agents.main]\nmodel = 'main'\ntools = {}\n",
        json!(["node", script, argument]),
        json!(names)
    );
    for name in names {
        tables += &format!("[tools.'{name}']\nkind = 'effect'\ntimeout = '2m'\n");
    }
    let project = Project::new(&tables)
        .await
        .variable("PATH", &std::env::var("PATH").unwrap());
    let served = project.serve().await;
    (project, served)
}

#[tokio::test]
#[ignore = "needs Node.js: run scripts/test"]
async fn the_reference_servers_results_and_tasks_reach_the_model() {
    let cases = [
        ("get-sum", json!({"a": 2, "b": 3}), "5"),
        (
            "get-tiny-image",
            json!({}),
            "[image/png content is left out]",
        ),
        (
            "get-resource-reference",
            json!({}),
            "This is a plaintext resource",
        ),
        ("get-resource-links", json!({}), "[link: "),
        (
            "simulate-research-query",
            json!({"topic": "refunds"}),
            "Research Report: refunds",
        ),
    ];
    let tools: Vec<&str> = cases.iter().map(|(tool, ..)| *tool).collect();
    let (_project, served) = serve("server-everything", "stdio", &tools).await;
    for (tool, arguments, words) in cases {
        let told = served.told(&format!("srv.{tool}"), arguments).await;
        assert!(told.contains(words), "{tool}: {told}");
    }
}
