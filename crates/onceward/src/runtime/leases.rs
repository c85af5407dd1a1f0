//! The threads that this process holds. One task renews their leases, apart from the work, and tells
//! their runners of outside input.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::catalog::Shared;
use crate::store::Epoch;
use crate::trace::ThreadId;

/// How soon a holder learns of a cancel or an answer that another process recorded.
const POLL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Leases {
    table: Mutex<Table>,
    draining: AtomicBool,
    /// Draining began, or the last run ended.
    changed: Notify,
}

#[derive(Default)]
struct Table {
    held: BTreeMap<(ThreadId, Epoch), Held>,
    /// Work that holds a lease, or may be about to take one.
    busy: usize,
    has_keeper: bool,
    /// A third of the shortest lease seen.
    tick: Option<Duration>,
}

struct Held {
    signal: Arc<Signal>,
    lease: Duration,
    renewed: Instant,
}

/// What a runner is told from outside.
#[derive(Default)]
pub(super) struct Signal {
    pub(super) wake: Notify,
    /// The thread has at least this many events.
    pub(super) events: AtomicU64,
    pub(super) lost: AtomicBool,
}

/// A run's entry in the table, until it is dropped.
pub(super) struct Registration {
    shared: Arc<Shared>,
    key: (ThreadId, Epoch),
    pub(super) signal: Arc<Signal>,
}

impl Registration {
    pub(super) fn new(
        shared: &Arc<Shared>,
        thread: ThreadId,
        epoch: Epoch,
        lease: Duration,
    ) -> Self {
        let signal = Arc::new(Signal::default());
        let mut table = shared.leases.table.lock();
        table.held.insert(
            (thread, epoch),
            Held {
                signal: signal.clone(),
                lease,
                renewed: Instant::now(),
            },
        );
        table.tick = Some(table.tick.unwrap_or(POLL).min(lease / 6));
        let needs_keeper = !std::mem::replace(&mut table.has_keeper, true);
        drop(table);
        if needs_keeper {
            shared
                .host
                .spawn(Box::pin(Keeper(Some(shared.clone())).run()));
        }
        Self {
            shared: shared.clone(),
            key: (thread, epoch),
            signal,
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.shared.leases.table.lock().held.remove(&self.key);
    }
}

/// Keeps a shutdown waiting until it is dropped. Every run is inside one.
pub(super) struct Busy(Arc<Shared>);

impl Busy {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        shared.leases.table.lock().busy += 1;
        Self(shared.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let leases = &self.0.leases;
        let mut table = leases.table.lock();
        table.busy -= 1;
        if table.busy == 0 && leases.is_draining() {
            leases.changed.notify_waiters();
        }
    }
}

impl Leases {
    pub(super) fn nudge(&self, thread: ThreadId, events: u64) {
        for (_, held) in self
            .table
            .lock()
            .held
            .range((thread, 0)..=(thread, Epoch::MAX))
        {
            if held.signal.events.fetch_max(events, SeqCst) < events {
                held.signal.wake.notify_one();
            }
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    pub(super) async fn drain(&self) {
        self.draining.store(true, SeqCst);
        self.changed.notify_waiters();
        self.table
            .lock()
            .held
            .values()
            .for_each(|held| held.signal.wake.notify_one());
        self.until(|| self.table.lock().busy == 0).await;
    }

    pub(super) async fn draining(&self) {
        self.until(|| self.is_draining()).await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

/// It is `None` once it has signed off.
struct Keeper(Option<Arc<Shared>>);

impl Keeper {
    async fn run(mut self) {
        while let Some(shared) = self.0.clone() {
            let tick = shared.leases.table.lock().tick.unwrap_or(POLL);
            tokio::time::sleep(tick).await;
            {
                let mut table = shared.leases.table.lock();
                if table.held.is_empty() {
                    (table.has_keeper, self.0) = (false, None);
                    return;
                }
            }
            renew(&shared).await;
            // Runners report store errors; a missed hint is caught by the next poll or append.
            for (thread, events) in shared.store.0.nudged().await.unwrap_or_default() {
                shared.leases.nudge(thread, events);
            }
        }
    }
}

/// Its tokio runtime may end while the catalog lives on in another.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|shared| shared.leases.table.lock().has_keeper = false);
    }
}

async fn renew(shared: &Shared) {
    let (now, mut due) = (Instant::now(), BTreeMap::<_, Vec<_>>::new());
    for (key, held) in &shared.leases.table.lock().held {
        if now >= held.renewed + held.lease / 3 && !held.signal.lost.load(SeqCst) {
            due.entry(held.lease).or_default().push(*key);
        }
    }
    for (lease, keys) in due {
        let lost = match shared.store.0.renew(keys.clone(), lease).await {
            Ok(lost) => lost,
            Err(error) => return tracing::warn!(%error, "leases could not be renewed"),
        };
        let mut table = shared.leases.table.lock();
        for key in keys {
            table.held.entry(key).and_modify(|held| held.renewed = now);
        }
        for held in lost.iter().filter_map(|key| table.held.get(key)) {
            held.signal.lost.store(true, SeqCst);
            held.signal.wake.notify_one();
        }
    }
}
