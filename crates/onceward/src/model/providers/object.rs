//! JSON objects from a provider, read one field at a time.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::ModelError;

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

/// The message of an error body, in any vendor's shape.
pub(super) fn error_text(body: &Value) -> String {
    let places = [
        "/error/message",
        "/0/error/message",
        "/message",
        "/error",
        "/detail",
    ];
    let message = places
        .iter()
        .find_map(|place| body.pointer(place)?.as_str());
    message.map_or_else(|| body.to_string(), str::to_owned)
}
