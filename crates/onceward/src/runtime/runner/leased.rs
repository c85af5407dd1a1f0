//! A thread whose lease this process has. It alone records and commits (invariant 1).

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::caller::Caller;
use super::place::Place;
use super::schedule::Schedule;
use crate::effect::report::{self, Arrival, Evidence};
use crate::runtime::engine::Engine;
use crate::runtime::error::Error;
use crate::runtime::journal::{Journal, Terms, index};
use crate::runtime::process::{Renewal, patiently};
use crate::store::{EffectRow, Epoch, Lease, Refusal, StoreError};
use crate::trace::digest::KeyHash;
use crate::trace::{
    Action, Body, Cancelled, EffectIntent, Event, Fold, Route, Site, Tag, ThreadId, Timestamp,
};

/// An event that is not saved yet. Its kind says whether it survives a catch-up (invariant 6).
///
/// The third kind is [`Evidence`], which always survives: its events are made again from it.
pub(super) enum Draft {
    /// It was made from the fold, so it is dropped when the fold changes.
    Decision(Body),
    /// Work produced it. It is kept, unless its turn is over or it rests on a dropped decision.
    Result(Body),
}

/// Why the runner must drop what it was deciding.
pub(super) enum Halt {
    /// Outside input arrived, and the fold has changed.
    CaughtUp(Decisions),
    LeaseLost,
    Failed(Error),
}

pub(super) type Flow<T = ()> = Result<T, Halt>;

/// What a catch-up did to the unsaved decisions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decisions {
    NoneDropped,
    Dropped,
}

/// The store's reply to a commit that may hold an intent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Saved,
    OnHold,
    KeyTaken,
    /// A budget has no room for it, or its key has a rejection that nobody was shown.
    AgainstBooks,
    /// It was not offered to the store: it waits in line, or its thread is being cancelled.
    PutOff,
}

pub(super) struct LeasedThread<'a> {
    engine: &'a Engine,
    journal: &'a mut Journal,
    caller: &'a mut Caller,
    epoch: Epoch,
    /// A new thread has no lease to renew until its first commit.
    renewal: Option<Renewal>,
    schedule: Schedule,
    /// The `seq` of each unsaved `Draft::Result`.
    results: Vec<u64>,
    /// It stays here until its events are saved (invariant 7).
    evidence: Vec<Evidence>,
}

