//! Reads a `generateContent` reply.

use serde_json::{Value, json};

use super::text_of;
use crate::model::ModelError;
use crate::model::providers::calls::RawCall;
use crate::model::providers::decode::{Assembler, first_alternative};
use crate::model::providers::object::Object;
use crate::model::providers::reply::{End, Reply, append, end_of};
use crate::trace::Usage;

/// A frame has the shape of a whole reply, and a call comes in one piece.
#[derive(Default)]
pub(super) struct Gemini {
    /// The newest point from which the reply can be continued.
    token: Option<String>,
}

impl Assembler for Gemini {
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        let blocked = frame.object("promptFeedback")?.text("blockReason")?;
        if !blocked.is_empty() {
            return Err(ModelError::blocked(format!(
                "the prompt was blocked with the reason `{blocked}`"
            )));
        }
        let usage = frame.object("usageMetadata")?;
        if usage.has("promptTokenCount") {
            let input_tokens = usage.count(&["promptTokenCount", "toolUsePromptTokenCount"]);
            reply.usage = Usage::new(
                input_tokens,
                usage.count(&["candidatesTokenCount", "thoughtsTokenCount"]),
            );
            reply.usage.cached_tokens = usage.count(&["cachedContentTokenCount"]);
        }
        let Some(candidate) = first_alternative(frame, "candidates")? else {
            return Ok(());
        };
        let earlier_calls = reply.calls.len();
        for part in candidate.object("content")?.list("parts")? {
            // Counted within the frame, so that a frame that comes again repeats its places.
            let place = reply.calls.len() - earlier_calls;
            add(part, place as i64, reply)?;
        }
        if candidate.has("continuationToken") {
            self.token = Some(candidate.text("continuationToken")?);
        }
        let reason = candidate.text("finishReason")?;
        if reason == "CONTINUATION" {
            reply.continuation = self.token.take();
        }
        if reply.end != Some(End::CutOff) {
            reply.end = end_of(&reason)?.or(reply.end);
        }
        Ok(())
    }

    fn whole(&mut self, body: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        self.frame(body, reply)
    }

    fn has_last_frame(&self) -> bool {
        false
    }

    fn flush(&mut self, reply: &mut Reply) -> Result<(), ModelError> {
        reply.drop_repeats();
        match reply.end {
            _ if !reply.text.trim().is_empty() || !reply.calls.is_empty() => Ok(()),
            Some(End::Stop) if reply.may_be_silent => Ok(()),
            Some(End::CutOff) => Err(ModelError::permanent(
                "the reply has no content: raise max_output_tokens",
            )),
            _ => Err(ModelError::transient("the reply has no content")),
        }
    }
}

fn add(mut part: Object, place: i64, reply: &mut Reply) -> Result<(), ModelError> {
    reply.has_reasoning |= part.has("thoughtSignature");
    let call = part.get::<Option<Object>>("functionCall")?;
    part.remove("functionCall");
    let mut part = part.to_value()?;
    reply.text += text_of(&part).unwrap_or_default();
    if let Some(mut call) = call {
        if call.has("partialArgs") || call.get("willContinue")? {
            return Err(ModelError::permanent(
                "a call's arguments came in pieces: turn off streamFunctionCallArguments",
            ));
        }
        reply.add_call(RawCall {
            id: call.text("id").unwrap_or_default(),
            place: Some(place),
            tool: call.text("name")?,
            arguments: call.take_arguments("args")?,
            ..RawCall::default()
        })?;
        part["functionCall"] = call.to_value()?;
    }
    // Bare text joins the bare text before it. A signed part is never merged.
    let text_before = reply
        .items
        .last_mut()
        .filter(|last| bare_text(last).is_some());
    match (bare_text(&part), text_before) {
        (Some(""), _) => {}
        (Some(text), Some(last)) => append(last, "text", text),
        _ if part == json!({}) => {}
        _ => reply.items.push(part),
    }
    Ok(())
}

fn bare_text(part: &Value) -> Option<&str> {
    part.as_object()
        .filter(|fields| fields.len() == 1)?
        .get("text")?
        .as_str()
}
