//! Adapters for vendors' HTTP APIs.
//!
//! Each has a pure function from a request to a body, and a pure assembler from frames to a reply.
//! Only `client`, `endpoint`, `transport` and `credentials` do I/O.

mod anthropic;
mod builder;
mod calls;
mod chat;
mod client;
mod credentials;
mod decode;
mod endpoint;
mod errors;
mod event_stream;
mod gemini;
mod host;
mod object;
mod omit;
mod policy;
mod prepare;
mod quirk;
mod reply;
mod responses;
mod schema;
mod sse;
#[cfg(test)]
mod tests;
mod thoughts;
mod tools;
mod transport;

use serde_json::Value;

pub use builder::ModelBuilder;
#[cfg(feature = "unstable-internals")]
pub use decode::decode_reply;
pub use host::Host;

use crate::trace::named_variants;

/// A vendor's HTTP API. Other vendors and local servers speak these too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI Chat Completions: `openai-chat`.
    OpenAiChat,
    /// OpenAI Responses: `openai-responses`.
    OpenAiResponses,
    /// Anthropic Messages: `anthropic`.
    Anthropic,
    /// Gemini's `generateContent`: `gemini`.
    Gemini,
}

named_variants!(Api {
    OpenAiChat: "openai-chat",
    OpenAiResponses: "openai-responses",
    Anthropic: "anthropic",
    Gemini: "gemini"
});

/// All that differs between APIs.
struct Adapter {
    /// The vendor's name in OpenTelemetry's conventions.
    provider_name: &'static str,
    base_url: &'static str,
    /// The endings of a base URL that name a version. The first is added to one that has none.
    versions: &'static [&'static str],
    base_url_variables: &'static [&'static str],
    key_variables: &'static [&'static str],
    /// The header that carries the key, and what precedes the key in it.
    key_header: (&'static str, &'static str),
    headers: &'static [(&'static str, &'static str)],
    /// Completes the base URL, given the model's name and whether the reply is streamed.
    route: fn(&mut reqwest::Url, &str, bool),
    body: fn(&prepare::Prepared<'_>) -> Value,
    assembler: fn() -> Box<dyn decode::Assembler>,
}

impl Api {
    fn adapter(self) -> &'static Adapter {
        match self {
            Self::OpenAiChat => &chat::ADAPTER,
            Self::OpenAiResponses => &responses::ADAPTER,
            Self::Anthropic => &anthropic::ADAPTER,
            Self::Gemini => &gemini::ADAPTER,
        }
    }
}

fn extend_path(url: &mut reqwest::Url, segments: &[&str]) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}
