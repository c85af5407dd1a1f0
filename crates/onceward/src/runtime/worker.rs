//! The worker: it takes what is due, and runs it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::drive::Caller;
use super::journal::Journal;
use super::leases::Busy;
use super::runner::{Runner, Start};
use super::{Catalog, Error};
use crate::store::{Append, Epoch, Head, Lease, Snapshot, StoreError, TakeDue};
use crate::trace::{State, ThreadId};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
const SWEEP_BATCH: usize = 200;

/// Picks up what is due with nobody watching: dead processes' threads, retries, look-ups, timers and
/// expiries. It takes only threads of its catalog's agents. Any number can share a store.
///
/// ```no_run
/// # async fn serve(catalog: onceward::Catalog, terminated: impl Future) {
/// tokio::spawn(catalog.worker().concurrency(32).run());
/// terminated.await;
/// catalog.shutdown().await;
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    catalog: Catalog,
    concurrency: usize,
    poll: Duration,
    retention: Option<Duration>,
}

impl Worker {
    pub(super) fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            concurrency: 256,
            poll: Duration::from_millis(250),
            retention: None,
        }
    }

    /// The most threads that it runs at once. The default is 256. An eighth of them is kept from any
    /// one tenant.
    pub fn concurrency(mut self, threads: usize) -> Self {
        self.concurrency = threads.clamp(1, 1_000_000);
        self
    }

    /// How often it looks for due threads when there were none. The default is 250 ms.
    pub fn poll(mut self, every: Duration) -> Self {
        self.poll = every.max(Duration::from_millis(1));
        self
    }

    /// Erases threads, of any agent, that have been over for this long and have no open effect or alarm. Their
    /// receipts stay.
    pub fn retention(mut self, age: Duration) -> Self {
        self.retention = Some(age);
        self
    }

    /// Works until [`Catalog::shutdown`]. It outlasts any fault of the store.
    pub async fn run(self) {
        tokio::select! {
            biased;
            () = self.take_due() => {}
            () = self.sweep() => {}
        }
    }

    async fn take_due(&self) {
        let leases = &self.catalog.shared.leases;
        let (sender, mut ended) = mpsc::unbounded_channel();
        let (mut running, mut last_tenant) = (BTreeMap::<String, usize>::new(), String::new());
        while !leases.is_draining() {
            while let Ok(tenant) = ended.try_recv() {
                running.entry(tenant).and_modify(|count| *count -= 1);
            }
            running.retain(|_, count| *count > 0);
            let taking = Busy::new(&self.catalog.shared);
            let take = self.next_take(&running, &last_tenant);
            let (limit, epoch, is_limited) = (
                take.limit,
                take.epoch,
                take.limit == 0 || take.except_tenant.is_some(),
            );
            let taken = if limit == 0 {
                Ok(Vec::new())
            } else {
                self.catalog.backend().take_due(take).await
            };
            let taken = taken
                .inspect_err(|error| tracing::warn!(%error, "the worker cannot reach the store"))
                .unwrap_or_default();
            let is_dry = taken.len() < limit.max(1);
            for (thread, tenant) in taken {
                *running.entry(tenant.clone()).or_default() += 1;
                last_tenant.clone_from(&tenant);
                let (catalog, slot) = (self.catalog.clone(), Slot(sender.clone(), tenant));
                let busy = Busy::new(&catalog.shared);
                self.catalog.spawn(async move {
                    work(&catalog, thread, epoch).await;
                    drop((slot, busy));
                });
            }
            drop(taking);
            if is_dry {
                tokio::select! {
                    biased;
                    () = leases.draining() => {}
                    Some(tenant) = ended.recv(), if is_limited => drop(running.entry(tenant).and_modify(|count| *count -= 1)),
                    () = tokio::time::sleep(self.poll) => {}
                }
            }
        }
    }

    fn next_take(&self, running: &BTreeMap<String, usize>, last_tenant: &str) -> TakeDue {
        let (free, share) = (
            self.concurrency - running.values().sum::<usize>(),
            self.concurrency - self.concurrency / 8,
        );
        let (limit, except_tenant) = match running.iter().max_by_key(|(_, count)| **count) {
            Some((tenant, count)) if *count >= share => (free, Some(tenant.clone())),
            busiest => (
                free.min(share - busiest.map_or(0, |(_, count)| *count)),
                None,
            ),
        };
        let (config, epoch) = (&self.catalog.config, self.catalog.shared.host.random());
        let agents = config.agents.keys().cloned().collect();
        TakeDue {
            agents,
            limit: limit.min(256),
            epoch,
            lease: config.lease,
            after_tenant: last_tenant.to_owned(),
            except_tenant,
        }
    }

    async fn sweep(&self) {
        let Some(age) = self.retention else {
            return std::future::pending().await;
        };
        loop {
            let next = Instant::now() + SWEEP_EVERY.min(age).max(self.poll);
            match self.erase_aged(age).await {
                Ok(SWEEP_BATCH) => tokio::task::yield_now().await,
                Ok(_) => tokio::time::sleep_until(next).await,
                Err(error) => {
                    tracing::warn!(%error, "old threads could not be erased");
                    tokio::time::sleep_until(next).await;
                }
            }
        }
    }

    async fn erase_aged(&self, age: Duration) -> Result<usize, StoreError> {
        let (store, mut erased) = (self.catalog.backend(), 0);
        for row in store.aged(age, SWEEP_BATCH).await? {
            erased += usize::from(store.erase(row.id, row.nonce, row.events).await?);
        }
        Ok(erased)
    }
}

