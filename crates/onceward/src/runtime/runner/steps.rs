//! The current step of the turn: starting it, recording its outputs, and leaving it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tracing::Span;

use super::leased::Draft;
use super::place::Place;
use super::work::{Done, Task};
use super::{Runner, spans};
use crate::context::{Given, Stop};
use crate::graph::{ModelStep, Plain, RequestStep, check_storable};
use crate::model::{Deltas, ModelError};
use crate::request::Standing;
use crate::runtime::deploy::Plan;
use crate::runtime::process::hub::{News, Passing};
use crate::runtime::process::{caught, guarded};
use crate::stand_in::Seat;
use crate::step_error::StepError;
use crate::trace::{About, Body, Event, Request, RequestKind, Site, Sleep, Trace};

impl Runner<'_> {
    /// What an author's code gets at this place.
    pub(super) fn given(&self, place: &Place, plan: &Plan, args: Value) -> Given {
        let fold = self.thread.fold();
        let hub = self.engine.process.hub.clone();
        let thread = fold.thread;
        let after = fold.trace.len();
        let call = place.site.call;
        let progress = move |message| {
            let news = News::Progress(call, message);
            hub.pass(thread, Passing { after, news });
        };
        Given {
            turn: plan.turn.clone(),
            trace: fold.trace.clone(),
            args,
            edits: Standing::of(fold, place.site).edits(),
            requests: fold.requests_at(place.site).collect(),
            progress: Some(Arc::new(progress)),
        }
    }

    pub(super) fn run_step(&mut self, place: &Place, plan: &Plan, step: Arc<Plain>) {
        let given = self.given(place, plan, Value::Null);
        let task = Task::new(Span::current(), async move {
            let outputs = caught(given.run(|cx| step(cx))).await;
            Done::Step(outputs.map(|outputs| outputs.0))
        });
        self.start(place, task);
    }

    pub(super) fn call_model(&mut self, place: &Place, step: Arc<ModelStep>) {
        let fold = self.thread.fold();
        let trace = fold.trace.clone();
        let deltas = self.engine.process.hub.deltas(fold.thread, trace.len());
        let plan = self.plans.at(fold, place.site);
        let seat = plan.and_then(|plan| plan.turn.seat.clone());
        let seat = seat.map(|seat| (seat, place.site));
        let task = Task::new(spans::model(&step.model), async move {
            Done::Step(caught(generate(&step, trace, deltas, seat)).await)
        });
        self.start(place, task);
    }

    pub(super) fn ask(&mut self, place: &Place, step: &RequestStep) {
        match self.request_of(step) {
            Ok(request) => self.decide(place, Body::Request(request)),
            Err(fault) => self.thread.fail(place, StepError::permanent(fault)),
        }
    }

    fn request_of(&self, step: &RequestStep) -> Result<Request, String> {
        let mut question = step.question.clone();
        if let Some(show) = &step.showing {
            question.value = guarded(|| show(&self.thread.fold().trace))?;
        }
        let expects = step.expects.as_ref().map_err(ToString::to_string)?;
        let tag = self.thread.fresh_tag();
        question.into_request(
            tag,
            RequestKind::Question,
            About::Step,
            expects.as_value().clone(),
        )
    }

    pub(super) fn sleep(&mut self, place: &Place, time: &dyn Fn(&Trace) -> Duration) {
        let fold = self.thread.fold();
        let end_of = |event: &Event| Some(event.time.plus_ms(event.get::<Sleep>()?.for_ms));
        let recorded_end = fold.events_at(place.site).find_map(end_of);
        let left = match recorded_end {
            Some(end) => Ok(end.since(self.thread.now())),
            None => guarded(|| time(&fold.trace)),
        };

        match left {
            Ok(Duration::ZERO) => self.leave(place),
            Ok(left) => self.thread.set_timer(place, left),
            Err(fault) => self.thread.fail(place, StepError::permanent(fault)),
        }
    }

    pub(super) fn finish_step(&mut self, place: &Place, outputs: Result<Vec<Body>, Stop>) {
        let outputs = match outputs {
            Ok(outputs) => outputs,
            Err(stop) => return self.thread.stop(place, stop),
        };
        let storable = outputs.iter().try_for_each(check_storable);
        let hands_over = match storable.and_then(|()| self.hands_over(&outputs)) {
            Ok(hands_over) => hands_over,
            Err(fault) => return self.thread.fail(place, StepError::permanent(fault)),
        };
        let first_output = self.thread.len();
        for body in outputs {
            self.thread.record(place, Draft::Result(body));
        }
        // A handoff leads to the entry of another graph.
        if !hands_over {
            self.leave_with_outputs(place, first_output);
        }
    }

    fn hands_over(&self, outputs: &[Body]) -> Result<bool, String> {
        let mut from_handoff = outputs
            .iter()
            .skip_while(|body| !matches!(body, Body::Handoff(_)));
        match (from_handoff.next(), from_handoff.next()) {
            (Some(Body::Handoff(handoff)), None) => {
                self.engine.deploy.check_peer(&handoff.agent).map(|()| true)
            }
            (Some(_), _) => Err("a handoff must be a step's last output".to_owned()),
            (None, _) => Ok(false),
        }
    }

    pub(super) fn leave(&mut self, place: &Place) {
        self.leave_with_outputs(place, self.thread.len());
    }

    /// Takes the route out of the step. If there is none, the step's outputs are dropped.
    fn leave_with_outputs(&mut self, place: &Place, first_output: u64) {
        let Some(plan) = self.plans.at(self.thread.fold(), place.site) else {
            return;
        };
        let node = place.node();
        match guarded(|| plan.graph.route_from(node, &self.thread.fold().trace)) {
            Ok(Ok(route)) => self.thread.take_route(route),
            Ok(Err(unknown)) => {
                let reason = format!(
                    "the router of `{node}` chose `{unknown}`, which is not among its nodes in this deploy"
                );
                let had_outputs = first_output < self.thread.len();
                self.thread.take_back(first_output);
                if had_outputs {
                    // Checking again would run the step again, and that may be a model call.
                    self.thread.park_until_resumed(place, reason);
                } else {
                    self.thread.park(place, reason);
                }
            }
            Err(panic) => {
                self.thread.take_back(first_output);
                let error = StepError::permanent(format!("the router of `{node}` {panic}"));
                self.thread.fail(place, error);
            }
        }
    }
}

