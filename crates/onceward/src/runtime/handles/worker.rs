//! The worker: it takes what is due, and runs it.

use std::time::Duration;

use tokio::time::Instant;

use super::erase;
use super::slots::{Room, Slots};
use crate::runtime::drive;
use crate::runtime::engine::Engine;
use crate::runtime::error::Error;
use crate::runtime::journal::Journal;
use crate::runtime::process::Process;
use crate::runtime::runner::{Caller, Permits, Start};
use crate::store::{Append, Epoch, Erasure, Head, Lease, Snapshot, TakeDue};
use crate::submission::AGENT;
use crate::trace::{State, ThreadId};

const STARTS_AT_ONCE: usize = 256;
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
    engine: Engine,
    concurrency: Option<usize>,
    poll: Duration,
    retention: Option<Duration>,
}

impl Worker {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            engine,
            concurrency: None,
            poll: Duration::from_millis(250),
            retention: None,
        }
    }

    /// The most threads that it runs at once. An eighth of them is kept from any one tenant.
    ///
    /// By default it starts up to 256 at a time, and from then on each counts only against the bound on its
    /// [model calls](crate::Catalog::model_calls) or its [tool](crate::Tool::concurrency). So no effect waits
    /// behind a slow model. With this setting, a thread counts for as long as it runs.
    pub fn concurrency(mut self, threads: usize) -> Self {
        self.concurrency = Some(threads.clamp(1, 1_000_000));
        self
    }

    /// How often it looks for due threads when there were none. The default is 250 ms.
    pub fn poll(mut self, every: Duration) -> Self {
        self.poll = every.max(Duration::from_millis(1));
        self
    }

    /// Erases threads, of any agent, that have been over for this long and have no open effect or alarm. Their
    /// receipts stay. An action's thread is kept for its repeat window, if that is longer.
    pub fn retention(mut self, age: Duration) -> Self {
        self.retention = Some(age);
        self
    }

    /// Works until [`Catalog::shutdown`](crate::Catalog::shutdown). It outlasts any fault of the store.
    pub async fn run(self) {
        tokio::select! {
            biased;
            () = self.take_due() => {}
            () = self.sweep() => {}
        }
    }

    async fn take_due(&self) {
        let process = &self.engine.process;
        let mut slots = Slots::new(self.concurrency.unwrap_or(STARTS_AT_ONCE));
        while !process.drain.has_begun() {
            let taking = process.drain.busy();
            let take = self.next_take(&mut slots);
            let (limit, epoch) = (take.limit, take.epoch);
            let is_short_of_slots = limit == 0 || take.except_tenant.is_some();
            let taken = self.take(take).await;
            let is_dry = taken.len() < limit.max(1);
            for (thread, tenant) in taken {
                let (slot, permits) = match (slots.fill(tenant), self.concurrency) {
                    (slot, Some(_)) => (Some(slot), Permits::default()),
                    (slot, None) => (None, Permits::in_place_of(slot)),
                };
                let busy = process.drain.busy();
                let engine = self.engine.clone();
                process.spawn(async move {
                    work(&engine, thread, epoch, permits).await;
                    drop((slot, busy));
                });
            }
            drop(taking);
            if is_dry {
                tokio::select! {
                    biased;
                    () = process.drain.begun() => {}
                    () = slots.one_freed(), if is_short_of_slots => {}
                    () = tokio::time::sleep(self.poll) => {}
                }
            }
        }
    }

    fn next_take(&self, slots: &mut Slots) -> TakeDue {
        let Room {
            threads,
            except_tenant,
        } = slots.room();
        let Engine { process, deploy } = &self.engine;
        TakeDue {
            agents: deploy.agents.keys().cloned().collect(),
            limit: threads.min(256),
            epoch: process.random(),
            lease: deploy.lease,
            after_tenant: slots.last_tenant().to_owned(),
            except_tenant,
        }
    }

    /// The threads whose leases it got, each with its tenant.
    async fn take(&self, take: TakeDue) -> Vec<(ThreadId, String)> {
        if take.limit == 0 {
            return Vec::new();
        }
        match self.engine.process.backend().take_due(take).await {
            Ok(taken) => taken,
            Err(error) => {
                tracing::warn!(%error, "the worker cannot reach the store");
                Vec::new()
            }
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

    async fn erase_aged(&self, age: Duration) -> Result<usize, Error> {
        let process = &*self.engine.process;
        let store = process.backend();
        let window = self.engine.deploy.actions.repeat_window;
        let mut erased = 0;
        for row in store.aged(age, SWEEP_BATCH).await? {
            if row.agent == AGENT
                && age < window
                && store.now().await?.since(row.updated_at) < window
            {
                continue;
            }
            let below = erase::descendants(process, row.id).await?;
            let is_done = if below.is_empty() {
                erase::unless_changed(process, &row).await? == Erasure::Done
            } else if below
                .iter()
                .all(|row| row.state.is_over() && row.due_at.is_none())
            {
                erase::aged_tree(process, &row, below).await?
            } else {
                false
            };
            erased += usize::from(is_done);
        }
        Ok(erased)
    }
}

async fn work(engine: &Engine, thread: ThreadId, epoch: Epoch, permits: Permits) {
    let Err(Error::Store(error)) = read_and_run(engine, thread, epoch, permits).await else {
        return;
    };
    if error.is_transient() {
        tracing::warn!(%thread, %error, "a thread is left until its lease runs out");
    } else {
        tracing::error!(%thread, %error, "a thread cannot run");
        set_aside(&engine.process, thread, epoch).await;
    }
}

async fn read_and_run(
    engine: &Engine,
    thread: ThreadId,
    epoch: Epoch,
    permits: Permits,
) -> Result<(), Error> {
    let mut journal = loop {
        match Journal::read(&engine.process, thread).await {
            // Dropping the thread would count as a crash of its worker.
            Err(Error::Store(error)) if engine.process.outlasts(&error) => {}
            read => break read?,
        }
    };
    // If the trace gives no reason why the thread is due, a `resume` or the end of a hold is the reason.
    let resumes = journal
        .fold
        .wake_at()
        .is_none_or(|time| time > journal.now());
    let start = Start {
        permits,
        ..Start::new(epoch, resumes)
    };
    drive::run(engine, &mut journal, &mut Caller::default(), start).await?;
    Ok(())
}

/// Lists a thread that cannot be read as failed, and tries it again later: a newer deploy may read it.
async fn set_aside(process: &Process, thread: ThreadId, epoch: Epoch) {
    let Ok(Some(Snapshot { row, now, .. })) = process.backend().read(thread, 0, Some(0)).await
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
        lease: Lease::End(epoch),
        head: Head {
            state: State::Failed,
            wake_at: Some(now + Duration::from_secs(60)),
            on_hold: false,
            open_effects: true,
        },
        unsent: None,
        agent: None,
        not_after: None,
        requests: Vec::new(),
        effects: Vec::new(),
        budgets: Vec::new(),
        rejections: Vec::new(),
        notices: Vec::new(),
    };
    // Should this fail too, the lease runs out and the thread comes up again.
    let _ = process.backend().append(append).await;
}
