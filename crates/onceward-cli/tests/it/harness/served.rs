//! A running `onceward serve`, and calls to its API.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::project::token;
use super::{OPERATOR, OWNER, Project, eventually};

/// Dropping it kills the process.
pub(crate) struct Served {
    pub(crate) url: String,
    child: Child,
    logs: Arc<Mutex<String>>,
    client: Client,
}

impl Project {
    pub(crate) async fn serve(&self) -> Served {
        self.listen("serve").await
    }

    /// Runs `serve` or `dev` on a free port.
    pub(crate) async fn listen(&self, command: &str) -> Served {
        let mut child = self
            .command(&[command, "--listen", "127.0.0.1:0"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut lines, mut logs) = (
            BufReader::new(child.stderr.take().unwrap()).lines(),
            String::new(),
        );
        let url = loop {
            let line = lines
                .next_line()
                .await
                .unwrap()
                .unwrap_or_else(|| panic!("it ended: {logs}"));
            logs += &format!("{line}\n");
            if let Some(start) = line.find("http://").filter(|_| line.contains("listening")) {
                break line[start..].split(['"', ' ']).next().unwrap().to_owned();
            }
        };
        let served = Served {
            url,
            child,
            logs: Arc::new(Mutex::new(logs)),
            client: client(),
        };
        let logs = served.logs.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
                *logs.lock() += &format!("{line}\n");
            }
        });
        served
    }
}

#[allow(
    deprecated,
    reason = "nothing here uses TLS, but the client needs a provider"
)]
pub(crate) fn client() -> Client {
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

impl Served {
    /// `path` is under `/api/v1`. It must succeed.
    pub(crate) async fn call(
        &self,
        user: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Value {
        self.call_with(&token(user), method, path, body).await
    }

    pub(crate) async fn call_with(
        &self,
        bearer: &str,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Value {
        let mut request = self
            .client
            .request(method, format!("{}/api/v1{path}", self.url))
            .bearer_auth(bearer);
        if let Some(body) = body {
            request = request
                .header("content-type", "application/json")
                .body(body.to_string());
        }
        let reply = request.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Starts a thread of the agent `main` as the owner, and waits until it stops running.
    pub(crate) async fn start(&self, input: &str) -> Value {
        self.call(
            OWNER,
            Method::POST,
            "/threads?wait=60s",
            Some(json!({"agent": "main", "input": input})),
        )
        .await
    }

    /// As [`start`](Self::start), but it does not wait.
    pub(crate) async fn begin(&self, input: &str) -> Value {
        let body = json!({"agent": "main", "input": input});
        self.call(OWNER, Method::POST, "/threads", Some(body)).await
    }

    /// Has the model call a tool, and gives what the model was told.
    pub(crate) async fn told(&self, tool: &str, args: Value) -> String {
        let thread = self.start(&super::call(tool, args)).await;
        self.until(&thread, "finished").await["answer"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Answers the thread's first open request, and does not wait.
    pub(crate) async fn answer(&self, user: &str, thread: &Value, answer: Value) -> Value {
        let id = thread["requests"][0]["id"]
            .as_str()
            .unwrap_or_else(|| panic!("no open request: {thread}"));
        self.call(
            user,
            Method::POST,
            &format!("/requests/{id}/answer"),
            Some(json!({ "answer": answer })),
        )
        .await
    }

    pub(crate) async fn approve(&self, user: &str, thread: &Value) -> Value {
        self.answer(user, thread, json!({"approved": true})).await
    }

    /// The thread, once it is in this state.
    pub(crate) async fn until(&self, thread: &Value, state: &str) -> Value {
        let path = format!("/threads/{}", thread["id"].as_str().unwrap());
        let probe = async || {
            Some(self.call(OPERATOR, Method::GET, &path, None).await)
                .filter(|now| now["state"] == state)
        };
        eventually(&format!("{path} is {state}"), probe).await
    }

    /// The thread's events of this type, or all of them for `""`.
    pub(crate) async fn events(&self, thread: &Value, kind: &str) -> Vec<Value> {
        let path = format!(
            "/threads/{}/events?limit=200",
            thread["id"].as_str().unwrap()
        );
        let page = self.call(OPERATOR, Method::GET, &path, None).await;
        page["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| kind.is_empty() || event["type"] == kind)
            .cloned()
            .collect()
    }

    pub(crate) fn logs(&self) -> String {
        self.logs.lock().clone()
    }

    /// Sends a signal, such as `TERM`.
    pub(crate) async fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &script])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub(crate) async fn exit(mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }

    pub(crate) async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}
