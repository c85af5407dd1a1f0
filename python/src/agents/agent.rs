//! An agent whose input's type is known only at run time.

use std::marker::PhantomData;
use std::sync::Arc;

use onceward::json::Schema;
use onceward::model::UserMessage;
use onceward::{Agent, Graph, Model, OnBusy, StepError, Turn};
use pyo3::prelude::{Bound, Py, PyModule, PyModuleMethods, PyResult, pyclass, pyfunction};
use pyo3::wrap_pyfunction;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::graph::PyGraph;
use super::model::PyModel;
use crate::callback::Callback;
use crate::catalog::PyCatalog;
use crate::context::PyTurn;
use crate::error;
use crate::json::Json;

type Build = dyn Fn(&Turn, Value) -> Result<Graph, StepError> + Send + Sync;

#[pyclass(name = "Agent", module = "onceward._native", frozen)]
#[derive(Clone)]
pub(super) struct PyAgent {
    pub(super) build: Arc<Build>,
    pub(super) models: Vec<Model>,
    pub(super) sample: Option<Graph>,
    pub(super) on_busy: OnBusy,
}

pub(super) fn on_busy_named(name: &str) -> PyResult<OnBusy> {
    name.parse().map_err(error::misuse)
}

/// `I` is `UserMessage`, or `Value` for an input that has a schema from Python.
struct Taking<I> {
    agent: PyAgent,
    schema: Option<Schema>,
    /// A Python type can refuse what its schema allows.
    check: Option<Callback>,
    input: PhantomData<fn(I)>,
}

impl<I> Taking<I> {
    fn new(agent: &PyAgent, schema: Option<Schema>, check: Option<Callback>) -> Self {
        Self {
            agent: agent.clone(),
            schema,
            check,
            input: PhantomData,
        }
    }
}

impl<I: Serialize + DeserializeOwned + JsonSchema + 'static> Agent for Taking<I> {
    type Input = I;

    fn build(&self, turn: &Turn, input: I) -> Result<Graph, StepError> {
        let input = serde_json::to_value(input)?;
        if let Some(check) = &self.check {
            let fault: Option<String> = check.call_blocking((Json(input.clone()),))?;
            if let Some(fault) = fault {
                return Err(StepError::permanent(format!(
                    "its input is not valid: {fault}"
                )));
            }
        }
        (self.agent.build)(turn, input)
    }

    fn input_schema(&self) -> Option<Schema> {
        self.schema.clone()
    }

    fn models(&self) -> &[Model] {
        &self.agent.models
    }

    fn sample(&self) -> Option<Graph> {
        self.agent.sample.clone()
    }

    fn on_busy(&self) -> OnBusy {
        self.agent.on_busy
    }

    fn input_fault(&self, input: &Value) -> Option<String> {
        let checked = self.check.as_ref()?.call_blocking((Json(input.clone()),));
        checked.unwrap_or_else(|raised| Some(raised.to_string()))
    }
}

/// An agent whose every turn has this graph.
#[pyfunction]
fn graph_agent(graph: &PyGraph, on_busy: &str) -> PyResult<PyAgent> {
    let graph = graph.0.clone();
    Ok(PyAgent {
        sample: Some(graph.clone()),
        build: Arc::new(move |_, _| Ok(graph.clone())),
        models: Vec::new(),
        on_busy: on_busy_named(on_busy)?,
    })
}

/// An agent that asks Python for each turn's graph.
#[pyfunction]
fn building_agent(
    build: Callback,
    models: Vec<Py<PyModel>>,
    sample: Option<&PyGraph>,
    on_busy: &str,
) -> PyResult<PyAgent> {
    let build = move |turn: &Turn, input: Value| {
        let graph: Py<PyGraph> = build.call_blocking((PyTurn(turn.clone()), Json(input)))?;
        Ok(graph.get().0.clone())
    };
    Ok(PyAgent {
        build: Arc::new(build),
        models: models.iter().map(|model| model.get().0.clone()).collect(),
        sample: sample.map(|graph| graph.0.clone()),
        on_busy: on_busy_named(on_busy)?,
    })
}

/// With no `input` schema, the agent takes a user's message.
#[pyfunction]
fn add_agent(
    catalog: &PyCatalog,
    name: &str,
    agent: &PyAgent,
    input: Option<Json>,
    check: Option<Callback>,
) -> PyResult<PyCatalog> {
    let catalog = catalog.get()?.clone();
    let added = match input {
        None => catalog.try_agent(name, Taking::<UserMessage>::new(agent, None, check)),
        Some(input) => {
            let input = input.into_schema()?;
            catalog.try_agent(name, Taking::<Value>::new(agent, Some(input), check))
        }
    };
    let catalog = added.map_err(error::misuse)?;
    Ok(PyCatalog::new(catalog))
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyAgent>()?;
    module.add_function(wrap_pyfunction!(graph_agent, module)?)?;
    module.add_function(wrap_pyfunction!(building_agent, module)?)?;
    module.add_function(wrap_pyfunction!(add_agent, module)?)
}
