//! The tasks that reach a service: an attempt, and a look-up.

use std::pin::pin;
use std::task::Poll;

use tokio::time::Instant;

use super::look_back::EarlierClaim;
use super::spans;
use super::work::{Done, InFlight, LookedUp, NotDone, PlannedEffect, Purpose, Task};
use crate::effect::report::{Evidence, Source};
use crate::effect::{AnyEffect, Attempt, Found, Looked, Observation};
use crate::runtime::process::guarded_async;
use crate::stand_in::Served;
use crate::trace::{AttemptEnd, Caution, EffectRecord, Timestamp};

/// The look-ups that an attempt makes before it sends.
pub(super) struct Precautions {
    pub(super) earlier_claims: Vec<EarlierClaim>,
    /// A person was warned of those claims and said `retry`, so only one that takes the key back stops it.
    pub(super) needs_proof: bool,
    pub(super) looks_first: bool,
}

/// The task of the effect's latest attempt.
pub(super) fn sending(
    effect: &EffectRecord,
    planned: &PlannedEffect,
    deadline: Instant,
    precautions: Precautions,
) -> Task {
    let tool = effect.intent().tool.as_deref().or(effect.first().origin());
    let turn = planned.plan.turn.at_tool(tool.unwrap_or_default());
    let attempt = Attempt::latest_of(effect, turn, deadline.into_std());
    let code = planned.code.clone();
    let tag = effect.id().tag;
    let in_flight = InFlight {
        effect: tag,
        number: attempt.number(),
        on_cancel: code.settings().on_cancel,
        unstoppables: attempt.unstoppables.clone(),
    };
    let (id, kind) = (effect.id(), effect.intent().action.kind.clone());
    let task = Task::new(spans::attempt(effect, attempt.number()), async move {
        let (source, seen) = match look_before(&*code, &attempt, deadline, precautions).await {
            Some(instead) => instead,
            None => (
                Source::Attempt(attempt.number()),
                perform(&*code, &attempt, deadline).await,
            ),
        };
        spans::record_end(seen.end);
        if matches!(seen.end, AttemptEnd::NotTaken | AttemptEnd::Unknown) {
            tracing::warn!(effect = %id, kind, end = %seen.end, "an attempt did not settle its effect");
        }
        Done::Evidence(Evidence {
            effect: tag,
            source,
            seen,
        })
    });
    task.with_purpose(Purpose::Attempt(in_flight))
}

/// `now` is no later than the database's clock.
pub(super) fn looking(effect: &EffectRecord, planned: PlannedEffect, now: Timestamp) -> Task {
    let deadline = Instant::now() + planned.code.settings().timeout;
    let attempt = Attempt::latest_of(effect, planned.plan.turn.clone(), deadline.into_std());
    let tag = effect.id().tag;
    let after = effect.last().seq;
    let task = Task::new(spans::look_up(effect), async move {
        let found = match look_up(&*planned.code, &attempt, deadline).await {
            Ok(Found::Done(seen)) => {
                return Done::Evidence(Evidence {
                    effect: tag,
                    source: Source::LookUp,
                    seen,
                });
            }
            Ok(Found::Refused(reason)) => NotDone::Refused(reason),
            Ok(Found::Pending) => NotDone::Pending,
            Ok(Found::Absent) => NotDone::Absent,
            Err(fault) => NotDone::CannotTell(fault),
        };
        Done::LookUp(Box::new(LookedUp {
            planned,
            began: now,
            after,
            found,
        }))
    });
    task.with_purpose(Purpose::LookUp(tag))
}

