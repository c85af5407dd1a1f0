//! The id of an action.

use std::fmt;
use std::str::FromStr;

use crate::trace::{Fold, InvalidId, RequestId, Tag, ThreadId};

/// The id of an action: its thread's id, a dot and eight hex digits. A retry keeps it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ActionId {
    thread: ThreadId,
    /// The first turn, offset by the thread's nonce. So an id from an erased thread does not fit the
    /// thread of a later, equal submission.
    tag: Tag,
}

impl ActionId {
    pub(super) fn new(fold: &Fold, first_turn: u32) -> Self {
        Self {
            thread: fold.thread,
            tag: Tag(first_turn.wrapping_add(fold.opened().nonce as u32)),
        }
    }

    pub(super) fn first_turn(self, fold: &Fold) -> u32 {
        self.tag.0.wrapping_sub(fold.opened().nonce as u32)
    }

    /// The thread that records it.
    pub fn thread(&self) -> ThreadId {
        self.thread
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&RequestId::new(self.thread, self.tag), f)
    }
}

impl fmt::Debug for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ActionId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let RequestId { thread, tag } = text.parse().map_err(|_| InvalidId("an action"))?;
        Ok(Self { thread, tag })
    }
}
