//! Signs in a reply's body that its status does not tell the whole story.
//!
//! These are guesses, so they only ever make an outcome unknown. Each `without_…` gives the body with its
//! signs taken out, or `None` if it has none. A condition that holds for that body too did not weigh them.

use serde_json::{Map, Value};

/// Alone, each says that the request was seen before.
const REUSE_WORDS: [&str; 8] = [
    "idempoten",
    "duplicat",
    "reused",
    "in progress",
    "used before",
    "been used",
    "be unique",
    "not unique",
];
/// Each says so beside "already" or "previously".
const REUSE_VERBS: [&str; 11] = [
    "exist", "use", "process", "submit", "sent", "taken", "receiv", "seen", "creat", "execut",
    "complet",
];
/// Fields that say outright whether a list goes on, in lower case and without punctuation.
const MORE_FLAGS: [&str; 5] = ["hasmore", "hasnext", "hasnextpage", "more", "istruncated"];
/// Parts of the names of fields that lead to a next page, written likewise.
const CURSOR_WORDS: [&str; 6] = [
    "cursor",
    "nextpage",
    "nexttoken",
    "nextlink",
    "nexturl",
    "continuation",
];
/// How deep in tables a list's paging fields are looked for.
const PAGING_DEPTH: usize = 4;

fn speaks_of_reuse(text: &str) -> bool {
    let text = text.to_lowercase().replace(['_', '-'], " ");
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    has_any(&REUSE_WORDS) || (has_any(&["already", "previously"]) && has_any(&REUSE_VERBS))
}

/// Words that say that the key, the batch or the reference was used before. A success mostly echoes the
/// request, so there only errors and messages count.
pub(super) fn without_reuse(body: &Value, is_success: bool) -> Option<Value> {
    let mut rest = body.clone();
    blank_reuse(&mut rest, !is_success);
    (rest != *body).then_some(rest)
}

fn blank_reuse(value: &mut Value, is_error: bool) {
    match value {
        Value::String(text) if is_error && speaks_of_reuse(text) => *text = "?".to_owned(),
        Value::Array(items) => {
            for item in items {
                blank_reuse(item, is_error);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let name = name.to_lowercase();
                let names_error = name.contains("error") || name.contains("message");
                blank_reuse(field, is_error || names_error);
            }
        }
        _ => {}
    }
}

fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// Fields by which a 2xx reports a failure, as in GraphQL, JSON-RPC and Slack's API.
pub(super) fn without_failure(body: &Value) -> Option<Value> {
    let mut rest = body.as_object()?.clone();
    rest.retain(|name, field| match name.as_str() {
        "errors" | "error" => !is_filled(field),
        "ok" | "success" => *field != false,
        _ => true,
    });
    if let Some(Value::Object(mutations)) = rest.get_mut("data") {
        for mutation in mutations.values_mut().filter_map(Value::as_object_mut) {
            mutation.retain(|name, field| name != "userErrors" || !is_filled(field));
        }
    }
    let rest = Value::Object(rest);
    (rest != *body).then_some(rest)
}

/// What a body says of further pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Paging {
    Silent,
    /// It has a cursor or a link, which some services give on the last page too.
    Cursor,
    Last,
    More,
}

pub(super) fn paging(body: &Value) -> Paging {
    body.as_object()
        .map_or(Paging::Silent, |fields| paging_in(fields, PAGING_DEPTH))
}

fn paging_in(fields: &Map<String, Value>, depth: usize) -> Paging {
    let mut strongest = Paging::Silent;
    for (name, field) in fields {
        let name = name.to_lowercase().replace(['_', '-', '.', '@'], "");
        let is_cursor = name == "next" || CURSOR_WORDS.iter().any(|word| name.contains(word));
        let sign = match field {
            Value::Bool(true) if MORE_FLAGS.contains(&name.as_str()) => Paging::More,
            Value::Bool(false) if MORE_FLAGS.contains(&name.as_str()) => Paging::Last,
            _ if is_cursor && is_filled(field) => Paging::Cursor,
            Value::Array(links) if links.iter().any(|link| link["rel"] == "next") => Paging::Cursor,
            Value::Object(inner) if depth > 1 => paging_in(inner, depth - 1),
            _ => Paging::Silent,
        };
        strongest = strongest.max(sign);
    }
    strongest
}

/// Whether one line of a `Link` header names a next page. `rel` may list several relations.
pub(super) fn links_on(line: &str) -> bool {
    line.to_lowercase().split([';', ',']).any(|parameter| {
        parameter.split_once('=').is_some_and(|(name, value)| {
            name.trim() == "rel" && value.split([' ', '"']).any(|relation| relation == "next")
        })
    })
}
