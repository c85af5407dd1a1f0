//! Neither command reaches a service, whatever the config, the model or the case does.

use serde_json::json;

use super::{assert_says, change, shop_answer};
use crate::harness::{FINANCE_1, Mock, Project, call, eventually};

/// Every way in which a config file reaches out leads to one mock, or to a command that leaves a file.
const EVERY_WAY_OUT: &str = r#"
[[notify]]
url = "${SHOP_URL}/hook"
secret = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"

[mcp.local]
command = ["/bin/sh", "-c", ": > started"]

[mcp.remote]
url = "${SHOP_URL}/mcp"
oauth = "shop"

[oauth.shop]
token_url = "${SHOP_URL}/token"
client_id = "a"
client_secret = "bbbbbbbbbbbb"

[slack]
bot_token = "xoxb-aaaaaaaaaaaa"
signing_secret = "ssssssssssssssssssssssss"
api_url = "${SHOP_URL}/slack"
channels = { finance = "C0123" }

[agents.main]
model = "main"
tools = ["lookup", "refund", "trip"]

[tools.lookup]
kind = "repeatable"
description = "Look up."
facts.who.request = { method = "GET", url = "${SHOP_URL}/orders/who" }
request = { method = "GET", url = "${SHOP_URL}/orders/1" }

[tools.refund]
kind = "effect"
description = "Refund."
facts.order.request = { method = "GET", url = "${SHOP_URL}/orders/1" }
request = { method = "POST", url = "${SHOP_URL}/refunds" }
approval = { role = "finance" }
then = ["mail"]
recovery.look_up = { request = { method = "GET", url = "${SHOP_URL}/refunds" }, done_when = "status == 201", absent_when = "status == 200" }
recovery.look_up_first = true

[tools.mail]
kind = "effect"
request = { method = "POST", url = "${SHOP_URL}/mail" }

[tools.trip]
kind = "sequence"
description = "Book."
steps = ["flight", "hotel"]

[tools.flight]
kind = "effect"
undo = "unbook"
request = { method = "POST", url = "${SHOP_URL}/flights" }

[tools.hotel]
kind = "effect"
request = { method = "POST", url = "${SHOP_URL}/hotels" }
refused_when = "status == 200"

[tools.unbook]
kind = "effect"
request = { method = "POST", url = "${SHOP_URL}/unbook" }
"#;

const CASE: &str = r#"
user: |
  call lookup {}
  call refund {}
  call trip {}
  call local.pay {}
  call remote.pay {}
model:
  - calls: [{ call: lookup }, { call: refund }, { call: trip }, { call: local.pay }, { call: remote.pay }]
  - Done.
people: [approve, approve, approve]
expect:
  sent: [refund, mail, flight, hotel, unbook, local.pay, remote.pay]
"#;

const REPLIES: &str = "
facts: { order: { returns: {} } }
tools:
  lookup: { returns: found }
  refund: { returns: {} }
  mail: { returns: {} }
  flight: { returns: {} }
  hotel: { refused: full }
  unbook: { returns: {} }
  local.pay: { returns: {} }
  remote.pay: { returns: {} }
";

#[tokio::test]
async fn neither_command_reaches_a_service() {
    let shop = Mock::start(shop_answer).await;
    let project = Project::new(EVERY_WAY_OUT).await;
    let project = project.variable("SHOP_URL", &shop.url);

    // Served, this config does reach out.
    let served = project.serve().await;
    let calls = ["lookup", "trip", "refund"].map(|tool| call(tool, json!({})));
    let thread = served.start(&calls.join("\n")).await;
    served.approve(FINANCE_1, &thread).await;
    served.until(&thread, "finished").await;
    for way in [
        "GET /orders/who",
        "GET /refunds",
        "POST /mail",
        "POST /unbook",
        "POST /hook",
    ] {
        eventually(way, async || shop.seen(way).pop()).await;
    }
    served.kill().await;

    // A mock of its own, since a notice may still be on its way to the first.
    let shop = Mock::start(shop_answer).await;
    let project = project.variable("SHOP_URL", &shop.url);
    change(
        &project,
        r#""trip"]"#,
        r#""trip", "local.pay", "remote.pay"]"#,
    );
    project.write("answered.yaml", format!("{CASE}{REPLIES}"));
    project.write("unanswered.yaml", CASE);
    for (command, code, said) in [
        ("test answered.yaml", 0, "no MCP server is asked"),
        ("test answered.yaml --crash", 0, " crashes"),
        ("test unanswered.yaml", 1, "no reply for the tool lookup"),
        (
            "test unanswered.yaml --repeat 2",
            1,
            "no reply for the fact",
        ),
        ("replay --since 1d", 0, "1 thread: 0 with other actions"),
        ("replay --since 1d --recorded-model", 0, "1 the same"),
    ] {
        let args: Vec<&str> = command.split(' ').collect();
        assert_says(&project.run(&args).await, code, &[said]);
    }

    // A model that does what the recording never did.
    let wild = ["local.pay", "remote.pay", "refund"].map(|tool| call(tool, json!({})));
    let wild = Mock::model_that_hears(wild.join("\n")).await;
    let project = project.variable("MODEL_URL", &format!("{}/v1", wild.url));
    change(&project, "approval = { role = \"finance\" }", "");
    change(&project, "/refunds\" }\n", "/refunds/v2\" }\n");
    let ran = project.run(&["replay", "--since", "1d"]).await;
    assert_says(&ran, 0, &["1 with other actions"]);

    assert_eq!(shop.seen("").len(), 0, "{:?}", shop.seen(""));
    assert!(!project.path("started").exists());
}
