//! The leases of this process. One task renews them, apart from the work, and tells their runners of
//! outside input.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::host::Host;
use crate::store::{Epoch, Store};
use crate::trace::ThreadId;

/// How soon a runner learns of a cancel or an answer that another process recorded.
const POLL: Duration = Duration::from_millis(200);

type LeaseId = (ThreadId, Epoch);

pub(crate) struct Leases {
    store: Store,
    host: Arc<dyn Host>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<LeaseId, Entry>,
    has_keeper: bool,
    /// The keeper's pause: a sixth of the shortest lease seen, if that is less than `POLL`.
    tick: Option<Duration>,
}

struct Entry {
    signal: Arc<Signal>,
    length: Duration,
    renewed: Instant,
}

/// What a runner is told from outside.
#[derive(Default)]
struct Signal {
    wake: Notify,
    /// The thread has at least this many events.
    events: AtomicU64,
    is_lost: AtomicBool,
}

/// Keeps one lease renewed until it is dropped.
pub(crate) struct Renewal {
    leases: Arc<Leases>,
    lease: LeaseId,
    signal: Arc<Signal>,
}

impl Renewal {
    pub(crate) fn is_lost(&self) -> bool {
        self.signal.is_lost.load(SeqCst)
    }

    pub(crate) fn mark_lost(&self) {
        self.signal.is_lost.store(true, SeqCst);
    }

    /// The least number of events that the thread was seen to have, since the last call.
    pub(crate) fn take_event_count(&self) -> u64 {
        self.signal.events.swap(0, SeqCst)
    }

    /// Returns on outside input, and on the loss of the lease.
    pub(crate) async fn woken(&self) {
        self.signal.wake.notified().await;
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.leases.table.lock().entries.remove(&self.lease);
    }
}

impl Leases {
    pub(super) fn new(store: Store, host: Arc<dyn Host>) -> Self {
        Self {
            store,
            host,
            table: Mutex::default(),
        }
    }

    pub(crate) fn keep_renewed(
        self: &Arc<Self>,
        lease: LeaseId,
        length: Duration,
        taken: Instant,
    ) -> Renewal {
        let signal = Arc::new(Signal::default());
        let entry = Entry {
            signal: signal.clone(),
            length,
            renewed: taken,
        };
        let mut table = self.table.lock();
        table.entries.insert(lease, entry);
        table.tick = Some(table.tick.unwrap_or(POLL).min(length / 6));
        let had_keeper = std::mem::replace(&mut table.has_keeper, true);
        drop(table);
        if !had_keeper {
            self.host.spawn(Box::pin(Keeper(Some(self.clone())).run()));
        }
        Renewal {
            leases: self.clone(),
            lease,
            signal,
        }
    }

    /// Tells a thread's runner, if it is in this process, that the thread has this many events.
    pub(crate) fn nudge(&self, thread: ThreadId, events: u64) {
        let table = self.table.lock();
        for (_, entry) in table.entries.range((thread, 0)..=(thread, Epoch::MAX)) {
            if entry.signal.events.fetch_max(events, SeqCst) < events {
                entry.signal.wake.notify_one();
            }
        }
    }

    /// The leases that have used a third of their time, by length.
    fn due(&self, now: Instant) -> BTreeMap<Duration, Vec<LeaseId>> {
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (lease, entry) in &self.table.lock().entries {
            let is_due = now >= entry.renewed + entry.length / 3;
            if is_due && !entry.signal.is_lost.load(SeqCst) {
                due.entry(entry.length).or_default().push(*lease);
            }
        }
        due
    }

    async fn renew(&self) {
        let now = Instant::now();
        for (length, leases) in self.due(now) {
            let lost = match self.store.0.renew(leases.clone(), length).await {
                Ok(lost) => lost,
                Err(error) => return tracing::warn!(%error, "leases could not be renewed"),
            };
            let mut table = self.table.lock();
            for lease in &leases {
                if let Some(entry) = table.entries.get_mut(lease) {
                    entry.renewed = now;
                }
            }
            for lease in &lost {
                if let Some(entry) = table.entries.get(lease) {
                    entry.signal.is_lost.store(true, SeqCst);
                    entry.signal.wake.notify_one();
                }
            }
        }
    }
}

/// The task that renews. It is `None` once it has signed off.
struct Keeper(Option<Arc<Leases>>);

impl Keeper {
    async fn run(mut self) {
        while let Some(leases) = self.0.clone() {
            let tick = leases.table.lock().tick.unwrap_or(POLL);
            tokio::time::sleep(tick).await;
            {
                let mut table = leases.table.lock();
                if table.entries.is_empty() {
                    table.has_keeper = false;
                    self.0 = None;
                    return;
                }
            }
            leases.renew().await;
            // Runners report store errors; a missed hint is caught by the next poll or append.
            for (thread, events) in leases.store.0.nudged().await.unwrap_or_default() {
                leases.nudge(thread, events);
            }
        }
    }
}

/// Its tokio runtime may end while the catalog lives on in another.
impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some(leases) = &self.0 {
            leases.table.lock().has_keeper = false;
        }
    }
}
