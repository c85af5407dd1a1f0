//! What a model is told of a call.

use std::any::Any;

use serde::Serialize;
use serde_json::Value;

use crate::request::Edits;
use crate::trace::staff_note::FOUND_NOT_DONE;
use crate::trace::{EffectResult, KnownBy, Outcome, ToolOutput};

pub(super) fn of_value<T: Serialize + Any>(value: T) -> ToolOutput {
    let mut slot = Some(value);
    if let Some(output) = (&mut slot as &mut dyn Any)
        .downcast_mut::<Option<ToolOutput>>()
        .and_then(Option::take)
    {
        return output;
    }
    match ToolOutput::data(slot) {
        ToolOutput {
            data: Value::String(text),
            ..
        } => ToolOutput::text(text),
        output => output,
    }
}

pub(crate) fn of_effect(result: &EffectResult) -> ToolOutput {
    let reason = result.reason.as_deref().unwrap_or("no reason was given");
    let data = result.data.clone();
    match result.outcome {
        Outcome::Done if data.is_null() => ToolOutput::text("Done."),
        Outcome::Done => ToolOutput {
            data,
            ..ToolOutput::default()
        },
        Outcome::AlreadyDone => noted(
            "This was already done earlier, so it was not done again.",
            ToolOutput {
                data,
                ..ToolOutput::default()
            },
        ),
        Outcome::Conflict => ToolOutput::error(
            "Not done: conflict. An action with the same key and other arguments was done earlier.",
        ),
        Outcome::Refused => ToolOutput::error(format!("Not done, it was refused: {reason}")),
        Outcome::Failed if result.known_by == KnownBy::Person => ToolOutput::error(FOUND_NOT_DONE),
        Outcome::Rejected | Outcome::Failed => ToolOutput::error(format!("Not done: {reason}")),
    }
}

/// The data stays with the first call, so that later nodes count it once.
pub(crate) fn of_sibling(first: &ToolOutput) -> ToolOutput {
    let output = noted(
        "This call equals another of the same reply, and both have this one result.",
        first.clone(),
    );
    ToolOutput {
        data: Value::Null,
        sources: Vec::new(),
        ..output
    }
}

pub(crate) fn with_edits(output: ToolOutput, edits: Edits) -> ToolOutput {
    if edits.is_empty() {
        return output;
    }
    noted(
        &format!(
            "The approver changed these arguments first: {}.",
            Value::Object(edits)
        ),
        output,
    )
}

fn noted(note: &str, mut output: ToolOutput) -> ToolOutput {
    match (&mut output.error, output.text.as_str(), &output.data) {
        (Some(error), ..) => *error = format!("{note} {error}"),
        (None, "", Value::Null) => output.text = note.to_owned(),
        (None, "", data) => output.text = format!("{note} {data}"),
        (None, text, _) => output.text = format!("{note} {text}"),
    }
    output
}
