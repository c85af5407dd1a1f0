//! What a template may read, checked at start-up, and the values that it gets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::{Enumerator, Object, Serde};
use minijinja::{Environment, ErrorKind, Value};
use onceward::Turn;
use onceward::json::Schema;
use onceward::trace::Action;
use serde::Serialize;

use crate::config::source::choices;

/// The name under which a step reads the results of those before it.
pub(crate) const RESULTS: &str = "results";

/// The names that a template may read.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) names: Vec<&'static str>,
    /// The schema of `args`.
    pub(crate) parameters: serde_json::Value,
    pub(crate) facts: Vec<String>,
    /// For a step, the steps before it.
    pub(crate) earlier_steps: Vec<String>,
    /// The paths under `results` that this scope and its clones have allowed.
    pub(crate) results_read: Arc<Mutex<BTreeSet<String>>>,
}

impl Scope {
    /// What every template of a tool sees.
    pub(crate) fn of_tool(parameters: serde_json::Value) -> Self {
        Self {
            names: vec!["args", "facts", "user", "tenant", "thread_id", "metadata"],
            parameters,
            ..Self::default()
        }
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        let mut scope = self.clone();
        scope.names.retain(|other| *other != name);
        scope
    }

    pub(crate) fn results_read(&self) -> Vec<String> {
        let paths = self.results_read.lock();
        Vec::from_iter(paths.unwrap_or_else(PoisonError::into_inner).clone())
    }

    pub(crate) fn with(&self, names: &[&'static str]) -> Self {
        Self {
            names: [&self.names, names].concat(),
            ..self.clone()
        }
    }

    /// Whether this argument has a default other than null.
    pub(super) fn has_default(&self, argument: &str) -> bool {
        Schema::new(self.parameters.clone()).is_ok_and(|schema| schema.has_default(argument))
    }

    /// `path` is such as `args.order_id`. The error says how to mend it.
    pub(super) fn check(&self, path: &str) -> Result<(), String> {
        let mut parts = path.split('.');
        match parts.next().unwrap_or_default() {
            root if !self.names.contains(&root) => Err(match root {
                "key" => {
                    "`key` is not known here. It needs an effect with a `key`, which is made first"
                        .to_owned()
                }
                "idempotency_key" => {
                    "`idempotency_key` is known only in an effect's request, its reply and its \
                                      look-up"
                        .to_owned()
                }
                RESULTS => format!(
                    "`{path}` is read too early. Only a step after the first has `results`, and its \
                     facts do not, since they are fetched before the approval"
                ),
                _ => format!("`{root}` is not known here. {}", choices(root, &self.names)),
            }),
            "facts" => match parts
                .next()
                .filter(|name| !self.facts.iter().any(|fact| fact == name))
            {
                Some(name) => Err(format!(
                    "`facts.{name}` is not a fact that is fetched before this. {}",
                    choices(name, &self.facts)
                )),
                None => Ok(()),
            },
            "args" => check_argument(path, parts, &self.parameters),
            RESULTS => self.check_result(path, parts.next()),
            _ => Ok(()),
        }
    }

    fn check_result(&self, path: &str, step: Option<&str>) -> Result<(), String> {
        let earlier = &self.earlier_steps;
        if let Some(step) = step.filter(|step| !earlier.iter().any(|name| name == step)) {
            return Err(format!(
                "`{path}` is read too early: no step before this one is named `{step}`. {}",
                choices(step, earlier)
            ));
        }
        let read = self.results_read.lock();
        read.unwrap_or_else(PoisonError::into_inner)
            .insert(path.to_owned());
        Ok(())
    }
}

fn check_argument<'a>(
    path: &str,
    parts: impl Iterator<Item = &'a str>,
    mut schema: &serde_json::Value,
) -> Result<(), String> {
    for name in parts {
        let Some(properties) = schema["properties"].as_object() else {
            break;
        };
        schema = properties.get(name).ok_or_else(|| {
            let fix = choices(name, &properties.keys().collect::<Vec<_>>());
            format!("`{path}` is not declared in the tool's `parameters`. {fix}")
        })?;
    }
    Ok(())
}

