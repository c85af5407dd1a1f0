//! Matching what a case wrote against what happened.

use std::fmt;

use serde_json::{Map, Value};

use crate::trace::digest;

const SHOWN_CHARS: usize = 600;

/// Some of the fields of a call, an action or a request.
#[derive(Clone, Default)]
pub(super) struct Pattern {
    pub(super) line: usize,
    pub(super) fields: Map<String, Value>,
}

impl Pattern {
    pub(super) fn tool(&self) -> Option<&str> {
        self.fields.get("tool")?.as_str()
    }

    pub(super) fn matches(&self, found: &Value) -> bool {
        self.fields.iter().all(
            |(name, wanted)| match (name.as_str(), wanted, &found[name]) {
                ("message", Value::String(words), Value::String(text)) => has_words(text, words),
                (_, wanted, found) => includes(found, wanted),
            },
        )
    }

    /// The fields in which `found` differs, in words.
    pub(super) fn misses(&self, found: &Value) -> Vec<String> {
        let mut misses = Vec::new();
        for (name, wanted) in &self.fields {
            let one = Self {
                line: self.line,
                fields: Map::from_iter([(name.clone(), wanted.clone())]),
            };
            if !one.matches(found) {
                add_misses(name, &found[name], wanted, &mut misses);
            }
        }
        misses
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.fields.clone().into()))
    }
}

fn add_misses(path: &str, found: &Value, wanted: &Value, misses: &mut Vec<String>) {
    match wanted {
        _ if includes(found, wanted) => {}
        Value::Object(fields) if found.is_object() => {
            for (name, wanted) in fields {
                add_misses(&format!("{path}.{name}"), &found[name], wanted, misses);
            }
        }
        _ => misses.push(format!("{path} is {}, not {}", shown(found), shown(wanted))),
    }
}

/// Whether `found` has all that `wanted` has. YAML reads `1043` as a number, so that matches `"1043"` too:
/// otherwise a forgotten pair of quotes would make a `not_sent` pass.
pub(super) fn includes(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .all(|(name, wanted)| includes(&found[name], wanted)),
        (Value::Array(found), Value::Array(wanted)) => {
            let mut pairs = found.iter().zip(wanted);
            found.len() == wanted.len() && pairs.all(|(found, wanted)| includes(found, wanted))
        }
        (Value::String(text), Value::Number(_)) | (Value::String(text), Value::Bool(_)) => {
            serde_json::from_str(text).is_ok_and(|read: Value| digest::same(&read, wanted))
        }
        (Value::Number(_), Value::String(_)) => includes(wanted, found),
        _ => digest::same(found, wanted),
    }
}

/// Whatever the case of the letters, and however the lines are broken.
pub(super) fn has_words(text: &str, words: &str) -> bool {
    let plain = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let plain = |text: &str| plain(text).to_lowercase().replace('’', "'");
    plain(text).contains(&plain(words))
}

/// As JSON on one line, cut if it is long.
pub(super) fn shown(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub(super) fn quoted(text: &str) -> String {
    shown(&text.into())
}

/// A call, an action or a request on one line.
pub(super) fn describe(deed: &Value) -> String {
    let tool = deed["tool"].as_str().unwrap_or("anything");
    let mut text = format!("{:.100}", tool.escape_debug().to_string());
    if !deed["args"].is_null() {
        text += &format!(" {}", shown(&deed["args"]));
    }
    for name in ["key", "role", "quorum", "message"] {
        if !deed[name].is_null() {
            text += &format!(", {name} {}", shown(&deed[name]));
        }
    }
    text
}

/// For each thing that was found, the pattern that it meets. No pattern takes what only another could have.
pub(super) fn assign(patterns: &[Pattern], found: &[Value]) -> Vec<Option<usize>> {
    let mut owners = vec![None; found.len()];
    for pattern in 0..patterns.len() {
        let mut tried = vec![false; found.len()];
        place(pattern, patterns, found, &mut owners, &mut tried);
    }
    owners
}

fn place(
    pattern: usize,
    patterns: &[Pattern],
    found: &[Value],
    owners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let fits = |index: &usize| patterns[pattern].matches(&found[*index]);
    let fitting: Vec<usize> = (0..found.len()).filter(fits).collect();
    if let Some(free) = fitting.iter().find(|index| owners[**index].is_none()) {
        owners[*free] = Some(pattern);
        return true;
    }
    for index in fitting {
        if !std::mem::replace(&mut tried[index], true)
            && let Some(other) = owners[index]
            && place(other, patterns, found, owners, tried)
        {
            owners[index] = Some(pattern);
            return true;
        }
    }
    false
}
