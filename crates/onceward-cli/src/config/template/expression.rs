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

/// Its errors name its place in the file, and quote no value.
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
            place: node.place(),
            paths,
        })
    }

    pub(crate) fn reads(&self, root: &str) -> bool {
        engine::reads(&self.paths, root)
    }

    fn run<T>(
        &self,
        environment: &Environment<'_>,
        values: &Values,
        read: impl FnOnce(minijinja::Value) -> Result<T, minijinja::Error>,
    ) -> Result<T, String> {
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

    /// Whether its text shows that it searches or counts a list.
    pub(crate) fn searches_a_list(&self) -> bool {
        let code = scope::without_strings(&self.source);
        let takes_a_list = |filter: &str| {
            let filter = filter.trim_start();
            LIST_FILTERS.iter().any(|name| filter.starts_with(name))
        };
        code.contains("[]") || code.split('|').skip(1).any(takes_a_list)
    }

    /// Whether a path under `root` that it names is a list.
    pub(crate) fn reads_a_list(&self, root: &str, values: &Values) -> bool {
        self.paths
            .iter()
            .filter(|path| path.split('.').next() == Some(root))
            .filter_map(|path| evaluate(&STRICT, path, values).ok())
            .any(|value| value.kind() == ValueKind::Seq)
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

    /// Whether each path under `root` that it names is there, and is a list or a table.
    pub(crate) fn finds_lists(&self, root: &str, values: &Values) -> bool {
        self.paths
            .iter()
            .filter(|path| path.split('.').next() == Some(root))
            .all(|path| {
                let value = evaluate(&STRICT, path, values);
                value.is_ok_and(|value| match value.kind() {
                    ValueKind::Seq => true,
                    ValueKind::Map => path != root,
                    _ => false,
                })
            })
    }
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
