//! Notices, from the outbox to a receiver.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::any;
use onceward::Store;
use onceward::store::NoticeKind;
use onceward::testing::Fault;
use onceward_server::{Server, Webhook};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::actions::charge;
use crate::billing::Billing;
use crate::harness::*;

pub(crate) const SECRET: &str = "whsec_YSBrZXkgdGhhdCBvbmx5IHRoZXNlIHRlc3RzIHVzZQ==";

/// Keeps each message as `{headers, body}`.
#[derive(Clone, Default)]
pub(crate) struct Receiver(Arc<Mutex<Vec<Value>>>);

impl Receiver {
    /// It answers with these statuses in turn, and then with 200.
    pub(crate) async fn start(statuses: &'static [u16]) -> (Self, Webhook) {
        let (receiver, (listener, url)) = (Self::default(), listen().await);
        let kept = receiver.clone();
        let receive = any(async move |headers: HeaderMap, body: String| {
            let headers: BTreeMap<_, _> = headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
                .collect();
            let mut all = kept.0.lock();
            let status =
                StatusCode::from_u16(statuses.get(all.len()).copied().unwrap_or(200)).unwrap();
            all.push(json!({"headers": headers, "body": body}));
            (status, [("location", "/moved")])
        });
        let app = axum::Router::new()
            .route("/", receive)
            .route("/moved", any(async || "followed"));
        tokio::spawn(async { axum::serve(listener, app).await });
        (receiver, Webhook::new(url, SECRET))
    }

    pub(crate) fn bodies(&self) -> Vec<Value> {
        self.0.lock().iter().map(body).collect()
    }

    async fn first(&self, count: usize) -> Vec<Value> {
        eventually(async || self.0.lock().get(..count).map(<[_]>::to_vec)).await
    }

    pub(crate) async fn data_of(&self, kind: &str) -> Value {
        eventually(async || {
            self.0
                .lock()
                .iter()
                .map(body)
                .find(|body| body["type"] == kind)
        })
        .await["data"]
            .take()
    }
}

