//! The leases of this process. One task renews them, apart from all other work. Another tells their runners
//! of outside input.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::host::Host;
use super::periodic::{Periodic, Running};
use crate::store::{Epoch, Store};
use crate::trace::ThreadId;

/// How soon a runner learns of a cancel or an answer that another process recorded.
const POLL: Duration = Duration::from_millis(200);

type LeaseId = (ThreadId, Epoch);

pub(crate) struct Leases {
    store: Store,
    host: Arc<dyn Host>,
    table: Mutex<Table>,
    renewing: Periodic,
    polling: Periodic,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<LeaseId, Entry>,
    /// The pause between renewals: a sixth of the shortest lease seen, if that is less than `POLL`.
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
            renewing: Periodic::default(),
            polling: Periodic::default(),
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
        drop(table);
        let renewing = |running| self.clone().renew_all_along(running);
        self.renewing.ensure(&*self.host, renewing);
        let polling = |running| self.clone().poll_all_along(running);
        self.polling.ensure(&*self.host, polling);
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
            let renewing = self.store.0.renew(leases.clone(), length);
            // A connection that hangs must leave time for another try.
            let lost = match tokio::time::timeout((length / 4).max(POLL), renewing).await {
                Ok(Ok(lost)) => lost,
                Ok(Err(error)) => return tracing::warn!(%error, "leases could not be renewed"),
                Err(_) => return tracing::warn!("the store is slow to renew leases"),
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

    /// Pauses, and says whether there is still any lease.
    async fn tick(&self, running: &mut Running) -> bool {
        let tick = self.table.lock().tick.unwrap_or(POLL);
        tokio::time::sleep(tick).await;
        running.goes_on(|| !self.table.lock().entries.is_empty())
    }

    async fn renew_all_along(self: Arc<Self>, mut running: Running) {
        while self.tick(&mut running).await {
            self.renew().await;
        }
    }

    async fn poll_all_along(self: Arc<Self>, mut running: Running) {
        while self.tick(&mut running).await {
            // Runners report store errors; a missed hint is caught by the next poll or append.
            for (thread, events) in self.store.0.nudged().await.unwrap_or_default() {
                self.nudge(thread, events);
            }
        }
    }
}
