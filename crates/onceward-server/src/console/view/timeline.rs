//! A thread's events, in plain words.

use std::time::Duration;

use maud::{Markup, html};
use onceward::Thread;
use onceward::action::ActionState;
use onceward::trace::{
    AttemptEnd, AttemptNote, BackgroundOutcome, Basis, Body, Event, FailureKind, Finding, Input,
    KnownBy, ModelOutput, RequestId, RequestKind, RequestRecord, SleepReason, State,
};
use serde_json::Value;

use super::action::is_action;
use super::parts::{Tone, more};
use super::room::{Room, SERIES_BYTES};
use super::text::{Names, brief, count, grouped, text};
use super::time::{exact, span};
use super::value::value;
use crate::service::edit::edits_in;
use crate::status::Status;

/// How many of the latest events are searched for a handoff that was handed back.
const MAX_LOOK_BACK: usize = 1000;

struct Entry {
    tone: Tone,
    title: Markup,
    /// Someone's words about it.
    words: String,
    data: Option<(&'static str, Value)>,
}

impl Entry {
    fn new(tone: Tone, title: impl AsRef<str>) -> Self {
        Self {
            tone,
            title: text(title.as_ref()),
            words: String::new(),
            data: None,
        }
    }

    fn words(self, words: impl Into<String>) -> Self {
        Self {
            words: words.into(),
            ..self
        }
    }

    fn data(self, name: &'static str, data: &Value) -> Self {
        Self {
            data: (!data.is_null()).then(|| (name, data.clone())),
            ..self
        }
    }
}

/// `detailed` adds each event's number, node and data. Of very many events it shows the latest.
pub(crate) fn timeline<'a>(
    names: &impl Names,
    thread: &Thread,
    events: impl DoubleEndedIterator<Item = &'a Event>,
    detailed: bool,
) -> Markup {
    let mut room = Room::new(SERIES_BYTES);
    let mut items = Vec::new();
    // Delivery between threads is the runtime's own bookkeeping.
    for event in events
        .rev()
        .filter(|event| !matches!(event.body, Body::Delivered(_)))
    {
        let item = item(names, thread, event, detailed);
        if !room.fits(item.0.len()) {
            break;
        }
        items.push(item);
    }
    html! {
        @if room.is_exceeded() { p.soft.small { "Earlier events are on the thread's page." } }
        ol.timeline { @for item in items.iter().rev() { (item) } }
    }
}

pub(crate) fn item(names: &impl Names, thread: &Thread, event: &Event, detailed: bool) -> Markup {
    let actor = event.actor.as_deref().unwrap_or(&thread.opened().owner);
    let entry = entry(thread, event, &names.name_of(actor));
    html! {
        li.(entry.tone) id=(format!("event-{}", event.seq)) {
            div.when { b { (entry.title) } (exact(event.time, thread.now())) }
            @if entry.words.chars().count() > 400 {
                details { summary { (brief(&entry.words, 200)) } p.words { (text(&entry.words)) } }
            } @else if !entry.words.is_empty() {
                p.words { (text(&entry.words)) }
            }
            @if detailed { (meta(event, entry.data)) }
        }
    }
}

fn meta(event: &Event, data: Option<(&str, Value)>) -> Markup {
    html! {
        div.meta {
            span { "#" (event.seq) }
            @if let Some(node) = event.origin() {
                span { @if event.subcall.is_some() { "tool " } @else { "node " } (text(node)) }
            }
            @if let Some(ModelOutput { model: Some(model), usage, .. }) = event.get() {
                span { (text(model)) }
                span {
                    (count(usage.input_tokens, "token", "tokens")) " in, " (grouped(&usage.output_tokens.to_string())) " out"
                }
            }
            @if let Some((name, data)) = data { (more(name, value(&data))) }
        }
    }
}

