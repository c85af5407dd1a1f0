//! Reads a Chat Completions reply.

use serde_json::{Value, json};

use super::fragments::{Calls, Fragment};
use crate::model::ModelError;
use crate::model::providers::decode::{Assembler, first_alternative, reported};
use crate::model::providers::object::Object;
use crate::model::providers::reply::{End, Reply, check_call_count, stopped};
use crate::trace::Usage;

#[derive(Default)]
pub(super) struct Chat {
    calls: Calls,
    reasoning: Option<String>,
}

impl Chat {
    /// Reads all but the calls, which it returns.
    fn read(
        &mut self,
        body: &Object,
        field: &str,
        reply: &mut Reply,
    ) -> Result<Vec<Fragment>, ModelError> {
        if let Some(usage) = body.get::<Option<Object>>("usage")? {
            reply.usage = Usage::new(
                usage.count(&["prompt_tokens"]),
                usage.count(&["completion_tokens"]),
            );
        }
        let Some(choice) = first_alternative(body, "choices")? else {
            return Ok(Vec::new());
        };
        if choice.has("error") {
            return Err(reported(&choice)?);
        }
        let message = choice.object(field)?;
        match message.get("content")? {
            Value::String(text) => reply.text += &text,
            Value::Array(parts) => reply
                .text
                .extend(parts.iter().filter_map(|part| part["text"].as_str())),
            _ => {}
        }
        reply.text += &message.text("refusal")?;
        if let Some(more) = message.get::<Option<String>>("reasoning_content")? {
            self.reasoning.get_or_insert_default().push_str(&more);
        }
        reply.end = match choice.text("finish_reason")?.as_str() {
            _ if reply.end == Some(End::CutOff) => reply.end,
            "" => reply.end,
            "stop" | "eos" => Some(End::Stop),
            "tool_calls" | "function_call" => Some(End::Calls),
            "length" | "model_length" => Some(End::CutOff),
            other => return Err(stopped(other, &["error", "insufficient_system_resource"])),
        };
        message
            .list("tool_calls")?
            .iter()
            .map(Fragment::read)
            .collect()
    }
}

impl Assembler for Chat {
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        for fragment in self.read(frame, "delta", reply)? {
            self.calls.add(fragment);
            check_call_count(self.calls.len())?;
        }
        Ok(())
    }

    fn whole(&mut self, body: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        for (place, mut call) in (0..).zip(self.read(body, "message", reply)?) {
            call.index = Some(place);
            self.calls.start(call);
        }
        Ok(())
    }

    fn done(&mut self, reply: &mut Reply) {
        reply.closed = true;
    }

    fn flush(&mut self, reply: &mut Reply) -> Result<(), ModelError> {
        std::mem::take(&mut self.calls).finish(reply)?;
        reply.drop_repeats();
        let extras = std::mem::take(&mut reply.items);
        reply.has_reasoning = self.reasoning.is_some() || !extras.iter().all(Value::is_null);
        reply.items = vec![
            json!({"content": reply.text, "reasoning_content": self.reasoning, "extra_content": extras}),
        ];
        Ok(())
    }
}
