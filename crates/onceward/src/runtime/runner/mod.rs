//! The runner: while it holds a thread it folds, decides, does and appends.
//!
//! Events gather in the journal and share a commit. They are saved before a tool or an effect is
//! entered, whenever the runner is about to wait, and with the release of the lease.

mod calls;
mod commit;
mod gate;
mod nodes;
mod recover;
mod send;
mod spans;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tracing::Instrument;

use self::work::{Done, Works};
use super::agent::Plan;
use super::drive::Caller;
use super::journal::Journal;
use super::leases::Registration;
use super::{Catalog, Error};
use crate::effect::report::Ended;
use crate::step_error::{StepError, StepErrorKind, clip};
use crate::store::Epoch;
use crate::trace::{
    Body, Event, Expired, Failure, FailureKind, Fold, Route, Site, Sleep, SleepReason, State,
    Timestamp, Wait, whole_ms,
};

/// Steps that never wait still commit, and let other tasks run, this often.
const MAX_UNSAVED: u64 = 128;
/// A thread whose holders died this often in a row fails, so that it cannot take every worker down.
const MAX_TAKEOVERS: u32 = 3;

pub(super) struct Start {
    pub(super) epoch: Epoch,
    pub(super) plan: Option<Plan>,
    /// Failed and sleeping work is started once, before its time.
    pub(super) resumes: bool,
}

/// Why the runner must drop what it was deciding.
enum Halt {
    /// Outside input arrived, and the fold has changed.
    CaughtUp,
    Lost,
    Failed(Error),
}

type Flow<T = ()> = Result<T, Halt>;

/// Where an event comes from.
#[derive(Clone)]
struct Place {
    site: Site,
    origin: Option<Arc<str>>,
}

impl Place {
    fn of(event: &Event) -> Self {
        Self {
            site: event.site(),
            origin: event.origin.clone(),
        }
    }

    fn node(&self) -> &str {
        self.origin.as_deref().unwrap_or_default()
    }
}

