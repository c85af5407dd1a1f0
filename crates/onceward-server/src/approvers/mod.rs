//! The people who approve.

mod people;

pub(crate) use people::People;
pub use people::Person;
