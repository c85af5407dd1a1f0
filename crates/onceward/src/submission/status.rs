//! What has become of one try of an action.

use serde_json::Value;

use super::{ActionState, Submitted};
use crate::model::UNKNOWN_OUTCOME;
use crate::request::{Edits, Standing};
use crate::trace::{
    Body, CallId, Cancelled, EffectIntent, EffectRecord, EffectResult, EffectState, Event,
    EventKind, Failure, FailureKind, Fold, KnownBy, Outcome, Request, RequestKind, RequestRecord,
    RequestState, StepRecord, StepState, ToolOutput,
};

/// The error that ends the call of a proposal which no gate stopped.
pub(super) const ONLY_PROPOSED: &str = "it was only proposed, and needs no approval";

#[derive(Clone, Debug)]
pub(crate) struct Status {
    pub(crate) state: ActionState,
    /// The `seq` of the event that ended it.
    pub(crate) ended_by: Option<u64>,
    pub(crate) data: Value,
    /// Why it was not done, in words that its caller may read.
    pub(crate) reason: Option<String>,
    /// Why its `intend` or its gate cannot run. This is for staff.
    pub(crate) fault: Option<String>,
    pub(crate) edits: Edits,
    /// A sequence's, once it has begun.
    pub(crate) steps: Vec<StepRecord>,
    /// It is a sequence that will not go through, and is undoing its steps.
    pub(crate) is_rolling_back: bool,
    /// The steps whose state has changed since their sequence ended.
    pub(crate) changed_steps: Vec<StepRecord>,
    /// It has asked a person something.
    pub(crate) has_asked: bool,
    /// It has asked for an approval.
    pub(crate) has_card: bool,
    /// It was done, and has been undone or released.
    pub(crate) is_released: bool,
    /// A person let a repeatable tool go on, and it was stopped before it gave a result.
    pub(crate) may_have_acted: bool,
}

/// The events that bear on one try.
struct Try<'a> {
    of_call: Vec<&'a Event>,
    cancel: Option<&'a Event>,
    requests: Vec<RequestRecord>,
}

impl<'a> Try<'a> {
    fn new(fold: &'a Fold, input: &Event) -> Self {
        // The call is recorded straight after the input.
        let call = Some(CallId::new(input.seq + 1, 0));
        let of_turn = || {
            let later = fold.trace.since(input.seq);
            later.filter(|event| event.turn == input.turn)
        };
        let of_call: Vec<_> = of_turn().filter(|event| event.call == call).collect();
        let requests = of_call
            .iter()
            .filter_map(|event| fold.request(event.get::<Request>()?.tag))
            .collect();
        Self {
            of_call,
            cancel: of_turn().find(|event| event.get::<Cancelled>().is_some()),
            requests,
        }
    }

    fn first<T: EventKind>(&self) -> Option<(u64, &'a T)> {
        let mut events = self.of_call.iter();
        events.find_map(|event| Some((event.seq, event.get()?)))
    }

    fn card(&self) -> Option<&RequestRecord> {
        let mut requests = self.requests.iter();
        requests.rfind(|request| request.kind == RequestKind::Approval)
    }

    fn is_asking(&self) -> bool {
        let mut requests = self.requests.iter();
        requests.any(|request| request.state() == RequestState::Open)
    }

    /// The failure that the call stands at, or that ended it.
    fn fault(&self) -> Option<&'a Failure> {
        let mut newest_first = self.of_call.iter().rev();
        let last = newest_first.find(|event| event.get::<ToolOutput>().is_none())?;
        let failure = last.get::<Failure>()?;
        (!matches!(failure.kind, FailureKind::Attempt(_))).then_some(failure)
    }
}

impl Status {
    pub(super) fn of_try(fold: &Fold, input: &Event, submitted: &Submitted) -> Self {
        let this = Try::new(fold, input);
        let standing = Standing::after(this.card().cloned());
        let mut status = Self {
            state: ActionState::Running,
            ended_by: None,
            data: Value::Null,
            reason: None,
            fault: this.fault().map(|failure| failure.message.clone()),
            edits: standing.edits(),
            steps: Vec::new(),
            is_rolling_back: false,
            changed_steps: Vec::new(),
            has_asked: !this.requests.is_empty(),
            has_card: this.card().is_some(),
            is_released: false,
            may_have_acted: false,
        };
        let intent = this.first::<EffectIntent>();
        match intent.and_then(|(_, intent)| fold.effect(intent.effect)) {
            Some(effect) if effect.is_sequence() => status.follow_sequence(fold, &effect),
            Some(effect) => status.follow_effect(&effect),
            None => status.follow_unsent(&this, standing, submitted),
        }
        if status.state == ActionState::Running && this.is_asking() {
            status.state = ActionState::Waiting;
        }
        status
    }

    /// Whether this earlier try says more of the action than a later one that was not done.
    pub(super) fn overrules_retries(&self) -> bool {
        self.state == ActionState::InDoubt || (self.state == ActionState::Done && !self.is_released)
    }

    fn end(&mut self, state: ActionState, seq: u64) {
        self.state = state;
        self.ended_by = Some(seq);
    }

    fn follow_sequence(&mut self, fold: &Fold, sequence: &EffectRecord) {
        self.follow_effect(sequence);
        self.steps = fold.steps(sequence);
        match sequence.result() {
            Some(result) => self.changed_steps = changed_since(result, &self.steps),
            None => self.is_rolling_back = self.steps.iter().any(is_off),
        }
        match (sequence.result(), fold.holdup(sequence)) {
            (Some(result), _) if self.state.is_not_done() => self.reason = result.reason.clone(),
            (None, Some(StepState::Waiting)) => self.state = ActionState::Waiting,
            (None, Some(StepState::Pending)) => self.state = ActionState::Pending,
            (None, Some(StepState::InDoubt)) => self.state = ActionState::InDoubt,
            _ => {}
        }
    }