impl<'a> LeasedThread<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        journal: &'a mut Journal,
        caller: &'a mut Caller,
        epoch: Epoch,
        resumes: bool,
    ) -> Self {
        let mut schedule = Schedule::default();
        if resumes {
            schedule.resume();
        }
        let mut thread = Self {
            engine,
            journal,
            caller,
            epoch,
            renewal: None,
            schedule,
            results: Vec::new(),
            evidence: Vec::new(),
        };
        if !thread.journal.is_new() {
            thread.keep_renewed(Instant::now());
        }
        thread
    }

    fn keep_renewed(&mut self, taken: Instant) {
        let Engine { process, deploy } = self.engine;
        let lease = (self.fold().thread, self.epoch);
        self.renewal = Some(process.leases.keep_renewed(lease, deploy.lease, taken));
    }

    pub(super) fn fold(&self) -> &Fold {
        &self.journal.fold
    }

    /// The fold of the saved events alone.
    pub(super) fn saved_fold(&self) -> Arc<Fold> {
        self.journal.stored.fold.clone()
    }

    /// What its saved events take in memory.
    pub(super) fn bytes(&self) -> u64 {
        self.journal.stored.bytes
    }

    /// Whether a caller waits for the end of this run.
    pub(super) fn is_awaited(&self) -> bool {
        self.caller.is_waiting()
    }

    pub(super) fn wake(&mut self, site: Site) {
        self.schedule.wake(site);
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub(super) fn now(&self) -> Timestamp {
        self.journal.now()
    }

    /// The `seq` of the next event.
    pub(super) fn len(&self) -> u64 {
        self.fold().trace.len()
    }

    pub(super) fn unsaved(&self) -> u64 {
        self.journal.unsaved()
    }

    pub(super) fn is_saved(&self, event: &Event) -> bool {
        event.seq < self.journal.saved()
    }

    pub(super) fn fresh_tag(&self) -> Tag {
        self.journal.fresh_tag(&self.engine.process)
    }

    /// How often a failed step is tried again.
    pub(super) fn retries(&self) -> u32 {
        self.engine.deploy.retries
    }

    /// How many leases in a row ran out before this one. Only the first call counts them.
    pub(super) fn take_crashes(&mut self) -> u32 {
        std::mem::take(&mut self.journal.stored.takeovers)
    }

    pub(super) fn touch(&mut self, site: Site) {
        self.schedule.touch(site);
    }

    pub(super) fn snooze(&mut self, site: Site, time: Duration) {
        self.schedule.snooze(site, self.now() + time);
    }

    pub(super) fn record(&mut self, place: &Place, draft: Draft) {
        let body = match draft {
            Draft::Decision(body) => body,
            Draft::Result(body) => {
                self.results.push(self.len());
                body
            }
        };
        self.touch(place.site);
        self.journal.push(place.event(body));
    }

    /// Records a decision that carries out this person's word.
    pub(super) fn record_for(&mut self, actor: Option<String>, place: &Place, body: Body) {
        self.touch(place.site);
        self.journal.push(Event {
            actor,
            ..place.event(body)
        });
    }

    /// Records what an attempt or a look-up has shown.
    pub(super) fn witness(&mut self, evidence: Evidence) {
        let Some(effect) = self.fold().effect(evidence.effect) else {
            return;
        };
        let place = Place::of(effect.first());
        for body in report::weigh(&effect, &evidence, Arrival::InTime, self.now()) {
            self.record(&place, Draft::Decision(body));
        }
        self.evidence.push(evidence);
    }

    pub(super) fn take_route(&mut self, route: Route) {
        self.journal.take_route(route);
    }

    /// Drops the unsaved events from `len` on, and stays at the current step.
    pub(super) fn take_back(&mut self, len: u64) {
        let step = self.fold().step;
        let node = self.fold().at.clone();
        self.journal.truncate(len);
        self.results.retain(|seq| *seq < len);
        if self.fold().step != step {
            self.journal.fold.move_to(step, node);
        }
    }

    pub(super) async fn save(&mut self) -> Flow {
        if self.unsaved() > 0 {
            self.commit(self.lease_to_go_on(), None).await?;
        }
        Ok(())
    }

    /// Commits an intent with all before it. One that the store turns away is dropped.
    pub(super) async fn save_intent(
        &mut self,
        place: &Place,
        intent: EffectIntent,
        not_after: Option<Timestamp>,
    ) -> Flow<Admission> {
        self.record(place, Draft::Decision(Body::EffectIntent(intent)));
        let admission = self.commit(self.lease_to_go_on(), not_after).await?;
        if admission != Admission::Saved {
            self.take_back(self.len() - 1);
        }
        Ok(admission)
    }

    pub(super) async fn end_lease(&mut self) -> Flow {
        let lease = if self.journal.is_new() {
            Lease::Outside
        } else {
            Lease::End(self.epoch)
        };
        self.commit(lease, None).await?;
        Ok(())
    }

    /// A new thread's lease is taken with its first commit.
    fn lease_to_go_on(&self) -> Lease {
        if self.journal.is_new() {
            Lease::Take(self.epoch, self.engine.deploy.lease)
        } else {
            Lease::Keep(self.epoch)
        }
    }

    async fn commit(&mut self, lease: Lease, not_after: Option<Timestamp>) -> Flow<Admission> {
        let head = index::head_with(self.fold(), |site, time| {
            self.schedule.wake_time(site, time)
        });
        let terms = Terms {
            lease,
            head,
            not_after,
        };
        let Engine { process, deploy } = self.engine;
        let began = Instant::now();
        let appended = loop {
            match self.journal.commit(process, &deploy.watchers, terms).await {
                Ok(appended) => break appended,
                Err(Refusal::Hold) => return Ok(Admission::OnHold),
                Err(Refusal::KeyTaken) => return Ok(Admission::KeyTaken),
                Err(Refusal::Rejected | Refusal::OverBudget) => return Ok(Admission::AgainstBooks),
                Err(Refusal::Stale | Refusal::Late) => {
                    return Err(Halt::CaughtUp(self.catch_up().await?));
                }
                Err(Refusal::LeaseLost) => return Err(Halt::LeaseLost),
                Err(Refusal::Missing) => return Err(Halt::Failed(Error::UnknownThread)),
                Err(Refusal::Error(error)) => self.outlast(error)?,
            }
        };
        self.results.clear();
        self.evidence.clear();
        if let Lease::Take(..) = lease {
            self.keep_renewed(began);
        }
        // An intent whose commit was read back is ours to send, even if the lease has gone since.
        if let Some(renewal) = &self.renewal
            && !appended.has_lease
        {
            renewal.mark_lost();
        }
        Ok(Admission::Saved)
    }

    /// A fault of the store has lasted. The caller is told, and the runner keeps its results and tries on.
    fn outlast(&mut self, error: StoreError) -> Flow {
        if self.journal.is_new() || !self.engine.process.outlasts(&error) {
            return Err(Halt::Failed(error.into()));
        }
        tracing::warn!(%error, "the store is unreachable; nothing is sent until it is back");
        self.caller.reply(|| Err(error.into()));
        Ok(())
    }

    /// Every claim of the action's key, oldest first.
    pub(super) async fn claims(&mut self, action: &Action) -> Flow<Vec<EffectRow>> {
        let key = KeyHash::new(&self.fold().opened().tenant, &action.kind, &action.key);
        let store = self.engine.process.backend();
        self.ask_store(|| store.claims(key)).await
    }

    /// Reads from the store, and outlasts its faults.
    pub(super) async fn ask_store<T, F>(&mut self, read: impl Fn() -> F) -> Flow<T>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        loop {
            match patiently(&read).await {
                Ok(found) => return Ok(found),
                Err(error) => self.outlast(error)?,
            }
        }
    }

    /// Another thread, unless it is erased or damaged.
    pub(super) async fn read_other(&mut self, thread: ThreadId) -> Flow<Option<Journal>> {
        loop {
            match Journal::read(&self.engine.process, thread).await {
                Ok(other) => return Ok(Some(other)),
                Err(Error::Store(error)) if error.is_transient() => self.outlast(error)?,
                Err(_) => return Ok(None),
            }
        }
    }

    /// Returns on outside input, and on the loss of the lease.
    pub(super) async fn signalled(&self) {
        match &self.renewal {
            Some(renewal) => renewal.woken().await,
            None => std::future::pending().await,
        }
    }

    /// Halts if the lease is lost, or if outside input has arrived.
    pub(super) async fn heed_signals(&mut self) -> Flow {
        let Some(renewal) = &self.renewal else {
            return Ok(());
        };
        if renewal.is_lost() {
            return Err(Halt::LeaseLost);
        }
        if renewal.take_event_count() > self.journal.saved() {
            return Err(Halt::CaughtUp(self.catch_up().await?));
        }
        Ok(())
    }

    /// Reads the outside input, and puts the drafts that survive it after it.
    async fn catch_up(&mut self) -> Flow<Decisions> {
        let site = self.fold().site();
        let node = self.fold().at.clone();
        let first_unseen = self.journal.saved();
        let drafts = loop {
            match self.journal.catch_up(&self.engine.process).await {
                Ok(drafts) => break drafts,
                Err(Error::Store(error)) => self.outlast(error)?,
                Err(error) => return Err(Halt::Failed(error)),
            }
        };

        let decisions = self.keep_results(drafts);
        // A route that no event carries is a decision too, and stands if all before it do.
        let route_stands = decisions == Decisions::NoneDropped && !self.fold().is_over(site);
        if route_stands && self.fold().step != site.step {
            self.journal.fold.move_to(site.step, node);
        }

        self.schedule.end_snoozes();
        let is_cancel = |event: &Event| event.get::<Cancelled>().is_some();
        if self.fold().trace.since(first_unseen).any(is_cancel) {
            self.schedule.resume();
        }
        for evidence in std::mem::take(&mut self.evidence) {
            self.witness(evidence);
        }
        Ok(decisions)
    }

    fn keep_results(&mut self, drafts: Vec<Event>) -> Decisions {
        let results = std::mem::take(&mut self.results);
        let mut decisions = Decisions::NoneDropped;
        for mut event in drafts {
            if results.contains(&event.seq) && result_stands(self.fold(), &event, decisions) {
                if decisions == Decisions::Dropped {
                    event.route = None;
                }
                self.results.push(self.len());
                self.journal.push(event);
            } else {
                self.schedule.untouch(event.site());
                decisions = Decisions::Dropped;
            }
        }
        decisions
    }

    /// Drops the drafts for good, and gives back the evidence that is not saved.
    pub(super) fn give_up(self) -> Vec<Evidence> {
        self.journal.abandon();
        self.evidence
    }
}

/// A step's result may rest on a decision before it. A call's never does.
fn result_stands(fold: &Fold, result: &Event, earlier: Decisions) -> bool {
    let site = result.site();
    if site == Site::BETWEEN_TURNS {
        return true;
    }
    if site.subcall.is_some() {
        return fold.is_open_subcall(site) && !fold.is_called_off(site);
    }
    let is_over = fold.is_over(site);
    match result.call {
        Some(_) => matches!(result.body, Body::ToolOutput(_)) || !is_over,
        None => !is_over && earlier == Decisions::NoneDropped,
    }
}
