//! Test cases and replays.

use std::path::PathBuf;
use std::sync::Arc;

use onceward::store::ThreadQuery;
use onceward::testing::{Case, CaseTest, Replay, Replays};
use onceward::trace::Timestamp;
use onceward::{Error, Store, ThreadId};
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::catalog::PyCatalog;
use crate::error::{InvalidInput, from_runtime};
use crate::json::Json;
use crate::operation::Operation;

/// Its fields, and as `text` how it displays.
fn with_text(report: impl Serialize + ToString) -> Value {
    let mut fields = json!(report);
    fields["text"] = report.to_string().into();
    fields
}

#[pyfunction]
fn run_cases(
    catalog: &PyCatalog,
    files: Vec<PathBuf>,
    repeat: Option<u32>,
    pass_rate: f64,
    crash: bool,
) -> PyResult<Operation> {
    let mut cases = Vec::new();
    for file in files {
        cases.extend(Case::load(file).map_err(|fault| InvalidInput::new_err(fault.to_string()))?);
    }
    let mut test = CaseTest::new(catalog.get()?).pass_rate(pass_rate);
    if let Some(runs) = repeat {
        test = test.repeat(runs);
    }
    if crash {
        test = test.crash();
    }
    Operation::spawn(async move {
        let mut reports = Vec::new();
        for case in &cases {
            reports.push(with_text(test.run(case).await));
        }
        Ok(Json(reports.into()))
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    /// The store to read, unless it is the catalog's own.
    url: Option<String>,
    threads: Option<Vec<String>>,
    since_ms: Option<i64>,
    until_ms: Option<i64>,
    agent: Option<String>,
    limit: Option<usize>,
    concurrency: usize,
    recorded_model: bool,
}

fn thread_id(text: &str) -> PyResult<ThreadId> {
    text.parse().or(Err(from_runtime(Error::UnknownThread)))
}

#[pyfunction]
fn open_replay(catalog: &PyCatalog, choices: Choices) -> PyResult<Operation> {
    let mut query = ThreadQuery::new();
    if let Some(since) = choices.since_ms {
        query = query.since(Timestamp::from_unix_ms(since));
    }
    if let Some(until) = choices.until_ms {
        query = query.until(Timestamp::from_unix_ms(until));
    }
    if let Some(agent) = choices.agent {
        query = query.agent(agent);
    }
    let mut replay = Replay::new(catalog.get()?)
        .matching(query)
        .limit(choices.limit.unwrap_or(usize::MAX))
        .concurrency(choices.concurrency);
    if let Some(threads) = choices.threads {
        let ids: PyResult<Vec<_>> = threads.iter().map(|text| thread_id(text)).collect();
        replay = replay.threads(ids?);
    }
    if choices.recorded_model {
        replay = replay.recorded_model();
    }
    let url = choices.url;
    Operation::spawn(async move {
        if let Some(url) = url {
            let store = Store::open_without_migrating(&url).await;
            replay = replay.store(store.map_err(|error| from_runtime(error.into()))?);
        }
        let replays = Arc::new(Mutex::new(replay.run()));
        Ok(PyReplay { replay, replays })
    })
}

#[pyclass(frozen, name = "Replay", module = "onceward._native")]
struct PyReplay {
    replay: Replay,
    replays: Arc<Mutex<Replays>>,
}

#[pymethods]
impl PyReplay {
    fn next(&self) -> PyResult<Operation> {
        let replays = self.replays.clone();
        Operation::spawn(async move {
            let replayed = replays.lock().await.next().await.map_err(from_runtime)?;
            Ok(replayed.map(with_text).map(Json))
        })
    }

    fn estimate(&self) -> PyResult<Operation> {
        let replay = self.replay.clone();
        Operation::spawn(async move {
            let estimate = replay.estimate().await.map_err(from_runtime)?;
            Ok(Json(json!(estimate)))
        })
    }

    fn to_case(&self, thread: &str) -> PyResult<Operation> {
        let (replay, id) = (self.replay.clone(), thread_id(thread)?);
        Operation::spawn(async move { replay.to_case(id).await.map_err(from_runtime) })
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyReplay>()?;
    module.add_function(wrap_pyfunction!(open_replay, module)?)?;
    module.add_function(wrap_pyfunction!(run_cases, module)?)
}
