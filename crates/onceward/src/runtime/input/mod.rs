//! Outside input: each command is checked against the fold and becomes events.
//!
//! The append then names the `seq` that was checked, and the store compares it under the thread's row
//! lock. So a command is recorded only against the very trace that it was checked against.

mod action;
mod checked;
mod command;
mod family;
mod open;
mod turn;
mod undo;
mod write;

pub(crate) use action::{Accepted, Submit};
pub(crate) use command::Command;
pub(crate) use open::NewThread;
pub(crate) use undo::undo_of;
pub(crate) use write::{Written, may_run, write};
