//! The rows of the indexes beside the traces.

use serde_json::{Map, Value};
use uuid::Uuid;

use super::Epoch;
use crate::trace::digest::KeyHash;
use crate::trace::{
    EffectId, EffectState, RequestId, RequestKind, RequestState, State, Tag, ThreadId, Timestamp,
    digest, named_variants,
};

/// A thread as a list shows it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ThreadRow {
    /// Its id.
    pub id: ThreadId,
    /// Its tenant.
    pub tenant: String,
    /// Its owner.
    pub owner: String,
    /// The agent that has it now.
    pub agent: String,
    /// The name that its owner chose, if any.
    pub name: Option<String>,
    /// Its state.
    pub state: State,
    /// The number of its events.
    pub events: u64,
    /// When it was opened.
    pub created_at: Timestamp,
    /// The time of its last event.
    pub updated_at: Timestamp,
    /// When a worker looks at it next: its wake time, or the end of its lease.
    pub due_at: Option<Timestamp>,
    /// The thread at the top of its tree, if it is a child.
    pub root: Option<ThreadId>,
    /// How many of its actions are [unsent](Overview::unsent).
    pub unsent: u32,
    pub(crate) nonce: u64,
    pub(crate) epoch: Option<Epoch>,
    /// How often in a row its lease ran out and was taken.
    pub(crate) takeovers: u32,
}

/// An event as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EventRow {
    pub(crate) seq: u64,
    pub(crate) time: Timestamp,
    /// The id of the append that began with this event.
    pub(crate) append: Option<u64>,
    /// Bytes, so that a damaged row fails where it is decoded and not in the store.
    pub(crate) body: Vec<u8>,
}

/// A thread's row and events from one snapshot of the database.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub(crate) row: ThreadRow,
    pub(crate) events: Vec<EventRow>,
    /// The database's clock.
    pub(crate) now: Timestamp,
}

impl Snapshot {
    /// The end of the lease, if anybody has one.
    pub(crate) fn leased_until(&self) -> Option<Timestamp> {
        self.row.epoch.and(self.row.due_at)
    }
}

/// A request in the index. Its content is in the trace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestRow {
    pub(crate) id: RequestId,
    pub(crate) tenant: String,
    pub(crate) owner: String,
    pub(crate) agent: String,
    pub(crate) kind: RequestKind,
    pub(crate) role: Option<String>,
    pub(crate) state: RequestState,
    /// The business key of the action that it asks about.
    pub(crate) key_hash: Option<KeyHash>,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Timestamp,
}

/// An effect as a list shows it. Once its thread is deleted, this is its receipt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EffectRow {
    /// Its id.
    pub id: EffectId,
    /// Its tenant.
    pub tenant: String,
    /// Its kind.
    pub kind: String,
    /// Its business key. A receipt has only the hash.
    pub key: Option<String>,
    /// The hash of its arguments.
    pub args_hash: String,
    /// Its state.
    pub state: EffectState,
    /// Whether a report has contradicted its result, and nobody has acknowledged that.
    pub alarm: bool,
    /// Its thread's owner. A receipt from format 1 has none.
    pub owner: Option<String>,
    /// The people who approved it.
    pub approvers: Vec<String>,
    /// The [values](crate::Tool::audit) that its author named for the receipt.
    pub audit: Map<String, Value>,
    /// The time of its first attempt.
    pub created_at: Timestamp,
    /// When this row last changed.
    pub updated_at: Timestamp,
    pub(crate) key_hash: KeyHash,
    pub(crate) claim: u32,
    pub(crate) generation: u32,
    pub(crate) idempotency_key: Uuid,
}

impl EffectRow {
    /// The key that the service got.
    pub fn idempotency_key(&self) -> String {
        self.idempotency_key.to_string()
    }

    /// The hash of tenant, kind and key, in hex.
    pub fn key_hash(&self) -> String {
        digest::hex(&self.key_hash.0)
    }
}