fn body(message: &Value) -> Value {
    serde_json::from_str(message["body"].as_str().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs the standardwebhooks package: run scripts/test"]
async fn the_standardwebhooks_package_verifies_a_notice() {
    let (receiver, webhook) = Receiver::start(&[]).await;
    let server = Harness::with(|server| server.notify(webhook)).await;
    server.start("Grüße").await;
    let message = receiver.first(1).await.remove(0);
    let changed = json!({"headers": message["headers"], "body": message["body"].as_str().unwrap().replace('ü', "u")});
    let verified = python(
        "verify_webhooks.py",
        &json!({"secret": SECRET, "messages": [message, changed]}).to_string(),
    )
    .await;
    assert_eq!(
        (&verified[0]["data"]["answer"], &verified[1]),
        (&json!("You said: Grüße"), &Value::Null)
    );
}

#[tokio::test]
async fn every_kind_of_notice_arrives_with_its_subject() {
    let (receiver, webhook) = Receiver::start(&[]).await;
    let server = Harness::with(|server| server.notify(webhook)).await;
    server.billing.bank.fail_next(Fault::LoseReply);
    let thread = server.start("charge 1043 500").await;
    let request = receiver.data_of("request_opened").await["request"].take();
    server
        .answer(FINANCE, &request, json!({"approved": true}))
        .await
        .expect(200);
    let effect = receiver.data_of("effect_in_doubt").await["effect"].take();
    for outcome in ["done", "failed"] {
        server
            .post(
                REPORTER,
                &format!("/api/v1/effects/{}/report", id(&effect)),
                json!({"outcome": outcome}),
            )
            .await
            .expect(200);
    }
    assert_eq!(
        receiver.data_of("effect_settled").await["effect"]["state"],
        "done"
    );
    assert_eq!(
        receiver.data_of("alarm").await["effect"]["id"],
        effect["id"]
    );
    assert_eq!(
        receiver.data_of("turn_finished").await["thread_id"],
        thread["id"]
    );
}

#[tokio::test]
async fn a_worker_alone_delivers_what_was_written_before_it_and_retries_with_one_id() {
    let (receiver, webhook) = Receiver::start(&[307, 500]).await;
    let server = Server::new(Billing::new().catalog(Store::memory()))
        .notify(webhook.events([NoticeKind::TurnFinished]));
    server.catalog().start("billing", "mail").await.unwrap();
    tokio::spawn(server.work(std::future::pending()));
    let tries = receiver.first(3).await;
    assert!(
        tries
            .iter()
            .all(|message| message["headers"]["webhook-id"] == tries[0]["headers"]["webhook-id"])
    );
    assert!(
        tries
            .iter()
            .all(|message| body(message)["type"] == "turn_finished")
    );
}

#[tokio::test]
async fn only_a_webhook_that_asks_is_told_that_an_action_is_over() {
    let (asking, webhook) = Receiver::start(&[]).await;
    let (default, default_webhook) = Receiver::start(&[]).await;
    let webhook = webhook.events([NoticeKind::ActionOver]);
    let server = Harness::with(|server| server.notify(webhook).notify(default_webhook)).await;
    let mut submission = charge("1043");
    submission["scope"] = json!("ticket-7");
    let action = server.submit(OWNER, submission).await.expect(201);
    assert_eq!(default.data_of("request_opened").await["scope"], "ticket-7");

    server.act_on(OWNER, &action, "cancel").await.expect(200);
    let cancelled = asking.data_of("action_over").await;
    assert_eq!(cancelled["scope"], "ticket-7");
    assert_eq!(cancelled["action"]["id"], action["id"]);
    assert_eq!(cancelled["action"]["state"], "cancelled");

    // The retry is over only once an operator has settled its doubt.
    server.billing.bank.fail_next(Fault::LoseReply);
    let retried = server.act_on(OWNER, &action, "retry").await.expect(200);
    let approval = json!({"approved": true});
    server
        .answer(FINANCE, &retried["requests"][0], approval)
        .await;
    let doubt = eventually(async || {
        let open = server.get(OPERATOR, "/api/v1/requests?state=open").await;
        open.expect(200)["items"].get(0).cloned()
    });
    let settled = json!({"outcome": "done"});
    server.answer(OPERATOR, &doubt.await, settled).await;
    let messages = asking.first(2).await;
    assert_eq!(body(&messages[1])["data"]["action"]["state"], "done");
    let message_id = |index: usize| &messages[index]["headers"]["webhook-id"];
    assert_ne!(message_id(0), message_id(1));

    default.data_of("turn_finished").await;
    let told = default.0.lock();
    assert!(
        told.iter()
            .all(|message| body(message)["type"] != "action_over")
    );
}

#[tokio::test]
async fn only_a_webhook_that_asks_is_told_of_votes_closed_requests_and_failed_threads() {
    use NoticeKind::{RequestAnswered, RequestClosed, ThreadFailed};
    let kinds = [RequestAnswered, RequestClosed, ThreadFailed];
    let (asking, webhook) = Receiver::start(&[]).await;
    let (default, default_webhook) = Receiver::start(&[]).await;
    let webhook = webhook.events(kinds);
    let server = Harness::with(|server| server.notify(webhook).notify(default_webhook)).await;

    let thread = server.start("charge 1043 50000").await;
    let request = &thread["requests"][0];
    let approval = json!({"approved": true});
    server.answer(FINANCE, request, approval).await.expect(200);
    let voted = asking.data_of("request_answered").await;
    assert_eq!(voted["request"]["id"], request["id"]);

    let cancel = format!("/api/v1/threads/{}/cancel?wait=60s", id(&thread));
    server.post(OWNER, &cancel, json!({})).await.expect(200);
    let closed = asking.data_of("request_closed").await;
    assert_eq!(closed["request"]["id"], request["id"]);

    let failed = server.start("fail").await;
    assert_eq!(
        asking.data_of("thread_failed").await["thread_id"],
        failed["id"]
    );

    server.start("Hello").await;
    default.data_of("turn_finished").await;
    for told in default.bodies() {
        assert!(
            kinds.iter().all(|kind| told["type"] != kind.as_str()),
            "{told}"
        );
    }
}

#[test]
fn a_short_secret_is_warned_of() {
    let is_warned_of = |secret| {
        let server = Server::new(Billing::new().catalog(Store::memory()));
        let server = server.notify(Webhook::new("https://ops.example", secret));
        let warnings = server.sign_in_warnings();
        warnings.iter().any(|warning| warning.contains("24 bytes"))
    };
    assert!(is_warned_of("whsec_YQ==") && !is_warned_of(SECRET));
}
