//! Reads of threads that wait at the same time share a snapshot. As with appends, nothing waits for
//! company: a batch is whatever came in during the one before it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::store::backend::Result;
use crate::store::{Snapshot, StoreError};
use crate::trace::ThreadId;

const MAX_READS: usize = 64;

/// A thread's row, and its events from `seq` up to `end`.
#[derive(Clone, Copy)]
pub(in crate::store) struct Wanted {
    pub(in crate::store) thread: ThreadId,
    pub(in crate::store) seq: i64,
    pub(in crate::store) end: i64,
}

pub(in crate::store) type Found = Result<Option<Snapshot>>;

#[derive(Default)]
pub(in crate::store) struct Reads(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Wanted, oneshot::Sender<Found>)>,
    is_served: bool,
}

impl Reads {
    /// If nobody is serving the queue, `serve` must start a task that does.
    pub(in crate::store) async fn submit(
        self: &Arc<Self>,
        wanted: Wanted,
        serve: impl FnOnce(Server),
    ) -> Found {
        let (reply, found) = oneshot::channel();
        let is_served = {
            let mut queue = self.0.lock();
            queue.waiting.push_back((wanted, reply));
            std::mem::replace(&mut queue.is_served, true)
        };
        if !is_served {
            serve(Server {
                reads: Some(self.clone()),
                replies: Vec::new(),
            });
        }
        found.await.unwrap_or_else(|_| {
            Err(StoreError::transient(
                "the read was stopped with its runtime",
            ))
        })
    }
}

pub(in crate::store) struct Server {
    /// `None` once it has found the queue empty.
    reads: Option<Arc<Reads>>,
    replies: Vec<oneshot::Sender<Found>>,
}

impl Server {
    pub(in crate::store) fn next_batch(&mut self) -> Option<Vec<Wanted>> {
        let reads = self.reads.take()?;
        let mut queue = reads.0.lock();
        let count = queue.waiting.len().min(MAX_READS);
        if count == 0 {
            queue.is_served = false;
            return None;
        }
        let (batch, replies) = queue.waiting.drain(..count).unzip();
        self.replies = replies;
        self.reads = Some(reads.clone());
        Some(batch)
    }

    /// Answers the last batch, in its order.
    pub(in crate::store) fn reply(&mut self, found: Result<Vec<Found>>) {
        let found = found.unwrap_or_else(|error| vec![Err(error); self.replies.len()]);
        for (reply, found) in self.replies.drain(..).zip(found) {
            let _ = reply.send(found);
        }
    }
}

/// Its task was dropped, so those who wait must try again and start another.
impl Drop for Server {
    fn drop(&mut self) {
        if let Some(reads) = &self.reads {
            *reads.0.lock() = Queue::default();
        }
    }
}
