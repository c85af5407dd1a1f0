//! The evidence about one effect.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    Acknowledged, Alarm, AttemptEnd, AttemptNote, Basis, Body, Caution, EffectId, EffectIntent,
    EffectLookUp, EffectResult, EffectState, Event, EventKind, Failure, FailureKind, Finding,
    Input, KeptNews, KnownBy, Outcome, REFERENCE, Released, Report, Timestamp, audit_text,
};

/// An effect and all that is known of it: attempts, look-ups, result and alarms.
#[derive(Clone, Debug)]
pub struct EffectRecord {
    pub(super) id: EffectId,
    /// From the first intent on.
    pub(super) events: Vec<Arc<Event>>,
    /// Recovery has it, so no attempt is under way.
    pub(super) in_recovery: bool,
}

/// One attempt of an effect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttemptRecord {
    /// Its number, from 1.
    pub number: u32,
    /// Why it could be sent.
    pub basis: Basis,
    /// When its intent was recorded.
    pub time: Timestamp,
    /// Its worker sends nothing after this.
    pub deadline: Timestamp,
    /// How it ended. `None` while it is under way, or if its worker died.
    pub end: Option<AttemptEnd>,
    /// What its worker saw.
    pub message: String,
    /// From then on it could not leave. Code that blocks may run past the deadline, so this is known only once
    /// its end is recorded, or recovery has taken over.
    pub(crate) over_at: Option<Timestamp>,
    pub(crate) caution: Option<Caution>,
}

impl AttemptRecord {
    /// Whether the service may have got it, for all that anyone knows.
    pub(crate) fn is_doubtful(&self) -> bool {
        matches!(self.end, None | Some(AttemptEnd::Unknown))
    }

    pub(crate) fn did_nothing(&self) -> bool {
        matches!(self.end, Some(AttemptEnd::NotTaken | AttemptEnd::Refused))
    }
}

impl EffectRecord {
    /// Its id.
    pub fn id(&self) -> EffectId {
        self.id
    }

    /// Its first intent, with the action, the approvers and the idempotency key.
    pub fn intent(&self) -> &EffectIntent {
        self.first()
            .get()
            .expect("the fold starts a record only with an intent")
    }

