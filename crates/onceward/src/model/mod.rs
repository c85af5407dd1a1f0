//! Language models: the [`Provider`] trait, the messages that they read, and adapters for vendors.

mod citation;
mod handle;
mod history;
mod messages;
mod request;
mod results;
mod summary;
mod user;

pub use citation::{Citation, citations};
pub use handle::*;
pub use messages::{Messages, correction};
pub use request::*;
pub use summary::Summarizer;
pub use user::*;