/// How the attempt ends, if a look-up keeps it from sending.
async fn look_before(
    code: &dyn AnyEffect,
    attempt: &Attempt,
    deadline: Instant,
    precautions: Precautions,
) -> Option<(Source, Observation)> {
    let found = |seen| Some((Source::LookUpBefore(attempt.number()), seen));
    let own = Source::Attempt(attempt.number());
    for earlier in &precautions.earlier_claims {
        let doubt = match look_up(code, &earlier.attempt(attempt), deadline).await {
            Ok(Found::Absent | Found::Refused(_)) => continue,
            Ok(Found::Done(seen)) if earlier.passes_to(attempt) => return found(seen),
            Ok(Found::Done(seen)) if earlier.has_thread() => {
                // If this fails, the next attempt finds it again.
                if let Err(error) = earlier.report_done(seen).await {
                    tracing::warn!(%error, "an earlier effect was done after all, and that could not be recorded");
                }
                return Some((own, kept_back(earlier, "was done after all")));
            }
            Ok(Found::Done(_)) => "was done after all, with other arguments".to_owned(),
            Ok(Found::Pending) => "is pending at the service".to_owned(),
            Err(fault) => format!("could not be looked up: {fault}"),
        };
        if !precautions.needs_proof {
            return Some((own, kept_back(earlier, &doubt)));
        }
    }
    if !precautions.looks_first {
        return None;
    }
    match look_up(code, attempt, deadline).await {
        Ok(Found::Absent) => None,
        Ok(Found::Done(seen)) => found(seen),
        Ok(Found::Refused(reason)) => found(Observation::new(AttemptEnd::Refused, reason)),
        Ok(Found::Pending) => found(Observation::new(AttemptEnd::Pending, "")),
        Err(fault) => Some((
            own,
            unsent(&format!("the look-up before it failed: {fault}")),
        )),
    }
}

async fn perform(code: &dyn AnyEffect, attempt: &Attempt, deadline: Instant) -> Observation {
    if Instant::now() >= deadline {
        return unsent("its deadline had passed");
    }
    if let Some(seat) = &attempt.turn().seat {
        let knows_keys = code.settings().policy.guarantee.resend_within_ms.is_some();
        let key = attempt.idempotency_key();
        return match seat.stand_ins.send(seat, attempt.action(), key, knows_keys) {
            Served::Done(data) => Observation::with_data(AttemptEnd::Done, data),
            Served::Refused(reason) => Observation::new(AttemptEnd::Refused, reason),
            Served::Pending => Observation::new(AttemptEnd::Pending, ""),
        };
    }
    let performed = until(deadline, code.perform(attempt)).await;
    attempt.unstoppables.close();
    attempt.unstoppables.ended().await;
    performed.unwrap_or_else(|fault| Observation::new(AttemptEnd::Unknown, fault))
}

async fn look_up(code: &dyn AnyEffect, attempt: &Attempt, deadline: Instant) -> Looked {
    if let Some(seat) = &attempt.turn().seat {
        return Ok(match seat.stand_ins.look_up(attempt.idempotency_key()) {
            Some(Served::Done(data)) => Found::Done(Observation::with_data(AttemptEnd::Done, data)),
            Some(Served::Refused(reason)) => Found::Refused(reason),
            Some(Served::Pending) => Found::Pending,
            None => Found::Absent,
        });
    }
    until(deadline, code.look_up(attempt)).await?
}

fn kept_back(earlier: &EarlierClaim, finding: &str) -> Observation {
    let key = earlier.idempotency_key();
    let why = format!("an earlier effect with this business key (idempotency key {key}) {finding}");
    Observation {
        caution: Some(Caution::EarlierClaim),
        ..unsent(&why)
    }
}

fn unsent(why: &str) -> Observation {
    Observation::new(
        AttemptEnd::NotTaken,
        format!("it was not sent, because {why}"),
    )
}

/// Never polls `code` past the deadline (invariant 3). tokio's own timeout polls it once more, and a
/// process that was frozen could send in that poll.
async fn until<T>(deadline: Instant, code: impl Future<Output = T>) -> Result<T, String> {
    let mut code = pin!(tokio::time::timeout_at(deadline, guarded_async(code)));
    let in_time = std::future::poll_fn(|cx| {
        if Instant::now() >= deadline {
            return Poll::Ready(None);
        }
        code.as_mut().poll(cx).map(Result::ok)
    });
    match in_time.await {
        Some(result) => result,
        None => Err("there was no reply before the deadline".to_owned()),
    }
}