async fn generate(
    step: &ModelStep,
    trace: Trace,
    deltas: Deltas,
    seat: Option<(Seat, Site)>,
) -> Result<Vec<Body>, Stop> {
    let request = step.messages.build(&trace).map_err(model_failed)?;
    // While a copy lives, the runner's next event copies a part of the trace.
    drop(trace);
    let scripted = seat.and_then(|(seat, site)| seat.stand_ins.model(&seat, site, &request));
    let reply = match scripted {
        Some(reply) => reply,
        None => step.model.generate(&request, &deltas).await,
    };
    let reply = reply.inspect_err(|_| spans::record_unanswered(&step.model));
    let mut output = reply.map_err(model_failed)?;
    spans::record_reply(&output);
    // So that a tool which is missing later was lost in a deploy, and not invented.
    for call in &mut output.calls {
        let was_offered = request.tools.iter().any(|tool| tool.name == call.tool);
        if !was_offered && call.problem.is_none() {
            call.problem = Some(format!("there is no tool named {:.100?}", call.tool));
        }
    }
    Ok(vec![Body::ModelOutput(output)])
}

fn model_failed(error: ModelError) -> Stop {
    spans::record_error("model");
    if !error.is_transient() {
        return Stop::Error(StepError::permanent(error));
    }
    let retry_after = error.retry_after();
    Stop::Error(StepError {
        retry_after,
        ..error.into()
    })
}
