//! From the bytes that a service sent to text and JSON. An oddity spoils only the field that it is in.

mod json;
mod text;

pub(super) use json::{Parsed, may_hide_a_match, parse_json};
pub(super) use text::{Decoded, decode_text, decompress};
