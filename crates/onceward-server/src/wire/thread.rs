//! Threads and requests.

use onceward::store::ThreadRow;
use onceward::trace::{EffectState, Failure, RequestRecord, State, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::budget::{Charge, Rejection};
use super::{Effect, Time};
use crate::service::View;
use crate::service::edit::Edited;

/// A conversation with one agent.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Thread {
    id: String,
    agent: String,
    owner: String,
    /// The name that its owner gave it through a protocol.
    name: Option<String>,
    /// What its caller attached.
    metadata: Map<String, Value>,
    /// If it records actions, the latest.
    action_id: Option<String>,
    #[schemars(with = "super::ThreadState")]
    state: &'static str,
    /// The `seq` of its last event.
    seq: u64,
    /// The turn's last text.
    answer: Option<String>,
    /// The turn's typed answer, if the agent gives one.
    output: Value,
    /// Why it is `failed`.
    failure: Option<String>,
    /// The open requests, oldest first.
    requests: Vec<Request>,
    /// The effects whose outcome is unknown.
    in_doubt: Vec<Effect>,
    /// When a worker next takes it up by itself, after a failure, a sleep or an effect in doubt.
    retry_at: Option<Time>,
    created_at: Time,
    updated_at: Time,
}

impl Thread {
    pub(crate) fn new(thread: &onceward::Thread, view: &View) -> Self {
        let opened = thread.opened();
        let trace = thread.trace();
        let state = thread.state();
        let time = |seq| {
            Time(
                trace
                    .get(seq)
                    .map_or(Timestamp::default(), |event| event.time),
            )
        };
        let doubts = thread
            .effects()
            .into_iter()
            .filter(|effect| effect.state() == EffectState::InDoubt);
        let in_doubt: Vec<_> = doubts
            .map(|effect| Effect::new(&effect, thread, view))
            .collect();
        let retries = matches!(state, State::Failed | State::Sleeping) || !in_doubt.is_empty();
        let failed = thread.failure().and(
            trace
                .this_turn()
                .rfind(|event| event.get::<Failure>().is_some()),
        );
        Self {
            id: thread.id().to_string(),
            agent: opened.agent.clone(),
            owner: opened.owner.clone(),
            name: opened.name.clone(),
            metadata: thread.metadata().clone(),
            action_id: action_id(thread, trace.turn()),
            state: state.as_str(),
            seq: trace.len() - 1,
            answer: thread.text().map(str::to_owned),
            output: thread.output().unwrap_or_default(),
            failure: failed
                .and_then(|event| Some(view.event(event).get::<Failure>()?.message.clone())),
            requests: thread
                .requests()
                .iter()
                .map(|request| Request::new(request, thread, view))
                .collect(),
            in_doubt,
            retry_at: thread.wake_at().filter(|_| retries).map(Time),
            created_at: time(0),
            updated_at: time(trace.len() - 1),
        }
    }

    /// A thread whose trace this version cannot read must not vanish from a list, nor break it.
    pub(crate) fn unreadable(row: ThreadRow) -> Self {
        Self {
            id: row.id.to_string(),
            agent: row.agent,
            owner: row.owner,
            name: row.name,
            metadata: Map::new(),
            action_id: None,
            state: row.state.as_str(),
            seq: row.events.saturating_sub(1),
            answer: None,
            output: Value::Null,
            failure: Some("its trace cannot be read; the server's log has the cause".to_owned()),
            requests: Vec::new(),
            in_doubt: Vec::new(),
            retry_at: row.due_at.map(Time),
            created_at: Time(row.created_at),
            updated_at: Time(row.updated_at),
        }
    }
}

fn action_id(thread: &onceward::Thread, turn: u32) -> Option<String> {
    Some(thread.action_of_turn(turn)?.id().to_string())
}

/// A thread's need for outside input.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Request {
    id: String,
    thread_id: String,
    agent: String,
    /// The thread's owner.
    owner: String,
    #[schemars(with = "super::RequestState")]
    state: &'static str,
    #[serde(flatten)]
    question: Question,
    /// An approval's: what the action would take from each of its budgets.
    budgets: Vec<Charge>,
    /// An approval's: the latest rejection of its business key. An owner gets only one of their own.
    rejection: Option<Rejection>,
    /// The action was approved before, and was not sent within `valid_for`.
    lapsed: bool,
    /// An action with its key was rejected before. Its approvers get this, even with no `rejection`.
    rejected_before: bool,
    /// The answers so far, oldest first.
    votes: Vec<Vote>,
    /// If the approver edited the action, all its arguments after the edit. `value` and `message` stay as asked.
    edited_args: Value,
    /// The effect that a `reconcile` request is about.
    effect_id: Option<String>,
    /// The action that it belongs to, if any.
    action_id: Option<String>,
    /// The input that opened the turn: the user's own words, or an action as it was submitted.
    input: Value,
    created_at: Time,
}

/// What a request and the event that asked it have in common.
#[derive(Serialize, JsonSchema)]
pub(super) struct Question {
    #[schemars(with = "super::RequestKind")]
    kind: &'static str,
    /// The question, for a person.
    message: String,
    /// What the question is about. An approval's has `tool` and `args`.
    value: Value,
    /// The JSON Schema of the answer.
    expects: Value,
    /// A word that tells a client which form to show.
    reason: Option<String>,
    /// The role that may answer. Null means the thread's owner.
    role: Option<String>,
    /// How many distinct people must agree.
    quorum: u32,
    expires_at: Option<Time>,
}

impl Question {
    pub(super) fn new(request: &onceward::trace::Request, value: Value, asked: Timestamp) -> Self {
        Self {
            kind: request.kind.as_str(),
            message: request.message.clone(),
            value,
            expects: request.expects.clone(),
            reason: request.reason.clone(),
            role: request.role.clone(),
            quorum: request.quorum,
            expires_at: super::event::later(asked, request.expires_in_ms),
        }
    }
}

/// One person's answer.
#[derive(Serialize, JsonSchema)]
struct Vote {
    user: String,
    time: Time,
    answer: Value,
    /// The person declined to answer.
    dismissed: bool,
}

impl Request {
    pub(crate) fn new(request: &RequestRecord, thread: &onceward::Thread, view: &View) -> Self {
        let asked = request.event();
        let vote = |vote: onceward::trace::Vote<'_>| Vote {
            user: vote.user.to_owned(),
            time: Time(vote.time),
            answer: view.answer(request, vote.value),
            dismissed: vote.dismissed,
        };
        let of_turn = thread
            .trace()
            .iter()
            .filter(|event| event.turn == asked.turn);
        let input = of_turn
            .filter_map(|event| event.get::<onceward::trace::Input>())
            .next();
        Self {
            id: request.id().to_string(),
            thread_id: thread.id().to_string(),
            agent: thread.opened().agent.clone(),
            owner: thread.opened().owner.clone(),
            state: request.state().as_str(),
            question: Question::new(request, view.request_value(request), asked.time),
            budgets: view
                .budgets(request)
                .iter()
                .map(|one| Charge::new(one, view))
                .collect(),
            rejection: view.rejection(request, thread).map(Into::into),
            rejected_before: request.rejection.is_some()
                && (view.is_full() || request.role.is_none()),
            lapsed: request.lapsed,
            votes: request.votes().map(vote).collect(),
            edited_args: Edited::of(request, thread, view)
                .map_or(Value::Null, |edited| edited.args),
            effect_id: request.effect().map(|id| id.to_string()),
            action_id: action_id(thread, asked.turn),
            input: input.map(|input| input.value.clone()).unwrap_or_default(),
            created_at: Time(asked.time),
        }
    }
}
