//! What a tool's service answers. The first byte picks the compression, the second the type, and the rest is the body.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward_cli::{read_events, read_reply};

const CODINGS: [&str; 4] = ["", "gzip", "deflate", "gzip, deflate"];
const TYPES: [&str; 4] = [
    "application/json",
    "application/json; charset=iso-8859-1",
    "text/plain; charset=utf-16",
    "text/xml; charset=shift_jis",
];

fuzz_target!(|data: &[u8]| {
    let [coding, kind, body @ ..] = data else {
        return;
    };
    let coding = CODINGS[usize::from(*coding) % CODINGS.len()];
    let kind = TYPES[usize::from(*kind) % TYPES.len()];
    let read = read_reply(body, coding, kind);
    let strict = str::from_utf8(body).ok().map(onceward::json::parse);
    if let Some(Ok(strict)) = strict.filter(|_| coding.is_empty()) {
        let (lenient, is_sure) = read.expect("valid JSON is read");
        assert!(!is_sure || lenient == strict, "{lenient} for {strict}");
    }

    let events = |body: &[u8]| onceward_fuzz::block_on(read_events(body));
    if !body.contains(&b'\r') {
        let lines: Vec<_> = body.split(|byte| *byte == b'\n').collect();
        assert_eq!(events(body), events(&lines.join(&b"\r\n"[..])));
    }
});
