//! A model's reply. The first byte picks the API, the second the size of chunks, and the rest is the body.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward::model::{Api, decode_reply};
use onceward::trace::ModelOutput;

const APIS: [Api; 4] = [
    Api::OpenAiChat,
    Api::OpenAiResponses,
    Api::Anthropic,
    Api::Gemini,
];

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

fuzz_target!(|data: &[u8]| {
    let [api, size, body @ ..] = data else { return };
    let api = APIS[usize::from(*api) % APIS.len()];
    let decode = |size| {
        let chunks = body.chunks(size).flat_map(|chunk| [chunk, &[]]);
        decode_reply(api, chunks).map_err(|error| (error.to_string(), error.is_transient()))
    };
    let whole = decode(usize::MAX);
    for size in [1, usize::from(*size) + 2] {
        assert_eq!(decode(size), whole, "{api} in chunks of {size}");
    }
    let Ok(output) = whole else { return };

    for call in output.calls.iter().filter(|call| call.problem.is_none()) {
        assert!(
            !call.tool.is_empty() && call.args.is_object(),
            "{call:?} would run"
        );
    }
    let stored = serde_json::to_string(&output).unwrap();
    assert_eq!(
        serde_json::from_str::<ModelOutput>(&stored).unwrap(),
        output
    );
});
