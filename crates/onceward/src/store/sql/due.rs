//! Taking what is due. It is chosen by reading and then taken if it is still due, so a poll that
//! finds nothing takes no lock and writes nothing.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::decode::{self, NOTICE};
use super::{Database, Params, Row, Sql, Statement};
use crate::store::backend::Result;
use crate::store::{Epoch, NoticeKind, NoticeRow, TakeDue};
use crate::trace::{ThreadId, Timestamp};

/// Up to this many due threads are shared among tenants from one query. Past it, each tenant's
/// longest due are looked up, so that the cost does not grow with the backlog.
const SMALL_BACKLOG: usize = 256;
/// Rows named in one statement, well below either database's limit on parameters.
pub(super) const CHUNK: usize = 1_000;
/// How often to choose again after other workers took the whole choice.
const TRIES: usize = 3;

type Due = (ThreadId, String, Timestamp);

fn due(row: &mut Row) -> Result<Due> {
    Ok((row.thread()?, row.text()?, row.time()?))
}

pub(in crate::store) fn poll(take: &TakeDue) -> Statement {
    Statement::new(|p| {
        let agents = p.list(&take.agents);
        let except = p.and("tenant <>", take.except_tenant.as_ref());
        format!(
            "SELECT id, tenant, due_at FROM @threads WHERE agent IN ({agents}) AND due_at <= {{now}}{except}
             ORDER BY agent, due_at LIMIT {SMALL_BACKLOG}"
        )
    })
}

/// Skips through the index from tenant to tenant. Here and below `>=` stands for `=`, with which
/// PostgreSQL may choose the index without tenants and read the whole backlog.
pub(in crate::store) fn due_tenants(take: &TakeDue) -> Statement {
    Statement::new(|p| {
        let agents = p.column(&take.agents);
        let except = p.and("walk.tenant <>", take.except_tenant.as_ref());
        let timed = "FROM @threads t WHERE t.due_at IS NOT NULL AND t.agent";
        format!(
            "WITH RECURSIVE walk (agent, tenant) AS (
                SELECT a.column1, (SELECT t.tenant {timed} = a.column1 ORDER BY t.tenant LIMIT 1) FROM {agents} a
                UNION ALL
                SELECT agent, (SELECT t.tenant {timed} = walk.agent AND t.tenant > walk.tenant
                               ORDER BY t.tenant LIMIT 1)
                FROM walk WHERE tenant IS NOT NULL)
             SELECT tenant, agent FROM walk WHERE {{now}} >=
                (SELECT t.due_at {timed} = walk.agent AND t.tenant >= walk.tenant
                 ORDER BY t.tenant, t.due_at LIMIT 1){except}"
        )
    })
}

/// The longest due threads of each pair of tenant and agent.
pub(in crate::store) fn longest_due(pairs: &[(String, String)], limit: usize) -> Statement {
    Statement::new(|p| {
        let limit = p.bind(limit);
        let each = pairs.iter().map(|(tenant, agent)| {
            let tenant = p.bind(tenant);
            let agent = p.bind(agent);
            format!(
                "SELECT * FROM (SELECT id, tenant, due_at FROM @threads
                    WHERE agent = {agent} AND tenant >= {tenant} AND due_at IS NOT NULL
                    ORDER BY tenant, due_at LIMIT {limit}) d
                 WHERE tenant = {tenant} AND due_at <= {{now}}"
            )
        });
        each.collect::<Vec<_>>().join(" UNION ALL ")
    })
}

pub(in crate::store) fn due_notices(subscriber: &String, limit: usize) -> Statement {
    Statement::new(|p| {
        let subscriber = p.bind(subscriber);
        let limit = p.bind(limit.min(CHUNK));
        format!(
            "SELECT thread, seq, kind FROM @notice_outbox WHERE subscriber = {subscriber} AND due_at <= {{now}}
             ORDER BY due_at, thread, seq, kind LIMIT {limit}"
        )
    })
}

/// The condition that a thread's id and a number, in these columns, are one of the pairs.
fn among(p: &mut Params, [id, number]: [&str; 2], pairs: &[(ThreadId, u64)]) -> String {
    let mut ids = Vec::new();
    let mut rows = Vec::new();
    for (id, number) in pairs {
        let id = p.bind(*id);
        rows.push(format!("({id}, {})", p.bind(*number)));
        ids.push(id);
    }
    format!(
        "{id} IN ({}) AND ({id}, {number}) IN (VALUES {})",
        ids.join(", "),
        rows.join(", ")
    )
}

