//! What to record when news of an effect arrives: from its own worker, from one that lost the
//! thread, from the service, or from a person.

use std::time::Duration;

use serde_json::{Value, json};

use super::Observation;
use super::decide::{backoff, may_have_landed};
use crate::request::OPERATOR;
use crate::trace::{
    About, Alarm, AttemptEnd, AttemptNote, AttemptRecord, Basis, Body, EffectIntent, EffectLookUp,
    EffectRecord, EffectResult, EffectState, Event, Failure, FailureKind, Finding, Input, KeptNews,
    KnownBy, Outcome, Report, Request, RequestKind, Tag, Timestamp, whole_ms,
};

const ONE_FAILED: &str = "one attempt was reported as failed, and another may have been taken";
const REPORTED_FAILED: &str = "it was reported as failed, but was recorded as done";
pub(super) const TWO_REFERENCES: &str =
    "it was reported as done under a second reference, so it may be done twice";

/// What a worker saw of an effect.
#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    pub(crate) effect: Tag,
    pub(crate) source: Source,
    pub(crate) seen: Observation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// The attempt with this number.
    Attempt(u32),
    /// A look-up just before this attempt, which then sent nothing.
    LookUpBefore(u32),
    /// A look-up found the action done, and nobody knows by which attempt.
    LookUp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    InTime,
    /// The worker no longer has the thread's lease.
    Late,
}

/// The events that this evidence comes to.
pub(crate) fn weigh(
    effect: &EffectRecord,
    evidence: &Evidence,
    arrival: Arrival,
    now: Timestamp,
) -> Vec<Body> {
    let seen = &evidence.seen;
    let (number, known_by) = match (evidence.source, arrival) {
        (Source::LookUp, _) => {
            return declared(effect, seen, KnownBy::LookUp, now).unwrap_or_default();
        }
        (Source::LookUpBefore(number), _) => (number, KnownBy::LookUp),
        (Source::Attempt(number), Arrival::InTime) => (number, KnownBy::Reply),
        (Source::Attempt(number), Arrival::Late) => (number, KnownBy::Report),
    };
    let mut others = effect.attempts();
    if !others
        .iter()
        .any(|attempt| attempt.number == number && attempt.end.is_none())
    {
        return Vec::new();
    }
    others.retain(|attempt| attempt.number != number);

    let note = AttemptNote {
        effect: evidence.effect,
        attempt: number,
        end: seen.end,
        caution: seen.caution,
    };
    let report = |next_in_ms| {
        Body::Report(Report {
            note,
            message: seen.message.clone(),
            data: seen.data.clone(),
            next_in_ms,
        })
    };
    if !effect.state().is_open() {
        let mut bodies = vec![report(None)];
        bodies.extend(contradiction(effect, number, seen, &others).map(Body::Alarm));
        return bodies;
    }

    let settle = |outcome| {
        let mut result = result(effect, outcome, known_by, seen);
        result.attempt = Some(number);
        Body::EffectResult(result)
    };
    let asked = seen
        .retry_after
        .unwrap_or_default()
        .min(Duration::from_hours(1));
    let wait_ms = match effect.kept_news().next() {
        Some(_) => 0,
        None => whole_ms(backoff(effect, now).max(asked)),
    };
    // A verdict that comes late says nothing of an attempt for which the service may have forgotten it.
    let is_covered = |other: &AttemptRecord| {
        let is_remembered = other.number < number || other.basis == Basis::KeyWindow;
        other.did_nothing() || (seen.is_verdict && is_remembered)
    };
    let body = match seen.end {
        AttemptEnd::Done => return done_after_all(effect, settle(Outcome::Done)),
        AttemptEnd::Refused if others.iter().all(is_covered) && !was_called_done(effect) => {
            settle(Outcome::Refused)
        }
        AttemptEnd::Pending => report(Some(wait_ms)),
        _ if arrival == Arrival::Late => report(Some(0)),
        _ => Body::Failure(Failure {
            message: seen.message.clone(),
            kind: FailureKind::Attempt(note),
            retry_in_ms: Some(wait_ms),
        }),
    };
    vec![body]
}

pub(crate) fn result(
    effect: &EffectRecord,
    outcome: Outcome,
    known_by: KnownBy,
    seen: &Observation,
) -> EffectResult {
    let reason = Some(seen.message.clone()).filter(|message| !message.is_empty());
    EffectResult {
        data: seen.data.clone(),
        reason,
        ..effect.settled(outcome, known_by)
    }
}

