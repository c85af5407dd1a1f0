//! The envelope of an event, and the kinds of event.
//!
//! The serde form of these types is the stored format. A new field needs a default; any other
//! change needs a new `store::FORMAT` and a migration.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Acknowledged, Alarm, CallId, Cancelled, Child, ChildNews, ChildRequest, Delivered,
    EffectIntent, EffectLookUp, EffectResult, Expired, Failure, Finished, Handoff, Input, KeptNews,
    ModelOutput, Opened, Queued, Released, Report, Request, Sleep, Subcall, Summary, Tag,
    Timestamp, ToolOutput, Withdrawn,
};

/// One entry of a thread's trace. It displays as `6 EffectIntent refund`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the trace: from 0, with no gaps.
    pub seq: u64,
    /// When the database recorded it.
    pub time: Timestamp,
    /// The user who caused it. `None` is the runtime.
    pub actor: Option<String>,
    /// The node that it comes from, or a subcall's tool.
    pub(crate) origin: Option<Arc<str>>,
    /// The turn that it belongs to, from 1. Late news of an effect carries that effect's turn.
    pub turn: u32,
    /// The step of that turn, from 0.
    pub step: u32,
    /// The tool call that it belongs to.
    pub call: Option<CallId>,
    /// The [`Subcall`] that it belongs to. It then has no `call`.
    pub subcall: Option<Tag>,
    /// The route taken, when the step ended with this event.
    pub route: Option<Route>,
    /// Hashes of the caller's idempotency key and of what they sent with it.
    pub(crate) once: Option<(String, String)>,
    /// What happened.
    pub body: Body,
}

impl Event {
    /// An event outside any step. The fold gives it its `seq`, and the store its time.
    pub(crate) fn new(turn: u32, body: Body) -> Self {
        let time = Timestamp::default();
        Self {
            seq: 0,
            time,
            actor: None,
            origin: None,
            turn,
            step: 0,
            call: None,
            subcall: None,
            route: None,
            once: None,
            body,
        }
    }

    /// The node that it comes from, or a subcall's tool.
    pub fn origin(&self) -> Option<&str> {
        self.origin.as_deref()
    }

    /// The body, if it is a `T`.
    pub fn get<T: EventKind>(&self) -> Option<&T> {
        T::of(&self.body)
    }

    pub(crate) fn site(&self) -> Site {
        Site {
            turn: self.turn,
            step: self.step,
            call: self.call,
            subcall: self.subcall,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.seq, self.body.name())?;
        self.origin()
            .map_or(Ok(()), |origin| write!(f, " {origin}"))
    }
}

/// One piece of work: a step, one call within a tool step, or a subcall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site {
    pub(crate) turn: u32,
    pub(crate) step: u32,
    pub(crate) call: Option<CallId>,
    pub(crate) subcall: Option<Tag>,
}

impl Site {
    /// Where the work is done that belongs to no turn: delivering letters, and opening a queued turn.
    pub(crate) const BETWEEN_TURNS: Self = Self {
        turn: 0,
        step: 0,
        call: None,
        subcall: None,
    };
}

/// Where a turn goes after a step. A router can return a node's name, an `Option` of one, or this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// On to this node.
    To(Arc<str>),
    /// The turn is over.
    End,
}

impl From<&str> for Route {
    fn from(node: &str) -> Self {
        Self::To(node.into())
    }
}

impl From<String> for Route {
    fn from(node: String) -> Self {
        Self::To(node.into())
    }
}

impl<T: Into<Route>> From<Option<T>> for Route {
    fn from(node: Option<T>) -> Self {
        node.map_or(Self::End, Into::into)
    }
}

/// A type that an event's body can have, for the typed queries of a [`Trace`](super::Trace).
pub trait EventKind: sealed::Sealed {
    #[doc(hidden)]
    fn of(body: &Body) -> Option<&Self>;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! kinds {
    ($($kind:ident: $doc:literal,)*) => {
        /// What an event says.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        #[allow(clippy::large_enum_variant, reason = "an event lives behind an `Arc` already")]
        pub enum Body {
            $(#[doc = $doc] $kind($kind),)*
        }

        impl Body {
            /// The kind's name, such as `EffectIntent`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => stringify!($kind),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $kind {}

            impl EventKind for $kind {
                fn of(body: &Body) -> Option<&Self> {
                    match body {
                        Body::$kind(inner) => Some(inner),
                        _ => None,
                    }
                }
            }
        )*
    };
}

kinds! {
    Opened: "The thread began.",
    Input: "A turn opened, or a request got an answer.",
    ModelOutput: "A model, or a plain step, wrote text or called tools.",
    ToolOutput: "A call ended, or a plain step recorded data.",
    Summary: "A summary stands for the start of the conversation.",
    Request: "The thread needs outside input.",
    Expired: "A request ran out of time.",
    EffectIntent: "One attempt is about to be sent.",
    EffectLookUp: "A look-up settled nothing.",
    Report: "The service accepted an attempt, or news of one came late.",
    EffectResult: "An effect is settled.",
    Alarm: "A report contradicts an effect's result.",
    Acknowledged: "An operator has dealt with an effect's alarms.",
    Released: "An operator or an undo freed the key of a done effect.",
    Sleep: "A step waits for a time, a key, a sibling call or the end of a hold.",
    Failure: "A node or an attempt failed. The thread can be resumed.",
    Finished: "The turn is over.",
    Cancelled: "The turn was cancelled.",
    Withdrawn: "A request was closed, since another for its key was rejected.",
    Subcall: "The runtime calls a step of a sequence, or an undo.",
    KeptNews: "News from a service came before it could be weighed.",
    Child: "A call starts a child thread.",
    ChildRequest: "A thread below this one has opened a request.",
    ChildNews: "A child says where it stands.",
    Delivered: "The thread's parent and children have been told of its events.",
    Handoff: "Another agent takes over.",
    Queued: "An input waits for the thread to be free.",
}
