//! The work that is under way in a run: at most one piece for each site (invariant 5).

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use serde_json::Value;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::{Instrument, Span};

use super::leased::Decisions;
use super::permits::Permits;
use super::place::Place;
use crate::context::Stop;
use crate::effect::report::{Evidence, Source};
use crate::effect::{AnyEffect, Observation, OnCancel, Unstoppables};
use crate::request::{Approval, Gate};
use crate::runtime::deploy::Plan;
use crate::runtime::error::Error;
use crate::runtime::process::Host;
use crate::runtime::process::limiter::Permit;
use crate::step_error::StepError;
use crate::tool::{FormerKeys, Job, SequenceStep, Throttle, Undo};
use crate::trace::{
    Action, AttemptEnd, Audit, Body, Charge, EffectRecord, EffectState, Fold, Request, Site, Tag,
    Timestamp, ToolOutput,
};

/// A tool or an effect node, with the plan that it is in.
#[derive(Clone)]
pub(super) struct PlannedJob {
    pub(super) job: Job,
    pub(super) plan: Plan,
}

/// What a job is called with.
pub(super) enum JobInput {
    /// A call's arguments. An effect node's are null.
    Args(Value),
    Step(Box<OfStep>),
    /// With the effect to undo.
    Undo(Arc<Undo>, EffectRecord),
}

/// A step, and what it knows of its sequence.
pub(super) struct OfStep {
    pub(super) step: SequenceStep,
    pub(super) index: usize,
    pub(super) sequence: EffectRecord,
    pub(super) results: Value,
    /// The sequence's gate, and the request on which it was approved.
    pub(super) approval: Option<Arc<Approval>>,
    pub(super) card: Option<Request>,
}

/// An effect's code, with the plan that it is in.
#[derive(Clone)]
pub(super) struct PlannedEffect {
    pub(super) code: Arc<dyn AnyEffect>,
    pub(super) throttle: Throttle,
    pub(super) plan: Plan,
}

/// What a piece of work comes back with.
pub(super) enum Done {
    Step(Result<Vec<Body>, Stop>),
    Call(Result<ToolOutput, Stop>),
    Intend(PlannedJob, Result<Box<Intended>, Stop>),
    /// The end of an attempt, or a look-up that found the action done.
    Evidence(Evidence),
    /// Any other look-up.
    LookUp(Box<LookedUp>),
    /// With the number of events whose letters are delivered.
    Delivery(Result<u64, Error>),
}

/// What `intend` and the gate say now.
pub(super) struct Intended {
    pub(super) action: Action,
    pub(super) former_keys: FormerKeys,
    /// After an approver's edit: the action without it.
    pub(super) unedited: Option<Action>,
    pub(super) gate: Option<Gate>,
    /// The request node whose answer may meet the gate.
    pub(super) approved_at: Option<Arc<str>>,
    /// Those who approved it as a step of its sequence.
    pub(super) approvers: Vec<String>,
    /// One for each of the job's budgets.
    pub(super) charges: Vec<Charge>,
    /// Why a budget cannot make its charge. Then `charges` is not whole.
    pub(super) refusal: Option<StepError>,
    /// For a sequence, what each step will take from budgets of its own.
    pub(super) step_charges: Vec<Vec<Charge>>,
    pub(super) audit: Audit,
}

pub(super) struct LookedUp {
    pub(super) planned: PlannedEffect,
    /// No later than the look-up's start.
    pub(super) began: Timestamp,
    /// The `seq` of the effect's last event at its start.
    pub(super) after: u64,
    pub(super) found: NotDone,
}

pub(super) enum NotDone {
    Refused(String),
    Pending,
    Absent,
    CannotTell(String),
}

/// A piece of work that has not started.
pub(super) struct Task {
    future: BoxFuture<'static, Done>,
    purpose: Purpose,
}

pub(super) enum Purpose {
    Attempt(InFlight),
    LookUp(Tag),
    Delivery,
    Other,
}

impl Task {
    pub(super) fn new(span: Span, work: impl Future<Output = Done> + Send + 'static) -> Self {
        Self {
            future: Box::pin(work.instrument(span)),
            purpose: Purpose::Other,
        }
    }

    pub(super) fn with_purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }
}

pub(super) struct InFlight {
    pub(super) effect: Tag,
    pub(super) number: u32,
    pub(super) on_cancel: OnCancel,
    pub(super) unstoppables: Unstoppables,
}

