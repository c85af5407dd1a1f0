//! Ready-made agents, built from the library's public parts alone.

mod follow_up;
mod graph;
mod output;
mod react;

pub use follow_up::Done;
pub use react::ReactAgent;
