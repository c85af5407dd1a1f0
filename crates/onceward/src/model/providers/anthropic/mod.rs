//! Anthropic Messages.

mod reply;
mod request;

use super::{Adapter, extend_path};

pub(super) const ADAPTER: Adapter = Adapter {
    provider_name: "anthropic",
    base_url: "https://api.anthropic.com",
    versions: &["v1"],
    base_url_variables: &["ANTHROPIC_BASE_URL"],
    key_variables: &["ANTHROPIC_API_KEY"],
    key_header: ("x-api-key", ""),
    headers: &[("anthropic-version", "2023-06-01")],
    route: |url, _, _| extend_path(url, &["messages"]),
    body: request::body,
    assembler: || Box::<reply::Anthropic>::default(),
};

/// The API has no default of its own. Thinking counts against it.
pub(super) const MAX_OUTPUT_TOKENS: u32 = 16_384;
