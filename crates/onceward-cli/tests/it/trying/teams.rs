//! Sub-agents, handoffs, background effects and agents' facts, from a config file.

use serde_json::json;

use super::{assert_says, change, shop_answer};
use crate::harness::{Mock, Project, call, eventually};

const TEAM: &str = r#"
[agents.main]
model = "main"
system = "The total is {{ facts.order.total }}."
facts.order.request = { method = "GET", url = "${SHOP_URL}/orders/latest" }
agents = ["research"]
handoffs = ["billing"]
tools = ["refund"]

[agents.research]
description = "Looks things up."
model = "main"
tools = ["lookup"]

[agents.billing]
description = "Bills."
model = "main"

[tools.lookup]
kind = "repeatable"
description = "Look up."
request = { method = "GET", url = "${SHOP_URL}/orders/7" }

[tools.refund]
kind = "effect"
description = "Refund."
background = true
request = { method = "POST", url = "${SHOP_URL}/refunds" }
"#;

#[tokio::test]
async fn a_team_is_replayed_and_saved_with_no_call_to_a_service() {
    let shop = Mock::start(shop_answer).await;
    let project = Project::new(TEAM).await.variable("SHOP_URL", &shop.url);
    let served = project.serve().await;
    let calls = [
        call("research", json!({"input": call("lookup", json!({}))})),
        call("refund", json!({})),
        call("transfer_to_billing", json!({})),
    ];
    let thread = served.start(&calls.join("\n")).await;
    let has_heard = async || served.events(&thread, "finished").await.get(1).cloned();
    eventually("the refund's outcome has had its turn", has_heard).await;
    served.kill().await;
    let id = thread["id"].as_str().unwrap();
    let calls = shop.seen("").len();
    assert_eq!(calls, 3);

    let replay = ["replay", id, "--recorded-model", "--fail-on=answers"];
    assert_says(&project.run(&replay).await, 0, &["1 the same"]);
    let ran = project.run(&["replay", id, "--fail-on=gates"]).await;
    assert_says(&ran, 0, &["0 with other actions"]);
    project.run(&["replay", id, "--save=cases/team.yaml"]).await;
    assert_says(&project.run(&["test"]).await, 0, &["1 passed"]);

    change(
        &project,
        "background = true",
        "background = true\napproval = { role = 'finance' }",
    );
    let gate = "needed no approval, now needs approval by \"finance\"";
    assert_says(&project.run(&replay).await, 1, &[gate]);
    assert_eq!(shop.seen("").len(), calls);
}
