//! Processes that can be killed and frozen, on a database that fails on cue. The crash test and the
//! simulator are built on them. This is outside the compatibility promise.

mod audit;
mod connection;
mod database;
mod process;
#[cfg(feature = "unstable-internals")]
mod stored;

use std::time::Duration;

pub use database::{Database, Recorded};
pub use process::Process;
#[cfg(feature = "unstable-internals")]
pub use stored::read_stored;

/// An event as a store keeps it.
pub fn stored_json(event: &crate::trace::Event) -> String {
    event.encode()
}

/// Decides what goes wrong in one process, and hears what it does.
pub trait Faults: Send + Sync + 'static {
    /// What becomes of this call to the database.
    fn fate(&self, call: Call) -> Fate;

    /// Whether the process dies now, as one of its tasks is about to begin.
    fn kills_at_task(&self) -> bool {
        false
    }

    /// The database has committed this process's events, from `seq` to the thread's end.
    fn committed(&self, thread: &Recorded, seq: u64);

    /// The runtime broke a rule of its own, or panicked.
    fn breach(&self, what: String);
}

/// A call to the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// An append.
    Append {
        /// The number of its events.
        events: usize,
        /// Whether one of them is an intent.
        has_intent: bool,
    },
    /// Taking or renewing leases.
    Lease,
    /// Any other write.
    Write,
    /// A read, or a poll.
    Read,
}

/// What becomes of a call to the database.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fate {
    /// How long the call travels.
    pub there: Duration,
    /// How long its reply travels.
    pub back: Duration,
    /// What goes wrong.
    pub mishap: Option<Mishap>,
}

/// What goes wrong with a call to the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It fails, and changes nothing.
    Fail,
    /// It is carried out, and the caller gets an error.
    LoseReply,
    /// The caller gets an error, and it is carried out this much later, even if the caller is dead.
    Straggle(Duration),
    /// The process dies before it is carried out.
    KillBefore,
    /// The process dies after it is carried out, and before the reply.
    KillAfter,
    /// The process freezes for this long, after it is carried out and before the reply.
    Freeze(Duration),
}
