//! The queries. States are spelt out in them, since a partial index serves only a query whose text
//! implies its condition.

use std::ops::Range;
use std::time::Duration;

use uuid::Uuid;

use super::decode::{BUDGET, EFFECT, REJECTION, REQUEST, THREAD};
use super::{Params, Statement};
use crate::store::books::LATEST_REJECTIONS;
use crate::store::{Audience, BudgetQuery, Cursor, EffectQuery, RequestQuery, ThreadQuery};
use crate::trace::digest::{KeyHash, KeyPrefix};
use crate::trace::{CountId, Tag, ThreadId, Timestamp};

pub(in crate::store) fn nudged() -> Statement {
    Statement::plain("SELECT id, events FROM @threads WHERE nudged ORDER BY id")
}

pub(in crate::store) fn heads(threads: &[ThreadId]) -> Statement {
    Statement::new(|p| {
        let ids = p.list(threads.iter().copied());
        format!("SELECT {{now}}, {THREAD} FROM @threads WHERE id IN ({ids})")
    })
}

pub(super) fn doubts(tenant: Option<&String>) -> Statement {
    Statement::new(|p| {
        let tenant = p.and("tenant =", tenant);
        format!(
            "SELECT tenant, kind, count(*), min(created_at) FROM @effects WHERE state = 'in_doubt'{tenant}
             GROUP BY tenant, kind"
        )
    })
}

pub(in crate::store) fn claims(key: KeyHash) -> Statement {
    let key = key.0.to_vec();
    Statement::new(|p| {
        format!(
            "SELECT {EFFECT} FROM @effects WHERE key_hash = {} ORDER BY claim",
            p.bind(key)
        )
    })
}

/// One row: whether the key is claimed, whether it is rejected, and each count's use.
pub(in crate::store) fn tally(key: Option<KeyHash>, counts: &[CountId]) -> Statement {
    Statement::new(|p| {
        let key = p.bind(key.map(|key| key.0.to_vec()).unwrap_or_default());
        let mut columns = vec![
            format!("EXISTS (SELECT 1 FROM @effects WHERE key_hash = {key})"),
            format!("EXISTS (SELECT 1 FROM @rejections WHERE key_hash = {key})"),
        ];
        for count in counts {
            let id = p.bind(Uuid::from_bytes(*count));
            columns.push(format!(
                "coalesce((SELECT used FROM @budgets WHERE id = {id}), 0)"
            ));
        }
        format!("SELECT {}", columns.join(", "))
    })
}

pub(in crate::store) fn rejections(key: KeyHash) -> Statement {
    Statement::new(|p| {
        let key = p.bind(key.0.to_vec());
        format!(
            "SELECT {REJECTION} FROM @rejections WHERE key_hash = {key}
             ORDER BY number DESC LIMIT {LATEST_REJECTIONS}"
        )
    })
}

pub(in crate::store) fn budgets(query: &BudgetQuery) -> Statement {
    let shared = has_value("per", query.shared.map(|shared| !shared));
    let current = match query.current {
        Some(true) => " AND ends_at > {now}",
        Some(false) => " AND ends_at <= {now}",
        None => "",
    };
    // Shared counts are few, and may be the oldest of all. The sum keeps the index by time from being used.
    let time = match query.shared {
        Some(true) => "created_at + 0",
        _ => "created_at",
    };
    Statement::new(|p| {
        let filters = [
            p.and("tenant =", query.tenant.as_ref()),
            p.and("name =", query.name.as_ref()),
            p.and("per =", query.per.as_ref()),
            older(p, query.after.as_ref()),
        ];
        let filters = filters.concat();
        let limit = query.page_size() + 1;
        format!(
            "SELECT {BUDGET} FROM @budgets WHERE TRUE{filters}{shared}{current}
             ORDER BY {time} DESC, id DESC LIMIT {limit}"
        )
    })
}

