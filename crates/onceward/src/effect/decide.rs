//! The recovery decision: a pure function of the evidence.

use std::time::Duration;

use super::{Policy, Verdict};
use crate::trace::{
    AttemptEnd, AttemptRecord, Basis, Caution, EffectIntent, EffectRecord, Finding, Guarantee,
    Timestamp, whole_ms,
};

/// After this many, only a person orders another attempt.
const MAX_ATTEMPTS: usize = 500;
/// Where recovery is meant to run unattended, fewer failed look-ups in a row call nobody.
const MAX_FAILED_LOOK_UPS: usize = 3;

/// What is true now, beside the effect's record.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) timeout: Duration,
    /// No later than the database's clock.
    pub(crate) now: Timestamp,
    pub(crate) cancelled: bool,
    /// A person answered `retry`, and no cancel has come since.
    pub(crate) may_retry: bool,
    pub(crate) look: Option<Look>,
}

/// A look-up that has just ended, and has settled nothing.
#[derive(Clone, Copy)]
pub(crate) struct Look {
    pub(crate) finding: Finding,
    /// No later than its start.
    pub(crate) began: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decision {
    /// The store must refuse the intent after `not_after`.
    Resend {
        basis: Basis,
        not_after: Option<Timestamp>,
    },
    /// The turn was cancelled and no attempt was taken.
    GiveUp,
    Wait(Duration),
    Ask,
}

/// A quarter of the effect's age: quick while the fault is fresh, and few events when it lasts.
pub(crate) fn backoff(effect: &EffectRecord, now: Timestamp) -> Duration {
    (now.since(effect.first().time) / 4).clamp(Duration::from_secs(1), Duration::from_hours(1))
}

/// Whether a look-up could tell anything new.
pub(crate) fn may_have_landed(effect: &EffectRecord) -> bool {
    !effect.attempts().iter().all(AttemptRecord::did_nothing)
}

/// Whether a refusal that a look-up shows is the end. It may be that of one request only, even of an
/// earlier claim's, while another is on its way or does not show yet.
pub(crate) fn refusal_settles(effect: &EffectRecord, policy: &Policy, began: Timestamp) -> bool {
    let mut reached = effect.attempts();
    reached.retain(|attempt| attempt.end != Some(AttemptEnd::NotTaken));
    // Within its key's window the service treats all attempts as one.
    let is_one_request = effect.intent().claim.number == 0
        && reached
            .iter()
            .skip(1)
            .all(|attempt| attempt.basis == Basis::KeyWindow);
    let has_settled = |ms| over_at(&reached).is_some_and(|time| began >= time.plus_ms(ms));
    is_one_request || allowed(effect, policy).settle_ms.is_some_and(has_settled)
}

/// When the last of these attempts was over, if that is known.
fn over_at(attempts: &[AttemptRecord]) -> Option<Timestamp> {
    let mut latest = Timestamp::default();
    for attempt in attempts {
        latest = latest.max(attempt.over_at?);
    }
    Some(latest)
}

pub(crate) fn decide(effect: &EffectRecord, situation: Situation<'_>) -> Decision {
    let Situation {
        policy, now, look, ..
    } = situation;
    let shows_pending = look.is_some_and(|look| look.finding == Finding::Pending);
    let found_pending = shows_pending.then_some(now);
    if let Some(since) = effect.pending_since().or(found_pending) {
        let left = (since + policy.pending_limit).since(now);
        return match left {
            Duration::ZERO => Decision::Ask,
            _ if policy.guarantee.look_up => Decision::Wait(left.min(backoff(effect, now))),
            _ => Decision::Wait(left),
        };
    }
    if situation.may_retry {
        return resend(Basis::Person);
    }
    let attempts = effect.attempts();
    let by_itself = !situation.cancelled && attempts.len() < MAX_ATTEMPTS;
    let is_in_time = now < effect.first().time + policy.not_taken_limit;
    if attempts.iter().all(AttemptRecord::did_nothing) {
        if situation.cancelled {
            return Decision::GiveUp;
        }

        return if by_itself && is_in_time {
            resend(Basis::NotTaken)
        } else {
            Decision::Ask
        };
    }
    // An action that the service once accepted is resent only by a person, each time.
    let was_accepted = attempts
        .iter()
        .any(|attempt| attempt.end == Some(AttemptEnd::Pending))
        || effect
            .look_ups()
            .any(|(_, look_up)| look_up.finding == Finding::Pending);
    // So is one that it called a repeat. Resending would only outwait its guard.
    let was_called_repeat = attempts
        .iter()
        .any(|attempt| attempt.caution == Some(Caution::Duplicate));
    let is_stuck = !is_in_time && effect.kept_back().is_some();
    let needs_person = was_accepted || was_called_repeat || is_stuck;
    match effect.doubt_deadline() {
        Some(deadline) if by_itself && !needs_person => {
            decide_in_doubt(effect, situation, deadline)
        }
        _ => Decision::Ask,
    }
}

fn decide_in_doubt(
    effect: &EffectRecord,
    situation: Situation<'_>,
    deadline: Timestamp,
) -> Decision {
    let Situation {
        policy,
        timeout,
        now,
        look,
        ..
    } = situation;
    let allowed = allowed(effect, policy);

    if let Some(window_ms) = allowed.resend_within_ms {
        let first_used = effect
            .intent()
            .claim
            .first_used
            .unwrap_or(effect.first().time);
        let last_start = first_used.plus_ms(window_ms.saturating_sub(whole_ms(timeout)));
        if now < last_start {
            return Decision::Resend {
                basis: Basis::KeyWindow,
                not_after: Some(last_start),
            };
        }
    }
    // Sending again what the service has just refused would go on for ever.
    let was_refused = effect
        .attempts()
        .last()
        .is_some_and(|attempt| attempt.end == Some(AttemptEnd::Refused));
    if let Some(settle_ms) = allowed.settle_ms
        && let Some(Look { finding, began }) = look
        && !was_refused
    {
        let mut doubtful = effect.attempts();
        doubtful.retain(AttemptRecord::is_doubtful);
        // A worker that died may have been in blocking code until just now.
        let over_at = over_at(&doubtful).unwrap_or(deadline.max(now));
        let settled_at = over_at.plus_ms(settle_ms);
        if began < settled_at {
            return Decision::Wait(backoff(effect, now).min(settled_at.since(now)));
        }
        if finding == Finding::Absent {
            return resend(Basis::Settled);
        }
        let failed = effect
            .look_ups()
            .rev()
            .take_while(|(_, look_up)| look_up.finding == Finding::Unknown);
        if failed.count() + 1 < MAX_FAILED_LOOK_UPS {
            return Decision::Wait(backoff(effect, now).min(Duration::from_secs(60)));
        }
    }
    match policy.custom.as_ref().map(|custom| custom(effect, now)) {
        Some(Verdict::Resend) if allowed.custom => resend(Basis::Custom),
        Some(Verdict::Wait(time)) => Decision::Wait(time.max(Duration::from_secs(1))),
        _ => Decision::Ask,
    }
}

fn resend(basis: Basis) -> Decision {
    Decision::Resend {
        basis,
        not_after: None,
    }
}

/// What every intent recorded, and this deploy still declares.
fn allowed(effect: &EffectRecord, policy: &Policy) -> Guarantee {
    effect
        .all::<EffectIntent>()
        .map(|intent| intent.recovery)
        .fold(policy.guarantee, both)
}

/// What two declarations both allow.
fn both(left: Guarantee, right: Guarantee) -> Guarantee {
    Guarantee {
        look_up: left.look_up && right.look_up,
        resend_within_ms: left
            .resend_within_ms
            .zip(right.resend_within_ms)
            .map(|(left, right)| left.min(right)),
        settle_ms: left
            .settle_ms
            .zip(right.settle_ms)
            .map(|(left, right)| left.max(right)),
        custom: left.custom && right.custom,
    }
}