    fn follow_effect(&mut self, effect: &EffectRecord) {
        let newest = |is_it: fn(&Body) -> bool| {
            let found = effect.events().rfind(|event| is_it(&event.body));
            found.unwrap_or(effect.last()).seq
        };
        match (effect.state(), effect.result()) {
            (EffectState::Pending, _) => self.state = ActionState::Pending,
            (EffectState::InDoubt, _) => self.state = ActionState::InDoubt,
            (EffectState::Sending, _) | (_, None) => {}
            (state @ (EffectState::Done | EffectState::Released), _) => {
                self.end(ActionState::Done, newest(makes_done));
                self.data = effect.data().clone();
                self.is_released = state == EffectState::Released;
            }
            // The service has accepted what was recorded as not done.
            _ if effect.has_open_alarm() => self.state = ActionState::InDoubt,
            (_, Some(result)) => self.follow_result(result, newest(makes_not_done)),
        }
    }

    fn follow_result(&mut self, result: &EffectResult, seq: u64) {
        let state = match (result.outcome, result.known_by) {
            (Outcome::Done, _) => ActionState::Done,
            (Outcome::AlreadyDone, _) => ActionState::AlreadyDone,
            (Outcome::Conflict, _) => ActionState::Conflict,
            (Outcome::Refused, _) => ActionState::Refused,
            (Outcome::Rejected, _) => ActionState::Rejected,
            // The runtime gives an effect up only after a cancel.
            (Outcome::Failed, KnownBy::Runtime) => ActionState::Cancelled,
            (Outcome::Failed, _) => ActionState::Failed,
        };
        self.end(state, seq);
        match state {
            ActionState::AlreadyDone => self.data = result.data.clone(),
            ActionState::Refused | ActionState::Rejected => self.reason = result.reason.clone(),
            // The recorded reason is an operator's note, or a report that was meant for one.
            ActionState::Failed => {
                self.reason = Some("a check of the service showed that it did not happen".into());
            }
            _ => {}
        }
    }

    /// The try has no intent. So it is a repeatable tool, or nothing was sent.
    fn follow_unsent(&mut self, this: &Try<'_>, standing: Standing, submitted: &Submitted) {
        let cancel = this.cancel.map(|event| event.seq);
        let output = this.first::<ToolOutput>().filter(|(seq, output)| {
            output.error.is_none() || cancel.is_none_or(|cancel| *seq < cancel)
        });
        if let Some((seq, result)) = this.first::<EffectResult>() {
            self.follow_result(result, seq);
        } else if let Some((seq, output)) = output {
            self.follow_output(output, seq, standing);
        } else if let Some(seq) = cancel {
            self.end(ActionState::Cancelled, seq);
            self.may_have_acted = submitted.repeatable && this.requests.iter().any(was_let_go);
        }

        let has_expired = |card: &RequestRecord| card.state() == RequestState::Expired;
        if self.state == ActionState::Rejected && this.card().is_some_and(has_expired) {
            self.state = ActionState::Expired;
        }
    }

    fn follow_output(&mut self, output: &ToolOutput, seq: u64, standing: Standing) {
        let Some(error) = &output.error else {
            self.end(ActionState::Done, seq);
            // As for a model: where there is a text, the data is the program's own.
            self.data = match output.text.as_str() {
                "" => output.data.clone(),
                text => text.into(),
            };
            return;
        };
        let (state, reason) = match standing {
            Standing::Rejected(reason) => (ActionState::Rejected, reason),
            _ if error == ONLY_PROPOSED => (ActionState::Cancelled, error.clone()),
            _ => (ActionState::Failed, error.clone()),
        };
        self.end(state, seq);
        self.reason = Some(reason);
        self.may_have_acted = error.contains(UNKNOWN_OUTCOME);
    }
}

fn makes_done(body: &Body) -> bool {
    match body {
        Body::Alarm(alarm) => alarm.takes_key_back,
        body => matches!(body, Body::EffectResult(_)),
    }
}

fn makes_not_done(body: &Body) -> bool {
    matches!(body, Body::EffectResult(_) | Body::Acknowledged(_))
}

fn was_let_go(request: &RequestRecord) -> bool {
    let decision = request.decision();
    decision.is_some_and(|vote| request.lets_go(vote.value, vote.dismissed))
}

fn is_off(step: &StepRecord) -> bool {
    use StepState::{Left, NotDone, Undoing, Undone};
    matches!(step.state, NotDone | Undoing | Undone | Left)
}

/// A sequence that is not done lists its steps by state in its result.
fn changed_since(result: &EffectResult, steps: &[StepRecord]) -> Vec<StepRecord> {
    let was = |step: &StepRecord, state: StepState| {
        let mut names = result.data[state.as_str()].as_array().into_iter().flatten();
        names.any(|name| *name == step.tool)
    };
    let is_done = matches!(result.outcome, Outcome::Done | Outcome::AlreadyDone);
    let has_changed = |step: &&StepRecord| match step.state {
        StepState::Undone => is_done || !was(step, StepState::Undone),
        StepState::Done => !is_done,
        _ => false,
    };
    steps.iter().filter(has_changed).cloned().collect()
}
