//! Tools that stand for other agents.

use std::future::ready;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Tool;
use crate::context::Context;
use crate::json::Schema;
use crate::step_error::StepError;

#[derive(Clone, Debug)]
pub(crate) enum Peer {
    /// The call's argument `input` is the agent's input.
    WithInput(String),
    /// All the call's arguments are.
    WithArguments(String),
    Handoff(String),
}

impl Peer {
    pub(crate) fn agent(&self) -> &str {
        let (Self::WithInput(agent) | Self::WithArguments(agent) | Self::Handoff(agent)) = self;
        agent
    }

    /// `None` for a handoff, which starts no child.
    pub(crate) fn input_in<'a>(&self, args: &'a Value) -> Option<&'a Value> {
        match self {
            Self::WithInput(_) => Some(&args["input"]),
            Self::WithArguments(_) => Some(args),
            Self::Handoff(_) => None,
        }
    }
}

impl Tool {
    /// The catalog's agent of this name, as a tool that takes a message. Each call runs as a child thread with
    /// its parent's owner, tenant and metadata, and its result is that thread's answer.
    pub fn agent(name: &str, description: &str) -> Self {
        let input = json!({
            "type": "string",
            "description": "What to do, with all that is needed for it. The agent sees nothing else of this conversation.",
        });
        Self::calling(
            Peer::WithInput(name.to_owned()),
            description,
            with_input(input),
        )
    }

    /// As [`agent`](Self::agent), for an agent with a typed input. The call's arguments are that input.
    pub fn typed_agent(name: &str, description: &str, input: Schema) -> Self {
        Self::calling(Peer::WithArguments(name.to_owned()), description, input)
    }

    pub(crate) fn branch(agent: &str) -> Self {
        Self::calling(Peer::WithInput(agent.to_owned()), "", with_input(json!({})))
    }

    fn calling(peer: Peer, description: &str, parameters: Schema) -> Self {
        let refuse = |_: Context| {
            ready(Err::<(), _>(StepError::permanent(
                "an agent runs as a child thread",
            )))
        };
        Self::repeatable(peer.agent(), description, parameters, refuse).standing_for(peer)
    }

    pub(crate) fn standing_for(mut self, peer: Peer) -> Self {
        self.job.peer = Some(Arc::new(peer));
        self
    }

    /// The agent that a call of it runs as a child thread.
    #[doc(hidden)]
    pub fn called_agent(&self) -> Option<&str> {
        let peer = self.job.peer.as_deref()?;
        (!matches!(peer, Peer::Handoff(_))).then(|| peer.agent())
    }

    /// The agent that a call of it hands the conversation to.
    #[doc(hidden)]
    pub fn handoff_agent(&self) -> Option<&str> {
        let peer = self.job.peer.as_deref()?;
        matches!(peer, Peer::Handoff(_)).then(|| peer.agent())
    }
}

fn with_input(input: Value) -> Schema {
    let schema = json!({
        "type": "object",
        "properties": {"input": input},
        "required": ["input"],
        "additionalProperties": false,
    });
    Schema::new(schema).expect("this is a valid schema")
}