pub(in crate::store) fn aged(age: Duration, limit: usize) -> Statement {
    Statement::new(|p| {
        let age = p.bind(age);
        let limit = p.bind(limit);
        format!(
            "SELECT {THREAD} FROM @threads WHERE over_since <= {{now}} - {age} ORDER BY over_since LIMIT {limit}"
        )
    })
}

fn in_state(state: Option<impl std::fmt::Display>) -> String {
    state.map_or_else(String::new, |state| format!(" AND state = '{state}'"))
}

fn has_value(column: &str, wanted: Option<bool>) -> String {
    match wanted {
        Some(true) => format!(" AND {column} IS NOT NULL"),
        Some(false) => format!(" AND {column} IS NULL"),
        None => String::new(),
    }
}

/// The condition that a request or an effect lies on one side of a cursor.
fn beyond(p: &mut Params, side: char, cursor: Option<&Cursor>) -> String {
    let Some(cursor) = cursor else {
        return String::new();
    };
    let created_at = p.bind(cursor.created_at);
    let thread = p.bind(cursor.thread);
    let tag = p.bind(u64::from(cursor.tag.0));
    format!(" AND (created_at, thread, tag) {side} ({created_at}, {thread}, {tag})")
}

/// The condition that a thread or a count is older than a cursor.
fn older(p: &mut Params, cursor: Option<&Cursor>) -> String {
    let Some(cursor) = cursor else {
        return String::new();
    };
    let side = if cursor.tag == Tag(0) { "<" } else { "<=" };
    let created_at = p.bind(cursor.created_at);
    let thread = p.bind(cursor.thread);
    format!(" AND (created_at, id) {side} ({created_at}, {thread})")
}

/// `replace` is in both dialects, and has no wildcards to escape.
fn key_containing(p: &mut Params, part: Option<&str>) -> String {
    let Some(part) = part.filter(|part| !part.is_empty()) else {
        return String::new();
    };
    let part = p.bind(&part.to_owned());
    format!(" AND replace(lower(key), lower({part}), '') <> lower(key)")
}

fn concerning(p: &mut Params, audience: Option<&Audience>) -> String {
    let Some(Audience { owner, roles }) = audience else {
        return String::new();
    };
    let roles = if roles.is_empty() {
        "NULL".into()
    } else {
        p.list(roles)
    };
    format!(" AND (owner = {} OR role IN ({roles}))", p.bind(owner))
}

pub(in crate::store) fn threads(query: &ThreadQuery) -> Statement {
    Statement::new(|p| {
        let filters = [
            p.and("tenant =", query.tenant.as_ref()),
            p.and("owner =", query.owner.as_ref()),
            p.and("agent =", query.agent.as_ref()),
            p.and("root =", query.root),
            p.and("created_at >=", query.since),
            p.and("created_at <", query.until),
            has_value("root", query.top_level.map(|top_level| !top_level)),
            has_value("unsent", query.unsent),
            in_state(query.state),
            older(p, query.after.as_ref()),
        ];
        let filters = filters.concat();
        let limit = query.page_size() + 1;
        format!(
            "SELECT {THREAD} FROM @threads WHERE TRUE{filters} ORDER BY created_at DESC, id DESC LIMIT {limit}"
        )
    })
}

pub(in crate::store) fn requests(query: &RequestQuery) -> Statement {
    Statement::new(|p| {
        let filters = [
            p.and("tenant =", query.tenant.as_ref()),
            p.and("agent =", query.agent.as_ref()),
            p.and("kind =", query.kind.map(|kind| kind.to_string()).as_ref()),
            p.and("key_hash =", query.key_hash.map(|key| key.0.to_vec())),
            in_state(query.state),
            concerning(p, query.audience.as_ref()),
            beyond(p, '>', query.after.as_ref()),
        ];
        let filters = filters.concat();
        let limit = query.page_size() + 1;
        format!(
            "SELECT {REQUEST} FROM @requests WHERE TRUE{filters} ORDER BY created_at, thread, tag LIMIT {limit}"
        )
    })
}

