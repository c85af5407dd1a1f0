//! Where an action stands, in plain words. Every page, card, mail and command takes its wording from here.
//!
//! An outcome that is not known yet is never worded as a failure.

mod states;

use onceward::action::{Action, ActionState};
use onceward::store::EffectRow;
use onceward::trace::{
    Alarm, Body, EffectId, EffectRecord, EffectResult, EffectState, Event, Failure, FailureKind,
    KnownBy, Outcome, Request, RequestKind, RequestRecord, RequestState, Sleep, SleepReason, State,
    StepState,
};
use onceward::{ChildThread, Thread};

use crate::service::View;
use crate::service::edit::is_same_place;

/// The library records an expiry as a rejection with this reason.
const EXPIRY_REASON: &str = "the approval expired before anyone decided";
/// The most characters of someone's reason that a sentence quotes.
const MAX_REASON_CHARS: usize = 300;

/// The colour of a status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Good,
    Info,
    Warn,
    Bad,
}

impl Tone {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    /// A few words, such as `In doubt`.
    pub(crate) label: &'static str,
    /// What that means here. It may quote other people's text, so escape it.
    pub(crate) sentence: String,
    pub(crate) tone: Tone,
    /// Nothing more is expected. A late report, an undo or a release can still change it.
    pub(crate) is_final: bool,
}

fn open(tone: Tone, label: &'static str, sentence: impl Into<String>) -> Status {
    Status {
        label,
        sentence: sentence.into(),
        tone,
        is_final: false,
    }
}

fn ended(tone: Tone, label: &'static str, sentence: impl Into<String>) -> Status {
    Status {
        is_final: true,
        ..open(tone, label, sentence)
    }
}

impl Status {
    /// The request, and then its action to its end.
    pub(crate) fn of_request(request: &RequestRecord, thread: &Thread, view: &View) -> Self {
        if let Some(effect) = request.effect().and_then(|id| thread.effect(id)) {
            return Self::of_effect(&effect, thread, view);
        }
        let is_late = request.expires_at().is_some_and(|end| end < thread.now());
        let is_approval = request.kind == RequestKind::Approval;
        match (request.state(), request.decision()) {
            (RequestState::Open, _) if !is_late => waiting(request),
            (RequestState::Open | RequestState::Expired, _) if is_approval => {
                Self::of_action_state(ActionState::Expired)
            }
            (RequestState::Open | RequestState::Expired, _) => {
                ended(Tone::Plain, "Expired", "Nobody answered in time.")
            }
            (_, Some(vote)) if is_approval && vote.rejects() => {
                Self::of_action_state(ActionState::Rejected)
            }
            _ if is_approval => after(request, thread, view),
            (_, Some(vote)) if vote.rejects() => ended(
                Tone::Plain,
                "Declined",
                "A person said no, or gave no answer.",
            ),
            (_, Some(_)) => ended(Tone::Good, "Answered", "The answer is recorded."),
            _ => closed(),
        }
    }

    /// An alarm comes before all else.
    pub(crate) fn of_effect(effect: &EffectRecord, thread: &Thread, view: &View) -> Self {
        let alarm = effect
            .events()
            .rfind(|event| event.get::<Alarm>().is_some());
        if effect.has_open_alarm()
            && let Some(Body::Alarm(alarm)) = alarm.map(|event| view.event(event).body)
        {
            return alarm_raised().because(Some(&alarm.message));
        }
        Self::apart_from_alarms(effect, thread, view)
    }

    /// What is on record of an effect, whatever an alarm says of that.
    pub(crate) fn apart_from_alarms(effect: &EffectRecord, thread: &Thread, view: &View) -> Self {
        let state = effect.state();
        match state {
            _ if state.is_open() => return unsettled(effect, thread),
            EffectState::Released if effect.is_undone() => return Self::of_step(StepState::Undone),
            EffectState::Released => return Self::of_effect_state(state),
            _ if thread.undo_state(effect).is_some() => return Self::of_step(StepState::Undoing),
            _ => {}
        }
        for event in effect.events() {
            // A late report makes an effect done whose result says otherwise.
            if let Some(result) = event.get::<EffectResult>()
                && (result.outcome == Outcome::Done) == (state == EffectState::Done)
                && let Some(status) = Self::of_result(&view.event(event), thread)
            {
                return status;
            }
        }
        Self::of_effect_state(state)
    }

    /// For a list that has not read the effect's thread, and for a receipt.
    pub(crate) fn of_row(row: &EffectRow) -> Self {
        Self::of_listed(row.state, row.alarm)
    }

