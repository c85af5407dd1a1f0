//! The public face of the runtime.

mod action;
mod catalog;
mod cost;
mod erase;
mod notices;
mod operate;
mod review;
mod slots;
mod submit;
mod thread;
mod tree;
mod updates;
mod worker;

pub use action::Action;
pub use catalog::Catalog;
pub use notices::Notice;
pub use thread::Thread;
pub use tree::ChildThread;
pub use updates::{Update, Updates};
pub use worker::Worker;
