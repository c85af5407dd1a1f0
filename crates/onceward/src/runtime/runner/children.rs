//! Calls that start child threads: sub-agents, branches and background actions.

use std::sync::Arc;

use serde_json::Value;
use tracing::Span;

use super::leased::Flow;
use super::place::Place;
use super::work::{Done, Task};
use super::{Runner, letters};
use crate::context::Stop;
use crate::graph::ParallelStep;
use crate::runtime::deploy::Plan;
use crate::runtime::process::guarded;
use crate::step_error::StepError;
use crate::submission::Submitted;
use crate::tool::Tool;
use crate::trace::{Allowance, Body, CallId, Child, Fold, Input, ThreadId, ToolOutput, digest};

/// How far below its root a thread can be.
const MAX_DEPTH: usize = 8;
/// Of one turn of a root.
const MAX_DESCENDANTS: u32 = 10_000;
/// Outcomes can start further actions, so without this a model could go on for ever with no user.
const MAX_TURNS_WITH_NO_USER: usize = 20;

impl Runner<'_> {
    pub(super) fn branch(&mut self, place: &Place, step: &ParallelStep) {
        match guarded(|| step.calls(&self.thread.fold().trace)).flatten() {
            Ok(calls) => self.decide(place, Body::ModelOutput(calls)),
            Err(fault) => self.thread.fail(place, StepError::permanent(fault)),
        }
    }

    /// Starts all the step's calls of agents together, so that they share what the turn has left.
    pub(super) fn start_children(&mut self, node: &Place, plan: &Plan) {
        let fold = self.thread.fold();
        let step = plan.graph.get(node.node());
        let mut inputs = Vec::new();
        for id in fold.open_calls.iter().filter(|id| !fold.is_awaiting(**id)) {
            let call = fold.trace.call(*id).filter(|call| call.problem.is_none());
            let tool = call.and_then(|call| step?.tool(&call.tool));
            if let Some(tool) = tool.filter(|tool| tool.called_agent().is_some()) {
                inputs.push((*id, tool, self.child_input(tool, *id)));
            }
        }
        let count = inputs.iter().filter(|(.., input)| input.is_ok()).count() as u32;
        let allowance = share(fold, plan, count.max(1));
        let (parent, nonce) = (fold.thread, fold.opened().nonce);
        for (id, tool, input) in inputs {
            let place = node.of_call(id);
            match input.and_then(|input| Ok((input, allowance.clone()?))) {
                Ok((input, allowance)) => {
                    let child = Child {
                        thread: ThreadId::of_child(parent, nonce, &id.to_string()),
                        name: tool.spec.name.clone(),
                        input,
                        background: false,
                        allowance,
                    };
                    self.decide(&place, Body::Child(child));
                }
                Err(fault) => self.end_call(
                    &place,
                    ToolOutput::error(format!("The agent did not run: {fault}")),
                ),
            }
        }
    }

    fn child_input(&self, tool: &Tool, call: CallId) -> Result<Value, String> {
        let fold = self.thread.fold();
        let agent = &tool.spec.name;
        self.engine.deploy.check_peer(agent)?;
        let above = fold.parent().map_or(&[][..], |parent| &parent.agents);
        if above.contains(agent) || fold.agent() == agent {
            return Err(format!(
                "`{agent}` is waiting for this very thread, so the call would go in a circle"
            ));
        }
        if above.len() >= MAX_DEPTH {
            return Err(format!(
                "agents can call each other at most {MAX_DEPTH} deep"
            ));
        }
        let args = fold
            .trace
            .call(call)
            .map(|call| &call.args)
            .unwrap_or(&Value::Null);
        let args = tool.arguments(&fold.trace, Some(call), args, &Default::default());
        let args = args.map_err(|fault| format!("its arguments are not valid: {fault}"))?;
        let input = tool.job.peer.as_ref().and_then(|peer| peer.input_in(&args));
        let input = input.cloned().unwrap_or_default();
        let entry = self
            .engine
            .deploy
            .agent(agent)
            .map_err(|error| error.to_string())?;
        entry
            .check_input(&input)
            .map_err(|error| error.to_string())?;
        Ok(input)
    }

    /// Submits the call as an action. Equal calls in one conversation are one action.
    pub(super) async fn start_background(&mut self, place: &Place, args: Value) -> Flow {
        let fold = self.thread.fold();
        let tool = place.job_name(fold).to_owned();
        let background = self.engine.deploy.background_graph(fold.agent());
        if !background.is_ok_and(|graph| graph.tool(&tool).is_some()) {
            let reason =
                format!("the background effect `{tool}` is not in its agent's sample graph");
            self.thread.park(place, reason);
            return Ok(());
        }
        let inputs = fold
            .trace
            .by_type::<Input>()
            .filter(|input| input.request.is_none());
        let outcomes = inputs
            .rev()
            .take_while(|input| input.background.is_some())
            .count();
        if outcomes > MAX_TURNS_WITH_NO_USER {
            let fault =
                "The call did not run: too many turns have passed with no message from the user";
            self.end_call(place, ToolOutput::error(fault));
            return Ok(());
        }
        let identity = digest::of_values(&[&tool.as_str().into(), &args]);
        let thread = ThreadId::of_child(fold.thread, fold.opened().nonce, &identity);
        let metadata = fold.opened().metadata.clone();
        let submitted = Submitted::in_background(&tool, args.clone(), fold.thread, metadata);
        if !fold
            .events_at(place.site)
            .any(|event| event.get::<Child>().is_some())
        {
            let child = Child {
                thread,
                name: tool,
                input: args,
                background: true,
                allowance: Allowance::default(),
            };
            self.decide(place, Body::Child(child));
        }
        // Invariant 2.
        self.thread.save().await?;
        let (post, fold) = (self.post(), self.thread.saved_fold());
        let task = Task::new(Span::current(), async move {
            let submitting =
                letters::submit(&post, &fold, thread, Arc::new(submitted), outcomes == 0);
            match submitting.await {
                Ok(output) => Done::Call(Ok(output)),
                // The action may have been recorded, so the model must not read this as a failure.
                Err(error) => Done::Step(Err(Stop::Error(error.into()))),
            }
        });
        self.start(place, task);
        Ok(())
    }
}

/// What each of `count` children that start together may use.
fn share(fold: &Fold, plan: &Plan, count: u32) -> Result<Allowance, String> {
    let own = fold.parent().map(|parent| parent.allowance);
    let most = own.map_or(MAX_DESCENDANTS, |own| own.descendants);
    let left = most
        .saturating_sub(fold.turn_descendants())
        .checked_sub(count);
    let left = left.ok_or(format!(
        "this turn has used its share of the {MAX_DESCENDANTS} threads that a turn may start"
    ))?;
    let max_tokens = plan.max_tokens(fold);
    let tokens = max_tokens.saturating_sub(fold.turn_tokens) / u64::from(count);
    Ok(Allowance {
        tokens: (max_tokens < u64::MAX).then_some(tokens),
        descendants: left / count,
    })
}
