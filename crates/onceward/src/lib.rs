//! A runtime for AI agents that take actions nobody can take back.

pub mod json;
pub mod model;
pub mod store;
pub mod trace;
