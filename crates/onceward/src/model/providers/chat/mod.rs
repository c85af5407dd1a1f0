//! OpenAI Chat Completions, and the many servers that imitate it.

mod fragments;
mod reply;
mod request;

use super::{Adapter, extend_path};

pub(super) const ADAPTER: Adapter = Adapter {
    provider_name: "openai",
    base_url: "https://api.openai.com/v1",
    versions: &[],
    base_url_variables: &["OPENAI_BASE_URL"],
    key_variables: &["OPENAI_API_KEY"],
    key_header: ("authorization", "Bearer "),
    headers: &[],
    route: |url, _, _| extend_path(url, &["chat", "completions"]),
    body: request::body,
    assembler: || Box::<reply::Chat>::default(),
};