/// The alarm, if this attempt's end goes against a settled effect.
fn contradiction(
    effect: &EffectRecord,
    number: u32,
    seen: &Observation,
    others: &[AttemptRecord],
) -> Option<Alarm> {
    let is_done = matches!(effect.state(), EffectState::Done | EffectState::Released);
    let other_done = others
        .iter()
        .any(|other| other.end == Some(AttemptEnd::Done));
    let own = effect.reference();
    let names_another = own.is_some() && effect.reference_in(&seen.data) != own;
    let message = match seen.end {
        AttemptEnd::Done if !is_done => {
            format!("attempt {number} was done, but the effect was recorded as not done")
        }
        AttemptEnd::Done if may_repeat(effect) && other_done => {
            format!("attempt {number} was done, and so was another")
        }
        AttemptEnd::Pending if !is_done => {
            format!("attempt {number} was accepted, but the effect was recorded as not done")
        }
        AttemptEnd::Done | AttemptEnd::Pending if may_repeat(effect) && names_another => {
            TWO_REFERENCES.to_owned()
        }
        AttemptEnd::Refused | AttemptEnd::NotTaken
            if is_done && others.iter().all(AttemptRecord::did_nothing) =>
        {
            "the service took no attempt, but the effect was recorded as done".to_owned()
        }
        _ => return None,
    };
    let takes_key_back = seen.end == AttemptEnd::Done && !is_done;
    Some(Alarm {
        effect: effect.id().tag,
        message,
        takes_key_back,
        left: false,
        data: seen.data.clone(),
    })
}

/// A done effect's result, with an alarm if a person or the service has just said otherwise. Someone may
/// have paid by hand.
fn done_after_all(effect: &EffectRecord, result: Body) -> Vec<Body> {
    let (own, attempt) = match &result {
        Body::EffectResult(result) => (effect.reference_in(&result.data), result.attempt),
        _ => (None, None),
    };
    let may_be_of_it = |named: &Option<String>| named.is_none() || own.is_none() || *named == own;
    let mut kept = effect.kept_news();
    let was_called_failed = kept.any(|kept| !kept.done && may_be_of_it(&kept.reference));
    let is_of_another = |kept: &KeptNews| kept.done && !may_be_of_it(&kept.reference);
    let message = if effect.write_off().is_some() {
        "a person answered that it was not done, but the service has done it"
    } else if was_called_failed || attempt.is_some_and(|number| may_have_failed(effect, number)) {
        REPORTED_FAILED
    } else if attempt.is_some() && effect.kept_news().any(is_of_another) {
        TWO_REFERENCES
    } else {
        return vec![result];
    };
    let alarm = Alarm {
        effect: effect.id().tag,
        message: message.to_owned(),
        takes_key_back: false,
        left: false,
        data: Value::Null,
    };
    vec![result, Body::Alarm(alarm)]
}

/// Whether a failure that fitted several attempts came after this one had begun. Its reply may then be the older news.
fn may_have_failed(effect: &EffectRecord, attempt: u32) -> bool {
    let is_its_intent = |intent: &EffectIntent| intent.attempt == attempt;
    effect
        .events()
        .skip_while(|event| !event.get().is_some_and(is_its_intent))
        .filter_map(Event::get::<EffectLookUp>)
        .any(|look_up| look_up.message.starts_with(ONE_FAILED))
}

fn was_called_done(effect: &EffectRecord) -> bool {
    effect.kept_news().any(|kept| kept.done)
}

/// A service's or a person's word that the effect is done, or failed. The error is the time until
/// which an attempt may still land.
pub(crate) fn declared(
    effect: &EffectRecord,
    seen: &Observation,
    known_by: KnownBy,
    now: Timestamp,
) -> Result<Vec<Body>, Timestamp> {
    let done = seen.end == AttemptEnd::Done;
    let alarm = |message: &str| {
        // Services deliver a webhook more than once.
        if effect.alarms().any(|earlier| earlier.message == message) {
            return Vec::new();
        }
        vec![Body::Alarm(Alarm {
            effect: effect.id().tag,
            message: message.to_owned(),
            takes_key_back: done,
            left: false,
            data: seen.data.clone(),
        })]
    };
    let settle = |outcome| Body::EffectResult(result(effect, outcome, known_by, seen));
    Ok(match effect.state() {
        EffectState::Refused | EffectState::Failed if done => {
            alarm("it was reported as done, but was recorded as not done")
        }
        EffectState::Done if !done => alarm(REPORTED_FAILED),
        state if !state.is_open() => Vec::new(),
        _ if done => done_after_all(effect, settle(Outcome::Done)),
        _ if was_called_done(effect) => {
            let done = effect.settled(Outcome::Done, KnownBy::Report);
            [vec![Body::EffectResult(done)], alarm(REPORTED_FAILED)].concat()
        }
        _ => {
            check_deadline(effect, now)?;
            if known_by == KnownBy::Report && may_be_several(effect) {
                unplaced_failure(effect, seen).into_iter().collect()
            } else {
                vec![settle(Outcome::Failed)]
            }
        }
    })
}

