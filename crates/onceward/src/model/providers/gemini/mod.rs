//! Gemini's `generateContent`.

mod reply;
mod request;

use serde_json::Value;

use super::{Adapter, extend_path};

pub(super) const ADAPTER: Adapter = Adapter {
    provider_name: "gcp.gemini",
    base_url: "https://generativelanguage.googleapis.com",
    versions: &["v1beta", "v1", "v1alpha"],
    base_url_variables: &["GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"],
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    key_header: ("x-goog-api-key", ""),
    headers: &[],
    route,
    body: request::body,
    assembler: || Box::<reply::Gemini>::default(),
};

fn route(url: &mut reqwest::Url, model: &str, stream: bool) {
    let method = if stream {
        "streamGenerateContent"
    } else {
        "generateContent"
    };
    extend_path(
        url,
        &[
            "models",
            &format!("{}:{method}", model.trim_start_matches("models/")),
        ],
    );
    if stream {
        url.query_pairs_mut().append_pair("alt", "sse");
    }
}

/// What the user reads of a part.
fn text_of(part: &Value) -> Option<&str> {
    part["text"].as_str().filter(|_| part["thought"] != true)
}
