//! A thread's fold in memory, and the store's copy of it: reading, committing and catching up.

mod decode;
pub(crate) mod index;
mod load;
mod watchers;

use std::sync::Arc;

pub(crate) use decode::{decode, missing};
pub(crate) use watchers::{Subscriber, Watchers};

use super::error::Error;
use super::process::{Backoff, Clock, Mark, Position, Process, Stored, Watcher, patiently};
use crate::store::{Append, Appended, Head, Lease, Refusal, StoreError};
use crate::trace::{Changes, Event, Fold, Handoff, Route, Tag, ThreadId, Timestamp};

#[derive(Clone)]
pub(crate) struct Journal {
    /// It includes the events that are not saved yet, with estimated times.
    pub(crate) fold: Fold,
    /// The thread as the store had it, when it was last seen.
    pub(crate) stored: Stored,
    changes: Changes,
    /// The id of an append that failed and may have been written.
    unsure: Option<u64>,
}

/// The conditions and the lease of one commit.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) lease: Lease,
    pub(crate) head: Head,
    pub(crate) not_after: Option<Timestamp>,
}

impl Journal {
    pub(crate) fn new(thread: ThreadId, clock: Clock) -> Self {
        Self::of(Stored::nothing(thread, clock))
    }

    fn of(stored: Stored) -> Self {
        Self {
            fold: Fold::clone(&stored.fold),
            stored,
            changes: Changes::default(),
            unsure: None,
        }
    }

    pub(crate) async fn read(process: &Process, thread: ThreadId) -> Result<Self, Error> {
        load::read(process, thread).await.map(Self::of)
    }

    /// The thread as this process last saw it. That serves for a write, which the store checks.
    pub(crate) fn cached(process: &Process, thread: ThreadId) -> Option<Self> {
        process.recent.cache.get(thread).map(Self::of)
    }

