//! From a call or an effect node to its action, and through its gate.

use serde_json::Value;

use super::gate::{self, Ruling};
use super::leased::Flow;
use super::place::Place;
use super::work::{Intended, PlannedEffect, PlannedJob};
use super::{Runner, intend};
use crate::context::Stop;
use crate::request::{Gate, Standing};
use crate::step_error::{StepError, StepErrorKind};
use crate::submission::why_no_start;
use crate::tool::{self, Job};
use crate::trace::{Action, Body, EffectResult, KnownBy, Outcome, Sleep, SleepReason, ToolOutput};

const EDIT_IGNORED: &str =
    "`intend` ignored the approver's edit: pass its arguments through `Context::edited`";

impl Runner<'_> {
    pub(super) async fn start_job(
        &mut self,
        place: &Place,
        planned: PlannedJob,
        args: Value,
    ) -> Flow {
        let job = &planned.job;
        if let Standing::Rejected(reason) = Standing::of(self.thread.fold(), place.site) {
            self.end_unsent(place, job, Outcome::Rejected, KnownBy::Person, reason);
            return Ok(());
        }
        if job.effect().is_none() && job.approval.is_none() {
            return self.run_repeatable(place, &planned, args).await;
        }
        // Invariant 2.
        self.thread.save().await?;
        let given = self.given(place, &planned.plan, args);
        let task = intend::task(self.thread.fold(), place, planned, given);
        self.start(place, task);
        Ok(())
    }

    pub(super) async fn finish_intend(
        &mut self,
        place: &Place,
        planned: &PlannedJob,
        intended: Result<Box<Intended>, Stop>,
    ) -> Flow {
        match intended {
            Ok(intended) => self.pass_gate(place, planned, *intended).await?,
            Err(Stop::Error(error)) if error.kind == StepErrorKind::Refusal => {
                self.end_unsent(
                    place,
                    &planned.job,
                    Outcome::Refused,
                    KnownBy::Runtime,
                    error.message,
                );
            }
            Err(stop) => self.thread.stop(place, stop),
        }
        Ok(())
    }

    async fn pass_gate(&mut self, place: &Place, planned: &PlannedJob, intended: Intended) -> Flow {
        let fold = self.thread.fold();
        let formers = intended
            .former_keys
            .actions(&intended.action, &planned.job, &fold.trace);
        let ruling = gate::rule(fold, place.site, intended);
        if matches!(ruling, Ruling::Pass(_))
            && let Some(why) = why_no_start(fold, place.site)
        {
            self.end_call(place, ToolOutput::error(why));
            return Ok(());
        }
        if matches!(ruling, Ruling::Ask(..) | Ruling::Pass(_)) {
            for former in formers {
                if self.free_claim(place, &former).await?.is_none() {
                    return Ok(());
                }
            }
        }
        match ruling {
            Ruling::EditIgnored => self.thread.fail(place, StepError::permanent(EDIT_IGNORED)),
            Ruling::Rejected(reason) => {
                self.end_unsent(
                    place,
                    &planned.job,
                    Outcome::Rejected,
                    KnownBy::Person,
                    reason,
                );
            }
            Ruling::WaitFor(first) => {
                let sleep = Sleep {
                    reason: SleepReason::Sibling(first),
                    for_ms: 0,
                };
                self.decide(place, Body::Sleep(sleep));
            }
            Ruling::Ask(gate, action) => self.ask_approval(place, planned, gate, &action).await?,
            Ruling::Pass(cleared) => match planned.job.effect() {
                Some(code) => {
                    let planned = PlannedEffect {
                        code: code.clone(),
                        plan: planned.plan.clone(),
                    };
                    self.send_first(place, &planned, &cleared).await?;
                }
                None => {
                    self.run_repeatable(place, planned, cleared.action().args.clone())
                        .await?
                }
            },
        }
        Ok(())
    }

    async fn ask_approval(
        &mut self,
        place: &Place,
        planned: &PlannedJob,
        gate: Gate,
        action: &Action,
    ) -> Flow {
        // Nobody is asked about a key that is taken.
        if planned.job.effect().is_some() && self.free_claim(place, action).await?.is_none() {
            return Ok(());
        }
        let fold = self.thread.fold();
        let tool = place
            .call(fold)
            .and_then(|call| planned.plan.graph.tool(&call.tool));
        let schema = tool.map(|tool| tool.spec.parameters.as_value());
        let edits = Standing::of(fold, place.site).edits();
        match gate.request(
            self.thread.fresh_tag(),
            place.job_name(fold),
            schema,
            action,
            edits,
        ) {
            Ok(request) => self.decide(place, Body::Request(request)),
            Err(fault) => self.thread.fail(place, StepError::permanent(fault)),
        }
        Ok(())
    }

    fn end_unsent(
        &mut self,
        place: &Place,
        job: &Job,
        outcome: Outcome,
        known_by: KnownBy,
        reason: String,
    ) {
        let result = EffectResult {
            reason: Some(reason),
            ..EffectResult::new(outcome, known_by)
        };
        match job.effect() {
            Some(_) => self.decide(place, Body::EffectResult(result)),
            None => self.end_call(place, tool::of_effect(&result)),
        }
    }
}
