//! The part of the SQLite and PostgreSQL stores that is the same SQL on the same tables.

pub(super) mod decode;
pub(super) mod due;
pub(super) mod reads;
pub(super) mod select;
mod statement;

use std::cmp::Reverse;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::backend::Result;
use super::group_commit::Outcome;
use super::{
    Activity, Append, Backend, BudgetQuery, BudgetRow, Doubts, EffectQuery, EffectRow, Epoch,
    Erasure, Hold, NoticeRow, Overview, Page, RejectionRow, RequestQuery, RequestRow, Snapshot,
    StoreError, TakeDue, Tally, ThreadQuery, ThreadRow, rules,
};
use crate::trace::digest::KeyHash;
use crate::trace::{Charge, CountId, ThreadId, Timestamp};

pub(super) use self::reads::{Found, Reads, Wanted};
pub(super) use self::statement::{Param, Params, Row, Statement, Value};

/// What each database does in its own way. The methods that [`Backend`] has too mean the same.
#[async_trait]
pub(super) trait Database: Send + Sync + 'static {
    /// Runs a query that writes nothing.
    async fn read(&self, statement: Statement) -> Result<Vec<Row>>;

    async fn thread(&self, wanted: Wanted) -> Found;

    /// Runs a statement that ends in `RETURNING`, and commits it durably.
    async fn write(&self, statement: Statement) -> Result<Vec<Row>>;

    /// As [`write`](Self::write), and it waits behind no other statement for a connection.
    async fn write_urgently(&self, statement: Statement) -> Result<Vec<Row>> {
        self.write(statement).await
    }

    async fn append(&self, append: Append) -> Outcome;

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()>;

    async fn unhold(&self, tenant: Option<String>) -> Result<()>;

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<Erasure>;

    async fn warnings(&self) -> Result<Vec<String>>;
}

/// A store on a [`Database`].
pub(super) struct Sql<D>(pub(super) D, Semaphore);

/// Lists and counts can be slow, so they leave most connections to the work on threads.
const LISTS_AT_ONCE: usize = 2;

/// The only row of a query that always has one.
pub(super) fn only<T>(mut rows: Vec<T>) -> Result<T> {
    rows.pop().ok_or_else(|| {
        StoreError::permanent("the store is damaged: a row that it always has is missing")
    })
}

/// The stored form of an effect's approvers.
pub(super) fn approvers(row: &EffectRow) -> String {
    serde_json::Value::from(row.approvers.as_slice()).to_string()
}

/// The stored form of an effect's audit values.
pub(super) fn audit(row: &EffectRow) -> Option<String> {
    let has_values = !row.audit.is_empty();
    has_values.then(|| serde_json::Value::Object(row.audit.clone()).to_string())
}

/// The stored start and end of a count's period. One with no period ends last, so one range of an index
/// holds all that are current.
pub(super) fn period_columns(charge: &Charge) -> (Option<i64>, i64) {
    match &charge.period {
        Some(period) => (Some(period.start.unix_ms()), period.end.unix_ms()),
        None => (None, i64::MAX),
    }
}

impl<D: Database> Sql<D> {
    pub(super) fn new(database: D) -> Self {
        Self(database, Semaphore::new(LISTS_AT_ONCE))
    }

    /// As [`select`](Self::select), for a query that may be slow.
    async fn list<T>(&self, query: Statement, decode: fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
        let _turn = self.1.acquire().await;
        self.select(query, decode).await
    }

    async fn select<T>(
        &self,
        query: Statement,
        decode: fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0.read(query).await?.iter_mut().map(decode).collect()
    }

    async fn change<T>(
        &self,
        statement: Statement,
        decode: fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.0
            .write(statement)
            .await?
            .iter_mut()
            .map(decode)
            .collect()
    }
}

#[async_trait]
impl<D: Database> Backend for Sql<D> {
    async fn append(&self, append: Append) -> Outcome {
        self.0.append(append).await
    }