fn entry(thread: &Thread, event: &Event, who: &str) -> Entry {
    if let Some(entry) = of_tree(thread, event, who) {
        return entry;
    }
    if is_action(thread)
        && let Some(entry) = of_action(&event.body, who)
    {
        return entry;
    }
    if let Some(status) = Status::of_sleep(event) {
        return Entry::new(status.tone, status.label).words(status.sentence);
    }
    let agent = if event.get::<ModelOutput>().is_some() && has_several_agents(thread) {
        format!("The agent {}", thread.agent_at(event))
    } else {
        "The agent".to_owned()
    };
    let ms = |ms: u64| span(Duration::from_millis(ms));
    match &event.body {
        Body::Opened(opened) => {
            Entry::new(Tone::Plain, format!("Thread opened for {}", opened.owner))
        }
        Body::Input(input) => match input.request {
            Some(tag) => answer(thread.request(RequestId::new(thread.id(), tag)), input, who),
            None => Entry::new(Tone::Plain, format!("Turn {} started by {who}", event.turn))
                .data("Input", &input.value),
        },
        Body::ModelOutput(output) if output.calls.is_empty() => {
            let title = if output.cut_off {
                format!("{agent} replied, and was cut off")
            } else {
                format!("{agent} replied")
            };
            Entry::new(Tone::Plain, title)
                .words(&output.text)
                .data("Data", &output.data)
        }
        Body::ModelOutput(output) => {
            let tools: Vec<_> = output.calls.iter().map(|call| call.tool.as_str()).collect();
            let args = output.calls.iter().map(|call| call.args.clone()).collect();
            Entry::new(
                Tone::Plain,
                if output.hidden {
                    format!("Called with no model: {}", tools.join(", "))
                } else {
                    format!("{agent} called {}", tools.join(", "))
                },
            )
            .words(&output.text)
            .data("Arguments", &args)
        }
        Body::ToolOutput(output) => {
            let tool = if output.tool.is_empty() {
                "The step"
            } else {
                &output.tool
            };
            match &output.error {
                Some(error) => Entry::new(Tone::Warn, format!("{tool} gave an error")).words(error),
                None => Entry::new(Tone::Plain, format!("{tool} returned"))
                    .words(&output.text)
                    .data("Result", &output.data),
            }
        }
        Body::Summary(summary) => {
            Entry::new(Tone::Plain, "Earlier messages were summarised").words(&summary.text)
        }
        Body::Request(request) => {
            let asked = request.role.as_deref().unwrap_or("the thread's owner");
            Entry::new(Tone::Warn, format!("Asked {asked}"))
                .words(&request.message)
                .data("Request", &request.value)
        }
        Body::Expired(_) => Entry::new(Tone::Plain, "The request expired"),
        Body::Withdrawn(_) => Entry::new(
            Tone::Plain,
            "The request was closed, since another for its key was rejected",
        ),
        Body::Sleep(sleep) => Entry::new(
            Tone::Info,
            match sleep.reason {
                SleepReason::Sibling(_) => "Waiting for an equal call".to_owned(),
                _ => format!("Waiting for {}", ms(sleep.for_ms)),
            },
        ),
        Body::Failure(failure) => failed(&failure.kind).words(&failure.message),
        Body::Finished(_) => Entry::new(Tone::Good, "Turn finished"),
        Body::Cancelled(_) => Entry::new(Tone::Plain, format!("Turn cancelled by {who}")),
        Body::Subcall(subcall) => {
            let tool = event.origin().unwrap_or_default();
            let title = match (subcall.step, &event.actor) {
                (Some(index), _) => format!("Step {} began: {tool}", index + 1),
                (None, Some(actor)) => format!("{actor} asked for the undo {tool}"),
                (None, None) => format!("The undo {tool} began"),
            };
            Entry::new(Tone::Info, title).words(subcall.reason.as_deref().unwrap_or_default())
        }
        Body::EffectResult(result) => {
            let status = Status::of_result(event, thread);
            let (tone, label) = status.map_or((Tone::Plain, "Settled"), |it| (it.tone, it.label));
            let how = match result.effect {
                Some(_) => known_by(result.known_by),
                None => ", not sent",
            };
            Entry::new(tone, format!("{label}{how}"))
                .words(result.reason.as_deref().unwrap_or_default())
                .data("Result", &result.data)
        }
        body => of_effect(body, who),
    }
}

/// Whether a reader must be told which agent says what.
pub(crate) fn has_several_agents(thread: &Thread) -> bool {
    let mut latest = thread.trace().iter().rev().take(MAX_LOOK_BACK);
    thread.parent().is_some()
        || thread.agent() != thread.opened().agent
        || latest.any(|event| matches!(event.body, Body::Handoff(_)))
}