    /// What follows from the two things that every list of effects has.
    pub(crate) fn of_listed(state: EffectState, has_alarm: bool) -> Self {
        if has_alarm {
            alarm_raised()
        } else {
            Self::of_effect_state(state)
        }
    }

    /// The outcome that an event records, if it is a result. Give the event as the reader may see it.
    pub(crate) fn of_result(event: &Event, thread: &Thread) -> Option<Self> {
        let result = event.get::<EffectResult>()?;
        let recorded = thread.trace().get(event.seq)?.get::<EffectResult>()?;
        let reason = result.reason.as_deref();
        let is_sequence = result
            .action
            .as_ref()
            .is_some_and(|it| !it.steps.is_empty());
        let plain = Self::of_action_state;
        Some(match (result.outcome, result.known_by) {
            (Outcome::Done, known_by) => plain(ActionState::Done).saying(how_done(known_by)),
            (Outcome::AlreadyDone, _) => plain(ActionState::AlreadyDone),
            (Outcome::Conflict, _) => plain(ActionState::Conflict),
            (Outcome::Rejected, _) if recorded.reason.as_deref() == Some(EXPIRY_REASON) => {
                plain(ActionState::Expired)
            }
            (Outcome::Rejected, _) => plain(ActionState::Rejected),
            (Outcome::Refused, _) if result.effect.is_none() => plain(ActionState::Refused)
                .saying("A check refused it, so it was not sent.")
                .because(reason),
            // Some of its steps may have happened, and the reason names them.
            (Outcome::Refused, _) if is_sequence => plain(ActionState::Refused)
                .saying("The sequence did not go through.")
                .because(reason),
            (_, _) if is_sequence => plain(ActionState::Cancelled).because(reason),
            (Outcome::Refused, _) => plain(ActionState::Refused).because(reason),
            (_, KnownBy::Runtime) => plain(ActionState::Cancelled),
            (_, KnownBy::Person) => {
                plain(ActionState::Failed).saying("An operator found that it did not happen.")
            }
            _ => plain(ActionState::Failed),
        })
    }

    /// An action that was submitted from outside, or that runs in the background.
    pub(crate) fn of_action(action: &Action, view: &View) -> Self {
        let state = action.state();
        if let Some(effect) = action
            .thread()
            .alarmed_effect()
            .filter(|_| action.is_over())
        {
            return Self::of_effect(&effect, action.thread(), view);
        }
        if state == ActionState::Done && action.can_retry() {
            let sentence = "It was done, and has since been undone or had its key released.";
            return ended(Tone::Plain, "Undone or released", sentence);
        }
        if state == ActionState::Done
            && let Some(effect) = own_effect(action)
        {
            // It says how the outcome is known, and whether an undo is under way.
            return Self::apart_from_alarms(&effect, action.thread(), view);
        }
        if matches!(state, ActionState::Refused | ActionState::Failed) {
            return Self::of_action_state(state).because(action.reason());
        }
        let detailed = under_way(action.thread(), view).filter(|_| !action.is_over());
        detailed.unwrap_or_else(|| Self::of_action_state(state))
    }

    /// A thread's own state is `failed` while its action is looked up, so the action's status comes first.
    pub(crate) fn of_thread(thread: &Thread, view: &View) -> Self {
        if let Some(status) = under_way(thread, view) {
            return status;
        }
        if let Some(effect) = thread.alarmed_effect() {
            return Self::of_effect(&effect, thread, view);
        }
        let goes_on = |child: &ChildThread| child.background && !child.state.is_over();
        if thread.state().is_over() && thread.children().iter().any(goes_on) {
            let sentence = "Its turn is over, and an action that it began is not.";
            return open(Tone::Info, "Action in the background", sentence);
        }
        Self::of_thread_state(thread.state())
    }

    /// Why an action has not been sent, if this event says so.
    pub(crate) fn of_sleep(event: &Event) -> Option<Self> {
        match event.get::<Sleep>()?.reason {
            SleepReason::Hold => Some(open(
                Tone::Warn,
                "On hold",
                "Waiting for the hold to be lifted. Nothing is sent until then.",
            )),
            SleepReason::Key => Some(open(
                Tone::Warn,
                "Waiting for its key",
                "Another action with the same key is not settled yet. This one is sent only if that one did not happen.",
            )),
            _ => None,
        }
    }

    fn saying(self, sentence: &str) -> Self {
        Self {
            sentence: sentence.to_owned(),
            ..self
        }
    }

