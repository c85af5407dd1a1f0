//! `POST /mcp`, message by message. The command's tests drive it with real clients.

use onceward::action::Actions;
use onceward::json::Schema;
use onceward::testing::Fault;
use onceward::{Catalog, Store, Tool};
use onceward_server::{Jwt, Limits, Server};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::billing::Billing;
use crate::harness::{
    FINANCE, Harness, NOBODY, OPERATOR, OTHER, OWNER, REPORTER, Reply, STRANGER, auth, client,
    eventually, id, listen,
};

const VERSION: &str = "2026-07-28";
const PING: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;

fn with_body(request: RequestBuilder, body: &str) -> RequestBuilder {
    request
        .header("accept", "application/json, text/event-stream")
        .header("content-type", "application/json")
        .body(body.to_owned())
}

fn post(server: &Harness, token: &str, body: &str) -> RequestBuilder {
    with_body(server.request(token, "POST", "/mcp"), body)
}

/// An MCP client, as far as each of its messages describes it.
struct Agent<'a> {
    server: &'a Harness,
    token: &'a str,
    capabilities: Value,
}

fn agent<'a>(server: &'a Harness, token: &'a str) -> Agent<'a> {
    Agent {
        server,
        token,
        capabilities: json!({}),
    }
}

impl Agent<'_> {
    fn declaring(self, capabilities: Value) -> Self {
        Self {
            capabilities,
            ..self
        }
    }

    fn request(&self, method: &str, mut params: Value) -> RequestBuilder {
        let meta = &mut params["_meta"];
        meta["io.modelcontextprotocol/protocolVersion"] = VERSION.into();
        meta["io.modelcontextprotocol/clientInfo"] = json!({"name": "test", "version": "1"});
        meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = post(self.server, self.token, &message.to_string())
            .header("mcp-protocol-version", VERSION)
            .header("mcp-method", method);
        match params["name"].as_str().or(params["taskId"].as_str()) {
            Some(name) => request.header("mcp-name", name),
            None => request,
        }
    }

    /// The whole JSON-RPC reply.
    async fn send(&self, method: &str, params: Value) -> Value {
        Reply::of(self.request(method, params)).await.json
    }

    async fn result(&self, method: &str, params: Value) -> Value {
        let reply = self.send(method, params).await;
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].clone()
    }

    async fn call(&self, tool: &str, args: Value) -> Value {
        let params = json!({"name": tool, "arguments": args});
        self.result("tools/call", params).await
    }

    /// The action, once it is in this state.
    async fn until(&self, action: &Value, state: &str) -> Value {
        eventually(async || {
            let result = self.call("get_action", json!({"id": id(action)})).await;
            Some(action_of(&result)).filter(|action| action["state"] == state)
        })
        .await
    }

    async fn tool_names(&self) -> Vec<String> {
        let listed = self.result("tools/list", json!({})).await;
        let tools = listed["tools"].as_array().unwrap().iter();
        tools
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// The action of an ordinary result.
#[track_caller]
fn action_of(result: &Value) -> Value {
    assert_eq!(result["isError"], false, "{result}");
    result["structuredContent"].clone()
}

/// The words of a tool's error.
#[track_caller]
fn error_of(result: &Value) -> &str {
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap()
}

fn order(id: &str) -> Value {
    json!({"order_id": id, "amount_cents": 900})
}

async fn listed(server: &Harness, what: &str) -> Vec<Value> {
    let page = server.get(OPERATOR, &format!("/api/v1/{what}")).await;
    page.expect(200)["items"].as_array().unwrap().clone()
}

async fn decide(server: &Harness, action: &Value, approved: bool) {
    let answer = json!({"approved": approved});
    let request = &action["requests"][0];
    server.answer(FINANCE, request, answer).await.expect(200);
}

#[tokio::test]
async fn a_rejection_is_no_error_and_only_what_did_not_happen_is_retried() {
    let server = Harness::new().await;
    let agent = agent(&server, OWNER);
    let result = agent.call("charge_card", order("1")).await;
    let action = action_of(&result);
    assert_eq!(result["content"][0]["text"], action["text"]);
    let brief = result["content"][1]["text"].as_str().unwrap();
    assert!(brief.contains(id(&action)), "{brief}");
    assert!(!result.to_string().contains("staff-only"), "{result}");

    decide(&server, &agent.until(&action, "waiting").await, false).await;
    let repeat = agent.call("charge_card", order("1")).await;
    assert_eq!(action_of(&repeat)["state"], "rejected");

    let own_id = json!({"id": id(&action)});
    let retried = agent.call("retry_action", own_id.clone()).await;
    assert_eq!(action_of(&retried)["over"], false);
    decide(&server, &agent.until(&action, "waiting").await, true).await;
    let refused = agent.call("retry_action", own_id).await;
    assert_eq!(action_of(&refused)["state"], "done");
    let words = refused["content"][0]["text"].as_str().unwrap();
    assert!(words.starts_with("Nothing was started"), "{words}");
    assert_eq!(server.billing.paid(), [900]);
}

#[tokio::test]
async fn doubt_and_a_services_refusal_are_no_errors() {
    let server = Harness::new().await;
    let agent = agent(&server, OWNER);
    server.billing.mails.fail_next(Fault::Decline);
    let declined = agent.call("send_mail", json!({"to": "a"})).await;
    agent.until(&action_of(&declined), "refused").await;

    server.billing.mails.fail_next(Fault::LoseReply);
    let lost = action_of(&agent.call("send_mail", json!({"to": "b"})).await);
    agent.until(&lost, "in_doubt").await;
    let retried = agent.call("retry_action", json!({"id": id(&lost)})).await;
    assert_eq!(action_of(&retried)["state"], "in_doubt");
    assert_eq!(server.billing.mails.requests(), 2);
}

#[tokio::test]
async fn a_scope_a_note_and_metadata_travel_beside_the_arguments() {
    let server = Harness::new().await;
    let agent = agent(&server, OWNER);
    let args = json!({"scope": "the tool's own", "note": "the tool's own"});
    let mail = async |meta: Value, header: &str| {
        let params = json!({"name": "send_mail", "arguments": args, "_meta": meta});
        let request = agent.request("tools/call", params);
        let reply = Reply::of(request.header("onceward-scope", header)).await;
        reply.expect(200)["result"].clone()
    };
    let meta = json!({
        "onceward/scope": "ticket-7",
        "onceward/note": "They asked twice",
        "onceward/metadata": {"return_id": "R-1"},
    });
    let first = action_of(&mail(meta, "ticket-8").await);
    assert_eq!(first["args"], args);
    assert_eq!(first["scope"], "ticket-7");
    assert_eq!(first["note"], "They asked twice");
    assert_eq!(first["metadata"], json!({"return_id": "R-1"}));
    let same = action_of(&mail(json!({}), "ticket-7").await);
    let other = action_of(&mail(json!({}), "ticket-8").await);
    assert_eq!(id(&same), id(&first));
    assert_ne!(id(&other), id(&first));

    for (meta, fault) in [
        (json!({"onceward/scope": 7}), "must be a string"),
        (json!({"onceward/scop": "7"}), "unknown key"),
        (json!({"onceward/scope": ""}), "scope"),
        (json!({"onceward/metadata": []}), "metadata"),
    ] {
        let result = mail(meta, "ticket-9").await;
        assert!(error_of(&result).contains(fault), "{result}");
    }
    assert_eq!(listed(&server, "threads").await.len(), 2);
}

#[tokio::test]
async fn a_bad_call_names_its_fault_and_records_nothing() {
    let server = Harness::with(|server| server.limits(Limits::new().body_bytes(1000))).await;
    let agent = agent(&server, OWNER);
    let args = json!({"order_id": "1", "amount_cents": "many"});
    let result = agent.call("charge_card", args).await;
    assert!(error_of(&result).contains("amount_cents"), "{result}");
    let result = agent.call("get_action", json!({"id": 7})).await;
    assert!(error_of(&result).contains("`id`"), "{result}");
    let reply = agent.send("tools/call", json!({"name": "charge"})).await;
    assert_eq!(reply["error"]["code"], -32602, "{reply}");

    let mail = |args: &str| {
        let params = format!(r#"{{"name": "send_mail", "arguments": {args}}}"#);
        format!(r#"{{"jsonrpc": "2.0", "id": 5, "method": "tools/call", "params": {params}}}"#)
    };
    for args in [
        r#"{"cents": 1, "cents": 900}"#,
        r#"{"account": 123456789012345678901234567890}"#,
    ] {
        let reply = Reply::of(post(&server, OWNER, &mail(args)))
            .await
            .expect(200);
        assert_eq!(reply["id"], 5);
        assert_eq!(reply["error"]["code"], -32600, "{reply}");
    }
    for body in ["{", "", &format!("[{}]", mail("{}"))] {
        Reply::of(post(&server, OWNER, body)).await.expect(400);
    }
    let large = mail(&json!({"text": "a".repeat(1000)}).to_string());
    let reply = Reply::of(post(&server, OWNER, &large)).await;
    reply.problem(413, "body_too_large");
    assert_eq!(listed(&server, "threads").await, [] as [Value; 0]);
}

#[tokio::test]
async fn tokens_tenants_roles_and_limits_are_the_apis() {
    let server = Harness::with(|server| server.limits(Limits::new().turns_per_user(1))).await;
    for token in [NOBODY, "wrong"] {
        let reply = Reply::of(post(&server, token, PING)).await;
        assert_eq!(reply.headers["www-authenticate"], "Bearer");
        reply.problem(401, "unauthenticated");
    }
    server.get(OWNER, "/mcp").await.expect(405);

    let owner = agent(&server, OWNER);
    let action = action_of(&owner.call("charge_card", order("1")).await);
    for token in [OTHER, STRANGER] {
        for tool in ["get_action", "retry_action"] {
            let args = json!({"id": id(&action)});
            let result = agent(&server, token).call(tool, args).await;
            assert!(error_of(&result).contains("no such"), "{result}");
        }
    }
    let result = owner.call("charge_card", order("2")).await;
    assert!(error_of(&result).contains("under way"), "{result}");

    let reporter = agent(&server, REPORTER);
    assert!(reporter.tool_names().await.is_empty());
    let result = reporter.call("send_mail", json!({})).await;
    assert!(error_of(&result).contains("reporter"), "{result}");

    let server = Harness::with(|server| server.limits(Limits::new().calls_per_minute(1))).await;
    let mut statuses = Vec::new();
    for _ in 0..3 {
        statuses.push(Reply::of(post(&server, OWNER, PING)).await.status);
    }
    assert!(
        statuses[0] == 200 && statuses.contains(&429),
        "{statuses:?}"
    );
}

#[tokio::test]
async fn another_sites_name_or_page_is_refused_even_with_a_token() {
    let server = Harness::with(|server| {
        server
            .public_url("https://agents.example")
            .cors(["https://shop.example"])
    })
    .await;
    let local = server.url.trim_start_matches("http://");
    for (host, origin, status) in [
        (local, None, 200),
        (local, Some(&*server.url), 200),
        (local, Some("https://shop.example"), 200),
        ("agents.example", Some("https://agents.example"), 200),
        (local, Some("https://other.example"), 403),
        (local, Some("http://127.0.0.1:1"), 403),
        (local, Some("null"), 403),
        ("other.example", None, 403),
        ("other.example", Some("http://other.example"), 403),
    ] {
        let mut request = post(&server, OWNER, PING).header("host", host);
        if let Some(origin) = origin {
            request = request.header("origin", origin);
        }
        let reply = Reply::of(request).await;
        assert_eq!(reply.status, status, "{host} {origin:?}: {}", reply.text);
    }
}

#[tokio::test]
async fn a_client_with_no_token_is_pointed_to_the_issuer() {
    let secret = "0123456789abcdef0123456789abcdef";
    let auth = auth()
        .jwt(Jwt::secret("https://id.example", "onceward", secret))
        .jwt(Jwt::secret("shop-backend", "onceward", secret));
    let server = Server::new(Billing::new().catalog(Store::memory())).auth(auth);
    let app = axum::Router::new().nest("/agents", server.router().unwrap());
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());

    let resource = format!("{url}/agents/mcp");
    let reply = Reply::of(with_body(client().post(&resource), PING)).await;
    let challenge = reply.headers["www-authenticate"].to_str().unwrap();
    let pointer = challenge.strip_prefix("Bearer resource_metadata=").unwrap();
    let metadata = Reply::of(client().get(pointer.trim_matches('"'))).await;
    let metadata = metadata.expect(200);
    assert_eq!(metadata["resource"], resource);
    let issuers = json!(["https://id.example"]);
    assert_eq!(metadata["authorization_servers"], issuers);
}

#[tokio::test]
async fn a_task_outlives_its_node_and_takes_no_answer() {
    let tasks = json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let first = Harness::new().await;
    let client = agent(&first, OWNER).declaring(tasks.clone());
    let (tip, charge) = tokio::join!(
        client.call("tip", order("1")),
        client.call("charge_card", order("2"))
    );
    assert_eq!(tip["resultType"], "task", "{tip}");

    let server = first.restart().await;
    let client = agent(&server, OWNER).declaring(tasks.clone());
    let task = json!({"taskId": tip["taskId"]});
    let action = client.until(&json!({"id": tip["taskId"]}), "waiting").await;
    let request = &action["requests"][0];
    let mut forged = task.clone();
    forged["inputResponses"] =
        json!({id(request): {"action": "accept", "content": {"approved": true}}});
    client.result("tasks/update", forged).await;
    let now = client.result("tasks/get", task.clone()).await;
    assert_eq!(now["status"], "working", "{now}");
    let stranger = agent(&server, STRANGER).declaring(tasks);
    for method in ["tasks/get", "tasks/cancel"] {
        let reply = stranger.send(method, task.clone()).await;
        assert_eq!(reply["error"]["code"], -32602, "{reply}");
    }
    assert!(server.billing.paid().is_empty());

    let approval = json!({"approved": true});
    server.answer(OWNER, request, approval).await.expect(200);
    let now = client.result("tasks/get", task).await;
    assert_eq!(now["status"], "completed", "{now}");
    assert_eq!(action_of(&now["result"])["state"], "done");

    let task = json!({"taskId": charge["taskId"]});
    client.result("tasks/cancel", task.clone()).await;
    eventually(async || {
        let now = client.result("tasks/get", task.clone()).await;
        (now["status"] == "cancelled").then_some(())
    })
    .await;
    assert_eq!(server.billing.paid(), [900]);
}

#[tokio::test]
async fn only_a_client_that_shows_links_gets_one_and_its_answer_decides_nothing() {
    let server = Harness::new().await;
    let links = agent(&server, OWNER).declaring(json!({"elicitation": {"url": {}}}));
    let forms = agent(&server, OWNER).declaring(json!({"elicitation": {"form": {}}}));
    let (asked, plain) = tokio::join!(links.call("tip", order("1")), forms.call("tip", order("2")));
    assert_eq!(action_of(&plain)["over"], false);
    assert_eq!(asked["resultType"], "input_required", "{asked}");

    let again = json!({
        "name": "tip",
        "arguments": order("1"),
        "requestState": asked["requestState"],
        "inputResponses": {"page": {"action": "accept", "content": {"approved": true}}},
    });
    let action = action_of(&links.result("tools/call", again).await);
    assert_eq!(action["state"], "waiting");
    let link = &asked["inputRequests"]["page"]["params"];
    assert_eq!(link["mode"], "url");
    assert_eq!(link["url"], action["url"]);
    assert!(server.billing.paid().is_empty());
}

#[tokio::test]
async fn a_catalogs_own_names_and_an_applications_own_paths_stay_theirs() {
    let schema = Schema::new(json!({})).unwrap();
    let own = Tool::repeatable("get_action", "Read a rule.", schema, async |_| Ok("a rule"));
    let catalog = Catalog::new(Store::memory()).actions(Actions::new().tool(own));
    let server = Harness::serve(catalog.unwrap(), Billing::new(), |server| server).await;
    let agent = agent(&server, OWNER);
    let names = ["get_action", "onceward_get_action", "retry_action"];
    assert_eq!(agent.tool_names().await, names);
    let action = action_of(&agent.call("get_action", json!({})).await);
    assert_eq!(action["tool"], "get_action");

    let no_actions = Server::new(Catalog::new(Store::memory())).auth(auth());
    let app = axum::Router::new().route("/mcp", axum::routing::post(async || "the application's"));
    let (listener, url) = listen().await;
    let app = app.merge(no_actions.router().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    let reply = Reply::of(client().post(format!("{url}/mcp"))).await;
    assert_eq!(reply.text, "the application's");
}
