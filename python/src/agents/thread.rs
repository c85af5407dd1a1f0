//! One reading of a thread. Each write gives a newer reading.

use std::str::FromStr;

use onceward::store::ThreadQuery;
use onceward::trace::{EffectId, EffectRecord, RequestId, Timestamp};
use onceward::{
    AnswerError, ChildThread, Error, OnBusy, Run, State, Thread, ThreadId, TurnOptions,
};
use pyo3::prelude::{
    Bound, FromPyObject, PyAny, PyAnyMethods, PyModule, PyModuleMethods, PyResult, pyclass,
    pyfunction, pymethods,
};
use pyo3::wrap_pyfunction;
use serde_json::{Value, json};

use super::agent::on_busy_named;
use super::trace::PyTrace;
use super::updates::PyUpdates;
use crate::catalog::{PyCatalog, show_request};
use crate::error;
use crate::json::Json;
use crate::operation::Operation;

#[pyclass(name = "Thread", module = "onceward._native", frozen)]
struct PyThread {
    thread: Thread,
}

/// Choices for one turn.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    name: Option<String>,
    metadata: Option<Json>,
    model: Option<String>,
    max_steps: Option<u32>,
    max_output_tokens: Option<u32>,
    #[pyo3(from_py_with = chosen_on_busy)]
    on_busy: Option<OnBusy>,
}

fn chosen_on_busy(name: &Bound<'_, PyAny>) -> PyResult<Option<OnBusy>> {
    let name: Option<String> = name.extract()?;
    name.as_deref().map(on_busy_named).transpose()
}

impl From<Choices> for TurnOptions {
    fn from(choices: Choices) -> Self {
        let mut options = Self::new();
        if let Some(name) = choices.name {
            options = options.thread_name(name);
        }
        if let Some(Json(metadata)) = choices.metadata {
            options = options.metadata(metadata);
        }
        if let Some(model) = choices.model {
            options = options.model(model);
        }
        if let Some(steps) = choices.max_steps {
            options = options.max_steps(steps);
        }
        if let Some(tokens) = choices.max_output_tokens {
            options = options.max_output_tokens(tokens);
        }
        if let Some(on_busy) = choices.on_busy {
            options = options.on_busy(on_busy);
        }
        options
    }
}

enum Write {
    Send(Value, TurnOptions),
    Answer(RequestId, Value),
    Dismiss(RequestId),
    Resume,
    Cancel,
    ReportDone(EffectId, Value),
    ReportFailed(EffectId, String),
    Release(EffectId, String),
    Undo(EffectId, String),
    Acknowledge(EffectId, String),
}

impl Write {
    async fn apply(self, thread: &mut Thread) -> Result<State, Error> {
        match self {
            Self::Send(input, options) => thread.send_with(input, options).await,
            Self::Answer(request, answer) => thread.answer(request, answer).await,
            Self::Dismiss(request) => thread.dismiss(request).await,
            Self::Resume => thread.resume().await,
            Self::Cancel => thread.cancel().await,
            Self::ReportDone(effect, data) => thread.report_done(effect, data).await,
            Self::ReportFailed(effect, reason) => thread.report_failed(effect, &reason).await,
            Self::Release(effect, reason) => thread.release(effect, &reason).await,
            Self::Undo(effect, reason) => thread.undo(effect, &reason).await,
            Self::Acknowledge(effect, reason) => thread.acknowledge(effect, &reason).await,
        }
    }
}

impl PyThread {
    /// The catalog says who writes, and whether the write waits for the run.
    fn write(&self, catalog: &PyCatalog, write: Write) -> PyResult<Operation> {
        let catalog = catalog.get()?.clone();
        let known = self.thread.clone();
        reading(async move {
            let mut thread = catalog.adopt(known)?;
            write.apply(&mut thread).await?;
            Ok(thread)
        })
    }
}

#[pymethods]
impl PyThread {
    fn id(&self) -> String {
        self.thread.id().to_string()
    }

    fn agent(&self) -> &str {
        self.thread.agent()
    }

    fn agent_at(&self, seq: u64) -> Option<&str> {
        Some(self.thread.agent_at(self.thread.trace().get(seq)?))
    }

    fn agent_asking(&self, request: &str) -> PyResult<&str> {
        let unknown = || error::from_runtime(AnswerError::UnknownRequest.into());
        let request = self.thread.request(request_id(request)?);
        Ok(self.thread.agent_asking(&request.ok_or_else(unknown)?))
    }

