//! A thread's stored events, one on each line.

#![no_main]

use std::hint::black_box;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward::model::citations;
use onceward::testing::internals::{read_stored, stored_json};
use onceward::trace::Event;
use onceward::{Messages, Thread};
use serde_json::Value;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

// Reading a thread starts the task that sweeps the cache.
fuzz_target!(|text: &str| onceward_fuzz::block_on(async { read(text) }));

fn read(text: &str) {
    let Ok(thread) = read_stored(text.split_terminator('\n').map(str::to_owned).collect()) else {
        return;
    };
    let written: Vec<_> = thread.trace().iter().map(stored_json).collect();
    let again = read_stored(written.clone()).unwrap();
    assert_eq!(
        again.trace().iter().map(stored_json).collect::<Vec<_>>(),
        written
    );
    ask_everything(&thread);
}

fn ask_everything(thread: &Thread) {
    let trace = thread.trace();
    black_box((
        thread.opened(),
        thread.state(),
        thread.failure(),
        thread.output::<Value>(),
    ));
    black_box((
        thread.wake_at().map(|time| time.to_string()),
        trace.to_string(),
    ));
    black_box((
        trace.input::<Value>(),
        trace.calls_tools(),
        trace.call_failed(),
    ));
    black_box(thread.text().map(|text| citations(text, trace)));
    for node in trace.this_turn().filter_map(Event::origin) {
        black_box((
            trace.answer::<Value>(node),
            trace.effect(node),
            trace.data::<Value>(node),
        ));
    }
    for request in thread.requests() {
        black_box((
            request.expires_at(),
            request.effect(),
            request.votes().any(|vote| vote.rejects()),
        ));
    }
    for effect in thread.effects() {
        black_box((
            effect.intent(),
            effect.result(),
            effect.attempts(),
            effect.doubt_deadline(),
        ));
    }
    for messages in [Messages::new(), Messages::new().max_history_tokens(40)] {
        black_box(messages.build(trace).is_ok());
    }
}
