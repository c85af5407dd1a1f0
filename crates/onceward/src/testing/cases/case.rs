//! A case: a conversation, what answers it, and what must come of it.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::pattern::Pattern;
use crate::trace::{ModelOutput, Timestamp, ToolOutput};

/// A conversation with an agent or its actions, with the replies of tools and people, and what must and must
/// not happen. [`CaseTest`](super::CaseTest) runs it.
#[derive(Clone, Default)]
pub struct Case {
    pub(super) name: String,
    pub(super) file: String,
    pub(super) line: usize,
    pub(super) agent: Option<String>,
    pub(super) owner: String,
    pub(super) tenant: String,
    pub(super) metadata: Option<Value>,
    pub(super) replies: Vec<Reply>,
    pub(super) earlier: Vec<Earlier>,
    pub(super) steps: Vec<Step>,
    pub(super) expect: Expect,
    /// When its thread was opened, if it is a recording.
    pub(super) recorded_at: Option<Timestamp>,
    /// What each request of a recording was about.
    pub(super) recorded_requests: Vec<Value>,
}

impl Case {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_recording(&self) -> bool {
        self.recorded_at.is_some()
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Case").field(&self.name).finish()
    }
}

/// One message or action, and all that follows from it.
#[derive(Clone, Default)]
pub(super) struct Step {
    pub(super) line: usize,
    /// The time that passes before it.
    pub(super) after: Duration,
    pub(super) opening: Option<Opening>,
    pub(super) chosen_model: Option<String>,
    pub(super) script: Vec<ScriptLine>,
    pub(super) replies: Vec<Reply>,
    pub(super) people: Vec<Answer>,
    /// The turn is cancelled at the end, if it is still open.
    pub(super) cancel: bool,
    pub(super) expect: Expect,
}

#[derive(Clone)]
pub(super) enum Opening {
    User(Value),
    Action(Call),
}

#[derive(Clone, Default)]
pub(super) struct Call {
    pub(super) tool: String,
    pub(super) args: Value,
    pub(super) scope: Option<String>,
    pub(super) metadata: Option<Value>,
    pub(super) retry: bool,
}

/// One reply of the scripted model.
#[derive(Clone, Default)]
pub(super) struct ScriptLine {
    pub(super) line: usize,
    pub(super) agent: Option<String>,
    /// Words of the latest message to that agent.
    pub(super) when: Option<String>,
    pub(super) output: ModelOutput,
    /// A call of it is meant to be turned away unrun.
    pub(super) is_invalid: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Tool,
    Fact,
    AgentFacts,
}

impl Source {
    pub(super) const ALL: [Self; 3] = [Self::Tool, Self::Fact, Self::AgentFacts];

    /// Its key in a case file.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Tool => "tools",
            Self::Fact => "facts",
            Self::AgentFacts => "agent_facts",
        }
    }
}

/// The name of a fact's reply that answers for all the facts of a call.
pub(super) const ANY_FACT: &str = "*";

/// What a tool or a fact replies.
#[derive(Clone, PartialEq)]
pub(super) struct Reply {
    pub(super) line: usize,
    pub(super) source: Source,
    pub(super) name: String,
    /// For a fact, the one tool that it answers.
    pub(super) tool: Option<String>,
    pub(super) when: When,
    pub(super) gives: Gives,
}

/// The calls that a reply is for.
#[derive(Clone, PartialEq)]
pub(super) enum When {
    Always,
    Including(Value),
    Exactly(Value),
}

#[derive(Clone, PartialEq)]
pub(super) enum Gives {
    Returns(Value),
    /// A repeatable tool's result that has more than a value.
    Output(ToolOutput),
    /// A fact as it was stored.
    Kept(Value),
    Refused(String),
    Error(String),
    Pending,
}

/// An effect that another thread has done.
#[derive(Clone, Default)]
pub(super) struct Earlier {
    pub(super) kind: String,
    pub(super) key: String,
    /// `None` equals no arguments, so it is a conflict.
    pub(super) args: Option<Value>,
    pub(super) returns: Value,
}

/// How people decide one request.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) line: usize,
    pub(super) request: Pattern,
    /// In a replay, all of what was asked. Nothing else gets this answer.
    pub(super) covers: Option<Value>,
    pub(super) decision: Decision,
    pub(super) is_optional: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Decision {
    /// With any edits.
    Approve(Option<Value>),
    /// With any reason.
    Reject(Option<String>),
    Value(Value),
    Dismiss,
    Expire,
}

#[derive(Clone, Default)]
pub(super) struct Expect {
    pub(super) checks: Vec<(usize, Check)>,
}

#[derive(Clone)]
pub(super) enum Check {
    /// These and no others, in any order.
    Exactly(Deed, Vec<Pattern>),
    AtLeast(Deed, Vec<Pattern>),
    NoneOf(Deed, Vec<Pattern>),
    Said(Vec<String>),
    NotSaid(Vec<String>),
    State(String),
    Agent(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deed {
    Sent,
    Asked,
    Called,
}

impl Deed {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::Asked => "asked",
            Self::Called => "called",
        }
    }
}
