//! Events.

use std::time::Duration;

use onceward::ThreadId;
use onceward::trace::{
    self, Body, CallId, EffectId, FailureKind, RequestId, SleepReason, Timestamp,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Time;
use super::effect::{Action, EffectResult, Recovery};
use super::thread::Question;

/// One entry of a thread's trace. Skip those of a `type` that you do not know.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Event {
    /// Its place in the trace: from 0, with no gaps.
    seq: u64,
    time: Time,
    /// The user who caused it. Null is the runtime.
    actor: Option<String>,
    /// The node that it comes from, or the tool of its step or undo.
    origin: Option<String>,
    turn: u32,
    step: u32,
    /// The tool call that it belongs to.
    call_id: Option<String>,
    /// The same for all events of one step of a sequence, or of one undo.
    #[schemars(with = "Option<u32>")]
    subcall_id: Option<trace::Tag>,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content {
    /// The thread began.
    Opened {
        agent: String,
        version: String,
        tenant: String,
        owner: String,
        /// The thread that started it, if it is a child.
        parent_id: Option<String>,
    },
    /// A turn opened or, with a `request_id`, a request got an answer.
    Input {
        value: Value,
        request_id: Option<String>,
        decides: bool,
        dismissed: bool,
        model: Option<String>,
        /// The `seq` of the `queued` event that it comes from.
        queued: Option<u64>,
        /// It is no user's message: `value` tells the outcome of this background action.
        background: Option<Background>,
    },
    /// An input waits for the thread to be free.
    Queued {
        value: Value,
        background: Option<Background>,
    },
    /// Another agent takes over.
    Handoff { agent: String },
    /// A call starts a child thread. `name` is its agent, or a background action's tool.
    Child {
        thread_id: String,
        name: String,
        input: Value,
        background: bool,
    },
    /// A child says where it stands, and which of the requests from below are open no longer.
    ChildNews {
        thread_id: String,
        #[schemars(with = "super::ThreadState")]
        state: &'static str,
        closed: Vec<String>,
    },
    /// The thread's parent and children have been told of its events.
    Delivered,
    /// A model, or a plain step, wrote text or called tools. No model reads a `hidden` one.
    ModelOutput {
        text: String,
        calls: Vec<Call>,
        data: Value,
        model: Option<String>,
        usage: Usage,
        cut_off: bool,
        hidden: bool,
    },
    /// A call ended, or a plain step recorded data.
    ToolOutput {
        tool: String,
        text: String,
        data: Value,
        error: Option<String>,
        sources: Vec<Source>,
    },
    /// A summary stands for the events up to `through`.
    Summary {
        text: String,
        through: u64,
        usage: Usage,
    },
    /// The thread needs outside input, or a sub-agent below it does.
    Request {
        request_id: String,
        /// The thread that asks.
        thread_id: String,
        #[serde(flatten)]
        question: Question,
    },
    /// A request ran out of time.
    Expired { request_id: String },
    /// A request was closed, since another for its business key was rejected.
    Withdrawn { request_id: String },
    /// One attempt is about to be sent.
    EffectIntent {
        effect_id: String,
        attempt: u32,
        #[schemars(with = "super::Basis")]
        basis: trace::Basis,
        tool: Option<String>,
        action: Action,
        idempotency_key: String,
        deadline: Time,
        recovery: Recovery,
        approvers: Vec<String>,
    },
    /// A look-up settled nothing.
    EffectLookUp {
        effect_id: String,
        #[schemars(with = "super::Finding")]
        finding: trace::Finding,
        message: String,
    },
    /// The service accepted an attempt, or news of one came late.
    Report {
        #[serde(flatten)]
        attempt: AttemptNote,
        message: String,
        data: Value,
    },
    /// An effect is settled. With no `effect_id`, this thread sent nothing.
    EffectResult {
        effect_id: Option<String>,
        action: Option<Action>,
        #[serde(flatten)]
        result: EffectResult,
    },
    /// A report contradicts an effect's result, or the effect could not be undone.
    Alarm {
        effect_id: String,
        message: String,
        data: Value,
    },
    /// An operator has dealt with an effect's alarms.
    Acknowledged { effect_id: String, reason: String },
    /// The key of a done effect is free: it was undone, or an operator said so.
    Released {
        effect_id: String,
        reason: String,
        undone: bool,
    },
    /// A step of the sequence `effect_id` begins or, with no `index`, the undo of that effect.
    Subcall {
        effect_id: String,
        index: Option<u32>,
        reason: Option<String>,
    },
    /// A service said that an effect is done or has failed, before that could be weighed.
    KeptNews {
        effect_id: String,
        done: bool,
        message: String,
    },
    /// A step waits for a `timer`, a `hold`, a `key` or a `sibling` call.
    Sleep { reason: &'static str, until: Time },
    /// Something failed: a `node`, an `attempt`, a `limit`, or the thread is `parked`.
    Failure {
        kind: &'static str,
        message: String,
        attempt: Option<AttemptNote>,
        retry_at: Option<Time>,
    },
    /// The turn ran to its end.
    Finished,
    /// The turn was cancelled.
    Cancelled,
    /// A kind that is newer than this API.
    Other,
}

/// The background action that an input is the outcome of.
#[derive(Serialize, JsonSchema)]
struct Background {
    thread_id: String,
    tool: String,
    args: Value,
    #[schemars(with = "super::ActionState")]
    state: String,
    data: Value,
}

impl From<Box<trace::BackgroundOutcome>> for Background {
    fn from(outcome: Box<trace::BackgroundOutcome>) -> Self {
        Self {
            thread_id: outcome.thread.to_string(),
            tool: outcome.tool,
            args: outcome.args,
            state: outcome.state,
            data: outcome.data,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Call {
    id: String,
    tool: String,
    args: Value,
    /// Why the call cannot run.
    problem: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
}

impl From<trace::Usage> for Usage {
    fn from(
        trace::Usage {
            input_tokens,
            output_tokens,
            ..
        }: trace::Usage,
    ) -> Self {
        Self {
            input_tokens,
            output_tokens,
        }
    }
}

/// Something that the model may cite.
#[derive(Serialize, JsonSchema)]
struct Source {
    title: String,
    url: Option<String>,
    text: String,
}

/// An attempt and its end.
#[derive(Serialize, JsonSchema)]
struct AttemptNote {
    effect_id: String,
    number: u32,
    #[schemars(with = "super::AttemptEnd")]
    end: trace::AttemptEnd,
}

impl AttemptNote {
    fn new(thread: ThreadId, note: trace::AttemptNote) -> Self {
        Self {
            effect_id: EffectId::new(thread, note.effect).to_string(),
            number: note.attempt,
            end: note.end,
        }
    }
}

pub(super) fn later(time: Timestamp, ms: Option<u64>) -> Option<Time> {
    ms.map(|ms| after(time, ms))
}

fn after(time: Timestamp, ms: u64) -> Time {
    Time(time + Duration::from_millis(ms))
}

impl Event {
    /// `event` has been through the caller's `View`.
    pub(crate) fn new(thread: ThreadId, event: trace::Event) -> Self {
        let origin = event.origin().map(str::to_owned);
        let trace::Event {
            seq,
            time,
            actor,
            turn,
            step,
            call,
            subcall,
            body,
            ..
        } = event;
        let call_id = call.map(|call| call.to_string());
        let content = content(thread, seq, time, body);
        Self {
            seq,
            time: Time(time),
            actor,
            origin,
            turn,
            step,
            call_id,
            subcall_id: subcall,
            content,
        }
    }
}

fn content(thread: ThreadId, seq: u64, time: Timestamp, body: Body) -> Content {
    let request_id = |tag| RequestId::new(thread, tag).to_string();
    match body {
        Body::Opened(trace::Opened {
            agent,
            version,
            tenant,
            owner,
            parent,
            ..
        }) => Content::Opened {
            parent_id: parent.map(|parent| parent.thread.to_string()),
            agent,
            version,
            tenant,
            owner,
        },
        Body::Input(trace::Input {
            value,
            request,
            decides,
            dismissed,
            model,
            queued,
            background,
            ..
        }) => Content::Input {
            queued,
            background: background.map(Into::into),
            value,
            request_id: request.map(request_id),
            decides,
            dismissed,
            model,
        },
        Body::ModelOutput(trace::ModelOutput {
            text,
            calls,
            data,
            model,
            usage,
            cut_off,
            hidden,
            ..
        }) => {
            let call = |(
                trace::ToolCall {
                    tool,
                    args,
                    problem,
                    ..
                },
                index,
            )| Call {
                id: CallId::new(seq, index).to_string(),
                tool,
                args,
                problem,
            };
            let calls = calls.into_iter().zip(0..).map(call).collect();
            Content::ModelOutput {
                text,
                calls,
                data,
                model,
                usage: usage.into(),
                cut_off,
                hidden,
            }
        }
        Body::ToolOutput(trace::ToolOutput {
            tool,
            text,
            data,
            error,
            sources,
            ..
        }) => {
            let source = |trace::Source {
                              title, url, text, ..
                          }| Source { title, url, text };
            Content::ToolOutput {
                tool,
                text,
                data,
                error,
                sources: sources.into_iter().map(source).collect(),
            }
        }
        Body::Summary(trace::Summary {
            text,
            through,
            usage,
            ..
        }) => Content::Summary {
            text,
            through,
            usage: usage.into(),
        },
        Body::Request(request) => Content::Request {
            request_id: request_id(request.tag),
            thread_id: thread.to_string(),
            question: Question::new(&request, request.value.clone(), time),
        },
        Body::Expired(expired) => Content::Expired {
            request_id: request_id(expired.request),
        },
        Body::Withdrawn(withdrawn) => Content::Withdrawn {
            request_id: request_id(withdrawn.request),
        },
        Body::Sleep(sleep) => Content::Sleep {
            reason: sleep_reason(sleep.reason),
            until: after(time, sleep.for_ms),
        },
        Body::Failure(failure) => failure_content(thread, time, failure),
        Body::Finished(_) => Content::Finished,
        Body::Cancelled(_) => Content::Cancelled,
        other => tree_content(thread, time, other),
    }
}

fn tree_content(thread: ThreadId, time: Timestamp, body: Body) -> Content {
    match body {
        Body::Queued(queued) => Content::Queued {
            value: queued.input.value,
            background: queued.input.background.map(Into::into),
        },
        Body::Handoff(handoff) => Content::Handoff {
            agent: handoff.agent,
        },
        Body::Child(child) => Content::Child {
            thread_id: child.thread.to_string(),
            name: child.name,
            input: child.input,
            background: child.background,
        },
        Body::ChildRequest(relayed) => Content::Request {
            request_id: relayed.id().to_string(),
            thread_id: relayed.thread.to_string(),
            question: Question::new(
                &relayed.request,
                relayed.request.value.clone(),
                relayed.asked_at,
            ),
        },
        Body::ChildNews(news) => Content::ChildNews {
            thread_id: news.thread.to_string(),
            state: news.state.as_str(),
            closed: news.closed.iter().map(ToString::to_string).collect(),
        },
        Body::Delivered(_) => Content::Delivered,
        other => effect_content(thread, time, other),
    }
}

fn effect_content(thread: ThreadId, time: Timestamp, body: Body) -> Content {
    let effect_id = |tag| EffectId::new(thread, tag).to_string();
    match body {
        Body::EffectIntent(intent) => Content::EffectIntent {
            effect_id: effect_id(intent.effect),
            idempotency_key: intent.idempotency_key(),
            attempt: intent.attempt,
            basis: intent.basis,
            tool: intent.tool,
            action: intent.action.into(),
            deadline: after(time, intent.timeout_ms),
            recovery: intent.recovery.into(),
            approvers: intent.approvers,
        },
        Body::EffectLookUp(trace::EffectLookUp {
            effect,
            finding,
            message,
            ..
        }) => Content::EffectLookUp {
            effect_id: effect_id(effect),
            finding,
            message,
        },
        Body::Report(trace::Report {
            note,
            message,
            data,
            ..
        }) => Content::Report {
            attempt: AttemptNote::new(thread, note),
            message,
            data,
        },
        Body::EffectResult(mut result) => Content::EffectResult {
            effect_id: result.effect.map(effect_id),
            action: result.action.take().map(Into::into),
            result: result.into(),
        },
        Body::Alarm(trace::Alarm {
            effect,
            message,
            data,
            ..
        }) => Content::Alarm {
            effect_id: effect_id(effect),
            message,
            data,
        },
        Body::Acknowledged(trace::Acknowledged { effect, reason, .. }) => Content::Acknowledged {
            effect_id: effect_id(effect),
            reason,
        },
        Body::Released(released) => Content::Released {
            effect_id: effect_id(released.effect),
            reason: released.reason,
            undone: released.undone,
        },
        Body::Subcall(subcall) => Content::Subcall {
            effect_id: effect_id(subcall.effect),
            index: subcall.step,
            reason: subcall.reason,
        },
        Body::KeptNews(news) => Content::KeptNews {
            effect_id: effect_id(news.effect),
            done: news.done,
            message: news.message,
        },
        _ => Content::Other,
    }
}

fn failure_content(thread: ThreadId, time: Timestamp, failure: trace::Failure) -> Content {
    let (kind, attempt) = match failure.kind {
        FailureKind::Attempt(note) => ("attempt", Some(AttemptNote::new(thread, note))),
        FailureKind::Parked => ("parked", None),
        FailureKind::Limit => ("limit", None),
        _ => ("node", None),
    };
    Content::Failure {
        kind,
        message: failure.message,
        attempt,
        retry_at: later(time, failure.retry_in_ms),
    }
}

fn sleep_reason(reason: SleepReason) -> &'static str {
    match reason {
        SleepReason::Hold => "hold",
        SleepReason::Key => "key",
        SleepReason::Sibling(_) => "sibling",
        _ => "timer",
    }
}
