//! Appends that wait at the same time share a commit. Nothing waits for company: a batch is whatever
//! came in while the database was busy.

use std::collections::{HashSet, VecDeque};

use tokio::sync::oneshot;

use super::{Append, Appended, Refusal, StoreError};

const MAX_APPENDS: usize = 256;
/// A batch stops growing at this many bytes of events.
const MAX_BYTES: usize = 4 << 20;

pub(super) type Outcome = Result<Appended, Refusal>;

/// An append, and the way back to its caller.
pub(super) struct Waiting(Append, oneshot::Sender<Outcome>);

/// Hands an append to the writer with `send`, and waits for its commit.
pub(super) async fn submit(append: Append, send: impl FnOnce(Waiting)) -> Outcome {
    let (reply, outcome) = oneshot::channel();
    send(Waiting(append, reply));
    outcome
        .await
        .unwrap_or_else(|_| Err(Refusal::Error(writer_gone())))
}

pub(super) fn writer_gone() -> StoreError {
    StoreError::permanent("the store's writer has stopped: open the store again")
}

/// Appends for one commit. No two share a thread or a key, so each can be checked against the
/// tables as they were before the commit. They may share a budget, so a store keeps a running sum for that.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) appends: Vec<Append>,
    replies: Vec<oneshot::Sender<Outcome>>,
}

impl Batch {
    /// Takes the next batch. What clashes with it stays at the front of the queue, in order.
    pub(super) fn take(queue: &mut VecDeque<Waiting>) -> Option<Self> {
        let mut batch = Self::default();
        let mut bytes = 0;
        let mut clashing = Vec::new();
        let mut threads = HashSet::new();
        let mut keys = HashSet::new();
        while batch.appends.len() + clashing.len() < MAX_APPENDS && bytes < MAX_BYTES {
            let Some(Waiting(append, reply)) = queue.pop_front() else {
                break;
            };
            if reply.is_closed() {
                continue;
            }
            let own_keys = || {
                let claimed = append.effects.iter().map(|write| write.row.key_hash);
                claimed.chain(append.rejections.iter().map(|new| new.key_hash))
            };
            let clashes =
                !threads.insert(append.thread) || own_keys().any(|key| keys.contains(&key));
            keys.extend(own_keys());
            if clashes {
                clashing.push(Waiting(append, reply));
            } else {
                bytes += append.events.iter().map(String::len).sum::<usize>();
                batch.appends.push(append);
                batch.replies.push(reply);
            }
        }
        for waiting in clashing.into_iter().rev() {
            queue.push_front(waiting);
        }
        tracing::trace!(appends = batch.appends.len(), bytes, "a batch is committed");
        (!batch.appends.is_empty()).then_some(batch)
    }

    /// Answers the callers. If one append may have spoilt the commit for the rest, it returns the
    /// halves to commit apart instead, until that append fails alone.
    pub(super) fn settle(mut self, result: Result<Vec<Outcome>, Failed>) -> Vec<Self> {
        let outcomes = match result {
            Ok(outcomes) => outcomes,
            Err(Failed {
                separable: true, ..
            }) if self.appends.len() > 1 => {
                let half = self.appends.len() / 2;
                let rest = Self {
                    appends: self.appends.split_off(half),
                    replies: self.replies.split_off(half),
                };
                return vec![self, rest];
            }
            Err(Failed { error, .. }) => vec![Err(Refusal::Error(error)); self.replies.len()],
        };
        for (reply, outcome) in self.replies.into_iter().zip(outcomes) {
            let _ = reply.send(outcome);
        }
        vec![]
    }
}

/// A commit failed.
pub(super) struct Failed {
    pub(super) error: StoreError,
    /// It was rolled back, and the cause may lie with a single append.
    pub(super) separable: bool,
}

impl From<Failed> for StoreError {
    fn from(failed: Failed) -> Self {
        failed.error
    }
}

impl From<StoreError> for Failed {
    fn from(error: StoreError) -> Self {
        Self {
            separable: !error.is_transient(),
            error,
        }
    }
}
