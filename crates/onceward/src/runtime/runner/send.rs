//! Sending an attempt: the claim of its key, its intent, and only then `perform`.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::commit::Denied;
use super::work::{Done, InFlight};
use super::{Flow, Place, Runner, spans};
use crate::effect::claim::{KeyState, key_state};
use crate::effect::decide::{backoff, may_have_landed};
use crate::effect::report::Ended;
use crate::effect::{AnyEffect, Attempt, Ending, report};
use crate::runtime::Error;
use crate::runtime::agent::Plan;
use crate::runtime::host::guarded_async;
use crate::runtime::journal::{Journal, patiently};
use crate::store::EffectRow;
use crate::trace::digest::KeyHash;
use crate::trace::{
    Action, AttemptEnd, Basis, Body, Claim, EffectIntent, EffectResult, KnownBy, Outcome, Sleep,
    SleepReason, Timestamp, whole_ms,
};

impl Runner<'_> {
    pub(super) async fn send_first(
        &mut self,
        place: &Place,
        plan: &Plan,
        code: &Arc<dyn AnyEffect>,
        action: Action,
        approvers: Vec<String>,
    ) -> Flow {
        // Most keys are new, so the first try claims without reading.
        let mut claim = Some(Claim::first(&self.fold().opened().tenant, &action));
        while let Some(free) = claim {
            let intent = EffectIntent {
                effect: self.journal.fresh_tag(self.catalog),
                attempt: 1,
                basis: Basis::First,
                tool: self.call_at(place.site).map(|call| call.tool.clone()),
                action: action.clone(),
                timeout_ms: whole_ms(code.settings().timeout),
                recovery: code.settings().policy.guarantee,
                approvers: approvers.clone(),
                claim: free,
            };
            claim = if self.send(place, plan, code, intent, None).await? {
                None
            } else {
                Box::pin(self.free_claim(place, &action)).await?
            };
        }
        Ok(())
    }

    /// The claim to make, if the key is free. Otherwise it records what the taken key means.
    pub(super) async fn free_claim(
        &mut self,
        place: &Place,
        action: &Action,
    ) -> Flow<Option<Claim>> {
        // This thread's own unsaved results bear on the key too.
        self.save().await?;
        let claims = self.claims(action).await?;
        match key_state(&self.fold().opened().tenant, action, &claims) {
            KeyState::Free(claim) => return Ok(Some(claim)),
            KeyState::Open => self.block(
                place,
                Body::Sleep(Sleep {
                    reason: SleepReason::Key,
                    for_ms: 250,
                }),
                Duration::from_secs(30),
            ),
            KeyState::Done(first) => {
                let result = self.done_before(first, action).await?;
                self.record(place, Body::EffectResult(result));
            }
        }
        Ok(None)
    }

    pub(super) async fn claims(&mut self, action: &Action) -> Flow<Vec<EffectRow>> {
        let (key, catalog) = (
            KeyHash::new(&self.fold().opened().tenant, &action.kind, &action.key),
            self.catalog,
        );
        loop {
            match patiently(|| catalog.backend().claims(key)).await {
                Ok(claims) => return Ok(claims),
                Err(error) => self.outlast(error)?,
            }
        }
    }

    /// The result of an action whose key another effect has done.
    pub(super) async fn done_before(
        &mut self,
        first: &EffectRow,
        action: &Action,
    ) -> Flow<EffectResult> {
        let result = |outcome| EffectResult {
            action: Some(action.clone()),
            ..EffectResult::new(outcome, KnownBy::Runtime)
        };
        if first.args_hash != action.args_hash() {
            return Ok(result(Outcome::Conflict));
        }
        let other = loop {
            match Journal::read(self.catalog, first.id.thread).await {
                Err(Error::Store(error)) if error.is_transient() => self.outlast(error)?,
                read => break read.ok(),
            }
        };
        // An erased or damaged thread has no data to share, and another owner's shares none.
        let own = other.filter(|other| other.fold.opened().owner == self.fold().opened().owner);
        let data = own
            .and_then(|other| Some(other.fold.effect(first.id.tag)?.data().clone()))
            .unwrap_or_default();
        Ok(EffectResult {
            data,
            ..result(Outcome::AlreadyDone)
        })
    }

    /// Records the intent and, if that write wins, starts the attempt. It returns false if the key is taken.
    pub(super) async fn send(
        &mut self,
        place: &Place,
        plan: &Plan,
        code: &Arc<dyn AnyEffect>,
        intent: EffectIntent,
        not_after: Option<Timestamp>,
    ) -> Flow<bool> {
        let (tag, number) = (intent.effect, intent.attempt);
        let looks_first = code.settings().policy.look_up_first
            && !self
                .fold()
                .effect(tag)
                .is_some_and(|effect| may_have_landed(&effect));
        // Started before the write, and the recorded time is rounded down: so it ends before the recorded deadline.
        let deadline = Instant::now() + Duration::from_millis(intent.timeout_ms - 1);
        self.record(place, Body::EffectIntent(intent));
        match self.save_intent(not_after).await? {
            None => {}
            Some(Denied::KeyTaken) => return Ok(false),
            Some(Denied::Hold) => {
                // Lifting the hold wakes the thread. Each wake before that may record a look-up.
                let age = self
                    .fold()
                    .effect(tag)
                    .map(|effect| backoff(&effect, self.now()));
                let for_ms = whole_ms(age.unwrap_or_default()).clamp(5000, 600_000);
                self.block(
                    place,
                    Body::Sleep(Sleep {
                        reason: SleepReason::Hold,
                        for_ms,
                    }),
                    Duration::from_secs(60),
                );
                return Ok(true);
            }
        }
        let Some(effect) = self.fold().effect(tag) else {
            return Ok(true);
        };
        let (attempt, code) = (
            Attempt::latest_of(&effect, plan.turn.clone(), deadline.into_std()),
            code.clone(),
        );
        let in_flight = InFlight {
            effect: tag,
            number,
            on_cancel: code.settings().on_cancel,
        };
        self.works.start(
            place,
            Some(in_flight),
            spans::attempt(&effect, number),
            async move {
                let ending = attempt_once(&*code, &attempt, deadline, looks_first).await;
                spans::record_end(ending.end);
                Done::Attempt(Ended {
                    effect: tag,
                    attempt: number,
                    ending,
                })
            },
        );
        Ok(true)
    }

    pub(super) fn finish_attempt(&mut self, ended: Ended) {
        let Some(effect) = self.fold().effect(ended.effect) else {
            return;
        };
        for body in report::attempt_ended(&effect, &ended, false, self.now()) {
            self.record(&Place::of(effect.first()), body);
        }
        self.endings.push(ended);
    }
}

