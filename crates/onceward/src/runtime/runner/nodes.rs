//! The current step of the turn: starting it, recording its outputs, and leaving it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::work::Done;
use super::{Flow, Place, Runner, spans};
use crate::context::{Given, Interrupt, Stop};
use crate::graph::{Kind, ModelStep, RequestStep, check_storable};
use crate::model::ModelError;
use crate::request::{Edits, Question};
use crate::runtime::agent::Plan;
use crate::runtime::host::{guarded, guarded_async};
use crate::runtime::hub::{News, Passing};
use crate::step_error::{StepError, clip};
use crate::trace::{
    About, Body, EffectResult, Event, Failure, FailureKind, Finished, RequestKind, RequestRecord,
    Route, Site, Sleep, SleepReason, Trace, whole_ms,
};

impl Runner<'_> {
    /// The current step. At the entry it has no origin until the graph is known.
    pub(super) fn step_place(&self) -> Place {
        let origin = if let Some(Route::To(node)) = &self.fold().at {
            Some(node.clone())
        } else {
            None
        };
        Place {
            site: self.fold().site(),
            origin,
        }
    }

    pub(super) async fn advance_step(&mut self) -> Flow<bool> {
        let mut place = self.step_place();
        if self.fold().at == Some(Route::End) {
            self.record(&place, Body::Finished(Finished {}));
            return Ok(true);
        }
        let Some(plan) = self.plan(&place).await else {
            return Ok(true);
        };
        let node = place
            .origin
            .get_or_insert_with(|| plan.graph.entry().clone())
            .clone();
        let Some(kind) = plan.graph.get(&node) else {
            self.park(&place, format!("this deploy has no node `{node}`"));
            return Ok(true);
        };
        let is_call_step = self.fold().step_events().any(|event| event.call.is_some());
        if is_call_step && !matches!(kind, Kind::Tools(_)) {
            self.park(
                &place,
                format!("node `{node}` has open tool calls, but is no tool step in this deploy"),
            );
            return Ok(true);
        }
        if let Some(message) = self.over_limit(&plan, kind) {
            self.block(
                &place,
                Body::Failure(Failure {
                    message,
                    kind: FailureKind::Limit,
                    retry_in_ms: None,
                }),
                Duration::MAX,
            );
            return Ok(true);
        }
        match kind {
            Kind::Tools(step) => {
                return self
                    .advance_calls(&place, &plan, kind, step.concurrency)
                    .await;
            }
            Kind::Effect(_) if self.result_at(place.site).is_some() => {
                self.leave(&place, self.fold().trace.len())
            }
            Kind::Effect(job) => self.start_job(&place, &plan, job, None).await?,
            Kind::Model(step) => self.call_model(&place, step.clone()),
            Kind::Request(step) => self.ask(&place, step),
            Kind::Sleep(time) => self.sleep(&place, &**time),
            Kind::Plain(step) => {
                let (given, step) = (
                    self.given(&place, &plan, Value::Null, Edits::new()),
                    step.clone(),
                );
                self.start(&place, tracing::Span::current(), async move {
                    Done::Step(
                        caught(given.run(|cx| step(cx)))
                            .await
                            .map(|outputs| outputs.0),
                    )
                });
            }
        }
        Ok(true)
    }

    fn over_limit(&self, plan: &Plan, kind: &Kind) -> Option<String> {
        let ((max_steps, max_tokens), fold) = (plan.graph.limits(), self.fold());
        let max_steps = max_steps.min(fold.trace.turn_input()?.max_steps.unwrap_or(u32::MAX));
        if fold.step >= max_steps {
            return Some(format!("the turn reached its limit of {max_steps} steps"));
        }
        (matches!(kind, Kind::Model(_)) && fold.turn_tokens >= max_tokens)
            .then(|| format!("the turn reached its limit of {max_tokens} tokens"))
    }

    pub(super) fn result_at(&self, site: Site) -> Option<&EffectResult> {
        self.fold().events_at(site).find_map(Event::get)
    }

    pub(super) fn start(
        &mut self,
        place: &Place,
        span: tracing::Span,
        work: impl Future<Output = Done> + Send + 'static,
    ) {
        self.touch(place.site);
        self.works.start(place, None, span, work);
    }

    pub(super) fn given(&self, place: &Place, plan: &Plan, args: Value, edits: Edits) -> Given {
        let (fold, hub, call) = (
            self.fold(),
            self.catalog.shared.hub.clone(),
            place.site.call,
        );
        let (thread, after) = (fold.thread, fold.trace.len());
        let progress = move |message| {
            hub.pass(
                thread,
                Passing {
                    after,
                    news: News::Progress(call, message),
                },
            )
        };
        let requests = fold.requests_at(place.site).collect();
        Given {
            turn: plan.turn.clone(),
            trace: fold.trace.clone(),
            args,
            edits,
            requests,
            progress: Some(Arc::new(progress)),
        }
    }

    fn call_model(&mut self, place: &Place, step: Arc<ModelStep>) {
        let trace = self.fold().trace.clone();
        let deltas = self
            .catalog
            .shared
            .hub
            .deltas(self.fold().thread, trace.len());
        let span = spans::model(&step.model);
        let call = async move {
            let request = step.messages.build(&{ trace }).map_err(model_failed)?;
            let mut output = step
                .model
                .generate(&request, &deltas)
                .await
                .map_err(model_failed)?;
            spans::record_reply(&output);
            // So that a tool which is missing later was lost in a deploy, and not invented.
            for call in output
                .calls
                .iter_mut()
                .filter(|call| request.tools.iter().all(|tool| tool.name != call.tool))
            {
                call.problem
                    .get_or_insert_with(|| format!("there is no tool named {:.100?}", call.tool));
            }
            Ok(vec![Body::ModelOutput(output)])
        };
        self.start(place, span, async move { Done::Step(caught(call).await) });
    }

    fn ask(&mut self, place: &Place, step: &RequestStep) {
        // A yes that was given under a looser policy than today's does not count.
        let stands = |request: RequestRecord| {
            let is_strict_enough =
                request.role == step.question.role && request.quorum >= step.question.quorum;
            is_strict_enough || request.decision().is_none_or(|vote| vote.rejects())
        };
        if self
            .fold()
            .requests_at(place.site)
            .rfind(|request| request.kind == RequestKind::Question)
            .is_some_and(stands)
        {
            return self.leave(place, self.fold().trace.len());
        }
        let shown = step
            .showing
            .as_ref()
            .map(|show| guarded(|| show(&self.fold().trace)))
            .transpose();
        let request = shown.and_then(|shown| {
            let question = Question {
                value: shown.unwrap_or_else(|| step.question.value.clone()),
                ..step.question.clone()
            };
            let expects = step
                .expects
                .as_ref()
                .map_err(ToString::to_string)?
                .as_value()
                .clone();
            question.into_request(
                self.journal.fresh_tag(self.catalog),
                RequestKind::Question,
                About::Step,
                expects,
            )
        });
        match request {
            Ok(request) => self.record(place, Body::Request(request)),
            Err(fault) => self.fail(place, StepError::permanent(fault)),
        }
    }

    fn sleep(&mut self, place: &Place, time: &dyn Fn(&Trace) -> Duration) {
        let end = self
            .fold()
            .events_at(place.site)
            .find_map(|event| Some(event.time.plus_ms(event.get::<Sleep>()?.for_ms)));
        match end
            .map(|end| Ok(end.since(self.now())))
            .unwrap_or_else(|| guarded(|| time(&self.fold().trace)))
        {
            Ok(Duration::ZERO) => self.leave(place, self.fold().trace.len()),
            Ok(left) => self.record(
                place,
                Body::Sleep(Sleep {
                    reason: SleepReason::Timer,
                    for_ms: whole_ms(left),
                }),
            ),
            Err(fault) => self.fail(place, StepError::permanent(fault)),
        }
    }

    pub(super) fn finish_step(&mut self, place: &Place, outputs: Result<Vec<Body>, Stop>) {
        let storable = |bodies: Vec<Body>| match bodies.iter().try_for_each(check_storable) {
            Ok(()) => Ok(bodies),
            Err(fault) => Err(Stop::Error(StepError::permanent(fault))),
        };
        match outputs.and_then(storable) {
            Ok(bodies) => {
                let start = self.fold().trace.len();
                bodies
                    .into_iter()
                    .for_each(|body| self.record_result(place, body));
                self.leave(place, start);
            }
            Err(stop) => self.stopped(place, stop),
        }
    }

    pub(super) fn stopped(&mut self, place: &Place, stop: Stop) {
        let Interrupt {
            index,
            question,
            expects,
        } = match stop {
            Stop::Error(error) => return self.fail(place, error),
            Stop::Interrupt(interrupt) => *interrupt,
        };
        match question.into_request(
            self.journal.fresh_tag(self.catalog),
            RequestKind::Interrupt,
            About::Interrupt(index),
            expects,
        ) {
            Ok(request) => self.record_result(place, Body::Request(request)),
            Err(fault) => self.fail(place, StepError::permanent(fault)),
        }
    }

    /// Takes the route out of the step. If there is none, the step's outputs from `start` on are dropped.
    pub(super) fn leave(&mut self, place: &Place, start: u64) {
        let Some(plan) = self.plans.get(&place.site.turn) else {
            return;
        };
        match guarded(|| plan.graph.route_from(place.node(), &self.fold().trace)) {
            Ok(Ok(route)) => self.journal.take_route(route),
            Ok(Err(unknown)) => {
                let reason = format!(
                    "the router of `{}` chose `{unknown}`, which is not among its nodes in this deploy",
                    place.node()
                );
                // Checking again would run the step again, and that may be a model call.
                let retry_in_ms = (start == self.fold().trace.len()).then_some(1000);
                self.take_back(start);
                let failure = Failure {
                    message: clip(reason),
                    kind: FailureKind::Parked,
                    retry_in_ms,
                };
                self.block(place, Body::Failure(failure), Duration::from_secs(60));
            }
            Err(panic) => {
                self.take_back(start);
                self.fail(
                    place,
                    StepError::permanent(format!("the router of `{}` {panic}", place.node())),
                );
            }
        }
    }
}

/// A panic is an error like any other.
pub(super) async fn caught<T>(code: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
    guarded_async(code)
        .await
        .unwrap_or_else(|panic| Err(Stop::Error(panic.into())))
}

fn model_failed(error: ModelError) -> Stop {
    spans::record_error("model");
    Stop::Error(match (error.is_transient(), error.retry_after()) {
        (true, retry_after) => StepError {
            retry_after,
            ..error.into()
        },
        (false, _) => StepError::permanent(error),
    })
}
