//! A trace stays in Rust. Python asks it questions, and converts only the answers.

use onceward::Trace;
use onceward::trace::{Event, ModelOutput};
use pyo3::prelude::{Bound, PyModule, PyModuleMethods, PyResult, pyclass, pyfunction, pymethods};
use pyo3::wrap_pyfunction;
use serde_json::{Value, json};

use crate::context::PyContext;
use crate::json::Json;

#[pyclass(name = "Trace", module = "onceward._native", frozen)]
pub(super) struct PyTrace(pub(super) Trace);

#[pymethods]
impl PyTrace {
    fn len(&self) -> u64 {
        self.0.len()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn event(&self, seq: u64) -> Option<Json> {
        self.0.get(seq).map(event_json).map(Json)
    }

    fn turn(&self) -> u32 {
        self.0.turn()
    }

    fn text(&self) -> Option<&str> {
        self.0.text()
    }

    fn calls_tools(&self) -> bool {
        self.0.calls_tools()
    }

    fn call_failed(&self) -> bool {
        self.0.call_failed()
    }

    fn input(&self) -> Option<Json> {
        self.0.input().map(Json)
    }

    fn answer(&self, node: &str) -> Option<Json> {
        self.0.answer(node).map(Json)
    }

    fn effect(&self, node: &str) -> Option<Json> {
        self.0.effect(node).map(|result| Json(json!(result)))
    }

    fn data(&self, node: &str) -> Json {
        Json(Value::Array(self.0.data(node)))
    }

    fn events(&self, node: Option<&str>) -> Json {
        Json(self.of_turn(node).map(event_json).collect())
    }

    fn replies(&self, node: Option<&str>) -> Json {
        let replies = self.of_turn(node).filter_map(Event::get::<ModelOutput>);
        Json(replies.map(|reply| json!(reply)).collect())
    }
}

impl PyTrace {
    fn of_turn(&self, node: Option<&str>) -> impl Iterator<Item = &Event> {
        self.0
            .this_turn()
            .filter(move |event| node.is_none() || event.origin() == node)
    }
}

pub(super) fn event_json(event: &Event) -> Value {
    json!({
        "seq": event.seq,
        "time": event.time.unix_ms(),
        "kind": event.body.name(),
        "node": event.origin(),
        "actor": event.actor,
        "turn": event.turn,
        "step": event.step,
        "body": event.body,
    })
}

#[pyfunction]
fn context_trace(context: &PyContext) -> PyTrace {
    PyTrace(context.context.trace().clone())
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyTrace>()?;
    module.add_function(wrap_pyfunction!(context_trace, module)?)
}