/// What a `reconcile` answer adds to its own `Input`. The runner acts on `retry`, and on a `failed` that
/// a look-up can check.
pub(crate) fn reconciled(
    effect: &EffectRecord,
    answer: &Value,
    now: Timestamp,
) -> Result<Vec<Body>, Timestamp> {
    let has_look_up = effect
        .all::<EffectIntent>()
        .any(|intent| intent.recovery.look_up);
    let can_check = has_look_up && may_have_landed(effect);
    let end = match answer["outcome"].as_str() {
        Some("done") => AttemptEnd::Done,
        Some("failed") if !can_check => AttemptEnd::NotTaken,
        _ => return check_deadline(effect, now).map(|()| Vec::new()),
    };
    declared(effect, &persons_word(end, answer), KnownBy::Person, now)
}

/// The result of a `failed` answer that no look-up has overruled.
pub(crate) fn written_off(effect: &EffectRecord, answer: &Event) -> EffectResult {
    let value = answer
        .get::<Input>()
        .map_or(&Value::Null, |input| &input.value);
    let seen = persons_word(AttemptEnd::NotTaken, value);
    result(effect, Outcome::Failed, KnownBy::Person, &seen)
}

fn persons_word(end: AttemptEnd, answer: &Value) -> Observation {
    let reason = answer["reason"].as_str().unwrap_or_default();
    Observation {
        data: answer["data"].clone(),
        ..Observation::new(end, reason)
    }
}

/// Whether the service may count the attempts apart. Within a key's window it takes them for one.
fn may_repeat(effect: &EffectRecord) -> bool {
    effect.attempts().iter().any(|attempt| {
        matches!(
            attempt.basis,
            Basis::Settled | Basis::Custom | Basis::Person
        )
    })
}

pub(super) fn may_be_several(effect: &EffectRecord) -> bool {
    may_repeat(effect)
        && effect
            .attempts()
            .iter()
            .filter(|attempt| !attempt.did_nothing())
            .count()
            > 1
}

/// A failure of one attempt among several settles nothing. It is kept as evidence, and recovery goes on.
pub(super) fn unplaced_failure(effect: &EffectRecord, seen: &Observation) -> Option<Body> {
    let message = format!("{ONE_FAILED}: {}", seen.message);
    let is_new = effect
        .look_ups()
        .all(|(_, look_up)| look_up.message != message);
    let look_up = EffectLookUp {
        effect: effect.id().tag,
        finding: Finding::Unknown,
        message,
        next_in_ms: Some(0),
    };
    is_new.then_some(Body::EffectLookUp(look_up))
}

pub(super) fn check_deadline(effect: &EffectRecord, now: Timestamp) -> Result<(), Timestamp> {
    match effect.doubt_deadline() {
        Some(deadline) if now <= deadline => Err(deadline),
        _ => Ok(()),
    }
}

/// The request that asks a person about an effect, with the evidence so far.
pub(crate) fn reconcile_request(effect: &EffectRecord, tag: Tag) -> Request {
    let intent = effect.intent();
    let state = effect.state();
    let attempt = |attempt: &AttemptRecord| {
        json!({
            "number": attempt.number,
            "time": attempt.time.to_string(),
            "deadline": attempt.deadline.to_string(),
            "end": attempt.end.unwrap_or(AttemptEnd::Unknown),
            "message": attempt.message,
        })
    };
    let look_up = |(time, look_up): (Timestamp, &EffectLookUp)| {
        json!({
            "time": time.to_string(),
            "finding": look_up.finding,
            "message": look_up.message,
        })
    };
    let value = json!({
        "effect_id": effect.id().to_string(),
        "tool": intent.tool.as_deref().or(effect.first().origin()),
        "kind": intent.action.kind,
        "key": intent.action.key,
        "args": intent.action.args,
        "idempotency_key": intent.idempotency_key(),
        "attempts": newest(effect.attempts().iter().map(attempt)),
        "look_ups": newest(effect.look_ups().map(look_up)),
    });
    let expects = json!({
        "type": "object",
        "properties": {
            "outcome": {"enum": ["done", "retry", "failed"]},
            "data": {},
            "reason": {"type": "string", "maxLength": 4000},
        },
        "required": ["outcome"],
        "additionalProperties": false,
    });
    let trouble = match state {
        EffectState::Pending => "is still pending",
        EffectState::Sending => "keeps being turned away",
        _ => "has an unknown outcome",
    };
    let kind = &intent.action.kind;
    let message = match effect.kept_back() {
        Some(attempt) => format!(
            "{kind} may be a repeat: {}. Check the service for that earlier key too. If you answer retry, it may be done twice.",
            attempt.message
        ),
        None => format!("{kind} {trouble}. Check the service: was it done?"),
    };
    Request {
        tag,
        kind: RequestKind::Reconcile,
        message,
        value,
        expects,
        reason: Some(state.to_string()),
        role: Some(OPERATOR.to_owned()),
        quorum: 1,
        expires_in_ms: None,
        budgets: Vec::new(),
        rejection: None,
        lapsed: false,
        about: About::Effect(effect.id().tag),
    }
}

/// The trace has them all, and copying them into every request would make it grow quadratically.
fn newest(items: impl DoubleEndedIterator<Item = Value>) -> Vec<Value> {
    let mut items: Vec<_> = items.rev().take(20).collect();
    items.reverse();
    items
}
