//! A shutdown, and the work that it waits for.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Default)]
pub(crate) struct Drain {
    begun: CancellationToken,
    work: TaskTracker,
}

impl Drain {
    /// Keeps a shutdown waiting until it is dropped. Every run is inside one.
    pub(crate) fn busy(&self) -> TaskTrackerToken {
        self.work.token()
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_idle(&self) -> bool {
        self.work.is_empty()
    }

    pub(super) fn begin(&self) {
        self.work.close();
        self.begun.cancel();
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.work.is_closed()
    }

    pub(crate) async fn begun(&self) {
        self.begun.cancelled().await;
    }

    pub(super) async fn ended(&self) {
        self.work.wait().await;
    }
}