async fn attempt_once(
    code: &dyn AnyEffect,
    attempt: &Attempt,
    deadline: Instant,
    looks_first: bool,
) -> Ending {
    let unsent = |why: &str| {
        Ending::new(
            AttemptEnd::NotTaken,
            format!("it was not sent, because {why}"),
        )
    };
    if looks_first {
        match until(deadline, code.look_up(attempt)).await {
            Ok(Ending {
                end: AttemptEnd::NotTaken,
                ..
            }) => {}
            Ok(Ending {
                end: AttemptEnd::Unknown,
                message,
                ..
            })
            | Err(message) => {
                return unsent(&format!("the look-up before it failed: {message}"));
            }
            Ok(found) => return found,
        }
    }
    if Instant::now() >= deadline {
        return unsent("its deadline had passed");
    }
    until(deadline, code.perform(attempt))
        .await
        .unwrap_or_else(|message| Ending::new(AttemptEnd::Unknown, message))
}

/// Never polls `code` past the deadline. tokio's own timeout polls it once more, and a process that was
/// frozen could send in that poll.
pub(super) async fn until<T>(
    deadline: Instant,
    code: impl Future<Output = T>,
) -> Result<T, String> {
    let mut code = std::pin::pin!(tokio::time::timeout_at(deadline, guarded_async(code)));
    let in_time = std::future::poll_fn(|cx| {
        if Instant::now() < deadline {
            code.as_mut().poll(cx).map(Result::ok)
        } else {
            None.into()
        }
    });
    in_time
        .await
        .unwrap_or_else(|| Err("there was no reply before the deadline".to_owned()))
}
