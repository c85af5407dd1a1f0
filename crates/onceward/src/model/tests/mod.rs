mod history;
mod inputs;
mod long;
mod scripted;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::trace::{Body, CallId, Event, Input, ModelOutput, Opened, ToolOutput, Trace};

/// Builds a trace. Each event goes through its stored form.
pub(super) struct Story(pub(super) Trace);

impl Story {
    pub(super) fn new(input: impl Into<Value>) -> Self {
        let mut story = Self(Trace::default());
        story.push(None, Body::Opened(Opened::default()));
        story.input(input);
        story
    }

    pub(super) fn push(&mut self, call: Option<(u64, u32)>, body: Body) -> u64 {
        let opens = matches!(body, Body::Input(Input { request: None, .. }));
        let mut event = Event::new(self.0.turn() + u32::from(opens), body);
        event.call = call.map(|(seq, index)| CallId::new(seq, index));
        self.0.push(Arc::new(
            Event::decode(event.seq, event.time, event.encode().as_bytes()).unwrap(),
        ));
        self.0.len() - 1
    }

    pub(super) fn input(&mut self, value: impl Into<Value>) -> u64 {
        self.push(
            None,
            Body::Input(Input {
                value: value.into(),
                ..Input::default()
            }),
        )
    }

    pub(super) fn output(&mut self, output: ModelOutput) -> u64 {
        self.push(None, Body::ModelOutput(output))
    }

    pub(super) fn calls(&mut self, tools: &[&str]) -> u64 {
        self.output(tools.iter().fold(ModelOutput::default(), |output, tool| {
            output.and_call(*tool, json!({}))
        }))
    }

    pub(super) fn result(&mut self, call: (u64, u32), text: &str) -> u64 {
        self.push(
            Some(call),
            Body::ToolOutput(ToolOutput {
                text: text.into(),
                ..ToolOutput::default()
            }),
        )
    }

    pub(super) fn request(&self) -> ModelRequest {
        Messages::new().build(&self.0).unwrap()
    }
}

/// One line for each message and each call.
fn lines(request: &ModelRequest) -> Vec<String> {
    let lines = request.messages.iter().flat_map(|message| match message {
        Message::User(user) => vec![format!("user: {}", user.text)],
        Message::Note(note) => vec![format!("note: {note}")],
        Message::Assistant(assistant) => {
            let text = Some(&assistant.output().text).filter(|text| !text.is_empty());
            let calls = assistant.calls().map(|(call, result)| {
                format!(
                    "{}{}: {}",
                    call.tool,
                    if result.is_error { " error" } else { "" },
                    result.text
                )
            });
            text.map(|text| format!("assistant: {text}"))
                .into_iter()
                .chain(calls)
                .collect()
        }
    });
    lines.collect()
}
