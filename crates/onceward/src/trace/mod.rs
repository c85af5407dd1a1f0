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

pub(crate) mod digest;
mod effect_events;
mod effect_record;
mod event;
mod fold;
mod id;
mod log;
mod request_events;
mod request_record;
mod state;
mod stored;
mod time;
mod turn_events;
mod wait;

pub use effect_events::*;
pub use effect_record::*;
pub use event::*;
pub(crate) use fold::{Changes, Fold, Phase};
pub use id::*;
pub use log::Trace;
pub use request_events::*;
pub use request_record::*;
pub use state::*;
pub use time::Timestamp;
pub(crate) use time::whole_ms;
pub use turn_events::*;
pub(crate) use wait::Wait;

/// A text that names no variant of the enum that it was parsed as.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected one of: {}", .0.join(", "))]
pub struct UnknownName(pub(crate) &'static [&'static str]);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
