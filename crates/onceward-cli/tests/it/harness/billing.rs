//! The config that most tests start from.

use serde_json::{Value, json};

use super::{Answer, Mock, Project, Seen, call};

pub(crate) const BANK_KEY: &str = "sk_test/with+odd=chars";

/// The agent `main` with the effect `charge`, which `more` goes on describing.
pub(crate) fn charging(more: &str) -> String {
    let tables = r#"
        [agents.main]
        model = "main"
        tools = ["charge"]

        [tools.charge]
        kind = "effect"
        description = "Charge an order."
        parameters = { type = "object", properties = { order = { type = "string" }, cents = { type = "integer" } } }
        key = "charge-{{ args.order }}"
        request.method = "POST"
        request.url = "${BANK_URL}/charges/{{ args.order }}"
        request.headers = { Authorization = "Bearer ${BANK_KEY}", Idempotency-Key = "{{ idempotency_key }}" }
    "#;
    format!("{tables}\n{more}")
}

/// A project whose `BANK_URL` is a mock.
pub(crate) async fn with_bank(
    tables: &str,
    answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
) -> (Project, Mock) {
    let bank = Mock::start(answer).await;
    (
        Project::new(tables)
            .await
            .variable("BANK_URL", &bank.url)
            .variable("BANK_KEY", BANK_KEY),
        bank,
    )
}

/// The message that makes the model charge this order.
pub(crate) fn charge(order: &str) -> String {
    call("charge", order_of(order))
}

pub(crate) fn order_of(order: &str) -> Value {
    json!({"order": order, "cents": 900})
}
