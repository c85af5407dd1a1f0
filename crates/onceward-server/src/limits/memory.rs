//! What each user's calls keep in memory while they wait: replies that the client has not read, and threads.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::problem::{Code, Problem};

const UNREAD_PER_USER: usize = 32 << 20;
/// Past this on the whole node, each user's share falls to [`UNREAD_WHEN_SHORT`].
const UNREAD_PER_NODE: usize = 256 << 20;
const UNREAD_WHEN_SHORT: usize = 1 << 20;
const THREADS_PER_USER: usize = 256 << 20;
/// Writing large replies takes the cores that other users' calls need.
const READ_BYTES_PER_SECOND: f64 = (32 << 20) as f64;
const BURST: Duration = Duration::from_secs(1);
/// A reply this small goes straight into the socket's buffer.
const SMALL_REPLY: u64 = 16 << 10;

tokio::task_local! {
    /// The account of the call that this task answers, once its user is known.
    static PAYER: RefCell<Option<Arc<Account>>>;
}

pub(crate) struct Account {
    unread: AtomicUsize,
    unread_on_node: Arc<AtomicUsize>,
    threads: AtomicUsize,
    was_read: Notify,
    /// When the large replies so far would have been written at the allowed rate.
    paid_until: Mutex<Instant>,
}

impl Account {
    pub(super) fn new(unread_on_node: Arc<AtomicUsize>) -> Self {
        Self {
            unread: AtomicUsize::new(0),
            unread_on_node,
            threads: AtomicUsize::new(0),
            was_read: Notify::new(),
            paid_until: Mutex::new(Instant::now()),
        }
    }

    /// Charges the reply to the current call to this account.
    pub(crate) fn pay_for_reply(self: &Arc<Self>) {
        let _ = PAYER.try_with(|payer| payer.replace(Some(self.clone())));
    }

    /// Counts a thread that a call holds while it waits, unless the user's calls hold too much already.
    pub(crate) fn hold(self: &Arc<Self>, bytes: u64) -> Option<Held> {
        let bytes = bytes as usize;
        let held = Held(self.clone(), bytes);
        (self.threads.fetch_add(bytes, SeqCst) < THREADS_PER_USER).then_some(held)
    }

    /// Waits while the user is ahead of their rate of large replies.
    pub(crate) async fn pace(&self) {
        loop {
            let paid_until = *self.paid_until.lock();
            if paid_until <= Instant::now() + BURST {
                return;
            }
            sleep_until(paid_until - BURST).await;
        }
    }

    fn count_read(&self, bytes: u64) {
        let time = Duration::from_secs_f64(bytes as f64 / READ_BYTES_PER_SECOND);
        let mut paid_until = self.paid_until.lock();
        *paid_until = (*paid_until).max(Instant::now()) + time;
    }

    fn has_room(&self) -> bool {
        let is_short = self.unread_on_node.load(SeqCst) > UNREAD_PER_NODE;
        self.unread.load(SeqCst)
            < if is_short {
                UNREAD_WHEN_SHORT
            } else {
                UNREAD_PER_USER
            }
    }

    async fn room(&self) {
        loop {
            let was_read = self.was_read.notified();
            if self.has_room() {
                return;
            }
            was_read.await;
        }
    }

    /// The same bytes, counted until the connection has written them or has closed.
    fn charge(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        self.unread.fetch_add(bytes.len(), SeqCst);
        self.unread_on_node.fetch_add(bytes.len(), SeqCst);
        Bytes::from_owner(Unread(self.clone(), bytes))
    }
}

pub(crate) struct Held(Arc<Account>, usize);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.threads.fetch_sub(self.1, SeqCst);
    }
}

struct Unread(Arc<Account>, Bytes);

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.0.unread.fetch_sub(self.1.len(), SeqCst);
        self.0.unread_on_node.fetch_sub(self.1.len(), SeqCst);
        self.0.was_read.notify_waiters();
    }
}

/// Runs a handler, and charges its reply to its user. While they have too much unread, their streams pause
/// and their large reads are refused. The reply to a write is always sent.
pub(crate) async fn charged(is_read: bool, handler: impl Future<Output = Response>) -> Response {
    let handling = async { (handler.await, PAYER.with(RefCell::take)) };
    let (response, payer) = PAYER.scope(RefCell::default(), handling).await;
    let size = response.body().size_hint().exact();
    let Some(account) = payer.filter(|_| size.is_none_or(|size| size > SMALL_REPLY)) else {
        return response;
    };
    let (parts, body) = response.into_parts();
    if size.is_none() {
        let frames = stream::unfold(
            (body.into_data_stream(), account),
            async |(mut frames, account)| {
                account.room().await;
                let frame = frames.next().await?.map(|bytes| account.charge(bytes));
                Some((frame, (frames, account)))
            },
        );
        return Response::from_parts(parts, Body::from_stream(frames));
    }
    if is_read {
        account.count_read(size.unwrap_or_default());
    }
    if is_read && !account.has_room() {
        let detail =
            "too much of your earlier replies is unread: read it, or close those connections";
        let problem = Problem::new(Code::RateLimited, detail).retry_after(Duration::from_secs(1));
        return problem.into_response();
    }
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(bytes) => Response::from_parts(parts, account.charge(bytes).into()),
        Err(_) => Problem::new(Code::Internal, "the server failed").into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::{Account, Arc, Duration, Instant};

    #[tokio::test(start_paused = true)]
    async fn reads_past_a_burst_wait_for_the_rate() {
        let (account, start) = (Account::new(Arc::default()), Instant::now());
        for (mebibytes, seconds) in [(32, 0), (64, 2)] {
            account.count_read(mebibytes << 20);
            account.pace().await;
            assert_eq!(start.elapsed(), Duration::from_secs(seconds));
        }
    }
}
