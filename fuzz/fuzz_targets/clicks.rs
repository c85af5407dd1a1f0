//! The payload of a click in Slack. Only the Approve button approves, and only the request that it names.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use onceward_server::read_slack_approval;
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    onceward_fuzz::mutate(data, size, max_size, seed)
});

fuzz_target!(|data: &[u8]| {
    // As a whole body, it must only not panic.
    read_slack_approval(data);

    let body = format!("payload={}", String::from_iter(byte_serialize(data)));
    let Some(request) = read_slack_approval(body.as_bytes()) else {
        return;
    };
    let payload: Value = serde_json::from_str(&String::from_utf8_lossy(data)).unwrap();
    let button = &payload["actions"][0];
    assert_ne!(payload["type"], "view_submission");
    assert_eq!(button["action_id"], "approve");
    assert_eq!(
        button["value"].as_str().unwrap().parse().ok(),
        Some(request)
    );
});
