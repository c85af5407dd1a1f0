//! Why a call on a catalog or a thread was refused.

use crate::json::Invalid;
use crate::request::AnswerError;
use crate::store::StoreError;

/// A call was refused. Nothing was recorded, except perhaps with [`Store`](Self::Store),
/// [`Stopped`](Self::Stopped), or [`UnknownThread`](Self::UnknownThread) for a thread erased while it ran.
///
/// A thread that fails while it runs is no error here: its state is `Failed`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The catalog has no agent of this name.
    #[error("there is no agent named {0:.100?}")]
    UnknownAgent(String),
    /// The agent offers no model of this name.
    #[error("the agent has no model named {0:.100?}")]
    UnknownModel(String),
    /// There is no such thread in the caller's tenant.
    #[error("there is no such thread")]
    UnknownThread,
    /// The thread has no such effect.
    #[error("there is no such effect")]
    UnknownEffect,
    /// An input, a name or a report does not fit its schema or its limit.
    #[error("the input is not valid: {0}")]
    InvalidInput(Invalid),
    /// The turn's resources could not be made.
    #[error("the turn's resources cannot be made: {0}")]
    Resources(String),
    /// The turn's graph could not be made.
    #[error("the turn cannot be built: {0}")]
    Build(String),
    /// The last turn is neither finished nor cancelled.
    #[error("the thread is in the middle of a turn: wait for it, or cancel it")]
    Busy,
    /// The owner has a thread of this name.
    #[error("a thread of this name exists already")]
    NameTaken,
    /// The caller's idempotency key came with other content before.
    #[error("this idempotency key was used for something else")]
    KeyReused,
    /// An answer, or a report that an effect failed, was refused.
    #[error(transparent)]
    Answer(#[from] AnswerError),
    /// The thread has an open effect or alarm, so it cannot be deleted.
    #[error("the thread has an effect that is not settled, or an alarm that is not acknowledged")]
    EffectOpen,
    /// Only a done effect has a key to release.
    #[error("the effect is not done, so it has no key to release")]
    NotDone,
    /// The store failed. A write may have been recorded all the same.
    #[error("the store failed: {0}")]
    Store(StoreError),
    /// The run's task ended without a reply: its tokio runtime shut down, or it panicked.
    #[error("the run was stopped from outside")]
    Stopped,
    /// The catalog takes no actions for a tool of this name.
    #[error("there is no tool named {0:.100?}")]
    UnknownTool(String),
    /// There is no such action in the caller's tenant.
    #[error("there is no such action")]
    UnknownAction,
    /// Only an action that certainly did not happen can be tried again.
    #[error("the action cannot be retried: {0}")]
    CannotRetry(&'static str),
    /// Only a done effect that has an undo can be undone.
    #[error("the effect cannot be undone: {0}")]
    CannotUndo(&'static str),
    /// As many inputs wait for the thread as may.
    #[error("100 messages wait for this thread already: let its turn end, or cancel it")]
    QueueFull,
    /// A child thread takes no input, and is deleted with its root. This holds that root.
    #[error("this is a child thread: use the thread {0} at the top of its tree")]
    ChildThread(crate::ThreadId),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Error {
    pub(crate) fn invalid(message: String) -> Self {
        Self::InvalidInput(Invalid::new(message))
    }
}
