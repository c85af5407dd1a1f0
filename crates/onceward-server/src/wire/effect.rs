//! Effects, and the evidence about one.

use onceward::store::EffectRow;
use onceward::trace::{self, AttemptRecord, Body, EffectRecord, StepRecord, StepState, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::Time;
use crate::service::View;
use crate::service::edit::edits_of;
use crate::status::Status;

/// An action that nobody can take back. Once its thread is deleted, this is its receipt.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Effect {
    id: String,
    thread_id: String,
    kind: String,
    /// The business key. A receipt has none.
    key: Option<String>,
    /// Only a receipt has it: the hash of tenant, kind and key.
    key_hash: Option<String>,
    /// Only a receipt has it: the hash of the arguments.
    args_hash: Option<String>,
    /// The key that the service got.
    idempotency_key: String,
    #[schemars(with = "super::EffectState")]
    state: &'static str,
    /// In a list it follows from `state` and `alarm` alone. A single effect's says more.
    status: super::status::Status,
    /// Whether a report has contradicted its result, or it could not be undone.
    alarm: bool,
    /// Its thread's owner. Only staff get it, and a receipt from version 0.1 has none.
    owner: Option<String>,
    approvers: Vec<String>,
    /// The values that its author named for the receipt. Only staff get them.
    audit: Map<String, Value>,
    /// The time of its first attempt.
    created_at: Time,
    updated_at: Time,
}

impl Effect {
    pub(crate) fn new(effect: &EffectRecord, thread: &onceward::Thread, view: &View) -> Self {
        let intent = effect.intent();
        let time = |event: Option<&trace::Event>| {
            Time(event.map_or(Timestamp::default(), |event| event.time))
        };
        Self {
            id: effect.id().to_string(),
            thread_id: effect.id().thread().to_string(),
            kind: intent.action.kind.clone(),
            key: Some(intent.action.key.clone()),
            key_hash: None,
            args_hash: None,
            idempotency_key: intent.idempotency_key(),
            state: effect.state().as_str(),
            status: Status::of_listed(effect.state(), effect.has_open_alarm()).into(),
            alarm: effect.has_open_alarm(),
            owner: view.is_full().then(|| thread.opened().owner.clone()),
            approvers: intent.approvers.clone(),
            audit: view.audit(effect),
            created_at: time(effect.events().next()),
            updated_at: time(effect.events().next_back()),
        }
    }
}

impl From<EffectRow> for Effect {
    fn from(row: EffectRow) -> Self {
        Self {
            status: Status::of_row(&row).into(),
            id: row.id.to_string(),
            thread_id: row.id.thread().to_string(),
            idempotency_key: row.idempotency_key(),
            key_hash: row.key.is_none().then(|| row.key_hash()),
            args_hash: row.key.is_none().then_some(row.args_hash),
            kind: row.kind,
            key: row.key,
            state: row.state.as_str(),
            alarm: row.alarm,
            owner: row.owner,
            approvers: row.approvers,
            audit: row.audit,
            created_at: Time(row.created_at),
            updated_at: Time(row.updated_at),
        }
    }
}

/// An effect with all that is known of it. A receipt has no action, attempts or result.
#[derive(Serialize, JsonSchema)]
pub(crate) struct EffectDetail {
    #[serde(flatten)]
    effect: Effect,
    /// The tool, or the node.
    tool: Option<String>,
    action: Option<Action>,
    /// The arguments that an approver changed, or null. `action` has them already.
    edits: Value,
    recovery: Option<Recovery>,
    attempts: Vec<Attempt>,
    /// The look-ups that settled nothing.
    look_ups: Vec<LookUp>,
    result: Option<EffectResult>,
    alarms: Vec<Alarm>,
    /// Until then an attempt may still reach the service, so `failed` and `retry` are refused.
    doubt_deadline: Option<Time>,
    /// A sequence's steps. Any other effect has none.
    steps: Vec<Step>,
    /// The id of the sequence that it is a step of, or of the effect that it undoes.
    sent_for: Option<String>,
    /// Where its undo stands, while one is under way.
    #[schemars(with = "Option<super::StepState>")]
    undo_state: Option<&'static str>,
    /// Whether its undo is done. Its state is then `released`.
    undone: bool,
}

/// A step of a sequence.
#[derive(Serialize, JsonSchema)]
pub(super) struct Step {
    tool: String,
    #[schemars(with = "super::StepState")]
    state: &'static str,
    /// Its effect, once it has claimed its key.
    effect_id: Option<String>,
}

impl From<&StepRecord> for Step {
    fn from(step: &StepRecord) -> Self {
        Self {
            tool: step.tool.clone(),
            state: step.state.as_str(),
            effect_id: step.effect.map(|id| id.to_string()),
        }
    }
}

