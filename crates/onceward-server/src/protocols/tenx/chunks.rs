//! The chunks of `/v1/graph/stream`. No I/O.

use onceward::Thread;
use onceward::trace::{Event, ModelOutput, ToolCall};
use serde_json::{Value, json};

use super::parse::Granularity;
use super::shapes;
use crate::protocols::conversation::{self, Ending, Said};
use crate::protocols::run::Translate;

pub(super) struct Chunks {
    pub(super) run_id: String,
    pub(super) is_new_thread: bool,
    pub(super) granularity: Granularity,
    /// The first event of this run.
    pub(super) from: u64,
}

impl Chunks {
    fn chunk(&self, thread: &Thread, event: &str, field: &str, value: Value) -> Value {
        let (thread_id, (node, step)) =
            (shapes::thread_id(thread), shapes::position(thread.trace()));
        let mut chunk = json!({
            "event": event,
            "message": null,
            "state": null,
            "data": null,
            "thread_id": thread_id,
            "run_id": self.run_id,
            "metadata": {"is_new_thread": self.is_new_thread, "thread_id": thread_id, "node": node, "step": step},
            "timestamp": shapes::seconds(thread.now()),
        });
        chunk[field] = value;
        chunk
    }

    fn update(&self, thread: &Thread, data: Value) -> Value {
        self.chunk(thread, "updates", "data", data)
    }

    /// An update that only `full` gets.
    fn detail(&self, thread: &Thread, data: Value) -> Option<Value> {
        (self.granularity == Granularity::Full).then(|| self.update(thread, data))
    }

    fn totals(&self, thread: &Thread, is_interrupted: bool) -> Value {
        let usages = || {
            thread
                .trace()
                .since(self.from)
                .filter_map(Event::get::<ModelOutput>)
                .map(|out| out.usage)
        };
        let input = usages().fold(0, |sum, usage| usage.input_tokens.saturating_add(sum));
        let output = usages().fold(0, |sum, usage| usage.output_tokens.saturating_add(sum));
        let began = thread
            .trace()
            .get(self.from)
            .map_or(thread.now(), |event| event.time);
        json!({
            "status": "graph_invoked",
            "reason": "The run has ended",
            "time_taken": thread.now().since(began).as_secs_f64(),
            "is_interrupted": is_interrupted,
            "total_messages": thread.trace().iter().filter_map(|event| Said::of(thread.trace(), event)).count(),
            "total_input_tokens": input,
            "total_output_tokens": output,
            "total_reasoning_tokens": 0,
            "total_tokens": input.saturating_add(output),
        })
    }
}

impl Translate for Chunks {
    const CONTENT_TYPE: &'static str = "application/x-ndjson";

    fn frame(chunk: &Value) -> String {
        format!("{chunk}\n")
    }

    // Clients parse every line, so a blank one would not do.
    fn heartbeat(&self, thread: &Thread) -> String {
        Self::frame(&self.update(thread, json!({"status": "running"})))
    }

    fn event(&mut self, thread: &Thread, event: &Event) -> Vec<Value> {
        let trace = thread.trace();
        let node = event.origin();
        let message = shapes::message(trace, event);
        let mut chunks: Vec<_> = message
            .map(|it| self.chunk(thread, "message", "message", it))
            .into_iter()
            .collect();
        let about = |status: &str, id: String, call: &ToolCall| json!({"status": status, "tool_name": call.tool, "args": call.args, "tool_call_id": id, "node": node});
        for chunk in &mut chunks {
            chunk["metadata"]["node"] = node.unwrap_or("__start__").into();
            chunk["metadata"]["step"] = event.step.into();
        }
        match Said::of(trace, event) {
            Some(Said::Tool(id, call, _)) => {
                chunks[0]["data"] = about("tool_result", id.to_string(), call)
            }
            Some(Said::Assistant(output)) => chunks.extend(
                conversation::calls(event.seq, output)
                    .filter_map(|(id, call)| self.detail(thread, about("invoking_tool", id, call))),
            ),
            Some(Said::User(_)) => chunks.extend(self.detail(
                thread,
                json!({"status": "invoking_graph", "node": "__start__", "step": 0}),
            )),
            None => {}
        }
        if event.route.is_some() {
            chunks.extend(self.detail(
                thread,
                json!({"status": "node_invoked", "node": node, "step": event.step}),
            ));
        }
        chunks
    }

    fn delta(&mut self, thread: &Thread, seq: u64, text: &str) -> Vec<Value> {
        vec![self.chunk(
            thread,
            "message",
            "message",
            shapes::delta(seq, thread.now(), text),
        )]
    }

    fn reset(&mut self, thread: &Thread) -> Vec<Value> {
        vec![self.update(thread, json!({"status": "reset"}))]
    }

    fn end(&mut self, thread: &Thread, ending: &Ending) -> Vec<Value> {
        let (mut chunks, (node, step)) = (Vec::new(), shapes::position(thread.trace()));
        match ending {
            // At every granularity: a client that is not told of the pause cannot answer it.
            Ending::Paused(requests) => chunks.extend(requests.first().map(|request| {
                let interrupt = shapes::interrupt(thread.trace(), request);
                let reason = "The turn waits for an answer";
                let data = json!({"status": "interrupted", "node": node, "step": step, "reason": reason, "interrupt": interrupt});
                self.update(thread, data)
            })),
            Ending::Failed(reason) => chunks.push(self.chunk(thread, "error", "data", json!({"reason": reason}))),
            _ => {}
        }
        let is_interrupted = matches!(ending, Ending::Paused(_));
        if self.granularity >= Granularity::Partial {
            let state = shapes::state(thread, ending);
            chunks.push(self.chunk(thread, "state", "state", state.clone()));
            chunks.extend(
                self.detail(thread, self.totals(thread, is_interrupted))
                    .map(|mut chunk| {
                        chunk["state"] = state;
                        chunk
                    }),
            );
        }
        let done = json!({"status": "done", "is_interrupted": is_interrupted, "thread_state": thread.state().as_str()});
        chunks.push(self.update(thread, done));
        chunks
    }

    fn error(&mut self, thread: &Thread, code: &str, message: &str) -> Vec<Value> {
        let error = self.chunk(
            thread,
            "error",
            "data",
            json!({"reason": message, "code": code.to_uppercase()}),
        );
        vec![error, self.update(thread, json!({"status": "done"}))]
    }
}
