//! MiniJinja, set up so that what an expression prints can be told from the author's text.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::{Scope, encode, order, scope};
use crate::Result;
use crate::config::source::{Node, typing_hint};

/// Each printed value is percent-encoded and stands between two of these, which no source may hold.
pub(super) const MARK: char = '\0';
/// What the idempotency key prints as. No percent-encoded value can.
pub(super) const KEY_MARK: &str = "!";

/// Instructions per rendering, which ends a runaway loop.
const FUEL: u64 = 5_000_000;

/// A missing value is an error.
pub(super) static STRICT: LazyLock<Environment<'static>> =
    LazyLock::new(|| build(UndefinedBehavior::Strict, false));
/// As [`STRICT`], for text that people read: null can be printed.
pub(super) static PROSE: LazyLock<Environment<'static>> =
    LazyLock::new(|| build(UndefinedBehavior::Strict, true));
/// A missing value equals nothing, and is false.
pub(super) static LENIENT: LazyLock<Environment<'static>> =
    LazyLock::new(|| build(UndefinedBehavior::Chainable, false));

/// The idempotency key, before it is known.
#[derive(Debug)]
pub(super) struct LaterKey;

impl Object for LaterKey {}

fn build(undefined: UndefinedBehavior, prints_null: bool) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    // Debug output would copy values into errors.
    environment.set_debug(false);
    environment.remove_global("debug");
    order::install(&mut environment);
    environment.set_syntax(
        SyntaxConfig::builder()
            .keep_trailing_newline(true)
            .build()
            .unwrap_or_default(),
    );
    environment.set_formatter(move |output, _, value| {
        let text = match value.kind() {
            _ if value.downcast_object_ref::<LaterKey>().is_some() => KEY_MARK.to_owned(),
            // `a if b` with no `else`.
            ValueKind::Undefined => String::new(),
            ValueKind::None if !prints_null => {
                return Err(Error::new(ErrorKind::UndefinedError, "null"));
            }
            _ => encode(&plain_text(&to_json(value, false)?)),
        };
        Ok(write!(output, "{MARK}{text}{MARK}")?)
    });
    environment
}

/// A string as it is, and anything else as JSON.
pub(super) fn plain_text(value: &serde_json::Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Unless `is_lenient`, a missing value inside it is an error instead of null.
pub(super) fn to_json(value: &Value, is_lenient: bool) -> Result<serde_json::Value, Error> {
    let invalid = || Error::from(ErrorKind::BadSerialization);
    match value.kind() {
        ValueKind::Undefined if !is_lenient => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Seq | ValueKind::Iterable => value
            .try_iter()?
            .map(|item| to_json(&item, is_lenient))
            .collect(),
        ValueKind::Map => {
            let field = |key: Value| {
                Ok((
                    key.to_string(),
                    to_json(&value.get_item(&key)?, is_lenient)?,
                ))
            };
            value.try_iter()?.map(field).collect()
        }
        ValueKind::Number => serde_json::to_value(value)
            .ok()
            .filter(|json| json.is_number())
            .ok_or_else(invalid),
        _ => serde_json::to_value(value).map_err(|_| invalid()),
    }
}

/// Says what went wrong, and quotes no value.
pub(super) fn describe(error: &Error) -> String {
    let mut causes =
        std::iter::successors(std::error::Error::source(error), |cause| (*cause).source());
    if let Some(fault) = causes.find(|cause| cause.is::<order::Incomparable>()) {
        return fault.to_string();
    }
    match error.kind() {
        ErrorKind::UndefinedError => "a value that it reads is missing or null".to_owned(),
        kind => kind.to_string(),
    }
}

/// Checks a template at start-up, and gives the paths that it reads.
pub(super) fn check(node: &Node<'_>, source: &str, scope: &Scope) -> Result<BTreeSet<String>> {
    if source.contains(MARK) {
        return Err(node.fault("a template cannot hold the character U+0000"));
    }
    if let Err(error) = STRICT.template_from_str(source) {
        let words = source
            .lines()
            .nth(error.line().unwrap_or(1).saturating_sub(1))
            .unwrap_or_default();
        let detail = error.detail().unwrap_or("it cannot be parsed");
        return Err(node.fault_at(
            words,
            format!("syntax error: {detail}{}", typing_hint(words)),
        ));
    }
    for tag in scope::split_tags(source).1 {
        if let Some(name) = scope::unknown_filter(&STRICT, tag) {
            return Err(node.fault_at(&name, format!("MiniJinja has no filter or test `{name}`")));
        }
        // These blocks would work on the marks around values.
        if matches!(tag, "endset" | "endfilter") {
            return Err(node.fault_at(
                tag,
                "`set` and `filter` blocks cannot be used here. Use an expression",
            ));
        }
    }
    let paths = scope::paths(&STRICT, source);
    paths.iter().try_for_each(|path| {
        scope
            .check(path)
            .map_err(|fault| node.fault_at(path, fault))
    })?;
    Ok(paths)
}

/// Whether any path is `root` or lies under it.
pub(super) fn reads(paths: &BTreeSet<String>, root: &str) -> bool {
    paths
        .iter()
        .any(|path| path.split('.').next() == Some(root))
}
