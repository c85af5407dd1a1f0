//! Language models: the [`Provider`] trait, the messages that they read, and adapters for vendors.

mod citation;
mod fallback;
mod handle;
mod history;
mod messages;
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
pub use handle::*;
pub use messages::{Messages, correction};
#[cfg(feature = "providers")]
pub use providers::*;
pub use request::*;
pub use summary::Summarizer;
pub use user::*;