pub(super) struct Runner<'a> {
    catalog: &'a Catalog,
    journal: &'a mut Journal,
    caller: &'a mut Caller,
    epoch: Epoch,
    registration: Registration,
    /// By turn. An open effect may belong to an earlier one.
    plans: BTreeMap<u32, Plan>,
    works: Works,
    /// The unsaved events that work produced. They outlive a catching up, and decisions do not.
    results: Vec<u64>,
    /// The ends of attempts, and look-ups that found the action done, until they are saved.
    endings: Vec<Ended>,
    resumes: bool,
    /// The sites that `resumes` has been spent on.
    resumed: BTreeSet<Site>,
    /// Sites that were found as blocked as their last event says, with the time of the next look.
    snoozed: BTreeMap<Site, Timestamp>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        catalog: &'a Catalog,
        journal: &'a mut Journal,
        caller: &'a mut Caller,
        start: Start,
    ) -> Self {
        Self {
            registration: Registration::new(
                &catalog.shared,
                journal.fold.thread,
                start.epoch,
                catalog.config.lease,
            ),
            plans: start
                .plan
                .map(|plan| (plan.turn.number, plan))
                .into_iter()
                .collect(),
            works: Works::new(catalog.shared.host.clone()),
            catalog,
            journal,
            caller,
            epoch: start.epoch,
            results: Vec::new(),
            endings: Vec::new(),
            resumes: start.resumes,
            resumed: BTreeSet::new(),
            snoozed: BTreeMap::new(),
        }
    }

    /// Runs until nothing is due. It returns false if the thread was lost to another holder.
    pub(super) async fn run(mut self) -> Result<bool, Error> {
        let span = spans::turn(self.fold());
        async {
            self.back_off_after_crashes();
            let halt = loop {
                match self.cycle().await {
                    Ok(true) => return Ok(true),
                    Ok(false) | Err(Halt::CaughtUp) => {}
                    Err(halt) => break halt,
                }
            };
            Box::pin(self.hand_over(halt)).await.map(|()| false)
        }
        .instrument(span)
        .await
    }

    /// Does one thing, and returns true once the lease is released.
    async fn cycle(&mut self) -> Flow<bool> {
        let signal = &self.registration.signal;
        if signal.lost.load(SeqCst) {
            return Err(Halt::Lost);
        }
        if signal.events.swap(0, SeqCst) > self.journal.saved {
            return Err(self.catch_up().await);
        }
        tokio::task::coop::consume_budget().await;
        if let Some((place, done)) = self.works.take_done() {
            self.finish(place, done).await?;
            return Ok(false);
        }
        if self.journal.unsaved() >= MAX_UNSAVED {
            self.save().await?;
        }
        let draining = self.catalog.shared.leases.is_draining();
        if draining {
            self.works.stop_unless(|_, work| work.attempt.is_some());
        } else if self.advance().await? {
            return Ok(false);
        }
        if self.works.is_empty() {
            return self.release().await.map(|()| true);
        }
        self.save().await?;
        let timer = self
            .next_wake()
            .filter(|_| !draining)
            .map(|time| time.since(self.now()).max(Duration::from_millis(1)));
        tokio::select! {
            biased;
            () = self.works.wait() => {}
            () = self.registration.signal.wake.notified() => {}
            () = tokio::time::sleep(timer.unwrap_or(Duration::from_hours(1))) => {}
        }
        Ok(false)
    }

    /// Starts or decides one thing that is due, and says whether there was one.
    async fn advance(&mut self) -> Flow<bool> {
        let now = self.now();
        let expired = self
            .fold()
            .open_requests()
            .find(|request| request.expires_at().is_some_and(|end| end <= now));
        if let Some(request) = expired {
            let body = Body::Expired(Expired {
                request: request.tag,
            });
            self.record(
                &Place {
                    origin: None,
                    ..Place::of(request.event())
                },
                body,
            );
            return Ok(true);
        }
        let mut step_is_due = false;
        for (site, wait) in self.fold().waits() {
            match self
                .fold()
                .open_effect_at(site)
                .and_then(|tag| self.fold().effect(tag))
            {
                _ if !self.is_due(site, wait) => {}
                Some(effect) => return Box::pin(self.recover(effect)).await.map(|()| true),
                None => step_is_due = true,
            }
        }
        if step_is_due {
            self.advance_step().await
        } else {
            Ok(false)
        }
    }

    async fn finish(&mut self, place: Place, done: Done) -> Flow {
        match done {
            Done::Step(outputs) => self.finish_step(&place, outputs),
            Done::Call(output) => self.finish_call(&place, output),
            Done::Intended(job, intended) => {
                return self.finish_intend(&place, &job, intended).await;
            }
            Done::Attempt(ended) => self.finish_attempt(ended),
            Done::LookUp(began, found) => {
                return Box::pin(self.finish_look_up(&place, began, found)).await;
            }
        }
        Ok(())
    }

    fn fold(&self) -> &Fold {
        &self.journal.fold
    }

    fn now(&self) -> Timestamp {
        self.journal.now()
    }

    fn is_due(&self, site: Site, wait: Wait) -> bool {
        // An open request's wake time is its expiry, and only an `Expired` event ends its wait.
        if wait.state == State::Waiting && !wait.resumable {
            return false;
        }
        let is_resumed = self.resumes && wait.resumable && !self.resumed.contains(&site);
        !self.works.has(site)
            && (is_resumed
                || wait
                    .wake_at
                    .is_some_and(|time| self.snooze_end(site, time) <= self.now()))
    }

    fn snooze_end(&self, site: Site, wake_at: Timestamp) -> Timestamp {
        self.snoozed.get(&site).copied().unwrap_or(wake_at)
    }

    /// The next wake time of idle work. What is due already waits for a running call to make room.
    fn next_wake(&self) -> Option<Timestamp> {
        let idle = self
            .fold()
            .waits()
            .into_iter()
            .filter(|(site, wait)| !self.works.has(*site) && wait.state != State::Running);
        let earliest = idle
            .filter_map(|(site, wait)| Some(self.snooze_end(site, wait.wake_at?)))
            .min()?;
        Some(if earliest <= self.now() {
            self.now() + Duration::from_millis(50)
        } else {
            earliest
        })
    }

    /// The plan of the turn that this place is in. If it cannot be made, the place is parked.
    async fn plan(&mut self, place: &Place) -> Option<Plan> {
        let turn = place.site.turn;
        if !self.plans.contains_key(&turn) {
            let trace = &self.fold().trace;
            let opening = || {
                trace
                    .iter()
                    .filter(|event| event.turn == turn)
                    .find_map(Event::get)
            };
            let planned = match trace
                .turn_input()
                .filter(|_| trace.turn() == turn)
                .or_else(opening)
            {
                Some(input) => self.catalog.plan(self.fold(), turn, input).await,
                None => Err(Error::Build("its input is not in the trace".to_owned())),
            };
            match planned {
                Ok(plan) => drop(self.plans.insert(turn, plan)),
                Err(error) => self.park(place, error.to_string()),
            }
        }
        self.plans.get(&turn).cloned()
    }

    /// Records a decision.
    fn record(&mut self, place: &Place, body: Body) {
        let Site { turn, step, call } = place.site;
        self.touch(place.site);
        self.journal.push(Event {
            origin: place.origin.clone(),
            step,
            call,
            ..Event::new(turn, body)
        });
    }

    /// Records what work produced.
    fn record_result(&mut self, place: &Place, body: Body) {
        self.results.push(self.fold().trace.len());
        self.record(place, body);
    }

    fn touch(&mut self, site: Site) {
        self.snoozed.remove(&site);
        if self.resumes {
            self.resumed.insert(site);
        }
    }

    fn fail(&mut self, place: &Place, error: StepError) {
        let is_failure = |event: &&Event| {
            matches!(
                event.get(),
                Some(Failure {
                    kind: FailureKind::Node,
                    ..
                })
            )
        };
        let failures = self
            .fold()
            .events_at(place.site)
            .rev()
            .take_while(is_failure)
            .count() as u32;
        let retries =
            error.kind == StepErrorKind::Transient && failures < self.catalog.config.retries;
        let asked_ms = whole_ms(
            error
                .retry_after
                .unwrap_or_default()
                .min(Duration::from_hours(1)),
        );
        let retry_in_ms = retries.then(|| asked_ms.max(1000 << failures.min(10)));
        self.record_result(
            place,
            Body::Failure(Failure {
                message: error.message,
                kind: FailureKind::Node,
                retry_in_ms,
            }),
        );
    }

    /// The code for this place is not in this deploy. Workers keep checking whether it is back.
    fn park(&mut self, place: &Place, reason: String) {
        let body = Body::Failure(Failure {
            message: clip(reason),
            kind: FailureKind::Parked,
            retry_in_ms: Some(1000),
        });
        self.block(place, body, Duration::from_secs(60));
    }

    /// Records why a place cannot go on. If its last event says so already, it is only looked at again
    /// later, so that a long wait does not grow the trace.
    fn block(&mut self, place: &Place, body: Body, longest: Duration) {
        match self.blocked_since(place.site, &body) {
            Some(since) => {
                self.snooze(
                    place.site,
                    (self.now().since(since) / 4).clamp(Duration::from_millis(250), longest),
                );
            }
            None => self.record(place, body),
        }
    }

    fn blocked_since(&self, site: Site, body: &Body) -> Option<Timestamp> {
        let effect = self
            .fold()
            .open_effect_at(site)
            .and_then(|tag| self.fold().effect(tag));
        let newest: Vec<_> = match &effect {
            Some(effect) => effect.events().rev().take(2).collect(),
            // A call's event ends the wait of its step as a whole.
            None if site.call.is_none() => self
                .fold()
                .step_events()
                .rev()
                .take_while(|event| event.site() == site)
                .take(2)
                .collect(),
            None => self.fold().events_at(site).rev().take(2).collect(),
        };
        // A reason that holds a time or a request id is never the same twice.
        let is_park = |body: &Body| {
            matches!(
                body,
                Body::Failure(Failure {
                    kind: FailureKind::Parked,
                    retry_in_ms: Some(_),
                    ..
                })
            )
        };
        let parks_on =
            is_park(body) && newest.len() == 2 && newest.iter().all(|event| is_park(&event.body));
        newest
            .first()
            .filter(|last| parks_on || last.body == *body)
            .map(|last| last.time)
    }

    fn snooze(&mut self, site: Site, time: Duration) {
        self.touch(site);
        self.snoozed.insert(site, self.now() + time);
    }

    fn back_off_after_crashes(&mut self) {
        let crashes = std::mem::take(&mut self.journal.takeovers);
        if crashes < MAX_TAKEOVERS {
            return;
        }
        for (site, wait) in self.fold().waits() {
            match self
                .fold()
                .open_effect_at(site)
                .and_then(|tag| self.fold().effect(tag))
            {
                _ if !self.is_due(site, wait) => {}
                Some(effect) => {
                    let for_ms = whole_ms(crate::effect::decide::backoff(&effect, self.now()));
                    self.record(
                        &Place::of(effect.first()),
                        Body::Sleep(Sleep {
                            reason: SleepReason::Timer,
                            for_ms,
                        }),
                    );
                }
                None if self.fold().at == Some(Route::End) => {}
                None => {
                    let place = Place {
                        site,
                        ..self.step_place()
                    };
                    self.fail(
                        &place,
                        format!(
                            "its process died or froze {crashes} times in a row while running it"
                        )
                        .into(),
                    );
                }
            }
        }
    }
}
