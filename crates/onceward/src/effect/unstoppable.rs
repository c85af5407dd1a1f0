//! Code of an attempt that no timer can stop, such as a blocking call.

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// While this lives, its attempt is not over. See [`Attempt::begin_unstoppable`](crate::Attempt::begin_unstoppable).
#[derive(Debug)]
#[must_use = "the attempt can end as soon as this is dropped"]
pub struct Unstoppable {
    _running: TaskTrackerToken,
}

/// All such code of one attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unstoppables(TaskTracker);

impl Unstoppables {
    pub(super) fn begin(&self) -> Option<Unstoppable> {
        // In this order, whoever closes either sees the token, or is seen to have closed.
        let token = self.0.token();
        (!self.0.is_closed()).then_some(Unstoppable { _running: token })
    }

    /// Lets no more of it begin.
    pub(crate) fn close(&self) {
        self.0.close();
    }

    pub(crate) fn are_running(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns once it is closed, and none is running.
    pub(crate) async fn ended(&self) {
        self.0.wait().await;
    }
}
