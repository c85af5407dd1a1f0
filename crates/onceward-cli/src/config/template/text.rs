//! A template of the config file, such as `charge-{{ args.order_id }}`.

use std::collections::BTreeSet;

use minijinja::Environment;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::engine::{self, KEY_MARK, LENIENT, LaterKey, MARK, PROSE, STRICT};
use super::expression::evaluate;
use super::{KEY, Piece, RESULTS, Scope, Values, order, scope};
use crate::Result;
use crate::config::source::Node;

/// A model may read its errors. So they name its key, but no file or line, and quote no value.
#[derive(Clone)]
pub(crate) struct Template {
    source: String,
    /// The source as it runs.
    checked: String,
    place: String,
    paths: BTreeSet<String>,
    /// The expression, if the template is nothing else.
    whole: Option<String>,
    /// It is just an argument, and that has a default other than null.
    has_default: bool,
}

impl Template {
    /// A template whose text goes to a service.
    pub(crate) fn read(node: &Node<'_>, scope: &Scope) -> Result<Self> {
        let template = Self::read_local(node, scope)?;
        scope::split_tags(&template.source)
            .0
            .iter()
            .for_each(|text| node.hide_secrets(text));
        Ok(template)
    }

    /// A template whose text stays here, so that no service can echo its variables.
    pub(crate) fn read_local(node: &Node<'_>, scope: &Scope) -> Result<Self> {
        let source = node.written()?;
        let (texts, tags) = scope::split_tags(source);
        if let Some(tag) = tags.iter().find(|tag| tag.contains("${")) {
            return Err(node.fault_at(
                tag,
                "a variable inside {{ }} would be stored. Put ${…} outside it",
            ));
        }
        let paths = engine::check(node, source, scope)?;
        for text in &texts {
            node.file
                .variables
                .keep(text)
                .map_err(|(words, fault)| node.fault_at(&words, fault))?;
        }
        let is_whole = texts == ["", ""] && source.starts_with("{{") && tags[0] != KEY;
        let whole = is_whole.then(|| order::checked(tags[0]));
        let argument = whole.as_deref().and_then(argument_name);
        let has_default = argument.is_some_and(|name| scope.has_default(name));
        Ok(Self {
            source: source.to_owned(),
            checked: order::checked_template(source),
            place: node.key_path(),
            paths,
            whole,
            has_default,
        })
    }

    /// As [`read`](Self::read), for a template that is rendered before the idempotency key is known.
    pub(crate) fn read_before_key(node: &Node<'_>, scope: &Scope) -> Result<Self> {
        let template = Self::read(node, scope)?;
        let tags = scope::split_tags(&template.source).1;
        match tags.iter().find(|tag| **tag != KEY && names(tag, KEY)) {
            Some(tag) => Err(node.fault_at(
                tag,
                "the key is known only after approval, so it must stand alone: {{ idempotency_key }}",
            )),
            None => Ok(template),
        }
    }

    pub(crate) fn reads(&self, root: &str) -> bool {
        engine::reads(&self.paths, root)
    }

    /// The text before its first tag, and whether it has one.
    pub(crate) fn start(&self) -> (&str, bool) {
        let (texts, tags) = scope::split_tags(&self.source);
        (texts[0], !tags.is_empty())
    }

    pub(crate) fn pieces(&self, values: &Values) -> Result<Vec<Piece>, String> {
        let is_sure = values.check_sure(&self.source);
        is_sure.map_err(|fault| self.fault(&fault))?;
        let open = self
            .left_open(values)
            .map(|facts| without_results(&self.source, &facts));
        let source = open.as_ref().unwrap_or(&self.checked);
        render(&STRICT, source, values).map_err(|fault| self.fault(&fault))
    }

    /// If it reads results that are not there yet, its code is shown instead of run. This gives the facts
    /// that it reads, to go with that code, so that an approval covers them.
    fn left_open(&self, values: &Values) -> Option<String> {
        if !self.reads(RESULTS) || !values.lack_results() {
            return None;
        }
        let with_value = |path: &str| {
            let value = evaluate(&LENIENT, path, values).and_then(|it| engine::to_json(&it, true));
            format!(", where {path} is {}", value.unwrap_or_default())
        };
        let facts = self.paths().filter(|path| names(path, "facts"));
        Some(facts.map(with_value).collect())
    }

