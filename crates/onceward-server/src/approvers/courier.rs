//! Hands a channel its notices from the outbox, one at a time.

use std::pin::pin;
use std::time::Duration;

use onceward::Notice;
use tokio::time::{Instant, timeout};

use crate::app::App;

const BATCH: u32 = 64;
const POLL: Duration = Duration::from_millis(250);
const POLL_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// No call to a service begins this long after the notices were taken.
const ROUND: Duration = Duration::from_secs(5);
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a round and its last call, so that only a dead process's notices go to another.
const LEASE: Duration = Duration::from_secs(20);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// What becomes of a notice.
pub(super) enum Next {
    Done,
    Again(Duration),
}

/// Why a message did not go out. Its notice comes again.
#[derive(Debug)]
pub(super) struct Undelivered {
    pub(super) cause: String,
    /// The wait that the service asks for, or that suits the cause.
    pub(super) wait: Option<Duration>,
}

impl From<String> for Undelivered {
    fn from(cause: String) -> Self {
        Self { cause, wait: None }
    }
}

impl From<onceward::Error> for Undelivered {
    fn from(error: onceward::Error) -> Self {
        error.to_string().into()
    }
}

pub(super) trait Channel {
    /// Its name in the store and in the log.
    const NAME: &'static str;

    /// Work that is left at `deadline` waits for the notice's next turn.
    async fn handle(&mut self, notice: &Notice, deadline: Instant) -> Result<Next, Undelivered>;

    /// Sends one digest, if one is due. If that fails, its notices come again.
    async fn send_digest(&mut self) -> Result<(), Undelivered>;
}

pub(super) async fn run<C: Channel>(app: &App, channel: Option<C>) {
    let Some(mut channel) = channel else {
        return;
    };
    while !app.drain.has_begun() {
        let mut round = pin!(round(app, &mut channel));
        tokio::select! {
            () = &mut round => {}
            () = app.drain.begun() => drop(timeout(DRAIN_TIMEOUT, round).await),
        }
    }
}

async fn round<C: Channel>(app: &App, channel: &mut C) {
    let mut has_failed = false;
    if let Err(Undelivered { cause, .. }) = channel.send_digest().await {
        tracing::warn!(channel = C::NAME, cause, "a digest was not sent");
    }
    let deadline = Instant::now() + ROUND;
    let notices = match app.catalog.take_notices(C::NAME, BATCH, LEASE).await {
        Ok(notices) => notices,
        Err(error) => {
            tracing::warn!(channel = C::NAME, %error, "notices cannot be read");
            has_failed = true;
            Vec::new()
        }
    };
    let is_dry = notices.len() < BATCH as usize;
    for notice in notices {
        let handled = if Instant::now() < deadline && !app.drain.has_begun() {
            channel.handle(&notice, deadline).await
        } else {
            Ok(Next::Again(Duration::ZERO))
        };
        let ended = match handled {
            Ok(Next::Done) => notice.done().await,
            Ok(Next::Again(wait)) => notice.retry_in(wait).await,
            Err(Undelivered { cause, wait }) => {
                has_failed = true;
                let thread = notice.thread();
                tracing::warn!(channel = C::NAME, %thread, cause, "a message was not sent");
                let wait = wait.unwrap_or_else(|| backoff(&notice));
                notice.retry_in(wait).await
            }
        };
        if let Err(error) = ended {
            tracing::warn!(%error, "a notice is left until its lease runs out");
        }
    }
    if has_failed {
        let _ = timeout(POLL_AFTER_FAILURE, app.drain.begun()).await;
    } else if is_dry {
        let _ = timeout(POLL, app.drain.begun()).await;
    }
}

pub(super) fn backoff(notice: &Notice) -> Duration {
    doubling(notice).min(MAX_BACKOFF)
}

/// One second after the first try, two after the second, and so on.
pub(super) fn doubling(notice: &Notice) -> Duration {
    Duration::from_secs(1 << notice.tries().saturating_sub(1).min(20))
}
