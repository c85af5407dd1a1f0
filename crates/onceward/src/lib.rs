//! A runtime for AI agents that take actions nobody can take back.

pub mod json;
pub mod model;
#[cfg(feature = "prompts")]
pub mod prompt;
pub mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod trace;
