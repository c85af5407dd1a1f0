//! The public face of the runtime.

mod catalog;
mod notices;
mod operate;
mod slots;
mod thread;
mod updates;
mod worker;

pub use catalog::Catalog;
pub use notices::Notice;
pub use thread::Thread;
pub use updates::{Update, Updates};
pub use worker::Worker;
