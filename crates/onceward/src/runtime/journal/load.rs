//! Brings a stored thread up to date, a page at a time, and keeps it in the cache.

use std::sync::Arc;

use super::decode::{decode, missing};
use crate::runtime::error::Error;
use crate::runtime::process::limiter::{Capacity, Demand, Entry, Permit, Resource};
use crate::runtime::process::{Clock, Process, Stored, patiently};
use crate::store::{Snapshot, ThreadRow};
use crate::trace::{Changes, Site, ThreadId, Timestamp};

const PAGE_EVENTS: u32 = 2048;
const LONG_READS_AT_ONCE: u32 = 4;

/// Reads a thread, whichever one has this id now.
pub(super) async fn read(process: &Process, thread: ThreadId) -> Result<Stored, Error> {
    if let Some(cached) = process.recent.cache.get(thread) {
        match update(process, cached).await {
            // It was erased, or the store was restored from a backup.
            Err(Error::UnknownThread) => {}
            Err(Error::Store(error)) if !error.is_transient() => {}
            updated => return updated,
        }
    }
    let nothing = Stored::nothing(thread, Clock::at(Timestamp::default()));
    update(process, nothing).await
}

/// Reads what has been added to this very thread.
pub(super) async fn update(process: &Process, stored: Stored) -> Result<Stored, Error> {
    let thread = stored.fold.thread;
    let updated = read_pages(process, stored).await;
    match &updated {
        Ok(stored) => {
            process.set_clock(stored.clock);
            process.recent.keep(stored);
        }
        Err(Error::Store(error)) if error.is_transient() => {}
        Err(_) => process.recent.cache.forget(thread),
    }
    updated
}

async fn read_pages(process: &Process, mut stored: Stored) -> Result<Stored, Error> {
    let thread = stored.fold.thread;
    let mut permit = None;
    loop {
        let cached = process.recent.cache.get(thread);
        stored = cached
            .filter(|cached| cached.is_after(&stored))
            .unwrap_or(stored);
        let first = stored.events();
        let page = patiently(|| process.backend().read(thread, first, Some(PAGE_EVENTS))).await?;
        let page = page.filter(|page| stored.nonce().is_none_or(|own| own == page.row.nonce));
        let page = page.ok_or(Error::UnknownThread)?;
        add_page(&mut stored, &page)?;
        if stored.events() == page.row.events {
            return Ok(stored);
        }
        let Snapshot { row, .. } = { page };
        if permit.is_none() {
            permit = long_read(process, &row, stored.clock.now()).await;
        }
    }
}

fn add_page(stored: &mut Stored, page: &Snapshot) -> Result<(), Error> {
    let thread = stored.fold.thread;
    for row in &page.events {
        let event = decode(thread, row, stored.events())?;
        Arc::make_mut(&mut stored.fold).apply(Arc::new(event), &mut Changes::default());
        stored.bytes += size_in_memory(&row.body);
    }
    let is_short = page.events.is_empty() && stored.events() < page.row.events;
    if is_short || stored.events() > page.row.events || stored.events() == 0 {
        return Err(missing(thread, stored.events().min(page.row.events)).into());
    }
    stored.leased_until = page.leased_until();
    stored.takeovers = page.row.takeovers;
    stored.clock = Clock::at(page.now);
    Ok(())
}

/// Waits for a turn. The others who read this thread meanwhile then find it in the cache.
async fn long_read(process: &Process, row: &ThreadRow, now: Timestamp) -> Option<Permit> {
    // Each reader needs a place of its own in the line.
    let site = Site {
        step: process.random() as u32,
        ..Site::BETWEEN_TURNS
    };
    let demand = Demand {
        tenant: &row.tenant,
        owner: &row.owner,
        place: (now, row.id, site),
        weight: 1,
        is_awaited: true,
    };
    let capacity = Capacity::shared(LONG_READS_AT_ONCE);
    match process
        .limiters
        .enter(&Resource::LongReads, capacity, &demand)
    {
        Entry::Now(permit) => Some(permit),
        Entry::Later(ticket) => ticket.await.ok(),
        Entry::LineIsFull => None,
    }
}

/// An estimate from an event's JSON. A value takes many times its text if it is all small parts.
pub(super) fn size_in_memory(json: &[u8]) -> u64 {
    let mut size = json.len() as u64;
    let mut bytes = json.iter();
    let mut is_in_string = false;
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => drop(bytes.next()),
            (b',' | b'[', false) => size += 48,
            (b'{', false) => size += 200,
            _ => {}
        }
    }
    size
}