    fn because(mut self, reason: Option<&str>) -> Self {
        let Some(reason) = reason.filter(|reason| !reason.is_empty()) else {
            return self;
        };
        self.sentence += " Reason: ";
        self.sentence.extend(reason.chars().take(MAX_REASON_CHARS));
        if reason.chars().nth(MAX_REASON_CHARS).is_some() {
            self.sentence.push('…');
        }
        self
    }
}

fn alarm_raised() -> Status {
    let sentence = "The record may be wrong, so an operator must check the service's books.";
    open(Tone::Bad, "Alarm", sentence)
}

fn closed() -> Status {
    ended(Tone::Plain, "Closed", "No answer is needed any more.")
}

fn needs_decision(cause: &str) -> Status {
    let sentence = format!("{cause} An operator must check the service and decide.");
    open(Tone::Warn, "Needs a decision", sentence)
}

/// A sequence has none. The thread also has follow-ups, and the effects of the action's other tries.
fn own_effect(action: &Action) -> Option<EffectRecord> {
    let thread = action.thread();
    let is_of_tool = |effect: &EffectRecord| effect.intent().tool.as_deref() == Some(action.tool());
    let latest = thread.effects().into_iter().rfind(is_of_tool)?;
    let its_action = thread.action_of_turn(latest.events().next()?.turn)?;
    (its_action.id() == action.id() && !latest.is_sequence()).then_some(latest)
}

fn how_done(known_by: KnownBy) -> &'static str {
    match known_by {
        KnownBy::LookUp => "A look-up found that the service did it.",
        KnownBy::Report => "A report says that the service did it.",
        KnownBy::Person => "An operator found that the service did it.",
        KnownBy::Runtime => "All its steps are done.",
        _ => "The service did it.",
    }
}

fn waiting(request: &RequestRecord) -> Status {
    let who = match &request.role {
        Some(role) if request.quorum > 1 => {
            format!("{} people with the role {role}", request.quorum)
        }
        Some(role) => format!("someone with the role {role}"),
        None => "its owner".to_owned(),
    };
    match request.kind {
        RequestKind::Approval => {
            let sentence = match request.event().subcall {
                Some(_) => format!("A step or an undo waits for {who}. Earlier steps may be done."),
                None => format!("It waits for {who}. Nothing has been sent."),
            };
            open(Tone::Warn, "Waiting for approval", sentence)
        }
        RequestKind::Reconcile => needs_decision("Its outcome is not known."),
        _ => open(
            Tone::Warn,
            "Waiting for an answer",
            format!("It waits for {who}."),
        ),
    }
}

/// What has become of the action since its approval was given or closed.
fn after(request: &RequestRecord, thread: &Thread, view: &View) -> Status {
    let asked = request.event();
    let mut status = match request.decision() {
        Some(_) => open(Tone::Info, "Approved", "It has not been sent yet."),
        None => closed(),
    };
    for event in thread.trace().since(asked.seq + 1) {
        // The steps of a sequence and their undos get results of their own after a cancel.
        let ends_turn = matches!(event.body, Body::Cancelled(_)) && event.turn == asked.turn;
        if ends_turn && asked.subcall.is_none() {
            return Status::of_action_state(ActionState::Cancelled);
        }
        if !is_same_place(event, asked) {
            continue;
        }
        match &event.body {
            Body::EffectIntent(intent) => {
                let effect = thread.effect(EffectId::new(thread.id(), intent.effect));
                return effect.map_or(status, |it| Status::of_effect(&it, thread, view));
            }
            Body::EffectResult(_) => {
                return Status::of_result(&view.event(event), thread).unwrap_or(status);
            }
            Body::Request(again) if again.kind == RequestKind::Approval => {
                return ended(Tone::Warn, "Asked anew", why_again(request, again));
            }
            Body::ToolOutput(output) if output.error.is_some() => {
                return ended(Tone::Bad, "Ended in an error", "The tool gave no result.");
            }
            Body::ToolOutput(_) => return ended(Tone::Good, "Done", "The tool has run."),
            Body::Request(_) => status = Status::of_action_state(ActionState::Waiting),
            Body::Failure(failure) => status = not_sent(failure),
            _ => status = Status::of_sleep(event).unwrap_or(status),
        }
    }
    status
}

fn not_sent(failure: &Failure) -> Status {
    if failure.retry_in_ms.is_some() {
        let sentence = "A check before sending could not run. It is tried again by itself.";
        open(Tone::Warn, "Not sent yet", sentence)
    } else {
        let sentence = "A check before sending could not run. An operator must resume it.";
        open(Tone::Bad, "Not sent yet", sentence)
    }
}

