//! Lets this process write to one parent for one child at a time. Appends that race are refused and made
//! again, so a thousand children that end together would otherwise try half a million times.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use crate::trace::ThreadId;

#[derive(Default)]
pub(crate) struct Mailboxes(Mutex<HashMap<ThreadId, Weak<Turn<()>>>>);

impl Mailboxes {
    pub(crate) async fn turn(&self, thread: ThreadId) -> OwnedMutexGuard<()> {
        self.of(thread).lock_owned().await
    }

    fn of(&self, thread: ThreadId) -> Arc<Turn<()>> {
        let mut turns = self.0.lock();
        if let Some(turn) = turns.get(&thread).and_then(Weak::upgrade) {
            return turn;
        }
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = Arc::default();
        turns.insert(thread, Arc::downgrade(&turn));
        turn
    }
}
