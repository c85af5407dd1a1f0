//! Reads a Responses reply.

use super::text_of;
use crate::model::ModelError;
use crate::model::providers::decode::{Assembler, reported};
use crate::model::providers::object::Object;
use crate::model::providers::reply::{End, Reply, stopped};
use crate::trace::Usage;

/// Deltas serve listeners only. The reply is made of finished items.
#[derive(Default)]
pub(super) struct Responses {
    finished: Vec<Object>,
}

impl Assembler for Responses {
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        match frame.text("type")?.as_str() {
            "response.output_text.delta" | "response.refusal.delta" => {
                reply.text += &frame.text("delta")?
            }
            "response.output_item.done" => self.finished.push(frame.object("item")?),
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
        // Some servers leave the last frame's list empty, and an item that was cut off is only there.
        let listed = response
            .list("output")?
            .into_iter()
            .skip(self.finished.len());
        let mut text = String::new();
        for mut item in std::mem::take(&mut self.finished).into_iter().chain(listed) {
            let kind = item.text("type")?;
            if kind == "function_call" {
                reply
                    .calls
                    .push((item.text("name")?, item.take_arguments("arguments")?));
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
