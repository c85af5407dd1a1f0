//! Stands in for a model: it looks up the order that the user names, and then charges it.

use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use serde_json::json;

pub(crate) struct StandIn;

impl Provider for StandIn {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let mut numbers = request
            .last_user_text()
            .split(|c: char| !c.is_ascii_digit());
        let Some(order_id) = numbers.find(|number| !number.is_empty()) else {
            return Ok(ModelOutput::text("Which order shall I charge?"));
        };
        Ok(match request.last_results().first() {
            None => ModelOutput::call("lookup_order", json!({"order_id": order_id})),
            Some(result) if result.is_error => {
                ModelOutput::text(format!("Order {order_id}: {}", result.text))
            }
            Some(result) if result.tool == "lookup_order" => {
                ModelOutput::call("charge_card", json!({"order_id": order_id}))
            }
            Some(_) => ModelOutput::text(format!("Order {order_id} is paid.")),
        })
    }
}
