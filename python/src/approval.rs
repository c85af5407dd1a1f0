//! Approval gates.

use std::time::Duration;

use onceward::Approval;
use pyo3::prelude::*;

use crate::callback::Callback;
use crate::context::{PyTurn, intent_of};
use crate::json::Json;

#[pyclass(frozen, name = "Approval", module = "onceward._native")]
pub(crate) struct PyApproval(pub(crate) Approval);

#[pymethods]
impl PyApproval {
    #[new]
    fn new(
        role: Option<String>,
        quorum: u32,
        message: Option<String>,
        expires: Option<Duration>,
        valid_for: Option<Duration>,
        editable: Vec<String>,
    ) -> Self {
        let mut approval = role
            .map_or_else(Approval::by_owner, Approval::by)
            .quorum(quorum)
            .editable(editable);
        if let Some(message) = message {
            approval = approval.message(message);
        }
        if let Some(after) = expires {
            approval = approval.expires(after);
        }
        if let Some(time) = valid_for {
            approval = approval.valid_for(time);
        }
        Self(approval)
    }

    /// `applies` gets the intent, and returns a bool.
    fn when(&self, applies: Callback) -> Self {
        let condition =
            move |action: &_, _: &_| Ok(applies.call_blocking((Json(intent_of(action)),))?);
        Self(self.0.clone().try_when(condition))
    }

    /// `choose` gets the intent and the turn, and returns a gate or `None`.
    #[staticmethod]
    fn chosen_by(choose: Callback) -> Self {
        Self(Approval::choose(move |action, turn| {
            let args = (Json(intent_of(action)), PyTurn(turn.clone()));
            let chosen: Option<Py<Self>> = choose.call_blocking(args)?;
            Ok(chosen.map(|approval| approval.get().0.clone()))
        }))
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyApproval>()
}
