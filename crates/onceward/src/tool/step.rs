//! One step of a sequence, and where its arguments come from.

use serde_json::{Map, Value, json};

use super::Tool;
use crate::json::Schema;
use crate::path::Path;
use crate::step_error::StepError;
use crate::trace::Action;
use crate::turn::Turn;

#[derive(Clone)]
pub(crate) struct SequenceStep {
    pub(crate) tool: Tool,
    pub(super) source: Source,
}

#[derive(Clone)]
pub(super) enum Source {
    /// The sequence's arguments that the tool declares, and these.
    Paths(Vec<Argument>),
    All {
        later: Vec<String>,
    },
}

#[derive(Clone)]
pub(super) struct Argument {
    name: String,
    written: String,
    /// Its `result` is the results of all earlier steps.
    path: Result<Path, String>,
}

impl Source {
    pub(super) fn of_paths<'a>(arguments: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let argument = |(name, written): (&str, &str)| Argument {
            name: name.to_owned(),
            written: written.to_owned(),
            path: match written.strip_prefix("results.") {
                Some(rest) => Path::parse(&format!("result.{rest}")),
                None if written.starts_with("result") => Err(format!(
                    "{written:.100?} names no step. Write it like `results.book_flight.id`"
                )),
                None => Path::parse(written),
            },
        };
        Self::Paths(arguments.into_iter().map(argument).collect())
    }
}

impl Argument {
    fn in_results(&self) -> Option<&str> {
        self.path.as_ref().ok()?.in_result()
    }
}

impl SequenceStep {
    pub(crate) fn name(&self) -> &str {
        &self.tool.spec.name
    }

    /// What it takes from the results of earlier steps, in words.
    pub(crate) fn later(&self) -> Vec<String> {
        match &self.source {
            Source::All { later } => later.clone(),
            Source::Paths(arguments) => arguments
                .iter()
                .filter(|argument| argument.in_results().is_some())
                .map(|argument| format!("{} = {}", argument.name, argument.written))
                .collect(),
        }
    }

    /// Whether its `intend` can run before there are any results.
    pub(crate) fn can_intend_early(&self) -> bool {
        matches!(self.source, Source::All { .. }) || self.later().is_empty()
    }

    /// Without `results`, those that it takes from there are left out.
    pub(crate) fn arguments(
        &self,
        sequence: &Action,
        turn: &Turn,
        results: Option<&Value>,
    ) -> Result<Value, StepError> {
        let arguments = match &self.source {
            Source::Paths(arguments) => arguments,
            Source::All { later } => {
                let results = results.filter(|_| !later.is_empty());
                let Action { args, facts, .. } = sequence;
                return Ok(json!({"args": args, "facts": facts, "results": results}));
            }
        };
        let mut args = sequence.args.as_object().cloned().unwrap_or_default();
        let declared = properties(&self.tool.spec.parameters);
        args.retain(|name, _| declared.is_some_and(|declared| declared.contains_key(name)));
        for argument in arguments {
            args.remove(&argument.name);
            let value = match (argument.in_results(), results, &argument.path) {
                (Some(_), None, _) | (.., Err(_)) => continue,
                (Some(pointer), Some(results), _) => results.pointer(pointer).cloned(),
                (None, _, Ok(path)) => Some(path.read(sequence, turn)),
            };
            // Left out, it might take a default that nobody meant.
            let Some(value) = value.filter(|value| !value.is_null()) else {
                let fault = format!("`{}` has no value", argument.written);
                return Err(StepError::refuse(fault));
            };
            args.insert(argument.name.clone(), value);
        }
        args.sort_keys();
        Ok(args.into())
    }

    pub(super) fn check(&self, earlier: &[Self], sequence: Option<&Schema>) -> Result<(), String> {
        let job = &self.tool.job;
        if job.effect().is_none() || job.is_sequence {
            return Err("a step must be a single effect".to_owned());
        }
        let is_earlier = |name: &str| earlier.iter().any(|step| step.name() == name);
        if is_earlier(self.name()) {
            return Err("it is in the sequence twice: give one another name".to_owned());
        }
        let Source::Paths(arguments) = &self.source else {
            return Ok(());
        };
        let parameters = &self.tool.spec.parameters;
        for argument in arguments {
            let Argument { name, written, .. } = argument;
            argument.path.as_ref().map_err(Clone::clone)?;
            if properties(parameters).is_some_and(|declared| !declared.contains_key(name)) {
                return Err(format!("it has no parameter `{name}`"));
            }
            let step = argument
                .in_results()
                .and_then(|path| path.split('/').nth(1));
            if let Some(step) = step.filter(|step| !is_earlier(step)) {
                return Err(format!(
                    "`{written}` is read too early, since no step before it is named `{step}`"
                ));
            }
        }
        let required = parameters.as_value()["required"].as_array();
        for name in required.into_iter().flatten().filter_map(Value::as_str) {
            let offered = sequence.and_then(properties);
            let is_given = offered.is_none_or(|offered| offered.contains_key(name))
                || arguments.iter().any(|argument| argument.name == name);
            if !is_given {
                return Err(format!(
                    "it needs `{name}`, which is no parameter of the sequence: add it there, or give the step a path for it"
                ));
            }
        }
        Ok(())
    }
}

fn properties(schema: &Schema) -> Option<&Map<String, Value>> {
    schema.as_value()["properties"].as_object()
}
