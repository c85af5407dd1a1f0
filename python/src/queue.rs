//! The queue of work for Python's threads.
//!
//! Only one thread can run Python at a time, so one is woken at a time. It takes its job once it
//! has the GIL, and wakes the next if more are left.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// A thread that has had no job for this long ends, unless it is the last idle one.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// Makes a function and its one argument, on the thread that will call it.
type Job = Box<dyn FnOnce(Python<'_>) -> PyResult<(Py<PyAny>, Py<PyAny>)> + Send>;

struct Queue {
    jobs: VecDeque<Job>,
    /// The threads that are inside `next_job`.
    idle: usize,
    /// One of them has been woken, and waits for the GIL.
    is_waking: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    jobs: VecDeque::new(),
    idle: 0,
    is_waking: false,
});
static HAS_JOBS: Condvar = Condvar::new();

impl Queue {
    fn wake_one(&mut self) {
        if !self.jobs.is_empty() && !self.is_waking {
            self.is_waking = HAS_JOBS.notify_one();
        }
    }
}

/// Has a Python thread call `function(argument)`.
pub(crate) fn push<F, A>(function: F, argument: A)
where
    F: AsRef<Py<PyAny>> + Send + 'static,
    A: for<'py> IntoPyObject<'py> + Send + 'static,
{
    let job: Job =
        Box::new(move |py| Ok((function.as_ref().clone_ref(py), argument.into_py_any(py)?)));
    let mut queue = QUEUE.lock();
    queue.jobs.push_back(job);
    queue.wake_one();
}

#[derive(PartialEq)]
enum Wake {
    NeverSlept,
    Woken,
    TimedOut,
}

fn sleep() -> Wake {
    let mut queue = QUEUE.lock();
    if !queue.jobs.is_empty() {
        Wake::NeverSlept
    } else if HAS_JOBS.wait_for(&mut queue, IDLE_LIMIT).timed_out() {
        Wake::TimedOut
    } else {
        Wake::Woken
    }
}

/// A function, its argument, and how many other threads are idle.
type Taken = (Py<PyAny>, Py<PyAny>, usize);

/// Waits for a job. `None` tells the thread to end.
#[pyfunction]
fn next_job(py: Python<'_>) -> PyResult<Option<Taken>> {
    let mut queue = QUEUE.lock();
    queue.idle += 1;
    let mut wake = Wake::NeverSlept;
    loop {
        if let Some(job) = queue.jobs.pop_front() {
            queue.idle -= 1;
            queue.wake_one();
            let idle = queue.idle;
            drop(queue);
            let (function, argument) = job(py)?;
            return Ok(Some((function, argument, idle)));
        }
        if wake == Wake::TimedOut && queue.idle > 1 {
            queue.idle -= 1;
            return Ok(None);
        }
        drop(queue);
        wake = py.detach(sleep);
        queue = QUEUE.lock();
        if wake == Wake::Woken {
            queue.is_waking = false;
        }
    }
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(next_job, module)?)
}
