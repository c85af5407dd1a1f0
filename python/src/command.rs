//! The `onceward` command.

use std::ffi::OsString;

use onceward_cli::App;
use pyo3::prelude::*;

use crate::callback::Callback;
use crate::catalog::PyCatalog;
use crate::operation::runtime;

/// Runs the command, and gives its exit code. `app` is the store's URL, and a function that adds the
/// app's tools and agents to the command's catalog.
#[pyfunction]
fn run_command(
    py: Python<'_>,
    args: Vec<OsString>,
    app: Option<(String, Callback)>,
) -> PyResult<u8> {
    let runtime = runtime()?;
    Ok(py.detach(|| {
        let app = app.map(|(store, add)| {
            App::new(store, async move |catalog| {
                let full: Py<PyCatalog> = add.call((PyCatalog::new(catalog),)).await?;
                let full = full.get().get().or(Err("the process has forked"))?;
                Ok(full.clone())
            })
        });
        runtime.block_on(onceward_cli::run_app(args, app))
    }))
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