pub(crate) fn background_status(outcome: &BackgroundOutcome) -> Status {
    Status::of_action_state(outcome.state.parse().unwrap_or(ActionState::Running))
}

/// The events of sub-agents, handoffs, queues and background actions.
fn of_tree(thread: &Thread, event: &Event, who: &str) -> Option<Entry> {
    let plain = |title: String| Entry::new(Tone::Plain, title);
    let entry = match &event.body {
        Body::Input(Input {
            background: Some(outcome),
            ..
        }) => {
            let status = background_status(outcome);
            let title = format!("The agent was told of {}: {}", outcome.tool, status.label);
            Entry::new(status.tone, title).data("Result", &outcome.data)
        }
        Body::Input(input)
            if input.request.is_none() && thread.parent().is_some() && event.turn == 1 =>
        {
            plain("Started by its parent thread".to_owned()).data("Input", &input.value)
        }
        Body::Queued(queued) => match &queued.input.background {
            Some(outcome) => plain(format!("The outcome of {} came back", outcome.tool)),
            None => plain(format!("{who} queued a message")).data("Input", &queued.input.value),
        },
        Body::Handoff(handoff) => Entry::new(
            Tone::Info,
            format!("Handed over to the agent {}", handoff.agent),
        ),
        Body::Child(child) => {
            let title = if child.background {
                format!("{} began in the background", child.name)
            } else {
                format!("The sub-agent {} began", child.name)
            };
            Entry::new(Tone::Info, title).data("Input", &child.input)
        }
        Body::ChildRequest(relayed) => {
            let asked = relayed
                .request
                .role
                .as_deref()
                .unwrap_or("the thread's owner");
            Entry::new(
                Tone::Warn,
                format!("The sub-agent {} asked {asked}", relayed.agent),
            )
            .words(&relayed.request.message)
            .data("Request", &relayed.request.value)
        }
        Body::ChildNews(news) => {
            let call = event.call.and_then(|call| thread.trace().call(call));
            let name = call.map_or("", |call| &call.tool);
            let news = match news.state {
                _ if news.in_doubt => "has an action in doubt",
                State::Waiting => "waits for a person",
                State::Finished => "has finished",
                State::Cancelled => "was cancelled",
                State::Failed | State::Sleeping => "has paused",
                _ => "goes on",
            };
            plain(format!("The sub-agent {name} {news}"))
        }
        _ => return None,
    };
    Some(entry)
}

/// The events that read otherwise in an action's thread, which has no agent and no conversation.
fn of_action(body: &Body, who: &str) -> Option<Entry> {
    let plain = |title: String| Entry::new(Tone::Plain, title);
    let entry = match body {
        Body::Input(input) if input.request.is_none() => {
            let tool = input.value["tool"].as_str().unwrap_or_default();
            let verb = if input.value["retry_of"].is_u64() {
                "retried"
            } else if input.value["proposed"] == true {
                "proposed"
            } else {
                "submitted"
            };
            plain(format!("{who} {verb} {tool}")).data("Submission", &input.value)
        }
        Body::ModelOutput(output) => {
            let call = output.calls.first()?;
            plain(format!("The call to {} began", call.tool)).data("Arguments", &call.args)
        }
        Body::Finished(_) => plain("The action is over".to_owned()),
        Body::Cancelled(_) => plain(format!("{who} cancelled it")),
        _ => return None,
    };
    Some(entry)
}

fn failed(kind: &FailureKind) -> Entry {
    match kind {
        FailureKind::Attempt(note) => attempt_end(note),
        FailureKind::Parked => {
            Entry::new(Tone::Bad, "Parked: this deploy lacks code that it needs")
        }
        FailureKind::Limit => Entry::new(Tone::Bad, "The turn reached its limit"),
        _ => Entry::new(Tone::Bad, "A step failed"),
    }
}

