//! Calls from the runtime to a Python function.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use onceward::{Attempt, EffectError, StepError, Unstoppable};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use crate::json::Json;
use crate::queue;

/// A tuple of arguments for a Python function.
pub(crate) trait Arguments: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<A: for<'py> IntoPyObject<'py> + Send + 'static> Arguments for A {}

/// What a Python function's result is read as.
pub(crate) trait Returned: for<'py> FromPyObjectOwned<'py> + Send + 'static {}

impl<T: for<'py> FromPyObjectOwned<'py> + Send + 'static> Returned for T {}

/// A Python function, sync or async, as `Host.callback` wraps it.
#[derive(Clone)]
pub(crate) struct Callback(Arc<Py<PyAny>>);

impl FromPyObject<'_, '_> for Callback {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(object.to_owned().unbind())))
    }
}

impl Callback {
    /// Dropping the future cancels a coroutine, and a call that has not begun never does.
    pub(crate) async fn call<T: Returned>(&self, args: impl Arguments) -> Result<T, Raised> {
        self.run(args, None).await
    }

    /// As `call`, for a function that can send. It does not begin after the attempt's deadline, it
    /// is never cancelled, and the attempt lasts until it has ended.
    pub(crate) async fn perform<T: Returned>(
        &self,
        args: impl Arguments,
        attempt: &Attempt,
    ) -> Result<T, Raised> {
        self.run(args, Some(attempt.clone())).await
    }

    /// For the runtime's synchronous hooks. The caller must not hold the GIL.
    pub(crate) fn call_blocking<T: Returned>(&self, args: impl Arguments) -> Result<T, Raised> {
        if is_on_single_thread() {
            return self.run_blocking(args, None);
        }
        // Other tasks, such as the one that renews leases, move to another thread meanwhile.
        tokio::task::block_in_place(|| self.run_blocking(args, None))
    }

    async fn run<T: Returned>(
        &self,
        args: impl Arguments,
        attempt: Option<Attempt>,
    ) -> Result<T, Raised> {
        // The crash test's clock jumps ahead whenever its one thread is idle.
        if is_on_single_thread() {
            return self.run_blocking(args, attempt);
        }
        let (sender, reply) = oneshot::channel();
        let _caller = self.enqueue(args, attempt, |result| drop(sender.send(result)));
        reply.await.unwrap_or_else(|_| Err(Raised::lost()))
    }

    fn run_blocking<T: Returned>(
        &self,
        args: impl Arguments,
        attempt: Option<Attempt>,
    ) -> Result<T, Raised> {
        let (sender, reply) = mpsc::channel();
        let _caller = self.enqueue(args, attempt, move |result| drop(sender.send(result)));
        reply.recv().unwrap_or_else(|_| Err(Raised::lost()))
    }

    fn enqueue<T: Returned>(
        &self,
        args: impl Arguments,
        attempt: Option<Attempt>,
        send: impl FnOnce(Result<T, Raised>) + Send + 'static,
    ) -> Caller {
        let reply: Reply = Box::new(|result| send(result.and_then(read)));
        let interest = Arc::new(Mutex::new(Interest::Waiting(None)));
        let call = Call {
            args: Mutex::new(Some(Box::new(|py| args.into_py_any(py)))),
            reply: Mutex::new(Some(reply)),
            interest: interest.clone(),
            attempt,
            sending: Mutex::new(None),
        };
        queue::push(self.0.clone(), call);
        Caller(interest)
    }
}

fn is_on_single_thread() -> bool {
    Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread)
}

fn read<T: Returned>(result: &Bound<'_, PyAny>) -> Result<T, Raised> {
    result.extract::<T>().map_err(|error| {
        let error: PyErr = error.into();
        let py = result.py();
        let error = error.cause(py).unwrap_or(error);
        let fault = error.value(py);
        let message = format!("the function's result cannot be used: {fault}");
        Raised::new(Kind::Unreadable, message)
    })
}