/// Frees its place in the worker however the run ends.
struct Slot(mpsc::UnboundedSender<String>, String);

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.0.send(std::mem::take(&mut self.1));
    }
}

async fn work(catalog: &Catalog, thread: ThreadId, epoch: Epoch) {
    let run = async {
        let mut journal = loop {
            match Journal::read(catalog, thread).await {
                // Dropping the thread would count as a crash of its holder.
                Err(Error::Store(error))
                    if error.is_transient() && !catalog.shared.leases.is_draining() => {}
                read => break read?,
            }
        };
        // If the trace gives no reason why the thread is due, a `resume` or the end of a hold is the reason.
        let resumes = journal
            .fold
            .wake_at()
            .is_none_or(|time| time > journal.now());
        Runner::new(
            catalog,
            &mut journal,
            &mut Caller::default(),
            Start {
                epoch,
                plan: None,
                resumes,
            },
        )
        .run()
        .await
    };
    match run.await {
        Err(Error::Store(error)) if !error.is_transient() => {
            tracing::error!(%thread, %error, "a thread cannot run");
            set_aside(catalog, thread, epoch).await;
        }
        Err(Error::Store(error)) => {
            tracing::warn!(%thread, %error, "a thread is left until its lease runs out")
        }
        _ => {}
    }
}

/// Lists a thread that cannot be read as failed, and tries it again later: a newer deploy may read it.
async fn set_aside(catalog: &Catalog, thread: ThreadId, epoch: Epoch) {
    let Ok(Some(Snapshot { row, now, .. })) = catalog.backend().read(thread, 0, Some(0)).await
    else {
        return;
    };
    let append = Append {
        thread,
        nonce: row.nonce,
        id: 0,
        seq: row.events,
        open: None,
        events: Vec::new(),
        lease: Lease::Release(epoch),
        head: Head {
            state: State::Failed,
            wake_at: Some(now + Duration::from_secs(60)),
            on_hold: false,
            open_effects: true,
        },
        not_after: None,
        requests: Vec::new(),
        effects: Vec::new(),
        notices: Vec::new(),
    };
    // Should this fail too, the lease runs out and the thread comes up again.
    let _ = catalog.backend().append(append).await;
}
