//! Typed answers.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::graph::CHECK_OUTPUT;
use crate::json::{self, Invalid, Schema};
use crate::model::correction;
use crate::trace::{Failure, ModelOutput, ToolOutput};
use crate::{Outputs, StepError, Trace};

type Read = dyn Fn(&Value) -> Result<(), String> + Send + Sync;

/// What the final reply must be.
#[derive(Clone)]
pub(super) struct Output {
    pub(super) schema: Schema,
    /// A type can refuse what its schema allows.
    read: Arc<Read>,
}

impl Output {
    pub(super) fn new(
        schema: Schema,
        read: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            schema,
            read: Arc::new(read),
        }
    }

    pub(super) fn of<T: DeserializeOwned + JsonSchema>() -> Result<Self, Invalid> {
        let read: fn(&Value) -> Result<(), String> = |value| match T::deserialize(value) {
            Ok(_) => Ok(()),
            Err(fault) => Err(fault.to_string()),
        };
        Ok(Self::new(Schema::of::<T>()?, read))
    }

    /// Gives the latest reply's value, or a correction for the model.
    pub(super) fn check_reply(&self, trace: &Trace, retries: u32) -> Result<Outputs, StepError> {
        let reply = trace
            .latest::<ModelOutput>()
            .ok_or_else(|| StepError::permanent("no reply to check"))?;
        let fault = match self.value_of(reply) {
            Ok(data) => {
                let answer = ModelOutput {
                    data,
                    hidden: true,
                    ..ModelOutput::default()
                };
                return Ok(answer.into());
            }
            Err(fault) => fault,
        };
        let corrections = trace
            .of_node(CHECK_OUTPUT)
            .filter(|event| event.get::<ToolOutput>().is_some())
            .count();
        let resumed = trace
            .of_node(CHECK_OUTPUT)
            .next_back()
            .is_some_and(|event| event.get::<Failure>().is_some());
        if corrections >= retries as usize && !resumed {
            return Err(StepError::permanent(format!(
                "reply {} does not fit the output's schema: {fault}",
                corrections + 1
            )));
        }
        let note = format!(
            "Your reply does not fit the schema: {fault}. Reply again with the JSON alone."
        );
        Ok(correction(note).into())
    }

    fn value_of(&self, reply: &ModelOutput) -> Result<Value, String> {
        if reply.cut_off {
            return Err("it was cut off before its end".to_owned());
        }
        let value =
            json::parse(&reply.text).map_err(|fault| format!("it is not valid JSON ({fault})"))?;
        self.schema
            .check(&value)
            .map_err(|fault| fault.to_string())?;
        (self.read)(&value).map_err(|fault| format!("{fault:.500}"))?;
        Ok(value)
    }
}
