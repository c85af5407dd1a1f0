//! The work that is under way in a run: at most one piece for each site (invariant 5).

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::{Instrument, Span};

use super::leased::Decisions;
use super::place::Place;
use crate::context::Stop;
use crate::effect::report::{Evidence, Source};
use crate::effect::{AnyEffect, Looked, Observation, OnCancel};
use crate::request::Gate;
use crate::runtime::deploy::Plan;
use crate::runtime::error::Error;
use crate::runtime::process::Host;
use crate::tool::{FormerKeys, Job};
use crate::trace::{
    Action, AttemptEnd, Body, EffectResult, Fold, Site, Tag, Timestamp, ToolOutput,
};

/// A tool or an effect node, with the plan that it is in.
#[derive(Clone)]
pub(super) struct PlannedJob {
    pub(super) job: Job,
    pub(super) plan: Plan,
}

/// An effect's code, with the plan that it is in.
#[derive(Clone)]
pub(super) struct PlannedEffect {
    pub(super) code: Arc<dyn AnyEffect>,
    pub(super) plan: Plan,
}

/// What a piece of work comes back with.
pub(super) enum Done {
    Step(Result<Vec<Body>, Stop>),
    Call(Result<ToolOutput, Stop>),
    Intend(PlannedJob, Result<Box<Intended>, Stop>),
    Attempt(Evidence),
    LookUp(Box<LookedUp>),
}

/// What `intend` and the gate say now.
pub(super) struct Intended {
    pub(super) action: Action,
    pub(super) former_keys: FormerKeys,
    /// After an approver's edit: the action without it.
    pub(super) unedited: Option<Action>,
    pub(super) gate: Option<Gate>,
}

pub(super) struct LookedUp {
    pub(super) planned: PlannedEffect,
    /// No later than the look-up's start.
    pub(super) began: Timestamp,
    pub(super) found: Looked,
}

/// A piece of work that has not started.
pub(super) struct Task {
    future: BoxFuture<'static, Done>,
    attempt: Option<InFlight>,
}

impl Task {
    pub(super) fn new(span: Span, work: impl Future<Output = Done> + Send + 'static) -> Self {
        Self {
            future: Box::pin(work.instrument(span)),
            attempt: None,
        }
    }

    pub(super) fn sending(self, attempt: InFlight) -> Self {
        Self {
            attempt: Some(attempt),
            ..self
        }
    }
}

pub(super) struct InFlight {
    pub(super) effect: Tag,
    pub(super) number: u32,
    pub(super) on_cancel: OnCancel,
}

impl InFlight {
    fn abandoned(&self) -> Evidence {
        let message = "it was abandoned when the turn was cancelled";
        Evidence {
            effect: self.effect,
            source: Source::Attempt(self.number),
            seen: Observation::new(AttemptEnd::Unknown, message),
        }
    }
}

struct Work {
    place: Place,
    attempt: Option<InFlight>,
    /// Tells this piece from an earlier one at its site, whose result may still arrive.
    id: u64,
    /// `None` once it is done.
    abort: Option<AbortHandle>,
}

impl Work {
    /// Whether it is still of use after outside input.
    fn stands(&self, fold: &Fold, decisions: Decisions) -> bool {
        let site = self.place.site;
        if let Some(attempt) = &self.attempt {
            let is_done = self.abort.is_none();
            return is_done || !fold.is_over(site) || attempt.on_cancel == OnCancel::Finish;
        }
        if fold.open_effect_at(site).is_some() {
            return true;
        }
        let is_current = !fold.is_over(site) && site.step == fold.step;
        let is_settled = fold
            .events_at(site)
            .any(|event| event.get::<EffectResult>().is_some());
        let has_its_ground = site.call.is_some() || decisions == Decisions::NoneDropped;
        is_current && !is_settled && has_its_ground
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if let Some(abort) = &self.abort {
            abort.abort();
        }
    }
}

struct Delivery {
    site: Site,
    id: u64,
    done: Done,
}

