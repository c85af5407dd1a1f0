//! What all threads of one process share.

mod cache;
mod clock;
mod drain;
mod host;
pub(crate) mod hub;
mod leases;
pub(crate) mod limiter;
mod mailboxes;
mod patience;
mod periodic;
mod recent;
#[cfg(feature = "redis")]
pub(crate) mod relay;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use cache::Stored;
pub(crate) use clock::Clock;
use drain::Drain;
pub(crate) use host::{Host, Tokio, caught, guarded, guarded_async};
use hub::Hub;
use leases::Leases;
pub(crate) use leases::Renewal;
use limiter::Limiters;
use mailboxes::Mailboxes;
pub(crate) use patience::{Backoff, patiently};
use recent::Recent;
pub(crate) use recent::{Mark, Position, Watcher};

use crate::store::{Backend, Erasure, Store, StoreError};
use crate::trace::ThreadId;

pub(crate) struct Process {
    pub(crate) store: Store,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) recent: Arc<Recent>,
    pub(crate) limiters: Limiters,
    pub(crate) mailboxes: Mailboxes,
    pub(crate) drain: Drain,
    /// The latest reading of the database's clock, for threads that have none of their own yet.
    clock: Mutex<Option<Clock>>,
}

impl Process {
    pub(crate) fn new(store: Store, host: Arc<dyn Host>) -> Arc<Self> {
        Arc::new(Self {
            leases: Arc::new(Leases::new(store.clone(), host.clone())),
            recent: Arc::new(Recent::new(store.clone(), host.clone())),
            limiters: Limiters::new(host.clone()),
            mailboxes: Mailboxes::default(),
            store,
            host,
            hub: Arc::default(),
            drain: Drain::default(),
            clock: Mutex::default(),
        })
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.store.0
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host.spawn(Box::pin(task));
    }

    pub(crate) fn random(&self) -> u64 {
        self.host.random()
    }

    pub(crate) async fn clock(&self) -> Result<Clock, StoreError> {
        let known = *self.clock.lock();
        match known {
            Some(clock) => Ok(clock),
            None => patiently(|| self.backend().now()).await.map(Clock::at),
        }
    }

    pub(crate) fn set_clock(&self, clock: Clock) {
        *self.clock.lock() = Some(clock);
    }

    /// Erases a thread, unless it has gone past this number of events.
    pub(crate) async fn erase(
        &self,
        id: ThreadId,
        nonce: u64,
        events: u64,
    ) -> Result<Erasure, StoreError> {
        let erasure = patiently(|| self.backend().erase(id, nonce, events)).await?;
        if erasure == Erasure::Done {
            // A runner here finds out at once, and stops its work.
            self.leases.nudge(id, u64::MAX);
            self.recent.cache.forget(id);
            self.recent.announce(id, Mark::Gone);
        }
        Ok(erasure)
    }

    /// Whether work that met this error should try again.
    pub(crate) fn outlasts(&self, error: &StoreError) -> bool {
        error.is_transient() && !self.drain.has_begun()
    }

    pub(crate) async fn shutdown(&self) {
        self.drain.begin();

        self.drain.ended().await;
    }
}
