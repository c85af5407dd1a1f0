//! Text from a description as TOML, in which it stays text: never a variable, a template or a line of its own.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::template::{Piece, store};

/// With a number after it, it is still within the 64 characters that vendors take.
const MAX_NAME_CHARS: usize = 58;

/// For a comment, a description or the terminal.
pub(super) fn one_line(text: &str, max_chars: usize) -> String {
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let words: Vec<&str> = text.split(is_gap).filter(|word| !word.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// A TOML string with exactly these characters, in which variables and templates count.
pub(super) fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// The text with nothing in it that would be read as a variable.
pub(super) fn literal(text: &str) -> String {
    store(&[Piece::Data(text.to_owned())])
}

pub(super) fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.is_empty() && name.chars().all(is_bare) {
        name.to_owned()
    } else {
        quoted(name)
    }
}

/// Whether TOML can hold it.
pub(super) fn fits(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields.values().all(fits),
        Value::Bool(_) | Value::String(_) => true,
    }
}

/// A value that [fits], on one line.
pub(super) fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(&literal(text)),
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(inline).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) if fields.is_empty() => "{}".to_owned(),
        Value::Object(fields) => {
            let field =
                |(name, value): (&String, &Value)| format!("{} = {}", key(name), inline(value));
            let fields: Vec<String> = fields.iter().map(field).collect();
            format!("{{ {} }}", fields.join(", "))
        }
        plain => plain.to_string(),
    }
}

/// The name, cut to length, and with a number after it if it is taken.
pub(super) fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let stem = format!("{name:.MAX_NAME_CHARS$}");
    let mut name = stem.clone();
    let mut number = 1;
    while !taken.insert(name.clone()) {
        // A jump after the first few, so that a file of namesakes is still quick.
        number = if number < 9 {
            number + 1
        } else {
            taken.len().max(number + 1)
        };
        name = format!("{stem}_{number}");
    }
    name
}
