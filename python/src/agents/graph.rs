//! Graphs and their steps.
//!
//! A router and its like are synchronous and run on the runner's task. They wait for Python through
//! `call_blocking`, which first hands the tokio thread's other tasks to another thread.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use onceward::graph::Step;
use onceward::trace::Body;
use onceward::{
    Context, EffectStep, Graph, ModelStep, Outputs, ParallelStep, RequestStep, SleepStep,
    StepError, ToolStep, Trace,
};
use pyo3::prelude::{
    Bound, Py, PyModule, PyModuleMethods, PyResult, pyclass, pyfunction, pymethods,
};
use pyo3::wrap_pyfunction;
use serde_json::Value;

use super::model::{PyMessages, PyModel};
use super::trace::PyTrace;
use crate::approval::PyApproval;
use crate::budget::PyBooks;
use crate::callback::{Callback, Returned};
use crate::context::{PyContext, PyQuestion};
use crate::effect::PyEffect;
use crate::error;
use crate::json::Json;
use crate::tool::{PyTool, Throttle};

/// It makes its step anew for each graph, since a `Step` cannot be cloned.
#[pyclass(name = "Step", module = "onceward._native", frozen)]
struct PyStep(Arc<dyn Fn() -> Step + Send + Sync>);

impl PyStep {
    fn of(step: impl Into<Step> + Clone + Send + Sync + 'static) -> Self {
        Self(Arc::new(move || step.clone().into()))
    }
}

#[pymethods]
impl PyStep {
    #[staticmethod]
    fn plain(function: Callback) -> Self {
        Self::of(move |cx: Context| {
            let function = function.clone();
            async move {
                let Json(outputs) = PyContext::run(&function, cx).await?;
                read_outputs(outputs)
            }
        })
    }

    #[staticmethod]
    fn model(model: &PyModel, messages: &PyMessages) -> Self {
        Self::of(ModelStep::new(model.0.clone(), messages.0.clone()))
    }

    #[staticmethod]
    fn tools(tools: Vec<Py<PyTool>>, concurrency: usize) -> Self {
        let tools = tools.iter().map(|tool| tool.get().0.clone());
        Self::of(ToolStep::new(tools).concurrency(concurrency))
    }

    /// Each agent comes with a function that gives the list of its branches' inputs.
    #[staticmethod]
    fn parallel(branches: Vec<(String, Callback)>) -> Self {
        let mut step = ParallelStep::new();
        for (agent, inputs) in branches {
            step = step.each(&agent, move |trace| match of_trace(&inputs, trace) {
                Json(Value::Array(inputs)) => inputs,
                Json(input) => vec![input],
            });
        }
        Self::of(step)
    }

    #[staticmethod]
    fn request(question: &PyQuestion, showing: Option<Callback>) -> Self {
        let mut step = RequestStep::asking::<Value>(question.0.clone());
        if let Some(showing) = showing {
            step = step.showing(move |trace| of_trace::<Json>(&showing, trace).0);
        }
        Self::of(step)
    }

    #[staticmethod]
    fn effect(
        effect: &PyEffect,
        books: &PyBooks,
        approval: Option<&PyApproval>,
        approved_at: Option<&str>,
        throttle: Throttle,
    ) -> Self {
        let mut step = EffectStep::new(effect.clone());
        step = books.budgets.iter().cloned().fold(step, EffectStep::budget);
        for (name, path) in &books.audit {
            step = step.audit(name, path);
        }
        if let Some(undo) = books.undo.clone() {
            step = step.undo(undo.tool.clone(), move |done| undo.args(done));
        }
        if let Some(approval) = approval {
            step = step.approval(approval.0.clone());
        }
        if let Some(node) = approved_at {
            step = step.approved_at(node);
        }
        if let Some(calls) = throttle.concurrency {
            step = step.concurrency(calls);
        }
        if let Some((calls, period)) = throttle.rate {
            step = step.rate(calls, period);
        }
        Self::of(step)
    }

    #[staticmethod]
    fn sleep(time: Duration) -> Self {
        Self::of(SleepStep::new(time))
    }

    #[staticmethod]
    fn computed_sleep(time: Callback) -> Self {
        Self::of(SleepStep::computed(move |trace| of_trace(&time, trace)))
    }
}

fn read_outputs(outputs: Value) -> Result<Outputs, StepError> {
    let bodies: Vec<Body> = serde_json::from_value(outputs).map_err(StepError::permanent)?;
    let mut outputs = Outputs::default();
    for body in bodies {
        outputs = match body {
            Body::ModelOutput(output) => outputs.and(output),
            Body::ToolOutput(output) => outputs.and(output),
            Body::Handoff(handoff) => outputs.and(handoff),
            _ => return Err(StepError::permanent("a step cannot record that event")),
        };
    }
    Ok(outputs)
}

/// Calls a function of the trace. The runner takes such a function's failure only as a panic, which it
/// records. Unwinding directly keeps Rust's panic message off the terminal.
fn of_trace<T: Returned>(function: &Callback, trace: &Trace) -> T {
    match function.call_blocking((PyTrace(trace.clone()),)) {
        Ok(value) => value,
        Err(raised) => resume_unwind(Box::new(StepError::from(raised))),
    }
}

/// The node that it leaves, its function, and the nodes that it may choose if they were declared.
type Router = (String, Callback, Option<Vec<String>>);

#[pyclass(name = "Graph", module = "onceward._native", frozen)]
pub(super) struct PyGraph(pub(super) Graph);

#[pymethods]
impl PyGraph {
    #[new]
    fn new(
        start: &str,
        nodes: Vec<(String, Py<PyStep>)>,
        edges: Vec<(String, String)>,
        routers: Vec<Router>,
        max_steps: u32,
        max_turn_tokens: Option<u64>,
    ) -> PyResult<Self> {
        let mut graph = Graph::starting_at(start)
            .max_steps(max_steps)
            .max_turn_tokens(max_turn_tokens.unwrap_or(u64::MAX));
        for (name, step) in nodes {
            graph = graph.node(&name, step.get().0());
        }
        for (from, to) in edges {
            graph = graph.edge(&from, &to);
        }
        for (from, function, targets) in routers {
            let router = move |trace: &Trace| of_trace::<Option<String>>(&function, trace);
            graph = match targets {
                Some(targets) => graph.branch(&from, targets.iter().map(String::as_str), router),
                None => graph.route(&from, router),
            };
        }
        graph.check().map_err(error::misuse)?;
        Ok(Self(graph))
    }
}

/// An effect node's arguments as a tool call's would be: edited, checked and in their one form.
#[pyfunction]
fn node_args(context: &PyContext, tool: &PyTool, args: Json) -> PyResult<Json> {
    let not_valid = |fault| error::misuse(format!("the node's arguments are not valid: {fault}"));
    let args = context.context.edited(args.0).map_err(error::misuse)?;
    let parameters = &tool.0.spec().parameters;
    parameters.check(&args).map_err(not_valid)?;
    parameters.normalize(&args).map(Json).map_err(not_valid)
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(node_args, module)?)?;
    module.add_class::<PyStep>()?;
    module.add_class::<PyGraph>()
}