    fn parent(&self) -> Option<Json> {
        let parent = self.thread.parent()?;
        Some(Json(json!({
            "thread_id": parent.thread.to_string(),
            "root_id": parent.root.to_string(),
            "background": parent.background,
        })))
    }

    fn children(&self) -> Json {
        Json(self.thread.children().iter().map(child_json).collect())
    }

    fn queue(&self) -> Json {
        Json(
            self.thread
                .queue()
                .map(|input| input.value.clone())
                .collect(),
        )
    }

    fn owner(&self) -> &str {
        &self.thread.opened().owner
    }

    fn name(&self) -> Option<&str> {
        self.thread.opened().name.as_deref()
    }

    fn metadata(&self) -> Json {
        Json(Value::Object(self.thread.metadata().clone()))
    }

    fn state(&self) -> &'static str {
        self.thread.state().as_str()
    }

    fn text(&self) -> Option<&str> {
        self.thread.text()
    }

    fn output(&self) -> Option<Json> {
        self.thread.output().map(Json)
    }

    fn usage(&self) -> Json {
        Json(json!(self.thread.usage()))
    }

    fn cost(&self) -> Option<f64> {
        self.thread.cost()
    }

    fn failure(&self) -> Option<&str> {
        Some(&self.thread.failure()?.message)
    }

    fn wake_at(&self) -> Option<i64> {
        self.thread.wake_at().map(Timestamp::unix_ms)
    }

    fn trace(&self) -> PyTrace {
        PyTrace(self.thread.trace().clone())
    }

    fn requests(&self) -> Json {
        Json(self.thread.requests().iter().map(show_request).collect())
    }

    fn effects(&self) -> Json {
        Json(self.thread.effects().iter().map(effect_json).collect())
    }

    /// It listens from now on, so no delta of a later write is missed.
    fn updates(&self, since: u64) -> PyResult<Operation> {
        let thread = self.thread.clone();
        Operation::spawn(async move { Ok(PyUpdates::new(thread.updates(since))) })
    }

    fn refresh(&self) -> PyResult<Operation> {
        let mut thread = self.thread.clone();
        reading(async move {
            thread.refresh().await?;
            Ok(thread)
        })
    }

    fn send(&self, catalog: &PyCatalog, input: Json, choices: Choices) -> PyResult<Operation> {
        self.write(catalog, Write::Send(input.0, choices.into()))
    }

    fn answer(&self, catalog: &PyCatalog, request: &str, answer: Json) -> PyResult<Operation> {
        self.write(catalog, Write::Answer(request_id(request)?, answer.0))
    }

    fn dismiss(&self, catalog: &PyCatalog, request: &str) -> PyResult<Operation> {
        self.write(catalog, Write::Dismiss(request_id(request)?))
    }

    fn resume(&self, catalog: &PyCatalog) -> PyResult<Operation> {
        self.write(catalog, Write::Resume)
    }

    fn cancel(&self, catalog: &PyCatalog) -> PyResult<Operation> {
        self.write(catalog, Write::Cancel)
    }

    fn report_done(&self, catalog: &PyCatalog, effect: &str, data: Json) -> PyResult<Operation> {
        self.write(catalog, Write::ReportDone(effect_id(effect)?, data.0))
    }

    fn report_failed(&self, catalog: &PyCatalog, effect: &str, why: String) -> PyResult<Operation> {
        self.write(catalog, Write::ReportFailed(effect_id(effect)?, why))
    }

    fn release(&self, catalog: &PyCatalog, effect: &str, why: String) -> PyResult<Operation> {
        self.write(catalog, Write::Release(effect_id(effect)?, why))
    }

    fn undo(&self, catalog: &PyCatalog, effect: &str, why: String) -> PyResult<Operation> {
        self.write(catalog, Write::Undo(effect_id(effect)?, why))
    }

    fn acknowledge(&self, catalog: &PyCatalog, effect: &str, why: String) -> PyResult<Operation> {
        self.write(catalog, Write::Acknowledge(effect_id(effect)?, why))
    }
}

fn reading(
    read: impl Future<Output = Result<Thread, Error>> + Send + 'static,
) -> PyResult<Operation> {
    Operation::spawn(async move {
        let thread = read.await.map_err(error::from_runtime)?;
        Ok(PyThread { thread })
    })
}

