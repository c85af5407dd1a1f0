//! A service's own messages, which may come early, twice, late or out of order.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Observation, report};
use crate::step_error::clip;
use crate::trace::{
    Alarm, AttemptEnd, AttemptRecord, Body, EffectRecord, EffectState, Fold, KeptNews, KnownBy,
    Timestamp,
};

const MAY_BE_OLD: &str = "it was reported as done, but that may be old news of an earlier attempt or try, which the service has reversed since";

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
    let named = news.reference.as_ref();
    let is_open = effect.state().is_open();
    let doubt = doubt_of_done(effect, named).filter(|_| done);
    let must_keep = if done {
        // The reply that is on its way may settle the doubt, and later steps and an undo may need its data.
        let needs_reply = doubt.is_some() || seen.data.is_null();
        is_open && needs_reply && is_in_flight(effect, now)
    } else {
        // A service reports as failed what an undo has just cancelled.
        fold.open_undo(effect).is_some() || is_open && may_be_of_another(effect, named)
    };
    let weighed = report::declared(effect, &seen, KnownBy::Report, now);
    match weighed.ok().filter(|_| !must_keep) {
        None => Vec::from_iter(kept(effect, news, news.seen.data.clone())),
        Some(bodies) => {
            // Later messages must find this effect, and not a retry that shares its key.
            let settles = bodies
                .iter()
                .any(|body| matches!(body, Body::EffectResult(_)));
            let names_it = named.is_some() && effect.reference_in(&seen.data).is_none();
            let name = kept(effect, news, Value::Null).filter(|_| names_it && settles);
            name.into_iter().chain(bodies).chain(doubt).collect()
        }
    }
}

/// `None` for a repeat.
fn kept(effect: &EffectRecord, news: &News, data: Value) -> Option<Body> {
    let kept = KeptNews {
        effect: effect.id().tag,
        done: news.seen.end == AttemptEnd::Done,
        message: news.seen.message.clone(),
        reference: news.reference.clone(),
        data,
    };
    let is_like = |other: &KeptNews| other.done == kept.done && other.reference == kept.reference;
    if effect.kept_news().any(is_like) {
        return None;
    }
    Some(Body::KeptNews(kept))
}

/// An alarm if a "done" with this reference, or none, may be about another request than the effect's latest.
/// The message still settles the effect, so that nobody sends it again. The alarm stops its sequence.
fn doubt_of_done(effect: &EffectRecord, named: Option<&String>) -> Option<Body> {
    let is_open = effect.state().is_open();
    let (message, data) = match (named, effect.reference()) {
        (Some(named), Some(own)) if *named != own => {
            let stands = is_open || effect.state() == EffectState::Done;
            let references = json!({"references": [own, named]});
            stands.then_some((report::TWO_REFERENCES, references))?
        }
        // Otherwise the effect's reference may be that of an earlier attempt.
        (Some(_), Some(_)) if is_latest_accepted(effect) => return None,
        (_, own) => {
            let may_be_of_a_try = named.is_some() && own.is_none() && is_unanswered_retry(effect);
            let may_be_old = may_be_of_a_try || report::may_be_several(effect);
            (is_open && may_be_old).then_some((MAY_BE_OLD, Value::Null))?
        }
    };
    let is_new = effect.alarms().all(|alarm| alarm.message != message);
    is_new.then(|| {
        Body::Alarm(Alarm {
            effect: effect.id().tag,
            message: message.to_owned(),
            takes_key_back: false,
            left: false,
            data,
        })
    })
}

fn is_latest_accepted(effect: &EffectRecord) -> bool {
    let latest = effect.attempts().pop();
    latest.is_some_and(|attempt| attempt.end == Some(AttemptEnd::Pending))
}

/// Whether it shares its idempotency key with an earlier try, and no reply has accepted it.
fn is_unanswered_retry(effect: &EffectRecord) -> bool {
    let is_accepted = |attempt: &AttemptRecord| attempt.end == Some(AttemptEnd::Pending);
    effect.intent().claim.first_used.is_some() && !effect.attempts().iter().any(is_accepted)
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
    let successes = || effect.kept_news().filter(|kept| kept.done);
    let doubt_of = |kept: &KeptNews| doubt_of_done(effect, kept.reference.as_ref());
    if let Some(success) = successes().min_by_key(|kept| doubt_of(kept).is_some()) {
        let data = match &success.data {
            Value::Null => effect.pending_data(),
            data => data,
        };
        let seen = Observation::with_data(AttemptEnd::Done, data);
        let mut bodies = report::declared(effect, &seen, KnownBy::Report, now)?;
        bodies.extend(successes().find_map(doubt_of));
        return Ok(bodies);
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
