//! Reads a Chat Completions reply.

use serde_json::{Value, json};

use super::fragments::{Calls, Fragment};
use crate::model::ModelError;
use crate::model::providers::decode::{Assembler, first_alternative, reported};
use crate::model::providers::object::{Object, weight};
use crate::model::providers::reply::{End, Reply, append, check_call_count, end_of};
use crate::trace::Usage;

#[derive(Default)]
pub(super) struct Chat {
    calls: Calls,
    reasoning: Option<String>,
    /// OpenRouter's form of signed reasoning.
    details: Vec<Value>,
}

impl Chat {
    /// Reads all but the calls, which it returns.
    fn read(
        &mut self,
        body: &Object,
        field: &str,
        reply: &mut Reply,
    ) -> Result<Vec<Fragment>, ModelError> {
        let usage = body.object("usage").unwrap_or_default();
        if usage.has("prompt_tokens") || usage.has("completion_tokens") {
            reply.usage = usage_of(&usage);
        }
        let Some(choice) = first_alternative(body, "choices")? else {
            return Ok(Vec::new());
        };
        if choice.has_error() {
            return Err(reported(&choice)?);
        }
        let message = choice.object(field)?;
        match message.get("content")? {
            Value::String(text) => reply.text += &text,
            Value::Array(parts) => {
                let said = parts
                    .iter()
                    .filter(|part| part["type"] != "thinking" && part["type"] != "reasoning");
                reply
                    .text
                    .extend(said.filter_map(|part| part["text"].as_str()));
            }
            _ => {}
        }
        reply.text += &message.text("refusal")?;
        if let Ok(Some(more)) = message.get::<Option<String>>("reasoning_content") {
            self.reasoning.get_or_insert_default().push_str(&more);
        }
        for detail in message
            .get::<Vec<Value>>("reasoning_details")
            .unwrap_or_default()
        {
            self.add_detail(detail);
        }
        if reply.end != Some(End::CutOff) {
            reply.end = end_of(&choice.text("finish_reason")?)?.or(reply.end);
        }
        message
            .list("tool_calls")?
            .iter()
            .map(Fragment::read)
            .collect()
    }

    /// A stream sends a block of reasoning in pieces and its signature last. It must go back whole.
    fn add_detail(&mut self, detail: Value) {
        let field = match detail["type"].as_str() {
            Some("reasoning.text") => "text",
            Some("reasoning.summary") => "summary",
            _ => return self.details.push(detail),
        };
        let open = self.details.last_mut().filter(|last| {
            let is_signed = last["signature"]
                .as_str()
                .is_some_and(|text| !text.is_empty());
            last["type"] == detail["type"] && last["index"] == detail["index"] && !is_signed
        });
        let (Some(open), Some(fields)) = (open, detail.as_object()) else {
            return self.details.push(detail);
        };
        for (name, value) in fields {
            if name == field {
                append(open, field, value.as_str().unwrap_or_default());
            } else if !value.is_null() {
                open[name] = value.clone();
            }
        }
    }
}

fn usage_of(usage: &Object) -> Usage {
    let details = usage.object("prompt_tokens_details").unwrap_or_default();
    // DeepSeek has a name of its own.
    let hits = usage.count(&["prompt_cache_hit_tokens"]);
    Usage {
        input_tokens: usage.count(&["prompt_tokens"]),
        output_tokens: usage.count(&["completion_tokens"]),
        cached_tokens: details.count(&["cached_tokens"]).max(hits),
        cache_write_tokens: details.count(&["cache_write_tokens"]),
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

    fn weight(&self) -> usize {
        let details: usize = self.details.iter().map(weight).sum();
        self.calls.weight() + self.reasoning.as_ref().map_or(0, String::len) + details
    }

    fn done(&mut self, reply: &mut Reply) {
        reply.closed = true;
    }

    fn flush(&mut self, reply: &mut Reply) -> Result<(), ModelError> {
        std::mem::take(&mut self.calls).finish(reply)?;
        reply.drop_repeats();
        let extras = std::mem::take(&mut reply.items);
        reply.has_reasoning = self.reasoning.is_some() || !extras.iter().all(Value::is_null);
        let mut message = json!({"content": reply.text, "reasoning_content": self.reasoning, "extra_content": extras});
        if !self.details.is_empty() {
            reply.has_reasoning = true;
            message["reasoning_details"] = std::mem::take(&mut self.details).into();
        }
        reply.items = vec![message];
        Ok(())
    }
}
