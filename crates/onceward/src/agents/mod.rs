//! Ready-made agents. `ReactAgent` is built from the library's public parts alone.

mod actions;
mod follow_up;
mod graph;
mod output;
mod react;

pub use actions::Actions;
pub use react::ReactAgent;