impl InFlight {
    /// `None` if it must be waited for.
    fn abandon(&self) -> Option<Evidence> {
        if self.on_cancel == OnCancel::Finish {
            return None;
        }
        self.unstoppables.close();
        if self.unstoppables.are_running() {
            return None;
        }
        let message = "it was abandoned when the turn was cancelled";
        Some(Evidence {
            effect: self.effect,
            source: Source::Attempt(self.number),
            seen: Observation::new(AttemptEnd::Unknown, message),
        })
    }
}

struct Work {
    place: Place,
    purpose: Purpose,
    /// Tells this piece from an earlier one at its site, whose result may still arrive.
    id: u64,
    /// `None` once it is done.
    abort: Option<AbortHandle>,
}

impl Work {
    /// An attempt counts unless it is abandoned, and a look-up once it has ended (invariant 7).
    fn may_bring_evidence(&self) -> bool {
        match self.purpose {
            Purpose::Attempt(_) => true,
            Purpose::LookUp(_) => self.abort.is_none(),
            Purpose::Delivery | Purpose::Other => false,
        }
    }

    /// Whether it is still of use after outside input.
    fn stands(&self, fold: &Fold, decisions: Decisions) -> bool {
        let site = self.place.site;
        match self.purpose {
            Purpose::Attempt(_) | Purpose::Delivery => true,
            // It may yet find what was settled as not done.
            Purpose::LookUp(effect) => fold
                .effect(effect)
                .is_some_and(|effect| effect.state() != EffectState::Done),
            Purpose::Other if site.subcall.is_some() => {
                fold.is_open_subcall(site) && !fold.is_called_off(site)
            }
            Purpose::Other => {
                let is_current = !fold.is_over(site) && site.step == fold.step;
                let has_its_ground = site.call.is_some() || decisions == Decisions::NoneDropped;
                is_current && has_its_ground
            }
        }
    }

    /// The end of its attempt, if a cancel gives that up.
    fn abandon(&self, fold: &Fold) -> Option<Evidence> {
        match &self.purpose {
            Purpose::Attempt(attempt)
                if self.abort.is_some() && fold.is_called_off(self.place.site) =>
            {
                attempt.abandon()
            }
            _ => None,
        }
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
    pub(super) fn start(
        &mut self,
        host: &dyn Host,
        place: &Place,
        task: Task,
        permit: Option<Arc<Permit>>,
    ) {
        let site = place.site;
        assert!(!self.has(site), "a site has one piece of work at a time");
        let Task {
            mut future,
            purpose,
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
                    // Aborted work is under way until its task has dropped it.
                    drop(permit);
                }));
                Some(abort)
            }
        };
        self.by_site.insert(
            site,
            Work {
                place: place.clone(),
                purpose,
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
        self.by_site.retain(|_, work| work.may_bring_evidence());
    }

    /// Drops the work that outside input has made useless, and returns the ends of the attempts among it.
    pub(super) fn stop_obsolete(&mut self, fold: &Fold, decisions: Decisions) -> Vec<Evidence> {
        self.collect();
        let mut ends = Vec::new();
        self.by_site.retain(|_, work| match work.abandon(fold) {
            Some(end) => {
                ends.push(end);
                false
            }
            None => work.stands(fold, decisions),
        });
        ends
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
    /// Those of its attempts in flight.
    permits: Permits,
    evidence: VecDeque<Evidence>,
    /// Why the run halted, unless it simply lost its lease.
    pub(crate) error: Option<Error>,
}

impl Leftovers {
    pub(super) fn new(
        mut works: Works,
        mut permits: Permits,
        evidence: Vec<Evidence>,
        error: Option<Error>,
    ) -> Self {
        works.stop_all_but_attempts();
        permits.leave_lines();
        permits.keep_only(|site| works.has(site));
        Self {
            works,
            permits,
            evidence: evidence.into(),
            error,
        }
    }

    pub(crate) async fn next(&mut self) -> Option<Evidence> {
        while self.evidence.is_empty() && !self.works.is_empty() {
            self.works.wait().await;
            if let Some((_, Done::Evidence(evidence))) = self.works.take_done() {
                self.evidence.push_back(evidence);
            }
            self.permits.keep_only(|site| self.works.has(site));
        }
        self.evidence.pop_front()
    }
}
