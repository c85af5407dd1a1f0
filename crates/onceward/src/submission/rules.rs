//! When a submission is a repeat, and when an action may be tried again.

use std::time::Duration;

use super::{ActionRecord, ActionState, Submitted};
use crate::trace::{Fold, Phase, Timestamp};

/// What a submission means, given the thread that equal submissions share.
pub(crate) enum Meaning {
    /// It starts an action, as the thread's next turn.
    New,
    Repeat(Box<ActionRecord>),
    /// It reads what may have changed since. It gets a thread of its own, so that polling does not grow
    /// the shared one.
    ReadAfresh,
}

/// `now` is no later than the database's clock, so the window never ends early.
pub(crate) fn meaning(
    fold: &Fold,
    submitted: &Submitted,
    window: Duration,
    now: Timestamp,
) -> Meaning {
    let Some(latest) = ActionRecord::latest(fold) else {
        return Meaning::New;
    };
    let is_over = latest.state().is_over();
    if latest.is_bare_proposal() && (is_over || !submitted.proposed) {
        return Meaning::New;
    }
    let Some(ended_by) = latest.status.ended_by else {
        return Meaning::Repeat(Box::new(latest));
    };
    if submitted.repeatable && latest.submitted.repeatable && !latest.status.has_asked {
        return Meaning::ReadAfresh;
    }

    let has_scope = submitted.scope.is_some();
    let has_follow_ups_left = fold.phase == Phase::Open;
    let is_in_window = now.since(fold.trace.at(ended_by).time) < window;
    if has_scope || has_follow_ups_left || is_in_window {
        Meaning::Repeat(Box::new(latest))
    } else {
        Meaning::New
    }
}

/// `None` if the action certainly did not happen, or was released, and may be tried again.
pub(crate) fn why_no_retry(fold: &Fold, action: &ActionRecord) -> Option<&'static str> {
    let status = &action.status;
    match status.state {
        ActionState::Running | ActionState::Waiting => Some("it is not over"),
        ActionState::Pending | ActionState::InDoubt => Some("it may have happened"),
        _ if status.may_have_acted => Some("it may have happened"),
        ActionState::Done | ActionState::AlreadyDone if !status.is_released => Some("it is done"),
        _ if !action.is_latest(fold) => Some("an equal action was submitted after it"),
        _ => None,
    }
}
