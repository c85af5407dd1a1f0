//! The columns of each table, beside the function that reads them.

use uuid::Uuid;

use super::Row;
use crate::store::backend::Result;
use crate::store::{
    BudgetRow, Doubts, EffectRow, ErasedThread, NoticeRow, Overview, RejectionRow, RequestRow,
    Snapshot, ThreadRow,
};
use crate::trace::digest::KeyHash;
use crate::trace::{EffectId, RequestId, Tag};

pub(in crate::store) const THREAD: &str = "id, tenant, owner, agent, name, state, events, created_at, updated_at, due_at, nonce, lease_epoch, takeovers, root, unsent";

pub(in crate::store) fn thread(row: &mut Row) -> Result<ThreadRow> {
    Ok(ThreadRow {
        id: row.thread()?,
        tenant: row.text()?,
        owner: row.text()?,
        agent: row.text()?,
        name: row.optional(Row::text)?,
        state: row.variant()?,
        events: row.u64()?,
        created_at: row.time()?,
        updated_at: row.time()?,
        due_at: row.optional(Row::time)?,
        nonce: row.u64()?,
        epoch: row.optional(Row::u64)?,
        takeovers: row.u32()?,
        root: row.optional(Row::thread)?,
        unsent: row.optional(Row::u32)?.unwrap_or(0),
    })
}

pub(super) const REQUEST: &str =
    "thread, tag, tenant, owner, agent, kind, role, state, key_hash, created_at, updated_at";

pub(super) fn request(row: &mut Row) -> Result<RequestRow> {
    Ok(RequestRow {
        id: RequestId::new(row.thread()?, Tag(row.u32()?)),
        tenant: row.text()?,
        owner: row.text()?,
        agent: row.text()?,
        kind: row.variant()?,
        role: row.optional(Row::text)?,
        state: row.variant()?,
        key_hash: row.optional(Row::array)?.map(KeyHash),
        created_at: row.time()?,
        updated_at: row.time()?,
    })
}

/// An effect's row gets its owner when the thread is erased.
pub(super) const EFFECT: &str = "thread, tag, tenant, kind, key, args_hash, state, alarm, \
    coalesce(erased_owner, (SELECT t.owner FROM @threads t WHERE t.id = thread)), approvers, audit, \
    created_at, updated_at, key_hash, claim, generation, idempotency_key";

pub(in crate::store) fn effect(row: &mut Row) -> Result<EffectRow> {
    Ok(EffectRow {
        id: EffectId::new(row.thread()?, Tag(row.u32()?)),
        tenant: row.text()?,
        kind: row.text()?,
        key: row.optional(Row::text)?,
        args_hash: row.text()?,
        state: row.variant()?,
        alarm: row.flag()?,
        owner: row.optional(Row::text)?,
        approvers: row.json()?,
        audit: row.optional(Row::json)?.unwrap_or_default(),
        created_at: row.time()?,
        updated_at: row.time()?,
        key_hash: KeyHash(row.array()?),
        claim: row.u32()?,
        generation: row.u32()?,
        idempotency_key: Uuid::from_bytes(row.array()?),
    })
}

pub(super) const BUDGET: &str =
    "starts_at, ends_at, id, tenant, name, per, used, latest_limit, created_at, updated_at";

pub(super) fn budget(row: &mut Row) -> Result<BudgetRow> {
    let start = row.optional(Row::time)?;
    let end = row.time()?;
    Ok(BudgetRow {
        period: start.map(|start| start..end),
        id: row.array()?,
        tenant: row.text()?,
        name: row.text()?,
        per: row.optional(Row::text)?,
        used: row.u64()?,
        limit: row.u64()?,
        created_at: row.time()?,
        updated_at: row.time()?,
    })
}

pub(super) const REJECTION: &str = "number, thread, tag, actor, role, digest, created_at";

pub(super) fn rejection(row: &mut Row) -> Result<RejectionRow> {
    Ok(RejectionRow {
        number: row.u32()?,
        request: RequestId::new(row.thread()?, Tag(row.u32()?)),
        user: row.text()?,
        role: row.optional(Row::text)?,
        digest: row.text()?,
        created_at: row.time()?,
    })
}

pub(super) fn overview(row: &mut Row) -> Result<Overview> {
    Ok(Overview {
        now: row.time()?,
        open_requests: row.u64()?,
        oldest_request: row.optional(Row::time)?,
        effects_in_doubt: row.u64()?,
        oldest_in_doubt: row.optional(Row::time)?,
        alarms: row.u64()?,
        failed_threads: row.u64()?,
        unsent: row.u64()?,
        oldest_unsent: row.optional(Row::time)?,
    })
}

/// The clock, and then [`THREAD`].
pub(super) fn head(row: &mut Row) -> Result<Snapshot> {
    Ok(Snapshot {
        now: row.time()?,
        row: thread(row)?,
        events: Vec::new(),
    })
}

pub(super) const NOTICE: &str =
    "thread, seq, kind, tries, effect, erased_time, erased_tenant, erased_owner, erased_agent";

pub(super) fn notice(row: &mut Row) -> Result<NoticeRow> {
    let erased = |row: &mut Row| {
        Ok(ErasedThread {
            time: row.time()?,
            tenant: row.text()?,
            owner: row.text()?,
            agent: row.text()?,
        })
    };
    Ok(NoticeRow {
        thread: row.thread()?,
        seq: row.u64()?,
        kind: row.variant()?,
        tries: row.u32()?,
        effect: row.optional(Row::u32)?.map(Tag),
        erased: row.optional(erased)?,
    })
}

pub(super) fn doubts(row: &mut Row) -> Result<Doubts> {
    Ok(Doubts {
        tenant: row.text()?,
        kind: row.text()?,
        count: row.u64()?,
        since: row.time()?,
    })
}
