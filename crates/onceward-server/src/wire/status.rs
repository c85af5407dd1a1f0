//! Where something stands, for a person.

use schemars::JsonSchema;
use serde::Serialize;

/// Where it stands, in the console's words. Show it to people, and decide by `state`: the words may change.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DisplayStatus")]
pub(super) struct Status {
    /// A few words, such as `In doubt`.
    label: &'static str,
    /// What that means here. It may quote other people's text.
    text: String,
    /// Its colour.
    #[schemars(extend("enum" = ["plain", "good", "info", "warn", "bad"]))]
    tone: &'static str,
    /// Whether nothing more is expected.
    over: bool,
}

impl From<crate::status::Status> for Status {
    fn from(status: crate::status::Status) -> Self {
        Self {
            label: status.label,
            text: status.sentence,
            tone: status.tone.as_str(),
            over: status.is_final,
        }
    }
}
