//! Prompt files.

use std::path::PathBuf;

use onceward::prompt::Prompt;
use pyo3::prelude::{Bound, PyModule, PyModuleMethods, PyResult, pyclass, pymethods};

use crate::error::misuse;
use crate::json::Json;

#[pyclass(name = "Prompt", module = "onceward._native", frozen)]
pub(super) struct PyPrompt(pub(super) Prompt);

#[pymethods]
impl PyPrompt {
    #[new]
    fn load(path: PathBuf, variables: Vec<String>) -> PyResult<Self> {
        let variables: Vec<_> = variables.iter().map(String::as_str).collect();
        Prompt::load(path, &variables).map(Self).map_err(misuse)
    }

    fn system(&self, model: &str, variables: Json) -> PyResult<String> {
        self.0.system(model, variables.0).map_err(misuse)
    }
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyPrompt>()
}
