//! What this process knows of threads, and the two polls that keep it true: one for all who wait on a
//! thread, and one for the cache.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cache::{Cache, SMALL, Stored};
use super::host::Host;
use super::periodic::{Periodic, Running};
use crate::store::{Snapshot, Store};
use crate::trace::{State, ThreadId};

/// How soon a watcher learns of an event that another process recorded.
const POLL: Duration = Duration::from_millis(200);
/// How soon a thread that another process erased leaves the cache.
const SWEEP: Duration = Duration::from_secs(5);

/// Where a thread stands in the store.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    /// Nobody has looked yet.
    Unknown,
    Gone,
    At(Position),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Position {
    pub(crate) nonce: u64,
    pub(crate) events: u64,
    pub(crate) state: State,
    pub(crate) is_leased: bool,
}

impl Position {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        Self {
            nonce: snapshot.row.nonce,
            events: snapshot.row.events,
            state: snapshot.row.state,
            is_leased: snapshot.leased_until() > Some(snapshot.now),
        }
    }

    /// The thread's state, if it is not running.
    pub(crate) fn stopped(self) -> Option<State> {
        (self.state != State::Running && !self.is_leased).then_some(self.state)
    }
}

/// tokio's `watch` would wake its receivers in a random order, and the simulator could not replay that.
struct Watched {
    /// With the number of times that it has changed.
    mark: Mutex<(Mark, u64)>,
    changed: Notify,
}

pub(crate) struct Recent {
    pub(crate) cache: Cache,
    store: Store,
    host: Arc<dyn Host>,
    /// With the number of its watchers.
    watched: Mutex<BTreeMap<ThreadId, (Arc<Watched>, usize)>>,
    polling: Periodic,
    sweeping: Periodic,
}

impl Recent {
    pub(super) fn new(store: Store, host: Arc<dyn Host>) -> Self {
        Self {
            cache: Cache::default(),
            store,
            host,
            watched: Mutex::default(),
            polling: Periodic::default(),
            sweeping: Periodic::default(),
        }
    }

    pub(crate) fn keep(self: &Arc<Self>, stored: &Stored) {
        let thread = stored.fold.thread;
        // A kept fold is copied at its runner's next commit, and a finished one is seldom read again.
        let is_of_little_use = stored.bytes < SMALL
            && (stored.leased_until.is_some() || stored.fold.state() == State::Finished);
        if is_of_little_use && !self.watched.lock().contains_key(&thread) {
            return self.cache.forget(thread);
        }
        self.cache.put(stored.clone());
        let task = |running| sweep(Arc::downgrade(self), running);
        self.sweeping.ensure(&*self.host, task);
    }

    /// Tells a thread's watchers where it stands, unless they know better.
    pub(crate) fn announce(&self, thread: ThreadId, mark: Mark) {
        let Some((watched, _)) = self.watched.lock().get(&thread).cloned() else {
            return;
        };
        let mut known = watched.mark.lock();
        let is_news = match (known.0, mark) {
            (Mark::At(old), Mark::At(new)) if old.nonce == new.nonce => {
                old != new && old.events <= new.events
            }
            (old, new) => old != new,
        };
        if is_news {
            *known = (mark, known.1 + 1);
            drop(known);
            watched.changed.notify_waiters();
        }
    }

    pub(crate) fn watch(self: &Arc<Self>, thread: ThreadId) -> Watcher {
        let mut all = self.watched.lock();
        let (watched, watchers) = all.entry(thread).or_insert_with(|| {
            let watched = Watched {
                mark: Mutex::new((Mark::Unknown, 0)),
                changed: Notify::new(),
            };
            (Arc::new(watched), 0)
        });
        *watchers += 1;
        Watcher {
            recent: self.clone(),
            thread,
            watched: watched.clone(),
            seen: None,
        }
    }

    /// Reads where these threads stand. A fault of the store only delays the news.
    async fn check(&self, threads: Vec<ThreadId>) {
        if threads.is_empty() {
            return;
        }
        let Ok(heads) = self.store.0.heads(threads.clone()).await else {
            return;
        };
        let positions: BTreeMap<_, _> = heads
            .iter()
            .map(|head| (head.row.id, Position::of(head)))
            .collect();
        for thread in threads {
            let position = positions.get(&thread).copied();
            let cached = self.cache.get(thread).and_then(|stored| stored.nonce());
            if cached != position.map(|position| position.nonce) {
                self.cache.forget(thread);
            }
            self.announce(thread, position.map_or(Mark::Gone, Mark::At));
        }
    }
}

async fn poll(recent: Weak<Recent>, mut running: Running) {
    loop {
        tokio::time::sleep(POLL).await;
        let Some(recent) = recent.upgrade() else {
            return;
        };
        if !running.goes_on(|| !recent.watched.lock().is_empty()) {
            return;
        }
        let threads = recent.watched.lock().keys().copied().collect();
        recent.check(threads).await;
    }
}

async fn sweep(recent: Weak<Recent>, mut running: Running) {
    loop {
        tokio::time::sleep(SWEEP).await;
        let Some(recent) = recent.upgrade() else {
            return;
        };
        recent.check(recent.cache.sweep()).await;
        if !running.goes_on(|| !recent.cache.is_empty()) {
            return;
        }
    }
}

/// Learns when one thread changes, in any process. It holds none of the thread.
pub(crate) struct Watcher {
    recent: Arc<Recent>,
    thread: ThreadId,
    watched: Arc<Watched>,
    /// The number of the last change that it has returned.
    seen: Option<u64>,
}

impl Watcher {
    /// The first call returns at once. It is safe to drop this call.
    pub(crate) async fn changed(&mut self) -> Mark {
        let recent = &self.recent;
        let task = |running| poll(Arc::downgrade(recent), running);
        recent.polling.ensure(&*recent.host, task);
        loop {
            // From here on it misses no change.
            let changed = self.watched.changed.notified();
            let (mark, number) = *self.watched.mark.lock();
            if self.seen.replace(number) != Some(number) {
                return mark;
            }
            changed.await;
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut all = self.recent.watched.lock();
        if let Some((_, watchers)) = all.get_mut(&self.thread) {
            *watchers -= 1;
            if *watchers == 0 {
                all.remove(&self.thread);
            }
        }
    }
}
