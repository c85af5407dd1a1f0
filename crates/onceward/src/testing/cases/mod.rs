//! Test cases and replays. Both play a conversation on a scratch store, with stand-ins for every tool.
//!
//! | Module | Job |
//! |---|---|
//! | `case`, `pattern` | what a case says |
//! | `yaml`, `read`, `write` | case files |
//! | `services` | the stand-ins, which answer from a case |
//! | `stage` | one play of a case |
//! | `story` | what happened, in a play or in a stored thread |
//! | `expect`, `test` | a play against its case |
//! | `recording`, `compare`, `replay` | a stored thread as a case, and a play against it |

mod case;
mod compare;
mod expect;
mod pattern;
mod read;
mod recording;
mod replay;
mod services;
mod slips;
mod stage;
mod story;
mod test;
mod write;
mod yaml;

pub use case::Case;
pub use compare::{Difference, DifferenceKind};
pub use replay::{Estimate, Replay, Replayed, Replays};
pub use test::{CaseReport, CaseTest};
pub use yaml::CaseError;
