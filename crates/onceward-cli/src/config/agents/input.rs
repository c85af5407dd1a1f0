//! An agent whose input has a schema from the file.

use onceward::json::Schema;
use onceward::{Agent, Graph, Model, OnBusy, ReactAgent, StepError, Turn};
use serde_json::Value;

pub(super) struct WithInput {
    agent: ReactAgent<Value>,
    schema: Schema,
}

impl WithInput {
    pub(super) fn new(agent: ReactAgent, schema: Schema) -> Self {
        Self {
            agent: agent.input(),
            schema,
        }
    }
}

impl Agent for WithInput {
    type Input = Value;

    fn build(&self, turn: &Turn, input: Value) -> Result<Graph, StepError> {
        self.agent.build(turn, input)
    }

    fn input_schema(&self) -> Option<Schema> {
        Some(self.schema.clone())
    }

    fn models(&self) -> &[Model] {
        self.agent.models()
    }

    fn sample(&self) -> Option<Graph> {
        self.agent.sample()
    }

    fn on_busy(&self) -> OnBusy {
        Agent::on_busy(&self.agent)
    }
}
