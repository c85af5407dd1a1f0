//! What the API and webhooks send. These types are a promise to clients, apart from the stored format,
//! and their doc comments are the text of the OpenAPI spec.

mod action;
mod agent;
mod budget;
mod effect;
mod event;
mod status;
mod tenant;
mod thread;
mod usage;

use std::borrow::Cow;

use onceward::trace::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

pub(crate) use action::{Action, OfferedTool};
pub(crate) use agent::Agent;
pub(crate) use budget::Budget;
pub(crate) use effect::{Effect, EffectDetail};
pub(crate) use event::Event;
pub(crate) use tenant::{Doubts, Hold, Me, Overview};
pub(crate) use thread::{Request, Thread, without_repeated_inputs};

/// Part of a list. It may be short, or empty, and still have a `next`.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    /// The `cursor` of the next page, or null at the end.
    pub(crate) next: Option<String>,
}

impl<T> Page<T> {
    pub(crate) fn of<Row>(page: onceward::store::Page<Row>, show: impl Fn(Row) -> T) -> Self {
        Self {
            items: page.items.into_iter().map(show).collect(),
            next: page.next.map(|next| next.to_string()),
        }
    }
}

/// A page ends with the item that takes it past this.
pub(crate) const PAGE_BYTES: usize = 4 << 20;

/// The length of a value's JSON.
pub(crate) fn size_of(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

/// RFC 3339, in UTC.
#[derive(Clone, Copy)]
pub(crate) struct Time(pub(crate) Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// Gives the spec the values of one of the library's enums.
macro_rules! names {
    ($($name:ident: [$($value:literal),*],)*) => {$(
        pub(crate) struct $name;

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "enum": [$($value),*]})
            }
        }
    )*};
}

names! {
    ThreadState: ["idle", "running", "waiting", "sleeping", "failed", "finished", "cancelled"],
    ActionState: [
        "running", "waiting", "pending", "in_doubt", "done", "already_done", "conflict", "rejected",
        "expired", "refused", "failed", "cancelled"
    ],
    RequestState: ["open", "decided", "expired", "closed"],
    RequestKind: ["approval", "question", "interrupt", "reconcile"],
    EffectState: ["sending", "pending", "in_doubt", "done", "refused", "failed", "released"],
    StepState: [
        "not_started", "running", "waiting", "pending", "in_doubt", "done", "already_done", "not_done",
        "undoing", "undone", "left"
    ],
    Outcome: ["done", "already_done", "conflict", "refused", "rejected", "failed"],
    KnownBy: ["reply", "look_up", "report", "person", "runtime"],
    Basis: ["first", "not_taken", "key_window", "settled", "custom", "person"],
    AttemptEnd: ["done", "refused", "not_taken", "pending", "unknown"],
    Finding: ["pending", "absent", "unknown"],
    BudgetLevel: ["open", "nearly_spent", "spent"],
    NodeKind: ["plain", "model", "tools", "request", "effect", "sleep"],
}

fn kind_of(tool: &onceward::Tool) -> &'static str {
    match tool.recovery() {
        Some(_) => "effect",
        None => "repeatable",
    }
}