/// With a key or a thread it returns the few rows that may match, in no order: the index that finds
/// them has none, and only the caller can hash a row's kind.
pub(in crate::store) fn effects(query: &EffectQuery, idempotency_key: Option<Uuid>) -> Statement {
    let prefix = match (&query.key, idempotency_key) {
        (Some(key), _) => Some(KeyHash::prefix_of(query.key_tenant(), key).to_vec()),
        (None, key) => key.map(|key| key.as_bytes()[..size_of::<KeyPrefix>()].to_vec()),
    };
    let order = if prefix.is_some() || query.thread.is_some() {
        String::new()
    } else {
        format!(
            " ORDER BY created_at DESC, thread DESC, tag DESC LIMIT {}",
            query.page_size() + 1
        )
    };
    let alarm = match query.alarm {
        Some(true) => " AND alarm",
        Some(false) => " AND NOT alarm",
        None => "",
    };
    let audit_hash = query.audit_hash().map(Vec::from);
    let tables = match audit_hash {
        Some(_) => "@audit_values JOIN @effects USING (created_at, thread, tag)",
        None => "@effects",
    };
    Statement::new(|p| {
        let last = prefix
            .as_ref()
            .map(|prefix| [prefix, &[0xff; size_of::<KeyHash>()][..]].concat());
        let filters = [
            p.and("hash =", audit_hash),
            p.and("key_hash >=", prefix),
            p.and("key_hash <=", last),
            p.and("idempotency_key =", idempotency_key),
            p.and("thread =", query.thread),
            p.and("kind =", query.kind.as_ref()),
            key_containing(p, query.key_part.as_deref()),
            p.and("tenant =", query.tenant.as_ref()),
            in_state(query.state),
            alarm.to_owned(),
            beyond(p, '<', query.after.as_ref()),
        ];
        format!(
            "SELECT {EFFECT} FROM {tables} WHERE TRUE{}{order}",
            filters.concat()
        )
    })
}

pub(in crate::store) fn overview(tenant: Option<&String>) -> Statement {
    Statement::new(|p| {
        let tenant = p.and("tenant =", tenant);
        format!(
            "SELECT {{now}}, asked.total, asked.oldest, doubted.total, doubted.oldest,
                (SELECT count(*) FROM @effects WHERE alarm{tenant}),
                (SELECT count(*) FROM @threads WHERE state = 'failed' AND root IS NULL{tenant}),
                unsent.total, unsent.oldest
             FROM (SELECT count(*) AS total, min(created_at) AS oldest
                   FROM @requests WHERE state = 'open'{tenant}) asked,
                  (SELECT count(*) AS total, min(created_at) AS oldest
                   FROM @effects WHERE state = 'in_doubt'{tenant}) doubted,
                  (SELECT CAST(coalesce(sum(unsent), 0) AS BIGINT) AS total, min(unsent_since) AS oldest
                   FROM @threads WHERE unsent IS NOT NULL{tenant}) unsent"
        )
    })
}

/// Rows of a period's number and its threads, effects, decisions and waits, to be summed.
pub(super) fn activity(
    tenant: Option<&String>,
    span: Range<Timestamp>,
    period: Duration,
) -> Statement {
    Statement::new(|p| {
        let start = p.bind(span.start);
        let end = p.bind(span.end);
        let period = p.bind(period);
        let number = format!("(created_at - {start}) / {period}");
        let within = format!(
            "created_at >= {start} AND created_at < {end}{} GROUP BY 1",
            p.and("tenant =", tenant)
        );
        let wait = "CASE WHEN updated_at > created_at THEN updated_at - created_at ELSE 0 END";
        format!(
            "SELECT {number}, count(*), 0, 0, 0 FROM @threads WHERE {within}
             UNION ALL SELECT {number}, 0, count(*), 0, 0 FROM @effects WHERE {within}
             UNION ALL SELECT {number}, 0, 0, count(*), CAST(sum({wait}) AS BIGINT)
             FROM @requests WHERE state = 'decided' AND {within}"
        )
    })
}
