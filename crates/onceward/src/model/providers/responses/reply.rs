//! Reads a Responses reply.

use std::collections::HashMap;

use serde_json::Value;

use super::{answer_of, is_commentary};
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
    /// The text so far is commentary, which an answer replaces.
    has_commented: bool,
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
            "response.output_item.added" => {
                let item = frame.get::<Value>("item").unwrap_or_default();
                if is_commentary(&item) {
                    self.has_commented |= reply.text.is_empty();
                } else if item["type"] == "message" && std::mem::take(&mut self.has_commented) {
                    reply.set_text(String::new());
                }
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

    fn weight(&self) -> usize {
        let items = self.finished.iter().map(|(_, item)| item.weight());
        let arguments = self.streamed_arguments.iter();
        let arguments = arguments.map(|(id, text)| 2 * size_of::<String>() + id.len() + text.len());
        // A finished call repeats its streamed arguments.
        usize::max(items.sum(), arguments.sum())
    }

    fn whole(&mut self, response: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        reply.end = Some(end(response)?);
        let usage = response.object("usage")?;
        reply.usage = Usage::new(
            usage.count(&["input_tokens"]),
            usage.count(&["output_tokens"]),
        );
        let details = usage.object("input_tokens_details").unwrap_or_default();
        reply.usage.cached_tokens = details.count(&["cached_tokens"]);
        reply.usage.cache_write_tokens = details.count(&["cache_write_tokens"]);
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
            reply.items.push(item.to_value()?);
        }
        reply.drop_repeats();
        let answer = answer_of(&reply.items);
        if answer.starts_with(&reply.text) || reply.items.iter().any(is_commentary) {
            reply.set_text(answer);
        }
        Ok(())
    }
}

fn end(response: &Object) -> Result<End, ModelError> {
    if response.has_error() {
        return Err(reported(response)?);
    }
    let reason = response.object("incomplete_details")?.text("reason")?;
    match (response.text("status")?.as_str(), reason.as_str()) {
        ("completed", _) => Ok(End::Stop),
        ("incomplete", "max_output_tokens" | "max_tokens" | "length") => Ok(End::CutOff),
        (status, "") => Err(stopped(status)),
        (_, reason) => Err(stopped(reason)),
    }
}