/// Splits source into what is outside `{{ }}` and `{% %}`, and what is inside each.
pub(super) fn split_tags(mut rest: &str) -> (Vec<&str>, Vec<&str>) {
    let (mut texts, mut tags) = (Vec::new(), Vec::new());
    while let Some(start) = ["{{", "{%"].iter().filter_map(|open| rest.find(open)).min() {
        let close = if rest[start..].starts_with("{{") {
            "}}"
        } else {
            "%}"
        };
        let (code, mut depth) = (&rest[start + 2..], 0);
        let blanked = without_strings(code);
        let end = blanked.char_indices().find(|&(at, next)| {
            let closes = depth == 0 && blanked[at..].starts_with(close);
            depth += i32::from(next == '{') - i32::from(next == '}');
            closes
        });
        let Some((end, _)) = end else { break };
        texts.push(&rest[..start]);
        let tag = code[..end].strip_prefix(['-', '+']).unwrap_or(&code[..end]);
        tags.push(tag.strip_suffix(['-', '+']).unwrap_or(tag).trim());
        rest = &code[end + 2..];
    }
    texts.push(rest);
    (texts, tags)
}

/// The code with spaces in the place of its strings, byte for byte.
pub(super) fn without_strings(code: &str) -> String {
    let (mut blanked, mut quote, mut is_escaped) = (String::new(), None, false);
    for next in code.chars() {
        match quote {
            None if next != '\'' && next != '"' => {
                blanked.push(next);
                continue;
            }
            None => quote = Some(next),
            Some(open) if open == next && !is_escaped => quote = None,
            Some(_) => {}
        }
        is_escaped = next == '\\' && !is_escaped;
        blanked += &" ".repeat(next.len_utf8());
    }
    blanked
}

/// The paths that a template reads, with `args['id']` as `args.id`.
pub(super) fn paths(environment: &Environment<'_>, source: &str) -> BTreeSet<String> {
    let mut dotted = source.to_owned();
    for (root, quote) in [
        ("args", '\''),
        ("args", '"'),
        ("facts", '\''),
        ("facts", '"'),
        (RESULTS, '\''),
        (RESULTS, '"'),
    ] {
        for rest in source.split(&format!("{root}[{quote}")).skip(1) {
            let name = rest.split(quote).next().unwrap_or_default();
            if name.starts_with(char::is_alphabetic)
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            {
                dotted = dotted.replace(
                    &format!("{root}[{quote}{name}{quote}]"),
                    &format!("{root}.{name}"),
                );
            }
        }
    }
    // MiniJinja overlooks what a slice is taken of, and sees what an item is.
    for inside in source
        .split('[')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(']')?.0))
    {
        if inside.contains(':') && !inside.contains(['{', '\'', '"']) {
            dotted = dotted.replace(&format!("[{inside}]"), "[0]");
        }
    }
    let template = environment
        .template_from_str(&dotted)
        .or_else(|_| environment.template_from_str(source));
    let paths = template
        .map(|template| template.undeclared_variables(true))
        .unwrap_or_default();
    paths
        .into_iter()
        .filter(|path| environment.globals().all(|(global, _)| global != path))
        .collect()
}

/// The first filter or test that does not exist. MiniJinja would say so only once it is reached.
pub(super) fn unknown_filter(environment: &Environment<'_>, code: &str) -> Option<String> {
    let code = without_strings(code)
        .replace(['\n', '\t'], " ")
        .replace(" is not ", " is ");
    let word = |rest: &str| {
        rest.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .map(str::to_owned)
    };
    let is_unknown = |error: Option<minijinja::Error>| {
        error.is_some_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::UnknownFilter | ErrorKind::UnknownTest
            )
        })
    };
    let mut filters = code.split('|').skip(1).filter_map(word);
    let mut tests = code.split(" is ").skip(1).filter_map(word);
    filters
        .find(|name| is_unknown(environment.empty_state().apply_filter(name, &[]).err()))
        .or_else(|| {
            tests.find(|name| is_unknown(environment.empty_state().perform_test(name, &[]).err()))
        })
}

