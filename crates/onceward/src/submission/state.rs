//! The states of an action.

use crate::trace::named_variants;

/// Where an action stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ActionState {
    /// It is being checked or sent, or will be with nobody's help.
    Running,
    /// It waits for a person.
    Waiting,
    /// The service accepted it and has not finished.
    Pending,
    /// It may have happened. Recovery or an operator will find out.
    InDoubt,
    /// It happened.
    Done,
    /// An earlier effect with its key and arguments happened, so it was not sent.
    AlreadyDone,
    /// An earlier effect with its key and other arguments happened, so it was not sent.
    Conflict,
    /// An approver rejected it.
    Rejected,
    /// Nobody approved it in time.
    Expired,
    /// The service, or the tool's own check, refused it.
    Refused,
    /// It did not happen, for another reason.
    Failed,
    /// It was cancelled before it happened.
    Cancelled,
}

named_variants!(ActionState {
    Running: "running",
    Waiting: "waiting",
    Pending: "pending",
    InDoubt: "in_doubt",
    Done: "done",
    AlreadyDone: "already_done",
    Conflict: "conflict",
    Rejected: "rejected",
    Expired: "expired",
    Refused: "refused",
    Failed: "failed",
    Cancelled: "cancelled"
});

impl ActionState {
    /// Whether the outcome is known.
    pub fn is_over(self) -> bool {
        !matches!(
            self,
            Self::Running | Self::Waiting | Self::Pending | Self::InDoubt
        )
    }

    /// Whether it is over, and neither it nor an earlier effect did what it asks.
    pub(crate) fn is_not_done(self) -> bool {
        self.is_over() && !matches!(self, Self::Done | Self::AlreadyDone)
    }
}
