//! Threads and requests.

use onceward::ChildThread;
use onceward::store::ThreadRow;
use onceward::trace::{EffectState, Failure, Input, RequestRecord, State, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::budget::{Charge, Rejection};
use super::usage::ThreadUsage;
use super::{Effect, Time};
use crate::service::View;
use crate::service::edit::Edited;
use crate::status::Status;

/// A conversation, or the work of a sub-agent or an action.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Thread {
    id: String,
    /// The agent that has it now.
    agent: String,
    owner: String,
    /// The thread that started it, if it is a child.
    parent_id: Option<String>,
    /// The thread at the top of its tree, if it is a child.
    root_id: Option<String>,
    /// The latest 1,000 of the threads that it has started, oldest first.
    children: Vec<Child>,
    /// How many inputs wait for it to be free.
    queued: usize,
    /// The name that its owner gave it through a protocol.
    name: Option<String>,
    /// What its caller attached.
    metadata: Map<String, Value>,
    /// If it records actions, the latest.
    action_id: Option<String>,
    #[schemars(with = "super::ThreadState")]
    state: &'static str,
    status: super::status::Status,
    /// The `seq` of its last event.
    seq: u64,
    /// The turn's last text.
    answer: Option<String>,
    /// The turn's typed answer, if the agent gives one.
    output: Value,
    /// Why it is `failed`.
    failure: Option<String>,
    /// The open requests, oldest first, with those of its sub-agents.
    requests: Vec<Request>,
    /// The effects whose outcome is unknown.
    in_doubt: Vec<Effect>,
    /// When a worker next takes it up by itself, after a failure, a sleep or an effect in doubt.
    retry_at: Option<Time>,
    usage: ThreadUsage,
    /// What its usage costs at today's prices, if each of its models has some.
    cost: Option<f64>,
    created_at: Time,
    updated_at: Time,
}

const MAX_CHILDREN: usize = 1000;

/// A child thread, as its parent last heard of it.
#[derive(Serialize, JsonSchema)]
struct Child {
    id: String,
    /// Its agent. For a background action, its tool.
    name: String,
    background: bool,
    /// A background action is `running` until its outcome has come.
    #[schemars(with = "super::ThreadState")]
    state: &'static str,
    /// Whether a sub-agent, or a thread below it, has an effect in doubt. Its own thread lists that.
    in_doubt: bool,
    /// The call that started it.
    call_id: Option<String>,
}

impl From<&ChildThread> for Child {
    fn from(child: &ChildThread) -> Self {
        Self {
            id: child.id.to_string(),
            name: child.name.clone(),
            background: child.background,
            state: child.state.as_str(),
            in_doubt: child.in_doubt,
            call_id: child.call.map(|call| call.to_string()),
        }
    }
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
            .open_effects()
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
        let children = thread.children();
        let failure =
            failed.and_then(|event| Some(view.event(event).get::<Failure>()?.message.clone()));
        let failed_child = children
            .iter()
            .rfind(|child| child.state == State::Failed && state == State::Failed);
        let of_child = failed_child.map(|child| {
            format!(
                "the sub-agent {} has failed, in the thread {}",
                child.name, child.id
            )
        });
        let requests = thread.requests();
        Self {
            id: thread.id().to_string(),
            agent: thread.agent().to_owned(),
            parent_id: thread.parent().map(|parent| parent.thread.to_string()),
            root_id: thread.parent().map(|parent| parent.root.to_string()),
            children: children[children.len().saturating_sub(MAX_CHILDREN)..]
                .iter()
                .map(Into::into)
                .collect(),
            queued: thread.queue().count(),
            owner: opened.owner.clone(),
            name: opened.name.clone(),
            metadata: thread.metadata().clone(),
            action_id: action_id(thread, trace.turn()),
            state: state.as_str(),
            status: Status::of_thread(thread, view).into(),
            seq: trace.len() - 1,
            answer: thread.text().map(str::to_owned),
            output: thread.output().unwrap_or_default(),
            failure: of_child.or(failure),
            requests: without_repeated_inputs(
                requests
                    .iter()
                    .map(|request| Request::new(request, thread, view)),
            ),
            in_doubt,
            retry_at: thread.wake_at().filter(|_| retries).map(Time),
            usage: ThreadUsage::of(thread),
            cost: thread.cost(),
            created_at: time(0),
            updated_at: time(trace.len() - 1),
        }
    }

    /// A thread whose trace this version cannot read must not vanish from a list, nor break it.
    pub(crate) fn unreadable(row: ThreadRow) -> Self {
        Self {
            id: row.id.to_string(),
            agent: row.agent,
            parent_id: None,
            root_id: row.root.map(|root| root.to_string()),
            children: Vec::new(),
            queued: 0,
            owner: row.owner,
            name: row.name,
            metadata: Map::new(),
            action_id: None,
            state: row.state.as_str(),
            status: Status::of_thread_state(row.state).into(),
            seq: row.events.saturating_sub(1),
            answer: None,
            output: Value::Null,
            failure: Some("its trace cannot be read; the server's log has the cause".to_owned()),
            requests: Vec::new(),
            in_doubt: Vec::new(),
            retry_at: row.due_at.map(Time),
            usage: ThreadUsage::default(),
            cost: None,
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
    status: super::status::Status,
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
    /// The answers so far, oldest first. A sub-agent's request has none where its parent lists it.
    votes: Vec<Vote>,
    /// If the approver edited the action, all its arguments after the edit. `value` and `message` stay as asked.
    edited_args: Value,
    /// The effect that a `reconcile` request is about.
    effect_id: Option<String>,
    /// The action that it belongs to, if any.
    action_id: Option<String>,
    /// The input that opened the turn: the user's own words, or an action as it was submitted. In a list it is
    /// null once the inputs before it have passed 4 MiB.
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
        let earlier = (0..asked.seq)
            .rev()
            .filter_map(|seq| thread.trace().get(seq));
        let mut inputs = earlier
            .filter(|event| event.turn == asked.turn)
            .filter_map(|event| event.get::<Input>());
        let input = inputs.find(|input| input.request.is_none());
        Self {
            id: request.id().to_string(),
            thread_id: request.id().thread().to_string(),
            agent: thread.agent_asking(request).to_owned(),
            owner: thread.opened().owner.clone(),
            state: request.state().as_str(),
            status: Status::of_request(request, thread, view).into(),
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

/// One turn can have hundreds of requests, and each holds that turn's input.
pub(crate) fn without_repeated_inputs(requests: impl Iterator<Item = Request>) -> Vec<Request> {
    let mut bytes = 0;
    let bounded = |mut request: Request| {
        if bytes > super::PAGE_BYTES {
            request.input = Value::Null;
        }
        bytes += super::size_of(&request.input);
        request
    };
    requests.map(bounded).collect()
}
