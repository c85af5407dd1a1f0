//! An effect that is done, as other effects read it.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::step_error::StepError;
use crate::trace::Action;
use crate::turn::Turn;

pub(crate) type MakeArgs = dyn Fn(&Done<'_>) -> Result<Value, StepError> + Send + Sync;

/// An effect that is done, as its [follow-up](crate::ReactAgent::follow_up) or its [undo](crate::Tool::undo) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Done<'a> {
    /// What was sent, with its `key`, `args` and `facts`. These include any approver's edits.
    pub action: &'a Action,
    /// What the service returned. It is null if that was unreadable, or if a person settled the effect
    /// and gave none.
    pub data: &'a Value,
    /// The turn: its owner, tenant and resources.
    pub turn: &'a Turn,
}

pub(crate) fn make_args<A: Serialize>(
    args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
) -> Arc<MakeArgs> {
    Arc::new(move |done| serde_json::to_value(args(done)?).map_err(StepError::permanent))
}
