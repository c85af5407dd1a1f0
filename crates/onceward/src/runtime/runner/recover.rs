//! Recovery of an open effect: look, decide, and act on the decision.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::send::until;
use super::work::Done;
use super::{Flow, Place, Runner, spans};
use crate::effect::decide::{self, Decision, Situation};
use crate::effect::report::Ended;
use crate::effect::{AnyEffect, Attempt, Ending, Policy, report};
use crate::runtime::agent::Plan;
use crate::runtime::host::guarded;
use crate::trace::{
    AttemptEnd, Basis, Body, EffectIntent, EffectLookUp, EffectRecord, EffectResult, EffectState,
    Finding, KnownBy, Outcome, Sleep, SleepReason, Timestamp, whole_ms,
};

impl Runner<'_> {
    pub(super) async fn recover(&mut self, effect: EffectRecord) -> Flow {
        let place = Place::of(effect.first());
        let Some((plan, code)) = self.code_of(&place, &effect).await else {
            return Ok(());
        };
        let settings = code.settings();
        if !(settings.policy.guarantee.look_up
            && settings.target == effect.intent().action.target
            && decide::may_have_landed(&effect))
        {
            return self.act(&effect, &plan, &code, None).await;
        }
        self.save().await?;
        let began = self.now();
        let deadline = Instant::now() + settings.timeout;
        let attempt = Attempt::latest_of(&effect, plan.turn, deadline.into_std());
        self.start(&place, spans::look_up(&effect), async move {
            let found = until(deadline, code.look_up(&attempt)).await;
            Done::LookUp(
                began,
                found.unwrap_or_else(|message| Ending::new(AttemptEnd::Unknown, message)),
            )
        });
        Ok(())
    }

    /// The effect's code in this deploy. Without it the effect is parked.
    async fn code_of(
        &mut self,
        place: &Place,
        effect: &EffectRecord,
    ) -> Option<(Plan, Arc<dyn AnyEffect>)> {
        let plan = self.plan(place).await?;
        let (node, tool) = (
            plan.graph.get(place.node()),
            effect.intent().tool.as_deref(),
        );
        let job = match (node, tool) {
            (Some(crate::graph::Kind::Effect(job)), None) => Some(job),
            (Some(node), Some(tool)) => node.tool(tool).map(|tool| &tool.job),
            _ => None,
        };
        let code = job.and_then(|job| job.effect()).cloned();
        match (&code, tool) {
            (Some(_), _) => {}
            (None, Some(tool)) if node.is_some() => {
                self.park(place, format!("this deploy has no effect tool `{tool}`"))
            }
            (None, _) => self.park(
                place,
                format!(
                    "this deploy has no node `{}` for an open effect",
                    place.node()
                ),
            ),
        }
        Some((plan, code?))
    }

    pub(super) async fn finish_look_up(
        &mut self,
        place: &Place,
        began: Timestamp,
        mut found: Ending,
    ) -> Flow {
        let Some(effect) = self
            .fold()
            .open_effect_at(place.site)
            .and_then(|tag| self.fold().effect(tag))
        else {
            return Ok(());
        };
        let Some((plan, code)) = self.code_of(place, &effect).await else {
            return Ok(());
        };
        if found.end == AttemptEnd::Done {
            self.finish_attempt(Ended {
                effect: effect.id().tag,
                attempt: Ended::FOUND,
                ending: found,
            });
            return Ok(());
        }
        if found.end == AttemptEnd::Refused
            && decide::refusal_settles(&effect, &code.settings().policy, began)
        {
            self.record(
                place,
                Body::EffectResult(report::result(
                    &effect,
                    Outcome::Refused,
                    KnownBy::LookUp,
                    &found,
                )),
            );
            return Ok(());
        }
        let finding = match found.end {
            AttemptEnd::Pending => Finding::Pending,
            AttemptEnd::NotTaken => Finding::Absent,
            _ => Finding::Unknown,
        };
        if found.end == AttemptEnd::Refused {
            found.message = format!(
                "it shows a refusal, but an attempt may still land: {}",
                found.message
            );
        }
        let look_up = EffectLookUp {
            effect: effect.id().tag,
            finding,
            message: found.message,
            next_in_ms: None,
        };
        self.act(&effect, &plan, &code, Some((look_up, began)))
            .await
    }

    async fn act(
        &mut self,
        effect: &EffectRecord,
        plan: &Plan,
        code: &Arc<dyn AnyEffect>,
        look: Option<(EffectLookUp, Timestamp)>,
    ) -> Flow {
        let (place, settings, now) = (Place::of(effect.first()), code.settings(), self.now());
        // What the author declares of this service says nothing of the one that got the attempts.
        let same_target = settings.target == effect.intent().action.target;
        let Policy {
            not_taken_limit,
            pending_limit,
            ..
        } = settings.policy;
        let nothing_declared = Policy {
            not_taken_limit,
            pending_limit,
            ..Policy::default()
        };
        let situation = Situation {
            policy: if same_target {
                &settings.policy
            } else {
                &nothing_declared
            },
            timeout: settings.timeout,
            now,
            cancelled: self.fold().is_over(place.site),
            may_retry: effect
                .retry_grant()
                .is_some_and(|seq| !self.fold().is_cancelled_since(place.site.turn, seq)),
            look: look
                .as_ref()
                .map(|(look_up, began)| (look_up.finding, *began)),
        };
        let decision =
            guarded(|| decide::decide(&effect.recovering(), situation)).unwrap_or(Decision::Ask);
        let (looked, wait) = (
            look.is_some(),
            if let Decision::Wait(wait) = decision {
                wait
            } else {
                decide::backoff(effect, now)
            },
        );
        if let Some((look_up, _)) = look {
            self.record(
                &place,
                Body::EffectLookUp(EffectLookUp {
                    next_in_ms: Some(whole_ms(wait)),
                    ..look_up
                }),
            );
        }
        match decision {
            Decision::Resend { basis, not_after } if same_target => {
                return self.resend(effect, plan, code, basis, not_after).await;
            }
            Decision::Wait(_) if same_target && looked => {}
            Decision::Wait(_) if same_target => self.record(
                &place,
                Body::Sleep(Sleep {
                    reason: SleepReason::Timer,
                    for_ms: whole_ms(wait),
                }),
            ),
            // A long sleep would outlast the deploy that brings the target back.
            Decision::Resend { .. } | Decision::Wait(_) => self.park(
                &place,
                "this deploy has another target than the effect's intent names".to_owned(),
            ),
            Decision::GiveUp => {
                let reason = Some("the turn was cancelled before the service took it".to_owned());
                self.record(
                    &place,
                    Body::EffectResult(EffectResult {
                        reason,
                        ..effect.settled(Outcome::Failed, KnownBy::Runtime)
                    }),
                );
            }
            Decision::Ask => self.ask_person(&place),
        }
        Ok(())
    }

    fn ask_person(&mut self, place: &Place) {
        let Some(effect) = self
            .fold()
            .open_effect_at(place.site)
            .and_then(|tag| self.fold().effect(tag))
        else {
            return;
        };
        if !self.fold().is_reconciling(effect.id().tag) {
            self.record(
                place,
                Body::Request(report::reconcile_request(
                    &effect.recovering(),
                    self.journal.fresh_tag(self.catalog),
                )),
            );
        } else if effect.last().get::<EffectLookUp>().is_none()
            || effect.last().seq < self.journal.saved
        {
            // Nothing new was recorded, so the trace still calls the effect due.
            self.snooze(place.site, Duration::from_hours(1));
        }
    }

    async fn resend(
        &mut self,
        effect: &EffectRecord,
        plan: &Plan,
        code: &Arc<dyn AnyEffect>,
        basis: Basis,
        not_after: Option<Timestamp>,
    ) -> Flow {
        let (place, settings, first) =
            (Place::of(effect.first()), code.settings(), effect.intent());
        let (attempt, timeout_ms) = (
            effect.attempts().len() as u32 + 1,
            whole_ms(settings.timeout),
        );
        let intent = EffectIntent {
            attempt,
            basis,
            timeout_ms,
            recovery: settings.policy.guarantee,
            ..first.clone()
        };
        if self.send(&place, plan, code, intent, not_after).await? {
            return Ok(());
        }
        // A late report gave the key back to an earlier effect.
        let claims = self.claims(&first.action).await?;
        match claims.iter().find(|row| row.state == EffectState::Done) {
            Some(done) if matches!(basis, Basis::NotTaken | Basis::Person) => {
                let result = EffectResult {
                    effect: Some(first.effect),
                    ..self.done_before(done, &first.action).await?
                };
                self.record(&place, Body::EffectResult(result));
            }
            Some(_) => self.ask_person(&place),
            None => self.snooze(place.site, Duration::from_secs(1)),
        }
        Ok(())
    }
}
