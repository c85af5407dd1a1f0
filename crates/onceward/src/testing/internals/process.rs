//! A process within this one: a catalog whose tasks can be stopped all at once.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio::sync::Notify;

use super::connection::Connection;
use super::{Database, Faults};
use crate::runtime::{Catalog, Host};
use crate::store::Store;

/// A catalog with tasks, randomness and a connection of its own. Clones are the same process.
#[derive(Clone)]
pub struct Process {
    life: Arc<Life>,
    catalog: Catalog,
}

#[derive(Default)]
pub(super) struct Life {
    is_dead: AtomicBool,
    freezes: AtomicU32,
    changed: Notify,
}

impl Process {
    /// Starts a process with the agents and settings of `catalog`, whose own store is not used.
    pub fn start(
        catalog: &Catalog,
        database: &Database,
        seed: u64,
        faults: Arc<dyn Faults>,
    ) -> Self {
        let life = Arc::<Life>::default();
        let connection = Connection {
            database: database.clone(),
            life: life.clone(),
            faults: faults.clone(),
        };
        let host = Tasks {
            life: life.clone(),
            faults,
            random: Mutex::new(ChaCha8Rng::seed_from_u64(seed)),
        };
        Self {
            life,
            catalog: catalog.rehost(Store(Arc::new(connection)), Arc::new(host)),
        }
    }

    /// Its catalog. Await that catalog's calls within [`run`](Self::run).
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Runs code as part of the process. It gives `None` if the process dies first.
    pub async fn run<T>(&self, code: impl Future<Output = T>) -> Option<T> {
        self.life.run(code).await
    }

    /// None of its futures is polled again, and none of its calls reaches the database.
    pub fn kill(&self) {
        self.life.kill();
    }

    /// None of its futures is polled for this long. Its timers run on, as under `SIGSTOP`.
    pub fn freeze(&self, time: Duration) {
        self.life.freeze(time);
    }

    /// Whether it was killed.
    pub fn is_dead(&self) -> bool {
        self.life.is_dead.load(SeqCst)
    }
}

impl Life {
    pub(super) fn kill(&self) {
        self.is_dead.store(true, SeqCst);
        self.changed.notify_waiters();
    }

    pub(super) fn freeze(self: &Arc<Self>, time: Duration) {
        self.freezes.fetch_add(1, SeqCst);
        let life = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            life.freezes.fetch_sub(1, SeqCst);
            life.changed.notify_waiters();
        });
    }

    /// Returns at once in a running process, after the thaw in a frozen one, and never in a dead one.
    pub(super) async fn go_on(&self) {
        if self.run(async {}).await.is_none() {
            std::future::pending().await
        }
    }

    async fn run<T>(&self, code: impl Future<Output = T>) -> Option<T> {
        let (mut code, mut changed) = (pin!(code), pin!(self.changed.notified()));
        poll_fn(|cx| {
            while changed.as_mut().poll(cx).is_ready() {
                changed.set(self.changed.notified());
            }
            match (self.is_dead.load(SeqCst), self.freezes.load(SeqCst)) {
                (true, _) => Poll::Ready(None),
                (false, 0) => code.as_mut().poll(cx).map(Some),
                (false, _) => Poll::Pending,
            }
        })
        .await
    }
}

struct Tasks {
    life: Arc<Life>,
    faults: Arc<dyn Faults>,
    random: Mutex<ChaCha8Rng>,
}

impl Host for Tasks {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let (life, faults) = (self.life.clone(), self.faults.clone());
        tokio::spawn(async move {
            if !life.is_dead.load(SeqCst) && faults.kills_at_task() {
                life.kill();
            }
            if let Some(Err(_)) = life.run(AssertUnwindSafe(task).catch_unwind()).await {
                faults.breach("a task of the runtime panicked".to_owned());
            }
        });
    }

    fn random(&self) -> u64 {
        self.random.lock().next_u64()
    }
}