impl EffectDetail {
    pub(crate) fn new(effect: &EffectRecord, thread: &onceward::Thread, view: &View) -> Self {
        let mut detail = Self::from(Effect::new(effect, thread, view));
        detail.effect.status = Status::of_effect(effect, thread, view).into();
        let edits = edits_of(effect, thread);
        if !edits.is_empty() {
            detail.edits = edits.into();
        }
        detail.attempts = effect
            .attempts()
            .into_iter()
            .map(|attempt| Attempt::new(attempt, view))
            .collect();
        detail.doubt_deadline = effect
            .doubt_deadline()
            .filter(|_| effect.state().is_open())
            .map(Time);
        detail.steps = thread.steps(effect).iter().map(Step::from).collect();
        detail.sent_for = thread.sent_for(effect).map(|other| other.id().to_string());
        detail.undo_state = thread.undo_state(effect).map(StepState::as_str);
        detail.undone = effect.is_undone();
        for event in effect.events().map(|event| view.event(event)) {
            let time = Time(event.time);
            let origin = event.origin().map(str::to_owned);
            match event.body {
                Body::EffectIntent(intent) => {
                    (detail.tool, detail.recovery) =
                        (intent.tool.or(origin), Some(intent.recovery.into()));
                    detail.action = Some(intent.action.into());
                }
                Body::EffectLookUp(look_up) => {
                    detail.look_ups.push(LookUp {
                        time,
                        finding: look_up.finding.as_str(),
                        message: look_up.message,
                    });
                }
                Body::EffectResult(result) => detail.result = Some(result.into()),
                Body::Alarm(alarm) => detail.alarms.push(Alarm {
                    time,
                    message: alarm.message,
                    data: alarm.data,
                }),
                _ => {}
            }
        }
        detail
    }
}

impl From<Effect> for EffectDetail {
    fn from(effect: Effect) -> Self {
        Self {
            effect,
            tool: None,
            action: None,
            edits: Value::Null,
            recovery: None,
            attempts: Vec::new(),
            look_ups: Vec::new(),
            result: None,
            alarms: Vec::new(),
            doubt_deadline: None,
            steps: Vec::new(),
            sent_for: None,
            undo_state: None,
            undone: false,
        }
    }
}

/// What an effect does. Only staff get `payload`, `facts` and `target`.
#[derive(Serialize, JsonSchema)]
pub(super) struct Action {
    kind: String,
    key: String,
    args: Value,
    /// What is sent, where that is more than the arguments.
    payload: Value,
    /// What was gathered for the approver.
    facts: Value,
    /// The service that it goes to.
    target: Option<String>,
}

impl From<trace::Action> for Action {
    fn from(
        trace::Action {
            kind,
            key,
            args,
            payload,
            facts,
            target,
            ..
        }: trace::Action,
    ) -> Self {
        Self {
            kind,
            key,
            args,
            payload,
            facts,
            target,
        }
    }
}

/// What may follow an attempt with an unknown outcome. With none of these, a person is asked.
#[derive(Serialize, JsonSchema)]
pub(super) struct Recovery {
    look_up: bool,
    resend_within_ms: Option<u64>,
    settle_ms: Option<u64>,
    /// The author's own code may order a resend.
    custom: bool,
}

impl From<trace::Guarantee> for Recovery {
    fn from(
        trace::Guarantee {
            look_up,
            resend_within_ms,
            settle_ms,
            custom,
            ..
        }: trace::Guarantee,
    ) -> Self {
        Self {
            look_up,
            resend_within_ms,
            settle_ms,
            custom,
        }
    }
}

/// What became of an effect.
#[derive(Serialize, JsonSchema)]
pub(super) struct EffectResult {
    #[schemars(with = "super::Outcome")]
    outcome: trace::Outcome,
    #[schemars(with = "super::KnownBy")]
    known_by: trace::KnownBy,
    /// What the service returned.
    data: Value,
    /// Why it was not done.
    reason: Option<String>,
}

impl From<trace::EffectResult> for EffectResult {
    fn from(
        trace::EffectResult {
            outcome,
            known_by,
            data,
            reason,
            ..
        }: trace::EffectResult,
    ) -> Self {
        Self {
            outcome,
            known_by,
            data,
            reason,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct Attempt {
    number: u32,
    /// Why it could be sent.
    #[schemars(with = "super::Basis")]
    basis: trace::Basis,
    time: Time,
    deadline: Time,
    /// Null while it is under way, or if its worker died.
    #[schemars(with = "Option<super::AttemptEnd>")]
    end: Option<trace::AttemptEnd>,
    /// What its worker saw. Only staff get it.
    message: String,
}

impl Attempt {
    fn new(
        AttemptRecord {
            number,
            basis,
            time,
            deadline,
            end,
            message,
            ..
        }: AttemptRecord,
        view: &View,
    ) -> Self {
        let message = if view.is_full() {
            message
        } else {
            String::new()
        };
        Self {
            number,
            basis,
            time: Time(time),
            deadline: Time(deadline),
            end,
            message,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct LookUp {
    time: Time,
    #[schemars(with = "super::Finding")]
    finding: &'static str,
    message: String,
}

/// A report that contradicts the result, or an undo that did not happen.
#[derive(Serialize, JsonSchema)]
struct Alarm {
    time: Time,
    message: String,
    data: Value,
}
