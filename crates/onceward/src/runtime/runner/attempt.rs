//! The tasks that reach a service: an attempt, and a look-up.

use std::pin::pin;
use std::task::Poll;

use tokio::time::Instant;

use super::spans;
use super::work::{Done, InFlight, LookedUp, PlannedEffect, Task};
use crate::effect::report::{Evidence, Source};
use crate::effect::{AnyEffect, Attempt, Found, Looked, Observation};
use crate::runtime::process::guarded_async;
use crate::trace::{AttemptEnd, EffectRecord, Timestamp};

/// What an attempt does before it sends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Before {
    Nothing,
    LookUp,
}

/// The task of the effect's latest attempt.
pub(super) fn sending(
    effect: &EffectRecord,
    planned: &PlannedEffect,
    deadline: Instant,
    before: Before,
) -> Task {
    let attempt = Attempt::latest_of(effect, planned.plan.turn.clone(), deadline.into_std());
    let code = planned.code.clone();
    let tag = effect.id().tag;
    let in_flight = InFlight {
        effect: tag,
        number: attempt.number(),
        on_cancel: code.settings().on_cancel,
    };
    let task = Task::new(spans::attempt(effect, attempt.number()), async move {
        let (source, seen) = attempt_once(&*code, &attempt, deadline, before).await;
        spans::record_end(seen.end);
        Done::Attempt(Evidence {
            effect: tag,
            source,
            seen,
        })
    });
    task.sending(in_flight)
}

/// `now` is no later than the database's clock.
pub(super) fn looking(effect: &EffectRecord, planned: PlannedEffect, now: Timestamp) -> Task {
    let deadline = Instant::now() + planned.code.settings().timeout;
    let attempt = Attempt::latest_of(effect, planned.plan.turn.clone(), deadline.into_std());
    Task::new(spans::look_up(effect), async move {
        let found = look_up(&*planned.code, &attempt, deadline).await;
        Done::LookUp(Box::new(LookedUp {
            planned,
            began: now,
            found,
        }))
    })
}

async fn attempt_once(
    code: &dyn AnyEffect,
    attempt: &Attempt,
    deadline: Instant,
    before: Before,
) -> (Source, Observation) {
    let own = Source::Attempt(attempt.number());
    if before == Before::LookUp {
        let looked = Source::LookUpBefore(attempt.number());
        match look_up(code, attempt, deadline).await {
            Ok(Found::Absent) => {}
            Ok(Found::Done(seen)) => return (looked, seen),
            Ok(Found::Refused(reason)) => {
                return (looked, Observation::new(AttemptEnd::Refused, reason));
            }
            Ok(Found::Pending) => return (looked, Observation::new(AttemptEnd::Pending, "")),
            Err(fault) => {
                return (
                    own,
                    unsent(&format!("the look-up before it failed: {fault}")),
                );
            }
        }
    }
    if Instant::now() >= deadline {
        return (own, unsent("its deadline had passed"));
    }
    match until(deadline, code.perform(attempt)).await {
        Ok(seen) => (own, seen),
        Err(fault) => (own, Observation::new(AttemptEnd::Unknown, fault)),
    }
}

async fn look_up(code: &dyn AnyEffect, attempt: &Attempt, deadline: Instant) -> Looked {
    until(deadline, code.look_up(attempt)).await?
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
