//! Reads a foreign request body field by field, so that each fault has its path. No I/O.

use onceward::OnBusy;
use onceward::json::Schema;
use serde_json::{Value, json};

use crate::problem::{Code, Problem};

/// What is wrong with a body, and where.
#[derive(Debug, PartialEq)]
pub(super) struct Fault {
    /// A JSON Pointer.
    pub(super) path: String,
    pub(super) message: String,
}

impl From<Fault> for Problem {
    fn from(Fault { path, message }: Fault) -> Self {
        Self::new(Code::InvalidBody, format!("{path}: {message}")).at(path)
    }
}

/// A place in a body. A missing field reads as null, since clients write either.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub(super) fn root(value: &'a Value) -> Result<Self, Fault> {
        let root = Self {
            value,
            path: String::new(),
        };
        if value.is_object() {
            Ok(root)
        } else {
            Err(root.fault("the body must be a JSON object"))
        }
    }

    pub(super) fn fault(&self, message: impl Into<String>) -> Fault {
        Fault {
            path: self.path.clone(),
            message: message.into(),
        }
    }

    pub(super) fn get(&self, name: &str) -> Self {
        Self {
            value: &self.value[name],
            path: format!("{}/{name}", self.path),
        }
    }

    pub(super) fn object(self) -> Result<Self, Fault> {
        match self.value {
            Value::Object(_) | Value::Null => Ok(self),
            _ => Err(self.fault("this must be an object")),
        }
    }

    pub(super) fn items(&self) -> Result<Vec<Self>, Fault> {
        let item = |(index, value)| Self {
            value,
            path: format!("{}/{index}", self.path),
        };
        match self.value {
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.fault("this must be a list")),
        }
    }

    pub(super) fn text(&self) -> Result<&'a str, Fault> {
        self.value
            .as_str()
            .ok_or_else(|| self.fault("this must be a string"))
    }

    pub(super) fn optional_text(&self) -> Result<Option<&'a str>, Fault> {
        if self.value.is_null() {
            Ok(None)
        } else {
            self.text().map(Some)
        }
    }

    /// The choice that this field names, or `None` if it is missing.
    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>, Fault> {
        match choices.iter().find(|(name, _)| self.value == name) {
            None if !self.value.is_null() => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.fault(format!("this must be one of: {}", names.join(", "))))
            }
            found => Ok(found.map(|(_, choice)| *choice)),
        }
    }

    /// What to do if a turn is under way.
    pub(super) fn on_busy(&self) -> Result<Option<OnBusy>, Fault> {
        let choices = [
            ("refuse", OnBusy::Refuse),
            ("reject", OnBusy::Refuse),
            ("cancel", OnBusy::Cancel),
            ("interrupt", OnBusy::Cancel),
            ("queue", OnBusy::Queue),
            ("enqueue", OnBusy::Queue),
        ];
        self.choice(&choices)
    }
}

/// What a user wrote, in one message or in several in a row.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Written {
    pub(super) texts: Vec<String>,
    pub(super) images: Vec<Value>,
}

impl Written {
    /// Reads a message's `content`: a string, or a list of parts. Each protocol spells an image its own way.
    pub(super) fn read(
        content: &Field,
        image: fn(&Field) -> Result<Value, Fault>,
    ) -> Result<Self, Fault> {
        let mut written = Self::default();
        match content.value {
            Value::String(text) => written.texts.push(text.clone()),
            Value::Array(_) => {
                for part in content.items()? {
                    match part.get("type").text()? {
                        "text" => written.texts.push(part.get("text").text()?.to_owned()),
                        "image" => written.images.push(image(&part)?),
                        _ => {
                            return Err(part
                                .get("type")
                                .fault("a user's message holds only text and images"));
                        }
                    }
                }
            }
            _ => return Err(content.fault("this must be a string or a list of parts")),
        }
        Ok(written)
    }

    pub(super) fn join(mut self, later: Self) -> Self {
        self.texts.extend(later.texts);
        self.images.extend(later.images);
        self
    }

    /// The turn's input. An agent whose input is no message takes a text that holds its JSON.
    pub(super) fn into_input(self, schema: Option<&Schema>) -> Value {
        let text = self.texts.join("\n\n");
        if !self.images.is_empty() {
            return json!({"text": text, "images": self.images});
        }
        let message = json!(text);
        match schema {
            Some(schema) if schema.check(&message).is_err() => {
                onceward::json::parse(&text).unwrap_or(message)
            }
            _ => message,
        }
    }
}
