//! The library's crash test, with the agent and the service in Python.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};

use onceward::testing::{CrashReport, CrashTest, FakeService};
use onceward::{Context, Graph};
use pyo3::prelude::{Bound, Py, PyModule, PyModuleMethods, PyResult, pyfunction};
use pyo3::wrap_pyfunction;
use tokio::sync::oneshot;

use crate::callback::Callback;
use crate::catalog::PyCatalog;
use crate::json::Json;
use crate::operation::Operation;

/// Python keeps the current play's service. This lists its calls.
struct Service(Callback);

impl FakeService for Service {
    async fn calls(&self) -> Vec<String> {
        or_end(self.0.call_blocking(()))
    }
}

/// Ends the test. Python has kept the exception, and raises it again.
fn or_end<T, E>(result: Result<T, E>) -> T {
    result.unwrap_or_else(|_| resume_unwind(Box::new(())))
}

/// A line's kind (`send`, `answer` or `approve`) and its value.
type Line = (String, Json);

fn play(
    new_service: Callback,
    new_catalog: Callback,
    calls: Callback,
    script: Vec<Line>,
    caller: Weak<()>,
) -> Result<usize, CrashReport> {
    let service = move || {
        // After Ctrl-C nobody waits for the other plays.
        or_end(caller.upgrade().ok_or(()));
        or_end(new_service.call_blocking::<bool>(()));
        Service(calls.clone())
    };
    // Python's catalog brings the agent, and replaces the one that has this graph.
    let unused = |_: &Service| Graph::starting_at("end").node("end", async |_: Context| Ok(()));
    let mut test = CrashTest::new(service, unused).catalog(move |_, _| {
        let catalog: Py<PyCatalog> = or_end(new_catalog.call_blocking(()));
        or_end(PyCatalog::get(catalog.get())).clone()
    });
    for (kind, Json(value)) in script {
        test = match kind.as_str() {
            "send" => test.send(value),
            "answer" => test.answer(value),
            _ => test.approve(),
        };
    }
    // With one thread, each play reaches its crash points in the same order.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    or_end(runtime).block_on(test.run())
}

/// Gives the number of crashes, and the report and the duplicate calls if they did harm. It gives
/// nothing if Python ended the test.
#[pyfunction]
fn crash_test(
    new_service: Callback,
    new_catalog: Callback,
    calls: Callback,
    script: Vec<Line>,
) -> PyResult<Operation> {
    Operation::spawn(async move {
        let (sender, played) = oneshot::channel();
        let caller = Arc::new(());
        let watched = Arc::downgrade(&caller);
        std::thread::spawn(move || {
            let play = || play(new_service, new_catalog, calls, script, watched);
            drop(sender.send(catch_unwind(AssertUnwindSafe(play))));
        });
        let played = played.await;
        drop(caller);
        Ok(match played {
            Ok(Ok(Ok(crashes))) => Some((crashes, None, Vec::new())),
            Ok(Ok(Err(report))) => {
                Some((0, Some(report.to_string()), report.duplicates().to_vec()))
            }
            _ => None,
        })
    })
}

pub(super) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(crash_test, module)?)
}
