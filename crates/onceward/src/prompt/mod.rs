//! Prompt files: YAML that holds MiniJinja templates, with variants for models.
//!
//! ```yaml
//! system: |
//!   You help {{ user }} with billing.
//! input: "Complaint: {{ message }}"
//! variants:
//!   "claude-*":
//!     system: You help {{ user }} with billing. Be brief.
//! ```

pub(crate) mod file;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Serde, ValueKind};
use serde::Serialize;

use template::Template;

/// The variables that an input template gets besides the declared ones.
const INPUT_VARIABLES: [&str; 2] = ["input", "message"];

/// Text pasted from a web page often has one, and it looks like a space.
const NO_BREAK_HINT: &str = "; replace the no-break space (U+00A0) with a plain one";

/// A prompt file, checked and compiled. Cloning is cheap.
///
/// [`Messages::prompt`](crate::model::Messages::prompt) puts it to use.
#[derive(Clone)]
pub struct Prompt(Arc<Compiled>);

struct Compiled {
    name: String,
    variables: Vec<String>,
    system: Template,
    input: Option<Arc<Template>>,
    variants: Vec<Variant>,
}

struct Variant {
    /// A model's name, or the start of one and `*`.
    pattern: String,
    system: Option<Template>,
    input: Option<Arc<Template>>,
}

impl Prompt {
    /// Reads a file of up to 1 MiB. `variables` are those that the code will give: a template that
    /// reads another is refused here.
    pub fn load(path: impl AsRef<Path>, variables: &[&str]) -> Result<Self, PromptError> {
        let name = path.as_ref().display().to_string();
        let text = file::read(path.as_ref()).map_err(|why| PromptError::new(&name, None, why))?;
        Self::parse(&name, &text, variables)
    }

    /// Like [`load`](Self::load), for text from `include_str!`. Errors call the file `name`.
    pub fn parse(name: &str, yaml: &str, variables: &[&str]) -> Result<Self, PromptError> {
        if let Some(taken) = variables
            .iter()
            .find(|variable| INPUT_VARIABLES.contains(variable))
        {
            return Err(PromptError::new(
                name,
                None,
                format!("the variable `{taken}` is reserved: declare another name"),
            ));
        }
        file::compile(name, yaml, variables).map(|compiled| Self(Arc::new(compiled)))
    }

    /// The system prompt for the model of this name. `variables` is a struct or map with each declared variable.
    pub fn system(&self, model: &str, variables: impl Serialize) -> Result<String, PromptError> {
        self.render(&[model], variables).map(|(system, _)| system)
    }

    /// The system prompt and the input template for a model that goes by these names.
    pub(crate) fn render(
        &self,
        names: &[&str],
        variables: impl Serialize,
    ) -> Result<(String, Option<InputTemplate>), PromptError> {
        let variables = self.bind(variables)?;
        let fits = self
            .0
            .variants
            .iter()
            .filter_map(|variant| Some((variant.fit(names)?, variant)));
        let variant = fits.max_by_key(|(fit, _)| *fit).map(|(_, variant)| variant);
        let system = variant
            .and_then(|variant| variant.system.as_ref())
            .unwrap_or(&self.0.system);
        let input = variant
            .and_then(|variant| variant.input.clone())
            .or_else(|| self.0.input.clone());
        Ok((
            system.render(variables.clone())?,
            input.map(|template| InputTemplate {
                template,
                variables,
            }),
        ))
    }

    fn bind(&self, variables: impl Serialize) -> Result<Vec<(String, Value)>, PromptError> {
        let given = Value::from(Serde(variables));
        let bind = |name: &String| match given.get_attr(name) {
            Ok(value) if !matches!(value.kind(), ValueKind::Undefined | ValueKind::Invalid) => {
                Ok((name.clone(), value))
            }
            _ => Err(PromptError::new(
                &self.0.name,
                None,
                format!("the code declared `{name}` and gave no value for it"),
            )),
        };
        self.0.variables.iter().map(bind).collect()
    }
}

impl Variant {
    /// Higher is closer: a whole name beats any pattern, an earlier name a later one, and a long pattern a short one.
    fn fit(&self, names: &[&str]) -> Option<(bool, usize)> {
        match self.pattern.strip_suffix('*') {
            Some(start) => names
                .iter()
                .any(|name| name.starts_with(start))
                .then_some((false, start.len())),
            None => names
                .iter()
                .rev()
                .position(|name| *name == self.pattern)
                .map(|rank| (true, rank)),
        }
    }
}

impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prompt").field(&self.0.name).finish()
    }
}

/// An input template with the turn's variables.
pub(crate) struct InputTemplate {
    template: Arc<Template>,
    variables: Vec<(String, Value)>,
}

impl InputTemplate {
    pub(crate) fn render(
        &self,
        input: &serde_json::Value,
        message: &str,
    ) -> Result<String, PromptError> {
        let own = INPUT_VARIABLES
            .map(String::from)
            .into_iter()
            .zip([Value::from(Serde(input)), message.into()]);
        self.template
            .render(self.variables.iter().cloned().chain(own))
    }
}

/// A prompt file cannot be read or rendered. It displays as `billing.yaml:3: the cause`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct PromptError(String);

impl PromptError {
    fn new(file: &str, line: Option<usize>, why: impl fmt::Display) -> Self {
        Self(line.map_or_else(
            || format!("{file}: {why}"),
            |line| format!("{file}:{line}: {why}"),
        ))
    }
}
