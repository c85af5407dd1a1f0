//! Against other projects' code: a TLS server, JWT and OTLP decoders, and MCP servers from npm.

use serde_json::{Value, json};

use super::{SERVERS, agent_with, check, ok};
use crate::harness::{Mock, Project};

#[tokio::test]
#[ignore = "needs Python packages"]
async fn a_service_account_reaches_vertex_over_https_and_only_with_a_trusted_certificate() {
    let project = Project::empty().await;
    let (_server, url) = project
        .python_service(&format!("{SERVERS}/tls_vertex.py"), "")
        .await;
    project.configure(&agent_with(&format!(
        "host = 'vertex'\nname = 'gemini'\nproject = 'p'\nbase_url = '{url}'"
    )));
    let project = project.variable("GOOGLE_APPLICATION_CREDENTIALS", "account.json");
    let checked = check(&project).await;
    assert!(
        checked.stderr.contains("invalid peer certificate"),
        "{checked:?}"
    );

    let project = project.variable("SSL_CERT_FILE", "cert.pem");
    let thread = project.serve().await.start("Hi").await;
    assert_eq!(thread["answer"], "Hello over TLS.", "{thread}");
}

#[cfg(feature = "otlp")]
#[tokio::test]
#[ignore = "needs Python packages"]
async fn spans_arrive_by_otlp_with_their_provider_counts_and_status() {
    let vendor = Mock::start(|request| match request.repeats {
        0 => ok(),
        _ => crate::harness::Answer::json(404, json!({"error": "private words"})),
    })
    .await;
    let keys = format!(
        "host = 'ollama'\nname = 'qwen3'\nbase_url = '{}'",
        vendor.url
    );
    let project = Project::new(&agent_with(&keys)).await;
    let (_receiver, url) = project
        .python_service(&format!("{SERVERS}/otlp_receiver.py"), "spans.jsonl")
        .await;
    let project = project.variable("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
    let served = project.serve().await;
    for _ in 0..2 {
        served.start("private words").await;
    }
    served.signal("TERM").await;
    served.exit().await;

    let text = std::fs::read_to_string(project.path("spans.jsonl")).unwrap();
    assert!(!text.contains("private"), "{text}");
    let spans = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
    let named = |name: &str| Vec::from_iter(spans.iter().filter(|span| span["name"] == name));
    let [answered, failed] = named("chat qwen3")[..] else {
        panic!("{text}");
    };
    assert_eq!(answered["gen_ai.usage.input_tokens"], json!([30]));
    assert_eq!(
        answered["gen_ai.usage.cache_read.input_tokens"],
        json!([20])
    );
    for (span, status) in [
        (answered, "STATUS_CODE_UNSET"),
        (failed, "STATUS_CODE_ERROR"),
    ] {
        assert_eq!(span["gen_ai.provider.name"], json!(["ollama"]));
        assert_eq!(span["status"], status);
    }
    let turns = named("invoke_agent main");
    assert!(
        turns
            .iter()
            .any(|turn| turn["status"] == "STATUS_CODE_ERROR"),
        "{text}"
    );
}

/// Each server's name in the config, and its script.
const MCP_SERVERS: [(&str, &str); 3] = [
    (
        "memory",
        "@modelcontextprotocol/server-memory/dist/index.js",
    ),
    (
        "files",
        "@modelcontextprotocol/server-filesystem/dist/index.js",
    ),
    ("notion", "@notionhq/notion-mcp-server/bin/cli.mjs"),
];
const APIS: [&str; 4] = ["openai-chat", "openai-responses", "anthropic", "gemini"];

#[tokio::test]
#[ignore = "needs npm and Python packages"]
async fn the_tools_of_three_real_mcp_servers_are_offered_in_each_vendors_form() {
    let modules =
        std::env::var("ONCEWARD_TEST_NODE_MODULES").expect("run this test with scripts/test");
    let vendor = Mock::start(|_| ok()).await;
    let project = Project::empty()
        .await
        .variable("PATH", &std::env::var("PATH").unwrap());
    let mut config = "store = 'memory:'\n".to_owned();
    let mut tools = Vec::new();
    for (server, script) in MCP_SERVERS {
        let script = format!("{modules}/{script}");
        let names = tool_names(&project, &script).await;
        assert!(names.len() >= 9, "{server}: {names:?}");
        tools.extend(names.iter().map(|name| format!("{server}.{name}")));
        let command = json!(["node", script, "."]);
        config += &format!(
            "[mcp.{server}]\ncommand = {command}\nenv.BASE_URL = '{}'\n",
            vendor.url
        );
    }
    config += &format!(
        "[agents.main]\nmodels = {}\ntools = {}\n",
        json!(APIS),
        json!(tools)
    );
    for api in APIS {
        config += &format!(
            "[models.{api}]\napi = '{api}'\nname = 'm'\nbase_url = '{}/{api}'\n",
            vendor.url
        );
    }
    project.configure(&config);
    let checked = check(&project).await;
    assert_eq!(checked.code, 0, "{checked:?}");

    for api in APIS {
        let mut body = vendor.seen(&format!("POST /{api}/"))[0].json();
        let offered = match api {
            "gemini" => body["tools"][0]["functionDeclarations"].take(),
            _ => body["tools"].take(),
        };
        let offered = offered.as_array().unwrap();
        assert_eq!(offered.len(), tools.len(), "{api}");
        for tool in offered {
            assert_taken_by(api, tool.get("function").unwrap_or(tool));
        }
    }
}

/// Asks a server by the MCP SDK's own client.
async fn tool_names(project: &Project, script: &str) -> Vec<String> {
    let lister = format!("{SERVERS}/list_tools.py");
    let (_lister, line) = project.python_service(&lister, script).await;
    serde_json::from_str(&line).unwrap()
}

/// The rules that the vendors document, or name in their errors.
fn assert_taken_by(api: &str, tool: &Value) {
    let is_name = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        (1..=64).contains(&name.len()) && name.chars().all(is_allowed)
    };
    assert!(is_name(tool["name"].as_str().unwrap()), "{tool}");
    let keys = ["parameters", "input_schema", "parametersJsonSchema"];
    let schema = keys.iter().find_map(|key| tool.get(key)).unwrap();
    assert_eq!(schema["type"], "object", "{tool}");
    for key in ["anyOf", "oneOf", "allOf", "not", "enum"] {
        assert!(schema.get(key).is_none(), "{tool}");
    }
    let mut arguments = schema["properties"].as_object().unwrap().keys();
    assert!(
        api != "anthropic" || arguments.all(|name| is_name(&name.replace('.', "_"))),
        "{tool}"
    );
    // With no `$schema`, this checks it against draft 2020-12.
    onceward::json::Schema::new(schema.clone()).unwrap();
    let mut refused = vec!["$ref", "$defs", "$schema"];
    if api == "gemini" {
        refused.extend([
            "const",
            "oneOf",
            "allOf",
            "exclusiveMinimum",
            "propertyNames",
        ]);
    }
    let mut parts = vec![schema];
    while let Some(part) = parts.pop() {
        assert!(
            refused.iter().all(|key| part.get(key).is_none()),
            "{api}: {part}"
        );
        assert!(
            part["type"] != "array" || part["items"].is_object(),
            "{api}: {part}"
        );
        parts.extend(
            part.as_object()
                .into_iter()
                .flat_map(|fields| fields.values()),
        );
        parts.extend(part.as_array().into_iter().flatten());
    }
}
