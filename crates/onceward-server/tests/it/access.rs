//! Every route, as every kind of caller.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use onceward::Store;
use onceward_server::Server;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::actions::charge;
use crate::billing::Billing;
use crate::harness::*;

const CALLERS: [&str; 9] = [
    NOBODY, OWNER, OTHER, FINANCE, LEGAL, OPERATOR, REPORTER, MONITOR, STRANGER,
];

/// It succeeds, and the reply shows nothing of the owner's thread, which stays as it was.
const NIL: u16 = 0;
const ANY: [u16; 9] = [401, NIL, NIL, NIL, NIL, NIL, NIL, NIL, NIL];
const READ: [u16; 9] = [401, 200, 404, 200, 404, 200, 404, 404, 404];
const MANAGE: [u16; 9] = [401, 200, 404, 403, 404, 200, 404, 404, 404];
const OPERATE: [u16; 9] = [401, 404, 404, 404, 404, NIL, 404, 404, NIL];
const START: [u16; 9] = [401, NIL, NIL, NIL, NIL, NIL, 403, 403, NIL];
/// To a protocol, a hidden thread is like a missing one: there is nothing to resume.
const RESUME: [u16; 9] = [401, 403, 409, 200, 409, 403, 409, 409, 409];
const REWRITE: [u16; 9] = [401, 405, 405, 405, 405, 405, 405, 405, 405];

#[rustfmt::skip]
const TABLE: &[(&str, [u16; 9])] = &[
    //                                      nobody owner other finance legal operator reporter monitor stranger
    ("GET /health",                         [NIL; 9]),
    ("GET /ready",                          [NIL; 9]),
    ("GET /metrics",                        [401, 404, 404, 404, 404, NIL, 404, NIL, NIL]),
    ("GET /api/v1/openapi.json",            ANY),
    ("GET /api/v1/agents",                  ANY),
    ("GET /api/v1/me",                      ANY),
    ("GET /api/v1/overview",                OPERATE),
    ("GET /api/v1/hold",                    OPERATE),
    ("PUT /api/v1/hold",                    OPERATE),
    ("DELETE /api/v1/hold",                 OPERATE),
    ("GET /api/v1/budgets",                 OPERATE),
    ("GET /api/v1/alarms",                  OPERATE),
    ("POST /api/v1/threads",                START),
    ("GET /api/v1/threads",                 [401, 200, NIL, NIL, NIL, 200, NIL, NIL, NIL]),
    ("GET /api/v1/threads/{id}",            READ),
    ("GET /api/v1/threads/{id}/events",     READ),
    ("POST /api/v1/threads/{id}/inputs",    [401, 200, 404, 403, 404, 403, 404, 404, 404]),
    ("POST /api/v1/threads/{id}/resume",    MANAGE),
    ("POST /api/v1/threads/{id}/cancel",    MANAGE),
    ("DELETE /api/v1/threads/{id}",         [401, 204, 404, 403, 404, 204, 404, 404, 404]),
    ("DELETE /api/v1/users/{user}",         [401, 204, 404, 404, 404, 204, 404, 404, NIL]),
    ("GET /api/v1/requests",                [401, 200, NIL, 200, NIL, 200, NIL, NIL, NIL]),
    ("GET /api/v1/requests/{id}",           READ),
    ("POST /api/v1/requests/{id}/answer",   [401, 403, 404, 200, 404, 403, 404, 404, 404]),
    ("POST /api/v1/requests/answers",       OPERATE),
    ("POST /api/v1/effects/look-ups",       OPERATE),
    ("GET /api/v1/effects",                 [401, 404, 404, 404, 404, 200, 200, 404, NIL]),
    ("GET /api/v1/effects/{id}",            [401, 200, 404, 200, 404, 200, 200, 404, 404]),
    ("POST /api/v1/effects/{id}/report",    [401, 403, 404, 403, 404, 200, 200, 404, 404]),
    ("POST /api/v1/effects/{id}/release",   [401, 403, 404, 403, 404, 200, 403, 404, 404]),
    ("POST /api/v1/effects/{id}/undo",      [401, 403, 404, 403, 404, 409, 403, 404, 404]),
    ("POST /api/v1/effects/{id}/acknowledge", [401, 403, 404, 403, 404, 200, 403, 404, 404]),
    ("GET /api/v1/tools",                   ANY),
    ("POST /api/v1/actions",                START),
    ("POST /api/v1/actions/propose",        START),
    ("GET /api/v1/actions/{id}",            READ),
    ("POST /api/v1/actions/{id}/cancel",    MANAGE),
    ("POST /api/v1/actions/{id}/retry",     [401, 409, 404, 403, 404, 403, 404, 404, 404]),
    ("POST /mcp",                           ANY),
    ("GET /ping",                           [NIL; 9]),
    ("POST /v1/graph/invoke",               RESUME),
    ("POST /v1/graph/stream",               RESUME),
    ("POST /v1/graph/stop",                 MANAGE),
    ("POST /v1/graph/fix",                  REWRITE),
    ("GET /v1/threads",                     [401, 200, NIL, NIL, NIL, NIL, NIL, NIL, NIL]),
    ("GET /v1/threads/{id}",                READ),
    ("DELETE /v1/threads/{id}",             MANAGE),
    ("GET /v1/threads/{id}/state",          READ),
    ("PUT /v1/threads/{id}/state",          REWRITE),
    ("DELETE /v1/threads/{id}/state",       REWRITE),
    ("GET /v1/threads/{id}/messages",       READ),
    ("POST /v1/threads/{id}/messages",      REWRITE),
    ("GET /v1/threads/{id}/messages/{message_id}",    READ),
    ("DELETE /v1/threads/{id}/messages/{message_id}", REWRITE),
    ("POST /ag-ui/{agent}",                 [401, 403, 409, 200, 409, 403, 404, 404, 409]),
];

