//! Effects that follow other effects, without the model.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::trace::{Action, EffectResult, ModelOutput};
use crate::{Context, Outcome, StepError, Tool, Trace, Turn};

type MakeArgs = dyn Fn(&Done<'_>) -> Result<Value, StepError> + Send + Sync;

/// An effect that is done, as a [follow-up](crate::ReactAgent::follow_up) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Done<'a> {
    /// What was sent, with its `key`, `args` and `facts`. These include any approver's edits.
    pub action: &'a Action,
    /// What the service returned. It is null if that was unreadable, or if a person settled the effect
    /// and gave none.
    pub data: &'a Value,
    /// The turn: its owner, tenant and resources.
    pub turn: &'a Turn,
}

#[derive(Clone)]
pub(super) struct FollowUp {
    after: String,
    tool: Tool,
    args: Arc<MakeArgs>,
}

impl FollowUp {
    pub(super) fn new<A: Serialize>(
        after: &str,
        tool: Tool,
        args: impl Fn(&Done<'_>) -> Result<A, StepError> + Send + Sync + 'static,
    ) -> Self {
        let args: Arc<MakeArgs> =
            Arc::new(move |done| serde_json::to_value(args(done)?).map_err(StepError::permanent));
        Self {
            after: after.to_owned(),
            tool,
            args,
        }
    }

    fn name(&self) -> &str {
        &self.tool.spec().name
    }

    /// No model reads this call's errors, so a bad one fails the thread, where an operator sees it.
    fn checked_args(&self, done: &Done<'_>) -> Result<Value, StepError> {
        let args = (self.args)(done)?;
        self.tool.spec().parameters.check(&args).map_err(|fault| {
            StepError::permanent(format!(
                "the arguments of the follow-up `{}` are not valid: {fault}",
                self.name()
            ))
        })?;
        Ok(args)
    }
}

/// The follow-ups of the effects that the latest reply's calls have done, in the order of those calls.
fn due<'a>(
    follow_ups: &'a [FollowUp],
    trace: &'a Trace,
) -> Vec<(&'a FollowUp, &'a Action, &'a Value)> {
    let since_reply = trace
        .this_turn()
        .rev()
        .take_while(|event| event.get::<ModelOutput>().is_none());
    let mut results: Vec<_> = since_reply
        .filter_map(|event| Some((event.call?, event.get::<EffectResult>()?)))
        .collect();
    results.sort_by_key(|(call, _)| *call);
    let mut due = Vec::new();
    for (call, result) in results {
        if result.outcome == Outcome::Done
            && let Some(call) = trace.call(call)
            && let Some(action) = &result.action
        {
            for next in follow_ups.iter().filter(|next| next.after == call.tool) {
                due.push((next, action, &result.data));
            }
        }
    }
    due
}

pub(super) fn any_due(follow_ups: &[FollowUp], trace: &Trace) -> bool {
    !due(follow_ups, trace).is_empty()
}

/// A hidden reply that calls the follow-ups that are due.
pub(super) fn calls(follow_ups: &[FollowUp], cx: &Context) -> Result<ModelOutput, StepError> {
    let mut reply = ModelOutput::default();
    for (next, action, data) in due(follow_ups, cx.trace()) {
        let done = Done {
            action,
            data,
            turn: cx.turn(),
        };
        reply = reply.and_call(next.name(), next.checked_args(&done)?);
    }
    reply.hidden = true;
    Ok(reply)
}

/// Each tool once, though it may follow several effects.
pub(super) fn tools(follow_ups: &[FollowUp]) -> Vec<Tool> {
    let mut names = BTreeSet::new();
    follow_ups
        .iter()
        .filter(|next| names.insert(next.name()))
        .map(|next| next.tool.clone())
        .collect()
}

pub(super) fn check(follow_ups: &[FollowUp], offered: &[Tool]) -> Result<(), String> {
    for (index, next) in follow_ups.iter().enumerate() {
        let name = next.name();
        let after = &next.after;
        let mut all = offered
            .iter()
            .chain(follow_ups.iter().map(|other| &other.tool));
        if next.tool.recovery().is_none() {
            return Err(format!(
                "the follow-up `{name}` is repeatable: declare it as an effect"
            ));
        }
        if !all.any(|tool| tool.spec().name == *after && tool.recovery().is_some()) {
            return Err(format!(
                "`{name}` follows `{after}`, which is no effect tool of this agent"
            ));
        }
        if follow_ups[..index]
            .iter()
            .any(|other| other.name() == name && !is_same(&other.tool, &next.tool))
        {
            return Err(format!(
                "two follow-ups are named `{name}`: rename one, or pass clones of one `Tool` that has no gate"
            ));
        }
        if leads_to(follow_ups, name, after) {
            return Err(format!(
                "the follow-up `{name}` leads back to `{after}`: break the circle"
            ));
        }
    }
    Ok(())
}

/// Clones share their spec. Gates cannot be compared, and none may be dropped.
fn is_same(one: &Tool, other: &Tool) -> bool {
    let are_clones =
        std::ptr::eq(one.spec(), other.spec()) && one.job.shares_books_with(&other.job);
    are_clones && !one.has_approval() && !other.has_approval()
}

fn leads_to(follow_ups: &[FollowUp], from: &str, to: &str) -> bool {
    let mut reached = BTreeSet::new();
    let mut todo = vec![from];
    while let Some(name) = todo.pop() {
        if reached.insert(name) {
            todo.extend(
                follow_ups
                    .iter()
                    .filter(|next| next.after == name)
                    .map(FollowUp::name),
            );
        }
    }
    reached.contains(to)
}