impl<D: Database> Sql<D> {
    pub(super) async fn take_threads(&self, take: &TakeDue) -> Result<Vec<(ThreadId, String)>> {
        for _ in 0..TRIES {
            let mut chosen = self.candidates(take).await?;
            if chosen.is_empty() {
                break;
            }
            take.share(&mut chosen, |(id, tenant, due_at)| (tenant, (*due_at, *id)));
            let mut taken = HashSet::new();
            for chunk in chosen.chunks(CHUNK) {
                taken.extend(self.change(take_leases(take, chunk), Row::thread).await?);
            }
            if !taken.is_empty() {
                chosen.retain(|(id, ..)| taken.contains(id));
                return Ok(chosen
                    .into_iter()
                    .map(|(id, tenant, _)| (id, tenant))
                    .collect());
            }
        }
        Ok(vec![])
    }

    /// Due threads, among them all that a fair share of `limit` holds.
    async fn candidates(&self, take: &TakeDue) -> Result<Vec<Due>> {
        if take.agents.is_empty() || take.limit == 0 {
            return Ok(vec![]);
        }
        let all = self.select(poll(take), due).await?;
        if all.len() < SMALL_BACKLOG {
            return Ok(all);
        }
        let mut pairs = self
            .select(due_tenants(take), |row| Ok((row.text()?, row.text()?)))
            .await?;
        pairs.sort_by_cached_key(|pair| (pair.0 <= take.after_tenant, pair.clone()));
        pairs.dedup();
        let tenants: Vec<_> = pairs.chunk_by(|a, b| a.0 == b.0).take(take.limit).collect();
        // Every other tenant gets at least one.
        let most_for_one = take.limit - tenants.len().saturating_sub(1);
        let mut candidates = vec![];
        // SQLite allows 500 terms in a compound query.
        for pairs in tenants.concat().chunks(100) {
            candidates.extend(self.select(longest_due(pairs, most_for_one), due).await?);
        }
        Ok(candidates)
    }

    pub(super) async fn extend(
        &self,
        leases: &[(ThreadId, Epoch)],
        lease: Duration,
    ) -> Result<HashSet<(ThreadId, Epoch)>> {
        let mut renewed = HashSet::new();
        for chunk in leases.chunks(CHUNK) {
            let renew = Statement::new(|p| {
                let lease = p.bind(lease);
                let asked = among(p, ["id", "lease_epoch"], chunk);
                format!(
                    "UPDATE @threads SET due_at = {{now}} + {lease}
                     WHERE id IN (SELECT id FROM @threads WHERE {asked} ORDER BY id {{lock}}) RETURNING id, lease_epoch"
                )
            });
            for mut row in self.0.write_urgently(renew).await? {
                renewed.insert((row.thread()?, row.u64()?));
            }
        }
        Ok(renewed)
    }

    pub(super) async fn lease_notices(
        &self,
        subscriber: &String,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<NoticeRow>> {
        let chosen = self
            .select(due_notices(subscriber, limit), |row| {
                Ok((row.thread()?, row.u64()?, row.variant::<NoticeKind>()?))
            })
            .await?;
        if chosen.is_empty() {
            return Ok(vec![]);
        }
        let take = Statement::new(|p| {
            let subscriber = p.bind(subscriber);
            let lease = p.bind(lease);
            let mut of_each_kind = Vec::new();
            for kind in BTreeSet::from_iter(chosen.iter().map(|id| id.2)) {
                let of_kind = chosen.iter().filter(|id| id.2 == kind);
                let events: Vec<_> = of_kind.map(|id| (id.0, id.1)).collect();
                let events = among(p, ["thread", "seq"], &events);
                of_each_kind.push(format!("kind = '{kind}' AND {events}"));
            }
            let chosen = of_each_kind.join(" OR ");
            format!(
                "UPDATE @notice_outbox SET due_at = {{now}} + {lease}, tries = tries + 1
                 WHERE (thread, seq, subscriber, kind) IN (
                    SELECT thread, seq, subscriber, kind FROM @notice_outbox
                    WHERE ({chosen}) AND subscriber = {subscriber} AND due_at <= {{now}} {{skip_locked}})
                 RETURNING {NOTICE}"
            )
        });
        let mut taken = self.change(take, decode::notice).await?;
        taken.sort_by_cached_key(|notice| {
            chosen
                .iter()
                .position(|id| *id == (notice.thread, notice.seq, notice.kind))
        });
        Ok(taken)
    }
}

fn take_leases(take: &TakeDue, chosen: &[Due]) -> Statement {
    Statement::new(|p| {
        let epoch = p.bind(take.epoch);
        let lease = p.bind(take.lease);
        let ids = p.list(chosen.iter().map(|due| due.0));
        format!(
            "UPDATE @threads SET lease_epoch = {epoch}, due_at = {{now}} + {lease},
                takeovers = takeovers + CASE WHEN lease_epoch <> {epoch} THEN 1 ELSE 0 END
             WHERE id IN (SELECT id FROM @threads WHERE id IN ({ids}) AND due_at <= {{now}} {{skip_locked}})
             RETURNING id"
        )
    })
}
