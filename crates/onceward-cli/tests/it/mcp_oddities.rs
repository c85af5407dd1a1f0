//! What MCP allows a server to send, and what servers send all the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::harness::{Answer, Mock, OWNER, Project, Seen, Served, call, eventually};

fn result(request: &Seen, result: Value) -> Answer {
    let id = &request.json()["id"];
    Answer::json(200, json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn text(words: &str) -> Value {
    json!({"content": [{"type": "text", "text": words}]})
}

/// A server whose tool `work` answers as `rest` does. With `is_modern` it has no handshake and no sessions.
async fn server(is_modern: bool, rest: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Mock {
    let sessions = AtomicUsize::new(0);
    Mock::start(move |request| {
        if request.method != "POST" {
            return rest(request);
        }
        let message = request.json();
        match message["method"].as_str().unwrap_or_default() {
            _ if message["id"].is_null() => Answer::with(202, "x: y", ""),
            "server/discover" if is_modern => result(request, json!({"supportedVersions": ["2026-07-28"]})),
            "server/discover" => Answer::with(400, "x: y", "Bad Request: no session"),
            "initialize" => {
                let number = sessions.fetch_add(1, Ordering::SeqCst);
                let opened = json!({"id": message["id"], "jsonrpc": "2.0", "result": {"protocolVersion": "2025-06-18"}});
                Answer::with(200, &format!("mcp-session-id: s{number}"), opened.to_string())
            }
            "tools/list" if message["params"]["cursor"].is_null() => {
                let odd = json!([{"name": "no schema"}, {"inputSchema": 1}, null]);
                result(request, json!({"tools": odd, "nextCursor": "2"}))
            }
            "tools/list" => {
                let how = json!({"type": "string", "x-mcp-header": "How", "required": true});
                let schema = json!({"properties": {"how": how}, "required": null});
                let tool = json!({"name": "work", "description": null, "inputSchema": schema});
                result(request, json!({"tools": [tool], "nextCursor": ""}))
            }
            _ => rest(request),
        }
    })
    .await
}

async fn project(server: &Mock, keys: &str) -> Project {
    let url = &server.url;
    let agent = "[agents.main]\nmodel = 'main'\ntools = ['srv.work']";
    Project::new(&format!(
        "[mcp.srv]\nurl = '{url}/mcp'\n{agent}\n[tools.'srv.work']\n{keys}"
    ))
    .await
}

fn how(request: &Seen) -> String {
    let message = request.json();
    let how = message["params"]["arguments"]["how"].as_str();
    how.unwrap_or_default().to_owned()
}

fn method(request: &Seen) -> Option<String> {
    let message: Value = serde_json::from_str(&request.body).ok()?;
    Some(message["method"].as_str()?.to_owned())
}

fn work(how: &str) -> String {
    call("srv.work", json!({ "how": how }))
}

/// An effect's text reaches the model in quotes, which this takes off.
async fn told(served: &Served, how: &str) -> String {
    let told = served.told("srv.work", json!({ "how": how })).await;
    serde_json::from_str(&told).unwrap_or(told)
}

fn calls(server: &Mock) -> Vec<Seen> {
    let mut posts = server.seen("POST");
    posts.retain(|request| request.json()["method"] == "tools/call");
    posts
}

#[tokio::test]
async fn nothing_that_a_result_says_is_lost() {
    let waiting = AtomicUsize::new(0);
    let stream = |events: String| Answer::with(200, "content-type: text/event-stream", events);
    let server = server(false, move |request| {
        if request.method == "GET" {
            assert_eq!(request.headers["last-event-id"], "7");
            let id = waiting.load(Ordering::SeqCst);
            return stream(format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "result": text("resumed")})));
        }
        if request.method == "DELETE" {
            return Answer::with(405, "x: y", "");
        }
        let id = &request.json()["id"];
        let blocks = match how(request).as_str() {
            "embedded" => json!([{"type": "resource", "resource": {"uri": "a:b", "text": "30 days"}}]),
            "blob" => json!([{"type": "resource", "resource": {"mimeType": "text/csv", "blob": "YSxi"}}]),
            "link" => json!([{"type": "resource_link", "name": "Policy", "uri": "file:///p"}]),
            "novel" => json!([{"type": "hologram"}, {"type": "text", "text": "sent", "annotations": 1}]),
            "beside" => return result(request, json!({"content": text("30 days")["content"], "structuredContent": {"lines": 1}})),
            "repeated" => return result(request, json!({"content": text("7")["content"], "structuredContent": {"result": 7}})),
            "half" => {
                let answer = json!({"jsonrpc": "2.0", "id": id.to_string(), "result": text("sent HALF")});
                let answer = answer.to_string().replace("HALF", r"\ud83d");
                return stream(format!(": hello\r\rodd: field\rdata: no message\r\rdata: [{answer}]"));
            }
            _ => {
                waiting.store(id.as_u64().unwrap() as usize, Ordering::SeqCst);
                return stream("id: 7\nretry: 1\ndata:\n\n".to_owned());
            }
        };
        result(request, json!({ "content": blocks }))
    })
    .await;
    let project = project(&server, "kind = 'effect'").await;
    let served = project.serve().await;
    let expected = [
        ("embedded", "30 days"),
        ("blob", "a,b"),
        ("link", "[link: Policy, file:///p]"),
        ("novel", "[hologram content is left out]\nsent"),
        ("beside", r#"{"lines":1,"text":"30 days"}"#),
        ("repeated", r#"{"result":7}"#),
        ("half", "sent \u{fffd}"),
        ("resumed", "resumed"),
    ];
    for (how, words) in expected {
        assert_eq!(told(&served, how).await, words);
    }
    assert_eq!(calls(&server).len(), expected.len());
    let offered = &project.model.seen("")[0].json()["tools"][0]["function"];
    assert_eq!(offered["parameters"]["required"], json!(["how"]));
}

#[tokio::test]
async fn a_thread_has_one_session_of_its_own_until_the_server_ends_it() {
    let has_expired = AtomicBool::new(false);
    let server = server(false, move |request| {
        if request.method != "POST" {
            return Answer::with(200, "x: y", "");
        }
        if how(request) == "expires" && !has_expired.swap(true, Ordering::SeqCst) {
            return Answer::with(404, "x: y", "Session not found");
        }
        result(request, text(&request.headers["mcp-session-id"]))
    })
    .await;
    let project = project(&server, "kind = 'effect'").await;
    let served = project.serve().await;
    let thread = served.start(&format!("{}\n{}", work("a"), work("b"))).await;
    assert_eq!(
        served.until(&thread, "finished").await["answer"],
        "\"s1\"\n\"s1\""
    );
    assert_eq!(told(&served, "c").await, "s2");

    let path = format!("/threads/{}/inputs", thread["id"].as_str().unwrap());
    let input = json!({"input": work("expires")});
    served
        .call(OWNER, reqwest::Method::POST, &path, Some(input))
        .await;
    assert_eq!(served.until(&thread, "finished").await["answer"], r#""s3""#);
    let intents = served.events(&thread, "effect_intent").await;
    assert_eq!(intents.last().unwrap()["basis"], "not_taken");
    assert_eq!(server.seen("DELETE")[0].headers["mcp-session-id"], "s0");
}

#[tokio::test]
async fn a_status_with_no_answer_means_what_it_does_for_any_api() {
    let is_signed_in = AtomicBool::new(false);
    let server = server(true, move |request| match how(request).parse() {
        Ok(401) if is_signed_in.swap(true, Ordering::SeqCst) => result(request, text("second try")),
        Ok(status) => Answer::with(status, "x: y", "not for you"),
        Err(_) => result(request, text(&request.headers["mcp-param-how"])),
    })
    .await;
    let keys = "kind = 'effect'\ndescription = 'Work.'\nparameters = { type = 'object' }";
    let project = project(&server, keys).await;
    let served = project.serve().await;
    for status in ["400", "403", "404"] {
        let told = told(&served, status).await;
        assert!(
            told.contains(&format!("refused: status {status}: not for you")),
            "{told}"
        );
    }
    assert_eq!(told(&served, "401").await, "second try");
    assert_eq!(told(&served, "plain").await, "plain");
    assert_eq!(told(&served, "Zoë\n").await, "=?base64?Wm/Dqwo=?=");
    let sent = &calls(&server)[0].headers;
    assert_eq!(
        [&sent["mcp-method"], &sent["mcp-name"]],
        ["tools/call", "work"]
    );
}

#[tokio::test]
async fn an_error_status_from_a_tool_that_ran_is_unknown() {
    let server = server(false, |request| {
        if request.method != "POST" {
            return Answer::with(405, "x: y", "");
        }
        let id = &request.json()["id"];
        let error = |id: &Value| json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603}});
        match how(request).as_str() {
            "cut" => Answer::with(400, "content-length: 900", r#"{"jsonrpc": "2.0", "#),
            "event" => Answer::with(400, "x: y", format!("data: {}\n\n", error(id))),
            "result" => Answer::json(
                400,
                json!({"jsonrpc": "2.0", "id": id, "result": {"isError": true}}),
            ),
            "no id" => Answer::json(400, error(&Value::Null)),
            status if status.starts_with('4') => Answer::json(status.parse().unwrap(), error(id)),
            _ => result(request, text("opened")),
        }
    })
    .await;
    let project = project(&server, "kind = 'effect'\ntimeout = '4s'").await;
    let served = project.serve().await;
    let asked_once = async |way: &str| {
        // The first call leaves a session that the server could have forgotten.
        let thread = served.start(&work("first")).await;
        served.until(&thread, "finished").await;
        let path = format!("/threads/{}/inputs", thread["id"].as_str().unwrap());
        let input = json!({"input": work(way)});
        served
            .call(OWNER, reqwest::Method::POST, &path, Some(input))
            .await;
        let asked = served.until(&thread, "waiting").await;
        assert_eq!(asked["requests"][0]["kind"], "reconcile", "{way}");
        let sent = calls(&server).into_iter().filter(|sent| how(sent) == way);
        assert_eq!(sent.count(), 1, "{way}");
    };
    let ways = ["cut", "event", "result", "no id", "401", "403", "429"];
    futures_util::future::join_all(ways.map(asked_once)).await;
}

#[tokio::test]
async fn a_completed_task_whose_result_is_lost_is_not_refused() {
    let server = server(false, |request| match method(request).as_deref() {
        None => Answer::with(405, "x: y", ""),
        Some("tools/call") => result(request, json!({"task": {"taskId": "1"}})),
        Some("tasks/get") => result(request, json!({"status": "completed"})),
        _ => {
            let error = json!({"code": -32602, "message": "Task has expired"});
            Answer::json(
                200,
                json!({"jsonrpc": "2.0", "id": request.json()["id"], "error": error}),
            )
        }
    })
    .await;
    let keys = "kind = 'effect'\ntimeout = '4s'\nrefused_when = 'body.error.code == -32602'";
    let project = project(&server, keys).await;
    let served = project.serve().await;
    let thread = served.start(&work("a")).await;
    let asked = served.until(&thread, "waiting").await;
    assert_eq!(asked["requests"][0]["kind"], "reconcile");
}

#[tokio::test]
async fn a_server_that_turns_start_up_away_is_explained_in_words() {
    for (status, words) in [
        (401, "check its `headers`"),
        (404, "check its URL"),
        (307, "It points to /mcp/"),
    ] {
        let server = Mock::start(move |_| Answer::with(status, "location: /mcp/", "")).await;
        let ran = project(&server, "").await.run(&["check"]).await;
        assert_eq!(ran.code, 3, "{ran:?}");
        assert!(
            ran.stderr.contains(words) && !ran.stderr.contains("::"),
            "{ran:?}"
        );
    }
}

#[tokio::test]
async fn a_task_is_awaited_and_one_that_outlasts_its_attempt_is_looked_up() {
    let is_released = Arc::new(AtomicBool::new(false));
    let has_ended = is_released.clone();
    let server = server(true, move |request| {
        let task = match request.json()["params"]["taskId"].as_str() {
            None => json!({"resultType": "task", "taskId": how(request), "status": "working"}),
            Some("slow") if !has_ended.load(Ordering::SeqCst) => json!({"status": "working"}),
            Some(id) => json!({"status": "completed", "result": text(&format!("did {id}"))}),
        };
        result(request, task)
    })
    .await;
    let keys = r#"
        kind = "effect"
        timeout = "5s"
        refused_when = "not body"
        recovery.look_up.request = { server = "srv", task = "{{ pending.task }}" }
        recovery.look_up.done_when = "status == 200"
    "#;
    let project = project(&server, keys).await;
    let served = project.serve().await;
    assert_eq!(told(&served, "quick").await, "did quick");
    let thread = served.start(&work("slow")).await;
    eventually("it is pending", async || {
        let events = json!(served.events(&thread, "").await).to_string();
        events.contains(r#"{"task":"slow"}"#).then_some(())
    })
    .await;
    is_released.store(true, Ordering::SeqCst);
    assert_eq!(
        served.until(&thread, "finished").await["answer"],
        r#""did slow""#
    );
    assert_eq!(calls(&server).len(), 2);
}

#[tokio::test]
async fn on_stdio_noise_and_half_an_emoji_do_not_hide_an_answer() {
    let script = r#"
        echo 'Listening'
        read -r initialize
        echo '{"id": 1, "level": "info", "result": "started"}'
        echo '{"jsonrpc": "2.0", "id": 1, "result": {"protocolVersion": "2024-11-05"}}'
        read -r initialized
        read -r call
        echo '{"jsonrpc": "2.0", "id": "own", "method": "ping"}'
        read -r pong
        printf '%s\r\n' 'Sending... {"jsonrpc": "2.0", "id": 2, "result": {"content": [{"text": "sent \ud83d"}]}}'
        read -r end
    "#;
    let tables = r#"
        mcp.srv.command = ["/bin/sh", "server.sh"]
        agents.main = { model = "main", tools = ["srv.work"] }
        [tools."srv.work"]
        kind = "effect"
        description = "Work."
        parameters = { type = "object" }
    "#;
    let project = Project::new(tables).await;
    project.write("server.sh", script);
    assert_eq!(told(&project.serve().await, "").await, "sent \u{fffd}");
}
