//! The store in memory. Its clock is tokio's, so a test can pause and advance it.

mod append;
mod books;
mod lists;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::Result;
use super::books::LATEST_REJECTIONS;
use super::{
    Activity, Append, Appended, Backend, BudgetQuery, BudgetRow, Doubts, EffectQuery, EffectRow,
    Epoch, ErasedThread, Erasure, EventRow, Head, Hold, NoticeRow, Overview, Page, READ_BYTES,
    Refusal, RejectionRow, RequestQuery, RequestRow, Snapshot, TakeDue, Tally, ThreadQuery,
    ThreadRow, Unsent, rules,
};
use crate::trace::digest::KeyHash;
use crate::trace::{CountId, EffectId, RequestId, ThreadId, Timestamp};

pub(crate) struct Memory {
    started: Mutex<(Timestamp, Instant)>,
    tables: Mutex<Tables>,
    #[cfg(test)]
    stopped_at: Mutex<Option<Timestamp>>,
}

#[derive(Default)]
struct Tables {
    threads: BTreeMap<ThreadId, Thread>,
    requests: BTreeMap<RequestId, RequestRow>,
    effects: BTreeMap<EffectId, EffectRow>,
    claims: BTreeMap<(KeyHash, u32), EffectId>,
    nudged: BTreeSet<ThreadId>,
    erased: BTreeSet<(ThreadId, u64)>,
    holds: BTreeMap<Option<String>, Hold>,
    notices: BTreeMap<NoticeId, (Timestamp, NoticeRow)>,
    memos: BTreeMap<ThreadId, BTreeMap<String, String>>,
    budgets: BTreeMap<CountId, BudgetRow>,
    rejections: BTreeMap<KeyHash, Vec<RejectionRow>>,
}