/// The values that a template reads. Cloning is cheap.
#[derive(Clone, Default)]
pub(crate) struct Values {
    named: Vec<(&'static str, Value)>,
    /// The names of a reply's fields whose values are in doubt. `body` stands for all of it.
    unsure: Arc<BTreeSet<String>>,
}

/// A reply's headers, whose names match in any case, and with `_` for `-`.
#[derive(Debug)]
struct Headers(BTreeMap<String, String>);

impl Object for Headers {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        let name = name.as_str()?.to_lowercase();
        let value = self.0.get(&name);
        let value = value.or_else(|| self.0.get(&name.replace('_', "-")))?;
        Some(Value::from(value.as_str()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let names = self.0.keys().map(|name| Value::from(name.as_str()));
        Enumerator::Values(names.collect())
    }
}

impl Values {
    pub(crate) fn of_turn(turn: &Turn) -> Self {
        let values = Self::default()
            .with("user", turn.owner())
            .with("tenant", turn.tenant())
            .with("metadata", turn.metadata());
        // A key that reads it then holds across the sub-agents and background actions of a conversation.
        values.with("thread_id", turn.root_id().to_string())
    }

    pub(crate) fn of_action(action: &Action, turn: &Turn) -> Self {
        Self::of_turn(turn)
            .with("args", &action.args)
            .with("facts", &action.facts)
            .with("key", &action.key)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.named.iter().any(|(other, _)| *other == name)
    }

    pub(crate) fn with(&self, name: &'static str, value: impl Serialize) -> Self {
        self.with_value(name, Value::from(Serde(value)))
    }

    pub(super) fn with_value(&self, name: &'static str, value: Value) -> Self {
        let mut values = self.clone();
        values.named.retain(|(other, _)| *other != name);
        values.named.push((name, value));
        values
    }

    /// The names are in lower case.
    pub(crate) fn with_headers(&self, headers: BTreeMap<String, String>) -> Self {
        self.with_value("headers", Value::from_object(Headers(headers)))
    }

    /// Code that names one of these fields then has an error, so that nothing is decided by a guess.
    pub(crate) fn with_unsure(mut self, fields: BTreeSet<String>) -> Self {
        self.unsure = Arc::new(fields);
        self
    }

    pub(super) fn check_sure(&self, code: &str) -> Result<(), String> {
        match self.unsure.iter().find(|field| names_field(code, field)) {
            Some(field) => Err(format!(
                "the reply has two values for `{field}`, or broken text in it"
            )),
            None => Ok(()),
        }
    }

    /// Empty outside a thread.
    pub(crate) fn thread_id(&self) -> &str {
        let found = self.named.iter().find(|(name, _)| *name == "thread_id");
        found.and_then(|(_, id)| id.as_str()).unwrap_or_default()
    }

    /// Whether there are no results yet, as when a step is shown on its sequence's card.
    pub(super) fn lack_results(&self) -> bool {
        let mut values = self.named.iter();
        values.any(|(name, value)| *name == RESULTS && value.is_none())
    }

    pub(super) fn context(&self) -> Value {
        Value::from_pairs(self.named.iter().cloned())
    }
}

/// Whether this code spells a field's name.
pub(super) fn names_field(code: &str, field: &str) -> bool {
    code.match_indices(field).any(|(at, _)| {
        let is_field = field == "body" || code[..at].ends_with(['.', '\'', '"']);
        let after = &code[at + field.len()..];
        is_field && !after.starts_with(|c: char| c.is_alphanumeric() || c == '_')
    })
}
