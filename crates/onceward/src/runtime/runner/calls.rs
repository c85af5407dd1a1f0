//! The calls of a tool step: running a repeatable tool, and recording each call's output.

use serde_json::Value;

use super::leased::{Draft, Flow};
use super::permits::Need;
use super::place::Place;
use super::work::{Done, PlannedJob, Task};
use super::{Runner, spans};
use crate::context::Stop;
use crate::graph::check_storable;
use crate::model::UNKNOWN_OUTCOME;
use crate::request::{Standing, overlay};
use crate::runtime::process::guarded_async;
use crate::tool::{self, Code};
use crate::trace::{Body, ToolOutput};

impl Runner<'_> {
    pub(super) async fn run_repeatable(
        &mut self,
        place: &Place,
        planned: &PlannedJob,
        args: Value,
    ) -> Flow {
        let Code::Repeatable(function, timeout) = planned.job.code.clone() else {
            return Ok(());
        };
        if !self.admit(place, Need::Tool(planned.job.throttle)) {
            return Ok(());
        }
        // Invariant 2.
        self.thread.save().await?;
        let given = self.given(place, &planned.plan, args);
        let span = spans::tool(place.job_name(self.thread.fold()), place.site.call);
        // A handoff's tool is the runtime's own, and has no service.
        if let Some(seat) = &planned.plan.turn.seat
            && planned.job.peer.is_none()
        {
            let fold = self.thread.fold();
            let mut seat = seat.clone();
            place.job_name(fold).clone_into(&mut seat.tool);
            let args = overlay(&given.args, &given.edits);
            let written = place.call(fold).map_or(&args, |call| &call.args);
            let output = seat.stand_ins.call(&seat, place.site, written, &args);
            self.start(place, Task::new(span, async { Done::Call(Ok(output)) }));
            return Ok(());
        }
        // Once a person has let it go on, it may act, and no intent records that.
        let may_act = given
            .requests
            .iter()
            .any(|request| request.decision().is_some());
        let task = Task::new(span, async move {
            let run = guarded_async(given.run(|cx| function(cx)));
            let output = match tokio::time::timeout(timeout, run).await {
                Ok(Ok(output)) => output,
                Ok(Err(panic)) if may_act => stopped(format!("{UNKNOWN_OUTCOME} {panic}")),
                Ok(Err(panic)) => stopped(panic),
                Err(_) if may_act => stopped(format!(
                    "{UNKNOWN_OUTCOME} The tool took longer than {timeout:?}"
                )),
                Err(_) => stopped(format!(
                    "The tool was cancelled, because it took longer than {timeout:?}"
                )),
            };
            if let Err(Stop::Error(_)) = output {
                spans::record_error("tool");
            }
            Done::Call(output)
        });
        self.start(place, task);
        Ok(())
    }

    pub(super) fn finish_call(&mut self, place: &Place, output: Result<ToolOutput, Stop>) {
        let output = match output {
            Ok(output) => output,
            Err(Stop::Error(error)) => ToolOutput::error(error.message),
            Err(interrupt) => return self.thread.stop(place, interrupt),
        };
        let mut body = self.completed(place, output);
        if let Err(fault) = check_storable(&body) {
            let error = ToolOutput::error(format!("The tool ran, but {fault}"));
            body = self.completed(place, error);
        }
        self.thread.record(place, Draft::Result(body));
    }

    /// Gives a call an output that no tool of its own produced.
    pub(super) fn end_call(&mut self, place: &Place, output: ToolOutput) {
        let body = self.completed(place, output);
        self.decide(place, body);
    }

    /// With the tool's name, and a word on any edits.
    fn completed(&self, place: &Place, mut output: ToolOutput) -> Body {
        let fold = self.thread.fold();
        output.tool = place.job_name(fold).to_owned();
        let edits = Standing::of(fold, place.site).edits();
        Body::ToolOutput(tool::with_edits(output, edits))
    }
}

fn stopped(message: String) -> Result<ToolOutput, Stop> {
    Err(Stop::Error(message.into()))
}
