//! What answers in place of services while an agent is tested or replayed.
//!
//! A deploy that has stand-ins gives them to every turn. The runner then enters no `perform`, look-up or
//! repeatable tool: it asks them instead, whatever language the tool is written in.

use std::sync::Arc;

use serde_json::Value;

use crate::model::{ModelError, ModelRequest};
use crate::step_error::StepError;
use crate::trace::{Action, EffectResult, Site, ThreadId, ToolOutput};

pub(crate) trait StandIns: Send + Sync {
    /// Whether a script answers in place of the models.
    fn is_scripted(&self) -> bool;

    /// `None` lets the real model answer.
    fn model(&self, seat: &Seat, site: Site, request: &ModelRequest) -> Option<Generated>;

    /// A repeatable tool's result. `written` has the arguments before their defaults were filled in.
    fn call(&self, seat: &Seat, site: Site, written: &Value, args: &Value) -> ToolOutput;

    /// One attempt. A service that `knows_keys` drops a repeat of an idempotency key.
    fn send(&self, seat: &Seat, action: &Action, key: &str, knows_keys: bool) -> Served;

    /// What the service did with this idempotency key.
    fn look_up(&self, key: &str) -> Option<Served>;

    /// `is_alike` says whether other arguments would have fetched the same.
    fn fact(
        &self,
        seat: &Seat,
        name: &str,
        args: &Value,
        is_alike: &dyn Fn(&Value) -> bool,
    ) -> Result<GivenFact, StepError>;

    /// All the facts that an agent fetches before a turn.
    fn agent_facts(&self, seat: &Seat) -> Result<Value, StepError>;

    /// The action's result, if a thread outside the scratch store has its key.
    fn done_before(&self, action: &Action) -> Option<EffectResult>;
}

pub(crate) type Generated = Result<crate::trace::ModelOutput, ModelError>;

/// The stand-ins, with who asks them.
#[derive(Clone)]
#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) struct Seat {
    pub(crate) stand_ins: Arc<dyn StandIns>,
    pub(crate) thread: ThreadId,
    pub(crate) agent: String,
    /// The tool or the effect node. It is empty elsewhere.
    pub(crate) tool: String,
}

/// What a stand-in service did with an attempt.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) enum Served {
    Done(Value),
    Refused(String),
    Pending,
}

/// A fact from a test case or a recording. Outside the compatibility promise.
#[derive(Clone, Debug)]
pub enum GivenFact {
    /// What its service replies.
    Reply(Value),
    /// What was kept of a reply.
    Kept(Value),
}
