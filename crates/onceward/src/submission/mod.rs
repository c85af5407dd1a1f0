//! What an action is, as pure functions of its thread's trace.
//!
//! Equal submissions share one thread, whose id is their hash. Each **try** of an action is a turn: the
//! first submission, and each `retry`. Once the repeat window has passed, a further turn starts a new action.

mod id;
mod record;
mod rules;
mod state;
mod status;
mod submitted;
mod text;

pub use id::ActionId;
pub(crate) use record::ActionRecord;
pub(crate) use rules::{Meaning, is_submitted_call, meaning, why_no_retry, why_no_start};
pub use state::ActionState;
pub use submitted::Submission;
pub(crate) use submitted::Submitted;

use crate::trace::Fold;

/// The built-in agent whose threads are actions. Give it to a query to list them.
pub const AGENT: &str = "onceward.actions";

pub(crate) fn is_action_thread(fold: &Fold) -> bool {
    fold.opened().agent == AGENT
}