/// What a subscriber can be told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A request was opened.
    RequestOpened,
    /// An effect fell into doubt.
    EffectInDoubt,
    /// An effect was settled.
    EffectSettled,
    /// A report contradicted a result.
    Alarm,
    /// A turn ran to its end.
    TurnFinished,
    /// An action's outcome is known.
    ActionOver,
    /// An effect took a budget's count to 80% of its limit.
    BudgetNearlySpent,
    /// An effect took a budget's count to its limit.
    BudgetSpent,
    /// An action was refused, since it would have passed a budget's limit.
    BudgetRefused,
    /// A person answered a request.
    RequestAnswered,
    /// A request is open no longer: it was decided, expired or closed.
    RequestClosed,
    /// A thread failed, and waits for a person.
    ThreadFailed,
    /// Many effects of one kind are in doubt at once. A server's webhook makes this from their own notices.
    Outage,
    /// Something has happened that a card of the thread may have to show.
    #[doc(hidden)]
    Progress,
}

named_variants!(NoticeKind {
    RequestOpened: "request_opened",
    EffectInDoubt: "effect_in_doubt",
    EffectSettled: "effect_settled",
    Alarm: "alarm",
    TurnFinished: "turn_finished",
    ActionOver: "action_over",
    BudgetNearlySpent: "budget_nearly_spent",
    BudgetSpent: "budget_spent",
    BudgetRefused: "budget_refused",
    RequestAnswered: "request_answered",
    RequestClosed: "request_closed",
    ThreadFailed: "thread_failed",
    Outage: "outage",
    Progress: "progress"
});

/// A notice in a subscriber's outbox. Subscriber, thread, `seq` and kind identify it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NoticeRow {
    pub(crate) thread: ThreadId,
    pub(crate) seq: u64,
    pub(crate) kind: NoticeKind,
    /// How often it has been taken, this time included.
    pub(crate) tries: u32,
    pub(crate) effect: Option<Tag>,
    pub(crate) erased: Option<ErasedThread>,
}

/// What a notice keeps of a thread that was erased before the notice was delivered.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ErasedThread {
    /// The time of the notice's event.
    pub time: Timestamp,
    /// The thread's tenant.
    pub tenant: String,
    /// Its owner.
    pub owner: String,
    /// Its agent.
    pub agent: String,
}

/// The effects of one tenant and kind that are in doubt.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Doubts {
    /// Their tenant.
    pub tenant: String,
    /// Their kind.
    pub kind: String,
    /// How many there are.
    pub count: u64,
    /// The first attempt of the oldest.
    pub since: Timestamp,
}

/// A switch that stops all sending.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hold {
    /// The tenant that it covers. `None` covers all.
    pub tenant: Option<String>,
    /// Who set it.
    pub actor: String,
    /// When it was set.
    pub since: Timestamp,
}

/// What needs attention.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Overview {
    /// The database's clock.
    pub now: Timestamp,
    /// The number of open requests.
    pub open_requests: u64,
    /// When the oldest open request was asked.
    pub oldest_request: Option<Timestamp>,
    /// The number of effects in doubt.
    pub effects_in_doubt: u64,
    /// The first attempt of the oldest effect in doubt.
    pub oldest_in_doubt: Option<Timestamp>,
    /// The number of effects with an alarm that nobody has acknowledged.
    pub alarms: u64,
    /// The number of failed threads. A tree of threads counts once.
    pub failed_threads: u64,
    /// The number of actions that need nobody's answer any more, and that no service has taken: a hold stops
    /// them, their service turns them away, or they wait in line.
    pub unsent: u64,
    /// Since when the oldest of those has waited.
    pub oldest_unsent: Option<Timestamp>,
}

/// What happened in one period.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// The period's start.
    pub start: Timestamp,
    /// Threads opened in it.
    pub threads: u64,
    /// Effects first attempted in it.
    pub effects: u64,
    /// Requests asked in it and decided since.
    pub decisions: u64,
    /// The sum of those requests' waits.
    pub total_wait_ms: u64,
}
