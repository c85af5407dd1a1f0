//! A service's own messages, which may come early, twice, late or out of order.

use serde::Serialize;
use serde_json::json;

use super::{Observation, report};
use crate::step_error::clip;
use crate::trace::{
    Alarm, AttemptEnd, Body, EffectRecord, EffectState, Fold, KeptNews, KnownBy, Timestamp,
};

const TWO_REFERENCES: &str =
    "it was reported as done under a second reference, so it may be done twice";

/// What a service says of an effect by itself, as in a webhook. Give it to [`Thread::hear`](crate::Thread::hear).
#[derive(Clone, Debug)]
pub struct News {
    pub(crate) seen: Observation,
    reference: Option<String>,
}

impl News {
    /// The effect is done. With null as the data, that of the service's reply is used.
    pub fn done(data: impl Serialize) -> Self {
        Self {
            seen: Observation::with_data(AttemptEnd::Done, data),
            reference: None,
        }
    }

    /// The effect did not happen, and will not.
    pub fn failed(reason: &str) -> Self {
        Self {
            seen: Observation::new(AttemptEnd::NotTaken, reason),
            reference: None,
        }
    }

    /// The service's own name for what it speaks of. That tells a retry from the earlier effect whose
    /// idempotency key it shares. Without it, a failure settles no such retry.
    #[must_use]
    pub fn reference(mut self, reference: impl Into<String>) -> Self {
        self.reference = Some(clip(reference.into()));
        self
    }
}

/// The events that a message comes to when it arrives.
pub(crate) fn hear(fold: &Fold, effect: &EffectRecord, news: &News, now: Timestamp) -> Vec<Body> {
    let mut seen = news.seen.clone();
    let done = seen.end == AttemptEnd::Done;
    if done && seen.data.is_null() {
        seen.data = effect.pending_data().clone();
    }
    let is_open = effect.state().is_open();
    let must_keep = if done {
        // Later steps and an undo may need the data of the reply that is on its way.
        is_open && seen.data.is_null() && is_in_flight(effect, now)
    } else {
        // A service reports as failed what an undo has just cancelled.
        fold.open_undo(effect).is_some()
            || is_open && may_be_of_another(effect, news.reference.as_ref())
    };
    let weighed = report::declared(effect, &seen, KnownBy::Report, now);
    match weighed.ok().filter(|_| !must_keep) {
        None => Vec::from_iter(kept(effect, news)),
        Some(bodies) => {
            // Later messages must find this effect, and not a retry that shares its key.
            let settles = bodies
                .iter()
                .any(|body| matches!(body, Body::EffectResult(_)));
            let names_it = news.reference.is_some() && effect.reference_in(&seen.data).is_none();
            let name = kept(effect, news).filter(|_| names_it && settles);
            let alarm = second_reference(effect, news).filter(|_| done);
            name.into_iter().chain(bodies).chain(alarm).collect()
        }
    }
}

/// `None` for a repeat.
fn kept(effect: &EffectRecord, news: &News) -> Option<Body> {
    let kept = KeptNews {
        effect: effect.id().tag,
        done: news.seen.end == AttemptEnd::Done,
        message: news.seen.message.clone(),
        reference: news.reference.clone(),
    };
    let is_like = |other: &KeptNews| other.done == kept.done && other.reference == kept.reference;
    if effect.kept_news().any(is_like) {
        return None;
    }
    Some(Body::KeptNews(kept))
}

/// An alarm if the service has done something of another name for this effect's key.
fn second_reference(effect: &EffectRecord, news: &News) -> Option<Body> {
    let (named, own) = (news.reference.as_ref()?, effect.reference()?);
    let stands = effect.state().is_open() || effect.state() == EffectState::Done;
    let is_new = effect.alarms().all(|alarm| alarm.message != TWO_REFERENCES);
    (*named != own && stands && is_new).then(|| {
        Body::Alarm(Alarm {
            effect: effect.id().tag,
            message: TWO_REFERENCES.to_owned(),
            takes_key_back: false,
            left: false,
            data: json!({"references": [own, named]}),
        })
    })
}

/// Whether news that names this reference, or none, may be of an earlier request with the same idempotency key.
fn may_be_of_another(effect: &EffectRecord, named: Option<&String>) -> bool {
    match (named, effect.reference()) {
        (Some(named), Some(own)) => *named != own,
        _ => effect.intent().claim.first_used.is_some(),
    }
}

fn is_in_flight(effect: &EffectRecord, now: Timestamp) -> bool {
    let latest = effect.attempts().pop();
    effect.state() != EffectState::Pending
        && latest.is_some_and(|attempt| attempt.end.is_none() && now <= attempt.deadline)
}

/// The events that an open effect's kept messages come to, once no attempt is under way. The error is the
/// time until which an attempt may still land.
pub(crate) fn weigh_kept(effect: &EffectRecord, now: Timestamp) -> Result<Vec<Body>, Timestamp> {
    if effect.kept_news().any(|kept| kept.done) {
        let seen = Observation::with_data(AttemptEnd::Done, effect.pending_data());
        return report::declared(effect, &seen, KnownBy::Report, now);
    }
    let is_unplaced = |kept: &&KeptNews| may_be_of_another(effect, kept.reference.as_ref());
    let Some(failure) = effect.kept_news().min_by_key(is_unplaced) else {
        return Ok(Vec::new());
    };
    let seen = Observation::new(AttemptEnd::NotTaken, &failure.message);
    if is_unplaced(&failure) {
        report::check_deadline(effect, now)?;
        return Ok(Vec::from_iter(report::unplaced_failure(effect, &seen)));
    }
    report::declared(effect, &seen, KnownBy::Report, now)
}
