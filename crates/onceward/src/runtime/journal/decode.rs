//! From stored rows to events.

use std::fmt::Display;

use crate::store::{EventRow, Snapshot, StoreError};
use crate::trace::{Event, Opened, ThreadId};

/// The events of a snapshot that was read from `first` to the thread's end.
pub(super) fn all_since(
    thread: ThreadId,
    first: u64,
    snapshot: &Snapshot,
) -> Result<Vec<Event>, StoreError> {
    let mut events = Vec::with_capacity(snapshot.events.len());
    for (row, seq) in snapshot.events.iter().zip(first..) {
        events.push(decode(thread, row, seq)?);
    }
    let end = first + events.len() as u64;
    if end != snapshot.row.events || end == 0 {
        return Err(damaged(
            thread,
            end,
            "it is missing, as after a restore from backup",
        ));
    }
    Ok(events)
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
