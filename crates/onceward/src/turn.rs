//! What an agent's code knows of its turn, and how that code fails.

use std::any::{Any, type_name};
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::Model;
use crate::trace::ThreadId;

/// One turn of one thread: whose it is, its resources and its model.
#[derive(Clone)]
pub struct Turn {
    pub(crate) thread: ThreadId,
    pub(crate) number: u32,
    pub(crate) owner: String,
    pub(crate) tenant: String,
    pub(crate) model: Option<Model>,
    pub(crate) resources: Option<Arc<dyn Any + Send + Sync>>,
}

impl Turn {
    /// The thread's id.
    pub fn thread_id(&self) -> ThreadId {
        self.thread
    }

    /// The turn's number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The thread's owner, whoever approved or resumed it.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The thread's tenant.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// The model that the input chose, or else the first of [`Agent::models`](crate::Agent::models).
    pub fn model(&self) -> Result<&Model, StepError> {
        self.model
            .as_ref()
            .ok_or_else(|| StepError::permanent("the agent has no model: list one in `Agent::models`"))
    }

    /// What [`Catalog::resources`](crate::Catalog::resources) made for this owner and tenant.
    pub fn resources<R: Any>(&self) -> Result<&R, StepError> {
        self.resources.as_deref().and_then(|resources| resources.downcast_ref()).ok_or_else(|| {
            StepError::permanent(format!(
                "the catalog makes no `{}`: give it `Catalog::resources`",
                type_name::<R>()
            ))
        })
    }

    /// The first turn of the user `local`, for tests that call a tool directly.
    pub(crate) fn for_test() -> Self {
        let (owner, tenant) = ("local".to_owned(), "default".to_owned());
        Self {
            thread: ThreadId::named(&tenant, &owner, "test"),
            number: 1,
            owner,
            tenant,
            model: None,
            resources: None,
        }
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("thread", &self.thread)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}

/// A step, a repeatable tool or an `intend` failed. `?` makes one of any error, or of a text.
///
/// From a repeatable tool, the model reads it. From a step or an `intend` it fails the thread, and a
/// worker tries again with backoff.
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
        Self { message: clip(message), kind: StepErrorKind::Permanent, retry_after: None }
    }

    /// From an `intend`: this action must not happen. Nothing is sent, the turn goes on, and a
    /// model that called the tool reads the reason.
    pub fn refuse(reason: impl fmt::Display) -> Self {
        Self { message: clip(reason), kind: StepErrorKind::Refusal, retry_after: None }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for StepError {
    fn from(error: E) -> Self {
        Self { message: with_causes(&*error.into()), kind: StepErrorKind::Transient, retry_after: None }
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

pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).take(8).map(ToString::to_string);
    clip(causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    }))
}