/// Here 401 is a redirect to the sign-in, and any other redirect is 200.
#[rustfmt::skip]
const CONSOLE: &[(&str, [u16; 9])] = &[
    ("GET /assets/onceward.css",            [NIL; 9]),
    ("GET /assets/onceward.js",             [NIL; 9]),
    ("GET /assets/onceward.svg",            [NIL; 9]),
    ("GET /sign-in",                        [NIL; 9]),
    ("POST /sign-in",                       [401; 9]),
    ("POST /sign-out",                      [401; 9]),
    ("GET /",                               [401, 200, NIL, 200, NIL, 200, NIL, NIL, NIL]),
    ("GET /requests/{id}",                  READ),
    ("POST /requests/{id}/answer",          [401, 403, 404, 200, 404, 403, 404, 404, 404]),
    ("GET /mail/{id}/{secret}",             [410; 9]),
    ("POST /mail/{id}/{secret}",            [410; 9]),
    ("GET /doubt",                          OPERATE),
    ("GET /doubt/all",                      [401, 404, 404, 404, 404, NIL, 404, 404, NIL]),
    ("POST /doubt/look-up",                 [401, 404, 404, 404, 404, 422, 404, 404, 422]),
    ("POST /doubt/settle",                  [401, 404, 404, 404, 404, 422, 404, 404, 422]),
    ("GET /overview",                       OPERATE),
    ("GET /budgets",                        OPERATE),
    ("POST /hold",                          OPERATE),
    ("GET /effects",                        [401, 404, 404, 404, 404, 200, 200, 404, NIL]),
    ("GET /effects/{id}",                   [401, 200, 404, 200, 404, 200, 200, 404, 404]),
    ("POST /effects/{id}/release",          [401, 403, 404, 403, 404, 200, 403, 404, 404]),
    ("POST /effects/{id}/undo",             [401, 403, 404, 403, 404, 409, 403, 404, 404]),
    ("POST /effects/{id}/acknowledge", [401, 403, 404, 403, 404, NIL, 403, 404, 404]),
    ("GET /threads",                        [401, 200, NIL, NIL, NIL, 200, NIL, NIL, NIL]),
    ("GET /threads/{id}",                   READ),
    ("GET /threads/{id}/stream",            READ),
    ("POST /threads/{id}/resume",           [401, NIL, 404, 403, 404, NIL, 404, 404, 404]),
    ("POST /threads/{id}/cancel",           MANAGE),
    ("POST /actions/{id}/cancel",           MANAGE),
    ("POST /actions/{id}/retry",            [401, 409, 404, 403, 404, 403, 404, 404, 404]),
    ("GET /playground",                     [401, 200, NIL, NIL, NIL, NIL, 404, 404, NIL]),
    ("POST /playground",                    [401, NIL, NIL, NIL, NIL, NIL, 404, 404, NIL]),
    ("GET /playground/{id}",                [401, 200, 404, NIL, 404, NIL, 404, 404, 404]),
    ("POST /playground/{id}",               [401, 200, 404, 403, 404, 403, 404, 404, 404]),
];

