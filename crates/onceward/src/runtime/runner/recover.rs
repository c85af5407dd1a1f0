//! Recovery of an open effect: look, decide, and act on the decision.

use std::time::Duration;

use super::leased::{Admission, Flow};
use super::next::OpenEffect;
use super::permits::Need;
use super::place::Place;
use super::work::{LookedUp, NotDone};
use super::{Runner, attempt};
use crate::effect::decide::{self, Decision, Look, Situation};
use crate::effect::{Observation, report};
use crate::runtime::process::guarded;
use crate::submission;
use crate::trace::{
    AttemptEnd, Basis, Body, EffectIntent, EffectLookUp, EffectRecord, EffectState, Event, Finding,
    Fold, KeptNews, KnownBy, Outcome, Timestamp, whole_ms,
};

const OTHER_TARGET: &str = "this deploy has another target than the effect's intent names";
const CANCELLED_UNSENT: &str = "the turn was cancelled before the service took it";

/// A look-up that settled nothing.
pub(super) struct Unsettled {
    look: Look,
    message: String,
}

impl Runner<'_> {
    pub(super) async fn look_up(&mut self, place: &Place, open: OpenEffect) -> Flow {
        if !self.admit(place, Need::Tool(open.planned.throttle)) {
            return Ok(());
        }
        // Invariant 2.
        self.thread.save().await?;
        let task = attempt::looking(&open.record, open.planned, self.thread.now());
        self.start(place, task);
        Ok(())
    }

    pub(super) async fn finish_look_up(&mut self, place: &Place, looked: LookedUp) -> Flow {
        let LookedUp {
            planned,
            began,
            after,
            found,
        } = looked;
        let Some(record) = self.thread.fold().open_effect_at(place.site) else {
            return Ok(());
        };
        // A person's answer waits for a look-up that began after it, and that is due now.
        if record
            .standing_answer()
            .is_some_and(|answer| answer.seq > after)
        {
            return Ok(());
        }
        // News that came meanwhile is weighed first.
        let is_new = |event: &Event| event.seq > after && event.get::<KeptNews>().is_some();
        if record.events().any(is_new) {
            return Ok(());
        }
        let has_turned_up = matches!(found, NotDone::Pending) && record.pending_since().is_none();
        if record.write_off().is_some() && !has_turned_up {
            self.write_off(place, &record);
            return Ok(());
        }
        let policy = &planned.code.settings().policy;
        let (finding, message) = match found {
            NotDone::Refused(reason) if decide::refusal_settles(&record, policy, began) => {
                let seen = Observation::new(AttemptEnd::Refused, reason);
                let result = report::result(&record, Outcome::Refused, KnownBy::LookUp, &seen);
                self.decide(place, Body::EffectResult(result));
                return Ok(());
            }
            NotDone::Refused(reason) => {
                let message =
                    format!("it shows a refusal, but an attempt may still land: {reason}");
                (Finding::Unknown, message)
            }
            NotDone::Pending => (Finding::Pending, String::new()),
            NotDone::Absent => (Finding::Absent, String::new()),
            NotDone::CannotTell(fault) => (Finding::Unknown, fault),
        };
        let unsettled = Unsettled {
            look: Look { finding, began },
            message,
        };
        self.recover(place, &OpenEffect { record, planned }, Some(unsettled))
            .await
    }

    pub(super) async fn recover(
        &mut self,
        place: &Place,
        open: &OpenEffect,
        looked: Option<Unsettled>,
    ) -> Flow {
        let now = self.thread.now();
        let look = looked.as_ref().map(|unsettled| unsettled.look);
        let decision = decision_for(self.thread.fold(), open, look, now);
        if let Some(Unsettled { look, message }) = looked {
            let wait = match decision {
                Decision::Wait(wait) => wait,
                _ => decide::backoff(&open.record, now),
            };
            let look_up = EffectLookUp {
                effect: open.record.id().tag,
                finding: look.finding,
                message,
                next_in_ms: Some(whole_ms(wait)),
            };
            self.decide(place, Body::EffectLookUp(look_up));
        }
        match decision {
            // A long sleep would outlast the deploy that brings the target back.
            Decision::Resend { .. } | Decision::Wait(_) if !open.has_same_target() => {
                self.thread.park(place, OTHER_TARGET.to_owned());
            }
            Decision::Resend { basis, not_after } => {
                self.resend(place, open, basis, not_after).await?
            }
            // The look-up's event has the wake time.
            Decision::Wait(_) if look.is_some() => {}
            Decision::Wait(wait) => self.thread.set_timer(place, wait),
            Decision::GiveUp => {
                let mut result = open.record.settled(Outcome::Failed, KnownBy::Runtime);
                result.reason = Some(CANCELLED_UNSENT.to_owned());
                self.decide(place, Body::EffectResult(result));
            }
            Decision::Ask => self.ask_operator(place),
        }
        Ok(())
    }

    /// Settles the effect as not done, in the name of the person who said so.
    pub(super) fn write_off(&mut self, place: &Place, effect: &EffectRecord) {
        let Some(answer) = effect.write_off() else {
            return;
        };
        let result = report::written_off(effect, answer);
        self.thread
            .record_for(answer.actor.clone(), place, Body::EffectResult(result));
    }

    fn ask_operator(&mut self, place: &Place) {
        let fold = self.thread.fold();
        let Some(effect) = fold.open_effect_at(place.site) else {
            return;
        };
        if !fold.is_reconciling(effect.id().tag) {
            let request = report::reconcile_request(&effect.recovering(), self.thread.fresh_tag());
            return self.decide(place, Body::Request(request));
        }
        let last = effect.last();
        // Kept news that settles nothing is recorded as a look-up that is due at once.
        let wakes_later = |look_up: &EffectLookUp| look_up.next_in_ms != Some(0);
        let has_new_wake_time = last.get().is_some_and(wakes_later) && !self.thread.is_saved(last);
        if !has_new_wake_time {
            self.thread.snooze(place.site, Duration::from_hours(1));
        }
    }

    async fn resend(
        &mut self,
        place: &Place,
        open: &OpenEffect,
        basis: Basis,
        not_after: Option<Timestamp>,
    ) -> Flow {
        let settings = open.planned.code.settings();
        let first = open.record.intent();
        let intent = EffectIntent {
            attempt: open.record.attempts().len() as u32 + 1,
            basis,
            timeout_ms: whole_ms(settings.timeout),
            recovery: settings.policy.guarantee,
            ..first.clone()
        };
        if self.send(place, &open.planned, intent, not_after).await? != Admission::KeyTaken {
            return Ok(());
        }
        // A late report gave the key back to an earlier effect.
        let claims = self.thread.claims(&first.action).await?;
        match claims.iter().find(|row| row.state == EffectState::Done) {
            Some(done) if matches!(basis, Basis::NotTaken | Basis::Person) => {
                let other = self.thread.read_other(done.id.thread).await?;
                let mut result = self.done_before(done, other.as_ref(), &first.action);
                result.effect = Some(first.effect);
                self.decide(place, Body::EffectResult(result));
            }
            Some(_) => self.ask_operator(place),
            None => self.thread.snooze(place.site, Duration::from_secs(1)),
        }
        Ok(())
    }
}

fn decision_for(fold: &Fold, open: &OpenEffect, look: Option<Look>, now: Timestamp) -> Decision {
    let settings = open.planned.code.settings();
    let site = open.record.first().site();
    let limits_only = settings.policy.limits_only();
    let is_called_off = fold.is_called_off(site) || submission::why_no_start(fold, site).is_some();
    let retry_grant = open.record.retry_grant();
    let situation = Situation {
        policy: if open.has_same_target() {
            &settings.policy
        } else {
            &limits_only
        },
        timeout: settings.timeout,
        now,
        cancelled: is_called_off,
        may_retry: retry_grant.is_some_and(|seq| !fold.is_cancelled_since(site.turn, seq)),
        look,
    };
    // A custom recovery may panic.
    guarded(|| decide::decide(&open.record.recovering(), situation)).unwrap_or(Decision::Ask)
}
