//! From stored rows to events.

use std::fmt::Display;

use crate::store::{EventRow, StoreError};
use crate::trace::{Event, Opened, ThreadId};

pub(crate) fn missing(thread: ThreadId, seq: u64) -> StoreError {
    damaged(thread, seq, "it is missing, as after a restore from backup")
}

pub(crate) fn decode(thread: ThreadId, row: &EventRow, seq: u64) -> Result<Event, StoreError> {
    let event = Event::decode(seq, row.time, &row.body).map_err(|error| {
        // serde's own message may quote the content.
        let byte = error.column();
        damaged(
            thread,
            seq,
            format!("it is damaged at byte {byte}, or a newer version wrote it"),
        )
    })?;
    let opens = event.get::<Opened>().is_some();
    if row.seq != seq || opens != (seq == 0) {
        return Err(damaged(thread, seq, "it is missing or out of place"));
    }
    Ok(event)
}

fn damaged(thread: ThreadId, seq: u64, why: impl Display) -> StoreError {
    StoreError::permanent(format!(
        "event {seq} of thread {thread} cannot be read: {why}"
    ))
}
