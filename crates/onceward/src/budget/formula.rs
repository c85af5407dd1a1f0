//! How a budget gets a value from an action, and which values it takes.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::MAX_AMOUNT;
use crate::path::Path;
use crate::request::check_name;
use crate::step_error::StepError;
use crate::trace::Action;
use crate::turn::Turn;

type Function = dyn Fn(&Action, &Turn) -> Result<Value, StepError> + Send + Sync;

/// A budget's limit, amount or `per`. It converts from a number, and from a path that starts with `args`,
/// `facts`, `metadata`, `key` or `owner`, such as `args.cents`.
///
/// ```
/// use onceward::Budget;
/// use onceward::budget::Formula;
///
/// let items = Formula::computed("the number of items", |action, _turn| {
///     Ok(action.args["items"].as_array().map(Vec::len).into())
/// });
/// let budget = Budget::new("items", 100).amount(items).per("owner");
/// ```
#[derive(Clone)]
pub struct Formula {
    words: String,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Number(u64),
    Path(Result<Path, String>),
    Function(Arc<Function>),
}

impl Formula {
    /// A function gives the value, and `words` say what it is. If the function fails, nothing is sent.
    pub fn computed(
        words: impl Into<String>,
        function: impl Fn(&Action, &Turn) -> Result<Value, StepError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            words: words.into(),
            source: Source::Function(Arc::new(function)),
        }
    }

    pub(super) fn is_one(&self) -> bool {
        matches!(self.source, Source::Number(1))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match &self.source {
            Source::Number(number) if *number > MAX_AMOUNT => {
                Err(format!("{number} is above {MAX_AMOUNT}"))
            }
            Source::Path(Err(fault)) => Err(fault.clone()),
            Source::Path(Ok(path)) if path.in_result().is_some() => {
                Err("an amount is reserved before there is a `result`".to_owned())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn value(&self, action: &Action, turn: &Turn) -> Result<Value, StepError> {
        match &self.source {
            Source::Number(number) => Ok((*number).into()),
            Source::Path(Ok(path)) => Ok(path.read(action, turn)),
            Source::Path(Err(fault)) => Err(StepError::permanent(fault)),
            Source::Function(function) => function(action, turn),
        }
    }
}

impl From<u64> for Formula {
    fn from(number: u64) -> Self {
        Self {
            words: number.to_string(),
            source: Source::Number(number),
        }
    }
}

impl From<&str> for Formula {
    fn from(path: &str) -> Self {
        Self {
            words: path.to_owned(),
            source: Source::Path(Path::parse(path)),
        }
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.words).finish()
    }
}

/// A model may read the error, so it never holds the value.
pub(super) fn whole_number(value: &Value) -> Result<u64, &'static str> {
    let Some(number) = value.as_f64() else {
        return Err(if value.is_null() {
            "is missing"
        } else {
            "is not a number"
        });
    };
    if number < 0.0 {
        Err("is negative")
    } else if number.fract() != 0.0 {
        Err("is not a whole number")
    } else if number > MAX_AMOUNT as f64 {
        Err("is too large")
    } else {
        Ok(number as u64)
    }
}

/// `1043`, `1043.0` and `"1043"` name one count.
pub(super) fn count_name(mut value: Value) -> Result<String, &'static str> {
    crate::json::normalize_numbers(&mut value);
    let name = match value {
        Value::Null => return Err("is missing"),
        Value::String(text) => text,
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Array(_) | Value::Object(_) => return Err("is neither a text nor a number"),
    };
    match check_name("it", &name) {
        Ok(()) => Ok(name),
        Err(_) => Err("is empty, is longer than 512 bytes or has control characters"),
    }
}
