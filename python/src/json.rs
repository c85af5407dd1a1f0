//! JSON values, to and from Python objects.

use onceward::json::{self, Schema};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList};
use serde_json::Value;

use crate::error::{InvalidInput, misuse};

/// Python gets plain dicts and lists, and may give anything that Pydantic can write as JSON.
#[derive(Clone, Debug)]
pub(crate) struct Json(pub(crate) Value);

impl Json {
    pub(crate) fn into_schema(self) -> PyResult<Schema> {
        Schema::new(self.0).map_err(|fault| misuse(format!("the schema is not valid: {fault}")))
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_python(py, &self.0)
    }
}

pub(crate) fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => signed.into_bound_py_any(py),
            (_, Some(unsigned)) => unsigned.into_bound_py_any(py),
            _ => number.as_f64().into_bound_py_any(py),
        },
        Value::String(text) => text.into_bound_py_any(py),
        Value::Array(items) => {
            let list = PyList::empty(py);
            for item in items {
                list.append(to_python(py, item)?)?;
            }
            Ok(list.into_any())
        }
        Value::Object(fields) => {
            let dict = PyDict::new(py);
            for (name, field) in fields {
                dict.set_item(name, to_python(py, field)?)?;
            }
            Ok(dict.into_any())
        }
    }
}

impl FromPyObject<'_, '_> for Json {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        static TO_JSON: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if object.is_none() {
            return Ok(Self(Value::Null));
        }
        let py = object.py();
        let not_json = |fault: String| InvalidInput::new_err(format!("this is not JSON: {fault}"));
        let bytes: PyBackedBytes = TO_JSON
            .import(py, "pydantic_core", "to_json")?
            .call1((object,))
            .map_err(|error| not_json(error.value(py).to_string()))?
            .extract()?;
        let text = String::from_utf8_lossy(&bytes);
        match json::parse(&text) {
            Ok(value) => Ok(Self(value)),
            Err(fault) => Err(not_json(fault.to_string())),
        }
    }
}
