//! `[agents.NAME.facts]`: what is fetched when a turn opens, for the prompt to read.

use std::sync::Arc;

use onceward::trace::Input;
use onceward::{Context, StepError};
use serde_json::{Map, Value, json};

use super::call::Reader;
use super::facts::Fact;
use super::mcp::Servers;
use super::table::DEFAULT_TIMEOUT;
use crate::Result;
use crate::config::source::{Node, Variables};
use crate::config::template::{Scope, Values};

pub(crate) struct TurnFacts {
    facts: Vec<Fact>,
    variables: Arc<Variables>,
}

impl TurnFacts {
    pub(super) fn read(agent: &Node<'_>, servers: &Servers) -> Result<Option<Self>> {
        let reader = Reader {
            servers,
            timeout: DEFAULT_TIMEOUT,
        };
        let mut scope = Scope::of_tool(Value::Null).without("args").with(&["input"]);
        let facts = Fact::read_all(agent, reader, &mut scope)?;
        let variables = agent.file.variables.clone();
        Ok((!facts.is_empty()).then_some(Self { facts, variables }))
    }

    pub(crate) async fn fetch(self: Arc<Self>, cx: Context) -> Result<Value, StepError> {
        let opening = cx
            .trace()
            .this_turn()
            .find_map(|event| event.get::<Input>());
        let values = Values::of_turn(cx.turn()).with("input", opening.map(|input| &input.value));
        let facts = Fact::fetch_all(&self.facts, &values, &json!({}), Map::new()).await?;
        Ok(self.variables.redact_json(&facts))
    }
}
