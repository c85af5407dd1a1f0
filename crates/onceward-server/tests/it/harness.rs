//! A real server on loopback, and a client for it.

use std::sync::Arc;
use std::time::Duration;

use onceward::{Catalog, Store, User};
use onceward_server::{Auth, Server, SetupError};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::billing::Billing;

// Each token is also its user's id.
pub(crate) const NOBODY: &str = "";
pub(crate) const OWNER: &str = "customer-1";
pub(crate) const OTHER: &str = "customer-2";
pub(crate) const FINANCE: &str = "finance-1";
pub(crate) const FINANCE_2: &str = "finance-2";
/// Has a role that no request names.
pub(crate) const LEGAL: &str = "legal-1";
pub(crate) const OPERATOR: &str = "operator-1";
pub(crate) const REPORTER: &str = "reporter-1";
pub(crate) const MONITOR: &str = "monitor-1";
/// The exception: of another tenant, with the owner's id and the roles `finance`, `operator` and `reporter`.
pub(crate) const STRANGER: &str = "stranger";

pub(crate) fn auth() -> Auth {
    let staff = [FINANCE, FINANCE_2, LEGAL, OPERATOR, REPORTER, MONITOR];
    let staff = staff.map(|id| User::new(id).role(id.split('-').next().unwrap()));
    let users = staff
        .into_iter()
        .chain([User::new(OWNER), User::new(OTHER)]);
    let stranger = User::new(OWNER)
        .in_tenant("elsewhere")
        .role("finance")
        .role("operator")
        .role("reporter");
    users
        .fold(Auth::new(), |auth, user| {
            auth.token(user.id(), user.clone())
        })
        .token(STRANGER, stranger)
}

pub(crate) struct Harness {
    /// Such as `http://127.0.0.1:41234`.
    pub(crate) url: String,
    pub(crate) billing: Billing,
    pub(crate) catalog: Catalog,
    client: Client,
    stop: oneshot::Sender<()>,
    served: JoinHandle<Result<(), SetupError>>,
}

impl Harness {
    pub(crate) async fn new() -> Self {
        Self::with(|server| server).await
    }

    pub(crate) async fn with(configure: impl FnOnce(Server) -> Server) -> Self {
        let billing = Billing::new();
        Self::serve(billing.catalog(Store::memory()), billing, configure).await
    }

    /// Another node on the same store and bank.
    pub(crate) async fn sibling(&self, configure: impl FnOnce(Server) -> Server) -> Self {
        Self::serve(
            self.billing.catalog(self.catalog.store().clone()),
            self.billing.clone(),
            configure,
        )
        .await
    }

    /// Drains this server, and starts another on the same store and bank.
    pub(crate) async fn restart(self) -> Self {
        let (billing, store) = (self.billing.clone(), self.catalog.store().clone());
        self.stop().await;
        Self::serve(billing.catalog(store), billing, |server| server).await
    }

    pub(crate) async fn serve(
        catalog: Catalog,
        billing: Billing,
        configure: impl FnOnce(Server) -> Server,
    ) -> Self {
        let (listener, url) = listen().await;
        let server = Server::new(catalog.clone()).auth(auth()).public_url(&url);
        let server = configure(server.worker(|worker| worker.poll(Duration::from_millis(20))));
        drop(server.router().unwrap());
        let (stop, stopped) = oneshot::channel();
        let served =
            tokio::spawn(server.serve(listener, async { stopped.await.unwrap_or_default() }));
        Self {
            url,
            billing,
            catalog,
            client: client(),
            stop,
            served,
        }
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        self.served.await.unwrap().unwrap();
    }

    /// A request with this token, to a path from the root.
    pub(crate) fn request(&self, token: &str, method: &str, path: &str) -> RequestBuilder {
        let request = self
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.url));
        if token == NOBODY {
            request
        } else {
            request.bearer_auth(token)
        }
    }

    pub(crate) async fn get(&self, token: &str, path: &str) -> Reply {
        Reply::of(self.request(token, "GET", path)).await
    }

    pub(crate) async fn post(&self, token: &str, path: &str, body: Value) -> Reply {
        let request = self
            .request(token, "POST", path)
            .header("content-type", "application/json");
        Reply::of(request.body(body.to_string())).await
    }

    /// Starts a thread as the owner, and returns it once it stops running.
    pub(crate) async fn start(&self, input: &str) -> Value {
        self.post(
            OWNER,
            "/api/v1/threads?wait=60s",
            json!({"agent": "billing", "input": input}),
        )
        .await
        .expect(201)
    }

    /// Answers a request, and replies once its thread stops running.
    pub(crate) async fn answer(&self, token: &str, request: &Value, answer: Value) -> Reply {
        let path = format!("/api/v1/requests/{}/answer?wait=60s", id(request));
        self.post(token, &path, json!({"answer": answer})).await
    }
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    /// Null if the body is not JSON.
    pub(crate) json: Value,
}

impl Reply {
    pub(crate) async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        }
    }

    #[track_caller]
    pub(crate) fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    #[track_caller]
    pub(crate) fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!(
            (self.status, self.json["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.json
    }
}

#[track_caller]
pub(crate) fn id(object: &Value) -> &str {
    object["id"]
        .as_str()
        .unwrap_or_else(|| panic!("no id in {object}"))
}

/// A free port on loopback, with its URL.
pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// It follows no redirects.
#[allow(deprecated, reason = "ring is the provider that the server uses")]
pub(crate) fn client() -> Client {
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty());
    let builder = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .no_proxy();
    builder
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(120))
        .build()
        .unwrap()
}

/// Asks until there is an answer.
pub(crate) async fn eventually<T>(mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(answer) = ask().await {
            return answer;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

pub(crate) fn python_path() -> String {
    std::env::var("ONCEWARD_TEST_PYTHON").expect("run this under scripts/python-tools")
}

/// The JSON that a script of `tests/python` prints.
pub(crate) async fn python(script: &str, argument: &str) -> Value {
    let mut command = std::process::Command::new(python_path());
    command
        .arg(format!(
            "{}/tests/python/{script}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .arg(argument);
    let output = tokio::task::spawn_blocking(move || command.output())
        .await
        .unwrap()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}