type MakeArgs = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Reply = Box<dyn FnOnce(Result<&Bound<'_, PyAny>, Raised>) + Send>;

/// Whether the runtime still wants a call's result.
enum Interest {
    /// With the function that cancels its coroutine.
    Waiting(Option<Py<PyAny>>),
    Over,
}

/// The runtime's end of a call.
struct Caller(Arc<Mutex<Interest>>);

impl Drop for Caller {
    fn drop(&mut self) {
        let interest = std::mem::replace(&mut *self.0.lock(), Interest::Over);
        if let Interest::Waiting(Some(cancel)) = interest {
            queue::push(Box::new(cancel), ());
        }
    }
}

/// Python's end of a call.
#[pyclass(frozen, module = "onceward._native")]
struct Call {
    args: Mutex<Option<MakeArgs>>,
    reply: Mutex<Option<Reply>>,
    interest: Arc<Mutex<Interest>>,
    attempt: Option<Attempt>,
    sending: Mutex<Option<Unstoppable>>,
}

#[pymethods]
impl Call {
    fn args(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let make = self.args.lock().take();
        make.map_or_else(|| ().into_py_any(py), |make| make(py))
    }

    /// Whether the function may start now. A coroutine asks again when its turn comes.
    fn begin(&self) -> bool {
        if matches!(*self.interest.lock(), Interest::Over) {
            return false;
        }
        let Some(attempt) = &self.attempt else {
            return true;
        };
        let Some(sending) = attempt.begin_unstoppable() else {
            return false;
        };
        *self.sending.lock() = Some(sending);
        true
    }

    /// `cancel` is called if the runtime stops waiting. An effect is left to run: cancelling its
    /// coroutine would not stop a thread that it has started, and nobody would know when that ends.
    fn on_abandon(&self, cancel: Py<PyAny>) {
        if self.attempt.is_some() {
            return;
        }
        let mut interest = self.interest.lock();
        match &mut *interest {
            Interest::Waiting(slot) => *slot = Some(cancel),
            Interest::Over => queue::push(Box::new(cancel), ()),
        }
    }

    fn succeed(&self, result: &Bound<'_, PyAny>) {
        self.end(Ok(result));
    }

    #[pyo3(signature = (kind, message, handle=None, retry_after=None))]
    fn fail(
        &self,
        kind: &str,
        message: String,
        handle: Option<&Bound<'_, PyAny>>,
        retry_after: Option<f64>,
    ) {
        let kind = match kind {
            "refused" => Kind::Refused,
            "refused_key" => Kind::RefusedKey,
            "not_taken" => Kind::NotTaken,
            "duplicate" => Kind::Duplicate,
            "pending" => {
                // It is pending even if its handle cannot be stored.
                let handle = handle.and_then(|handle| handle.extract::<Json>().ok());
                Kind::Pending(handle.map_or(Value::Null, |handle| handle.0))
            }
            "permanent" => Kind::Permanent,
            _ => Kind::Other,
        };
        self.end(Err(Raised {
            kind,
            message,
            retry_after: retry_after.and_then(|wait| Duration::try_from_secs_f64(wait).ok()),
        }));
    }
}

impl Call {
    fn end(&self, result: Result<&Bound<'_, PyAny>, Raised>) {
        // Dropping a Python object can run Python, so no lock is held then.
        let interest = std::mem::replace(&mut *self.interest.lock(), Interest::Over);
        drop(interest);
        // The function has ended. Saying so first spares the runner a second wait.
        self.sending.lock().take();
        let reply = self.reply.lock().take();
        if let Some(reply) = reply {
            reply(result);
        }
    }
}

/// A Python function raised an exception, whose traceback is logged already.
#[derive(Clone, Debug)]
pub(crate) struct Raised {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    retry_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Refused,
    RefusedKey,
    NotTaken,
    Duplicate,
    Pending(Value),
    Permanent,
    /// It returned, but not what was expected.
    Unreadable,
    Other,
}

impl Raised {
    fn new(kind: Kind, message: String) -> Self {
        Self {
            kind,
            message,
            retry_after: None,
        }
    }

    fn lost() -> Self {
        Self::new(Kind::Other, "Python gave no reply".to_owned())
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Raised> for StepError {
    fn from(raised: Raised) -> Self {
        match raised.kind {
            Kind::Refused | Kind::RefusedKey => Self::refuse(raised.message),
            Kind::Permanent | Kind::Unreadable => Self::permanent(raised.message),
            Kind::NotTaken | Kind::Duplicate | Kind::Pending(_) | Kind::Other => {
                raised.message.into()
            }
        }
    }
}

impl From<Raised> for EffectError {
    fn from(raised: Raised) -> Self {
        let error = match raised.kind {
            Kind::Refused => Self::refused(raised.message),
            Kind::RefusedKey => Self::refused_key(raised.message),
            Kind::NotTaken => Self::not_taken(raised.message),
            Kind::Duplicate => Self::duplicate(raised.message),
            Kind::Pending(handle) => Self::pending(handle),
            Kind::Unreadable => Self::done_but_unreadable(raised.message),
            Kind::Permanent | Kind::Other => Self::unknown(raised.message),
        };
        match raised.retry_after {
            Some(wait) => error.retry_after(wait),
            None => error,
        }
    }
}
