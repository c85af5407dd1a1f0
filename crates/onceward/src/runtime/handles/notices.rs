//! The outbox: notices that are written with their events, and delivered at least once.

use std::time::Duration;

use super::catalog::Catalog;
use crate::request::check_name;
use crate::runtime::error::Error;
use crate::runtime::journal::Subscriber;
use crate::runtime::process::patiently;
use crate::store::{ErasedThread, MAX_PAGE, NoticeKind, NoticeRow, Store};
use crate::trace::{EffectId, ThreadId};

const PROBE_BYTES: usize = 64 << 10;

/// Something that a subscriber is to be told. Unless it is [done](Self::done), it comes again.
#[derive(Clone, Debug)]
pub struct Notice {
    store: Store,
    subscriber: String,
    row: NoticeRow,
}

impl Notice {
    /// What happened.
    pub fn kind(&self) -> NoticeKind {
        self.row.kind
    }

    /// The thread.
    pub fn thread(&self) -> ThreadId {
        self.row.thread
    }

    /// The event. For an effect in doubt, or a budget that is nearly or fully spent, it is the effect's first
    /// intent. For an action that is over it is the input that submitted or retried it.
    pub fn seq(&self) -> u64 {
        self.row.seq
    }

    /// The effect that it is about, if any.
    pub fn effect(&self) -> Option<EffectId> {
        self.row
            .effect
            .map(|tag| EffectId::new(self.row.thread, tag))
    }

    /// What is left of its thread, if that had been erased when the notice was taken.
    pub fn erased(&self) -> Option<&ErasedThread> {
        self.row.erased.as_ref()
    }

    /// How often it has been taken, this time included.
    pub fn tries(&self) -> u32 {
        self.row.tries
    }

    /// Removes it from the outbox.
    pub async fn done(self) -> Result<(), Error> {
        self.end(None).await
    }

    /// Makes it come again after this long.
    pub async fn retry_in(self, wait: Duration) -> Result<(), Error> {
        self.end(Some(wait)).await
    }

    async fn end(self, retry_in: Option<Duration>) -> Result<(), Error> {
        let Self {
            store,
            subscriber,
            row,
        } = self;
        let end = || {
            store
                .0
                .end_notice(subscriber.clone(), row.clone(), retry_in)
        };
        Ok(patiently(end).await?)
    }
}

impl Catalog {
    /// Keeps notices of these kinds for a subscriber, each in the transaction of its event. Give every
    /// process that writes to the store the same subscribers.
    ///
    /// # Panics
    /// If the name is empty, too long or has control characters.
    #[must_use]
    #[track_caller]
    pub fn subscriber(self, name: &str, kinds: impl IntoIterator<Item = NoticeKind>) -> Self {
        if let Err(fault) = check_name("a subscriber's name", name) {
            panic!("{fault}");
        }
        let subscriber = Subscriber {
            name: name.into(),
            kinds: kinds.into_iter().collect(),
        };
        self.configure(|deploy| {
            let subscribers = &mut deploy.watchers.subscribers;
            subscribers.retain(|other| other.name != subscriber.name);
            subscribers.push(subscriber);
        })
    }

    /// How many notices each subscriber has in the outbox, of all tenants.
    #[doc(hidden)]
    pub async fn notice_counts(&self) -> Result<Vec<(String, u64)>, Error> {
        Ok(patiently(|| self.backend().notice_counts()).await?)
    }

    /// What subscribers have noted about a thread, by name. Outside the compatibility promise.
    #[doc(hidden)]
    pub async fn memos(&self, thread: ThreadId) -> Result<Vec<(String, String)>, Error> {
        Ok(patiently(|| self.backend().memos(thread)).await?)
    }

    /// Writes a memo, or deletes it. Erasure leaves it, so it must hold nothing of the thread's content.
    #[doc(hidden)]
    pub async fn set_memo(
        &self,
        thread: ThreadId,
        name: &str,
        value: Option<String>,
    ) -> Result<(), Error> {
        Ok(patiently(|| {
            self.backend()
                .set_memo(thread, name.to_owned(), value.clone())
        })
        .await?)
    }

    /// Writes to the store and takes that back, which fails on a full disk. Outside the compatibility promise.
    #[doc(hidden)]
    pub async fn probe_store(&self) -> Result<(), Error> {
        let nobody = ThreadId::from_bytes([0; 16]);
        for value in [Some(" ".repeat(PROBE_BYTES)), None] {
            self.backend()
                .set_memo(nobody, "probe".to_owned(), value)
                .await?;
        }
        Ok(())
    }

    /// Takes up to `limit` of a subscriber's due notices, of all tenants. Nobody else gets them for `lease`.
    pub async fn take_notices(
        &self,
        subscriber: &str,
        limit: u32,
        lease: Duration,
    ) -> Result<Vec<Notice>, Error> {
        let limit = limit.min(MAX_PAGE) as usize;
        let taking = self
            .backend()
            .take_notices(subscriber.to_owned(), limit, lease);
        let notice = |row| Notice {
            store: self.store().clone(),
            subscriber: subscriber.to_owned(),
            row,
        };
        Ok(taking.await?.into_iter().map(notice).collect())
    }
}
