//! Agents that Onceward runs itself: models, graphs, threads and traces.

mod agent;
mod graph;
mod model;
mod prompt;
mod react;
mod testing;
mod thread;
mod trace;
mod updates;

use pyo3::prelude::{Bound, PyModule, PyResult};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    agent::register(module)?;
    graph::register(module)?;
    model::register(module)?;
    prompt::register(module)?;
    react::register(module)?;
    testing::register(module)?;
    thread::register(module)?;
    trace::register(module)?;
    updates::register(module)
}
