//! The tools that this process takes actions for.

use std::time::Duration;

use serde_json::Value;

use super::Agent;
use crate::graph::Graph;
use crate::runtime::error::Error;
use crate::step_error::StepError;
use crate::tool::Tool;
use crate::turn::Turn;

#[derive(Clone, Default)]
pub(crate) struct Offer {
    pub(crate) tools: Vec<Tool>,
    pub(crate) repeat_window: Duration,
}

impl Offer {
    pub(crate) fn tool(&self, name: &str) -> Result<&Tool, Error> {
        let found = self.tools.iter().find(|tool| tool.spec().name == name);
        found.ok_or_else(|| Error::UnknownTool(name.to_owned()))
    }
}

/// The agent of actions in a process that has only background ones.
pub(crate) struct NoActions;

impl Agent for NoActions {
    type Input = Value;

    fn build(&self, _: &Turn, _: Value) -> Result<Graph, StepError> {
        Err(StepError::permanent("this deploy takes no actions"))
    }
}
