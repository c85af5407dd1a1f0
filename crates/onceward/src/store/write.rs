//! One append to one thread, and what can come of it.

use std::sync::Arc;
use std::time::Duration;

use super::{BudgetWrite, Crossing, EffectRow, NewRejection, NoticeKind, RequestRow, StoreError};
use crate::trace::{State, Tag, ThreadId, Timestamp};

/// Names one lease on a thread. Each take draws a new one at random, so that a worker can tell
/// whether a take whose reply was lost went through.
pub(crate) type Epoch = u64;

/// Events for one thread and the index rows that they change: all of it is written, or none.
///
/// The store checks, in this order, and answers with the first [`Refusal`] that applies:
/// `Missing`, `LeaseLost`, `Stale`, `Late`, `Hold`, `KeyTaken`, `Rejected`, `OverBudget`.
#[derive(Clone, Debug)]
pub(crate) struct Append {
    pub(crate) thread: ThreadId,
    /// The thread's nonce. A thread with this id and another nonce counts as missing.
    pub(crate) nonce: u64,
    /// Stored with the first event, so that a writer can recognise its own commit.
    pub(crate) id: u64,
    /// The number of events that the thread must have.
    pub(crate) seq: u64,
    /// Creates the thread. If the id exists, whatever its nonce, the append is `Stale`. If this id
    /// and nonce were erased it is `Missing`, last of all, so that a late write brings nothing back.
    pub(crate) open: Option<Arc<Identity>>,
    /// The stored form of each event. With none, only the lease and `head` change.
    pub(crate) events: Vec<String>,
    pub(crate) lease: Lease,
    pub(crate) head: Head,
    pub(crate) unsent: Option<Unsent>,
    /// The agent that has taken the thread over.
    pub(crate) agent: Option<String>,
    /// The append is `Late` if the database's clock is past this.
    pub(crate) not_after: Option<Timestamp>,
    /// Upserts, by id. The store sets the times: `created_at` once, `updated_at` always.
    pub(crate) requests: Vec<RequestRow>,
    /// Upserts, likewise.
    pub(crate) effects: Vec<EffectWrite>,
    /// No two are for one count. Earlier appends of the same commit count.
    pub(crate) budgets: Vec<BudgetWrite>,
    /// No two are for one key.
    pub(crate) rejections: Vec<NewRejection>,
    /// New notices, due at once.
    pub(crate) notices: Vec<NewNotice>,
}

/// The thread's actions that need nobody's answer any more, and that no service has taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Unsent {
    pub(crate) count: u32,
    pub(crate) since: Timestamp,
}

/// What a thread is opened with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) tenant: String,
    pub(crate) owner: String,
    pub(crate) agent: String,
    pub(crate) name: Option<String>,
    pub(crate) root: Option<ThreadId>,
}

/// The fold's summary of a thread after an append.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) state: State,
    /// Becomes the thread's `due_at` if nobody has its lease after the append.
    pub(crate) wake_at: Option<Timestamp>,
    /// It waits for a hold to end, so lifting a hold makes it due.
    pub(crate) on_hold: bool,
    /// Whether it has an open effect or alarm, which keeps retention away.
    pub(crate) open_effects: bool,
}

/// What an append does to the thread's lease.
///
/// A leased thread's `due_at` is the end of its lease. A lease that has run out is still its
/// worker's until somebody else takes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lease {
    /// Outside input: the lease stays as it is. If somebody has it, the thread is nudged.
    Outside,
    /// Outside input that takes the lease if it is free, has run out or has this epoch, and is
    /// otherwise `Outside`. Taking one that has run out counts a takeover.
    Take(Epoch, Duration),
    /// The runner goes on. This clears the nudge and does not extend the lease.
    Keep(Epoch),
    /// The runner is done. This clears the nudge and the count of takeovers.
    End(Epoch),
}

/// A change to an effect's row.
#[derive(Clone, Debug)]
pub(crate) struct EffectWrite {
    pub(crate) row: EffectRow,
    pub(crate) guard: Guard,
    /// With `Guard::Claim`, the append is `Rejected` if the key has more rejections than this.
    pub(crate) rejections_seen: u32,
}

/// What must hold for an effect's row to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Guard {
    /// Nothing: the append sends nothing for this effect.
    None,
    /// A first attempt. No hold covers the tenant, no row has this key hash and claim number
    /// (a unique index sees to that), and no row with this key hash is open or done. Earlier
    /// appends of the same commit, and earlier rows of the same append, count.
    Claim,
    /// A further attempt. No hold covers the tenant, and no other row with this key hash is done.
    Resend,
}

/// A notice to add to the outbox.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewNotice {
    pub(crate) subscriber: Arc<str>,
    pub(crate) seq: u64,
    pub(crate) kind: NoticeKind,
    pub(crate) effect: Option<Tag>,
    pub(crate) crossing: Option<Crossing>,
}

/// An append is durable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Appended {
    /// The time of its events. It is read from the database's clock after `append` was called.
    pub(crate) time: Timestamp,
    /// Whether the writer has the lease now.
    pub(crate) has_lease: bool,
}

/// Why an append wrote nothing.
#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    Missing,
    /// `Keep` or `End` with an epoch that is not the thread's.
    LeaseLost,
    /// The thread has more or fewer events than `seq`.
    Stale,
    Late,
    Hold,
    KeyTaken,
    Rejected,
    OverBudget,
    /// The store failed, so the append may have been written after all.
    Error(StoreError),
}
