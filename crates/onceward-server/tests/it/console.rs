//! The console in a real browser. This serves it, and the scripts in `tests/browser` drive it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use onceward::json::Schema;
use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::{ModelOutput, Usage};
use onceward::*;
use onceward_server::{Auth, Oidc, Server};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{FINANCE, Harness, OPERATOR, OWNER, Reply, auth, id, listen};
use crate::shop::Shop;

/// `pay {…}` and `quote` call tools, `stall` streams and never ends, `fail` fails once, and all else is echoed.
#[derive(Default)]
struct Parrot(AtomicBool);

impl Provider for Parrot {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let text = request.last_user_text();
        let command = text.lines().last().unwrap_or_default();
        let mut output = match (
            request.last_results(),
            command.split_once(' ').unwrap_or((command, "")),
        ) {
            ([result, ..], _) => ModelOutput::text(format!("The tool said: {}", result.text)),
            (_, ("pay", args)) => ModelOutput::call("pay", json::parse(args).unwrap()),
            (_, ("quote", _)) => ModelOutput::call("quote", json!({})),
            (_, ("stall", words)) => {
                deltas.text(words);
                std::future::pending().await
            }
            (_, ("fail", _)) if !self.0.swap(true, Ordering::SeqCst) => {
                return Err(ModelError::permanent("no credit"));
            }
            _ => ModelOutput::text(format!("You said: {text}")),
        };
        output.usage = Usage::new(1200, 34);
        Ok(output)
    }
}

/// Every attempt is written down. The first for an order named `doubt…` has an unknown outcome.
struct Pay(Arc<Mutex<Vec<String>>>, Duration);

impl Effect for Pay {
    type Args = Value;
    type Output = Value;

    async fn intend(&self, cx: &Context) -> Result<Intent<Value>, StepError> {
        let args: Value = cx.args()?;
        let key = format!("pay-{}", args["order"].as_str().unwrap_or_default());
        Ok(Intent::new(args)
            .key(key)
            .facts(json!({"item": "Ceramic teapot", "order_total_cents": 4900})))
    }

    async fn perform(&self, args: Value, attempt: &Attempt) -> Result<Value, EffectError> {
        self.0
            .lock()
            .push(format!("{} {}", attempt.key(), args["amount_cents"]));
        if attempt.key().starts_with("pay-doubt") && attempt.number() == 1 {
            return Err(EffectError::unknown("the connection was reset"));
        }
        Ok(json!({"payment": "P-2041"}))
    }

    fn recovery(&self) -> Recovery<Self> {
        Recovery::look_up()
    }

    fn timeout(&self) -> Duration {
        self.1
    }
}

impl LookUp for Pay {
    async fn look_up(&self, _: Value, _: &Attempt) -> Result<Found<Value>, StepError> {
        Ok(Found::Absent)
    }
}

fn billing(pay: Pay) -> ReactAgent {
    let schema = |schema| Schema::new(schema).unwrap();
    let fields = json!({"order": {"type": "string"}, "amount_cents": {"type": "integer", "minimum": 1}, "memo": {"type": "string"}});
    let gate = Approval::choose(|action, _| {
        let order = action.args["order"].as_str().unwrap_or_default();
        let gate = Approval::by("finance")
            .message(format!("Pay order {order}?"))
            .editable(["amount_cents", "memo"]);
        let seconds = if order == "brief" { 12 } else { 5 * 3600 };
        let gate = gate
            .quorum(1 + u32::from(order.starts_with("big")))
            .expires(Duration::from_secs(seconds));
        Ok(Some(gate).filter(|_| !order.starts_with("doubt")))
    });
    let quote = json!({
        "properties": {"price_cents": {"type": "integer"}, "urgent": {"type": "boolean"}, "ready": {"enum": ["this_week", "next_week"]}},
        "required": ["price_cents", "urgent"],
    });
    let ask = move |cx: Context| {
        let question = Question::new("What does the repair cost?")
            .by("finance")
            .expects(schema(quote.clone()));
        async move {
            cx.interrupt::<Value>(question.value(json!({"item": "Hand grinder"})))
                .await
        }
    };
    ReactAgent::new(Model::new("parrot", Parrot::default()))
        .tool(
            Tool::effect(
                "pay",
                "Pay.",
                schema(json!({"type": "object", "properties": fields})),
                pay,
            )
            .approval(gate),
        )
        .tool(Tool::repeatable(
            "quote",
            "Ask for a quote.",
            schema(json!({"type": "object"})),
            ask,
        ))
}

