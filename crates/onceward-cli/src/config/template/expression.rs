//! An expression of the config file, such as `status == 200`.

use std::collections::BTreeSet;

use minijinja::Environment;
use minijinja::value::ValueKind;
use serde_json::Value;

use super::engine::{self, LENIENT, STRICT};
use super::{Scope, Values, order, scope};
use crate::Result;
use crate::config::source::Node;

/// The filters that only lists take, or the starts of their names.
const LIST_FILTERS: [&str; 6] = ["select", "reject", "map", "first", "length", "count"];

/// A model may read its errors. So they name its key, but no file or line, and quote no value.
#[derive(Clone)]
pub(crate) struct Expression {
    source: String,
    place: String,
    paths: BTreeSet<String>,
}

impl Expression {
    pub(crate) fn read(node: &Node<'_>, scope: &Scope) -> Result<Self> {
        let source = node.text()?;
        if source.trim_start().starts_with("{{") {
            return Err(node.fault("this is an expression already. Leave out the {{ }}"));
        }
        let paths = engine::check(node, &format!("{{{{ {source} }}}}"), scope)?;
        if scope::split_tags(&format!("{{{{ {source} }}}}")).0 != ["", ""] {
            return Err(node.fault("this must be one expression, with no {{ }}"));
        }
        Ok(Self {
            source: order::checked(&source),
            place: node.key_path(),
            paths,
        })
    }

    pub(crate) fn reads(&self, root: &str) -> bool {
        engine::reads(&self.paths, root)
    }

    pub(crate) fn names_field(&self, field: &str) -> bool {
        scope::names_field(&self.source, field)
    }

    fn run<T>(
        &self,
        environment: &Environment<'_>,
        values: &Values,
        read: impl FnOnce(minijinja::Value) -> Result<T, minijinja::Error>,
    ) -> Result<T, String> {
        let is_sure = values.check_sure(&self.source);
        is_sure.map_err(|fault| self.fault(&fault))?;
        let value = evaluate(environment, &self.source, values).and_then(read);
        value.map_err(|error| self.fault(&engine::describe(&error)))
    }

    pub(crate) fn fault(&self, fault: &str) -> String {
        format!("{}: {fault}", self.place)
    }

    /// Reading a missing value is an error.
    pub(crate) fn holds(&self, values: &Values) -> Result<bool, String> {
        self.run(&STRICT, values, |value| {
            engine::to_json(&value, false).map(|_| value.is_true())
        })
    }

    /// A missing value equals nothing, and is false.
    pub(crate) fn holds_leniently(&self, values: &Values) -> Result<bool, String> {
        self.run(&LENIENT, values, |value| Ok(value.is_true()))
    }

    /// Reading a missing value is an error.
    pub(crate) fn value(&self, values: &Values) -> Result<Value, String> {
        self.run(&STRICT, values, |value| engine::to_json(&value, false))
    }

    /// A missing value is null.
    pub(crate) fn value_leniently(&self, values: &Values) -> Result<Value, String> {
        self.run(&LENIENT, values, |value| engine::to_json(&value, true))
    }

    /// Whether its text shows that it searches or counts a list, or searches the body in another way.
    pub(crate) fn searches_a_list(&self) -> bool {
        let code = scope::without_strings(&self.source);
        code.contains("[]") || code.split('|').skip(1).any(takes_a_list) || searches_body(&code)
    }

    /// Each path under `root` as it is written, such as `body['hydra:member']`, and the code after it.
    fn paths_under(&self, root: &str) -> Vec<(&str, &str)> {
        let code = scope::without_strings(&self.source);
        let mut paths = Vec::new();
        for (start, _) in code.match_indices(root) {
            let mut end = start + root.len();
            let is_in_a_name = code[..start].ends_with(|c| is_name_char(c) || c == '.');
            if is_in_a_name || code[end..].starts_with(is_name_char) {
                continue;
            }
            while let Some(length) = field_length(&code[end..]) {
                end += length;
            }
            paths.push((&self.source[start..end], &self.source[end..]));
        }
        paths
    }

