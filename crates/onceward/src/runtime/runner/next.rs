//! What to do next: a pure function of the fold, the plans, the schedule and the time.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::place::Place;
use super::schedule::Schedule;
use super::subcalls;
use super::work::{JobInput, PlannedEffect, PlannedJob, Works};
use crate::effect::decide::may_have_landed;
use crate::effect::news;
use crate::effect::sequence::{self, Move};
use crate::graph::{FromTrace, Kind, ModelStep, ParallelStep, Plain, RequestStep};
use crate::request::Standing;
use crate::runtime::deploy::Plan;
use crate::submission::is_action_thread;
use crate::tool::{self, Job};
use crate::trace::{
    Body, EffectIntent, EffectRecord, EffectResult, Event, Fold, KnownBy, ModelOutput, Outcome,
    RequestKind, Route, Site, Sleep, SleepReason, State, SubcallRecord, Tag, Timestamp, ToolCall,
    ToolOutput, Wait,
};

const LEFT_OPEN: &str = "It is not settled yet, and the turn goes on without it.";
const CALLED_OFF: &str = "the turn was cancelled before it was sent";

/// One for each turn and agent. An open effect may belong to an earlier one.
#[derive(Default)]
pub(super) struct Plans(pub(super) Vec<Plan>);

impl Plans {
    pub(super) fn at(&self, fold: &Fold, site: Site) -> Option<&Plan> {
        let agent = fold.agent_at(site.turn, site.step);
        let mut plans = self.0.iter();
        plans.rfind(|plan| plan.turn.number == site.turn && plan.agent == agent)
    }
}

pub(super) enum Next {
    Expire(Tag),
    FinishTurn,
    MakePlan,
    /// The code for this place is not in this deploy.
    Park(String),
    StopAtLimit(String),
    /// The step was parked and is back, and its calls have reasons of their own to wait.
    Snooze,
    /// Take the route out of the step.
    Leave,
    RunStep(Plan, Arc<Plain>),
    CallModel(Arc<ModelStep>),
    Ask(Arc<RequestStep>),
    Sleep(FromTrace<Duration>),
    /// The call's output is known without running anything.
    EndCall(ToolOutput),
    StartJob(PlannedJob, JobInput),
    /// A parallel step has not made its calls.
    Branch(Arc<ParallelStep>),
    StartChildren(Plan),
    /// With the call's arguments.
    StartBackground(Value),
    /// The outbox has letters.
    Deliver,
    OpenQueued,
    /// A sequence waits for no step.
    Advance(Move),
    /// These events follow from the trace alone.
    Record(Vec<Body>),
    /// Kept news can be weighed only after this time.
    Wait(Duration),
    /// A person said that it was not done, and no look-up can check that.
    WriteOff(EffectRecord),
    LookUp(OpenEffect),
    /// Decide about an open effect, with no look-up.
    Recover(OpenEffect),
}

/// An open effect, with its code in this deploy.
pub(super) struct OpenEffect {
    pub(super) record: EffectRecord,
    pub(super) planned: PlannedEffect,
}

impl OpenEffect {
    /// What the author declares of this deploy's service says nothing of another one that got the attempts.
    pub(super) fn has_same_target(&self) -> bool {
        self.planned.code.settings().target == self.record.intent().action.target
    }
}

/// All that the decision may read.
pub(super) struct View<'a> {
    pub(super) fold: &'a Fold,
    pub(super) plans: &'a Plans,
    pub(super) schedule: &'a Schedule,
    pub(super) works: &'a Works,
    pub(super) now: Timestamp,
}

