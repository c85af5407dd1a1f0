//! The columns of each table, beside the function that reads them.

use uuid::Uuid;

use super::Row;
use crate::store::backend::Result;
use crate::store::{EffectRow, Overview, RequestRow, ThreadRow};
use crate::trace::digest::KeyHash;
use crate::trace::{EffectId, RequestId, Tag};

pub(in crate::store) const THREAD: &str = "id, tenant, owner, agent, name, state, events, created_at, updated_at, due_at, nonce, lease_epoch, takeovers";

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
    })
}

pub(super) const REQUEST: &str =
    "thread, tag, tenant, owner, agent, kind, role, state, created_at, updated_at";

pub(super) fn request(row: &mut Row) -> Result<RequestRow> {
    Ok(RequestRow {
        id: RequestId::new(row.thread()?, Tag(row.u32()?)),
        tenant: row.text()?,
        owner: row.text()?,
        agent: row.text()?,
        kind: row.variant()?,
        role: row.optional(Row::text)?,
        state: row.variant()?,
        created_at: row.time()?,
        updated_at: row.time()?,
    })
}

pub(super) const EFFECT: &str = "thread, tag, tenant, kind, key, args_hash, state, alarm, approvers, \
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
        approvers: row.texts()?,
        created_at: row.time()?,
        updated_at: row.time()?,
        key_hash: KeyHash(row.array()?),
        claim: row.u32()?,
        generation: row.u32()?,
        idempotency_key: Uuid::from_bytes(row.array()?),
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
    })
}
