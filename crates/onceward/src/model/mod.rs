//! Language models: the [`Provider`] trait, the messages that they read, and adapters for vendors.

mod handle;
mod messages;

pub use handle::*;
pub use messages::*;
