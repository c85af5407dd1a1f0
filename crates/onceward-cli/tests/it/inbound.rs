//! Signed messages from services, with signatures made by the services' own libraries.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::*;
use crate::manual::blocks;

pub(crate) const SECRET: &str = "whsec_c2VjcmV0LW9mLXRoZXNlLXRlc3RzLW9ubHk=";
const OLD_SECRET: &str = "whsec_b2xkLXNlY3JldC1vZi10aGVzZS10ZXN0cw==";
const OTHER_SECRET: &str = "whsec_c29tZW9uZS1lbHNlcy1zZWNyZXQtaGVyZQ==";

const SIGN: &str = r#"
import base64, datetime, hmac, json, sys, time
scheme, secret, body, age = sys.argv[1:]
at = int(time.time()) - int(age)
if scheme == "stripe":
    import stripe
    header = stripe.WebhookSignature.generate_signature_header(body, secret, at)
    headers = {"Stripe-Signature": header}
elif scheme == "standard":
    import standardwebhooks
    moment = datetime.datetime.fromtimestamp(at, datetime.timezone.utc)
    signature = standardwebhooks.Webhook(secret).sign("msg_1", moment, body)
    headers = {"webhook-id": "msg_1", "webhook-timestamp": str(at), "webhook-signature": signature}
else:
    digest = hmac.digest(secret.encode(), body.encode(), "sha512")
    headers = {"X-Signature": "v1=" + base64.b64encode(digest).decode()}
print(json.dumps(headers))
"#;

