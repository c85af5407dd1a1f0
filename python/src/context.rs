//! What a Python function is given: its turn, and its context or attempt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use onceward::trace::Action;
use onceward::{Attempt, Context, Question, StepError, Turn};
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::callback::{Callback, Returned};
use crate::error::{InvalidInput, misuse};
use crate::json::Json;

/// What the catalog's `resources` function returned.
pub(crate) struct Resources(pub(crate) Py<PyAny>);

#[pyclass(frozen, name = "Turn", module = "onceward._native")]
pub(crate) struct PyTurn(pub(crate) Turn);

#[pymethods]
impl PyTurn {
    #[getter]
    fn thread_id(&self) -> String {
        self.0.thread_id().to_string()
    }

    #[getter]
    fn root_id(&self) -> String {
        self.0.root_id().to_string()
    }

    #[getter]
    fn started_at(&self) -> i64 {
        self.0.started_at().unix_ms()
    }

    #[getter]
    fn number(&self) -> u32 {
        self.0.number()
    }

    #[getter]
    fn owner(&self) -> &str {
        self.0.owner()
    }

    #[getter]
    fn tenant(&self) -> &str {
        self.0.tenant()
    }

    #[getter]
    fn is_trial(&self) -> bool {
        self.0.is_trial()
    }

    #[getter]
    fn metadata(&self) -> Json {
        Json(Value::Object(self.0.metadata().clone()))
    }

    #[getter]
    fn resources(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.0.resources::<Resources>() {
            Ok(resources) => Ok(resources.0.clone_ref(py)),
            Err(_) => Err(misuse(
                "this turn has no resources: write Catalog(…, resources=function)",
            )),
        }
    }
}

#[pyclass(frozen, name = "Question", module = "onceward._native")]
pub(crate) struct PyQuestion(pub(crate) Question);

#[pyfunction]
#[pyo3(signature = (message, *, value=None, expects=None, reason=None, role=None, quorum=1, expires=None))]
fn question(
    message: String,
    value: Option<Json>,
    expects: Option<Json>,
    reason: Option<String>,
    role: Option<String>,
    quorum: u32,
    expires: Option<Duration>,
) -> PyResult<PyQuestion> {
    let mut question = Question::new(message).quorum(quorum);
    if let Some(Json(value)) = value {
        question = question.value(value);
    }
    if let Some(schema) = expects {
        question = question.expects(schema.into_schema()?);
    }
    if let Some(reason) = reason {
        question = question.reason(reason);
    }
    if let Some(role) = role {
        question = question.by(role);
    }
    if let Some(after) = expires {
        question = question.expires(after);
    }
    Ok(PyQuestion(question))
}

#[pyclass(frozen, name = "Context", module = "onceward._native")]
pub(crate) struct PyContext {
    pub(crate) context: Context,
    has_asked: Arc<AtomicBool>,
    /// Why a stand-in gave no fact. It ends the function, whatever that makes of the exception.
    no_fact: Arc<Mutex<Option<StepError>>>,
}

impl PyContext {
    fn new(context: Context) -> Self {
        Self {
            context,
            has_asked: Arc::default(),
            no_fact: Arc::default(),
        }
    }

    /// Calls a function that may `interrupt`, with the context as its argument.
    pub(crate) async fn run<T: Returned>(
        function: &Callback,
        context: Context,
    ) -> Result<T, StepError> {
        let context = Self::new(context);
        let has_asked = context.has_asked.clone();
        let no_fact = context.no_fact.clone();
        let result = function.call((context,)).await;
        if let Some(error) = no_fact.lock().take() {
            return Err(error);
        }
        if has_asked.load(Ordering::SeqCst) {
            // The runner drops this future, so no `except` can swallow the pause.
            std::future::pending::<()>().await;
        }
        Ok(result?)
    }
}

#[pymethods]
impl PyContext {
    #[staticmethod]
    fn for_test() -> Self {
        Self::new(Context::for_test())
    }

    #[getter]
    fn turn(&self) -> PyTurn {
        PyTurn(self.context.turn().clone())
    }

    fn args(&self) -> PyResult<Json> {
        self.context.args().map(Json).map_err(invalid)
    }

    fn edited(&self, args: Json) -> PyResult<Json> {
        self.context.edited(args.0).map(Json).map_err(invalid)
    }

    /// Only in a test case or a replay.
    fn given_fact(&self, name: &str, reads: Vec<String>) -> PyResult<Json> {
        let reads: Vec<&str> = reads.iter().map(String::as_str).collect();
        let giving = self.context.fact(name, &reads, std::future::pending());
        let given = giving.now_or_never();
        let given = given.ok_or_else(|| misuse("this is no test and no replay"))?;
        given.map(Json).map_err(|error| {
            *self.no_fact.lock() = Some(error.clone());
            invalid(error)
        })
    }

    fn progress(&self, message: &str) {
        self.context.progress(message);
    }

    /// `None` means that the person has been asked. Otherwise the list holds the answer, or is empty
    /// if the request expired or was dismissed.
    fn interrupt(&self, question: &PyQuestion) -> PyResult<Option<Vec<Json>>> {
        let asking = self.context.interrupt::<Value>(question.0.clone());
        // An answer is in the trace already, so the future is ready at once or never.
        let Some(answer) = asking.now_or_never() else {
            self.has_asked.store(true, Ordering::SeqCst);
            return Ok(None);
        };
        let answer = answer.map_err(misuse)?;
        Ok(Some(answer.map(Json).into_iter().collect()))
    }
}

fn invalid(error: StepError) -> PyErr {
    InvalidInput::new_err(error.to_string())
}

#[pyclass(frozen, name = "Attempt", module = "onceward._native")]
pub(crate) struct PyAttempt(pub(crate) Attempt);

#[pymethods]
impl PyAttempt {
    #[staticmethod]
    fn for_test(key: &str) -> Self {
        Self(Attempt::for_test(key))
    }

    #[getter]
    fn number(&self) -> u32 {
        self.0.number()
    }

    #[getter]
    fn idempotency_key(&self) -> &str {
        self.0.idempotency_key()
    }

    #[getter]
    fn key(&self) -> &str {
        self.0.key()
    }

    #[getter]
    fn time_left(&self) -> f64 {
        let left = self.0.deadline().saturating_duration_since(Instant::now());
        left.as_secs_f64()
    }

    #[getter]
    fn intent(&self) -> Json {
        Json(intent_of(self.0.action()))
    }

    #[getter]
    fn pending(&self) -> Json {
        Json(self.0.pending().clone())
    }

    #[getter]
    fn turn(&self) -> PyTurn {
        PyTurn(self.0.turn().clone())
    }
}

/// The fields of Python's `Intent`.
pub(crate) fn intent_of(action: &Action) -> Value {
    json!({
        "args": action.args,
        "key": action.key,
        "facts": action.facts,
        "payload": action.payload,
    })
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyAttempt>()?;
    module.add_class::<PyContext>()?;
    module.add_class::<PyQuestion>()?;
    module.add_class::<PyTurn>()?;
    module.add_function(wrap_pyfunction!(question, module)?)
}
