//! A thread's events, in plain words.

use std::time::Duration;

use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{
    AttemptEnd, AttemptNote, Basis, Body, Event, FailureKind, Finding, Input, KnownBy, ModelOutput,
    RequestId, RequestKind, RequestRecord, SleepReason,
};
use serde_json::Value;

use super::action::is_action;
use super::parts::{self, Tone, more};
use super::room::{Room, SERIES_BYTES};
use super::text::{brief, count, grouped, text};
use super::time::{exact, span};
use super::value::value;
use crate::service::edit::edits_in;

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
    thread: &Thread,
    events: impl DoubleEndedIterator<Item = &'a Event>,
    detailed: bool,
) -> Markup {
    let mut room = Room::new(SERIES_BYTES);
    let mut items = Vec::new();
    for event in events.rev() {
        let item = item(thread, event, detailed);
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

pub(crate) fn item(thread: &Thread, event: &Event, detailed: bool) -> Markup {
    let entry = entry(thread, event);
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

fn entry(thread: &Thread, event: &Event) -> Entry {
    let who = event.actor.as_deref().unwrap_or(&thread.opened().owner);
    if is_action(thread)
        && let Some(entry) = of_action(&event.body, who)
    {
        return entry;
    }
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
                "The agent's reply was cut off"
            } else {
                "The agent replied"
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
                format!("The agent called {}", tools.join(", ")),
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
        Body::Expired(_) => Entry::new(
            Tone::Bad,
            "The request expired, which counts as a rejection",
        ),
        Body::Withdrawn(_) => Entry::new(
            Tone::Plain,
            "The request was closed, since another for its key was rejected",
        ),
        Body::Sleep(sleep) => Entry::new(
            Tone::Info,
            match sleep.reason {
                SleepReason::Hold => "Waiting for the hold to be lifted".to_owned(),
                SleepReason::Key => "Waiting for another effect with the same key".to_owned(),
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
        body => of_effect(body, who),
    }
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
        Body::EffectResult(result) => {
            let (tone, outcome) = parts::outcome(result.outcome);
            let entry = Entry::new(tone, format!("{outcome}{}", known_by(result.known_by)));
            entry
                .words(result.reason.as_deref().unwrap_or_default())
                .data("Result", &result.data)
        }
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
pub(crate) fn known_by(known_by: KnownBy) -> &'static str {
    match known_by {
        KnownBy::Reply => ", by the service's reply",
        KnownBy::LookUp => ", as a look-up found",
        KnownBy::Report => ", by a later report",
        KnownBy::Person => ", by a person's decision",
        _ => "",
    }
}
