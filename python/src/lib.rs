//! `onceward._native`: the Rust runtime as the Python package sees it.
//!
//! No thread of the runtime ever takes the GIL, so Python cannot delay a lease or a commit. The
//! runtime calls Python through a queue (`callback`), and Python calls it through tasks (`operation`).

#![allow(
    clippy::wildcard_imports,
    reason = "PyO3's methods are on a dozen traits, which its prelude brings"
)]

mod actions;
mod agents;
mod approval;
mod budget;
mod callback;
mod catalog;
mod command;
mod context;
mod effect;
mod error;
mod json;
mod logs;
mod operation;
mod queue;
mod tool;
mod trial;

use pyo3::prelude::*;

#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    actions::register(module)?;
    agents::register(module)?;
    approval::register(module)?;
    budget::register(module)?;
    catalog::register(module)?;
    command::register(module)?;
    context::register(module)?;
    effect::register(module)?;
    logs::register(module)?;
    operation::register(module)?;
    queue::register(module)?;
    tool::register(module)?;
    trial::register(module)?;
    Ok(())
}
