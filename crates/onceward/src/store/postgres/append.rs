//! Batches of appends, each committed by one call of the `append` function in `functions.sql`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use super::pool::Pool;
use super::values::{Bound, escape};
use crate::store::backend::Result;
use crate::store::group_commit::{Batch, Failed, Outcome, Waiting};
use crate::store::sql::{Row, approvers, audit, period_columns};
use crate::store::{Append, Appended, EffectWrite, Guard, Lease, Refusal, StoreError};
use crate::trace::{Timestamp, whole_ms};

/// The server's work for an append falls steeply with the size of its batch. So a second commit begins only
/// once it has this many appends, or the first is late, as when it waits for a lock or a standby.
const WORTH_A_LANE: usize = 16;
const LATE: Duration = Duration::from_millis(20);
const LANES: usize = 2;

/// Runs until the store is dropped.
pub(super) async fn serve(pool: Arc<Pool>, mut inbox: mpsc::UnboundedReceiver<Waiting>) {
    let mut lanes = FuturesUnordered::new();
    let mut queue = VecDeque::new();
    let mut late_at = Instant::now();
    loop {
        while let Ok(waiting) = inbox.try_recv() {
            queue.push_back(waiting);
        }
        let may_begin = lanes.len() < LANES && !queue.is_empty();
        if may_begin
            && (lanes.is_empty() || queue.len() >= WORTH_A_LANE || Instant::now() >= late_at)
        {
            lanes.extend(Batch::take(&mut queue).map(|batch| commit_all(&pool, batch)));
            late_at = Instant::now() + LATE;
            continue;
        }
        tokio::select! {
            biased;
            Some(()) = lanes.next() => {}
            waiting = inbox.recv() => match waiting {
                Some(waiting) => queue.push_back(waiting),
                None => break,
            },
            () = tokio::time::sleep_until(late_at), if may_begin => {}
        }
    }
    while lanes.next().await.is_some() {}
}

async fn commit_all(pool: &Pool, batch: Batch) {
    let mut batches = vec![batch];
    while let Some(batch) = batches.pop() {
        let result = commit(pool, &batch.appends).await;
        batches.extend(batch.settle(result));
    }
}

async fn commit(pool: &Pool, appends: &[Append]) -> std::result::Result<Vec<Outcome>, Failed> {
    let mut order: Vec<_> = (0..appends.len()).collect();
    order.sort_by_key(|index| appends[*index].thread);
    let sorted: Vec<_> = order.iter().map(|index| &appends[*index]).collect();
    let tables = [
        threads,
        events,
        requests,
        effects,
        audit_values,
        notices,
        guards,
        rejections,
        budgets,
        locks,
    ];
    let params: Vec<_> = tables.iter().flat_map(|columns| columns(&sorted)).collect();
    let rows = pool.call("append", params).await?;
    let mut outcomes: Vec<_> = order.into_iter().zip(rows).collect();
    outcomes.sort_by_key(|(index, _)| *index);
    // The batch is committed, so a reply that cannot be read must not have it written again.
    let unread = |error| Err(Refusal::Error(error));
    Ok(outcomes
        .iter_mut()
        .map(|(_, row)| outcome(row).unwrap_or_else(unread))
        .collect())
}

fn outcome(row: &mut Row) -> Result<Outcome> {
    let code = row.int()?;
    let time = row.time()?;
    Ok(match code {
        -1 => Ok(Appended {
            time,
            has_lease: true,
        }),
        0 => Ok(Appended {
            time,
            has_lease: false,
        }),
        1 => Err(Refusal::Missing),
        2 => Err(Refusal::LeaseLost),
        3 => Err(Refusal::Stale),
        4 => Err(Refusal::Late),
        5 => Err(Refusal::Hold),
        6 => Err(Refusal::KeyTaken),
        7 => Err(Refusal::Rejected),
        8 => Err(Refusal::OverBudget),
        _ => {
            return Err(StoreError::permanent(format_args!(
                "an append ended with the unknown code {code}"
            )));
        }
    })
}

fn column<T: ToSql + Send + Sync + 'static>(kind: Type, values: impl Iterator<Item = T>) -> Bound {
    (Box::new(values.collect::<Vec<_>>()), kind)
}

