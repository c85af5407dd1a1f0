//! A reply while it is put together, and the output that it becomes.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::{RawCall, drop_repeats, is_placeholder};
use super::object::weight;
use super::omit::Omissions;
use super::policy;
use crate::json;
use crate::model::ModelError;
use crate::trace::{ModelOutput, ToolCall, Usage};

const MAX_CALLS: usize = 1024;
const KEPT_BROKEN_CHARS: usize = 4096;

/// What a model output's `native` holds. This is part of the stored format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Kept {
    /// The reply's items in order, its calls without their arguments. Empty if it had no reasoning.
    pub(super) items: Vec<Value>,
    /// The API refused the reasoning before this reply, so that is not sent again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) restarts: bool,
    #[serde(skip_serializing_if = "Omissions::is_empty")]
    pub(super) omitted: Omissions,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Stop,
    /// It ended in order to call tools.
    Calls,
    CutOff,
}

#[derive(Default)]
pub(super) struct Reply {
    pub(super) text: String,
    pub(super) calls: Vec<RawCall>,
    pub(super) usage: Usage,
    pub(super) end: Option<End>,
    /// The stream's last frame has come.
    pub(super) closed: bool,
    pub(super) items: Vec<Value>,
    pub(super) has_reasoning: bool,
    /// The text is no longer what listeners were given, with more after it.
    pub(super) is_rewritten: bool,
    /// It follows results of calls, to which a model may have nothing to add.
    pub(super) may_be_silent: bool,
    /// The token with which another HTTP request takes it up where it paused.
    pub(super) continuation: Option<String>,
}

impl Reply {
    pub(super) fn set_text(&mut self, text: String) {
        self.is_rewritten |= !text.starts_with(&self.text);
        self.text = text;
    }

    /// About how much memory its calls and items take.
    pub(super) fn weight(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.arguments.len());
        calls.chain(self.items.iter().map(weight)).sum()
    }

    /// Adds a call, whose item is the next one to be added.
    pub(super) fn add_call(&mut self, call: RawCall) -> Result<(), ModelError> {
        self.calls.push(RawCall {
            item: self.items.len(),
            ..call
        });
        check_call_count(self.calls.len())
    }

    /// Leaves out the calls that the model did not make, with their items.
    pub(super) fn drop_repeats(&mut self) {
        let dropped = drop_repeats(&mut self.calls);
        for (index, item) in std::mem::take(&mut self.items).into_iter().enumerate() {
            if !dropped.contains(&index) {
                self.items.push(item);
            }
        }
    }

    /// The output, and the items to keep for its API.
    pub(super) fn finish(self) -> Result<(ModelOutput, Vec<Value>), ModelError> {
        let end = self
            .end
            .ok_or_else(|| ModelError::transient("the reply ended without a finish reason"))?;
        if end == End::Calls && self.calls.is_empty() {
            return Err(ModelError::transient(
                "the reply announced a tool call and held none",
            ));
        }
        let items = if self.has_reasoning {
            self.items
        } else {
            Vec::new()
        };
        items
            .iter()
            .try_for_each(json::check)
            .map_err(|invalid| unstorable(&invalid.to_string()))?;
        let call_bytes = self
            .calls
            .iter()
            .map(|call| call.tool.len() + call.arguments.len());
        let item_bytes = items.iter().map(|item| item.to_string().len());
        check_size(self.text.len() + call_bytes.chain(item_bytes).sum::<usize>())?;
        // Some servers say `tool_calls` of a reply that ran out of tokens.
        let cut_off =
            end == End::CutOff || self.calls.iter().any(|call| ends_early(&call.arguments));
        let calls = self.calls.into_iter().map(call).collect();
        Ok((
            ModelOutput {
                text: self.text,
                calls,
                usage: self.usage,
                cut_off,
                ..ModelOutput::default()
            },
            items,
        ))
    }
}

fn unstorable(why: &str) -> ModelError {
    ModelError::permanent(format!("the reply cannot be stored: {why}"))
}

pub(super) fn check_size(bytes: usize) -> Result<(), ModelError> {
    if bytes > json::MAX_BYTES {
        return Err(unstorable(&format!(
            "it is larger than {} MiB",
            json::MAX_BYTES >> 20
        )));
    }
    Ok(())
}

pub(super) fn check_call_count(count: usize) -> Result<(), ModelError> {
    if count > MAX_CALLS {
        return Err(ModelError::permanent(format!(
            "the reply has more than {MAX_CALLS} tool calls"
        )));
    }
    Ok(())
}

/// Reads a finish reason in any vendor's words, since gateways pass those on. It is `None` while the
/// reply goes on.
pub(super) fn end_of(reason: &str) -> Result<Option<End>, ModelError> {
    match reason.to_ascii_lowercase().as_str() {
        "" | "null" | "finish_reason_unspecified" => Ok(None),
        "stop" | "eos" | "eos_token" | "end" | "end_turn" | "stop_sequence" | "complete"
        | "completed" => Ok(Some(End::Stop)),
        "tool_calls" | "tool_call" | "tool_use" | "function_call" => Ok(Some(End::Calls)),
        "length"
        | "model_length"
        | "max_tokens"
        | "max_output_tokens"
        | "model_context_window_exceeded"
        | "continuation" => Ok(Some(End::CutOff)),
        _ => Err(stopped(reason)),
    }
}

/// For a finish reason that is no success.
pub(super) fn stopped(reason: &str) -> ModelError {
    const PASSING: [&str; 15] = [
        "",
        "error",
        "failed",
        "cancelled",
        "abort",
        "timeout",
        "other",
        "network_error",
        "insufficient_system_resource",
        "reasoning_deadline_exceeded",
        "schema_enforcement_failed",
        "malformed_function_call",
        "malformed_response",
        "malformed_tool_use",
        "unexpected_tool_call",
    ];
    let message = format!("the model stopped with the reason `{reason}`");
    if PASSING.contains(&reason.to_ascii_lowercase().as_str()) {
        ModelError::transient(message)
    } else if policy::names_block(reason) {
        ModelError::blocked(message)
    } else {
        ModelError::permanent(message)
    }
}

fn ends_early(arguments: &str) -> bool {
    !arguments.trim().is_empty()
        && serde_json::from_str::<IgnoredAny>(arguments).is_err_and(|error| error.is_eof())
}

fn call(raw: RawCall) -> ToolCall {
    let RawCall {
        tool,
        arguments,
        doubt,
        ..
    } = raw;
    let parsed = if is_placeholder(&arguments) {
        Ok(json!({}))
    } else {
        json::parse(&arguments)
    };
    let (args, problem) = match parsed {
        Ok(args) if tool.is_empty() => (args, Some("the call names no tool".into())),
        Ok(args) if args.is_object() => (args, None),
        Ok(args) => (args, Some("the arguments must be a JSON object".into())),
        Err(invalid) => {
            let text: String = arguments.chars().take(KEPT_BROKEN_CHARS).collect();
            (
                text.into(),
                Some(format!("the arguments are not valid JSON: {invalid}")),
            )
        }
    };
    ToolCall {
        tool,
        args,
        problem: problem.or(doubt.map(str::to_owned)),
        follows: None,
    }
}

/// Appends to a text field of an item.
pub(super) fn append(item: &mut Value, field: &str, more: &str) {
    match &mut item[field] {
        Value::String(text) => text.push_str(more),
        other => *other = more.into(),
    }
}
