//! Retries of store calls.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::StoreError;

/// How long a caller's read or write is tried again before it gets the store's error.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Tries a store call again for a while, if its error may pass.
pub(crate) async fn patiently<T, F: Future<Output = Result<T, StoreError>>>(
    call: impl Fn() -> F,
) -> Result<T, StoreError> {
    let mut backoff = Backoff::new();
    loop {
        match call().await {
            Ok(value) => return Ok(value),
            Err(error) => backoff.after(error).await?,
        }
    }
}

pub(crate) struct Backoff {
    since: Instant,
    pause: Duration,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self {
            since: Instant::now(),
            pause: FIRST_PAUSE,
        }
    }

    /// Pauses before the next try, or gives the error back if there is to be none.
    pub(crate) async fn after(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !error.is_transient() || self.since.elapsed() > PATIENCE {
            return Err(error);
        }
        tracing::debug!(%error, "the store failed; trying again");
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}
