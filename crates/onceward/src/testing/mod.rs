//! Parts for testing agents.

mod scripted;

pub use scripted::ScriptedModel;
