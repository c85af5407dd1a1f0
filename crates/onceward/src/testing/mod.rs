//! Parts for testing agents.

mod bank;
mod cases;
mod crash;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(not(feature = "unstable-internals"))]
#[allow(
    dead_code,
    unreachable_pub,
    reason = "only the simulator uses all of it"
)]
mod internals;
mod scripted;

pub use bank::{FakeBank, Fault, Payment};
pub use cases::{
    Case, CaseError, CaseReport, CaseTest, Difference, DifferenceKind, Estimate, Replay, Replayed,
    Replays,
};
pub use crash::{CrashReport, CrashTest, FakeService};
pub use scripted::ScriptedModel;
