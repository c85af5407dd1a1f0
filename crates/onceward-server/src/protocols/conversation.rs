//! A trace as a chat front end shows it. No I/O.

use std::borrow::Cow;

use onceward::model::UserMessage;
use onceward::trace::{
    Body, CallId, ChildRequest, Event, Failure, FailureKind, ModelOutput, RequestId, RequestKind,
    RequestRecord, ToolCall, ToolOutput,
};
use onceward::{State, Thread, Trace};
use serde::Deserialize;
use serde_json::Value;

use crate::service::View;

/// An event that is a message.
pub(super) enum Said<'a> {
    User(UserMessage),
    Assistant(&'a ModelOutput),
    Tool(CallId, &'a ToolCall, Cow<'a, ToolOutput>),
}

impl<'a> Said<'a> {
    pub(super) fn of(trace: &'a Trace, event: &'a Event) -> Option<Self> {
        match &event.body {
            // The outcome of a background action is nobody's message. The agent's reply tells of it.
            Body::Input(input) if input.request.is_none() && input.background.is_none() => {
                let as_json = |_| UserMessage::new(input.value.to_string());
                Some(Self::User(
                    UserMessage::deserialize(&input.value).unwrap_or_else(as_json),
                ))
            }
            Body::ModelOutput(output) if !output.hidden => Some(Self::Assistant(output)),
            Body::ToolOutput(output) => {
                let id = shown_call(trace, event)?;
                let output = trace.without_staff_notes(event.seq, output);
                Some(Self::Tool(id, trace.call(id)?, output))
            }
            _ => None,
        }
    }
}

/// The call that an event belongs to, unless the conversation leaves that call out.
pub(super) fn shown_call(trace: &Trace, event: &Event) -> Option<CallId> {
    event.call.filter(|id| {
        trace
            .get(id.seq())
            .and_then(Event::get::<ModelOutput>)
            .is_some_and(|out| !out.hidden)
    })
}

pub(super) fn message_id(seq: u64) -> String {
    format!("msg_{seq}")
}

pub(super) fn calls(seq: u64, output: &ModelOutput) -> impl Iterator<Item = (String, &ToolCall)> {
    output
        .calls
        .iter()
        .zip(0..)
        .map(move |(call, index)| (CallId::new(seq, index).to_string(), call))
}

/// A call's error, else its text, else its data.
pub(super) fn result(output: &ToolOutput) -> Value {
    match &output.error {
        Some(error) => error.as_str().into(),
        None if output.text.is_empty() && !output.data.is_null() => output.data.clone(),
        None => output.text.as_str().into(),
    }
}

/// The word that tells a front end which form to show.
pub(super) fn reason(request: &RequestRecord) -> &str {
    match request.kind {
        RequestKind::Approval => "tool_approval",
        RequestKind::Reconcile => "reconcile",
        _ => request.reason.as_deref().unwrap_or("input_required"),
    }
}

/// The `seq` of the input that opened the latest turn.
pub(super) fn turn_start(trace: &Trace) -> u64 {
    trace.this_turn().next().map_or(0, |event| event.seq)
}

/// An open request, with as much of its value as the caller may see.
pub(super) struct Asked {
    pub(super) request: RequestRecord,
    pub(super) value: Value,
}

/// How a run ends for a front end.
pub(super) enum Ending {
    Finished,
    Cancelled,
    /// Open requests, oldest first.
    Paused(Vec<Asked>),
    /// The turn is not over and asks nothing: it goes on by itself.
    Later,
    Failed(String),
}

impl Ending {
    pub(super) fn of(thread: &Thread, view: &View) -> Self {
        let asked = |request| Asked {
            value: view.request_value(&request),
            request,
        };
        let mut open = thread.requests();
        open.retain(|request| request.event().turn == thread.trace().turn());
        let open: Vec<_> = open.into_iter().map(asked).collect();
        match thread.state() {
            State::Finished | State::Idle => Self::Finished,
            State::Cancelled => Self::Cancelled,
            State::Running => Self::Later,
            _ if !open.is_empty() => Self::Paused(open),
            State::Failed => Self::of_failure(thread, view),
            _ => Self::Later,
        }
    }

    fn of_failure(thread: &Thread, view: &View) -> Self {
        let event = thread
            .trace()
            .this_turn()
            .rfind(|event| event.get::<Failure>().is_some());
        match event.map(|event| view.event(event).body) {
            // Nobody is told "failed" of an action that may have happened.
            Some(Body::Failure(failure)) if !matches!(failure.kind, FailureKind::Attempt(_)) => {
                let next = thread
                    .wake_at()
                    .map_or("Resume or cancel the thread", |_| "It will be tried again");
                Self::Failed(format!(
                    "The turn has stopped: {}. {next}.",
                    failure.message
                ))
            }
            _ => Self::Later,
        }
    }
}

/// The `seq` of the latest message from the user, whether it has opened a turn or waits in the queue.
pub(super) fn latest_input(trace: &Trace) -> u64 {
    let is_message = |event: &&Event| match &event.body {
        Body::Input(input) => {
            input.request.is_none() && input.background.is_none() && input.queued.is_none()
        }
        Body::Queued(queued) => queued.input.background.is_none(),
        _ => false,
    };
    trace.iter().rfind(is_message).map_or(0, |event| event.seq)
}

/// A request of the thread or of a sub-agent below it, open or not. Only a sub-agent's own thread has the state.
pub(super) fn request_of(thread: &Thread, id: RequestId) -> Option<RequestRecord> {
    if id.thread() == thread.id() {
        return thread.request(id);
    }
    let is_it = |event: &&Event| {
        event
            .get::<ChildRequest>()
            .is_some_and(|relayed| relayed.id() == id)
    };
    RequestRecord::relayed_by(thread.trace().iter().rfind(is_it)?)
}

/// The latest turn's requests, open or not. An effect in doubt from an earlier turn does not pause this one.
pub(super) fn turn_requests(thread: &Thread) -> impl Iterator<Item = RequestRecord> {
    thread
        .trace()
        .this_turn()
        .filter_map(|event| match &event.body {
            Body::Request(request) => thread.request(RequestId::new(thread.id(), request.tag)),
            _ => RequestRecord::relayed_by(event),
        })
}
