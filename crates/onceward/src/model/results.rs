//! The one result that a model reads for each of its calls.

use std::borrow::Cow;

use serde_json::Value;

use super::{CallResult, citation};
use crate::trace::{
    Alarm, Body, CallId, EffectResult, Event, Input, Outcome, ToolCall, ToolOutput, Trace,
};

pub(crate) const UNKNOWN_OUTCOME: &str =
    "The outcome of this action is unknown: it may have happened. Do not repeat it.";
const NOT_RUN: &str = "This call was cancelled or not run, and has no result.";

/// The newest event of each kind that tells of one call.
#[derive(Default)]
pub(super) struct News<'a> {
    output: Option<(u64, Cow<'a, ToolOutput>)>,
    result: Option<&'a EffectResult>,
    done_after_all: Option<(u64, &'a Alarm)>,
    sent: bool,
    /// The answers that decided its requests.
    decisions: Vec<&'a Input>,
    /// A person approved it or answered it. A repeatable tool may act then, and writes no intent.
    was_let_go: bool,
    pub(super) is_effect: bool,
    /// The `seq` of the newest event that gave the call an outcome.
    pub(super) settled_at: Option<u64>,
}

impl<'a> News<'a> {
    pub(super) fn of_output(seq: u64, output: ToolOutput) -> Self {
        Self {
            output: Some((seq, Cow::Owned(output))),
            ..Self::default()
        }
    }

    /// Takes in the call's events, newest first.
    pub(super) fn add(&mut self, trace: &Trace, event: &'a Event) {
        match &event.body {
            Body::ToolOutput(output) => {
                let output = trace.without_staff_notes(event.seq, output);
                self.output.get_or_insert((event.seq, output));
            }
            Body::EffectResult(result) => self.result = self.result.or(Some(result)),
            Body::Alarm(alarm) if alarm.takes_key_back => {
                self.done_after_all = Some((event.seq, alarm))
            }
            Body::EffectIntent(_) | Body::Child(_) => return self.sent = true,
            Body::Input(answer) if answer.decides => return self.decisions.push(answer),
            Body::Request(request) => {
                let decision = self
                    .decisions
                    .iter()
                    .find(|answer| answer.request == Some(request.tag));
                self.was_let_go |=
                    decision.is_some_and(|answer| request.lets_go(&answer.value, answer.dismissed));
                return;
            }
            _ => return,
        }
        self.settled_at.get_or_insert(event.seq);
    }
}

pub(super) fn of(id: CallId, call: &ToolCall, news: &News<'_>) -> CallResult {
    // An alarm overrules the outputs before it: a model that reads "failed" would try again.
    let output = news
        .output
        .as_ref()
        .filter(|(seq, _)| news.done_after_all.is_none_or(|(alarm, _)| alarm < *seq));
    let (text, is_error) = match (output, news.done_after_all, news.result, &call.problem) {
        (Some((seq, output)), ..) => recorded(*seq, output),
        (_, Some((_, alarm)), ..) => (with_data("The action was done.".into(), &alarm.data), false),
        (_, _, Some(result), _) => settled(result),
        _ if news.sent => (UNKNOWN_OUTCOME.into(), false),
        _ if news.was_let_go && !news.is_effect => (UNKNOWN_OUTCOME.into(), false),
        (.., Some(problem)) => (format!("This call was not run: {problem}"), true),
        _ => (NOT_RUN.into(), true),
    };
    let has_sources = !is_error && output.is_some_and(|(_, output)| !output.sources.is_empty());
    CallResult {
        call: id,
        tool: call.tool.clone(),
        text,
        is_error,
        has_sources,
    }
}

fn recorded(seq: u64, output: &ToolOutput) -> (String, bool) {
    if let Some(error) = &output.error {
        return (
            if error.trim().is_empty() {
                "The call failed.".into()
            } else {
                error.clone()
            },
            true,
        );
    }
    let mut text = match &output.data {
        _ if !output.text.trim().is_empty() => output.text.clone(),
        Value::Null if output.sources.is_empty() => "The call ended and returned nothing.".into(),
        Value::Null => "Sources:".into(),
        data => data.to_string(),
    };
    citation::append_sources(&mut text, seq, &output.sources);
    (text, false)
}

fn settled(result: &EffectResult) -> (String, bool) {
    let (outcome, is_error) = match result.outcome {
        Outcome::Done => ("The action was done.", false),
        Outcome::AlreadyDone => (
            "The action had been done before, and was not repeated.",
            false,
        ),
        Outcome::Conflict => (
            "Not done: this action was done before with other arguments.",
            true,
        ),
        Outcome::Refused => ("Not done: the action was refused.", true),
        Outcome::Rejected => ("Not done: the action was not approved.", true),
        Outcome::Failed => ("Not done: the action did not happen.", true),
    };
    let text = match &result.reason {
        Some(reason) if result.staff_note().is_none() => format!("{outcome} {reason}"),
        _ => outcome.to_owned(),
    };
    (with_data(text, &result.data), is_error)
}

fn with_data(text: String, data: &Value) -> String {
    if data.is_null() {
        text
    } else {
        format!("{text}\n{data}")
    }
}
