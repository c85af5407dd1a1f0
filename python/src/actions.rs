//! Actions: single tool calls, with no model.

use std::time::Duration;

use onceward::action::{Action, Actions, Submission};
use onceward::trace::StepRecord;
use onceward::{Catalog, Error};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::catalog::{PyCatalog, json_operation, show_request};
use crate::error::misuse;
use crate::json::Json;
use crate::operation::Operation;
use crate::tool::{FollowUp, PyTool};

#[pyfunction]
fn with_actions(
    catalog: &PyCatalog,
    tools: Vec<Py<PyTool>>,
    follow_ups: Vec<FollowUp>,
    repeat_window: Option<Duration>,
) -> PyResult<PyCatalog> {
    let catalog = catalog.get()?.clone();
    if catalog.tools().next().is_some() {
        return Err(misuse(
            "both the config file's [actions] and the catalog list tools: keep one of them",
        ));
    }
    let mut actions = Actions::new();
    for tool in tools {
        actions = actions.tool(tool.get().0.clone());
    }
    for next in follow_ups {
        let after = next.after.clone();
        actions = actions.follow_up(&after, next.tool.clone(), move |done| next.args(done));
    }
    if let Some(window) = repeat_window {
        actions = actions.repeat_window(window);
    }
    catalog.actions(actions).map(PyCatalog::new).map_err(misuse)
}

/// The fields of a submission, as a dict.
struct ToolCall(Submission);

impl FromPyObject<'_, '_> for ToolCall {
    type Error = PyErr;

    // By hand, since a derived one would hide `InvalidInput` behind a `TypeError`.
    fn extract(call: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let tool: String = call.get_item("tool")?.extract()?;
        let Json(args) = call.get_item("args")?.extract()?;
        let mut submission = Submission::new(&tool, args);
        if let Some(scope) = call.get_item("scope")?.extract::<Option<String>>()? {
            submission = submission.scope(scope);
        }
        if let Some(Json(metadata)) = call.get_item("metadata")?.extract::<Option<Json>>()? {
            submission = submission.metadata(metadata);
        }
        if let Some(note) = call.get_item("note")?.extract::<Option<String>>()? {
            submission = submission.note(note);
        }
        Ok(Self(submission))
    }
}

#[pyfunction]
fn submit(catalog: &PyCatalog, call: ToolCall, wait: Duration) -> PyResult<Operation> {
    let catalog = catalog.in_background()?;
    json_operation(async move {
        let action = catalog.submit(call.0).await?;
        once_stopped(action, wait).await
    })
}

#[pyfunction]
fn propose(catalog: &PyCatalog, call: ToolCall, wait: Duration) -> PyResult<Operation> {
    let catalog = catalog.in_background()?;
    json_operation(async move {
        match catalog.propose(call.0).await? {
            Some(action) => once_stopped(action, wait).await,
            None => Ok(Value::Null),
        }
    })
}

/// Reads an action, once it is over or `wait` has passed.
#[pyfunction]
fn action(catalog: &PyCatalog, id: String, wait: Duration) -> PyResult<Operation> {
    let catalog = catalog.in_background()?;
    json_operation(async move {
        let mut action = read(&catalog, &id).await?;
        if !wait.is_zero() {
            action.wait(wait).await?;
        }
        Ok(show(&action))
    })
}

#[pyfunction]
fn cancel_action(catalog: &PyCatalog, id: String, wait: Duration) -> PyResult<Operation> {
    let catalog = catalog.in_background()?;
    json_operation(async move {
        let mut action = read(&catalog, &id).await?;
        action.cancel().await?;
        once_stopped(action, wait).await
    })
}

#[pyfunction]
fn retry_action(catalog: &PyCatalog, id: String, wait: Duration) -> PyResult<Operation> {
    let catalog = catalog.in_background()?;
    json_operation(async move {
        let mut action = read(&catalog, &id).await?;
        action.retry().await?;
        once_stopped(action, wait).await
    })
}

async fn read(catalog: &Catalog, id: &str) -> Result<Action, Error> {
    let id = id.parse().or(Err(Error::UnknownAction))?;
    catalog.action(id).await
}

async fn once_stopped(mut action: Action, wait: Duration) -> Result<Value, Error> {
    action.wait_while_running(wait).await?;
    Ok(show(&action))
}

/// The fields of Python's `Action`, as the HTTP API names them.
fn show(action: &Action) -> Value {
    let requests: Vec<Value> = action.requests().iter().map(show_request).collect();
    let step = |step: &StepRecord| {
        let effect_id = step.effect.map(|id| id.to_string());
        json!({"tool": step.tool, "state": step.state.as_str(), "effect_id": effect_id})
    };
    json!({
        "id": action.id().to_string(),
        "thread_id": action.thread().id().to_string(),
        "tool": action.tool(),
        "args": action.args(),
        "scope": action.scope(),
        "metadata": action.metadata(),
        "note": action.note(),
        "state": action.state().as_str(),
        "over": action.is_over(),
        "can_retry": action.can_retry(),
        "edits": action.edits(),
        "repeat": action.is_repeat(),
        "ignored_metadata": action.ignored_metadata(),
        "text": action.text(),
        "data": action.data(),
        "reason": action.reason(),
        "steps": Value::from_iter(action.steps().iter().map(step)),
        "requests": requests,
    })
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(action, module)?)?;
    module.add_function(wrap_pyfunction!(cancel_action, module)?)?;
    module.add_function(wrap_pyfunction!(propose, module)?)?;
    module.add_function(wrap_pyfunction!(retry_action, module)?)?;
    module.add_function(wrap_pyfunction!(submit, module)?)?;
    module.add_function(wrap_pyfunction!(with_actions, module)?)
}
