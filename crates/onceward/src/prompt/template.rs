//! One template of a prompt file, and where its tags stand in that file.

use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use serde_saphyr::Spanned;

use super::{NO_BREAK_HINT, PromptError};

const NAME: &str = "template";
/// Instructions per rendering, which ends a runaway loop.
const FUEL: u64 = 1_000_000;

pub(super) struct Template {
    environment: Environment<'static>,
    file: String,
    source: String,
    first_line: usize,
    /// The file's line of each `{` in the source. YAML folds lines and keeps braces.
    brace_lines: Vec<usize>,
}

impl Template {
    pub(super) fn new(
        file: &str,
        yaml: &str,
        source: Spanned<String>,
        variables: &[&str],
    ) -> Result<Self, PromptError> {
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        // Debug output would copy variables' values into errors.
        environment.set_debug(false);
        let added = environment.add_template_owned(NAME, source.value.clone());
        let first_line = source.defined.line().max(1) as usize;
        let lines = (1..).zip(yaml.lines()).skip(first_line - 1);
        let brace_lines = lines.flat_map(|(number, line)| line.matches('{').map(move |_| number));
        let brace_lines = brace_lines
            .take(source.value.matches('{').count())
            .collect();
        let mut template = Self {
            environment,
            file: file.into(),
            source: source.value,
            first_line,
            brace_lines,
        };
        added.map_err(|error| template.describe(&error))?;
        template.check_variables(variables)?;
        template.check_filters()?;
        template
            .environment
            .set_undefined_behavior(UndefinedBehavior::Strict);
        Ok(template)
    }

    pub(super) fn render(
        &self,
        variables: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<String, PromptError> {
        self.run(Value::from_pairs(variables))
            .map_err(|error| self.describe(&error))
    }

    fn run(&self, context: Value) -> Result<String, minijinja::Error> {
        self.environment.get_template(NAME)?.render(context)
    }

    fn check_variables(&self, declared: &[&str]) -> Result<(), PromptError> {
        let template = self
            .environment
            .get_template(NAME)
            .map_err(|error| self.describe(&error))?;
        let known = |name: &str| {
            declared.contains(&name) || self.environment.globals().any(|(global, _)| global == name)
        };
        let unknown = template
            .undeclared_variables(false)
            .into_iter()
            .filter(|name| !known(name));
        let Some((offset, name)) = unknown.map(|name| (self.first_use(&name), name)).min() else {
            return Ok(());
        };
        let given = if declared.is_empty() {
            "none".into()
        } else {
            declared.join(", ")
        };
        Err(self.error(
            offset,
            format!(
                "the template reads `{name}`, which the code does not give (it gives: {given})"
            ),
        ))
    }

    /// Filters are only looked up as they run, so this finds a misspelt one on the path that empty values take.
    fn check_filters(&mut self) -> Result<(), PromptError> {
        self.environment
            .set_undefined_behavior(UndefinedBehavior::Chainable);
        match self.run(Value::from_pairs::<_, String, Value>([])) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::UnknownFilter | ErrorKind::UnknownTest
                ) =>
            {
                Err(self.describe(&error))
            }
            _ => Ok(()),
        }
    }

    /// The first place where `name` is a word inside a tag.
    fn first_use(&self, name: &str) -> usize {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let (mut in_tag, mut previous) = (false, ' ');
        for (offset, next) in self.source.char_indices() {
            match (previous, next) {
                ('{', '{' | '%') => in_tag = true,
                ('}' | '%', '}') => in_tag = false,
                _ if !in_tag || in_word(previous) || previous == '.' => {}
                _ if self.source[offset..]
                    .strip_prefix(name)
                    .is_some_and(|rest| !rest.starts_with(in_word)) =>
                {
                    return offset;
                }
                _ => {}
            }
            previous = next;
        }
        0
    }

    fn describe(&self, error: &minijinja::Error) -> PromptError {
        let range = error.range().unwrap_or_default();
        let why = match (error.detail(), self.source.get(range.clone())) {
            _ if error.kind() == ErrorKind::SyntaxError
                && self
                    .source
                    .get(range.start..)
                    .is_some_and(|rest| rest.starts_with('\u{a0}')) =>
            {
                format!("syntax error{NO_BREAK_HINT}")
            }
            (Some(detail), _) => format!("{}: {detail}", error.kind()),
            (None, Some(code)) if !code.is_empty() => format!("{} at `{code:.80}`", error.kind()),
            _ => error.kind().to_string(),
        };
        self.error(range.start, why)
    }

    fn error(&self, offset: usize, why: String) -> PromptError {
        let before = self.source.get(..offset).unwrap_or_default();
        let brace_line = before
            .matches('{')
            .count()
            .checked_sub(1)
            .and_then(|last| self.brace_lines.get(last));
        let lines_since = before
            .rsplit('{')
            .next()
            .unwrap_or_default()
            .matches('\n')
            .count();
        PromptError::new(
            &self.file,
            Some(brace_line.unwrap_or(&self.first_line) + lines_since),
            why,
        )
    }
}
