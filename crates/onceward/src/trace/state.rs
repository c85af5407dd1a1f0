//! The states that the fold gives to threads, requests and effects.

use serde::{Deserialize, Serialize};

/// Where a thread stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It was opened, and has had no turn.
    Idle,
    /// It has work to do, or is doing it.
    Running,
    /// It waits for an answer.
    Waiting,
    /// It waits for a time, a key, a service or the end of a hold.
    Sleeping,
    /// A node or an attempt failed. It can be resumed.
    Failed,
    /// Its last turn ran to the end.
    Finished,
    /// Its last turn was cancelled.
    Cancelled,
}

named_variants!(State {
    Idle: "idle",
    Running: "running",
    Waiting: "waiting",
    Sleeping: "sleeping",
    Failed: "failed",
    Finished: "finished",
    Cancelled: "cancelled"
});

impl State {
    /// Whether its last turn is finished or cancelled.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled)
    }
}

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RequestState {
    /// It can be answered.
    Open,
    /// An answer decided it.
    Decided,
    /// It ran out of time.
    Expired,
    /// It needs no answer any more: the turn was cancelled, its effect moved on, or it was withdrawn.
    Closed,
}

named_variants!(RequestState {
    Open: "open",
    Decided: "decided",
    Expired: "expired",
    Closed: "closed"
});

/// Where an effect stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum EffectState {
    /// An attempt is under way, or the next one waits for its backoff.
    Sending,
    /// The service accepted it and has not finished.
    Pending,
    /// An attempt's outcome is unknown.
    InDoubt,
    /// The service did it.
    Done,
    /// The service refused it.
    Refused,
    /// It did not happen.
    Failed,
    /// It was done, and an operator freed its key.
    Released,
}

named_variants!(EffectState {
    Sending: "sending",
    Pending: "pending",
    InDoubt: "in_doubt",
    Done: "done",
    Refused: "refused",
    Failed: "failed",
    Released: "released"
});

impl EffectState {
    /// Whether the effect has no result yet.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Sending | Self::Pending | Self::InDoubt)
    }
}
