//! A run's AG-UI events. No I/O.
//!
//! It keeps a copy of the client's messages, to send only what the client lacks, and because the one way
//! to take back a half-written reply is a snapshot of all the others.

use onceward::trace::{Event, ModelOutput};
use onceward::{Thread, Trace};
use serde_json::{Value, json};

use crate::protocols::conversation::{self, Asked, Ending, Said, message_id};
use crate::protocols::run::Translate;

pub(super) struct Events {
    thread_id: String,
    run_id: String,
    shown: Vec<Value>,
    /// The reply that is being streamed: its probable `seq`, its id and its text so far.
    draft: Option<(u64, String, String)>,
    taken_back: u32,
}

impl Events {
    pub(super) fn new(thread_id: String, run_id: String, history: Vec<Value>) -> Self {
        Self {
            thread_id,
            run_id,
            shown: history,
            draft: None,
            taken_back: 0,
        }
    }

    pub(super) fn started(&self) -> Value {
        json!({"type": "RUN_STARTED", "threadId": self.thread_id, "runId": self.run_id, "protocolVersion": "1.0"})
    }

    pub(super) fn finished(&self, outcome: Value) -> Value {
        json!({"type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome})
    }

    /// Where the client has the message of the event at `seq`.
    fn place(&self, seq: u64) -> Option<usize> {
        let id = message_id(seq);
        self.shown.iter().rposition(|message| {
            message["id"].as_str().and_then(|it| it.split('.').next()) == Some(&id)
        })
    }

    /// A run opens each id once, so a reply that is written anew gets a suffix.
    fn fresh_id(&self, seq: u64) -> String {
        match self.taken_back {
            0 => message_id(seq),
            count => format!("{}.{count}", message_id(seq)),
        }
    }

    fn snapshot(&mut self) -> Value {
        self.taken_back += 1;
        json!({"type": "MESSAGES_SNAPSHOT", "messages": self.shown})
    }

    /// Removes what a broken connection left of a reply.
    fn take_back(&mut self, seq: u64) -> Option<Value> {
        self.shown.remove(self.place(seq)?);
        Some(self.snapshot())
    }

    fn drop_draft(&mut self) -> Vec<Value> {
        self.draft
            .take()
            .map_or_else(Vec::new, |(_, id, _)| vec![text_end(&id), self.snapshot()])
    }

    fn reply(&mut self, seq: u64, output: &ModelOutput) -> Vec<Value> {
        let mut events = Vec::new();
        let id = match self
            .draft
            .take_if(|(at, _, text)| *at == seq && output.text.starts_with(text.as_str()))
        {
            Some((_, id, text)) => {
                events.extend(
                    text_content(&id, &output.text[text.len()..])
                        .into_iter()
                        .chain([text_end(&id)]),
                );
                id
            }
            None => {
                events.extend(self.drop_draft());
                let is_whole = self
                    .place(seq)
                    .is_some_and(|place| is_whole(&self.shown[place], output));
                if is_whole || (output.text.is_empty() && output.calls.is_empty()) {
                    return events;
                }
                events.extend(self.take_back(seq));
                let id = self.fresh_id(seq);
                let text = text_content(&id, &output.text);
                events.extend(
                    text.into_iter()
                        .flat_map(|text| [text_start(&id), text, text_end(&id)]),
                );
                id
            }
        };
        let mut calls = Vec::new();
        for (call_id, call) in conversation::calls(seq, output) {
            let args = call.args.to_string();
            events.extend([
                json!({"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": call.tool, "parentMessageId": id}),
                json!({"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": args}),
                json!({"type": "TOOL_CALL_END", "toolCallId": call_id}),
            ]);
            calls.push(json!({"id": call_id, "type": "function", "function": {"name": call.tool, "arguments": args}}));
        }
        self.shown.push(
            json!({"id": id, "role": "assistant", "content": output.text, "toolCalls": calls}),
        );
        events
    }
}

impl Translate for Events {
    const CONTENT_TYPE: &'static str = "text/event-stream";

    fn frame(event: &Value) -> String {
        format!("data: {event}\n\n")
    }

    fn heartbeat(&self, _: &Thread) -> String {
        ": running\n\n".to_owned()
    }

    fn event(&mut self, thread: &Thread, event: &Event) -> Vec<Value> {
        match Said::of(thread.trace(), event) {
            Some(Said::Assistant(output)) => self.reply(event.seq, output),
            Some(Said::Tool(call, _, output)) if self.place(event.seq).is_none() => {
                let id = message_id(event.seq);
                let call = call.to_string();
                let content = match conversation::result(&output) {
                    Value::String(text) => text,
                    data => data.to_string(),
                };
                self.shown.push(
                    json!({"id": id, "role": "tool", "toolCallId": call, "content": content}),
                );
                vec![
                    json!({"type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": content, "role": "tool"}),
                ]
            }
            None if event.get::<ModelOutput>().is_some() => self.drop_draft(),
            _ => Vec::new(),
        }
    }

    fn delta(&mut self, _: &Thread, seq: u64, text: &str) -> Vec<Value> {
        let mut events = Vec::new();
        if self.draft.is_none() && !text.is_empty() {
            events.extend(self.take_back(seq));
            let id = self.fresh_id(seq);
            events.push(text_start(&id));
            self.draft = Some((seq, id, String::new()));
        }
        if let Some((_, id, so_far)) = &mut self.draft {
            so_far.push_str(text);
            events.extend(text_content(id, text));
        }
        events
    }

    fn reset(&mut self, _: &Thread) -> Vec<Value> {
        self.drop_draft()
    }

    fn end(&mut self, thread: &Thread, ending: &Ending) -> Vec<Value> {
        let last = match ending {
            Ending::Finished => {
                let mut finished = self.finished(json!({"type": "success"}));
                let mut outputs = thread
                    .trace()
                    .this_turn()
                    .filter_map(Event::get::<ModelOutput>);
                if let Some(output) =
                    outputs.rfind(|output| !output.hidden && !output.data.is_null())
                {
                    finished["result"] = output.data.clone();
                }
                finished
            }
            Ending::Cancelled => self.finished(json!({"type": "cancelled"})),
            Ending::Paused(requests) => {
                let interrupts: Vec<_> = requests
                    .iter()
                    .map(|it| interrupt(thread.trace(), it))
                    .collect();
                self.finished(json!({"type": "interrupt", "interrupts": interrupts}))
            }
            Ending::Later => {
                let message = "The turn is not over, and goes on by itself. Do not repeat the message: \
                               run again with no new one to see the rest.";
                return self.error(thread, "turn_continues", message);
            }
            Ending::Failed(message) => return self.error(thread, "turn_failed", message),
        };
        self.drop_draft().into_iter().chain([last]).collect()
    }

    fn error(&mut self, _: &Thread, code: &str, message: &str) -> Vec<Value> {
        let error = json!({"type": "RUN_ERROR", "code": code, "message": message});
        self.drop_draft().into_iter().chain([error]).collect()
    }
}

/// Whether the client's message has all of this reply.
fn is_whole(message: &Value, output: &ModelOutput) -> bool {
    let calls = message["toolCalls"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let has_args = |call: &Value| {
        call["function"]["arguments"]
            .as_str()
            .is_some_and(|args| !args.is_empty())
    };
    message["content"].as_str().unwrap_or_default() == output.text
        && calls.iter().filter(|call| has_args(call)).count() == output.calls.len()
}

fn text_start(id: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})
}

fn text_content(id: &str, text: &str) -> Option<Value> {
    (!text.is_empty())
        .then(|| json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}))
}

fn text_end(id: &str) -> Value {
    json!({"type": "TEXT_MESSAGE_END", "messageId": id})
}

/// The protocol allows no null where a field is optional.
fn interrupt(trace: &Trace, Asked { request, value }: &Asked) -> Value {
    let mut interrupt = json!({
        "id": request.id().to_string(),
        "reason": conversation::reason(request),
        "message": request.message,
        "toolCallId": conversation::shown_call(trace, request.event()).map(|call| call.to_string()),
        "responseSchema": request.expects.as_object(),
        "expiresAt": request.expires_at().map(|time| time.to_string()),
        "metadata": {
            "kind": request.kind.as_str(),
            "value": value,
            "role": request.role,
            "quorum": request.quorum,
            "votes": request.votes().count(),
        },
    });
    if let Some(fields) = interrupt.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    interrupt
}
