//! Language models: the [`Provider`] trait, the messages that they read, and adapters for vendors.

mod citation;
mod cut;
mod fallback;
mod handle;
mod history;
mod messages;
mod prices;
#[cfg(feature = "prompts")]
mod prompted;
#[cfg(feature = "providers")]
mod providers;
mod request;
mod results;
mod summary;
#[cfg(test)]
mod tests;
mod user;

pub use citation::{Citation, citations};
pub(crate) use handle::Delta;
pub use handle::{Deltas, Model, ModelError, Provider};
pub(crate) use history::BACKGROUND_OUTCOME;
pub use messages::{Messages, correction};
pub use prices::Prices;
#[cfg(all(feature = "providers", feature = "unstable-internals"))]
pub use providers::decode_reply;
#[cfg(feature = "providers")]
pub use providers::{Api, Host, ModelBuilder};
pub use request::{AssistantMessage, CallResult, Message, ModelRequest, ToolSpec};
pub(crate) use results::UNKNOWN_OUTCOME;
pub use summary::Summarizer;
pub use user::{Image, UserMessage};
