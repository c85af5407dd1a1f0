//! The config file as text: its values, each with its line, and its variables.

mod file;
mod node;
pub(crate) mod pieces;
mod variables;

pub(crate) use file::{File, typing_hint};
pub(crate) use node::{Node, choices, duration};
pub(crate) use variables::Variables;
