//! The config file as text: its values, each with its line, and its variables.

mod file;
mod node;
pub(crate) mod pieces;
mod settings;
mod variables;

pub(crate) use file::{File, MAX_FILE_BYTES, typing_hint};
pub(crate) use node::{Node, choices, duration};
pub(crate) use variables::Variables;
