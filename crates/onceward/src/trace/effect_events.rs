//! Events in the life of an effect.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Audit, Charge, PlannedStep, Tag, Timestamp, digest, is_default};

/// Exactly what an effect will do: what a person approves, and what every attempt sends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Action {
    /// The kind of effect. Business keys are unique per tenant and kind.
    pub kind: String,
    /// The business key, such as `refund-P-2041`.
    pub key: String,
    /// The arguments.
    pub args: Value,
    /// What is sent, where that is more than the arguments: a rendered HTTP request, say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload: Value,
    /// What `intend` learned, for the approver to read. A change in facts alone needs no new approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub facts: Value,
    /// The service that it goes to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// A sequence's steps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<PlannedStep>,
}

impl Action {
    /// The arguments as a `T`.
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.args)
    }

    /// Tells "already done" from "conflict".
    pub(crate) fn args_hash(&self) -> String {
        digest::of_values(&[&self.args, &self.payload])
    }

    /// All that an approval covers.
    pub(crate) fn digest(&self) -> String {
        let mut names = vec![json!(self.kind), json!(self.key), json!(self.target)];
        names.extend(self.steps.iter().map(PlannedStep::covered));
        digest::of_values(&[&names.into(), &self.args, &self.payload])
    }
}

/// One attempt is about to be sent. Its deadline is the event's time plus `timeout_ms`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EffectIntent {
    /// With the thread's id, this makes the effect's id.
    pub effect: Tag,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// Why this attempt may be sent.
    pub basis: Basis,
    /// The tool, if the effect is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// The action, which is the same in every attempt.
    pub action: Action,
    /// How long the attempt may take.
    pub timeout_ms: u64,
    /// The recovery that the author had declared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recovery: Guarantee,
    /// The people who approved the action.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvers: Vec<String>,
    /// What it takes from its budgets. The first attempt reserves that for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub charges: Vec<Charge>,
    pub(crate) claim: Claim,
    /// How many rejections of its key the approvers were shown. The store refuses it if there are more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rejections_seen: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) audit: Audit,
}

impl EffectIntent {
    /// The key that the service gets.
    pub fn idempotency_key(&self) -> String {
        self.claim.idempotency_key.to_string()
    }
}

/// An effect's claim of its business key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// How many effects claimed the key before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) number: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) generation: u32,
    pub(crate) idempotency_key: Uuid,
    /// When an earlier claim first sent this idempotency key: the service's memory starts there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) first_used: Option<Timestamp>,
}

/// Why an attempt may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    /// It is the first.
    First,
    /// The service took none of the earlier ones.
    NotTaken,
    /// The service still remembers the idempotency key.
    KeyWindow,
    /// A look-up found nothing, after the time to settle.
    Settled,
    /// The author's own recovery said so.
    Custom,
    /// A person said so.
    Person,
}

/// What an effect's author declared about its service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Guarantee {
    /// The effect can be looked up.
    #[serde(skip_serializing_if = "is_default")]
    pub look_up: bool,
    /// How long the service remembers an idempotency key.
    #[serde(skip_serializing_if = "is_default")]
    pub resend_within_ms: Option<u64>,
    /// How long after its deadline a request can still land or show.
    #[serde(skip_serializing_if = "is_default")]
    pub settle_ms: Option<u64>,
    /// The author's own function may order a resend.
    #[serde(skip_serializing_if = "is_default")]
    pub custom: bool,
}

/// How one attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptEnd {
    /// The service did it.
    Done,
    /// The service did nothing, and that is final.
    Refused,
    /// It never left, or was turned away.
    NotTaken,
    /// The service accepted it and has not finished.
    Pending,
    /// Nobody knows.
    Unknown,
}

named_variants!(AttemptEnd {
    Done: "done",
    Refused: "refused",
    NotTaken: "not_taken",
    Pending: "pending",
    Unknown: "unknown"
});

/// An attempt and its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AttemptNote {
    /// The effect.
    pub effect: Tag,
    /// The attempt's number.
    pub attempt: u32,
    /// How it ended.
    pub end: AttemptEnd,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) caution: Option<Caution>,
}