/// Subscriber, thread, `seq` and kind.
type NoticeId = (String, ThreadId, u64, &'static str);

struct Thread {
    row: ThreadRow,
    head: Head,
    unsent: Option<Unsent>,
    events: Vec<EventRow>,
}

impl Memory {
    pub(crate) fn new() -> Self {
        Self::starting_at(
            Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        )
    }

    pub(crate) fn starting_at(time: Timestamp) -> Self {
        Self {
            started: Mutex::new((time, Instant::now())),
            tables: Mutex::default(),
            #[cfg(test)]
            stopped_at: Mutex::default(),
        }
    }

    #[cfg(test)]
    pub(super) fn stop_clock_at(&self, time: Timestamp) {
        *self.stopped_at.lock() = Some(time);
    }

    /// Steps the clock forward or back.
    #[cfg(feature = "testing")]
    pub(crate) fn step_clock(&self, ms: i64) {
        let time = &mut self.started.lock().0;
        *time = Timestamp::from_unix_ms(time.unix_ms().saturating_add(ms));
    }

    pub(crate) fn clock(&self) -> Timestamp {
        #[cfg(test)]
        if let Some(time) = *self.stopped_at.lock() {
            return time;
        }
        let (time, at) = *self.started.lock();
        time + at.elapsed()
    }
}

impl Tables {
    fn keep_notices_of(&mut self, Thread { row, events, .. }: &Thread) {
        for (due, notice) in self.notices.values_mut() {
            if notice.thread == row.id {
                let event = events.get(notice.seq as usize);
                notice.erased.get_or_insert_with(|| ErasedThread {
                    time: event.map_or(*due, |event| event.time),
                    tenant: row.tenant.clone(),
                    owner: row.owner.clone(),
                    agent: row.agent.clone(),
                });
            }
        }
    }

    fn claims(&self, key: KeyHash) -> impl Iterator<Item = &EffectRow> {
        self.claims
            .range((key, 0)..=(key, u32::MAX))
            .map(|(_, id)| &self.effects[id])
    }
}

#[async_trait]
impl Backend for Memory {
    async fn append(&self, append: Append) -> std::result::Result<Appended, Refusal> {
        self.tables.lock().append(append, self.clock())
    }

    async fn read(
        &self,
        thread: ThreadId,
        seq: u64,
        limit: Option<u32>,
    ) -> Result<Option<Snapshot>> {
        let tables = self.tables.lock();
        let Some(thread) = tables.threads.get(&thread) else {
            return Ok(None);
        };
        let limit = limit.map_or(usize::MAX, |limit| limit as usize);
        let events = thread.events.iter().skip(seq as usize).take(limit);
        let mut bytes = 0;
        let events = events.take_while(|event| {
            let fits = bytes < READ_BYTES;
            bytes += event.body.len();
            fits
        });
        Ok(Some(Snapshot {
            row: thread.row.clone(),
            events: events.cloned().collect(),
            now: self.clock(),
        }))
    }

    async fn heads(&self, threads: Vec<ThreadId>) -> Result<Vec<Snapshot>> {
        let tables = self.tables.lock();
        let found = threads.iter().filter_map(|id| tables.threads.get(id));
        let head = |thread: &Thread| Snapshot {
            row: thread.row.clone(),
            events: Vec::new(),
            now: self.clock(),
        };
        Ok(found.map(head).collect())
    }

    async fn take_due(&self, take: TakeDue) -> Result<Vec<(ThreadId, String)>> {
        let mut tables = self.tables.lock();
        let now = self.clock();
        let rows = tables.threads.values_mut().map(|thread| &mut thread.row);
        let mut due: Vec<_> = rows
            .filter(|row| {
                row.due_at.is_some_and(|due| due <= now) && take.agents.contains(&row.agent)
            })
            .filter(|row| take.except_tenant.as_ref() != Some(&row.tenant))
            .collect();
        take.share(&mut due, |row| {
            (&row.tenant, (row.due_at.unwrap_or(now), row.id))
        });
        let taken = due.into_iter().map(|row| {
            row.takeovers += u32::from(row.epoch.is_some_and(|other| other != take.epoch));
            row.epoch = Some(take.epoch);
            row.due_at = Some(now + take.lease);
            (row.id, row.tenant.clone())
        });
        Ok(taken.collect())
    }

    async fn renew(
        &self,
        leases: Vec<(ThreadId, Epoch)>,
        lease: Duration,
    ) -> Result<Vec<(ThreadId, Epoch)>> {
        let mut tables = self.tables.lock();
        let mut lost = Vec::new();
        for (id, epoch) in leases {
            match tables.threads.get_mut(&id) {
                Some(thread) if thread.row.epoch == Some(epoch) => {
                    thread.row.due_at = Some(self.clock() + lease);
                }
                _ => lost.push((id, epoch)),
            }
        }
        Ok(lost)
    }

    async fn nudged(&self) -> Result<Vec<(ThreadId, u64)>> {
        let tables = self.tables.lock();
        Ok(tables
            .nudged
            .iter()
            .map(|id| (*id, tables.threads[id].row.events))
            .collect())
    }

    async fn claims(&self, key: KeyHash) -> Result<Vec<EffectRow>> {
        Ok(self.tables.lock().claims(key).cloned().collect())
    }

    async fn tally(&self, key: Option<KeyHash>, counts: Vec<CountId>) -> Result<Tally> {
        let tables = self.tables.lock();
        Ok(Tally {
            is_claimed: key.is_some_and(|key| tables.claims(key).next().is_some()),
            is_rejected: key.is_some_and(|key| tables.rejections.contains_key(&key)),
            used: counts.iter().map(|count| tables.used(count)).collect(),
        })
    }

    async fn rejections(&self, key: KeyHash) -> Result<Vec<RejectionRow>> {
        let tables = self.tables.lock();
        let newest_first = tables.rejections_of(key).iter().rev();
        Ok(newest_first.take(LATEST_REJECTIONS).cloned().collect())
    }

    async fn budgets(&self, query: BudgetQuery) -> Result<Page<BudgetRow>> {
        Ok(self.tables.lock().list_budgets(&query, self.clock()))
    }

    async fn effect_kinds(&self) -> Result<Vec<String>> {
        let tables = self.tables.lock();
        let kinds: BTreeSet<_> = tables.effects.values().map(|row| &row.kind).collect();
        Ok(kinds.into_iter().cloned().collect())
    }

    async fn threads(&self, query: ThreadQuery) -> Result<Page<ThreadRow>> {
        Ok(self.tables.lock().list_threads(&query))
    }

    async fn requests(&self, query: RequestQuery) -> Result<Page<RequestRow>> {
        Ok(self.tables.lock().list_requests(&query))
    }

    async fn effects(&self, query: EffectQuery) -> Result<Page<EffectRow>> {
        Ok(self.tables.lock().list_effects(&query))
    }

    async fn hold(&self, tenant: Option<String>, actor: String) -> Result<()> {
        self.tables
            .lock()
            .holds
            .entry(tenant.clone())
            .or_insert(Hold {
                tenant,
                actor,
                since: self.clock(),
            });
        Ok(())
    }

    async fn unhold(&self, tenant: Option<String>) -> Result<()> {
        let mut tables = self.tables.lock();
        tables.holds.remove(&tenant);
        for Thread { row, head, .. } in tables.threads.values_mut() {
            if head.on_hold && row.epoch.is_none() && lists::fits(&tenant, &row.tenant) {
                row.due_at = Some(self.clock());
            }
        }
        Ok(())
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(self.tables.lock().holds.values().cloned().collect())
    }

    async fn erase(&self, id: ThreadId, nonce: u64, seq: u64) -> Result<Erasure> {
        let mut tables = self.tables.lock();
        let is_unchanged = |thread: &Thread| thread.row.nonce == nonce && thread.row.events == seq;
        if !tables.threads.get(&id).is_some_and(is_unchanged) {
            return Ok(Erasure::Stale);
        }
        if let Some(thread) = tables.threads.remove(&id) {
            tables.keep_notices_of(&thread);
        }
        tables.erased.insert((id, nonce));
        tables.nudged.remove(&id);
        tables.requests.retain(|request, _| request.thread != id);
        for row in tables.effects.values_mut() {
            if row.id.thread == id {
                row.key = None;
            }
        }
        Ok(Erasure::Done)
    }

    async fn aged(&self, age: Duration, limit: usize) -> Result<Vec<ThreadRow>> {
        let tables = self.tables.lock();
        let now = self.clock();
        let aged = tables
            .threads
            .values()
            .filter(|Thread { row, head, .. }| head.is_over() && row.updated_at + age <= now);
        Ok(aged.take(limit).map(|thread| thread.row.clone()).collect())
    }

    async fn take_notices(
        &self,
        subscriber: String,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<NoticeRow>> {
        let mut tables = self.tables.lock();
        let now = self.clock();
        let own = tables
            .notices
            .iter_mut()
            .filter(|(id, _)| id.0 == subscriber)
            .map(|(_, notice)| notice);
        let mut due: Vec<_> = own.filter(|(due, _)| *due <= now).collect();
        due.sort_by_key(|(due, _)| *due);
        let taken = due.into_iter().take(limit).map(|(due, notice)| {
            *due = now + lease;
            notice.tries += 1;
            notice.clone()
        });
        Ok(taken.collect())
    }

    async fn end_notice(
        &self,
        subscriber: String,
        notice: NoticeRow,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        let mut tables = self.tables.lock();
        let id = (subscriber, notice.thread, notice.seq, notice.kind.as_str());
        let removed = tables.notices.remove(&id);
        if let (Some((_, notice)), Some(wait)) = (removed, retry_in) {
            tables.notices.insert(id, (self.clock() + wait, notice));
        }
        Ok(())
    }

    async fn notice_counts(&self) -> Result<Vec<(String, u64)>> {
        let mut counts = BTreeMap::new();
        for (subscriber, ..) in self.tables.lock().notices.keys() {
            *counts.entry(subscriber.clone()).or_default() += 1;
        }
        Ok(counts.into_iter().collect())
    }

    async fn memos(&self, thread: ThreadId) -> Result<Vec<(String, String)>> {
        let memos = self.tables.lock().memos.get(&thread).cloned();
        Ok(memos.into_iter().flatten().collect())
    }

    async fn set_memo(&self, thread: ThreadId, name: String, value: Option<String>) -> Result<()> {
        let mut tables = self.tables.lock();
        let memos = tables.memos.entry(thread).or_default();
        match value {
            Some(value) => memos.insert(name, value),
            None => memos.remove(&name),
        };
        Ok(())
    }

    async fn doubts(&self, tenant: Option<String>) -> Result<Vec<Doubts>> {
        Ok(self.tables.lock().doubts(&tenant))
    }

    async fn overview(&self, tenant: Option<String>) -> Result<Overview> {
        Ok(self.tables.lock().overview(&tenant, self.clock()))
    }

    async fn activity(
        &self,
        tenant: Option<String>,
        start: Timestamp,
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Activity>> {
        let tables = self.tables.lock();
        let start_of = |number| rules::start_of_period(start, period, number);
        Ok((0..periods)
            .map(|n| tables.activity(&tenant, start_of(n)..start_of(n + 1)))
            .collect())
    }

    async fn now(&self) -> Result<Timestamp> {
        Ok(self.clock())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(vec![
            "the memory store loses everything when the process ends".to_owned(),
        ])
    }
}