    async fn read(
        &self,
        thread: ThreadId,
        seq: u64,
        limit: Option<u32>,
    ) -> Result<Option<Snapshot>> {
        let end = limit.map_or(u64::MAX, |limit| seq.saturating_add(limit.into()));
        let [seq, end] = [seq, end].map(|seq| i64::try_from(seq).unwrap_or(i64::MAX));
        self.0.thread(Wanted { thread, seq, end }).await
    }

    async fn heads(&self, threads: Vec<ThreadId>) -> Result<Vec<Snapshot>> {
        let mut heads = Vec::new();
        for chunk in threads.chunks(due::CHUNK) {
            heads.extend(self.select(select::heads(chunk), decode::head).await?);
        }
        Ok(heads)
    }

    async fn take_due(&self, take: TakeDue) -> Result<Vec<(ThreadId, String)>> {
        self.take_threads(&take).await
    }

    async fn renew(
        &self,
        mut leases: Vec<(ThreadId, Epoch)>,
        lease: Duration,
    ) -> Result<Vec<(ThreadId, Epoch)>> {
        let renewed = self.extend(&leases, lease).await?;
        leases.retain(|lease| !renewed.contains(lease));
        Ok(leases)
    }

    async fn nudged(&self) -> Result<Vec<(ThreadId, u64)>> {
        self.select(select::nudged(), |row| Ok((row.thread()?, row.u64()?)))
            .await
    }

    async fn claims(&self, key: KeyHash) -> Result<Vec<EffectRow>> {
        self.select(select::claims(key), decode::effect).await
    }

    async fn tally(&self, key: Option<KeyHash>, counts: Vec<CountId>) -> Result<Tally> {
        let mut row = only(self.0.read(select::tally(key, &counts)).await?)?;
        Ok(Tally {
            is_claimed: row.flag()?,
            is_rejected: row.flag()?,
            used: counts.iter().map(|_| row.u64()).collect::<Result<_>>()?,
        })
    }

    async fn rejections(&self, key: KeyHash) -> Result<Vec<RejectionRow>> {
        self.select(select::rejections(key), decode::rejection)
            .await
    }

    async fn budgets(&self, query: BudgetQuery) -> Result<Page<BudgetRow>> {
        let rows = self.list(select::budgets(&query), decode::budget).await?;
        Ok(Page::cut(rows, query.page_size(), BudgetRow::cursor))
    }

