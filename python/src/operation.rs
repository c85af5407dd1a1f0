//! Calls from Python to the runtime, and the tokio runtime that they run on.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Condvar, Mutex};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::error::{OncewardError, misuse};
use crate::queue;

/// How long Ctrl-C may go unnoticed in a wait.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// Each router or gate that waits for Python takes one. With none left, leases would wait too.
const MAX_BLOCKED_THREADS: usize = 16_384;

/// The process that started the runtime, or 0.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

/// Whether this process is a fork of the one that has the runtime's threads.
pub(crate) fn is_forked() -> bool {
    let started_in = STARTED_IN.load(Ordering::Relaxed);
    started_in != 0 && started_in != std::process::id()
}

#[pyfunction]
pub(crate) fn refuse_fork() -> PyResult<()> {
    if is_forked() {
        return Err(misuse(
            "Onceward cannot be used after a fork: its threads and connections stayed with the \
             parent. Open the first catalog after forking, or start processes with \
             multiprocessing.get_context(\"spawn\")",
        ));
    }
    Ok(())
}

/// It starts at its first use, so a program may fork until then.
pub(crate) fn runtime() -> PyResult<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    refuse_fork()?;
    let started = RUNTIME.get_or_init(|| {
        STARTED_IN.store(std::process::id(), Ordering::Relaxed);
        Builder::new_multi_thread()
            .thread_name("onceward")
            .max_blocking_threads(MAX_BLOCKED_THREADS)
            .enable_all()
            .build()
    });
    started
        .as_ref()
        .map_err(|error| OncewardError::new_err(format!("the runtime cannot start: {error}")))
}

type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum Progress {
    /// With the function that tells an event loop of the end.
    Running(Option<Py<PyAny>>),
    Ended(Outcome),
    Taken,
}

struct Shared {
    progress: Mutex<Progress>,
    ended: Condvar,
}

impl Shared {
    fn end(&self, outcome: Outcome) {
        let before = std::mem::replace(&mut *self.progress.lock(), Progress::Ended(outcome));
        self.ended.notify_all();
        if let Progress::Running(Some(wake)) = before {
            queue::push(Box::new(wake), ());
        }
    }

    fn has_ended_within(&self, limit: Duration) -> bool {
        let mut progress = self.progress.lock();
        if matches!(*progress, Progress::Running(_)) {
            self.ended.wait_for(&mut progress, limit);
        }
        !matches!(*progress, Progress::Running(_))
    }
}

/// A task whose result Python waits for, by blocking or from an event loop.
#[pyclass(frozen, module = "onceward._native")]
pub(crate) struct Operation {
    shared: Arc<Shared>,
    task: AbortHandle,
}

impl Operation {
    pub(crate) fn spawn<T>(
        work: impl Future<Output = PyResult<T>> + Send + 'static,
    ) -> PyResult<Self>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let shared = Arc::new(Shared {
            progress: Mutex::new(Progress::Running(None)),
            ended: Condvar::new(),
        });
        let waiter = shared.clone();
        let task = runtime()?.spawn(async move {
            let result = match AssertUnwindSafe(work).catch_unwind().await {
                Ok(result) => result,
                Err(_) => Err(OncewardError::new_err("the runtime panicked: see stderr")),
            };
            waiter.end(Box::new(|py| result?.into_py_any(py)));
        });
        Ok(Self {
            shared,
            task: task.abort_handle(),
        })
    }
}

#[pymethods]
impl Operation {
    /// Waits without the GIL, and gives the result, once.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let is_running = matches!(*self.shared.progress.lock(), Progress::Running(_));
        while is_running && !py.detach(|| self.shared.has_ended_within(SIGNAL_CHECK)) {
            py.check_signals()?;
        }
        let progress = std::mem::replace(&mut *self.shared.progress.lock(), Progress::Taken);
        match progress {
            Progress::Ended(outcome) => outcome(py),
            _ => Err(misuse("an operation gives its result only once")),
        }
    }

    /// Has `wake` called at the end. It returns false, and never calls it, if that has come.
    fn on_end(&self, wake: Py<PyAny>) -> bool {
        match &mut *self.shared.progress.lock() {
            Progress::Running(slot) => {
                *slot = Some(wake);
                true
            }
            _ => false,
        }
    }

    /// Stops the waiting. A write that has begun goes on, and so does the run behind it.
    fn abort(&self) {
        self.task.abort();
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Operation>()?;
    module.add_function(wrap_pyfunction!(refuse_fork, module)?)
}
