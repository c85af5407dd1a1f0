//! A thread's fold in memory, and the store's copy of it: reading, committing and catching up.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::hub::Live;
use super::{Catalog, Error, index};
use crate::store::{Appended, EventRow, Head, Lease, Refusal, Snapshot, StoreError};
use crate::trace::{Changes, Event, Fold, Opened, Route, State, Tag, ThreadId, Timestamp};

/// How long a caller's read or write is tried again before it gets the store's error.
const PATIENCE: Duration = Duration::from_secs(5);

/// A reading of the database's clock, carried forward by a monotonic timer.
#[derive(Clone, Copy)]
pub(super) struct Clock(Timestamp, Instant);

impl Clock {
    pub(super) fn at(time: Timestamp) -> Self {
        Self(time, Instant::now())
    }

    /// Never later than the database's own time, since the reading was taken before it arrived.
    pub(super) fn now(self) -> Timestamp {
        self.0 + self.1.elapsed()
    }
}

#[derive(Clone)]
pub(super) struct Journal {
    /// It includes the events that are not saved yet, with estimated times.
    pub(super) fold: Fold,
    pub(super) saved: u64,
    pub(super) clock: Clock,
    /// The end of the lease, as last seen, if anybody holds the thread.
    pub(super) held_until: Option<Timestamp>,
    pub(super) takeovers: u32,
    changes: Changes,
    /// The id of an append that failed and may have been written.
    unsure: Option<u64>,
}

/// The conditions and the lease of one commit.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) lease: Lease,
    pub(super) head: Head,
    pub(super) not_after: Option<Timestamp>,
}

impl Journal {
    pub(super) fn new(thread: ThreadId, clock: Clock) -> Self {
        Self {
            fold: Fold::new(thread),
            saved: 0,
            clock,
            held_until: None,
            takeovers: 0,
            changes: Changes::default(),
            unsure: None,
        }
    }

