//! JSON objects from a provider, read one field at a time.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::ModelError;

/// What a map spends on each field, beside its content.
const FIELD_BYTES: usize = 128;

/// Its fields stay text until they are read, so that a call's arguments reach `json::parse` with
/// their own digits and keys.
#[derive(Default, Deserialize)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, ModelError> {
        serde_json::from_slice(bytes).map_err(|error| malformed("its JSON", &error))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    /// The field, or the default if it is missing or null.
    pub(super) fn get<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, ModelError> {
        let read = |raw| {
            serde_json::from_str(raw).map_err(|error| malformed(&format!("`{name}`"), &error))
        };
        self.raw(name).map_or_else(|| Ok(T::default()), read)
    }

    pub(super) fn text(&self, name: &str) -> Result<String, ModelError> {
        self.get(name)
    }

    pub(super) fn object(&self, name: &str) -> Result<Self, ModelError> {
        self.get(name)
    }

    pub(super) fn list(&self, name: &str) -> Result<Vec<Self>, ModelError> {
        self.get(name)
    }

    /// The sum of these token counts. An odd count is no reason to drop a reply.
    pub(super) fn count(&self, names: &[&str]) -> u64 {
        names
            .iter()
            .map(|name| self.get::<u64>(name).unwrap_or_default())
            .fold(0, u64::saturating_add)
    }

    /// Takes out a call's arguments as JSON text, whether they came in a string or as an object.
    pub(super) fn take_arguments(&mut self, name: &str) -> Result<String, ModelError> {
        let arguments = match self.raw(name) {
            Some(raw) if !raw.starts_with('"') => raw.to_owned(),
            _ => self.text(name)?,
        };
        self.remove(name);
        Ok(arguments)
    }

    /// Whether it holds an error. Some servers send an empty one with every reply.
    pub(super) fn has_error(&self) -> bool {
        self.raw("error")
            .is_some_and(|raw| !["{}", "\"\"", "false"].contains(&raw))
    }

    /// About how much memory it takes.
    pub(super) fn weight(&self) -> usize {
        let fields = self
            .0
            .iter()
            .map(|(name, raw)| name.len() + raw.get().len() + FIELD_BYTES);
        FIELD_BYTES + fields.sum::<usize>()
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(super) fn to_value(&self) -> Result<Value, ModelError> {
        self.0
            .keys()
            .map(|name| Ok((name.as_str(), self.get::<Value>(name)?)))
            .collect()
    }

    fn raw(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|raw| raw.get())
            .filter(|raw| *raw != "null")
    }
}

fn malformed(part: &str, error: &serde_json::Error) -> ModelError {
    ModelError::transient(format!("the reply is malformed in {part}: {error}"))
}

/// About how much memory a value takes.
pub(super) fn weight(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| name.len() + FIELD_BYTES + weight(field))
            .sum(),
        _ => 0,
    };
    size_of::<Value>() + inside
}