fn answer(request: Option<RequestRecord>, input: &Input, who: &str) -> Entry {
    let answer = &input.value;
    let reason = answer["reason"].as_str().unwrap_or_default();
    let is_edited = request
        .as_ref()
        .is_some_and(|request| !edits_in(request).is_empty());
    let (tone, verb) = match request.as_ref().map(|request| request.kind) {
        _ if input.dismissed => (Tone::Plain, "declined to answer"),
        Some(RequestKind::Approval) if answer["approved"] == false => (Tone::Bad, "rejected it"),
        Some(RequestKind::Approval) if is_edited => (Tone::Good, "edited and approved it"),
        Some(RequestKind::Approval) => (Tone::Good, "approved it"),
        Some(RequestKind::Reconcile) if answer["outcome"] == "done" => {
            (Tone::Good, "said that it was done")
        }
        Some(RequestKind::Reconcile) if answer["outcome"] == "retry" => {
            (Tone::Warn, "said to send it again")
        }
        Some(RequestKind::Reconcile) => (Tone::Bad, "said that it was not done"),
        _ => return Entry::new(Tone::Good, format!("{who} answered")).data("Answer", answer),
    };
    let rest = if input.decides {
        ""
    } else {
        "; more votes are needed"
    };
    Entry::new(tone, format!("{who} {verb}{rest}"))
        .words(reason)
        .data("Changes", &answer["args"])
}

fn attempt_end(note: &AttemptNote) -> Entry {
    let (tone, end) = match note.end {
        AttemptEnd::Done => (Tone::Good, "was done"),
        AttemptEnd::Refused => (Tone::Bad, "was refused"),
        AttemptEnd::NotTaken => (Tone::Plain, "was not taken by the service"),
        AttemptEnd::Pending => (Tone::Info, "was accepted, and is pending"),
        _ => (Tone::Warn, "has an unknown outcome"),
    };
    Entry::new(tone, format!("Attempt {} {end}", note.attempt))
}

fn of_effect(body: &Body, who: &str) -> Entry {
    match body {
        Body::EffectIntent(intent) if !intent.action.steps.is_empty() => {
            let title = format!("The sequence {} began", intent.action.kind);
            Entry::new(Tone::Info, title).data("Arguments", &intent.action.args)
        }
        Body::EffectIntent(intent) => {
            let basis = match intent.basis {
                Basis::NotTaken => "The service took no earlier attempt.",
                Basis::KeyWindow => "The service still remembers the key.",
                Basis::Settled => "A look-up found nothing after the time to settle.",
                Basis::Custom => "The agent's own recovery allowed it.",
                Basis::Person => "A person allowed it.",
                _ => "",
            };
            let title = format!("Attempt {} of {} began", intent.attempt, intent.action.kind);
            Entry::new(Tone::Info, title)
                .words(basis)
                .data("Arguments", &intent.action.args)
        }
        Body::EffectLookUp(look_up) => Entry::new(
            Tone::Plain,
            match look_up.finding {
                Finding::Absent => "A look-up found nothing",
                Finding::Pending => "A look-up found it pending",
                _ => "A look-up could not tell",
            },
        )
        .words(&look_up.message),
        Body::Report(report) => attempt_end(&report.note)
            .words(&report.message)
            .data("Data", &report.data),
        Body::Alarm(alarm) => Entry::new(Tone::Bad, "Alarm")
            .words(&alarm.message)
            .data("Data", &alarm.data),
        Body::Acknowledged(acknowledged) => {
            Entry::new(Tone::Plain, format!("{who} acknowledged the alarm"))
                .words(&acknowledged.reason)
        }
        Body::KeptNews(news) => {
            let said = if news.done { "is done" } else { "has failed" };
            Entry::new(
                Tone::Info,
                format!("{who} said that it {said}, which is kept"),
            )
            .words(&news.message)
        }
        Body::Released(released) if released.undone => {
            Entry::new(Tone::Plain, "It is undone, and its key is free")
        }
        Body::Released(released) => {
            Entry::new(Tone::Plain, format!("{who} released the key")).words(&released.reason)
        }
        other => Entry::new(Tone::Plain, other.name()),
    }
}

/// The end of a sentence that begins with an outcome.
fn known_by(known_by: KnownBy) -> &'static str {
    match known_by {
        KnownBy::Reply => ", by the service's reply",
        KnownBy::LookUp => ", as a look-up found",
        KnownBy::Report => ", by a later report",
        KnownBy::Person => ", by a person's decision",
        _ => "",
    }
}
