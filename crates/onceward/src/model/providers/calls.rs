//! The calls of a reply as they arrived, and which of them the model really made.
//!
//! Servers and proxies echo a call, or send `{}` ahead of its arguments. Either would run as a second
//! action. Where a stream can be read in two ways, the reading that runs less wins.

use serde_json::Value;

use crate::json;
use crate::trace::digest;

const TWO_VERSIONS: &str =
    "it arrived more than once, with one id and different arguments. Make one call at a time";

#[derive(Default)]
pub(super) struct RawCall {
    /// The server's id, which may be empty or be every call's.
    pub(super) id: String,
    /// The position that the server gave it.
    pub(super) place: Option<i64>,
    pub(super) tool: String,
    /// JSON text.
    pub(super) arguments: String,
    /// The index of its item in the reply.
    pub(super) item: usize,
    /// Why it must not run.
    pub(super) doubt: Option<&'static str>,
}

impl RawCall {
    fn shares_id(&self, other: &Self) -> bool {
        !self.id.is_empty() && self.id == other.id
    }
}

/// Whether the text is one of the ways in which servers write "no arguments".
pub(super) fn is_placeholder(arguments: &str) -> bool {
    let text = arguments.trim();
    if ["null", "None", "undefined", "[]", r#""""#, r#""{}""#].contains(&text) {
        return true;
    }
    let inside = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    inside.unwrap_or(text).trim().is_empty()
}

/// Removes echoes and placeholders, and gives the indexes of their items.
pub(super) fn drop_repeats(calls: &mut Vec<RawCall>) -> Vec<usize> {
    let contents: Vec<Content> = calls.iter().map(Content::of).collect();
    let mut dropped = Vec::new();
    let mut kept: Vec<usize> = Vec::new();
    for later in 0..calls.len() {
        let mut related = kept.clone();
        related.retain(|&earlier| may_be_one(&calls[earlier], &calls[later]));

        let is_echo = |&earlier: &usize| {
            contents[later] == Content::Placeholder || contents[later] == contents[earlier]
        };
        if related.iter().any(is_echo) {
            dropped.push(calls[later].item);
            continue;
        }
        for earlier in related {
            if contents[earlier] == Content::Placeholder {
                dropped.push(calls[earlier].item);
                kept.retain(|&index| index != earlier);
            } else if calls[earlier].shares_id(&calls[later])
                && calls[earlier].place == calls[later].place
            {
                calls[earlier].doubt = Some(TWO_VERSIONS);
                calls[later].doubt = Some(TWO_VERSIONS);
            }
        }
        kept.push(later);
    }
    calls.retain(|call| !dropped.contains(&call.item));
    dropped
}

/// Some servers give all calls one id, and others one place, so neither proves it.
fn may_be_one(left: &RawCall, right: &RawCall) -> bool {
    left.tool == right.tool && (left.shares_id(right) || left.place == right.place)
}

#[derive(PartialEq)]
enum Content {
    Placeholder,
    /// A hash of the arguments.
    Arguments(String),
}

impl Content {
    fn of(call: &RawCall) -> Self {
        if is_placeholder(&call.arguments) {
            return Self::Placeholder;
        }
        let value =
            json::parse(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
        Self::Arguments(digest::of_values(&[&value]))
    }
}
