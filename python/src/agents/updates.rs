//! The stream of a thread's events and passing news.

use std::sync::Arc;

use onceward::{Update, Updates};
use pyo3::prelude::{Bound, PyModule, PyModuleMethods, PyResult, pyclass, pymethods};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::trace::event_json;
use crate::error;
use crate::json::Json;
use crate::operation::Operation;

#[pyclass(name = "Updates", module = "onceward._native", frozen)]
pub(super) struct PyUpdates(Arc<Mutex<Updates>>);

impl PyUpdates {
    pub(super) fn new(updates: Updates) -> Self {
        Self(Arc::new(Mutex::new(updates)))
    }
}

#[pymethods]
impl PyUpdates {
    /// Gives the next update's kind and content.
    fn next(&self) -> PyResult<Operation> {
        let updates = self.0.clone();
        Operation::spawn(async move {
            let mut updates = updates.lock().await;
            loop {
                let update = updates.next().await.map_err(error::from_runtime)?;
                if let Some((kind, content)) = describe(update) {
                    return Ok((kind, Json(content)));
                }
            }
        })
    }
}

fn describe(update: Update) -> Option<(&'static str, Value)> {
    match update {
        Update::Event(event) => Some(("event", event_json(&event))),
        Update::Delta(text) => Some(("delta", json!(text))),
        Update::Reset => Some(("reset", Value::Null)),
        Update::Progress { message, .. } => Some(("progress", json!(message))),
        Update::Stopped(state) => Some(("stopped", json!(state.as_str()))),
        _ => None,
    }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyUpdates>()
}
