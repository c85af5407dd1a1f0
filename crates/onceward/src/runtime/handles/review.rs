//! What a console needs to explain an action to a person. Outside the compatibility promise.

use serde_json::{Map, Value};

use super::catalog::Catalog;
use super::thread::Thread;
use crate::runtime::error::Error;
use crate::runtime::runner::rehearse_edit;
use crate::trace::{BudgetUse, EffectRecord, Over, RequestRecord};

impl Catalog {
    /// Why the action of one of the thread's own approvals would be refused after this edit, by its `intend`
    /// or by a budget. It records nothing, and the runner checks again after the answer.
    #[doc(hidden)]
    pub async fn refusal_of_edit(
        &self,
        thread: &Thread,
        request: &RequestRecord,
        edits: &Map<String, Value>,
    ) -> Result<Option<String>, Error> {
        let fold = thread.fold();
        let site = request.event().site();
        // A deploy that cannot build the graph parks the thread, and the approval stands.
        let Ok(plan) = self.access.deploy().plan_at(fold, site).await else {
            return Ok(None);
        };
        let charges = match rehearse_edit(fold, &plan, request, edits, thread.now()).await {
            Ok(charges) => charges,
            Err(reason) => return Ok(Some(reason)),
        };
        let uses = self.budget_use(thread, &charges).await?;
        let refuses = |one: &&BudgetUse| one.is_over() && one.charge.over != Over::Ask;
        let over = uses.iter().find(refuses).map(|one| &one.charge.budget);
        Ok(over.map(|budget| format!("it would pass the limit of the budget `{budget}`")))
    }
}

impl Thread {
    /// The effect that this one is a follow-up of.
    #[doc(hidden)]
    pub fn followed_up(&self, effect: &EffectRecord) -> Option<EffectRecord> {
        let call = self.trace().call(effect.first().call?)?;
        self.fold().effect(call.follows?)
    }
}