    /// For people to read, so null can be printed.
    pub(crate) fn prose(&self, values: &Values) -> Result<Vec<Piece>, String> {
        render(&PROSE, &self.checked, values).map_err(|fault| self.fault(&fault))
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// The value of a template that [is whole](Self::is_whole).
    pub(crate) fn value(&self, values: &Values) -> Result<Value, String> {
        let is_sure = values.check_sure(&self.source);
        is_sure.map_err(|fault| self.fault(&fault))?;
        if let Some(facts) = self.left_open(values) {
            return Ok((scope::split_tags(&self.source).1.concat() + &facts).into());
        }
        let value = evaluate(&STRICT, self.whole.as_deref().unwrap_or("none"), values);
        value
            .and_then(|value| engine::to_json(&value, false))
            .map_err(|error| self.fault(&engine::describe(&error)))
    }

    /// Whether it is `{{ a if b }}`, and `b` is false. Only that kind of missing value can be negated.
    pub(crate) fn opts_out(&self, values: &Values) -> bool {
        self.whole.as_ref().is_some_and(|code| {
            let check = format!("({code}) is undefined and not ({code})");
            evaluate(&STRICT, &check, values).is_ok_and(|value| value.is_true())
        })
    }

    /// Whether it is just `{{ args.NAME }}`.
    pub(crate) fn is_argument(&self) -> bool {
        self.whole.as_deref().and_then(argument_name).is_some()
    }

    /// Whether it is just an argument that has a default other than null.
    pub(crate) fn has_default(&self) -> bool {
        self.has_default
    }

    /// The paths that it reads, such as `args.order_id`.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    /// Whether its text shows that it prints or adds up a whole list or table.
    pub(crate) fn walks_a_collection(&self) -> bool {
        let walking_words = ["for", "tojson", "join", "sum"];
        let tags = scope::split_tags(&self.source).1;
        let code = scope::without_strings(&tags.join(" "));
        code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c))
            .any(|word| walking_words.contains(&word))
    }

    pub(crate) fn fault(&self, fault: &str) -> String {
        format!("{}: {fault}", self.place)
    }
}

/// Whether the code reads this name, or a path under it.
fn names(code: &str, root: &str) -> bool {
    let code = scope::without_strings(code);
    let mut words = code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
    words.any(|word| word.split('.').next() == Some(root))
}

fn without_results(source: &str, facts: &str) -> String {
    let printed = |code: &str| format!("{{{{ {} }}}}", Value::from(format!("{code}{facts}")));
    let (texts, tags) = scope::split_tags(source);
    let mut open = texts[0].to_owned();
    // A block may carry a result into any tag after it.
    if source.contains("{%") {
        return open + &printed(&source[texts[0].len()..]);
    }
    for (tag, text) in tags.iter().zip(&texts[1..]) {
        if names(tag, RESULTS) {
            open += &printed(tag);
        } else {
            open += &order::checked_template(&format!("{{{{ {tag} }}}}"));
        }
        open += text;
    }
    open
}

/// The NAME of code that is just `args.NAME`.
fn argument_name(code: &str) -> Option<&str> {
    code.strip_prefix("args.")
        .filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

impl Values {
    /// With a placeholder for the idempotency key.
    pub(crate) fn with_later_key(&self) -> Self {
        self.with_value(KEY, minijinja::Value::from_object(LaterKey))
    }
}

pub(super) fn render(
    environment: &Environment<'_>,
    source: &str,
    values: &Values,
) -> Result<Vec<Piece>, String> {
    let marked = environment
        .render_str(source, values.context())
        .map_err(|error| engine::describe(&error))?;
    let mut pieces = Vec::new();
    for (index, part) in marked.split(MARK).enumerate() {
        match part {
            _ if index % 2 == 0 => pieces.extend(super::parse(part)?),
            KEY_MARK => pieces.push(Piece::Variable(KEY.to_owned())),
            _ => pieces.push(Piece::Data(
                percent_decode_str(part).decode_utf8_lossy().into_owned(),
            )),
        }
    }
    Ok(pieces)
}
