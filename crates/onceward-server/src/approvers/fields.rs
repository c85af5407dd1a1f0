//! JSON values as lines of plain text. One field is one line, so no value can pose as another field.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::console::plain::{escaped_json, flat, in_cents, label};

/// The most text that a card holds.
const MAX_BYTES: usize = 32 << 10;

pub(super) struct Part {
    pub(super) title: String,
    pub(super) lines: Vec<String>,
}

/// Parts that are kept whole or not at all.
#[derive(Default)]
pub(super) struct Parts {
    parts: Vec<Part>,
    bytes: usize,
}

impl Parts {
    /// `None` if they were too large.
    pub(super) fn finish(self) -> Option<Vec<Part>> {
        (self.bytes <= MAX_BYTES).then_some(self.parts)
    }

    pub(super) fn add_lines(&mut self, title: &str, lines: Vec<String>) {
        if !lines.is_empty() {
            self.begin(title);
            for line in lines {
                self.push(line);
            }
        }
    }

    /// A null adds nothing.
    pub(super) fn add(&mut self, title: &str, value: &Value) {
        if !value.is_null() {
            self.begin(title);
            self.field("", "", value);
        }
    }

    fn begin(&mut self, title: &str) {
        self.parts.push(Part {
            title: one_line(title),
            lines: Vec::new(),
        });
    }

    fn push(&mut self, line: String) {
        self.bytes += line.len();
        if let Some(part) = self.parts.last_mut()
            && self.bytes <= MAX_BYTES
        {
            part.lines.push(line);
        }
    }

    fn field(&mut self, path: &str, name: &str, value: &Value) {
        if self.bytes > MAX_BYTES {
            return;
        }
        let within = |title: &str| match path {
            "" => title.to_owned(),
            _ => format!("{path} › {title}"),
        };
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                for ((name, field), title) in fields.iter().zip(titles(fields)) {
                    self.field(&within(&title), name, field);
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    self.field(&within(&(index + 1).to_string()), "", item);
                }
            }
            Value::String(text) if text.len() > MAX_BYTES => self.bytes += text.len(),
            _ if path.is_empty() => self.push(scalar(name, value)),
            _ => self.push(format!("{path}: {}", scalar(name, value))),
        }
    }
}

/// Two fields must never read as one, as `order_id` and `orderId` would.
fn titles(fields: &Map<String, Value>) -> Vec<String> {
    let title = |name: &String| {
        let is_plain = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if !name.is_empty() && name.chars().all(is_plain) {
            flat(&label(name))
        } else {
            quoted(name)
        }
    };
    let titles: Vec<String> = fields.keys().map(title).collect();
    if titles.iter().collect::<BTreeSet<_>>().len() == titles.len() {
        titles
    } else {
        fields.keys().map(|name| quoted(name)).collect()
    }
}

fn scalar(name: &str, value: &Value) -> String {
    if let Some(money) = in_cents(name, value) {
        return format!("{value} ({money})");
    }
    match value {
        Value::Null => "none".to_owned(),
        Value::Bool(true) => "Yes".to_owned(),
        Value::Bool(false) => "No".to_owned(),
        Value::Array(_) => "an empty list".to_owned(),
        Value::Object(_) => "no fields".to_owned(),
        Value::String(text) if !text.is_empty() && one_line(text) == *text => text.clone(),
        Value::String(text) => quoted(text),
        Value::Number(number) => number.to_string(),
    }
}

fn quoted(text: &str) -> String {
    escaped_json(&Value::from(text).to_string())
}

/// Prose with each run of white space as one space, and each invisible character spelled out.
pub(super) fn one_line(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    flat(&words.join(" "))
}
