//! Reads a Responses reply.

use std::collections::HashMap;

use super::text_of;
use crate::model::ModelError;
use crate::model::providers::calls::{RawCall, is_placeholder};
use crate::model::providers::decode::{Assembler, reported, restarted};
use crate::model::providers::object::Object;
use crate::model::providers::reply::{End, Reply, stopped};
use crate::trace::Usage;

/// The reply is made of finished items. Deltas serve listeners, and a call whose item lacks its arguments.
#[derive(Default)]
pub(super) struct Responses {
    /// Each with its place in the output.
    finished: Vec<(i64, Object)>,
    /// By the id of the call's item.
    streamed_arguments: HashMap<String, String>,
}

impl Responses {
    /// Some servers leave the last frame's list empty, and an item that was cut off is only there.
    fn items(&mut self, response: &Object) -> Result<Vec<(i64, Object)>, ModelError> {
        let mut items = std::mem::take(&mut self.finished);
        let finished = items.len();
        for (place, item) in response.list("output")?.into_iter().enumerate() {
            if place >= finished {
                items.push((place as i64, item));
            } else if item.text("type")? == "function_call" {
                self.note_listed(item)?;
            }
        }
        Ok(items)
    }

    fn note_listed(&mut self, mut call: Object) -> Result<(), ModelError> {
        let arguments = call.take_arguments("arguments")?;
        if !is_placeholder(&arguments) {
            self.streamed_arguments.insert(call.text("id")?, arguments);
        }
        Ok(())
    }

    fn call(&mut self, place: i64, item: &mut Object) -> Result<RawCall, ModelError> {
        let mut arguments = item.take_arguments("arguments")?;
        let id = item.text("id")?;
        if let Some(streamed) = self.streamed_arguments.remove(&id)
            && is_placeholder(&arguments)
            && !id.is_empty()
        {
            arguments = streamed;
        }
        let is_unfinished = item.text("status")? == "in_progress" && is_placeholder(&arguments);
        Ok(RawCall {
            id: item.text("call_id")?,
            place: Some(place),
            tool: item.text("name")?,
            arguments,
            doubt: is_unfinished.then_some("the reply ended before its arguments came"),
            ..RawCall::default()
        })
    }
}

impl Assembler for Responses {
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        match frame.text("type")?.as_str() {
            "response.output_text.delta" | "response.refusal.delta" => {
                reply.text += &frame.text("delta")?
            }
            "response.created" if !self.finished.is_empty() => return Err(restarted()),
            "response.function_call_arguments.delta" => {
                let arguments = self
                    .streamed_arguments
                    .entry(frame.text("item_id").unwrap_or_default());
                arguments
                    .or_default()
                    .push_str(&frame.text("delta").unwrap_or_default());
            }
            "response.output_item.done" => {
                let place = frame.get::<Option<i64>>("output_index")?;
                let place = place.unwrap_or(self.finished.len() as i64);
                self.finished.push((place, frame.object("item")?));
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.whole(&frame.object("response")?, reply)?;
                reply.closed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, response: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        reply.end = Some(end(response)?);
        let usage = response.object("usage")?;
        reply.usage = Usage::new(
            usage.count(&["input_tokens"]),
            usage.count(&["output_tokens"]),
        );
        let mut text = String::new();
        for (place, mut item) in self.items(response)? {
            let kind = item.text("type")?;
            if kind == "function_call" {
                reply.add_call(self.call(place, &mut item)?)?;
            }
            if item.text("status")? == "incomplete" {
                reply.end = Some(End::CutOff);
            }
            // A `phase` tells the model which of its messages were final answers.
            reply.has_reasoning |= kind == "reasoning" || item.has("phase");
            let item = item.to_value()?;
            text.extend(text_of(&item));
            reply.items.push(item);
        }
        reply.drop_repeats();
        if text.starts_with(&reply.text) {
            reply.text = text;
        }
        Ok(())
    }
}

fn end(response: &Object) -> Result<End, ModelError> {
    if response.has("error") {
        return Err(reported(response)?);
    }
    let reason = response.object("incomplete_details")?.text("reason")?;
    match (response.text("status")?.as_str(), reason.as_str()) {
        ("completed", _) => Ok(End::Stop),
        ("incomplete", "max_output_tokens") => Ok(End::CutOff),
        (status, "") => Err(stopped(status, &["failed", "cancelled", ""])),
        (_, reason) => Err(stopped(reason, &["reasoning_deadline_exceeded"])),
    }
}
