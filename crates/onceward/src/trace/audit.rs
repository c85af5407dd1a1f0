//! The values that an effect's receipt keeps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_default;

/// The name of the value by which the service knows an effect.
pub(crate) const REFERENCE: &str = "reference";
/// A longer value is cut, since a receipt is kept for good.
const MAX_VALUE_BYTES: usize = 1024;

/// An intent records this, so that a result gets its values wherever it is recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Audit {
    #[serde(skip_serializing_if = "is_default")]
    values: Map<String, Value>,
    /// JSON Pointers into what the service will return.
    #[serde(skip_serializing_if = "is_default")]
    from_result: BTreeMap<String, String>,
}

impl Audit {
    pub(crate) fn keep(&mut self, name: &str, value: &Value) {
        insert(&mut self.values, name, value);
    }

    pub(crate) fn keep_from_result(&mut self, name: &str, pointer: &str) {
        self.from_result.insert(name.to_owned(), pointer.to_owned());
    }

    pub(super) fn with_result(&self, result: &Value) -> Map<String, Value> {
        let mut values = self.values.clone();
        for (name, pointer) in &self.from_result {
            if let Some(value) = result.pointer(pointer) {
                insert(&mut values, name, value);
            }
        }
        values.sort_keys();
        values
    }
}

/// The text by which a value is searched for.
pub(crate) fn audit_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn insert(values: &mut Map<String, Value>, name: &str, value: &Value) {
    if value.is_null() {
        return;
    }
    let text = audit_text(value);
    let mut kept = if text.len() > MAX_VALUE_BYTES {
        let start = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
        Value::String(format!("{start}…"))
    } else {
        value.clone()
    };
    crate::json::normalize_numbers(&mut kept);
    values.insert(name.to_owned(), kept);
}