/// The owner's thread, with one request to finance.
struct Scene {
    server: Harness,
    thread: Value,
    /// The id of the thread's done effect, or of the action that the thread is.
    subject: String,
}

impl Scene {
    async fn for_route(route: &str) -> Self {
        if route.contains("/actions/{id}") {
            Self::of_action().await
        } else {
            Self::of_chat().await
        }
    }

    async fn of_action() -> Self {
        let server = Harness::new().await;
        let action = server.submit(OWNER, charge("1043")).await.expect(201);
        let path = format!("/api/v1/threads/{}", action["thread_id"].as_str().unwrap());
        Self {
            thread: server.get(OWNER, &path).await.expect(200),
            subject: id(&action).to_owned(),
            server,
        }
    }

    async fn of_chat() -> Self {
        let server = Harness::new().await;
        let thread = server.start("mail > charge 1043 500").await;
        let subject =
            id(&server.get(OPERATOR, "/api/v1/effects").await.expect(200)["items"][0]).to_owned();
        Self {
            server,
            thread,
            subject,
        }
    }

    async fn path(&self, pattern: &str) -> String {
        let own = match pattern {
            _ if pattern.contains("/requests/") => id(&self.thread["requests"][0]),
            _ if pattern.contains("/effects/") || pattern.contains("/actions/") => &self.subject,
            _ => id(&self.thread),
        };
        let path = pattern
            .replace("{id}", own)
            .replace("{user}", OWNER)
            .replace("{agent}", "billing");
        let Some(list) = path.strip_suffix("/{message_id}") else {
            return path;
        };
        let messages = self.server.get(OWNER, list).await.expect(200);
        format!(
            "{list}/{}",
            messages["data"]["messages"][0]["message_id"]
                .as_str()
                .unwrap()
        )
    }

    fn body(&self, pattern: &str) -> Value {
        let (thread, request, yes) = (
            id(&self.thread),
            id(&self.thread["requests"][0]),
            json!({"approved": true}),
        );
        match pattern.rsplit('/').next().unwrap() {
            "threads" => json!({"input": "hello"}),
            "inputs" => json!({"input": "hello", "on_busy": "cancel"}),
            "actions" | "propose" => charge("2001"),
            "mcp" => json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}),
            "answer" => json!({"answer": yes}),
            "answers" => json!({"requests": [], "answer": {"outcome": "done"}}),
            "look-ups" => json!({"effects": []}),
            "report" => json!({"outcome": "failed"}),
            "release" | "undo" | "acknowledge" => json!({"reason": "it bounced"}),
            "invoke" | "stream" => {
                json!({"resume": yes, "interrupt_id": request, "config": {"thread_id": thread}})
            }
            "{agent}" => {
                let resume =
                    json!([{"interruptId": request, "status": "resolved", "payload": yes}]);
                json!({"threadId": thread, "runId": "r", "messages": [], "resume": resume})
            }
            _ => json!({"thread_id": thread}),
        }
    }

    async fn is_unchanged(&self) -> bool {
        let now = self
            .server
            .get(OWNER, &format!("/api/v1/threads/{}", id(&self.thread)))
            .await;
        now.json == self.thread
            && self.server.get(OPERATOR, "/api/v1/hold").await.json["held"] == false
    }

    async fn call(&self, token: &str, route: &str) -> Reply {
        let (method, pattern) = route.split_once(' ').unwrap();
        let request = self
            .server
            .request(token, method, &self.path(pattern).await);
        if CONSOLE.iter().any(|(page, _)| *page == route) {
            return visit(request, route).await;
        }
        let mut request = request.header("content-type", "application/json");
        if pattern == "/mcp" {
            request = request.header("accept", "application/json, text/event-stream");
        }
        Reply::of(if method == "POST" {
            request.body(self.body(pattern).to_string())
        } else {
            request
        })
        .await
    }

    async fn outcome(&self, token: &str, route: &str) -> u16 {
        let reply = self.call(token, route).await;
        let shows = [id(&self.thread), "charge 1043"]
            .iter()
            .any(|secret| reply.text.contains(secret));
        let is_own_hold = token == OPERATOR && ["PUT /api/v1/hold", "POST /hold"].contains(&route);
        let is_unchanged = is_own_hold || self.is_unchanged().await;
        assert!(
            reply.status < 300 || is_unchanged,
            "{route} as {token:?} was refused, and changed something"
        );
        if reply.status < 300 && is_unchanged && !shows {
            NIL
        } else {
            reply.status
        }
    }
}

