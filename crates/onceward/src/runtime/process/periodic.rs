//! A task that repeats while it has something to do, and is started again when there is more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Host;

/// Says whether the task runs.
#[derive(Clone, Default)]
pub(super) struct Periodic(Arc<AtomicBool>);

/// Marks the task as ended however it ends. Its tokio runtime may end while the catalog lives on in another.
pub(super) struct Running(Option<Periodic>);

impl Periodic {
    /// Starts the task unless it runs. Call it after making the work visible.
    pub(super) fn ensure<F>(&self, host: &dyn Host, task: impl FnOnce(Running) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if !self.0.load(SeqCst) && !self.0.swap(true, SeqCst) {
            host.spawn(Box::pin(task(Running(Some(self.clone())))));
        }
    }
}

impl Running {
    /// Whether the task must go on. Work that comes while it signs off is seen here, or starts a new task.
    pub(super) fn goes_on(&mut self, has_work: impl Fn() -> bool) -> bool {
        if has_work() {
            return true;
        }
        let Some(periodic) = self.0.take() else {
            return false;
        };
        periodic.0.store(false, SeqCst);
        if has_work() && !periodic.0.swap(true, SeqCst) {
            self.0 = Some(periodic);
        }
        self.0.is_some()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(periodic) = &self.0 {
            periodic.0.store(false, SeqCst);
        }
    }
}
