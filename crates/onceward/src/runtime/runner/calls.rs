//! The calls of a tool step.

use std::time::Duration;

use serde_json::Value;

use super::work::Done;
use super::{Flow, Place, Runner, spans};
use crate::context::Stop;
use crate::graph::{Kind, check_storable};
use crate::model::UNKNOWN_OUTCOME;
use crate::request::Standing;
use crate::runtime::agent::Plan;
use crate::runtime::host::guarded_async;
use crate::tool::{self, Code, Job};
use crate::trace::{Body, Event, Site, Sleep, SleepReason, ToolCall, ToolOutput};

impl Runner<'_> {
    /// Takes one due call further, or leaves the step when all have their outputs.
    pub(super) async fn advance_calls(
        &mut self,
        node: &Place,
        plan: &Plan,
        step: &Kind,
        concurrency: usize,
    ) -> Flow<bool> {
        let fold = self.fold();
        if fold.open_calls.is_empty() {
            self.leave(node, fold.trace.len());
            return Ok(true);
        }
        let mut sites = fold.open_calls.iter().map(|call| Site {
            call: Some(*call),
            ..node.site
        });
        match sites.find(|site| {
            fold.wait_at(*site)
                .is_some_and(|wait| self.is_due(*site, wait))
        }) {
            Some(site) if self.works.len() < concurrency => {
                self.advance_call(
                    &Place {
                        site,
                        ..node.clone()
                    },
                    plan,
                    step,
                )
                .await?;
                Ok(true)
            }
            _ => {
                // The step as a whole was parked and is back, and its calls have reasons of their own to wait.
                if self.works.is_empty() {
                    self.snooze(node.site, Duration::from_secs(30));
                }
                Ok(false)
            }
        }
    }

    async fn advance_call(&mut self, place: &Place, plan: &Plan, step: &Kind) -> Flow {
        let Some(call) = self.call_at(place.site).cloned() else {
            return Ok(());
        };
        let output = if let Some(result) = self.result_at(place.site) {
            tool::of_effect(result)
        } else if let Some(first) = self.sibling_output(place.site) {
            tool::of_sibling(first)
        } else if let Some(problem) = &call.problem {
            ToolOutput::error(format!("The call did not run: {problem}"))
        } else if let Some(tool) = step.tool(&call.tool) {
            let edits = Standing::of(self.fold(), place.site).edits();
            match tool.arguments(&self.fold().trace, place.site.call, &call.args, &edits) {
                Ok(args) => return self.start_job(place, plan, &tool.job, Some(args)).await,
                Err(fault) => ToolOutput::error(format!(
                    "The call did not run, because its arguments are not valid: {fault}"
                )),
            }
        } else if plan.graph.tool(&call.tool).is_some() {
            ToolOutput::error("The call did not run: this tool cannot be used at this point")
        } else {
            self.park(place, format!("this deploy has no tool `{}`", call.tool));
            return Ok(());
        };
        let output = self.completed(place, output);
        self.record(place, output);
        Ok(())
    }

    pub(super) fn call_at(&self, site: Site) -> Option<&ToolCall> {
        self.fold().trace.call(site.call?)
    }

    fn sibling_output(&self, site: Site) -> Option<&ToolOutput> {
        let first =
            self.fold()
                .events_at(site)
                .find_map(|event| match event.get::<Sleep>()?.reason {
                    SleepReason::Sibling(first) => Some(first),
                    _ => None,
                })?;
        self.fold()
            .events_at(Site {
                call: Some(first),
                ..site
            })
            .find_map(Event::get)
    }

    /// Runs a repeatable tool. All that precedes it is saved by now.
    pub(super) fn run_repeatable(&mut self, place: &Place, plan: &Plan, job: &Job, args: Value) {
        let Code::Repeatable(function, timeout) = job.code.clone() else {
            return;
        };
        let given = self.given(
            place,
            plan,
            args,
            Standing::of(self.fold(), place.site).edits(),
        );
        let span = spans::tool(
            self.call_at(place.site).map_or("", |call| &call.tool),
            place.site.call,
        );
        // Once a person has let it go on, it may act, and no intent records that.
        let may_act = given
            .requests
            .iter()
            .any(|request| request.decision().is_some());
        self.start(place, span, async move {
            let stopped = |cause: String| {
                let message = if may_act {
                    format!("{UNKNOWN_OUTCOME} {cause}")
                } else {
                    cause
                };
                Err(Stop::Error(message.into()))
            };
            let run = guarded_async(given.run(|cx| function(cx)));
            let output = match tokio::time::timeout(timeout, run).await {
                Ok(Ok(output)) => output,
                Ok(Err(panic)) => stopped(panic),
                Err(_) if may_act => stopped(format!("The tool took longer than {timeout:?}")),
                Err(_) => stopped(format!(
                    "The tool was cancelled, because it took longer than {timeout:?}"
                )),
            };
            if let Err(Stop::Error(_)) = output {
                spans::record_error("tool");
            }
            Done::Call(output)
        });
    }

    pub(super) fn finish_call(&mut self, place: &Place, output: Result<ToolOutput, Stop>) {
        let output = match output {
            Ok(output) => output,
            Err(Stop::Error(error)) => ToolOutput::error(error.message),
            Err(interrupt) => return self.stopped(place, interrupt),
        };
        let mut body = self.completed(place, output);
        if let Err(fault) = check_storable(&body) {
            body = self.completed(
                place,
                ToolOutput::error(format!("The tool ran, but {fault}")),
            );
        }
        self.record_result(place, body);
    }

    /// With the tool's name, and a word on any edits.
    pub(super) fn completed(&self, place: &Place, output: ToolOutput) -> Body {
        let tool = self
            .call_at(place.site)
            .map(|call| call.tool.clone())
            .unwrap_or_default();
        Body::ToolOutput(tool::with_edits(
            ToolOutput { tool, ..output },
            Standing::of(self.fold(), place.site).edits(),
        ))
    }
}
