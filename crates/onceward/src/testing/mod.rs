//! Parts for testing agents.

mod bank;
mod scripted;

pub use bank::{FakeBank, Fault, Payment};
pub use scripted::ScriptedModel;
