//! The folds of recent threads, so that a read fetches only the events that are new.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Clock;
use crate::trace::{Fold, ThreadId, Timestamp};

const MAX_BYTES: u64 = 256 << 20;
const MAX_THREADS: usize = 2048;
/// A thread below this size costs less to read again than to keep and check.
pub(super) const SMALL: u64 = 64 << 10;
const KEEP_SMALL: Duration = Duration::from_secs(4);
const KEEP_LARGE: Duration = Duration::from_mins(10);

/// A thread as the store had it at one time. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) fold: Arc<Fold>,
    /// An estimate of what its events take in memory.
    pub(crate) bytes: u64,
    /// The end of the lease, if anybody had one.
    pub(crate) leased_until: Option<Timestamp>,
    /// How many leases in a row had run out.
    pub(crate) takeovers: u32,
    /// When this was so.
    pub(crate) clock: Clock,
}

impl Stored {
    pub(crate) fn nothing(thread: ThreadId, clock: Clock) -> Self {
        Self {
            fold: Arc::new(Fold::new(thread)),
            bytes: 0,
            leased_until: None,
            takeovers: 0,
            clock,
        }
    }

    pub(crate) fn events(&self) -> u64 {
        self.fold.trace.len()
    }

    /// `None` before its first event.
    pub(crate) fn nonce(&self) -> Option<u64> {
        (self.events() > 0).then(|| self.fold.opened().nonce)
    }

    /// Whether this is the same thread as `other`, at a later time.
    pub(crate) fn is_after(&self, other: &Self) -> bool {
        let place = |stored: &Self| (stored.events(), stored.clock.arrived());
        self.nonce() == other.nonce() && place(self) > place(other)
    }
}

#[derive(Default)]
pub(crate) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_thread: HashMap<ThreadId, Entry>,
    /// The one that was used longest ago comes first.
    by_use: BTreeMap<u64, ThreadId>,
    uses: u64,
    bytes: u64,
}

struct Entry {
    stored: Stored,
    last_use: u64,
    kept_since: Instant,
}

impl Cache {
    /// It may be out of date, or erased.
    pub(crate) fn get(&self, thread: ThreadId) -> Option<Stored> {
        Some(self.0.lock().by_thread.get(&thread)?.stored.clone())
    }

    pub(super) fn put(&self, stored: Stored) {
        let thread = stored.fold.thread;
        let mut entries = self.0.lock();
        let known = entries.by_thread.get(&thread);
        if known.is_some_and(|known| known.stored.is_after(&stored)) {
            return;
        }
        // They are freed after the lock is.
        let mut dropped = Vec::from_iter(entries.remove(thread));
        entries.insert(stored);
        while entries.bytes > MAX_BYTES || entries.by_thread.len() > MAX_THREADS {
            let oldest = entries.by_use.values().next().copied();
            dropped.extend(oldest.and_then(|thread| entries.remove(thread)));
        }
        drop(entries);
    }

    pub(crate) fn forget(&self, thread: ThreadId) {
        let _dropped = self.0.lock().remove(thread);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().by_thread.is_empty()
    }

    /// Drops what has not been used for a while, and returns the large threads that stay.
    pub(super) fn sweep(&self) -> Vec<ThreadId> {
        let mut large = Vec::new();
        let mut unused = Vec::new();
        let entries = self.0.lock();
        for thread in entries.by_use.values() {
            let entry = &entries.by_thread[thread];
            let is_large = entry.stored.bytes >= SMALL;
            let limit = if is_large { KEEP_LARGE } else { KEEP_SMALL };
            if entry.kept_since.elapsed() >= limit {
                unused.push(*thread);
            } else if is_large {
                large.push(*thread);
            }
        }
        drop(entries);
        unused.into_iter().for_each(|thread| self.forget(thread));
        large
    }
}

impl Entries {
    fn insert(&mut self, stored: Stored) {
        let thread = stored.fold.thread;
        self.uses += 1;
        self.bytes += stored.bytes;
        self.by_use.insert(self.uses, thread);
        let entry = Entry {
            stored,
            last_use: self.uses,
            kept_since: Instant::now(),
        };
        self.by_thread.insert(thread, entry);
    }

    fn remove(&mut self, thread: ThreadId) -> Option<Entry> {
        let entry = self.by_thread.remove(&thread)?;
        self.by_use.remove(&entry.last_use);
        self.bytes -= entry.stored.bytes;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(name: usize, bytes: u64) -> Stored {
        let thread = ThreadId::named("acme", "owner", &name.to_string());
        Stored {
            bytes,
            ..Stored::nothing(thread, Clock::at(Timestamp::default()))
        }
    }

    #[test]
    fn the_cache_is_bounded_in_bytes_and_in_threads() {
        for (count, bytes, kept) in [(10, MAX_BYTES / 4, 4), (MAX_THREADS + 9, 1, MAX_THREADS)] {
            let cache = Cache::default();
            (0..count).for_each(|name| cache.put(stored(name, bytes)));
            let is_kept = |name: &usize| cache.get(stored(*name, 0).fold.thread).is_some();
            let names: Vec<_> = (0..count).filter(is_kept).collect();
            assert_eq!(names, Vec::from_iter(count - kept..count));
        }
    }
}