fn desk() -> Graph {
    Graph::starting_at("intake")
        .node("intake", async |_: Context| Ok("I will ask."))
        .node("approve", RequestStep::approval::<bool>())
        .node("confirm", async |_: Context| Ok("Confirmed."))
        .node("decline", async |_: Context| Ok("Declined."))
        .edge("intake", "approve")
        .route("approve", |trace| {
            if trace.answer("approve") == Some(true) {
                "confirm"
            } else {
                "decline"
            }
        })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium and npm packages: scripts/test"]
async fn in_a_browser() {
    let ((first, url), (second, other_url), (third, empty_url)) =
        (listen().await, listen().await, listen().await);
    let mut script = Command::new("node")
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/browser/console.mjs"
        ))
        .args([format!("{url}/ops"), format!("{other_url}/ops"), empty_url])
        .stdout(Stdio::piped())
        .spawn()
        .expect("Node.js is installed");
    // The script starts the OIDC provider, and names it.
    let mut lines = BufReader::new(script.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let issuer = lines
        .find_map(|line| line.strip_prefix("issuer ").map(str::to_owned))
        .expect("the script starts");

    let (store, sent) = (Store::memory(), Arc::new(Mutex::new(Vec::new())));
    let catalog = |store| {
        let pay = |timeout| billing(Pay(sent.clone(), timeout));
        let catalog = Shop::default()
            .catalog(store)
            .agent("billing", pay(Duration::from_secs(5)));
        catalog
            .agent("patient", pay(Duration::from_hours(1)))
            .agent("desk", desk())
    };
    let oidc = Oidc::new(issuer, "onceward", "a secret with+odd:characters").roles_claim("groups");
    for listener in [first, second] {
        let server = Server::new(catalog(store.clone()))
            .auth(auth().oidc(oidc.clone()))
            .public_url(format!("{url}/ops"));
        let sent = sent.clone();
        let books = axum::routing::get(move || std::future::ready(sent.lock().join("\n")));
        let router = Router::new()
            .nest("/ops", server.router().unwrap())
            .route("/sent", books);
        tokio::spawn(axum::serve(listener, router).into_future());
        tokio::spawn(server.work(std::future::pending()));
    }
    tokio::spawn(
        Server::new(catalog(Store::memory()))
            .auth(auth())
            .serve(third, std::future::pending()),
    );

    lines.for_each(|line| println!("{line}"));
    assert!(
        script.wait().unwrap().success(),
        "the browser's checks failed"
    );
}

#[test]
fn oidc_settings_are_checked_at_start_up() {
    let fault = |issuer: &str, secret: &str, url: Option<&str>| {
        let server = Server::new(Catalog::new(Store::memory()))
            .auth(Auth::new().oidc(Oidc::new(issuer, "id", secret)));
        url.into_iter()
            .fold(server, Server::public_url)
            .router()
            .err()
            .map(|error| error.to_string())
    };
    let url = Some("https://agents.example");
    assert_eq!(fault("https://id.example", "secret", url), None);
    assert!(
        fault("https://id.example", "secret", None)
            .unwrap()
            .contains("public URL")
    );
    assert!(
        fault("http://id.example", "secret", url)
            .unwrap()
            .contains("https://")
    );
    assert!(
        fault("https://id.example", "", url)
            .unwrap()
            .contains("client secret")
    );
}

