//! A model that pays, calls other agents and hands over, all in one reply if it likes.

use std::sync::Arc;

use onceward::model::{Deltas, Message, ModelError, ModelRequest, Provider};
use onceward::trace::ModelOutput;
use serde_json::json;

use crate::fault::Fault;
use crate::people;
use crate::plan::SERVICES;
use crate::world::World;

/// Models stop calling tools once a seed has this many threads.
const ENOUGH_THREADS: usize = 24;

pub(super) struct Delegator(pub(super) Arc<World>);

impl Provider for Delegator {
    async fn generate(
        &self,
        request: &ModelRequest,
        _: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let (world, dice) = (&self.0, &self.0.dice);
        tokio::time::sleep(dice.ms(0, dice.of([0, 20, 2000]))).await;
        if world.strikes(Fault::ModelFails) {
            return Err(ModelError::transient("overloaded"));
        }
        let newest_first = request.messages.iter().rev();
        let replies = newest_first.take_while(|message| !matches!(message, Message::User(_)));
        let has_said_enough = replies.count() as u64 >= dice.of([1, 1, 2, 4]);
        if has_said_enough || world.database.threads().len() >= ENOUGH_THREADS {
            return Ok(ModelOutput::text(format!("Done, #{}.", world.serial())));
        }
        let mut output = ModelOutput::default();
        for _ in 0..dice.of([1, 1, 2, 3]) {
            let tool = dice.pick(&request.tools).expect("every agent has tools");
            let args = if SERVICES.iter().any(|name| tool.name.starts_with(name)) {
                json!({
                    "order": dice.between(1, world.plan.orders),
                    "amount_cents": dice.of([100, 100, 100, 200, 400]),
                })
            } else if tool.name.starts_with("transfer_to_") || world.strikes(Fault::BadCall) {
                json!({})
            } else {
                json!({"input": people::input(world)})
            };
            output = output.and_call(&tool.name, args);
        }
        Ok(output)
    }
}