    /// The kind of value at each path under `root` that it names.
    fn kinds(&self, root: &str, values: &Values) -> Vec<ValueKind> {
        let kind = |(path, _): (&str, &str)| match evaluate(&STRICT, path, values) {
            Ok(value) => value.kind(),
            Err(_) => ValueKind::Undefined,
        };
        self.paths_under(root).into_iter().map(kind).collect()
    }

    pub(crate) fn reads_a_list(&self, root: &str, values: &Values) -> bool {
        self.kinds(root, values).contains(&ValueKind::Seq)
    }

    pub(crate) fn reads_a_null(&self, root: &str, values: &Values) -> bool {
        self.kinds(root, values).contains(&ValueKind::None)
    }

    pub(crate) fn reads_a_missing_value(&self, root: &str, values: &Values) -> bool {
        self.kinds(root, values).contains(&ValueKind::Undefined)
    }

    /// Whether all that it reads under `root` is null, though its text does not speak of null.
    pub(crate) fn takes_null_for_empty(&self, root: &str, values: &Values) -> bool {
        let code = scope::without_strings(&self.source);
        let names_null = words(&code).any(|word| word.eq_ignore_ascii_case("none"));
        let kinds = self.kinds(root, values);
        !names_null && !kinds.is_empty() && kinds.iter().all(|kind| *kind == ValueKind::None)
    }

    /// If it ends in `| first`, the expression for all the items.
    pub(crate) fn without_first(mut self) -> Self {
        if let Some((items, filter)) = self.source.rsplit_once('|')
            && filter.trim() == "first"
        {
            self.source = items.to_owned();
        }
        self
    }

    /// Whether each path under `root` that it names is a list, or a table that it does not take for a list.
    pub(crate) fn finds_lists(&self, root: &str, values: &Values) -> bool {
        let is_taken_for_a_list = |after: &str| {
            after
                .trim_start()
                .strip_prefix('|')
                .is_some_and(takes_a_list)
        };
        let paths = self.paths_under(root).into_iter();
        let mut found = paths.zip(self.kinds(root, values));
        found.all(|((path, after), kind)| match kind {
            ValueKind::Seq => true,
            ValueKind::Map => path != root && !is_taken_for_a_list(after),
            _ => false,
        })
    }
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the `.name` or `['name']` that the code starts with. Its strings are blanked.
fn field_length(code: &str) -> Option<usize> {
    if let Some(rest) = code.strip_prefix('.') {
        let name = rest.split(|c| !is_name_char(c)).next()?;
        let is_field = name.starts_with(|c: char| !c.is_ascii_digit());
        return is_field.then_some(name.len() + 1);
    }
    let (inside, _) = code.strip_prefix('[')?.split_once(']')?;
    let is_a_string = !inside.is_empty() && inside.trim().is_empty();
    is_a_string.then_some(inside.len() + 2)
}

/// `filter` is the code after a `|`.
fn takes_a_list(filter: &str) -> bool {
    let filter = filter.trim_start();
    LIST_FILTERS.iter().any(|name| filter.starts_with(name))
}

/// Names, paths and keywords.
fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c))
        .filter(|word| !word.is_empty())
}

/// As in `key not in body.by_ref` and `body.by_ref[key]`. To find a fixed text there is no search for the action.
fn searches_body(code: &str) -> bool {
    let all_words: Vec<&str> = words(code).collect();
    let tests_membership = all_words.windows(3).any(|three| {
        // Strings are blanked, so a keyword comes right before the `in` that follows one.
        let follows_a_string = matches!(three[0], "and" | "or");
        !follows_a_string && three[1] == "in" && three[2].starts_with("body")
    });
    let has_subscript = code.match_indices('[').any(|(at, _)| {
        let last_word = code[..at].rsplit([' ', '(']).next().unwrap_or_default();
        last_word.starts_with("body") && code[at + 1..].starts_with(char::is_alphabetic)
    });
    tests_membership || has_subscript
}

pub(super) fn evaluate(
    environment: &Environment<'_>,
    source: &str,
    values: &Values,
) -> Result<minijinja::Value, minijinja::Error> {
    environment
        .compile_expression(source)?
        .eval(values.context())
}