#[tokio::test]
async fn after_an_edit_every_page_shows_what_was_sent() {
    let server = Harness::new().await;
    let thread = server.start("charge 1043 2500").await;
    let request = &thread["requests"][0];
    let edit = json!({"approved": true, "args": {"amount_cents": 1000, "order_id": "1043"}});
    server.answer(FINANCE, request, edit).await.expect(200);
    assert_eq!(server.billing.paid(), [1000]);

    let request = id(request);
    let pages = [
        format!("/?answered={request}"),
        format!("/requests/{request}"),
        "/?state=decided".to_owned(),
    ];
    for page in pages {
        let html = server.get(FINANCE, &page).await.text;
        let shown = html.split("Before the edit").next().unwrap();
        assert!(
            shown.contains("Charge card, edited to Amount 10.00 (Order ID 1043)"),
            "{page}: {html}"
        );
        assert!(
            !shown.contains("25.00") && !shown.contains("Charge the card?"),
            "{page}: {html}"
        );
    }
    let read = server
        .get(OWNER, &format!("/api/v1/requests/{request}"))
        .await
        .expect(200);
    assert_eq!(
        read["edited_args"],
        json!({"order_id": "1043", "amount_cents": 1000})
    );

    let effects = server.get(OPERATOR, "/api/v1/effects").await.expect(200);
    let effect = format!("/effects/{}", id(&effects["items"][0]));
    assert!(
        server
            .get(OPERATOR, &effect)
            .await
            .text
            .contains("Edited by the approver")
    );
    let detail = server
        .get(OPERATOR, &format!("/api/v1{effect}"))
        .await
        .expect(200);
    assert_eq!(detail["edits"], json!({"amount_cents": 1000}));
}

#[tokio::test]
async fn pages_are_bounded_and_what_is_cut_cannot_be_approved() {
    let server = Harness::new().await;
    let padding = "\u{7f}".repeat(100_000);
    let thread = server.start(&padding).await;
    let inputs = format!("/api/v1/threads/{}/inputs?wait=60s", id(&thread));
    for _ in 0..24 {
        server
            .post(OWNER, &inputs, json!({"input": padding}))
            .await
            .expect(200);
    }
    // The key is made from the start of the order's id.
    let order = "o".repeat(40) + &padding;
    let charge = json!({"input": format!("charge {order} 500")});
    server.post(OWNER, &inputs, charge).await.expect(200);
    let requests = server.get(FINANCE, "/api/v1/requests").await.expect(200);
    let request = format!("/requests/{}", id(&requests["items"][0]));

    let timeline = format!("/threads/{}", id(&thread));
    let chat = format!("/playground/{}", id(&thread));
    for (user, page) in [
        (FINANCE, "/"),
        (OPERATOR, "/threads"),
        (OPERATOR, &timeline),
        (OWNER, &chat),
    ] {
        let reply = server.get(user, page).await;
        assert_eq!(reply.status, 200, "{page}");
        assert!(reply.text.len() < 4 << 20, "{page}: {}", reply.text.len());
    }
    assert!(
        server
            .get(OPERATOR, &timeline)
            .await
            .text
            .contains("Earlier events")
    );

    let page = server.get(FINANCE, &request).await;
    assert!(
        page.text.contains("too large to show whole") && !page.text.contains(r#"value="approve""#)
    );
    let cookie = page.headers["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let (_, rest) = page.text.split_once(r#"name="csrf" value=""#).unwrap();
    let (token, _) = rest.split_once('"').unwrap();
    for (decision, status) in [("approve", 422), ("edit", 422), ("reject", 303)] {
        let post = server.request(FINANCE, "POST", &format!("{request}/answer"));
        let post = post
            .header("cookie", cookie)
            .body(format!("csrf={token}&decision={decision}"));
        assert_eq!(Reply::of(post).await.status, status, "{decision}");
    }
    assert_eq!(server.billing.bank.requests(), 0);
}
