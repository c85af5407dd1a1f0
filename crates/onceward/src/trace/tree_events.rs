//! Events of several agents: children, handoffs and queued messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Input, Request, RequestId, State, ThreadId, Timestamp, Usage, is_default};

/// What a child thread knows of the thread that started it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parent {
    /// The thread that started it.
    pub thread: ThreadId,
    /// The thread at the top of its tree.
    pub root: ThreadId,
    /// It is a background action, and its parent does not wait for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: bool,
    pub(crate) nonce: u64,
    /// The start of its default keys, which names the root's turn.
    pub(crate) key_prefix: String,
    /// The agents above it, from the root down.
    pub(crate) agents: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) allowance: Allowance,
}

impl Parent {
    /// The start of all the root's default keys: `key_prefix` without its turn.
    pub(crate) fn root_prefix(&self) -> &str {
        let without_slash = self.key_prefix.trim_end_matches('/');
        without_slash.trim_end_matches(|c: char| c.is_ascii_digit())
    }
}

/// What a child may use, together with all below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) descendants: u32,
}

/// A call starts a child thread: a sub-agent, a branch or a background action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Child {
    /// The child.
    pub thread: ThreadId,
    /// Its agent. For a background action, its tool.
    pub name: String,
    /// Its input. A background action's is its call's arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: Value,
    /// The call does not wait for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) allowance: Allowance,
}

/// A thread below this one has opened a request. That thread records its answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChildRequest {
    /// The thread that asks.
    pub thread: ThreadId,
    /// The agent that asks.
    pub agent: String,
    /// When it asked.
    pub asked_at: Timestamp,
    /// The request.
    pub request: Request,
    /// It is about a call that no model made, whose arguments are for staff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// The child that passed it on.
    pub(crate) via: ThreadId,
}

impl ChildRequest {
    /// The id by which it is answered.
    pub fn id(&self) -> RequestId {
        RequestId::new(self.thread, self.request.tag)
    }
}

/// A child says where it stands. If its turn is over, the call's output follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChildNews {
    /// The child.
    pub thread: ThreadId,
    /// Its state. While a failure will be retried, that is `sleeping`.
    pub state: State,
    /// Whether it, or a thread below it, has an effect in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_doubt: bool,
    /// The requests from it, or from below it, that are open no longer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closed: Vec<RequestId>,
    /// The tokens that it and all below it have used so far, by model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: BTreeMap<String, Usage>,
    /// How many threads are below it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) descendants: u32,
    /// How many events it had. Older news that comes later is dropped.
    pub(crate) events: u64,
}

/// The thread's parent and children have been told of all its events before `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivered {
    pub(crate) until: u64,
}

/// Another agent takes over the turn, and gets the later ones. A plain step can return one, as its last output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Handoff {
    /// The agent that takes over.
    pub agent: String,
}

impl Handoff {
    /// A handoff to the agent of this name.
    pub fn to(agent: impl Into<String>) -> Self {
        Self {
            agent: agent.into(),
        }
    }
}

/// An input that opens a turn once the thread is free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queued {
    /// The input.
    pub input: Input,
}

/// Marks an input as the outcome of a background action. Only the runtime writes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BackgroundOutcome {
    /// The action's thread.
    pub thread: ThreadId,
    /// Its tool.
    pub tool: String,
    /// Its arguments, as they were submitted.
    pub args: Value,
    /// Its [state](crate::action::ActionState), by name.
    pub state: String,
    /// What its tool returned, or null.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Value,
    /// The turn of that thread which this is the outcome of.
    pub(crate) turn: u32,
    /// How many events that thread had. An older outcome that comes later is dropped.
    pub(crate) events: u64,
}
