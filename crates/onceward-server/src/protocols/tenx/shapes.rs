//! Messages, states and interrupts as 10xGraph's clients read them. No I/O.

use onceward::model::{Image, UserMessage};
use onceward::trace::{Event, ModelOutput, RequestKind, Summary, Timestamp};
use onceward::{Thread, Trace};
use serde_json::{Value, json};

use crate::protocols::conversation::{self, Asked, Ending, Said};

/// The id by which the client knows a thread.
pub(super) fn thread_id(thread: &Thread) -> String {
    thread
        .opened()
        .name
        .clone()
        .unwrap_or_else(|| thread.id().to_string())
}

pub(super) fn seconds(time: Timestamp) -> f64 {
    time.unix_ms() as f64 / 1000.0
}

pub(super) fn messages(trace: &Trace, from: u64) -> impl Iterator<Item = Value> {
    trace.since(from).filter_map(|event| message(trace, event))
}

pub(super) fn message(trace: &Trace, event: &Event) -> Option<Value> {
    Some(match Said::of(trace, event)? {
        Said::User(user) => blank(event.seq, event.time, "user", user_blocks(&user)),
        Said::Assistant(output) => assistant(event, output),
        Said::Tool(id, call, output) => {
            let is_error = output.error.is_some();
            let block = json!({
                "type": "tool_result",
                "call_id": id.to_string(),
                "output": conversation::result(&output),
                "is_error": is_error,
                "status": if is_error { "failed" } else { "completed" },
            });
            let mut message = blank(event.seq, event.time, "tool", vec![block]);
            message["metadata"] = json!({"function_name": call.tool, "function_argument": call.args, "tool_call_id": id.to_string()});
            message
        }
    })
}

/// More text of the reply that will probably be recorded at `seq`.
pub(super) fn delta(seq: u64, time: Timestamp, text: &str) -> Value {
    let mut message = blank(seq, time, "assistant", vec![text_block(text)]);
    message["delta"] = true.into();
    message
}

fn blank(seq: u64, time: Timestamp, role: &str, content: Vec<Value>) -> Value {
    json!({
        "message_id": conversation::message_id(seq),
        "role": role,
        "content": content,
        "delta": false,
        "tools_calls": null,
        "reasoning": null,
        "timestamp": seconds(time),
        "metadata": {},
        "usages": null,
        "raw": null,
        "parsed_content": null,
    })
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text, "annotations": []})
}

fn user_blocks(user: &UserMessage) -> Vec<Value> {
    let image =
        |image: &Image| json!({"type": "image", "media": {"kind": "url", "url": image.to_url()}});
    let text = (!user.text.is_empty()).then(|| text_block(&user.text));
    text.into_iter()
        .chain(user.images.iter().map(image))
        .collect()
}

fn assistant(event: &Event, output: &ModelOutput) -> Value {
    let mut content: Vec<_> = (!output.text.is_empty())
        .then(|| text_block(&output.text))
        .into_iter()
        .collect();
    let mut calls = Vec::new();
    for (id, call) in conversation::calls(event.seq, output) {
        content.push(
            json!({"type": "tool_call", "id": id, "name": call.tool, "args": call.args, "tool_type": null}),
        );
        let function = json!({"name": call.tool, "arguments": call.args.to_string()});
        calls.push(json!({"id": id, "type": "function", "function": function}));
    }
    let finish_reason = match (output.cut_off, calls.is_empty()) {
        (true, _) => "length",
        (_, true) => "stop",
        (_, false) => "tool_calls",
    };
    let mut message = blank(event.seq, event.time, "assistant", content);
    message["tools_calls"] = json!((!calls.is_empty()).then_some(calls));
    message["reasoning"] = "".into();
    message["metadata"] =
        json!({"model": output.model, "finish_reason": finish_reason, "node_name": event.origin()});
    message["parsed_content"] = output.data.clone();
    // The trace keeps no finer counts, and clients add these up.
    message["usages"] = json!({
        "prompt_tokens": output.usage.input_tokens,
        "completion_tokens": output.usage.output_tokens,
        "total_tokens": output.usage.total(),
        "reasoning_tokens": 0,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "image_tokens": 0,
        "audio_tokens": 0,
    });
    message
}

pub(super) fn interrupt(trace: &Trace, Asked { request, value }: &Asked) -> Value {
    let event = request.event();
    json!({
        "id": request.id().to_string(),
        "key": request.id().to_string(),
        "node": event.origin(),
        "value": if request.kind == RequestKind::Approval { &value["args"] } else { value },
        "message": request.message,
        "reason": conversation::reason(request),
        "response_schema": request.expects,
        "tool_call_id": conversation::shown_call(trace, event).map(|call| call.to_string()),
    })
}

pub(super) fn summary(trace: &Trace) -> Option<&str> {
    trace
        .by_type::<Summary>()
        .next_back()
        .map(|summary| summary.text.as_str())
}

/// The node and the step that the latest turn has come to.
pub(super) fn position(trace: &Trace) -> (&str, u32) {
    let latest = trace
        .this_turn()
        .rev()
        .filter(|event| event.subcall.is_none())
        .find_map(|event| Some((event.origin()?, event.step)));
    latest.unwrap_or(("__start__", 0))
}

pub(super) fn state(thread: &Thread, ending: &Ending) -> Value {
    let trace = thread.trace();
    let (status, request) = match ending {
        Ending::Finished | Ending::Cancelled => ("completed", None),
        Ending::Paused(requests) => ("interrupted_before", requests.first()),
        Ending::Later => ("running", None),
        Ending::Failed(_) => ("error", None),
    };
    let (node, step) = position(trace);
    json!({
        "context": messages(trace, 0).collect::<Vec<_>>(),
        "context_summary": summary(trace),
        "execution_meta": {
            "current_node": node,
            "step": step,
            "status": status,
            "interrupted_node": request.and_then(|asked| asked.request.event().origin()),
            "interrupt_reason": request.map(|_| "interrupt"),
            "interrupt_data": request.map(|request| json!({"interrupt": interrupt(trace, request)})),
            "thread_id": thread_id(thread),
            "stop_current_execution": if matches!(ending, Ending::Cancelled) { "stopped" } else { "none" },
            "internal_data": if let Ending::Failed(error) = ending { json!({"error": error}) } else { json!({}) },
        },
    })
}
