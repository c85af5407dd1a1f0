//! Sending an attempt: the claim of its key, its intent, and only then `perform`.

use std::time::Duration;

use tokio::time::Instant;

use super::Runner;
use super::attempt::{self, Precautions};
use super::gate::Cleared;
use super::leased::{Admission, Flow};
use super::permits::Need;
use super::place::Place;
use super::work::PlannedEffect;
use crate::effect::decide::{backoff, may_have_landed};
use crate::trace::{
    Basis, Body, Claim, EffectIntent, EffectRecord, Sleep, SleepReason, Tag, Timestamp, whole_ms,
};

impl Runner<'_> {
    pub(super) async fn send_first(
        &mut self,
        place: &Place,
        planned: &PlannedEffect,
        cleared: &Cleared,
    ) -> Flow<Admission> {
        assert!(
            cleared.has_quorum(),
            "an action is sent only once its gate is met"
        );
        let action = &cleared.action;
        let settings = planned.code.settings();
        // Most keys are new, so the first try claims without reading.
        let mut claim = Claim::first(&self.thread.fold().opened().tenant, action);
        loop {
            let intent = EffectIntent {
                effect: self.thread.fresh_tag(),
                attempt: 1,
                basis: Basis::First,
                tool: place.call(self.thread.fold()).map(|call| call.tool.clone()),
                action: action.clone(),
                timeout_ms: whole_ms(settings.timeout),
                recovery: settings.policy.guarantee,
                approvers: cleared.approvers.clone(),
                charges: cleared.charges.clone(),
                claim: claim.with_uuid_v4(settings.uuid_v4),
                rejections_seen: cleared.rejections_seen,
                audit: cleared.audit.clone(),
            };
            let admission = self
                .send(place, planned, intent, cleared.not_after())
                .await?;
            if admission != Admission::KeyTaken {
                return Ok(admission);
            }
            match Box::pin(self.free_claim(place, action)).await? {
                Some(free) => claim = free,
                None => return Ok(admission),
            }
        }
    }

    /// Records the intent and, if that write wins, starts the attempt (invariant 3).
    pub(super) async fn send(
        &mut self,
        place: &Place,
        planned: &PlannedEffect,
        intent: EffectIntent,
        not_after: Option<Timestamp>,
    ) -> Flow<Admission> {
        let tag = intent.effect;
        let is_sequence = !intent.action.steps.is_empty();
        if !is_sequence && !self.admit(place, Need::Tool(planned.throttle)) {
            return Ok(Admission::PutOff);
        }
        if self.thread.fold().parent().is_some() && Box::pin(self.cancel_if_abandoned()).await? {
            self.thread.snooze(place.site, Duration::from_secs(1));
            return Ok(Admission::PutOff);
        }
        let precautions = self.precautions(planned, &intent).await?;

        // The recorded time is later than this, but rounded down. So this is before the recorded deadline.
        let deadline = Instant::now() + Duration::from_millis(intent.timeout_ms - 1);
        let admission = self.thread.save_intent(place, intent, not_after).await?;
        match admission {
            Admission::KeyTaken | Admission::AgainstBooks | Admission::PutOff => {}
            Admission::OnHold => self.wait_for_unhold(place, tag),
            Admission::Saved if is_sequence => {}
            Admission::Saved => {
                let effect = self.saved_attempt(tag);
                self.start(
                    place,
                    attempt::sending(&effect, planned, deadline, precautions),
                );
            }
        }
        Ok(admission)
    }

    async fn precautions(
        &mut self,
        planned: &PlannedEffect,
        intent: &EffectIntent,
    ) -> Flow<Precautions> {
        let policy = &planned.code.settings().policy;
        let effect = self.thread.fold().effect(intent.effect);
        let is_untouched = effect
            .as_ref()
            .is_none_or(|effect| !may_have_landed(effect));
        let mut earlier_claims = Vec::new();
        if policy.guarantee.look_up && intent.claim.number > 0 {
            earlier_claims = Box::pin(self.earlier_claims(intent)).await?;
        }
        if !is_untouched {
            // Recovery has just looked for this idempotency key.
            earlier_claims
                .retain(|earlier| earlier.idempotency_key() != intent.claim.idempotency_key);
        }
        let was_warned = effect.is_some_and(|effect| effect.kept_back().is_some());
        Ok(Precautions {
            earlier_claims,
            needs_proof: intent.basis == Basis::Person && was_warned,
            looks_first: policy.look_up_first && is_untouched,
        })
    }

    /// The effect whose attempt is about to start. A panic here sends nothing, and recovery takes over.
    fn saved_attempt(&self, tag: Tag) -> EffectRecord {
        let effect = self
            .thread
            .fold()
            .effect(tag)
            .expect("an intent starts a record");
        let intent = effect.last().get::<EffectIntent>();
        let intent = intent.expect("an attempt starts straight after its intent");
        assert!(
            self.thread.is_saved(effect.last()),
            "an attempt starts only once its intent is saved"
        );
        assert!(
            intent.action == effect.intent().action,
            "every attempt sends the first one's action"
        );
        effect
    }

    /// Lifting the hold wakes the thread. Each wake before that may record a look-up.
    fn wait_for_unhold(&mut self, place: &Place, tag: Tag) {
        self.was_held_back = true;
        let pause = match self.thread.fold().effect(tag) {
            Some(effect) => backoff(&effect, self.thread.now()),
            None => Duration::ZERO,
        };
        let sleep = Sleep {
            reason: SleepReason::Hold,
            for_ms: whole_ms(pause).clamp(5000, 600_000),
            key_holder: None,
        };
        self.thread
            .block(place, Body::Sleep(sleep), Duration::from_secs(60));
    }
}