/// One array for each expression, over the rows.
macro_rules! columns {
    (for $row:pat in $rows:expr; $($kind:ident $value:expr,)*) => {{
        let rows: Vec<_> = $rows.collect();
        vec![$(column(Type::$kind, rows.iter().map(|#[allow(unused_variables)] $row| $value)),)*]
    }};
}

/// Each append's items, with its place from 1.
fn each<'a, I: IntoIterator>(
    appends: &[&'a Append],
    items: impl Fn(&'a Append) -> I,
) -> impl Iterator<Item = (i64, I::Item)> {
    (1..)
        .zip(appends)
        .flat_map(move |(place, append)| items(append).into_iter().map(move |item| (place, item)))
}

/// One statement cannot write a row twice, so only the last version of each is sent.
fn latest<T, K: Ord>(
    rows: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    rows.into_iter()
        .map(|row| (key(&row), row))
        .collect::<BTreeMap<_, _>>()
        .into_values()
}

fn threads(appends: &[&Append]) -> Vec<Bound> {
    let lease = |append: &Append| match append.lease {
        Lease::Outside => ("outside", None, None),
        Lease::Take(epoch, lease) => ("take", Some(epoch), Some(whole_ms(lease))),
        Lease::Keep(epoch) => ("keep", Some(epoch), None),
        Lease::End(epoch) => ("end", Some(epoch), None),
    };
    columns! {
        for (append, open) in appends.iter().map(|append| (append, append.open.as_deref()));
        UUID_ARRAY Uuid::from_bytes(*append.thread.as_bytes()),
        INT8_ARRAY append.nonce.cast_signed(),
        INT8_ARRAY append.seq.cast_signed(),
        INT8_ARRAY append.events.len() as i64,
        INT8_ARRAY append.not_after.map(Timestamp::unix_ms),
        TEXT_ARRAY lease(append).0,
        INT8_ARRAY lease(append).1.map(u64::cast_signed),
        INT8_ARRAY lease(append).2.map(u64::cast_signed),
        TEXT_ARRAY append.head.state.as_str(),
        INT8_ARRAY append.head.wake_at.map(Timestamp::unix_ms),
        BOOL_ARRAY append.head.on_hold,
        BOOL_ARRAY append.head.is_over(),
        TEXT_ARRAY open.map(|open| escape(&open.tenant)),
        TEXT_ARRAY open.map(|open| escape(&open.owner)),
        TEXT_ARRAY append.agent.as_ref().or(open.map(|open| &open.agent)).map(|agent| escape(agent)),
        TEXT_ARRAY open.and_then(|open| open.name.as_deref().map(escape)),
        UUID_ARRAY open.and_then(|open| open.root).map(|root| Uuid::from_bytes(*root.as_bytes())),
        INT8_ARRAY append.unsent.map(|unsent| i64::from(unsent.count)),
        INT8_ARRAY append.unsent.map(|unsent| unsent.since.unix_ms()),
    }
}

fn events(appends: &[&Append]) -> Vec<Bound> {
    columns! {
        for (place, (append, index, body)) in each(appends, |append| {
            (0..).zip(&append.events).map(move |(index, body)| (append, index, body))
        });
        INT8_ARRAY *place,
        INT8_ARRAY append.seq.wrapping_add(*index).cast_signed(),
        INT8_ARRAY (*index == 0).then_some(append.id.cast_signed()),
        TEXT_ARRAY escape(body),
    }
}

fn requests(appends: &[&Append]) -> Vec<Bound> {
    columns! {
        for (place, row) in each(appends, |append| latest(&append.requests, |row| row.id));
        INT8_ARRAY *place,
        INT8_ARRAY i64::from(row.id.tag.0),
        TEXT_ARRAY row.state.as_str(),
        TEXT_ARRAY escape(&row.tenant),
        TEXT_ARRAY escape(&row.owner),
        TEXT_ARRAY escape(&row.agent),
        TEXT_ARRAY row.kind.as_str(),
        TEXT_ARRAY row.role.as_deref().map(escape),
        BYTEA_ARRAY row.key_hash.map(|key| key.0.to_vec()),
    }
}

fn effects(appends: &[&Append]) -> Vec<Bound> {
    columns! {
        for (place, EffectWrite { row, .. }) in each(appends, |append| latest(&append.effects, |write| write.row.id));
        INT8_ARRAY *place,
        INT8_ARRAY i64::from(row.id.tag.0),
        INT8_ARRAY i64::from(row.claim),
        INT8_ARRAY i64::from(row.generation),
        UUID_ARRAY row.idempotency_key,
        BYTEA_ARRAY row.key_hash.0.to_vec(),
        BOOL_ARRAY row.alarm,
        TEXT_ARRAY row.state.as_str(),
        TEXT_ARRAY escape(&row.tenant),
        TEXT_ARRAY escape(&row.kind),
        TEXT_ARRAY row.key.as_deref().map(escape),
        TEXT_ARRAY escape(&row.args_hash),
        TEXT_ARRAY approvers(row),
        TEXT_ARRAY audit(row),
    }
}

fn audit_values(appends: &[&Append]) -> Vec<Bound> {
    let of_effect = |write: &EffectWrite| {
        let tag = write.row.id.tag;
        write
            .row
            .audit_hashes()
            .into_iter()
            .map(move |hash| (tag, hash))
    };
    columns! {
        for (place, (tag, hash)) in each(appends, |append| append.effects.iter().flat_map(of_effect));
        INT8_ARRAY *place,
        INT8_ARRAY i64::from(tag.0),
        BYTEA_ARRAY hash.to_vec(),
    }
}

fn rejections(appends: &[&Append]) -> Vec<Bound> {
    columns! {
        for (place, new) in each(appends, |append| &append.rejections);
        INT8_ARRAY *place,
        BYTEA_ARRAY new.key_hash.0.to_vec(),
        INT8_ARRAY i64::from(new.tag.0),
        TEXT_ARRAY escape(&new.user),
        TEXT_ARRAY new.role.as_deref().map(escape),
        TEXT_ARRAY escape(&new.digest),
    }
}

/// The batch's counts, each once, and then the writes with the place of their count from 1.
fn budgets(appends: &[&Append]) -> Vec<Bound> {
    let writes = || each(appends, |append| &append.budgets);
    let counts: Vec<_> = latest(writes().map(|(_, write)| write), |write| write.id).collect();
    let mut columns = columns! {
        for write in counts.iter();
        UUID_ARRAY Uuid::from_bytes(write.id),
        INT8_ARRAY period_columns(&write.charge).0,
        INT8_ARRAY period_columns(&write.charge).1,
        TEXT_ARRAY escape(&write.tenant),
        TEXT_ARRAY escape(&write.charge.budget),
        TEXT_ARRAY write.charge.per.as_deref().map(escape),
    };
    columns.extend(columns! {
        for (place, write) in writes();
        INT8_ARRAY *place,
        INT8_ARRAY counts.partition_point(|count| count.id <= write.id) as i64,
        INT8_ARRAY write.change,
        INT8_ARRAY write.charge.limit.cast_signed(),
        BOOL_ARRAY write.is_capped,
    });
    columns
}

/// The numbers of the advisory locks on keys and on counts, in the order in which they are taken.
fn locks(appends: &[&Append]) -> Vec<Bound> {
    let number = |hash: &[u8]| i32::from_be_bytes(std::array::from_fn(|index| hash[index]));
    let mut keys = BTreeSet::new();
    let mut counts = BTreeSet::new();
    for append in appends {
        keys.extend(append.guarded().map(|(_, row)| number(&row.key_hash.0)));
        keys.extend(append.rejections.iter().map(|new| number(&new.key_hash.0)));
        counts.extend(append.budgets.iter().map(|write| number(&write.id)));
    }
    vec![
        column(Type::INT4_ARRAY, keys.into_iter()),
        column(Type::INT4_ARRAY, counts.into_iter()),
    ]
}

fn notices(appends: &[&Append]) -> Vec<Bound> {
    columns! {
        for (place, notice) in each(appends, |append| &append.notices);
        INT8_ARRAY *place,
        INT8_ARRAY notice.seq.cast_signed(),
        TEXT_ARRAY escape(&notice.subscriber),
        TEXT_ARRAY notice.kind.as_str(),
        INT8_ARRAY notice.effect.map(|tag| i64::from(tag.0)),
        INT8_ARRAY notice.crossing.map(|crossing| crossing.budget as i64),
        INT8_ARRAY notice.crossing.map(|crossing| crossing.mark.cast_signed()),
    }
}

/// A guarded row is checked here against the earlier rows of its append, and by the server against
/// the stored rows that those do not replace.
fn guards(appends: &[&Append]) -> Vec<Bound> {
    let guarded = || {
        each(appends, |append| {
            append
                .guarded()
                .map(move |(index, row)| (append, index, row))
        })
    };
    let tags = |writes: &[EffectWrite]| {
        writes
            .iter()
            .map(|write| write.row.id.tag.0.to_string())
            .collect::<Vec<_>>()
    };
    columns! {
        for (place, (append, index, row)) in guarded();
        INT8_ARRAY *place,
        TEXT_ARRAY escape(&row.tenant),
        BYTEA_ARRAY row.key_hash.0.to_vec(),
        INT8_ARRAY (append.effects[*index].guard == Guard::Claim).then_some(i64::from(row.claim)),
        INT8_ARRAY i64::from(append.effects[*index].rejections_seen),
        BOOL_ARRAY append.key_taken(*index, []),
        TEXT_ARRAY format!("{{{}}}", tags(&append.effects[..=*index]).join(",")),
    }
}
