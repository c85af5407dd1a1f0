//! Reads a Messages reply.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::ModelError;
use crate::model::providers::calls::RawCall;
use crate::model::providers::decode::{Assembler, restarted};
use crate::model::providers::object::{Object, weight};
use crate::model::providers::reply::{End, Reply, append, end_of};
use crate::trace::Usage;

const INPUT_COUNTS: [&str; 3] = [
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
];

struct Block {
    index: i64,
    fields: Value,
    /// The arguments that the block started with, which deltas replace.
    first_input: String,
    input: String,
}

#[derive(Default)]
pub(super) struct Anthropic {
    blocks: Vec<Block>,
    /// The newest block that has each index.
    places: HashMap<i64, usize>,
    calls: usize,
    input_tokens: [u64; 3],
}

impl Anthropic {
    fn start(
        &mut self,
        index: i64,
        mut block: Object,
        reply: &mut Reply,
    ) -> Result<(), ModelError> {
        let kind = block.text("type")?;
        if kind == "text" {
            reply.text += &block.text("text")?;
        }
        let first_input = if kind == "tool_use" {
            self.calls += 1;
            block.take_arguments("input")?
        } else {
            String::new()
        };
        self.places.insert(index, self.blocks.len());
        self.blocks.push(Block {
            index,
            fields: block.to_value()?,
            first_input,
            input: String::new(),
        });
        Ok(())
    }

    fn delta(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        let index = frame.get::<Option<i64>>("index")?;
        let by_index = index.and_then(|index| self.places.get(&index).copied());
        let is_guess = by_index.is_none() && self.calls > 1;
        let Some(place) = by_index.or(self.blocks.len().checked_sub(1)) else {
            return Err(ModelError::transient("a delta came before its block"));
        };
        let block = &mut self.blocks[place];
        let delta = frame.object("delta")?;
        match delta.text("type")?.as_str() {
            "text_delta" => {
                let text = delta.text("text")?;
                reply.text += &text;
                append(&mut block.fields, "text", &text);
            }
            "thinking_delta" => append(&mut block.fields, "thinking", &delta.text("thinking")?),
            "signature_delta" => append(&mut block.fields, "signature", &delta.text("signature")?),
            "input_json_delta" => {
                let kind = block.fields["type"].as_str().unwrap_or_default();
                // The call that lost them would run with no arguments.
                if is_guess || !kind.ends_with("tool_use") {
                    return Err(ModelError::transient(
                        "arguments came that belong to no known call",
                    ));
                }
                block.input += &delta.text("partial_json")?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Each count is a total so far, and a frame may leave any out.
    fn count(&mut self, usage: &Object, reply: &mut Reply) {
        for (tokens, name) in self.input_tokens.iter_mut().zip(INPUT_COUNTS) {
            *tokens = usage.count(&[name]).max(*tokens);
        }
        let [_, cached_tokens, cache_write_tokens] = self.input_tokens;
        reply.usage = Usage {
            input_tokens: self.input_tokens.into_iter().fold(0, u64::saturating_add),
            output_tokens: usage
                .count(&["output_tokens"])
                .max(reply.usage.output_tokens),
            cached_tokens,
            cache_write_tokens,
        };
    }
}

impl Assembler for Anthropic {
    fn frame(&mut self, frame: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        match frame.text("type")?.as_str() {
            "message_start" if !self.blocks.is_empty() => return Err(restarted()),
            "message_start" => self.whole(&frame.object("message")?, reply)?,
            "content_block_start" => {
                self.start(frame.get("index")?, frame.object("content_block")?, reply)?;
            }
            "content_block_delta" => self.delta(frame, reply)?,
            "message_delta" => {
                self.count(&frame.object("usage")?, reply);
                reply.end = end(&frame.object("delta")?)?.or(reply.end);
            }
            "message_stop" => reply.closed = true,
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, message: &Object, reply: &mut Reply) -> Result<(), ModelError> {
        self.count(&message.object("usage")?, reply);
        reply.end = end(message)?;
        for (index, block) in (0..).zip(message.list("content")?) {
            self.start(index, block, reply)?;
        }
        Ok(())
    }

    fn weight(&self) -> usize {
        let of_block =
            |block: &Block| weight(&block.fields) + block.first_input.len() + block.input.len();
        self.blocks.iter().map(of_block).sum()
    }

    fn flush(&mut self, reply: &mut Reply) -> Result<(), ModelError> {
        for Block {
            index,
            fields,
            first_input,
            input,
        } in self.blocks.drain(..)
        {
            if fields["type"] == "tool_use" {
                reply.add_call(RawCall {
                    id: fields["id"].as_str().unwrap_or_default().into(),
                    place: Some(index),
                    tool: fields["name"].as_str().unwrap_or_default().into(),
                    arguments: if input.trim().is_empty() {
                        first_input
                    } else {
                        input
                    },
                    ..RawCall::default()
                })?;
            }
            reply.has_reasoning |=
                fields["type"] == "thinking" || fields["type"] == "redacted_thinking";
            reply.items.push(fields);
        }
        reply.drop_repeats();
        Ok(())
    }
}

fn end(message: &Object) -> Result<Option<End>, ModelError> {
    end_of(&message.text("stop_reason")?)
}
