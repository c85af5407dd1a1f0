//! Events that ask for outside input.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BudgetUse, RequestId, Tag, Timestamp, is_default};

/// The thread needs outside input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// With the thread's id, this makes the request's id.
    pub tag: Tag,
    /// Who asks.
    pub kind: RequestKind,
    /// The question, for a person.
    pub message: String,
    /// What the question is about. A gate's has `tool`, `kind`, `key`, `args`, and any `facts`,
    /// `payload`, `target` and `editable`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: Value,
    /// The JSON Schema of the answer.
    pub expects: Value,
    /// A word that tells a client which form to show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// The role that may answer. `None` means the thread's owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// How many distinct people must agree.
    pub quorum: u32,
    /// How long it stays open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_in_ms: Option<u64>,
    /// A gate's: the action's budgets as they stood. The figures include other owners' actions, so they
    /// are for staff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budgets: Vec<BudgetUse>,
    /// A gate's: the latest rejection of an action with this key. It is for staff too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejection: Option<Box<Rejection>>,
    /// A gate's: the action was approved before, and was not sent while that was
    /// [valid](crate::Approval::valid_for).
    #[serde(default, skip_serializing_if = "is_default")]
    pub lapsed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) about: About,
}

impl Request {
    /// How many rejections of its key there had been when it was asked.
    pub(crate) fn rejections_seen(&self) -> u32 {
        self.rejection.as_ref().map_or(0, |latest| latest.number)
    }

    /// Whether the work that asked goes on after this deciding answer. Only a gate can stop it.
    pub(crate) fn lets_go(&self, answer: &Value, dismissed: bool) -> bool {
        self.kind != RequestKind::Approval || !dismissed && answer["approved"] == true
    }
}

/// Who asks a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestKind {
    /// A gate. The answer is `{approved, reason?, args?}`.
    Approval,
    /// A request step.
    Question,
    /// A call of `interrupt`.
    Interrupt,
    /// An effect in doubt. The answer is `{outcome, data?, reason?}`.
    Reconcile,
}

named_variants!(RequestKind {
    Approval: "approval",
    Question: "question",
    Interrupt: "interrupt",
    Reconcile: "reconcile"
});

/// What binds a request to the work that asked it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum About {
    #[default]
    Step,
    /// The hash of the one action that an approval covers, and the edits that led to it.
    Action {
        digest: String,
        #[serde(default, skip_serializing_if = "is_default")]
        edits: serde_json::Map<String, Value>,
    },
    /// Which of its step's interrupts this is.
    Interrupt(u32),
    Effect(Tag),
}

/// A request ran out of time. That counts as a rejection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Expired {
    /// The request.
    pub request: Tag,
}

/// A request was closed, since a person rejected another one for its business key. Its action is then
/// rejected too if it is the same one. Otherwise it asks anew, and shows that rejection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Withdrawn {
    /// The request.
    pub request: Tag,
}

/// A person's rejection of an action with a business key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// Its place among the rejections of that key, from 1.
    pub number: u32,
    /// The request that they rejected.
    pub request: RequestId,
    /// Who rejected it.
    pub user: String,
    /// When.
    pub time: Timestamp,
    /// Their reason, if they gave one and its thread is still kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}