/// As a browser that holds one of the console's own forms.
async fn visit(request: reqwest::RequestBuilder, route: &str) -> Reply {
    let csrf = URL_SAFE_NO_PAD.encode(digest(&SHA256, b"secret\n"));
    let form = format!("csrf={csrf}&hold=on&reason=why&decision=approve&message=hello&turn=1");
    let request = request.header("cookie", "onceward-form=secret");
    let response = if route.starts_with("POST") {
        request.body(form)
    } else {
        request
    }
    .send()
    .await
    .unwrap();
    let headers = response.headers().clone();
    let status = match headers.get("location") {
        Some(to) if to.as_bytes().starts_with(b"/sign-in") => 401,
        Some(_) => 200,
        None => response.status().as_u16(),
    };
    // A stream never ends, and its address names the thread.
    let text = if route.ends_with("/stream") {
        response.url().to_string()
    } else {
        response.text().await.unwrap()
    };
    Reply {
        status,
        headers,
        text,
        json: Value::Null,
    }
}

#[tokio::test]
async fn each_route_serves_only_those_it_is_for() {
    let mut wrong = Vec::new();
    for (route, expected) in TABLE.iter().chain(CONSOLE) {
        let mut scene = Scene::for_route(route).await;
        let mut seen = Vec::new();
        for token in CALLERS {
            seen.push(scene.outcome(token, route).await);
            if !route.starts_with("GET") && seen.last() < Some(&300) {
                scene = Scene::for_route(route).await;
            }
        }
        if seen != expected {
            wrong.push(format!("{route}: {seen:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn the_table_has_every_route() {
    // A router tells its paths only to `Debug`, and a path tells its methods when it refuses another.
    let described = format!(
        "{:?}",
        Server::new(Billing::new().catalog(Store::memory()))
            .router()
            .unwrap()
    );
    let paths: BTreeSet<_> = described
        .split('"')
        .filter(|text| text.starts_with('/'))
        .collect();
    let (server, mut routes) = (Harness::new().await, BTreeSet::new());
    for path in paths
        .into_iter()
        .filter(|path| *path != "/api/v1/{*unknown}" && !path.contains("__private__"))
    {
        let reply = Reply::of(server.request(NOBODY, "TRACE", &path.replace(['{', '}'], ""))).await;
        let allowed = reply
            .headers
            .get("allow")
            .unwrap_or_else(|| panic!("{path} takes any method"));
        let methods = allowed
            .to_str()
            .unwrap()
            .split(',')
            .filter(|method| *method != "HEAD");
        routes.extend(methods.map(|method| format!("{method} {path}")));
    }
    let listed: BTreeSet<_> = TABLE
        .iter()
        .chain(CONSOLE)
        .map(|(route, _)| route.to_string())
        .collect();
    assert_eq!(
        routes.symmetric_difference(&listed).collect::<Vec<_>>(),
        Vec::<&String>::new()
    );
}

#[tokio::test]
async fn an_owner_sees_nothing_that_is_meant_for_staff() {
    let server = Harness::new().await;
    let charged = server.start("charge 1043 500").await;
    let note = json!({"approved": true, "reason": "staff-only note"});
    server
        .answer(FINANCE, &charged["requests"][0], note)
        .await
        .expect(200);
    let failed = server.start("fail").await;
    let effect = server.get(OPERATOR, "/api/v1/effects").await.expect(200)["items"][0].clone();
    let paths = [
        format!("/api/v1/threads/{}/events", id(&charged)),
        format!("/api/v1/threads/{}/events", id(&failed)),
        format!("/api/v1/threads/{}", id(&failed)),
        format!("/api/v1/effects/{}", id(&effect)),
        format!("/api/v1/requests/{}", id(&charged["requests"][0])),
        "/api/v1/requests".to_owned(),
        "/api/v1/threads".to_owned(),
    ];
    for path in paths {
        for (token, is_staff) in [(OWNER, false), (OPERATOR, true)] {
            let text = server.get(token, &path).await.expect(200).to_string();
            assert_eq!(
                text.contains("staff-only") || text.contains(".internal"),
                is_staff,
                "{path}: {text}"
            );
        }
    }
    let own_gate = &server.start("tip 7 100").await["requests"][0]["value"];
    assert_eq!(
        (&own_gate["facts"]["risk"], own_gate.get("payload")),
        (&json!("staff-only"), None)
    );
}