impl View<'_> {
    /// Expiries come first, then subcalls and open effects, then the current step.
    pub(super) fn next(&self) -> Option<(Place, Next)> {
        for request in self.fold.open_requests() {
            if request.expires_at().is_some_and(|end| end <= self.now) {
                let place = Place {
                    site: request.event().site(),
                    origin: None,
                };
                return Some((place, Next::Expire(request.tag)));
            }
        }
        if let Some(effect) = self.fold.open_effects().find(|one| self.may_leave(one)) {
            let output = ToolOutput::text(LEFT_OPEN);
            return Some((Place::of(effect.first()), Next::EndCall(output)));
        }
        let mut step_is_due = false;
        for (site, wait) in self.fold.waits() {
            if !self.is_due(site, wait) {
                continue;
            }
            if site == Site::BETWEEN_TURNS {
                let next = if self.fold.has_letters() {
                    Next::Deliver
                } else {
                    Next::OpenQueued
                };
                return Some((Place { site, origin: None }, next));
            }
            if let Some(effect) = self.fold.open_effect_at(site) {
                let place = Place::of(effect.first());
                let next = self.for_effect(&place, effect);
                return Some((place, next));
            }
            if let Some(subcall) = self.fold.subcall_at(site) {
                return self.for_subcall(&subcall);
            }
            step_is_due = true;
        }
        if step_is_due { self.for_step() } else { None }
    }

    /// How long until idle work is due. What is due already waits for a running call to make room.
    pub(super) fn time_to_wake(&self) -> Option<Duration> {
        let waits = self.fold.waits().into_iter();
        let idle =
            waits.filter(|(site, wait)| !self.works.has(*site) && wait.state != State::Running);
        let times =
            idle.filter_map(|(site, wait)| Some(self.schedule.wake_time(site, wait.wake_at?)));
        Some(match times.min()?.since(self.now) {
            Duration::ZERO => Duration::from_millis(50),
            left => left,
        })
    }

    fn is_due(&self, site: Site, wait: Wait) -> bool {
        !self.works.has(site) && self.schedule.is_due(site, wait, self.now)
    }

    /// Whether this is a follow-up that its attempt did not settle, and that nothing follows.
    fn may_leave(&self, effect: &EffectRecord) -> bool {
        let site = effect.first().site();
        let open_call = site.call.filter(|call| self.fold.open_calls.contains(call));
        let call = open_call.and_then(|call| self.fold.trace.call(call));
        let is_last = |plan: &Plan| {
            let job = plan.graph.job_of(self.fold, effect.first());
            job.is_ok_and(|job| job.follow_ups.is_empty())
        };
        call.is_some_and(|call| call.follows.is_some())
            && !self.fold.is_over(site)
            && !self.works.has(site)
            && effect.last().get::<EffectIntent>().is_none()
            && self.plans.at(self.fold, site).is_some_and(is_last)
    }

    /// For one that has no open effect.
    fn for_subcall(&self, subcall: &SubcallRecord) -> Option<(Place, Next)> {
        let place = Place::of(subcall.first());
        if subcall.result().is_some() {
            let undone = self.fold.effect(subcall.opening().effect)?;
            let bodies = sequence::after_undo(self.fold, subcall);
            return Some((Place::of(undone.first()), Next::Record(bodies)));
        }
        if self.fold.is_called_off(place.site) {
            let result = EffectResult {
                reason: Some(CALLED_OFF.to_owned()),
                ..EffectResult::new(Outcome::Failed, KnownBy::Runtime)
            };
            return Some((place, Next::Record(vec![Body::EffectResult(result)])));
        }
        let Some(plan) = self.plans.at(self.fold, place.site) else {
            return Some((place, Next::MakePlan));
        };
        // Not parked, since that would show nowhere after a cancel. A refused undo raises an alarm.
        if let Some(reason) = subcalls::refusal_of_undo(&plan.graph, self.fold, subcall) {
            let result = EffectResult {
                reason: Some(reason.to_owned()),
                ..EffectResult::new(Outcome::Refused, KnownBy::Runtime)
            };
            return Some((place, Next::Record(vec![Body::EffectResult(result)])));
        }
        let start = plan
            .graph
            .job_of(self.fold, subcall.first())
            .and_then(|job| {
                let input = subcalls::input_of(&plan.graph, self.fold, subcall)?;
                Ok(start_job(job, plan, input))
            });
        Some((place, start.unwrap_or_else(Next::Park)))
    }

    fn for_effect(&self, place: &Place, record: EffectRecord) -> Next {
        if record.is_sequence() {
            return Next::Advance(sequence::next_move(self.fold, &record));
        }
        match news::weigh_kept(&record.recovering(), self.now) {
            Ok(bodies) if bodies.is_empty() => {}
            Ok(bodies) => return Next::Record(bodies),
            Err(deadline) => return Next::Wait(deadline.plus_ms(1).since(self.now)),
        }
        let Some(plan) = self.plans.at(self.fold, place.site) else {
            return Next::MakePlan;
        };
        let job = plan.graph.job_of(self.fold, record.first());
        let no_effect = || format!("`{}` is no effect in this deploy", place.node());
        let with_code = job.and_then(|job| Ok((job, job.effect().ok_or_else(no_effect)?)));
        let (throttle, code) = match with_code {
            Ok((job, code)) => (job.throttle, code.clone()),
            Err(_) if record.write_off().is_some() => return Next::WriteOff(record),
            Err(reason) => return Next::Park(reason),
        };
        let has_look_up = code.settings().policy.guarantee.look_up;
        let planned = PlannedEffect {
            code,
            throttle,
            plan: plan.clone(),
        };
        let open = OpenEffect { record, planned };
        let can_look = has_look_up && open.has_same_target();
        if can_look && may_have_landed(&open.record) {
            Next::LookUp(open)
        } else if open.record.write_off().is_some() {
            Next::WriteOff(open.record)
        } else {
            Next::Recover(open)
        }
    }

    fn for_step(&self) -> Option<(Place, Next)> {
        let mut place = Place::of_step(self.fold);
        if self.fold.at == Some(Route::End) {
            return Some((place, Next::FinishTurn));
        }
        let Some(plan) = self.plans.at(self.fold, place.site) else {
            return Some((place, Next::MakePlan));
        };
        place
            .origin
            .get_or_insert_with(|| plan.graph.entry().clone());
        let kind = match self.kind_of(plan, place.node()) {
            Ok(kind) => kind,
            Err(reason) => return Some((place, Next::Park(reason))),
        };
        if let Some(reason) = self.limit_reached(plan, kind) {
            return Some((place, Next::StopAtLimit(reason)));
        }
        let next = match kind {
            Kind::Tools(step) => match step.parallel.as_ref().filter(|_| !self.has_made_calls()) {
                Some(parallel) => Next::Branch(parallel.clone()),
                None => return self.for_calls(place, plan, kind, step.concurrency),
            },
            Kind::Effect(_) if self.result_at(place.site).is_some() => Next::Leave,
            Kind::Effect(job) => start_job(job, plan, JobInput::Args(Value::Null)),
            Kind::Model(step) => Next::CallModel(step.clone()),
            Kind::Request(step) if self.is_answered(place.site, step) => Next::Leave,
            Kind::Request(step) => Next::Ask(step.clone()),
            Kind::Sleep(time) => Next::Sleep(time.clone()),
            Kind::Plain(step) => Next::RunStep(plan.clone(), step.clone()),
        };
        Some((place, next))
    }

    fn has_made_calls(&self) -> bool {
        self.fold
            .step_events()
            .any(|event| event.get::<ModelOutput>().is_some())
    }

    fn kind_of<'p>(&self, plan: &'p Plan, node: &str) -> Result<&'p Kind, String> {
        let Some(kind) = plan.graph.get(node) else {
            return Err(format!("this deploy has no node `{node}`"));
        };
        let has_calls = self.fold.step_events().any(|event| event.call.is_some());
        if has_calls && !matches!(kind, Kind::Tools(_)) {
            return Err(format!(
                "node `{node}` has open tool calls, but is no tool step in this deploy"
            ));
        }
        Ok(kind)
    }

    fn limit_reached(&self, plan: &Plan, kind: &Kind) -> Option<String> {
        let (graph_steps, max_tokens) = (plan.graph.limits().0, plan.max_tokens(self.fold));
        let turn_steps = self.fold.trace.turn_input()?.max_steps;
        let max_steps = graph_steps.min(turn_steps.unwrap_or(u32::MAX));
        if self.fold.step >= max_steps {
            return Some(format!("the turn reached its limit of {max_steps} steps"));
        }
        if matches!(kind, Kind::Model(_)) && self.fold.turn_tokens >= max_tokens {
            return Some(format!("the turn reached its limit of {max_tokens} tokens"));
        }
        None
    }

    fn is_answered(&self, site: Site, step: &RequestStep) -> bool {
        let mut requests = self.fold.requests_at(site);
        let Some(request) = requests.rfind(|request| request.kind == RequestKind::Question) else {
            return false;
        };
        // A yes that was given under a looser policy than today's does not count.
        let is_yes = request.decision().is_some_and(|vote| !vote.rejects());
        !is_yes || step.question.is_no_stricter_than(&request)
    }

    fn for_calls(
        &self,
        node: Place,
        plan: &Plan,
        step: &Kind,
        concurrency: usize,
    ) -> Option<(Place, Next)> {
        if self.fold.open_calls.is_empty() {
            return Some((node, Next::Leave));
        }
        if self.works.len() >= concurrency {
            return None;
        }
        for id in &self.fold.open_calls {
            let site = Site {
                call: Some(*id),
                ..node.site
            };
            if self
                .fold
                .wait_at(site)
                .is_some_and(|wait| self.is_due(site, wait))
            {
                let next = self.for_call(site, self.fold.trace.call(*id)?, plan, step);
                return Some((node.of_call(*id), next));
            }
        }
        self.works.is_empty().then_some((node, Next::Snooze))
    }

    fn for_call(&self, site: Site, call: &ToolCall, plan: &Plan, step: &Kind) -> Next {
        let not_run =
            |why: String| Next::EndCall(ToolOutput::error(format!("{}{why}", tool::NOT_RUN)));
        if let Some(result) = self.result_at(site) {
            return Next::EndCall(tool::of_effect(result));
        }
        if let Some(first) = self.sibling_output(site) {
            return Next::EndCall(tool::of_sibling(first));
        }
        if let Some(problem) = &call.problem {
            return not_run(format!(": {problem}"));
        }
        let Some(tool) = step.tool(&call.tool) else {
            return match plan.graph.tool(&call.tool) {
                Some(_) => not_run(": this tool cannot be used at this point".to_owned()),
                None => Next::Park(format!("this deploy has no tool `{}`", call.tool)),
            };
        };
        if tool.called_agent().is_some() {
            return Next::StartChildren(plan.clone());
        }
        let edits = Standing::of(self.fold, site).edits();
        match tool.arguments(&self.fold.trace, site.call, &call.args, &edits) {
            Ok(args) if self.runs_in_background(site, &tool.job) => Next::StartBackground(args),
            Ok(args) => start_job(&tool.job, plan, JobInput::Args(args)),
            Err(fault) => not_run(format!(", because its arguments are not valid: {fault}")),
        }
    }

    /// A call goes on as it began, whatever a deploy has made of its tool. Otherwise it could run both ways.
    fn runs_in_background(&self, site: Site, job: &Job) -> bool {
        let began_there = self
            .fold
            .events_at(site)
            .find_map(|event| match &event.body {
                Body::Child(_) => Some(true),
                Body::Request(_) => Some(false),
                _ => None,
            });
        // A child would end before the outcome came, and a follow-up has no model to tell.
        let is_models_call = site
            .call
            .is_some_and(|call| !self.fold.privacy.is_hidden(call));
        let can_go_on =
            self.fold.parent().is_none() && !is_action_thread(self.fold) && is_models_call;
        began_there.unwrap_or(job.is_background && can_go_on)
    }

    fn result_at(&self, site: Site) -> Option<&EffectResult> {
        self.fold.events_at(site).find_map(Event::get)
    }

    /// The output of the equal call that this one has waited for.
    fn sibling_output(&self, site: Site) -> Option<&ToolOutput> {
        let mut sleeps = self.fold.events_at(site).filter_map(Event::get::<Sleep>);
        let first = sleeps.find_map(|sleep| match sleep.reason {
            SleepReason::Sibling(first) => Some(first),
            _ => None,
        })?;
        let sibling = Site {
            call: Some(first),
            ..site
        };
        self.fold.events_at(sibling).find_map(Event::get)
    }
}

fn start_job(job: &Job, plan: &Plan, input: JobInput) -> Next {
    Next::StartJob(
        PlannedJob {
            job: job.clone(),
            plan: plan.clone(),
        },
        input,
    )
}
