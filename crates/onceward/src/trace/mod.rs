//! A thread's events and the fold over them. Nothing here does I/O or reads a clock.

/// Gives an enum `as_str`, `Display` and `FromStr`, from one list of names.
macro_rules! named_variants {
    ($name:ident { $($variant:ident: $text:literal),* }) => {
        impl $name {
            /// Its name in snake case, as stores and the HTTP API spell it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::trace::UnknownName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err($crate::trace::UnknownName(&[$($text),*])),
                }
            }
        }
    };
}
pub(crate) use named_variants;

mod audit;
mod charge;
pub(crate) mod digest;
mod effect_events;
mod effect_record;
mod event;
mod fold;
mod id;
mod log;
mod privacy;
mod request_events;
mod request_record;
pub(crate) mod staff_note;
mod state;
mod stored;
mod subcall_events;
mod subcalls;
mod time;
mod tree;
mod tree_events;
mod turn_events;
mod wait;

pub(crate) use audit::{Audit, REFERENCE, audit_text};
pub(crate) use charge::CountId;
pub use charge::{BudgetLevel, BudgetUse, Charge, Over};
pub use effect_events::{
    Acknowledged, Action, Alarm, AttemptEnd, AttemptNote, Basis, EffectIntent, EffectLookUp,
    EffectResult, Finding, Guarantee, KeptNews, KnownBy, Outcome, Released, Report,
};
pub(crate) use effect_events::{Caution, Claim};
pub use effect_record::{AttemptRecord, EffectRecord};
pub(crate) use event::Site;
pub use event::{Body, Event, EventKind, Route};
pub(crate) use fold::{Changes, Fold, Phase};
pub use id::{CallId, EffectId, InvalidId, RequestId, Tag, ThreadId};
pub use log::Trace;
#[doc(hidden)]
pub use privacy::Privacy;
pub(crate) use request_events::About;
pub use request_events::{Expired, Rejection, Request, RequestKind, Withdrawn};
pub use request_record::{RequestRecord, Vote};
pub use state::{EffectState, RequestState, State};
pub use subcall_events::{PlannedStep, Subcall};
pub(crate) use subcalls::SubcallRecord;
pub use subcalls::{StepRecord, StepState};
pub use time::Timestamp;
pub(crate) use time::whole_ms;
pub(crate) use tree::ChildRecord;
pub(crate) use tree_events::Allowance;
pub use tree_events::{
    BackgroundOutcome, Child, ChildNews, ChildRequest, Delivered, Handoff, Parent, Queued,
};
#[cfg(feature = "providers")]
pub(crate) use turn_events::Native;
pub use turn_events::{
    Cancelled, Failure, FailureKind, Finished, Input, ModelOutput, Opened, Sleep, SleepReason,
    Source, Summary, ToolCall, ToolOutput, Usage,
};
pub(crate) use wait::Wait;

/// A text that names no variant of the enum that it was parsed as.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected one of: {}", .0.join(", "))]
pub struct UnknownName(pub(crate) &'static [&'static str]);

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
