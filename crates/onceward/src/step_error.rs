//! How an author's code fails.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// A step, a repeatable tool or an `intend` failed. `?` makes one of any error, or of a text.
///
/// From a repeatable tool, the model reads it. From a step or an `intend` it fails the thread, and a
/// worker tries again with backoff. So that `?` can take any error, it does not implement [`Error`] itself.
#[derive(Clone, Debug)]
pub struct StepError {
    pub(crate) message: String,
    pub(crate) kind: StepErrorKind,
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StepErrorKind {
    Transient,
    Permanent,
    Refusal,
}

impl StepError {
    /// A fault that another try will not mend. The thread waits for `resume`.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self {
            message: clip(message),
            kind: StepErrorKind::Permanent,
            retry_after: None,
        }
    }

    /// From an `intend`: this action must not happen. Nothing is sent, the turn goes on, and a
    /// model that called the tool reads the reason.
    pub fn refuse(reason: impl fmt::Display) -> Self {
        Self {
            message: clip(reason),
            kind: StepErrorKind::Refusal,
            retry_after: None,
        }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for StepError {
    fn from(error: E) -> Self {
        Self {
            message: with_causes(&*error.into()),
            kind: StepErrorKind::Transient,
            retry_after: None,
        }
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A message, cut to what a trace should keep.
pub(crate) fn clip(message: impl fmt::Display) -> String {
    format!("{:.4000}", message.to_string())
}

/// An error and what caused it. A cause that the text has already is left out.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    let chain = std::iter::successors(error.source(), |cause| (*cause).source());
    for cause in chain.take(8).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    clip(causes(error))
}
