//! Signs in a reply's body that its status does not tell the whole story.
//!
//! These are guesses, so they only ever make an outcome unknown. Each `without_…` gives the body with its
//! signs taken out, or `None` if it has none. A condition that holds for that body too did not weigh them.

use serde_json::{Map, Value};

/// Alone, each says that the request was seen before.
const REUSE_WORDS: [&str; 20] = [
    "idempoten",
    "duplicat",
    "already",
    "previously",
    "reused",
    "replay",
    "twice",
    "in progress",
    "in use ",
    "is taken",
    "been taken",
    "used before",
    "been used",
    "be unique",
    "not unique",
    "same reference",
    "same key",
    "same id ",
    "original id ",
    " existing",
];
/// Beside one of these, "exists" says that something is missing.
const NEGATIONS: [&str; 4] = [" no ", " not ", " none ", " t "];
/// Fields that report a failure when they are filled, in lower case.
const ERROR_FIELDS: [&str; 3] = ["errors", "error", "usererrors"];
/// Fields that report a failure when they are false, in lower case.
const SUCCESS_FLAGS: [&str; 2] = ["ok", "success"];
/// Fields that say outright whether a list goes on, in lower case and without punctuation.
const MORE_FLAGS: [&str; 6] = [
    "hasmore",
    "hasnext",
    "hasnextpage",
    "more",
    "istruncated",
    "incompleteresults",
];
/// Fields that hold a page's number, and those that hold the number of pages, written likewise.
const PAGE_NUMBERS: [&str; 3] = ["page", "currentpage", "pagenumber"];
const PAGE_COUNTS: [&str; 4] = ["pages", "totalpages", "pagecount", "lastpage"];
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

pub(super) fn speaks_of_reuse(text: &str) -> bool {
    // UTF-16 that is read as UTF-8 has a NUL beside each letter.
    let text = text.replace('\0', "").to_lowercase();
    let text = format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    has_any(&REUSE_WORDS) || (text.contains("exists ") && !has_any(&NEGATIONS))
}

/// As in `"duplicate": true`, or in an error that is listed under `idempotency_key`.
fn names_reuse(name: &str, field: &Value, is_error: bool) -> bool {
    let is_echoed_key = name.to_lowercase().contains("idempoten")
        && field.as_str().is_some_and(|text| !text.contains(' '));
    let counts = *field == true || (is_error && is_filled(field) && !is_echoed_key);
    counts && speaks_of_reuse(name)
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
            fields.retain(|name, field| !names_reuse(name, field, is_error));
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
    let mut rest = body.clone();
    match &mut rest {
        Value::Array(batch) => batch.iter_mut().for_each(remove_failure),
        single => remove_failure(single),
    }
    (rest != *body).then_some(rest)
}

/// Whether a field of this name can report a failure.
pub(super) fn may_report_failure(name: &str) -> bool {
    let name = name.to_lowercase();
    ERROR_FIELDS.contains(&name.as_str()) || SUCCESS_FLAGS.contains(&name.as_str())
}

fn remove_failure(body: &mut Value) {
    let Value::Object(fields) = body else {
        return;
    };
    fields.retain(|name, field| {
        let name = name.to_lowercase();
        let is_error = ERROR_FIELDS.contains(&name.as_str()) && is_filled(field);
        let is_no_success = SUCCESS_FLAGS.contains(&name.as_str()) && *field == false;
        !is_error && !is_no_success
    });
    if let Some(Value::Object(mutations)) = fields.get_mut("data") {
        for mutation in mutations.values_mut().filter_map(Value::as_object_mut) {
            mutation.retain(|name, field| name != "userErrors" || !is_filled(field));
        }
    }
}

/// The same fields in JSON that does not parse. Their depth is not known there, so any counts.
pub(super) fn text_reports_failure(text: &str) -> bool {
    let is_padding = |c: char| c.is_whitespace() || c == '\0';
    let text = text.replace(is_padding, "").to_lowercase();
    let is_empty = |rest: &str| {
        let empty_values = ["null", "false", "0", "\"\"", "[]", "{}"];
        empty_values.iter().any(|value| rest.starts_with(value))
    };
    let has_filled = |name: &&str| {
        let label = format!("\"{name}\":");
        !text.split(&label).skip(1).all(is_empty)
    };
    let has_false = |name: &&str| text.contains(&format!("\"{name}\":false"));
    ERROR_FIELDS.iter().any(has_filled) || SUCCESS_FLAGS.iter().any(has_false)
}

/// What a body says of further pages, from the weakest sign to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Paging {
    Silent,
    /// It has a cursor, which may be that of this page or an earlier one.
    Cursor,
    /// It names or counts a next page, which some services do on the last page too.
    Next,
    Last,
    /// Its flag for more pages is true, or null.
    More,
}

pub(super) fn paging(body: &Value) -> Paging {
    body.as_object()
        .map_or(Paging::Silent, |fields| paging_in(fields, PAGING_DEPTH))
}

fn paging_in(fields: &Map<String, Value>, depth: usize) -> Paging {
    let mut strongest = Paging::Silent;
    let mut page_number = None;
    let mut page_count = None;
    for (name, field) in fields {
        let name = name.to_lowercase().replace(['_', '-', '.', '@'], "");
        if PAGE_NUMBERS.contains(&name.as_str()) {
            page_number = field.as_u64();
        } else if PAGE_COUNTS.contains(&name.as_str()) {
            page_count = field.as_u64();
        }
        let is_flag = MORE_FLAGS.contains(&name.as_str());
        let is_cursor = name == "next" || CURSOR_WORDS.iter().any(|word| name.contains(word));
        let leads_back = name.contains("prev") || name.contains("before");
        let sign = match field {
            Value::Bool(true) | Value::Null if is_flag => Paging::More,
            Value::Bool(false) if is_flag && name != "incompleteresults" => Paging::Last,
            _ if is_cursor && is_filled(field) && name.contains("next") => Paging::Next,
            _ if is_cursor && is_filled(field) && !leads_back => Paging::Cursor,
            Value::Array(links) if links.iter().any(|link| link["rel"] == "next") => Paging::Next,
            Value::Object(inner) if depth > 1 => paging_in(inner, depth - 1),
            _ => Paging::Silent,
        };
        strongest = strongest.max(sign);
    }
    match (page_number, page_count) {
        // Some services count from 0.
        (Some(number), Some(count)) if number.max(1) < count => strongest.max(Paging::Next),
        _ => strongest,
    }
}

/// Whether one line of a `Link` header names a next page. `rel` may list several relations.
pub(super) fn links_on(line: &str) -> bool {
    line.to_lowercase().split([';', ',']).any(|parameter| {
        parameter.split_once('=').is_some_and(|(name, value)| {
            name.trim() == "rel" && value.split([' ', '"']).any(|relation| relation == "next")
        })
    })
}
