//! Effects that follow other effects, without the model.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::effect::{MakeArgs, make_args};
use crate::trace::{Action, EffectResult, ModelOutput};
use crate::{Context, Done, Outcome, StepError, Tool, Trace};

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
        Self {
            after: after.to_owned(),
            tool,
            args: make_args(args),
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
) -> Vec<(&'a FollowUp, &'a Action, &'a EffectResult)> {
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
                due.push((next, action, result));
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
    for (next, action, result) in due(follow_ups, cx.trace()) {
        let done = Done {
            action,
            data: &result.data,
            turn: cx.turn(),
        };
        reply = reply.and_call(next.name(), next.checked_args(&done)?);
        if let Some(call) = reply.calls.last_mut() {
            call.follows = result.effect;
        }
    }
    reply.hidden = true;
    Ok(reply)
}

/// Each tool once, though it may follow several effects.
pub(super) fn tools(follow_ups: &[FollowUp]) -> Vec<Tool> {
    let mut names = BTreeSet::new();
    let distinct = follow_ups.iter().filter(|next| names.insert(next.name()));
    announced(distinct.map(|next| &next.tool), follow_ups)
}

/// Each tool with the names of all that follow it.
pub(super) fn announced<'a>(
    tools: impl IntoIterator<Item = &'a Tool>,
    follow_ups: &[FollowUp],
) -> Vec<Tool> {
    let announce = |tool: &Tool| {
        let names = all_after(follow_ups, &tool.spec.name);
        let mut tool = tool.clone();
        tool.job.follow_ups = names.into_iter().map(str::to_owned).collect();
        tool
    };
    tools.into_iter().map(announce).collect()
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
        if name == after || all_after(follow_ups, name).contains(&after.as_str()) {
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

/// The follow-ups of this tool, then theirs, and so on. Each comes once.
fn all_after<'a>(follow_ups: &'a [FollowUp], first: &'a str) -> Vec<&'a str> {
    let mut reached = Vec::new();
    let mut todo = VecDeque::from([first]);
    while let Some(name) = todo.pop_front() {
        for next in follow_ups.iter().filter(|next| next.after == name) {
            if !reached.contains(&next.name()) {
                reached.push(next.name());
                todo.push_back(next.name());
            }
        }
    }
    reached
}
