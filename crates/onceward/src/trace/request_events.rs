//! Events that ask for outside input.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Tag, is_default};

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
    /// `payload` and `editable`.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) about: About,
}

impl Request {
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
