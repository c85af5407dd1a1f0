//! The only part that drives: catalog, thread handle, runner and worker.

mod agent;
mod catalog;
mod command;
mod drive;
mod error;
pub(crate) mod host;
mod hub;
pub(crate) mod index;
mod journal;
mod leases;
mod notices;
mod operate;
mod options;
#[cfg(feature = "redis")]
mod relay;
mod runner;
mod thread;
mod updates;
mod worker;

pub use agent::{Agent, AgentInfo};
pub use catalog::Catalog;
pub use error::Error;
pub use notices::Notice;
pub use options::{Run, TurnOptions};
pub use thread::Thread;
pub use updates::{Update, Updates};
pub use worker::Worker;
