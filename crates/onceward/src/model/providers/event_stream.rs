//! Splits the binary event stream in which Bedrock wraps a model's frames.
//!
//! A message is its length, its headers' length, a checksum, the headers, the payload and another
//! checksum. The checksums are not read: TLS guards the same bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::model::ModelError;

const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const STRING_HEADER: u8 = 7;

#[derive(Default)]
pub(super) struct EventStream(Vec<u8>);

impl EventStream {
    pub(super) fn unfinished_bytes(&self) -> usize {
        self.0.len()
    }

    /// The frames that these bytes complete. Nothing follows an error.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Result<Vec<u8>, ModelError>> {
        self.0.extend(bytes);
        let mut frames = Vec::new();
        let mut rest = &self.0[..];
        while let Some(length) = rest.first_chunk().map(|bytes| u32::from_be_bytes(*bytes))
            && let Some((message, after)) = rest.split_at_checked(length as usize)
        {
            let Some(frame) = frame_of(message) else {
                frames.push(Err(ModelError::transient("the event stream is malformed")));
                break;
            };
            frames.push(Ok(frame));
            rest = after;
        }
        let read = self.0.len() - rest.len();
        self.0.drain(..read);
        frames
    }
}

fn frame_of(message: &[u8]) -> Option<Vec<u8>> {
    let header_bytes = u32::from_be_bytes(*message.get(4..)?.first_chunk()?);
    let content = message.get(PRELUDE_BYTES..message.len().checked_sub(CHECKSUM_BYTES)?)?;
    let (headers, payload) = content.split_at_checked(header_bytes as usize)?;
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    if let Some(encoded) = payload["bytes"].as_str() {
        return BASE64_STANDARD.decode(encoded).ok();
    }
    let kind = header(headers, ":exception-type").or_else(|| header(headers, ":error-code"))?;
    let message = payload["message"].as_str().unwrap_or(kind);
    let error = json!({"error": {"type": kind, "message": message}});
    Some(error.to_string().into_bytes())
}

/// Bedrock's headers are all strings.
fn header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a str> {
    loop {
        let (&name_bytes, rest) = headers.split_first()?;
        let (name, rest) = rest.split_at_checked(name_bytes.into())?;
        let (length, rest) = rest.strip_prefix(&[STRING_HEADER])?.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        if name == wanted.as_bytes() {
            return str::from_utf8(value).ok();
        }
        headers = rest;
    }
}
