//! A thread's fold in memory, and the store's copy of it: reading, committing and catching up.

mod decode;
pub(crate) mod index;
mod watchers;

use std::sync::Arc;

pub(crate) use decode::decode;
pub(crate) use watchers::{Subscriber, Watchers};

use super::error::Error;
use super::process::hub::Live;
use super::process::{Backoff, Clock, Process, patiently};
use crate::store::{Append, Appended, Head, Lease, Refusal, StoreError};
use crate::trace::{Changes, Event, Fold, Route, State, Tag, ThreadId, Timestamp};

#[derive(Clone)]
pub(crate) struct Journal {
    /// It includes the events that are not saved yet, with estimated times.
    pub(crate) fold: Fold,
    /// How many of its events are in the store.
    pub(crate) saved: u64,
    /// The end of the lease, as last seen, if anybody has one.
    pub(crate) leased_until: Option<Timestamp>,
    /// How many leases in a row have run out.
    pub(crate) takeovers: u32,
    clock: Clock,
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
        Self {
            fold: Fold::new(thread),
            saved: 0,
            leased_until: None,
            takeovers: 0,
            clock,
            changes: Changes::default(),
            unsure: None,
        }
    }

    pub(crate) async fn read(process: &Process, thread: ThreadId) -> Result<Self, Error> {
        let mut journal = Self::new(thread, Clock::at(Timestamp::default()));
        journal.catch_up(process).await?;
        Ok(journal)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) fn unsaved(&self) -> u64 {
        self.fold.trace.len() - self.saved
    }

    /// Whether the store does not know the thread yet.
    pub(crate) fn is_new(&self) -> bool {
        self.saved == 0
    }

    pub(crate) fn is_leased(&self) -> bool {
        self.leased_until.is_some_and(|end| self.now() < end)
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
            && seq >= self.saved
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
            self.fold = self.fold.prefix(self.saved);
            self.changes = Changes::default();
            for seq in self.saved..len {
                self.fold.apply(old.shared(seq).clone(), &mut self.changes);
            }
        }
        old.since(len).cloned().collect()
    }

    /// Drops the unsaved events for good, so that no later append is taken for theirs.
    pub(crate) fn abandon(&mut self) {
        self.truncate(self.saved);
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
        let thread = self.fold.thread;
        let snapshot = patiently(|| process.backend().read(thread, self.saved, None)).await?;
        let snapshot = snapshot.ok_or(Error::UnknownThread)?;
        if !self.is_new() && snapshot.row.nonce != self.fold.opened().nonce {
            return Err(Error::UnknownThread);
        }
        let events = decode::all_since(thread, self.saved, &snapshot)?;
        let dropped = self.truncate(self.saved);
        for event in events {
            self.fold.apply(Arc::new(event), &mut Changes::default());
        }
        self.saved = snapshot.row.events;
        self.takeovers = snapshot.row.takeovers;
        self.leased_until = snapshot.row.epoch.and(snapshot.row.due_at);
        self.unsure = None;
        self.set_clock(process, snapshot.now);
        Ok(dropped)
    }

    /// Adds the store's next event, which a listener was told of. Who has the lease is then unknown.
    pub(crate) fn take_in(&mut self, event: Arc<Event>) {
        self.truncate(self.saved);
        self.fold.apply(event, &mut Changes::default());
        self.saved += 1;
        self.leased_until = None;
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
        let appended = loop {
            match process
                .backend()
                .append(self.append(id, watchers, terms))
                .await
            {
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
        let first_new = self.saved;
        self.mark_saved(process, appended.time, terms.lease);
        watchers.observe(&self.fold, first_new);
        self.announce(process, first_new, appended, terms);
        Ok(appended)
    }

    fn append(&self, id: u64, watchers: &Watchers, terms: Terms) -> Append {
        let fold = &self.fold;
        // The fold's "at once" would jump the queue of all that is due already.
        let latest = fold.trace.at(fold.trace.len() - 1).time;
        let wake_at = terms.head.wake_at.map(|time| time.max(latest));
        let budgets = index::budget_writes(fold, self.saved, &self.changes);
        Append {
            thread: fold.thread,
            nonce: fold.opened().nonce,
            id,
            seq: self.saved,
            open: self.is_new().then(|| index::identity(fold)),
            events: fold.trace.since(self.saved).map(Event::encode).collect(),
            lease: terms.lease,
            head: Head {
                wake_at,
                ..terms.head
            },
            not_after: terms.not_after,
            requests: index::request_rows(fold, &self.changes),
            effects: index::effect_writes(fold, self.saved, &self.changes),
            rejections: index::new_rejections(fold, &self.changes),
            notices: watchers.notices(fold, self.saved, &self.changes, &budgets),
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
                .read(self.fold.thread, self.saved, Some(1))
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

    fn mark_saved(&mut self, process: &Process, time: Timestamp, lease: Lease) {
        for seq in self.saved..self.fold.trace.len() {
            self.fold.trace.at_mut(seq).time = time;
        }
        self.saved = self.fold.trace.len();
        self.unsure = None;
        self.changes = Changes::default();
        self.set_clock(process, time);
        match lease {
            Lease::Take(_, length) => self.leased_until = Some(time + length),
            Lease::End(_) => self.leased_until = None,
            Lease::Keep(_) | Lease::Outside => {}
        }
    }

    /// Tells this process's listeners of a commit, and the thread's runner if that is someone else.
    fn announce(&self, process: &Process, first_new: u64, appended: Appended, terms: Terms) {
        let fold = &self.fold;
        let goes_on = terms.head.state == State::Running || appended.has_lease || self.is_leased();
        process.hub.send(fold.thread, || Live::Recorded {
            nonce: fold.opened().nonce,
            events: (first_new..self.saved)
                .map(|seq| fold.trace.shared(seq).clone())
                .collect(),
            stopped: (!goes_on).then_some(terms.head.state),
        });
        if !appended.has_lease && !matches!(terms.lease, Lease::End(_)) {
            process.leases.nudge(fold.thread, self.saved);
        }
    }

    fn set_clock(&mut self, process: &Process, time: Timestamp) {
        self.clock = Clock::at(time);
        process.set_clock(self.clock);
    }
}
