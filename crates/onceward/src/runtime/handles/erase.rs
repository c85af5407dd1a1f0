//! Erasing a thread with all below it. It goes by the indexes alone, so that damaged threads can be erased too.

use crate::runtime::error::Error;
use crate::runtime::process::{Process, patiently};
use crate::store::{EffectQuery, Erasure, MAX_PAGE, ThreadQuery, ThreadRow};
use crate::trace::ThreadId;

/// A thread's row, without its events.
pub(super) async fn row(process: &Process, id: ThreadId) -> Result<Option<ThreadRow>, Error> {
    let snapshot = patiently(|| process.backend().read(id, 0, Some(0))).await?;
    Ok(snapshot.map(|snapshot| snapshot.row))
}

pub(super) async fn descendants(
    process: &Process,
    root: ThreadId,
) -> Result<Vec<ThreadRow>, Error> {
    let mut rows = Vec::new();
    let mut query = ThreadQuery::new().root(root).limit(MAX_PAGE);
    loop {
        let page = patiently(|| process.backend().threads(query.clone())).await?;
        rows.extend(page.items);
        match page.next {
            Some(cursor) => query = query.after(cursor),
            None => return Ok(rows),
        }
    }
}

/// The root goes last, so that after a crash the same call finds what is left.
pub(super) async fn tree(process: &Process, root: ThreadRow) -> Result<(), Error> {
    let id = root.id;
    let below = descendants(process, id).await?;
    if !below.is_empty() {
        refuse_open_effects(
            process,
            below.iter().chain([&root]).map(|row| row.id).collect(),
        )
        .await?;
    }
    let may_have_started_more = !below.is_empty() || !root.state.is_over() || root.due_at.is_some();
    for row in below {
        one(process, row).await?;
    }
    let erased = one(process, root.clone()).await?;
    if may_have_started_more || erased.events != root.events {
        orphans(process, id, &root.tenant).await?;
    }
    Ok(())
}

/// Erases the threads that were started below a root during its erasure. One that starts later erases itself.
async fn orphans(process: &Process, root: ThreadId, tenant: &str) -> Result<(), Error> {
    loop {
        let mut below = descendants(process, root).await?;
        below.retain(|row| row.tenant == tenant);
        // A new thread may have the root's name by now, and children of its own.
        if below.is_empty() || row(process, root).await?.is_some() {
            return Ok(());
        }
        for row in below {
            one(process, row).await?;
        }
    }
}

/// Ends an erasure that stopped after its root was gone.
pub(super) async fn remains(
    process: &Process,
    root: ThreadId,
    tenant: Option<&str>,
) -> Result<(), Error> {
    let below = descendants(process, root).await?;
    let own = below
        .iter()
        .find(|row| tenant.is_none_or(|own| own == row.tenant));
    orphans(process, root, &own.ok_or(Error::UnknownThread)?.tenant).await
}

/// As [`tree`], but it gives up, and says so, if anything in the tree is open or has moved on.
pub(super) async fn aged_tree(
    process: &Process,
    root: &ThreadRow,
    below: Vec<ThreadRow>,
) -> Result<bool, Error> {
    match refuse_open_effects(process, below.iter().map(|row| row.id).collect()).await {
        Err(Error::EffectOpen) => return Ok(false),
        checked => checked?,
    }
    for row in below.iter().chain([root]) {
        if unless_changed(process, row).await? == Erasure::Stale {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the row as it was last.
async fn one(process: &Process, mut known: ThreadRow) -> Result<ThreadRow, Error> {
    loop {
        refuse_open_effects(process, vec![known.id]).await?;
        if unless_changed(process, &known).await? == Erasure::Done {
            return Ok(known);
        }
        match row(process, known.id)
            .await?
            .filter(|newer| newer.nonce == known.nonce)
        {
            Some(newer) => known = newer,
            None => return Ok(known),
        }
    }
}

pub(super) async fn unless_changed(process: &Process, row: &ThreadRow) -> Result<Erasure, Error> {
    Ok(process.erase(row.id, row.nonce, row.events).await?)
}

/// An alarm that nobody has acknowledged counts too.
async fn refuse_open_effects(process: &Process, threads: Vec<ThreadId>) -> Result<(), Error> {
    for id in threads {
        let mut next = Some(EffectQuery::new().thread(id).limit(MAX_PAGE));
        while let Some(query) = next {
            let page = patiently(|| process.backend().effects(query.clone())).await?;
            if page
                .items
                .iter()
                .any(|row| row.state.is_open() || row.alarm)
            {
                return Err(Error::EffectOpen);
            }
            next = page.next.map(|cursor| query.after(cursor));
        }
    }
    Ok(())
}
