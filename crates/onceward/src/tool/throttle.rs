//! How hard a tool may press its service.

use std::time::Duration;

use super::Tool;

/// What a tool's author has declared. It holds for each process.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Throttle {
    pub(crate) concurrency: Option<u32>,
    /// The least time between two starts.
    pub(crate) gap: Duration,
}

impl Throttle {
    pub(crate) fn set_concurrency(&mut self, calls: u32) {
        self.concurrency = Some(calls.max(1));
    }

    pub(crate) fn set_rate(&mut self, calls: u32, period: Duration) {
        self.gap = period.min(Duration::from_hours(24)) / calls.max(1);
    }
}

impl Tool {
    /// The most calls, attempts and look-ups of this tool that one process has under way, over all threads.
    /// The others wait in line, and their timeouts have not begun.
    #[must_use]
    pub fn concurrency(mut self, calls: u32) -> Self {
        self.job.throttle.set_concurrency(calls);
        self
    }

    /// The most of them that one process starts in a period of up to a day. They are spread evenly over it. A
    /// resend and the look-up just before it count as one.
    #[must_use]
    pub fn rate(mut self, calls: u32, period: Duration) -> Self {
        self.job.throttle.set_rate(calls, period);
        self
    }
}
