//! One process's way to the database, where its calls meet their fates.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::process::Life;
use super::{Call, Database, Fate, Faults, Mishap};
use crate::store::{
    Activity, Append, Appended, Backend, BudgetQuery, BudgetRow, Doubts, EffectQuery, EffectRow,
    Epoch, Erasure, Hold, NoticeRow, Overview, Page, Refusal, RejectionRow, RequestQuery,
    RequestRow, Snapshot, StoreError, TakeDue, Tally, ThreadQuery, ThreadRow,
};
use crate::trace::digest::KeyHash;
use crate::trace::{CountId, ThreadId, Timestamp};

type Reply<T> = Result<T, StoreError>;

pub(super) struct Connection {
    pub(super) database: Database,
    pub(super) life: Arc<Life>,
    pub(super) faults: Arc<dyn Faults>,
}

impl Connection {
    async fn call<T: Send>(
        &self,
        call: Call,
        work: impl FnOnce(&Database) -> T + Send + 'static,
    ) -> Reply<T> {
        let broken = || Err(StoreError::transient("the connection broke"));
        self.life.go_on().await;
        let Fate {
            there,
            back,
            mishap,
        } = self.faults.fate(call);
        self.travel(there).await;
        match mishap {
            Some(Mishap::Fail) => return broken(),
            Some(Mishap::Straggle(time)) => {
                let database = self.database.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(time).await;
                    work(&database);
                });
                return broken();
            }
            Some(Mishap::KillBefore) => {
                self.life.kill();
                return std::future::pending().await;
            }
            _ => {}
        }
        let reply = work(&self.database);
        match mishap {
            Some(Mishap::KillAfter) => self.life.kill(),
            Some(Mishap::Freeze(time)) => self.life.freeze(time),
            _ => {}
        }
        self.travel(back).await;
        if mishap == Some(Mishap::LoseReply) {
            broken()
        } else {
            Ok(reply)
        }
    }

    async fn travel(&self, time: Duration) {
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        self.life.go_on().await;
    }
}

/// Passes a call on to the tables as it is.
macro_rules! pass {
    ($self:ident, $call:ident, $($method:tt)*) => {
        $self.call(Call::$call, move |database| super::database::at_once(database.tables().$($method)*)).await?
    };
}

#[async_trait]
impl Backend for Connection {
    async fn append(&self, append: Append) -> Result<Appended, Refusal> {
        let has_intent = append
            .events
            .iter()
            .any(|event| event.contains(r#""body":{"effect_intent""#));
        let (call, faults) = (
            Call::Append {
                events: append.events.len(),
                has_intent,
            },
            self.faults.clone(),
        );
        self.call(call, move |database| database.append(append, &*faults))
            .await
            .map_err(Refusal::Error)?
    }

    async fn erase(&self, thread: ThreadId, nonce: u64, seq: u64) -> Reply<Erasure> {
        let faults = self.faults.clone();
        self.call(Call::Write, move |database| {
            database.erase(thread, nonce, seq, &*faults)
        })
        .await?
    }

    async fn read(
        &self,
        thread: ThreadId,
        seq: u64,
        limit: Option<u32>,
    ) -> Reply<Option<Snapshot>> {
        pass!(self, Read, read(thread, seq, limit))
    }

    async fn heads(&self, threads: Vec<ThreadId>) -> Reply<Vec<Snapshot>> {
        pass!(self, Read, heads(threads))
    }

    async fn take_due(&self, take: TakeDue) -> Reply<Vec<(ThreadId, String)>> {
        pass!(self, Lease, take_due(take))
    }

    async fn renew(
        &self,
        leases: Vec<(ThreadId, Epoch)>,
        lease: Duration,
    ) -> Reply<Vec<(ThreadId, Epoch)>> {
        pass!(self, Lease, renew(leases, lease))
    }

    async fn nudged(&self) -> Reply<Vec<(ThreadId, u64)>> {
        pass!(self, Read, nudged())
    }

    async fn claims(&self, key: KeyHash) -> Reply<Vec<EffectRow>> {
        pass!(self, Read, claims(key))
    }

    async fn tally(&self, key: Option<KeyHash>, counts: Vec<CountId>) -> Reply<Tally> {
        pass!(self, Read, tally(key, counts))
    }

    async fn rejections(&self, key: KeyHash) -> Reply<Vec<RejectionRow>> {
        pass!(self, Read, rejections(key))
    }

    async fn budgets(&self, query: BudgetQuery) -> Reply<Page<BudgetRow>> {
        pass!(self, Read, budgets(query))
    }

    async fn effect_kinds(&self) -> Reply<Vec<String>> {
        pass!(self, Read, effect_kinds())
    }

    async fn threads(&self, query: ThreadQuery) -> Reply<Page<ThreadRow>> {
        pass!(self, Read, threads(query))
    }

    async fn requests(&self, query: RequestQuery) -> Reply<Page<RequestRow>> {
        pass!(self, Read, requests(query))
    }

    async fn effects(&self, query: EffectQuery) -> Reply<Page<EffectRow>> {
        pass!(self, Read, effects(query))
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Reply<()> {
        pass!(self, Write, hold(tenant, actor))
    }

    async fn unhold(&self, tenant: Option<String>) -> Reply<()> {
        pass!(self, Write, unhold(tenant))
    }

    async fn holds(&self) -> Reply<Vec<Hold>> {
        pass!(self, Read, holds())
    }

    async fn aged(&self, age: Duration, limit: usize) -> Reply<Vec<ThreadRow>> {
        pass!(self, Read, aged(age, limit))
    }

    async fn take_notices(
        &self,
        subscriber: String,
        limit: usize,
        lease: Duration,
    ) -> Reply<Vec<NoticeRow>> {
        pass!(self, Write, take_notices(subscriber, limit, lease))
    }

    async fn end_notice(
        &self,
        subscriber: String,
        notice: NoticeRow,
        retry_in: Option<Duration>,
    ) -> Reply<()> {
        pass!(self, Write, end_notice(subscriber, notice, retry_in))
    }

    async fn notice_counts(&self) -> Reply<Vec<(String, u64)>> {
        pass!(self, Read, notice_counts())
    }

    async fn memos(&self, thread: ThreadId) -> Reply<Vec<(String, String)>> {
        pass!(self, Read, memos(thread))
    }

    async fn set_memo(&self, thread: ThreadId, name: String, value: Option<String>) -> Reply<()> {
        pass!(self, Write, set_memo(thread, name, value))
    }

    async fn doubts(&self, tenant: Option<String>) -> Reply<Vec<Doubts>> {
        pass!(self, Read, doubts(tenant))
    }

    async fn overview(&self, tenant: Option<String>) -> Reply<Overview> {
        pass!(self, Read, overview(tenant))
    }

    async fn activity(
        &self,
        tenant: Option<String>,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Reply<Vec<Activity>> {
        pass!(self, Read, activity(tenant, start, period, periods))
    }

    async fn now(&self) -> Reply<Timestamp> {
        pass!(self, Read, now())
    }

    async fn warnings(&self) -> Reply<Vec<String>> {
        pass!(self, Read, warnings())
    }
}
