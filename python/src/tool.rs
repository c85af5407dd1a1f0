//! Tools, and the follow-ups of effects.

use std::time::Duration;

use onceward::{Done, Effect, Sequence, StepError, Tool};
use pyo3::prelude::*;
use serde_json::Value;

use crate::approval::PyApproval;
use crate::budget::PyBooks;
use crate::callback::Callback;
use crate::context::{PyContext, PyTurn, intent_of};
use crate::effect::PyEffect;
use crate::json::Json;

/// A tool, with the names and paths of its further arguments.
type Step = (Py<PyTool>, Vec<(String, String)>);

/// Python's `Throttle`.
#[derive(FromPyObject)]
pub(crate) struct Throttle {
    pub(crate) concurrency: Option<u32>,
    pub(crate) rate: Option<(u32, Duration)>,
}

#[pyclass(frozen, name = "Tool", module = "onceward._native")]
pub(crate) struct PyTool(pub(crate) Tool);

#[pymethods]
impl PyTool {
    #[staticmethod]
    fn repeatable(
        name: &str,
        description: &str,
        parameters: Json,
        function: Callback,
        timeout: Duration,
    ) -> PyResult<Self> {
        let run = move |cx| {
            let function = function.clone();
            async move {
                let Json(output) = PyContext::run(&function, cx).await?;
                Ok(output)
            }
        };
        let tool = Tool::repeatable(name, description, parameters.into_schema()?, run);
        Ok(Self(tool.timeout(timeout)))
    }

    #[staticmethod]
    fn effect(
        name: &str,
        description: &str,
        parameters: Json,
        effect: &PyEffect,
        books: &PyBooks,
    ) -> PyResult<Self> {
        let schema = parameters.into_schema()?;
        let tool = Tool::effect(name, description, schema, effect.clone());
        Ok(Self(books.add_to(tool)))
    }

    /// Of `head`, only `intend` and the kind count.
    #[staticmethod]
    fn sequence(
        name: &str,
        description: &str,
        parameters: Json,
        head: &PyEffect,
        steps: Vec<Step>,
        books: &PyBooks,
    ) -> PyResult<Self> {
        let mut sequence = Sequence::new(name, description, parameters.into_schema()?);
        sequence = sequence.kind(head.kind().unwrap_or(name));
        for (tool, paths) in &steps {
            let paths = paths.iter().map(|(name, path)| (&**name, &**path));
            sequence = sequence.step_with(tool.get().0.clone(), paths);
        }
        let head = head.clone();
        sequence = sequence.intend(move |cx| {
            let head = head.clone();
            async move { head.intend(&cx).await }
        });
        Ok(Self(books.add_to(sequence.into())))
    }

    /// With no `input` schema, the agent takes a message.
    #[staticmethod]
    fn agent(name: &str, description: &str, input: Option<Json>) -> PyResult<Self> {
        Ok(Self(match input {
            Some(input) => Tool::typed_agent(name, description, input.into_schema()?),
            None => Tool::agent(name, description),
        }))
    }

    fn parameters(&self) -> Json {
        Json(self.0.spec().parameters.as_value().clone())
    }

    fn background(&self) -> Self {
        Self(self.0.clone().background())
    }

    fn throttled(&self, throttle: Throttle) -> Self {
        let mut tool = self.0.clone();
        if let Some(calls) = throttle.concurrency {
            tool = tool.concurrency(calls);
        }
        if let Some((calls, period)) = throttle.rate {
            tool = tool.rate(calls, period);
        }
        Self(tool)
    }

    fn gated(&self, approval: &PyApproval) -> Self {
        Self(self.0.clone().approval(approval.0.clone()))
    }
}

/// An effect that runs, with no model, when the tool `after` is done or is to be undone.
#[derive(Clone)]
pub(crate) struct FollowUp {
    pub(crate) after: String,
    pub(crate) tool: Tool,
    make_args: Callback,
}

impl FollowUp {
    pub(crate) fn args(&self, done: &Done<'_>) -> Result<Value, StepError> {
        let intent = Json(intent_of(done.action));
        let data = Json(done.data.clone());
        let turn = PyTurn(done.turn.clone());
        let Json(args) = self.make_args.call_blocking((intent, data, turn))?;
        Ok(args)
    }
}

impl FromPyObject<'_, '_> for FollowUp {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (after, tool, make_args): (String, Py<PyTool>, Callback) = object.extract()?;
        Ok(Self {
            after,
            tool: tool.get().0.clone(),
            make_args,
        })
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyTool>()
}
