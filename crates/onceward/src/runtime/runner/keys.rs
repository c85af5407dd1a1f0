//! What it means for an action that other effects have claimed its key.

use std::time::Duration;

use super::Runner;
use super::leased::Flow;
use super::place::Place;
use super::work::Intended;
use crate::effect::claim::{KeyState, key_state};
use crate::effect::sequence;
use crate::runtime::journal::Journal;
use crate::store::EffectRow;
use crate::trace::{
    Action, Body, Claim, EffectRecord, EffectResult, EffectState, KnownBy, Outcome, Sleep,
    SleepReason, Timestamp,
};

const HELD_ELSEWHERE: &str = "it was done by a sequence that is not over, or is being undone";
const LEFT_EARLIER: &str =
    "an earlier try left it done, and staff must first undo that or acknowledge its alarm";
const UNDID_ANOTHER: &str = "its key was used to undo another effect";

impl Runner<'_> {
    /// The claim to make, if the key is free. Otherwise it records what the taken key means.
    pub(super) async fn free_claim(
        &mut self,
        place: &Place,
        action: &Action,
    ) -> Flow<Option<Claim>> {
        // This thread's own unsaved results bear on the key too.
        self.thread.save().await?;
        let claims = self.thread.claims(action).await?;
        let first = match key_state(&self.thread.fold().opened().tenant, action, &claims) {
            KeyState::Free(claim) => return Ok(Some(claim)),
            KeyState::Open => {
                self.wait_for_key(place, claims.iter().rfind(|row| row.state.is_open()));
                return Ok(None);
            }
            KeyState::Done(first) => first,
        };
        let other = self.thread.read_other(first.id.thread).await?;
        let is_provisional = other
            .as_ref()
            .is_some_and(|other| self.may_be_undone(place, other, first));
        let fault = other
            .as_ref()
            .and_then(|other| self.why_not_shared(place, other, first));
        if let Some(fault) = fault {
            self.refuse(place, fault);
        } else if !is_provisional {
            let result = self.done_before(first, other.as_ref(), action);
            self.decide(place, Body::EffectResult(result));
        } else if sequence::may_be_waited_for(self.thread.fold(), place.site) {
            self.refuse(place, HELD_ELSEWHERE);
        } else {
            self.wait_for_key(place, Some(first));
        }
        Ok(None)
    }

    fn refuse(&mut self, place: &Place, reason: &str) {
        let refused = EffectResult {
            reason: Some(reason.to_owned()),
            ..EffectResult::new(Outcome::Refused, KnownBy::Runtime)
        };
        self.decide(place, Body::EffectResult(refused));
    }

    /// Why a step or an undo cannot take the effect that did its key for its own.
    fn why_not_shared(
        &self,
        place: &Place,
        other: &Journal,
        first: &EffectRow,
    ) -> Option<&'static str> {
        let fold = self.thread.fold();
        let own = fold.subcall_at(place.site)?;
        let effect = other.fold.effect(first.id.tag)?;
        if own.opening().step.is_some() {
            let is_left = effect.open_alarms().any(|alarm| alarm.left);
            return is_left.then_some(LEFT_EARLIER);
        }
        let its = other.fold.subcall_at(effect.first().site())?;
        let is_same =
            other.fold.thread == fold.thread && its.opening().effect == own.opening().effect;
        (its.opening().step.is_none() && !is_same).then_some(UNDID_ANOTHER)
    }

    fn wait_for_key(&mut self, place: &Place, holder: Option<&EffectRow>) {
        let sleep = Sleep {
            reason: SleepReason::Key,
            for_ms: 250,
            key_holder: holder.map(|row| row.id),
        };
        self.thread
            .block(place, Body::Sleep(sleep), Duration::from_secs(30));
    }

    /// Nobody is told "already done" of what another sequence or an operator may yet undo.
    fn may_be_undone(&self, place: &Place, other: &Journal, first: &EffectRow) -> bool {
        let Some(effect) = other.fold.effect(first.id.tag) else {
            return false;
        };
        let id = |sequence: EffectRecord| sequence.id();
        let own = self.thread.fold().sequence_at(place.site).map(id);
        let its = other.fold.sequence_at(effect.first().site()).map(id);
        let is_of_own_sequence = own.is_some() && own == its;
        !is_of_own_sequence && sequence::is_provisional(&other.fold, &effect)
    }

    /// The result of an action whose key another effect has done. `other` is that effect's thread.
    pub(super) fn done_before(
        &self,
        first: &EffectRow,
        other: Option<&Journal>,
        action: &Action,
    ) -> EffectResult {
        let result = |outcome| EffectResult {
            action: Some(action.clone()),
            ..EffectResult::new(outcome, KnownBy::Runtime)
        };
        if first.args_hash != action.args_hash() {
            return result(Outcome::Conflict);
        }
        let mut already_done = result(Outcome::AlreadyDone);
        // Another owner's thread shares no data.
        if let Some(other) = other
            && other.fold.opened().owner == self.thread.fold().opened().owner
            && let Some(effect) = other.fold.effect(first.id.tag)
        {
            already_done.data = effect.data().clone();
        }
        already_done
    }

    /// Gives an undo or a follow-up a key of its own, if the one that it has was done for an earlier effect.
    pub(super) async fn renew_key(&mut self, place: &Place, intended: &mut Intended) -> Flow {
        let Some((effect, since)) = self.done_anew(place, &intended.action).await? else {
            return Ok(());
        };
        let was_for_an_earlier = |row: &EffectRow| {
            row.state == EffectState::Done
                && (since..=effect.first().time).contains(&row.created_at)
        };
        let claims = self.thread.claims(&intended.action).await?;
        if claims.iter().any(was_for_an_earlier) {
            let suffix = format!("#{}", effect.intent().idempotency_key());
            intended.action.key += &suffix;
            if let Some(unedited) = &mut intended.unedited {
                unedited.key += &suffix;
            }
        }
        Ok(())
    }

    /// The effect that this place undoes or follows, and since when a done key counts as an earlier one's.
    async fn done_anew(
        &mut self,
        place: &Place,
        action: &Action,
    ) -> Flow<Option<(EffectRecord, Timestamp)>> {
        let fold = self.thread.fold();
        if let Some(subcall) = fold.subcall_at(place.site) {
            // Nothing that was sent before an effect has undone it.
            let undone = fold.effect(subcall.opening().effect);
            let undone = undone.filter(|_| subcall.opening().step.is_none());
            return Ok(undone.map(|effect| (effect, Timestamp::default())));
        }
        let followed = place.call(fold).and_then(|call| fold.effect(call.follows?));
        // A follow-up's own business key is its author's word that it happens once.
        let lends_key = |effect: &EffectRecord| {
            let Action { kind, key, .. } = &effect.intent().action;
            effect.intent().claim.number > 0 && action.key == format!("{kind}/{key}")
        };
        let Some(effect) = followed.filter(lends_key) else {
            return Ok(None);
        };
        let claims = self.thread.claims(&effect.intent().action).await?;
        let released = claims.iter().find(|row| row.state == EffectState::Released);
        Ok(released.map(|row| (effect, row.created_at)))
    }
}
