//! From the bytes that a service sent to text and JSON. An oddity spoils only the field that it is in.

mod json;
mod text;

pub(super) use json::{Parsed, may_hide_a_match, parse_json};
pub(super) use text::{Decoded, decode_text, decompress};

/// A reply's JSON, and whether all its fields are sure. This is for fuzzers.
#[cfg(feature = "unstable-internals")]
pub fn read_reply(
    bytes: &[u8],
    codings: &str,
    content_type: &str,
) -> Option<(serde_json::Value, bool)> {
    let bytes = decompress(bytes.to_vec(), codings, 1 << 20).ok()?;
    let decoded = decode_text(&bytes, content_type)?;
    let parsed = parse_json(&decoded.text, decoded.is_damaged)?;
    Some((parsed.value, parsed.unsure.is_empty()))
}