/// Why an approval was not enough.
pub(crate) fn why_again(first: &Request, again: &Request) -> &'static str {
    let is_same = |part: &&str| again.value[*part] == first.value[*part];
    if again.lapsed {
        "The approval ran out before anything was sent."
    } else if !["args", "payload", "steps"].iter().all(is_same) {
        "The action changed before anything was sent."
    } else if first.value["target"].is_string() && !is_same(&"target") {
        "It would now go to another service. Nothing was sent."
    } else {
        "Its destination, its budgets or its gate changed, or its key was rejected. Nothing was sent."
    }
}

fn is_asked_about(effect: &EffectRecord, thread: &Thread) -> bool {
    let requests = thread.requests();
    requests.iter().any(|it| it.effect() == Some(effect.id()))
}

fn unsettled(effect: &EffectRecord, thread: &Thread) -> Status {
    if effect.is_sequence() {
        return sequence_under_way(effect, thread);
    }
    let state = effect.state();
    if is_asked_about(effect, thread) {
        return needs_decision(match state {
            EffectState::InDoubt => "It may have happened, so do not repeat it.",
            EffectState::Pending => "It has been pending for too long.",
            _ => "The service has turned it away for too long.",
        });
    }
    let last = effect.events().next_back();
    match last.filter(|_| state == EffectState::Sending) {
        Some(event) if event.get::<Failure>().is_some() => {
            let sentence = "The service has not taken it. It is tried again by itself.";
            open(Tone::Warn, "Not sent yet", sentence)
        }
        Some(event) => Status::of_sleep(event).unwrap_or_else(|| Status::of_effect_state(state)),
        None => Status::of_effect_state(state),
    }
}

fn sequence_under_way(sequence: &EffectRecord, thread: &Thread) -> Status {
    use StepState::{InDoubt, Pending, Undoing, Waiting};
    let steps = thread.steps(sequence);
    let mut holdups = steps.iter();
    match holdups.find(|step| matches!(step.state, InDoubt | Pending | Undoing | Waiting)) {
        Some(step) => {
            let mut status = Status::of_step(step.state);
            status.sentence = format!("It is at the step {}. {}", step.tool, status.sentence);
            status
        }
        None => open(Tone::Info, "Under way", "Its steps are being sent."),
    }
}

/// The most pressing of what a thread is doing, if its bare state would mislead or say too little.
fn under_way(thread: &Thread, view: &View) -> Option<Status> {
    let effects = thread.open_effects();
    let is_doubtful = |effect: &&EffectRecord| {
        effect.state() == EffectState::InDoubt || is_asked_about(effect, thread)
    };
    if let Some(effect) = effects.iter().find(is_doubtful) {
        return Some(unsettled(effect, thread));
    }
    let children = thread.children();
    if children.iter().any(|child| child.in_doubt) {
        let sentence = "A sub-agent's action may have happened, so do not repeat it.";
        return Some(Status::of_action_state(ActionState::InDoubt).saying(sentence));
    }
    if thread.state() == State::Failed {
        return Some(stopped(thread, &children, view));
    }
    if let Some(request) = thread.requests().first() {
        return Some(waiting(request));
    }
    if let Some(effect) = effects.last() {
        return Some(unsettled(effect, thread));
    }
    let mut events = thread.trace().this_turn();
    let sleep = events.rfind(|event| event.get::<Sleep>().is_some());
    Status::of_sleep(sleep.filter(|_| thread.state() == State::Sleeping)?)
}

fn stopped(thread: &Thread, children: &[ChildThread], view: &View) -> Status {
    if children.iter().any(|child| child.state == State::Failed) {
        let sentence = "A step of a sub-agent failed. Its own thread says why.";
        return Status::of_thread_state(State::Failed).saying(sentence);
    }
    let mut events = thread.trace().this_turn();
    let event = events.rfind(|event| event.get::<Failure>().is_some());
    match event.map(|event| view.event(event).body) {
        Some(Body::Failure(failure)) if !matches!(failure.kind, FailureKind::Attempt(_)) => {
            let sentence = match failure.retry_in_ms {
                Some(_) => "A step failed. It is tried again by itself.",
                None => "A step failed. It can be resumed.",
            };
            open(Tone::Bad, "Stopped", sentence).because(Some(&failure.message))
        }
        _ => Status::of_thread_state(State::Failed),
    }
}
