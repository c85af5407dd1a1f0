//! A call's arguments, in the one form in which everything reads them.

use serde_json::Value;

use super::Tool;
use crate::json::{self, Invalid};
use crate::request::{Edits, overlay};
use crate::step_error::StepError;
use crate::trace::{CallId, Event, ModelOutput, Trace};

impl Tool {
    /// Arguments that the runtime has made for a step or an undo, in normal form.
    pub(crate) fn made_arguments(&self, args: &Value) -> Result<Value, StepError> {
        let normal = self.spec.parameters.normalize_own(args);
        normal.map_err(|fault| StepError::refuse(format!("its arguments are not valid: {fault}")))
    }

    /// The call's arguments in normal form, without the edits. They fit the schema with them too.
    pub(crate) fn arguments(
        &self,
        trace: &Trace,
        call: Option<CallId>,
        args: &Value,
        edits: &Edits,
    ) -> Result<Value, Invalid> {
        let reply = call
            .and_then(|call| trace.get(call.seq()))
            .and_then(Event::get::<ModelOutput>);
        // A follow-up's arguments may hold a service's whole reply, with any number in it.
        if !reply.is_some_and(|reply| reply.hidden) {
            json::check_exact(args)?;
        }
        let schema = &self.spec.parameters;
        let mut args = schema.normalize_own(args)?;
        if edits.is_empty() {
            return Ok(args);
        }
        // An edit can choose another branch of the schema, which has defaults of its own.
        let edited = schema.normalize_own(&overlay(&args, edits))?;
        if let (Value::Object(fields), Value::Object(edited)) = (&mut args, edited) {
            for (name, value) in edited {
                if !edits.contains_key(&name) {
                    fields.insert(name, value);
                }
            }
            fields.sort_keys();
        }
        Ok(args)
    }
}
