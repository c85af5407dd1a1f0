//! A runtime for AI agents that take actions nobody can take back: refunds, charges, mail.
//!
//! > An effect is sent once. It is sent again only when the service provably did not take it, under a
//! > guarantee that its author declared for the service, or after a person's recorded decision.
//!
//! A [`Catalog`] holds a store and agents. An [`Agent`] builds a [`Graph`] for each turn. A [`Thread`] is
//! an append-only [`Trace`] of events, from which everything else is derived. An [`Effect`] is an action
//! under the promise above, and an [`Approval`] is a gate in front of one.

mod agents;
mod context;
mod effect;
pub mod graph;
pub mod json;
pub mod model;
#[cfg(feature = "prompts")]
pub mod prompt;
mod request;
mod runtime;
pub mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod tool;
pub mod trace;
mod turn;

pub use agents::{Done, ReactAgent, SetupError};
pub use context::Context;
pub use effect::{Attempt, Effect, EffectError, Found, Intent, LookUp, OnCancel, Recovery, Verdict};
#[doc(no_inline)]
pub use graph::{EffectStep, Graph, ModelStep, Outputs, RequestStep, SleepStep, ToolStep};
#[doc(no_inline)]
pub use model::{Messages, Model};
pub use request::{AnswerError, Approval, OPERATOR, Question, User};
pub use runtime::{
    Agent, AgentInfo, Catalog, Error, Notice, Run, Thread, TurnOptions, Update, Updates, Worker,
};
#[doc(no_inline)]
pub use store::Store;
pub use tool::Tool;
#[doc(no_inline)]
pub use trace::{Outcome, State, ThreadId, Trace};
pub use turn::{StepError, Turn};
