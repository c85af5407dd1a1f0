//! Ready-made agents. They are graphs like any other.

mod actions;
mod follow_up;
mod graph;
mod handoff;
mod output;
mod react;

pub use actions::Actions;
pub use react::ReactAgent;