#[derive(Default)]
pub(super) struct Works {
    by_site: BTreeMap<Site, Work>,
    done: VecDeque<Delivery>,
    /// Made for the first piece that has to wait.
    channel: Option<(UnboundedSender<Delivery>, UnboundedReceiver<Delivery>)>,
    last_id: u64,
}

impl Works {
    /// Work that ends without waiting costs no task. Other work gets one, so that it goes on while the
    /// runner commits.
    pub(super) fn start(&mut self, host: &dyn Host, place: &Place, task: Task) {
        let site = place.site;
        assert!(!self.has(site), "a site has one piece of work at a time");
        let Task {
            mut future,
            attempt,
        } = task;
        self.last_id += 1;
        let id = self.last_id;
        let abort = match future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(done) => {
                self.done.push_back(Delivery { site, id, done });
                None
            }
            Poll::Pending => {
                let (sender, _) = self.channel.get_or_insert_with(mpsc::unbounded_channel);
                let sender = sender.clone();
                let (abort, registration) = AbortHandle::new_pair();
                host.spawn(Box::pin(async move {
                    if let Ok(done) = Abortable::new(future, registration).await {
                        let _ = sender.send(Delivery { site, id, done });
                    }
                }));
                Some(abort)
            }
        };
        self.by_site.insert(
            site,
            Work {
                place: place.clone(),
                attempt,
                id,
                abort,
            },
        );
    }

    pub(super) fn has(&self, site: Site) -> bool {
        self.by_site.contains_key(&site)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_site.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.by_site.len()
    }

    pub(super) fn stop_all_but_attempts(&mut self) {
        self.collect();
        self.by_site.retain(|_, work| work.attempt.is_some());
    }

    /// Drops the work that outside input has made useless, and returns the ends of the attempts among it.
    pub(super) fn stop_obsolete(&mut self, fold: &Fold, decisions: Decisions) -> Vec<Evidence> {
        self.collect();
        let obsolete = self
            .by_site
            .extract_if(.., |_, work| !work.stands(fold, decisions));
        obsolete
            .filter_map(|(_, work)| work.attempt.as_ref().map(InFlight::abandoned))
            .collect()
    }

    pub(super) fn take_done(&mut self) -> Option<(Place, Done)> {
        self.collect();
        while let Some(Delivery { site, id, done }) = self.done.pop_front() {
            if self.by_site.get(&site).is_some_and(|work| work.id == id) {
                let work = self.by_site.remove(&site)?;
                return Some((work.place.clone(), done));
            }
        }
        None
    }

    /// Returns when some work is done.
    pub(super) async fn wait(&mut self) {
        if self.done.is_empty()
            && let Some((_, receiver)) = &mut self.channel
            && let Some(delivery) = receiver.recv().await
        {
            self.receive(delivery);
        }
    }

    fn collect(&mut self) {
        while let Some((_, receiver)) = &mut self.channel
            && let Ok(delivery) = receiver.try_recv()
        {
            self.receive(delivery);
        }
    }

    fn receive(&mut self, delivery: Delivery) {
        if let Some(work) = self.by_site.get_mut(&delivery.site)
            && work.id == delivery.id
        {
            work.abort = None;
            self.done.push_back(delivery);
        }
    }
}

/// What a halted run must still report (invariant 7). Its attempts in flight run to their end.
pub(crate) struct Leftovers {
    works: Works,
    evidence: VecDeque<Evidence>,
    /// Why the run halted, unless it simply lost its lease.
    pub(crate) error: Option<Error>,
}

impl Leftovers {
    pub(super) fn new(mut works: Works, evidence: Vec<Evidence>, error: Option<Error>) -> Self {
        works.stop_all_but_attempts();
        Self {
            works,
            evidence: evidence.into(),
            error,
        }
    }

    pub(crate) async fn next(&mut self) -> Option<Evidence> {
        while self.evidence.is_empty() && !self.works.is_empty() {
            self.works.wait().await;
            if let Some((_, Done::Attempt(evidence))) = self.works.take_done() {
                self.evidence.push_back(evidence);
            }
        }
        self.evidence.pop_front()
    }
}
