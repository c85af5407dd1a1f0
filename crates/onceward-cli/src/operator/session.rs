//! What a command works with.

use serde_json::Value;

use super::client::Client;
use super::screen::{Flow, say};
use super::text;

pub(super) struct Session {
    pub(super) client: Client,
    pub(super) json: bool,
    /// `--tenant` was given.
    pub(super) names_tenant: bool,
}

impl Session {
    /// Prints a value as JSON if that was asked for, and otherwise for a person.
    pub(super) fn show(&self, value: &Value, for_person: impl FnOnce(&Value) -> Flow) -> Flow {
        if self.json {
            say(text::json(value))
        } else {
            for_person(value)
        }
    }
}
