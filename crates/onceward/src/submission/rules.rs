//! When a submission is a repeat, and when an action may be tried again or start.

use std::time::Duration;

use super::status::ONLY_PROPOSED;
use super::{ActionRecord, ActionState, Submitted, is_action_thread};
use crate::trace::{Alarm, Fold, Phase, Site, Timestamp};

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
        _ if is_overtaken(fold, action) => Some("an equal action was reported as done meanwhile"),
        _ => None,
    }
}

/// Whether an earlier action of this thread has turned out to be done since this one began.
fn is_overtaken(fold: &Fold, action: &ActionRecord) -> bool {
    let mut late_news = fold
        .trace
        .since(action.first_input)
        .filter(|event| event.turn < action.first_turn);
    late_news.any(|event| {
        let is_done = event
            .get::<Alarm>()
            .is_some_and(|alarm| alarm.takes_key_back);
        is_done && is_submitted_call(fold, event.site())
    })
}

/// Whether this is the place of an action's own call, and not of a follow-up.
pub(crate) fn is_submitted_call(fold: &Fold, site: Site) -> bool {
    is_action_thread(fold) && site.step == 0 && site.call.is_some()
}

/// Why the call at this place must not start, though it has passed its gate.
pub(crate) fn why_no_start(fold: &Fold, site: Site) -> Option<&'static str> {
    if !is_submitted_call(fold, site) {
        return None;
    }
    let action = ActionRecord::of_turn(fold, site.turn)?;
    if action.is_bare_proposal() {
        return Some(ONLY_PROPOSED);
    }
    if is_overtaken(fold, &action) {
        return Some("an equal action was reported as done meanwhile, so this one was not sent");
    }
    // A key does not always stop this: an approver's edit changes the default key.
    action
        .is_overruled
        .then_some("an earlier try was reported as taken, so this one was not sent")
}