    async fn effect_kinds(&self) -> Result<Vec<String>> {
        let all = Statement::plain("SELECT kind FROM @effect_kinds ORDER BY kind");
        self.select(all, Row::text).await
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Page<ThreadRow>> {
        let rows = self.list(select::threads(&query), decode::thread).await?;
        Ok(Page::cut(rows, query.page_size(), ThreadRow::cursor))
    }

    async fn requests(&self, query: RequestQuery) -> Result<Page<RequestRow>> {
        let rows = self.list(select::requests(&query), decode::request).await?;
        Ok(Page::cut(rows, query.page_size(), RequestRow::cursor))
    }

    async fn effects(&self, query: EffectQuery) -> Result<Page<EffectRow>> {
        let idempotency_key = query.idempotency_key.as_deref().map(Uuid::try_parse);
        let mut rows = match idempotency_key.transpose() {
            Ok(idempotency_key) => {
                let select = select::effects(&query, idempotency_key);
                self.list(select, decode::effect).await?
            }
            // No effect has an idempotency key that is not a UUID.
            Err(_) => vec![],
        };
        rows.retain(|row| query.fits_key(row));
        rows.sort_by_key(|row| Reverse(row.cursor()));
        Ok(Page::cut(rows, query.page_size(), EffectRow::cursor))
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()> {
        self.0.hold(tenant, actor).await
    }

    async fn unhold(&self, tenant: Option<String>) -> Result<()> {
        self.0.unhold(tenant).await
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        let all =
            Statement::plain("SELECT tenant, actor, since FROM @holds ORDER BY tenant NULLS FIRST");
        self.select(all, |row| {
            Ok(Hold {
                tenant: row.optional(Row::text)?,
                actor: row.text()?,
                since: row.time()?,
            })
        })
        .await
    }

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Result<Erasure> {
        self.0.erase(thread, nonce, seq).await
    }

    async fn aged(&self, age: Duration, limit: usize) -> Result<Vec<ThreadRow>> {
        self.select(select::aged(age, limit), decode::thread).await
    }

    async fn take_notices(
        &self,
        subscriber: String,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<NoticeRow>> {
        self.lease_notices(&subscriber, limit, lease).await
    }

    async fn end_notice(
        &self,
        subscriber: String,
        notice: NoticeRow,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        let end = Statement::new(|p| {
            let change = match retry_in {
                Some(wait) => format!(
                    "UPDATE @notice_outbox SET due_at = {{now}} + {}",
                    p.bind(wait)
                ),
                None => "DELETE FROM @notice_outbox".into(),
            };
            let thread = p.bind(notice.thread);
            let seq = p.bind(notice.seq);
            let subscriber = p.bind(&subscriber);
            let kind = notice.kind;
            format!(
                "{change} WHERE thread = {thread} AND seq = {seq} AND subscriber = {subscriber}
                 AND kind = '{kind}' RETURNING seq"
            )
        });
        self.0.write(end).await.map(drop)
    }

    async fn notice_counts(&self) -> Result<Vec<(String, u64)>> {
        let counts = "SELECT subscriber, count(*) FROM @notice_outbox GROUP BY 1 ORDER BY 1";
        self.list(Statement::plain(counts), |row| {
            Ok((row.text()?, row.u64()?))
        })
        .await
    }

    async fn memos(&self, thread: ThreadId) -> Result<Vec<(String, String)>> {
        let of_thread = Statement::new(|p| {
            let thread = p.bind(thread);
            format!("SELECT name, value FROM @memos WHERE thread = {thread} ORDER BY name")
        });
        self.select(of_thread, |row| Ok((row.text()?, row.text()?)))
            .await
    }

    async fn set_memo(&self, thread: ThreadId, name: String, value: Option<String>) -> Result<()> {
        let change = Statement::new(|p| {
            let thread = p.bind(thread);
            let name = p.bind(&name);
            match &value {
                Some(value) => format!(
                    "INSERT INTO @memos VALUES ({thread}, {name}, {})
                     ON CONFLICT (thread, name) DO UPDATE SET value = excluded.value RETURNING name",
                    p.bind(value)
                ),
                None => format!(
                    "DELETE FROM @memos WHERE thread = {thread} AND name = {name} RETURNING name"
                ),
            }
        });
        self.0.write(change).await.map(drop)
    }

    async fn doubts(&self, tenant: Option<String>) -> Result<Vec<Doubts>> {
        let query = select::doubts(tenant.as_ref());
        let mut doubts = self.list(query, decode::doubts).await?;
        doubts.sort_by(|a, b| (&a.tenant, &a.kind).cmp(&(&b.tenant, &b.kind)));
        Ok(doubts)
    }

    async fn overview(&self, tenant: Option<String>) -> Result<Overview> {
        let query = select::overview(tenant.as_ref());
        only(self.list(query, decode::overview).await?)
    }

    async fn activity(
        &self,
        tenant: Option<String>,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Activity>> {
        let start_of = |number| rules::start_of_period(start, period, number);
        let mut all: Vec<_> = (0..periods)
            .map(|n| Activity {
                start: start_of(n),
                ..Activity::default()
            })
            .collect();
        if start_of(periods) == start {
            return Ok(all);
        }
        let query = select::activity(tenant.as_ref(), start..start_of(periods), period);
        let _turn = self.1.acquire().await;
        for mut row in self.0.read(query).await? {
            if let Some(period) = all.get_mut(row.u32()? as usize) {
                period.threads += row.u64()?;
                period.effects += row.u64()?;
                period.decisions += row.u64()?;
                period.total_wait_ms += row.u64()?;
            }
        }
        Ok(all)
    }

    async fn now(&self) -> Result<Timestamp> {
        let query = Statement::plain("SELECT {now}");
        only(self.select(query, Row::time).await?)
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.0.warnings().await
    }
}
