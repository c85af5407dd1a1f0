//! The one trait that every store implements.

use std::time::Duration;

use async_trait::async_trait;

use super::{
    Activity, Append, Appended, BudgetQuery, BudgetRow, Doubts, EffectQuery, EffectRow, Epoch,
    Hold, NoticeRow, Overview, Page, Refusal, RejectionRow, RequestQuery, RequestRow, Snapshot,
    StoreError, Tally, ThreadQuery, ThreadRow,
};
use crate::trace::digest::KeyHash;
use crate::trace::{CountId, ThreadId, Timestamp};

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// A read ends with the event that takes it past this many bytes.
pub(crate) const READ_BYTES: usize = 1 << 20;

/// A worker's request for due threads.
#[derive(Clone, Debug)]
pub(crate) struct TakeDue {
    /// The agents that the worker knows.
    pub(crate) agents: Vec<String>,
    pub(crate) limit: usize,
    pub(crate) epoch: Epoch,
    pub(crate) lease: Duration,
    /// When more is due than `limit`, tenants share it evenly, in name order from after this one.
    /// Within a tenant the longest due goes first.
    pub(crate) after_tenant: String,
    /// A tenant that has its share of the worker already.
    pub(crate) except_tenant: Option<String>,
}

/// How [`Backend::erase`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Erasure {
    Done,
    /// The thread is gone, or has changed since it was read. Nothing was erased.
    Stale,
}

/// A database. It knows rows and leases, and nothing of what events mean.
///
/// Every write is durable when it returns. Dropping a future leaves the store usable.
#[async_trait]
pub(crate) trait Backend: Send + Sync + 'static {
    /// Writes one append. Concurrent ones share a commit, and are refused one by one.
    async fn append(&self, append: Append) -> std::result::Result<Appended, Refusal>;

    /// A thread with at most `limit` of its events, from `seq` on, and no more than fit [`READ_BYTES`].
    async fn read(
        &self,
        thread: ThreadId,
        seq: u64,
        limit: Option<u32>,
    ) -> Result<Option<Snapshot>>;

    /// Those of these threads that exist, with no events, in any order.
    async fn heads(&self, threads: Vec<ThreadId>) -> Result<Vec<Snapshot>>;

    /// Takes the leases of threads whose `due_at` has come, and returns them with their tenants, in
    /// the order served. Taking one from another worker counts a takeover.
    async fn take_due(&self, take: TakeDue) -> Result<Vec<(ThreadId, String)>>;

    /// Extends leases from now, and returns those that no longer have that epoch.
    async fn renew(
        &self,
        leases: Vec<(ThreadId, Epoch)>,
        lease: Duration,
    ) -> Result<Vec<(ThreadId, Epoch)>>;

    /// The leased threads that got outside input since their runner's last append, each with its
    /// number of events.
    async fn nudged(&self) -> Result<Vec<(ThreadId, u64)>>;

    /// Every effect that has claimed this key, by claim number.
    async fn claims(&self, key: KeyHash) -> Result<Vec<EffectRow>>;

    /// Whether the key has a claim or a rejection, and what each count holds.
    async fn tally(&self, key: Option<KeyHash>, counts: Vec<CountId>) -> Result<Tally>;

    /// The key's latest rejections, newest first.
    async fn rejections(&self, key: KeyHash) -> Result<Vec<RejectionRow>>;

    async fn budgets(&self, query: BudgetQuery) -> Result<Page<BudgetRow>>;

    /// The kind of every effect that has claimed a key, sorted.
    async fn effect_kinds(&self) -> Result<Vec<String>>;

    async fn threads(&self, query: ThreadQuery) -> Result<Page<ThreadRow>>;

    async fn requests(&self, query: RequestQuery) -> Result<Page<RequestRow>>;

    async fn effects(&self, query: EffectQuery) -> Result<Page<EffectRow>>;

    /// Sets a hold, unless it is set. Once this returns, no append that it covers claims or resends.
    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()>;

    /// Lifts exactly this hold, and makes due the unheld threads under it that are `on_hold`.
    async fn unhold(&self, tenant: Option<String>) -> Result<()>;

    async fn holds(&self) -> Result<Vec<Hold>>;

    /// Deletes a thread with its events and requests, and clears its effects' plain keys. Its id and nonce are
    /// kept, and its owner with each effect and notice. The thread must have this nonce and `seq` events.
    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<Erasure>;

    /// Idle, finished and cancelled threads with no open effect or alarm, and no event for `age`.
    async fn aged(&self, age: Duration, limit: usize) -> Result<Vec<ThreadRow>>;

    /// Takes a subscriber's due notices, longest due first, and makes them due again after `lease`.
    async fn take_notices(
        &self,
        subscriber: String,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<NoticeRow>>;

    /// Deletes a notice, or makes it due after `retry_in`.
    async fn end_notice(
        &self,
        subscriber: String,
        notice: NoticeRow,
        retry_in: Option<Duration>,
    ) -> Result<()>;

    /// How many notices each subscriber has, by name.
    async fn notice_counts(&self) -> Result<Vec<(String, u64)>>;

    /// What subscribers have noted about a thread, by name. Erasure leaves it.
    async fn memos(&self, thread: ThreadId) -> Result<Vec<(String, String)>>;

    /// Writes a memo, or deletes it.
    async fn set_memo(&self, thread: ThreadId, name: String, value: Option<String>) -> Result<()>;

    /// The effects in doubt, counted by tenant and kind, in that order.
    async fn doubts(&self, tenant: Option<String>) -> Result<Vec<Doubts>>;

    async fn overview(&self, tenant: Option<String>) -> Result<Overview>;

    /// `periods` periods in a row from `start`, empty ones included.
    async fn activity(
        &self,
        tenant: Option<String>,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Activity>>;

    /// The database's clock.
    async fn now(&self) -> Result<Timestamp>;

    /// Each way in which this database, as it is set up, can lose a commit that it acknowledged.
    async fn warnings(&self) -> Result<Vec<String>>;
}
