//! The vendors' models, models written in Python, and what a model reads.

use std::time::Duration;

use onceward::model::{
    Api, CallResult, Deltas, Message, ModelError, ModelRequest, Provider, ToolSpec,
};
use onceward::trace::ModelOutput;
use onceward::{Messages, Model};
use pyo3::prelude::{
    Bound, FromPyObject, Py, PyModule, PyModuleMethods, PyResult, pyclass, pyfunction, pymethods,
};
use pyo3::wrap_pyfunction;
use serde_json::{Value, json};

use super::prompt::PyPrompt;
use crate::callback::{Callback, Kind};
use crate::context::PyTurn;
use crate::error;
use crate::json::Json;
use crate::tool::PyTool;

#[pyclass(name = "Model", module = "onceward._native", frozen)]
pub(super) struct PyModel(pub(super) Model);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct VendorSettings {
    api: String,
    name: String,
    base_url: Option<String>,
    api_key: Option<String>,
    max_output_tokens: Option<u32>,
    stream: bool,
    timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    retries: Option<u32>,
    options: Vec<(String, Json)>,
}

impl VendorSettings {
    fn build(self) -> Result<Model, ModelError> {
        let mut builder = match self.api.parse::<onceward::model::Host>() {
            Ok(host) => Model::builder(host.api(&self.name), self.name).host(host),
            Err(_) => {
                let api: Api = self.api.parse().map_err(ModelError::permanent)?;
                Model::builder(api, self.name)
            }
        };
        builder = builder.stream(self.stream);
        if let Some(url) = self.base_url {
            builder = builder.base_url(url);
        }
        if let Some(key) = self.api_key {
            builder = builder.api_key(key);
        }
        if let Some(tokens) = self.max_output_tokens {
            builder = builder.max_output_tokens(tokens);
        }
        if let Some(time) = self.timeout {
            builder = builder.timeout(time);
        }
        if let Some(time) = self.idle_timeout {
            builder = builder.idle_timeout(time);
        }
        if let Some(retries) = self.retries {
            builder = builder.retries(retries);
        }
        for (name, Json(value)) in self.options {
            builder = builder.option(name, value);
        }
        // Last, so that the environment's key is not sent to a host that the code chose.
        builder.env().build()
    }
}

#[pymethods]
impl PyModel {
    #[staticmethod]
    fn vendor(settings: VendorSettings) -> PyResult<Self> {
        settings.build().map(Self).map_err(error::misuse)
    }

    #[staticmethod]
    fn function(name: &str, function: Callback) -> Self {
        Self(Model::new(name, Function(function)))
    }

    fn alias(&self, alias: &str) -> Self {
        Self(self.0.clone().alias(alias))
    }

    fn fallback(&self, other: &Self) -> Self {
        Self(self.0.clone().fallback(other.0.clone()))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }
}

struct Function(Callback);

impl Provider for Function {
    async fn generate(
        &self,
        request: &ModelRequest,
        deltas: &Deltas,
    ) -> Result<ModelOutput, ModelError> {
        let request = PyModelRequest {
            request: request.clone(),
            deltas: deltas.clone(),
        };
        match self.0.call((request,)).await {
            Ok(Json(output)) => serde_json::from_value(output).map_err(ModelError::permanent),
            Err(raised) => match raised.kind {
                Kind::Permanent | Kind::Unreadable => Err(ModelError::permanent(raised)),
                _ => Err(ModelError::transient(raised)),
            },
        }
    }
}

/// Python converts only the parts that its model reads.
#[pyclass(name = "ModelRequest", module = "onceward._native", frozen)]
struct PyModelRequest {
    request: ModelRequest,
    deltas: Deltas,
}

#[pymethods]
impl PyModelRequest {
    fn system(&self) -> &str {
        &self.request.system
    }

    fn messages(&self) -> Json {
        Json(self.request.messages.iter().map(message_json).collect())
    }

    fn tools(&self) -> Json {
        let tools = self.request.tools.iter();
        Json(tools.map(|tool| tool_json(tool)).collect())
    }

    fn output_schema(&self) -> Option<Json> {
        let schema = self.request.output_schema.as_ref()?;
        Some(Json(schema.as_value().clone()))
    }

    fn max_output_tokens(&self) -> Option<u32> {
        self.request.max_output_tokens
    }

    fn last_user_text(&self) -> &str {
        self.request.last_user_text()
    }

    fn last_results(&self) -> Json {
        Json(
            self.request
                .last_results()
                .iter()
                .map(result_json)
                .collect(),
        )
    }

    fn stream(&self, text: &str) {
        self.deltas.text(text);
    }
}

fn message_json(message: &Message) -> Value {
    match message {
        Message::User(user) => {
            let images: Vec<_> = user.images.iter().map(|image| image.to_url()).collect();
            json!({"role": "user", "text": user.text, "images": images})
        }
        Message::Assistant(assistant) => {
            let output = assistant.output();
            let results: Vec<_> = assistant
                .calls()
                .map(|(_, result)| result_json(result))
                .collect();
            json!({"role": "assistant", "text": output.text, "calls": output.calls, "results": results})
        }
        Message::Note(note) => json!({"role": "note", "text": note}),
        _ => json!({"role": "note", "text": ""}),
    }
}

fn result_json(result: &CallResult) -> Value {
    json!({"tool": result.tool, "text": result.text, "is_error": result.is_error})
}

fn tool_json(tool: &ToolSpec) -> Value {
    json!({
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters.as_value(),
    })
}

#[pyclass(name = "Messages", module = "onceward._native", frozen)]
pub(super) struct PyMessages(pub(super) Messages);

#[pymethods]
impl PyMessages {
    #[new]
    fn new(
        system: String,
        tools: Vec<Py<PyTool>>,
        output: Option<Json>,
        max_history_tokens: Option<u64>,
        max_output_tokens: Option<u32>,
    ) -> PyResult<Self> {
        let mut messages = Messages::new().system(system);
        for tool in tools {
            messages = messages.tool(&tool.get().0);
        }
        if let Some(output) = output {
            messages = messages.output_schema(output.into_schema()?);
        }
        if let Some(tokens) = max_history_tokens {
            messages = messages.max_history_tokens(tokens);
        }
        if let Some(tokens) = max_output_tokens {
            messages = messages.max_output_tokens(tokens);
        }
        Ok(Self(messages))
    }

    fn prompt(&self, prompt: &PyPrompt, model: &PyModel, variables: Json) -> PyResult<Self> {
        let messages = self.0.clone().prompt(&prompt.0, &model.0, variables.0);
        messages.map(Self).map_err(error::misuse)
    }
}

#[pyfunction]
fn turn_model(turn: &PyTurn) -> Option<PyModel> {
    turn.0.model().ok().cloned().map(PyModel)
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyModel>()?;
    module.add_class::<PyModelRequest>()?;
    module.add_class::<PyMessages>()?;
    module.add_function(wrap_pyfunction!(turn_model, module)?)
}