/// Text that is no id names nothing.
fn id<T: FromStr>(text: &str, unknown: impl Into<Error>) -> PyResult<T> {
    text.parse()
        .map_err(|_| error::from_runtime(unknown.into()))
}

fn request_id(text: &str) -> PyResult<RequestId> {
    id(text, AnswerError::UnknownRequest)
}

fn effect_id(text: &str) -> PyResult<EffectId> {
    id(text, Error::UnknownEffect)
}

fn child_json(child: &ChildThread) -> Value {
    json!({
        "id": child.id.to_string(),
        "name": child.name,
        "background": child.background,
        "in_doubt": child.in_doubt,
        "state": child.state.as_str(),
    })
}

fn effect_json(effect: &EffectRecord) -> Value {
    let intent = effect.intent();
    let result = effect.result();
    json!({
        "id": effect.id().to_string(),
        "kind": intent.action.kind,
        "key": intent.action.key,
        "args": intent.action.args,
        "idempotency_key": intent.idempotency_key(),
        "approvers": intent.approvers,
        "state": effect.state().as_str(),
        "attempts": effect.attempts().len(),
        "data": result.map(|result| &result.data),
        "reason": result.map(|result| &result.reason),
        "has_alarm": effect.has_open_alarm(),
    })
}

/// The catalog for one write, which may have an idempotency key, and may not wait for the run.
#[pyfunction]
fn for_write(catalog: &PyCatalog, wait: bool, key: Option<&str>) -> PyResult<PyCatalog> {
    let run = if wait { Run::Wait } else { Run::Background };
    let mut catalog = catalog.get()?.running(run);
    if let Some(key) = key {
        catalog = catalog.idempotent(key);
    }
    Ok(PyCatalog::new(catalog))
}

#[pyfunction]
fn start_thread(
    catalog: &PyCatalog,
    agent: String,
    input: Json,
    choices: Choices,
) -> PyResult<Operation> {
    let catalog = catalog.get()?.clone();
    reading(async move { catalog.start_with(&agent, input.0, choices.into()).await })
}

#[pyfunction]
fn open_thread(catalog: &PyCatalog, agent: String) -> PyResult<Operation> {
    let catalog = catalog.get()?.clone();
    reading(async move { catalog.open_thread(&agent).await })
}

#[pyfunction]
fn read_thread(catalog: &PyCatalog, thread: &str) -> PyResult<Operation> {
    let catalog = catalog.get()?.clone();
    let id: ThreadId = id(thread, Error::UnknownThread)?;
    reading(async move { catalog.thread(id).await })
}

#[pyfunction]
fn list_threads(
    catalog: &PyCatalog,
    agent: Option<String>,
    owner: Option<String>,
    state: Option<&str>,
    top_level: Option<bool>,
    limit: u32,
) -> PyResult<Operation> {
    let catalog = catalog.get()?.clone();
    let mut query = ThreadQuery::new().limit(limit);
    if let Some(agent) = agent {
        query = query.agent(agent);
    }
    if let Some(owner) = owner {
        query = query.owner(owner);
    }
    if let Some(top_level) = top_level {
        query = query.top_level(top_level);
    }
    if let Some(state) = state {
        let unknown = |fault| error::misuse(format!("`state` cannot be {state:.100?}: {fault}"));
        query = query.state(state.parse::<State>().map_err(unknown)?);
    }
    Operation::spawn(async move {
        let page = catalog.threads(query).await.map_err(error::from_runtime)?;
        let mut threads = Vec::new();
        for row in page.items {
            match catalog.thread(row.id).await {
                Ok(thread) => threads.push(PyThread { thread }),
                // It was deleted after it was listed.
                Err(Error::UnknownThread) => {}
                Err(fault) => return Err(error::from_runtime(fault)),
            }
        }
        Ok(threads)
    })
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyThread>()?;
    module.add_function(wrap_pyfunction!(for_write, module)?)?;
    module.add_function(wrap_pyfunction!(start_thread, module)?)?;
    module.add_function(wrap_pyfunction!(open_thread, module)?)?;
    module.add_function(wrap_pyfunction!(read_thread, module)?)?;
    module.add_function(wrap_pyfunction!(list_threads, module)?)
}