/// A sign that the action may have been done before this attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Caution {
    /// The service said that it has seen the request before.
    Duplicate,
    /// The attempt sent nothing, since an earlier effect with its key may have been done.
    EarlierClaim,
}

/// News of an attempt that is no failure of the thread: it is pending, or it came late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The attempt and its end.
    pub note: AttemptNote,
    /// What the service said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The service's handle on a pending action, for look-ups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Value,
    /// When recovery runs, if the effect is still open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_in_ms: Option<u64>,
}

/// A service's message that could not be weighed when it came. It is weighed once the attempt has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeptNews {
    /// The effect.
    pub effect: Tag,
    /// It says that the effect is done. Otherwise it says that it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: bool,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The service's own name for what it speaks of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    /// The result that it gives a done effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) data: Value,
}

/// A look-up that settled nothing. One that settles is recorded as the [`EffectResult`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EffectLookUp {
    /// The effect.
    pub effect: Tag,
    /// What it found.
    pub finding: Finding,
    /// Why it could not tell, if it could not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// When recovery runs again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_in_ms: Option<u64>,
}

/// What a look-up that settled nothing found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// The service has the action and has not finished.
    Pending,
    /// The service shows no such action.
    Absent,
    /// The look-up failed or could not tell.
    Unknown,
}

named_variants!(Finding {
    Pending: "pending",
    Absent: "absent",
    Unknown: "unknown"
});

/// An effect is settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EffectResult {
    /// The effect. `None` when this thread never claimed the key, and so sent nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effect: Option<Tag>,
    /// The action. `None` when `intend` or a budget refused, or the gate rejected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: Option<Action>,
    /// What became of it.
    pub outcome: Outcome,
    /// How that became known.
    pub known_by: KnownBy,
    /// What the service returned, or null.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Value,
    /// Why it was not done, or why a done effect has no data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The attempt whose reply settled it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<u32>,
    /// The charge that did not fit its budget, if that is why it was refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over_budget: Option<Box<Charge>>,
}

impl EffectResult {
    pub(crate) fn new(outcome: Outcome, known_by: KnownBy) -> Self {
        Self {
            effect: None,
            action: None,
            outcome,
            known_by,
            data: Value::Null,
            reason: None,
            attempt: None,
            over_budget: None,
        }
    }

    /// The action's arguments as a `T`.
    pub fn args<T: DeserializeOwned>(&self) -> Option<T> {
        self.action.as_ref()?.args().ok()
    }

    /// What the service returned, as a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.data).ok()
    }
}

/// What became of an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The service did it.
    Done,
    /// An earlier effect with this key and these arguments is done.
    AlreadyDone,
    /// An earlier effect with this key and other arguments is done.
    Conflict,
    /// The service, `intend` or a budget refused it.
    Refused,
    /// An approver rejected it, or the approval expired.
    Rejected,
    /// It did not happen: a person or the service said so, or it was cancelled before it was taken.
    Failed,
}

named_variants!(Outcome {
    Done: "done",
    AlreadyDone: "already_done",
    Conflict: "conflict",
    Refused: "refused",
    Rejected: "rejected",
    Failed: "failed"
});

/// How an outcome became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KnownBy {
    /// The service's reply to an attempt.
    Reply,
    /// A look-up.
    LookUp,
    /// A report from outside, or from a worker that had lost the thread.
    Report,
    /// A person's answer.
    Person,
    /// The runtime itself: nothing was taken.
    Runtime,
}

/// A report contradicts an effect's result, or the effect could not be undone. Someone must check the service's books.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alarm {
    /// The effect.
    pub effect: Tag,
    /// The contradiction, for an operator.
    pub message: String,
    /// The effect was done after all, so it has its key again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_key_back: bool,
    /// The effect was to be undone, and is still done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left: bool,
    /// What the report carried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Value,
}

/// An operator has dealt with an effect's alarms so far. The effect itself stays as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Acknowledged {
    /// The effect.
    pub effect: Tag,
    /// What the operator found or did.
    pub reason: String,
}

/// The key of a done effect is free: it was undone, or an operator said so, as of a refund that bounced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Released {
    /// The effect.
    pub effect: Tag,
    /// The operator's reason.
    pub reason: String,
    /// Its undo is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undone: bool,
}
