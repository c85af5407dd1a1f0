//! The database's time, as a process knows it.

use tokio::time::Instant;

use crate::trace::Timestamp;

/// A reading of the database's clock, carried forward by a monotonic timer.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    reading: Timestamp,
    arrived: Instant,
}

impl Clock {
    pub(crate) fn at(reading: Timestamp) -> Self {
        Self {
            reading,
            arrived: Instant::now(),
        }
    }

    pub(super) fn arrived(self) -> Instant {
        self.arrived
    }

    /// Never later than the database's own time, since the reading was taken before it arrived.
    pub(crate) fn now(self) -> Timestamp {
        self.reading + self.arrived.elapsed()
    }
}