    /// All its events, from the first intent on.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.iter().map(Arc::as_ref)
    }

    /// Its result, once it is settled.
    pub fn result(&self) -> Option<&EffectResult> {
        self.all().next()
    }

    /// The reports that contradict its result.
    pub fn alarms(&self) -> impl Iterator<Item = &Alarm> {
        self.all()
    }

    /// Whether it has an alarm that nobody has acknowledged.
    pub fn has_open_alarm(&self) -> bool {
        self.open_alarms().next().is_some()
    }

    pub(crate) fn open_alarms(&self) -> impl Iterator<Item = &Alarm> {
        let newest_first = self.events().rev();
        let since = newest_first.take_while(|event| event.get::<Acknowledged>().is_none());
        since.filter_map(Event::get)
    }

    /// Whether it is a sequence. That sends nothing itself, and has no attempts.
    pub fn is_sequence(&self) -> bool {
        !self.intent().action.steps.is_empty()
    }

    /// Whether its undo is done.
    pub fn is_undone(&self) -> bool {
        self.all::<Released>().any(|released| released.undone)
    }

    /// Whether its charges count: it is done, or may be.
    pub(crate) fn is_charged(&self) -> bool {
        match self.state() {
            EffectState::Released => false,
            EffectState::Refused | EffectState::Failed => self.has_open_alarm(),
            _ => true,
        }
    }

    /// The [values](crate::Tool::audit) for its receipt. Those from the result come once it is pending or done.
    pub fn audit(&self) -> Map<String, Value> {
        let audit = &self.intent().audit;
        let mut values = audit.with_result(self.pending_data());
        if matches!(self.state(), EffectState::Done | EffectState::Released) {
            values.extend(audit.with_result(self.data()));
        }
        // The message that settled it may be all that has named it.
        if let Some(result) = self.result() {
            let is_done = result.outcome == Outcome::Done;
            let agreeing = self.all::<KeptNews>().filter(|kept| kept.done == is_done);
            if let Some(named) = agreeing
                .filter_map(|kept| kept.reference.as_deref())
                .next_back()
            {
                values.entry(REFERENCE).or_insert(named.into());
            }
        }
        values.sort_keys();
        values
    }

    /// The service's own [name](crate::Tool::reference) for it, once that is known.
    pub fn reference(&self) -> Option<String> {
        self.audit().get(REFERENCE).map(audit_text)
    }

    /// The reference that it has if this is its result.
    pub(crate) fn reference_in(&self, result: &Value) -> Option<String> {
        let values = self.intent().audit.with_result(result);
        let named = values.get(REFERENCE).map(audit_text);
        named.or_else(|| self.reference())
    }

    /// The messages that were kept since its latest attempt began.
    pub(crate) fn kept_news(&self) -> impl Iterator<Item = &KeptNews> {
        let newest_first = self.events().rev();
        let since = newest_first.take_while(|event| event.get::<EffectIntent>().is_none());
        since.filter_map(Event::get)
    }

    /// The look-ups that settled nothing, each with its time.
    pub fn look_ups(&self) -> impl DoubleEndedIterator<Item = (Timestamp, &EffectLookUp)> {
        self.events()
            .filter_map(|event| Some((event.time, event.get()?)))
    }

    /// Its attempts, oldest first.
    pub fn attempts(&self) -> Vec<AttemptRecord> {
        let mut attempts = Vec::<AttemptRecord>::new();
        for event in self.events().filter(|_| !self.is_sequence()) {
            if matches!(event.body, Body::EffectIntent(_) | Body::EffectLookUp(_))
                && let Some(latest) = attempts.last_mut()
            {
                latest
                    .over_at
                    .get_or_insert(event.time.max(latest.deadline));
            }
            if let Some(intent) = event.get::<EffectIntent>() {
                attempts.push(AttemptRecord {
                    number: intent.attempt,
                    basis: intent.basis,
                    time: event.time,
                    deadline: event.time.plus_ms(intent.timeout_ms),
                    end: None,
                    message: String::new(),
                    over_at: None,
                    caution: None,
                });
            } else if let Some((note, message)) = end_in(event)
                && let Some(attempt) = attempts
                    .iter_mut()
                    .rfind(|attempt| attempt.number == note.attempt)
            {
                attempt.end = Some(note.end);
                attempt.caution = note.caution;
                attempt.message = message.to_owned();
                attempt.over_at = Some(event.time.max(attempt.deadline));
            }
        }
        attempts
    }

    /// Where it stands.
    pub fn state(&self) -> EffectState {
        let settled = self.events().rev().find_map(|event| match &event.body {
            Body::Released(_) => Some(EffectState::Released),
            Body::Alarm(Alarm {
                takes_key_back: true,
                ..
            }) => Some(EffectState::Done),
            Body::EffectResult(result) => Some(match result.outcome {
                Outcome::Done => EffectState::Done,
                Outcome::Refused => EffectState::Refused,
                _ => EffectState::Failed,
            }),
            _ => None,
        });
        settled.unwrap_or_else(|| self.open_state())
    }

    fn open_state(&self) -> EffectState {
        if self.pending_since().is_some() {
            return EffectState::Pending;
        }
        let mut attempts = self.attempts();
        // An intent that nothing follows may simply be under way.
        let last = self
            .events()
            .rfind(|event| event.get::<KeptNews>().is_none());
        if !self.in_recovery && last.is_some_and(|event| event.get::<EffectIntent>().is_some()) {
            attempts.pop();
        }
        if attempts.iter().any(AttemptRecord::is_doubtful) {
            EffectState::InDoubt
        } else {
            EffectState::Sending
        }
    }

    /// The latest deadline of an attempt whose end is unknown. Until then nobody may call the effect failed.
    pub fn doubt_deadline(&self) -> Option<Timestamp> {
        self.attempts()
            .iter()
            .filter(|attempt| attempt.is_doubtful())
            .map(|attempt| attempt.deadline)
            .max()
    }

    /// The latest attempt, if an earlier effect with its key kept it from sending.
    pub(crate) fn kept_back(&self) -> Option<AttemptRecord> {
        self.attempts()
            .pop()
            .filter(|attempt| attempt.caution == Some(Caution::EarlierClaim))
    }

    /// What the service returned: with the result, or with a late report that it was done.
    pub(crate) fn data(&self) -> &Value {
        let late = self
            .alarms()
            .filter(|alarm| alarm.takes_key_back)
            .map(|alarm| &alarm.data)
            .last();
        late.or(self.result().map(|result| &result.data))
            .unwrap_or(&Value::Null)
    }

    /// When the service first showed the action as accepted, since any `retry` by a person.
    pub(crate) fn pending_since(&self) -> Option<Timestamp> {
        let recent = self
            .events()
            .rev()
            .take_while(|event| !answers(event, "retry"));
        recent
            .filter(|event| shows_pending(event))
            .last()
            .map(|event| event.time)
    }

    /// The service's handle on the pending action.
    pub(crate) fn pending_data(&self) -> &Value {
        self.all::<Report>()
            .rfind(|report| report.note.end == AttemptEnd::Pending)
            .map_or(&Value::Null, |report| &report.data)
    }

    /// The `seq` of a person's `retry`, if it stands.
    pub(crate) fn retry_grant(&self) -> Option<u64> {
        let answer = self.standing_answer()?;
        answers(answer, "retry").then_some(answer.seq)
    }

    /// A person's `failed` that stands, and waits for a last look-up.
    pub(crate) fn write_off(&self) -> Option<&Event> {
        let answer = self.standing_answer()?;
        (answers(answer, "failed") && self.result().is_none()).then_some(answer)
    }

    /// A person's latest answer, if no attempt has used it and the action has not turned up since.
    pub(crate) fn standing_answer(&self) -> Option<&Event> {
        let voids = |event: &Event| event.get::<EffectIntent>().is_some() || shows_pending(event);
        let mut recent = self.events().rev().take_while(|event| !voids(event));
        recent.find(|event| event.get::<Input>().is_some())
    }

    /// The record as it was before the event at `seq`.
    pub(crate) fn before(&self, seq: u64) -> Option<Self> {
        let events: Vec<_> = self
            .events
            .iter()
            .take_while(|event| event.seq < seq)
            .cloned()
            .collect();
        (!events.is_empty()).then_some(Self {
            id: self.id,
            events,
            in_recovery: false,
        })
    }

    /// The record as recovery sees it: an attempt with no end is in doubt.
    pub(crate) fn recovering(&self) -> Self {
        Self {
            in_recovery: true,
            ..self.clone()
        }
    }

    pub(crate) fn first(&self) -> &Event {
        &self.events[0]
    }

    pub(crate) fn last(&self) -> &Event {
        &self.events[self.events.len() - 1]
    }

    pub(crate) fn all<'a, T: EventKind + 'a>(&'a self) -> impl DoubleEndedIterator<Item = &'a T> {
        self.events().filter_map(Event::get)
    }

    /// A new event in this effect's place.
    pub(crate) fn event(&self, body: Body) -> Event {
        let first = self.first();
        Event {
            origin: first.origin.clone(),
            step: first.step,
            call: first.call,
            subcall: first.subcall,
            ..Event::new(first.turn, body)
        }
    }

    /// A result for this effect.
    pub(crate) fn settled(&self, outcome: Outcome, known_by: KnownBy) -> EffectResult {
        let action = Some(self.intent().action.clone());
        EffectResult {
            effect: Some(self.id.tag),
            action,
            ..EffectResult::new(outcome, known_by)
        }
    }
}

/// The end of an attempt that this event records, with its message.
fn end_in(event: &Event) -> Option<(AttemptNote, &str)> {
    match &event.body {
        Body::Failure(Failure {
            kind: FailureKind::Attempt(note),
            message,
            ..
        })
        | Body::Report(Report { note, message, .. }) => Some((*note, message)),
        Body::EffectResult(result) => {
            let end = match result.outcome {
                Outcome::Done => AttemptEnd::Done,
                _ => AttemptEnd::Refused,
            };
            let note = AttemptNote {
                effect: result.effect?,
                attempt: result.attempt?,
                end,
                caution: None,
            };
            Some((note, result.reason.as_deref().unwrap_or_default()))
        }
        _ => None,
    }
}

/// Whether this is an operator's answer with this outcome.
fn answers(event: &Event, outcome: &str) -> bool {
    event
        .get::<Input>()
        .is_some_and(|input| input.value["outcome"] == outcome)
}

fn shows_pending(event: &Event) -> bool {
    match &event.body {
        Body::Report(report) => report.note.end == AttemptEnd::Pending,
        Body::EffectLookUp(look_up) => look_up.finding == Finding::Pending,
        _ => false,
    }
}