    pub(super) async fn read(catalog: &Catalog, thread: ThreadId) -> Result<Self, Error> {
        let mut journal = Self::new(thread, Clock::at(Timestamp::default()));
        journal.catch_up(catalog).await?;
        Ok(journal)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(super) fn unsaved(&self) -> u64 {
        self.fold.trace.len() - self.saved
    }

    pub(super) fn is_held(&self) -> bool {
        self.held_until.is_some_and(|end| self.now() < end)
    }

    pub(super) fn push(&mut self, mut event: Event) {
        (event.seq, event.time) = (self.fold.trace.len(), self.now());
        self.fold.apply(Arc::new(event), &mut self.changes);
    }

    /// Ends the current step, and puts the route on its last event if that is not saved yet.
    pub(super) fn take_route(&mut self, route: Route) {
        let last = self.fold.step_events().next_back().map(|event| event.seq);
        if let Some(seq) = last.filter(|seq| *seq >= self.saved && seq + 1 == self.fold.trace.len())
        {
            self.fold.trace.at_mut(seq).route = Some(route.clone());
        }
        self.fold.take_route(route);
    }

    /// Drops the unsaved events from `len` on, and returns them.
    pub(super) fn truncate(&mut self, len: u64) -> Vec<Event> {
        let old = self.fold.trace.clone();
        if len < old.len() {
            (self.fold, self.changes) = (self.fold.prefix(self.saved), Changes::default());
            (self.saved..len)
                .for_each(|seq| self.fold.apply(old.shared(seq).clone(), &mut self.changes));
        }
        old.since(len).cloned().collect()
    }

    /// Drops the unsaved events for good, so that no later append is taken for theirs.
    pub(super) fn abandon(&mut self) {
        self.truncate(self.saved);
        self.unsure = None;
    }

    pub(super) fn fresh_tag(&self, catalog: &Catalog) -> Tag {
        loop {
            let tag = Tag(catalog.shared.host.random() as u32);
            if !self.fold.has_tag(tag) {
                return tag;
            }
        }
    }

    /// Reads what others have appended. It drops the unsaved events, and returns them.
    pub(super) async fn catch_up(&mut self, catalog: &Catalog) -> Result<Vec<Event>, Error> {
        let thread = self.fold.thread;
        let snapshot = patiently(|| catalog.backend().read(thread, self.saved, None)).await?;
        let is_same =
            |snapshot: &Snapshot| self.saved == 0 || snapshot.row.nonce == self.fold.opened().nonce;
        let Snapshot { row, events, now } = snapshot.filter(is_same).ok_or(Error::UnknownThread)?;
        let events = events
            .iter()
            .zip(self.saved..)
            .map(|(row, seq)| decode(thread, row, seq))
            .collect::<Result<Vec<_>, _>>()?;
        if self.saved + events.len() as u64 != row.events || row.events == 0 {
            return Err(damaged(
                thread,
                self.saved + events.len() as u64,
                "it is missing, as after a restore from backup",
            )
            .into());
        }
        let dropped = self.truncate(self.saved);
        events
            .into_iter()
            .for_each(|event| self.fold.apply(Arc::new(event), &mut Changes::default()));
        (self.saved, self.takeovers, self.unsure) = (row.events, row.takeovers, None);
        self.held_until = row.epoch.and(row.due_at);
        self.set_clock(catalog, now);
        Ok(dropped)
    }

    /// Commits the unsaved events, and says whether this process holds the thread now.
    ///
    /// After `Refusal::Error` the same commit may be tried again, with nothing changed in between.
    pub(super) async fn commit(
        &mut self,
        catalog: &Catalog,
        terms: Terms,
    ) -> Result<bool, Refusal> {
        let id = self.unsure.unwrap_or_else(|| catalog.shared.host.random());
        let mut pause = Pause::new();
        let appended = loop {
            let append = index::append(catalog, &self.fold, self.saved, &self.changes, id, terms);
            match catalog.backend().append(append).await {
                Ok(appended) => break appended,
                Err(Refusal::Error(error)) => {
                    self.unsure = Some(id);
                    pause.after(error).await.map_err(Refusal::Error)?;
                }
                Err(refusal) if self.unsure.is_none() => return Err(refusal),
                Err(refusal) => {
                    let found = self
                        .read_back(catalog, id, terms.lease)
                        .await
                        .map_err(Refusal::Error)?;
                    self.unsure = None;
                    break found.ok_or(refusal)?;
                }
            }
        };
        self.stamp(catalog, appended, terms);
        Ok(appended.holds)
    }

    /// Whether the append whose reply was lost is in the store.
    async fn read_back(
        &self,
        catalog: &Catalog,
        id: u64,
        lease: Lease,
    ) -> Result<Option<Appended>, StoreError> {
        let snapshot = patiently(|| {
            catalog
                .backend()
                .read(self.fold.thread, self.saved, Some(1))
        })
        .await?;
        Ok(snapshot.and_then(|Snapshot { row, events, .. }| {
            let holds =
                matches!(lease, Lease::Take(epoch, _) | Lease::Keep(epoch) if row.epoch == Some(epoch));
            events
                .first()
                .filter(|event| event.append == Some(id))
                .map(|event| Appended { time: event.time, holds })
        }))
    }

    fn stamp(&mut self, catalog: &Catalog, Appended { time, holds }: Appended, terms: Terms) {
        let new = self.saved..self.fold.trace.len();
        new.clone()
            .for_each(|seq| self.fold.trace.at_mut(seq).time = time);
        (self.saved, self.unsure, self.changes) = (new.end, None, Changes::default());
        self.set_clock(catalog, time);
        match terms.lease {
            Lease::Take(_, lease) => self.held_until = Some(time + lease),
            Lease::Release(_) => self.held_until = None,
            Lease::Keep(_) | Lease::Outside => {}
        }
        let (fold, shared) = (&self.fold, &catalog.shared);
        for observer in &catalog.config.observers {
            new.clone().for_each(|seq| {
                drop(super::host::guarded(|| {
                    observer(fold.thread, fold.opened(), fold.trace.at(seq))
                }))
            });
        }
        let stopped = Some(terms.head.state)
            .filter(|state| *state != State::Running && !holds && !self.is_held());
        shared.hub.send(fold.thread, || {
            let events = new.map(|seq| fold.trace.shared(seq).clone()).collect();
            Live::Recorded(fold.opened().nonce, events, stopped)
        });
        if !holds && !matches!(terms.lease, Lease::Release(_)) {
            shared.leases.nudge(fold.thread, self.saved);
        }
    }

    fn set_clock(&mut self, catalog: &Catalog, time: Timestamp) {
        self.clock = Clock::at(time);
        *catalog.shared.clock.lock() = Some(self.clock);
    }
}

pub(super) fn decode(thread: ThreadId, row: &EventRow, seq: u64) -> Result<Event, StoreError> {
    let event = Event::decode(seq, row.time, &row.body).map_err(|error| {
        // serde's own message may quote the content.
        damaged(
            thread,
            seq,
            format_args!(
                "it is damaged at byte {}, or a newer version wrote it",
                error.column()
            ),
        )
    })?;
    if row.seq != seq || (seq == 0) != event.get::<Opened>().is_some() {
        return Err(damaged(thread, seq, "it is missing or out of place"));
    }
    Ok(event)
}

fn damaged(thread: ThreadId, seq: u64, why: impl std::fmt::Display) -> StoreError {
    StoreError::permanent(format!(
        "event {seq} of thread {thread} cannot be read: {why}"
    ))
}

/// Tries a store call again for a while, if its error may pass.
pub(super) async fn patiently<T, F: Future<Output = Result<T, StoreError>>>(
    call: impl Fn() -> F,
) -> Result<T, StoreError> {
    let mut pause = Pause::new();
    loop {
        match call().await {
            Ok(value) => return Ok(value),
            Err(error) => pause.after(error).await?,
        }
    }
}

struct Pause {
    since: Instant,
    next: Duration,
}

impl Pause {
    fn new() -> Self {
        Self {
            since: Instant::now(),
            next: Duration::from_millis(10),
        }
    }

    async fn after(&mut self, error: StoreError) -> Result<(), StoreError> {
        if !error.is_transient() || self.since.elapsed() > PATIENCE {
            return Err(error);
        }
        tracing::debug!(%error, "the store failed; trying again");
        tokio::time::sleep(self.next).await;
        self.next = (self.next * 2).min(Duration::from_millis(500));
        Ok(())
    }
}
