//! The only part that drives. Each room imports only from the rooms above it:
//!
//! | Room | Job |
//! |---|---|
//! | `process` | what all threads of one process share: store, cache, leases, limits, listeners |
//! | `journal` | one thread's events in memory, and their commits |
//! | `deploy` | the agents and settings that this process was given |
//! | `engine` | a process with its deploy, and one caller's access to it |
//! | `input` | outside input: checking a command, and recording it |
//! | `runner` | the loop that runs a thread while this process has its lease |
//! | `drive` | from a recorded command, or a lease, to the end of the run |
//! | `handles` | the public face: catalog, thread, worker, streams |

mod deploy;
mod drive;
mod engine;
mod error;
mod handles;
mod input;
mod journal;
mod options;
mod process;
mod runner;

pub(crate) use deploy::Offer;
pub use deploy::{Agent, AgentInfo};
pub use error::Error;
pub use handles::{Action, Catalog, ChildThread, Notice, Thread, Update, Updates, Worker};
#[cfg(feature = "testing")]
pub(crate) use journal::index;
pub use options::{OnBusy, Run, TurnOptions};
#[cfg(feature = "testing")]
pub(crate) use process::Host;