    /// As [`cached`](Self::cached), or else read.
    pub(crate) async fn for_write(process: &Process, thread: ThreadId) -> Result<Self, Error> {
        match Self::cached(process, thread) {
            Some(journal) => Ok(journal),
            None => Self::read(process, thread).await,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.stored.clock.now()
    }

    /// How many of its events are in the store.
    pub(crate) fn saved(&self) -> u64 {
        self.stored.events()
    }

    pub(crate) fn unsaved(&self) -> u64 {
        self.fold.trace.len() - self.saved()
    }

    /// Whether the store does not know the thread yet.
    pub(crate) fn is_new(&self) -> bool {
        self.saved() == 0
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.stored.leased_until.is_some_and(|end| self.now() < end)
    }

    pub(crate) fn push(&mut self, mut event: Event) {
        event.seq = self.fold.trace.len();
        event.time = self.now();
        self.fold.apply(Arc::new(event), &mut self.changes);
    }

    /// Ends the current step, and puts the route on its last event if that is not saved yet.
    pub(crate) fn take_route(&mut self, route: Route) {
        let last_of_step = self.fold.step_events().next_back().map(|event| event.seq);
        if let Some(seq) = last_of_step
            && seq >= self.saved()
            && seq + 1 == self.fold.trace.len()
        {
            self.fold.trace.at_mut(seq).route = Some(route.clone());
        }
        self.fold.take_route(route);
    }

    /// Drops the unsaved events from `len` on, and returns them.
    pub(crate) fn truncate(&mut self, len: u64) -> Vec<Event> {
        let old = self.fold.trace.clone();
        if len < old.len() {
            self.fold = Fold::clone(&self.stored.fold);
            self.changes = Changes::default();
            for seq in self.saved()..len {
                self.fold.apply(old.shared(seq).clone(), &mut self.changes);
            }
        }
        old.since(len).cloned().collect()
    }

    /// Drops the unsaved events for good, so that no later append is taken for theirs.
    pub(crate) fn abandon(&mut self) {
        self.truncate(self.saved());
        self.unsure = None;
    }

    pub(crate) fn fresh_tag(&self, process: &Process) -> Tag {
        loop {
            let tag = Tag(process.random() as u32);
            if !self.fold.has_tag(tag) {
                return tag;
            }
        }
    }

    /// Reads what others have appended. It drops the unsaved events, and returns them.
    pub(crate) async fn catch_up(&mut self, process: &Process) -> Result<Vec<Event>, Error> {
        let stored = if self.is_new() {
            load::read(process, self.fold.thread).await?
        } else {
            load::update(process, self.stored.clone()).await?
        };
        let dropped = self.fold.trace.since(self.saved()).cloned().collect();
        *self = Self::of(stored);
        Ok(dropped)
    }

    /// Waits until the thread has changed, or may have. What this process wrote costs no read. It is safe
    /// to drop this call.
    pub(crate) async fn follow(
        &mut self,
        process: &Process,
        watcher: &mut Watcher,
    ) -> Result<(), Error> {
        let mark = watcher.changed().await;
        let cached = process.recent.cache.get(self.fold.thread);
        if let Some(cached) = cached.filter(|cached| cached.is_after(&self.stored)) {
            *self = Self::of(cached);
        }
        let is_known = match mark {
            Mark::Unknown => true,
            Mark::Gone => false,
            Mark::At(position) if Some(position.nonce) != self.stored.nonce() => false,
            Mark::At(position) if position.events == self.saved() => {
                position.is_leased == self.is_leased()
            }
            Mark::At(position) => position.events < self.saved(),
        };
        if !is_known {
            self.catch_up(process).await?;
        }
        Ok(())
    }

    /// Commits the unsaved events.
    ///
    /// After `Refusal::Error` the same commit may be tried again, with nothing changed in between.
    pub(crate) async fn commit(
        &mut self,
        process: &Process,
        watchers: &Watchers,
        terms: Terms,
    ) -> Result<Appended, Refusal> {
        let id = self.unsure.unwrap_or_else(|| process.random());
        let mut backoff = Backoff::new();
        let mut bytes;
        let appended = loop {
            let append = self.append(id, watchers, terms);
            let events = append.events.iter().map(String::as_bytes);
            bytes = events.map(load::size_in_memory).sum();
            match process.backend().append(append).await {
                Ok(appended) => break appended,
                Err(Refusal::Error(error)) => {
                    self.unsure = Some(id);
                    backoff.after(error).await.map_err(Refusal::Error)?;
                }
                Err(refusal) if self.unsure.is_none() => return Err(refusal),
                Err(refusal) => {
                    let found = self.read_back(process, id, terms.lease).await;
                    let found = found.map_err(Refusal::Error)?;
                    self.unsure = None;
                    break found.ok_or(refusal)?;
                }
            }
        };
        let first_new = self.saved();
        self.mark_saved(appended, terms.lease, bytes);
        watchers.observe(&self.fold, first_new);
        self.announce(process, appended, terms);
        Ok(appended)
    }

    fn append(&self, id: u64, watchers: &Watchers, terms: Terms) -> Append {
        let fold = &self.fold;
        // The fold's "at once" would jump the queue of all that is due already.
        let latest = fold.trace.at(fold.trace.len() - 1).time;
        let wake_at = terms.head.wake_at.map(|time| time.max(latest));
        let budgets = index::budget_writes(fold, self.saved(), &self.changes);
        let mut handoffs = fold
            .trace
            .since(self.saved())
            .filter_map(Event::get::<Handoff>);
        Append {
            thread: fold.thread,
            nonce: fold.opened().nonce,
            id,
            seq: self.saved(),
            open: self.is_new().then(|| index::identity(fold)),
            events: fold.trace.since(self.saved()).map(Event::encode).collect(),
            lease: terms.lease,
            head: Head {
                wake_at,
                ..terms.head
            },
            unsent: index::unsent(fold, terms.lease),
            agent: handoffs.next_back().map(|handoff| handoff.agent.clone()),
            not_after: terms.not_after,
            requests: index::request_rows(fold, &self.changes),
            effects: index::effect_writes(fold, self.saved(), &self.changes),
            rejections: index::new_rejections(fold, &self.changes),
            notices: watchers.notices(fold, &self.stored.fold, &self.changes, &budgets),
            budgets,
        }
    }

    /// The append whose reply was lost, if it is in the store.
    async fn read_back(
        &self,
        process: &Process,
        id: u64,
        lease: Lease,
    ) -> Result<Option<Appended>, StoreError> {
        let read = || {
            process
                .backend()
                .read(self.fold.thread, self.saved(), Some(1))
        };
        let Some(snapshot) = patiently(read).await? else {
            return Ok(None);
        };
        let has_lease = match lease {
            Lease::Take(epoch, _) | Lease::Keep(epoch) => snapshot.row.epoch == Some(epoch),
            Lease::End(_) | Lease::Outside => false,
        };
        let own = snapshot
            .events
            .first()
            .filter(|event| event.append == Some(id));
        Ok(own.map(|event| Appended {
            time: event.time,
            has_lease,
        }))
    }

    fn mark_saved(&mut self, appended: Appended, lease: Lease, bytes: u64) {
        let time = appended.time;
        for seq in self.saved()..self.fold.trace.len() {
            self.fold.trace.at_mut(seq).time = time;
            // It is folded apart, since `fold` may have taken a route that no event carries.
            let event = self.fold.trace.shared(seq).clone();
            Arc::make_mut(&mut self.stored.fold).apply(event, &mut Changes::default());
        }
        self.unsure = None;
        self.changes = Changes::default();
        self.stored.bytes += bytes;
        self.stored.clock = Clock::at(time);
        match lease {
            Lease::Take(_, length) => self.stored.leased_until = Some(time + length),
            Lease::End(_) => self.stored.leased_until = None,
            Lease::Keep(_) | Lease::Outside => {}
        }
    }

    /// Tells this process's watchers of a commit, and the thread's runner if that is someone else.
    fn announce(&self, process: &Process, appended: Appended, terms: Terms) {
        let thread = self.fold.thread;
        process.set_clock(self.stored.clock);
        process.recent.keep(&self.stored);
        let position = Position {
            nonce: self.fold.opened().nonce,
            events: self.saved(),
            state: terms.head.state,
            is_leased: appended.has_lease || self.is_leased(),
        };
        process.recent.announce(thread, Mark::At(position));
        if !appended.has_lease && !matches!(terms.lease, Lease::End(_)) {
            process.leases.nudge(thread, self.saved());
        }
    }
}