/// The headers of a message that was signed `age` seconds ago.
pub(crate) async fn signed(scheme: &str, secret: &str, body: &str, age: i32) -> Value {
    let mut python = Command::new(python());
    python.args(["-B", "-c", SIGN, scheme, secret, body, &age.to_string()]);
    let output = python.output().await.unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

pub(crate) async fn deliver(
    served: &Served,
    name: &str,
    headers: &Value,
    body: &str,
) -> (u16, Value) {
    let mut request = client().post(format!("{}/inbound/{name}", served.url));
    for (name, value) in headers.as_object().unwrap() {
        request = request.header(name, value.as_str().unwrap());
    }
    let reply = request.body(body.to_owned()).send().await.unwrap();
    let status = reply.status().as_u16();
    let body: Value = serde_json::from_str(&reply.text().await.unwrap()).unwrap();
    (status, body["result"].clone())
}

/// The manual's file, with this signature.
async fn payouts(
    signature: &str,
    reply: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
) -> (Project, Mock) {
    let tables = blocks("how-to/news.md", "toml").concat();
    let tables = tables.replace(r#""standard-webhooks""#, signature);
    let (project, bank) = with_bank(&tables, reply).await;
    let project = project.variable("BANK_WEBHOOK_SECRET", SECRET);
    (
        project.variable("BANK_OLD_WEBHOOK_SECRET", OLD_SECRET),
        bank,
    )
}

fn accepted(seen: &Seen) -> Answer {
    Answer::json(202, json!({"id": format!("po_{}", seen.repeats)}))
}

/// Gives the path of the action.
async fn pay_out(served: &Served, invoice: &str, wait: &str) -> String {
    let body = json!({"tool": "pay_out", "args": {"invoice": invoice, "cents": 500}});
    let path = format!("/actions?wait={wait}");
    let action = served.call(OWNER, Method::POST, &path, Some(body)).await;
    format!("/actions/{}", action["id"].as_str().unwrap())
}

async fn read(served: &Served, path: &str) -> Value {
    served.call(OPERATOR, Method::GET, path, None).await
}

/// With spaces and a letter that a parser would write otherwise.
fn message(id: &str, status: &str) -> String {
    format!(r#"{{ "payout": {{"status":  "{status}", "id": "{id}"}}, "memo": "é\u00e9" }}"#)
}

#[tokio::test]
#[ignore = "needs the PyPI packages stripe and standardwebhooks"]
async fn a_right_signature_is_believed_and_a_wrong_old_or_altered_one_changes_nothing() {
    let plain =
        r#"{ header = "X-Signature", algorithm = "sha512", encoding = "base64", prefix = "v1=" }"#;
    for (scheme, signature) in [
        ("stripe", r#""stripe""#),
        ("standard", r#""standard-webhooks""#),
        ("plain", plain),
    ] {
        let (project, _bank) = payouts(signature, accepted).await;
        let served = project.serve().await;
        let action = pay_out(&served, "a", "60s").await;
        let body = message("po_0", "paid");
        let altered = message("po_0", "returned");
        let mut refused = vec![
            json!({}),
            signed(scheme, OTHER_SECRET, &body, 0).await,
            signed(scheme, SECRET, &altered, 0).await,
        ];
        if scheme != "plain" {
            refused.push(signed(scheme, SECRET, &body, 900).await);
            refused.push(signed(scheme, SECRET, &body, -900).await);
        }
        for headers in refused {
            assert_eq!(
                deliver(&served, "bank", &headers, &body).await.0,
                401,
                "{headers}"
            );
        }
        assert_eq!(read(&served, &action).await["state"], "pending");

        for secret in [OLD_SECRET, SECRET] {
            let headers = signed(scheme, secret, &body, 0).await;
            let told = deliver(&served, "bank", &headers, &body).await;
            assert_eq!(told, (200, json!("recorded")), "{scheme}");
            assert_eq!(read(&served, &action).await["state"], "done");
        }
        let found = read(&served, "/effects?reference=po_0").await;
        assert_eq!(found["items"][0]["key"], "payout-a");
        assert_eq!(found["items"][0]["alarm"], false);
    }
}

async fn tell(served: &Served, body: &str) -> (u16, Value) {
    let headers = signed("standard", SECRET, body, 0).await;
    deliver(served, "bank", &headers, body).await
}

#[tokio::test]
#[ignore = "needs the PyPI package standardwebhooks"]
async fn other_messages_are_taken_and_counted() {
    let (project, _bank) = payouts(r#""standard-webhooks""#, accepted).await;
    let served = project.serve().await;
    let foreign = tell(&served, &message("po_7", "paid")).await;
    assert_eq!(foreign, (200, json!("unknown")));
    assert_eq!(
        tell(&served, r#"{"ping": 1}"#).await,
        (200, json!("ignored"))
    );
    assert_eq!(tell(&served, "ping").await.0, 422);
    let metrics = client().get(format!("{}/metrics", served.url));
    let metrics = metrics.bearer_auth(token(OPERATOR)).send().await.unwrap();
    let line = r#"onceward_inbound_messages_total{inbound="bank",result="unknown"} 1"#;
    assert!(metrics.text().await.unwrap().contains(line));
}

#[tokio::test]
#[ignore = "needs the PyPI package standardwebhooks"]
async fn a_message_that_comes_before_its_reference_is_known_outlives_a_kill() {
    let (project, bank) = payouts(r#""standard-webhooks""#, |_| Answer::DROP).await;
    let served = project.serve().await;
    pay_out(&served, "a", "60s").await;
    let early = tell(&served, &message("po_0", "returned")).await;
    assert_eq!(early, (200, json!("waiting")));
    served.kill().await;

    let served = project.serve().await;
    let effect = read(&served, "/effects").await["items"][0]["id"].clone();
    let effect = format!("/effects/{}", effect.as_str().unwrap());
    let found = json!({"outcome": "done", "data": {"id": "po_0"}});
    let report = format!("{effect}/report");
    served
        .call(OPERATOR, Method::POST, &report, Some(found))
        .await;
    let has_alarm = async || (read(&served, &effect).await["alarm"] == true).then_some(());
    eventually("the alarm", has_alarm).await;
    assert_eq!(bank.seen("POST").len(), 1);
}

#[tokio::test]
async fn a_bad_table_stops_start_up_with_its_line() {
    let good = blocks("how-to/news.md", "toml").concat();
    for (old, new, fix) in [
        (
            r#"tools = ["pay_out"]
reference"#,
            r#"tools = ["payout"]
reference"#,
            "Did you mean `pay_out`?",
        ),
        (r#"reference = "body.id""#, "", "add reference ="),
        ("standard-webhooks", "standard", "Use one of: stripe"),
        (
            "${BANK_WEBHOOK_SECRET}",
            "not base64!",
            "`whsec_` and base64",
        ),
    ] {
        assert!(good.contains(old), "{old}");
        let (project, _bank) = with_bank(&good.replace(old, new), accepted).await;
        let project = project.variable("BANK_WEBHOOK_SECRET", SECRET);
        let ran = project.run(&["check", "--offline"]).await;
        assert_eq!(ran.code, 2, "{ran:?}");
        assert!(
            ran.stderr.contains("onceward.toml:") && ran.stderr.contains(fix),
            "{ran:?}"
        );
    }
}
