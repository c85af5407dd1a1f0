//! Events by which the runtime calls one effect for the sake of another, and a sequence's plan.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Action, Tag, is_default};

/// The runtime calls an effect for the sake of another: as a step of a sequence, or to undo it.
///
/// This event and all those of the call carry its tag as their `subcall`, and the tool's name as their origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subcall {
    /// The sequence, or the effect to undo.
    pub effect: Tag,
    /// The step's place in the sequence, from 0. An undo has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u32>,
    /// Why an operator asked for the undo. It is for staff.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

/// A step of a sequence, as far as it is known before the first one is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// The tool's name.
    pub tool: String,
    /// What it will do. If its `intend` cannot run yet, this has only the arguments that are known.
    pub action: Action,
    /// What it takes from the results of earlier steps, such as `booking = results.book_flight.id`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub later: Vec<String>,
    /// The tool that undoes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo: Option<String>,
}

impl PlannedStep {
    /// Whether `action` is all that will be sent.
    pub(crate) fn is_exact(&self) -> bool {
        self.later.is_empty() && !self.action.kind.is_empty()
    }

    /// All that an approval covers of it.
    pub(crate) fn covered(&self) -> Value {
        json!([self.tool, self.action.digest(), self.later, self.undo])
    }
}
