//! What the code that `#[tool]` generates relies on, and the other crates of the project.
//! Outside the compatibility promise.

use std::any::Any;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
pub use {schemars, serde};

use crate::json::{Invalid, Schema, normalize_numbers};
use crate::model::ToolSpec;
pub use crate::step_error::causes;
use crate::{Context, Effect, EffectError, Intent, StepError, Tool};

/// A tool's name, description and schema. The schema is compiled at its first use.
pub struct Spec {
    name: &'static str,
    doc_lines: &'static [&'static str],
    schema: fn() -> Result<Schema, Invalid>,
    is_effect: bool,
    compiled: OnceLock<Arc<ToolSpec>>,
}

impl Spec {
    pub const fn of<Args: JsonSchema>(
        name: &'static str,
        doc_lines: &'static [&'static str],
        is_effect: bool,
    ) -> Self {
        Self {
            name,
            doc_lines,
            schema: Schema::of::<Args>,
            is_effect,
            compiled: OnceLock::new(),
        }
    }

    fn get(&self) -> &Arc<ToolSpec> {
        self.compiled.get_or_init(|| {
            let schema = (self.schema)().unwrap_or_else(|fault| {
                panic!(
                    "tool `{}`: mend the `#[schemars]` attributes of its arguments: {fault}",
                    self.name
                )
            });
            let lines: Vec<_> = self
                .doc_lines
                .iter()
                .map(|line| line.strip_prefix(' ').unwrap_or(line))
                .collect();
            let spec = ToolSpec::new(self.name, lines.join("\n").trim(), schema);
            Arc::new(ToolSpec {
                is_effect: self.is_effect,
                ..spec
            })
        })
    }

    pub fn shared(&self) -> Arc<ToolSpec> {
        self.get().clone()
    }

    pub fn repeatable<F, T>(&self, function: impl Fn(Context) -> F + Send + Sync + 'static) -> Tool
    where
        F: Future<Output = Result<T, StepError>> + Send + 'static,
        T: Serialize + Any,
    {
        Tool::repeatable(
            self.name,
            &self.get().description,
            self.get().parameters.clone(),
            function,
        )
    }

    pub fn effect(&self, effect: impl Effect) -> Tool {
        Tool::effect(
            self.name,
            &self.get().description,
            self.get().parameters.clone(),
            effect,
        )
    }
}

/// What a repeatable tool returned. An inherent method wins over a trait's, which tells a `Result` from
/// any other value, whatever its type is called.
pub struct Returned<T>(pub T);

impl<T, E> Returned<Result<T, E>> {
    pub fn into_result(self) -> Result<T, StepError>
    where
        E: Into<StepError>,
    {
        self.0.map_err(Into::into)
    }
}

pub trait Plain<T> {
    fn into_result(self) -> Result<T, StepError>;
}

impl<T> Plain<T> for Returned<T> {
    fn into_result(self) -> Result<T, StepError> {
        Ok(self.0)
    }
}

#[diagnostic::on_unimplemented(
    message = "an effect says how it ended: return `Result<T, EffectError>`"
)]
pub trait Fallible {
    type Output;

    fn into_ending(self) -> Result<Self::Output, EffectError>;
}

#[diagnostic::do_not_recommend]
impl<T, E: Into<EffectError>> Fallible for Result<T, E> {
    type Output = T;

    fn into_ending(self) -> Result<T, EffectError> {
        self.map_err(Into::into)
    }
}

pub fn map_args<A, B>(intent: Intent<A>, map: impl FnOnce(A) -> B) -> Intent<B> {
    let Intent {
        args,
        keying,
        former_keys,
        facts,
        payload,
    } = intent;
    Intent {
        args: map(args),
        keying,
        former_keys,
        facts,
        payload,
    }
}

pub fn with_key<A>(intent: Intent<A>, key: impl FnOnce(&A) -> String) -> Intent<A> {
    let key = key(&intent.args);
    intent.key(key)
}

/// An argument as a key holds it. Equal numbers read the same, even those that `intend` computed.
pub fn key_part<T: Display + Any>(part: &T) -> String {
    let any: &dyn Any = part;
    if any.downcast_ref() == Some(&0.0_f64) || any.downcast_ref() == Some(&0.0_f32) {
        // Negative zero would print its sign.
        return "0".to_owned();
    }
    if let Some(value) = any.downcast_ref::<Value>() {
        let mut value = value.clone();
        normalize_numbers(&mut value);
        return value.to_string();
    }
    part.to_string()
}
