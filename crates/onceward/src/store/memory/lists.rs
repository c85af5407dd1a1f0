//! Lists and counts over the tables in memory, by scanning them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Tables;
use crate::store::{
    Activity, Audience, BudgetQuery, BudgetRow, Cursor, Doubts, EffectQuery, EffectRow, Overview,
    Page, RequestQuery, RequestRow, ThreadQuery, ThreadRow,
};
use crate::trace::{EffectState, RequestState, State, Timestamp, whole_ms};

pub(super) fn fits<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == value)
}

#[derive(PartialEq)]
enum Order {
    OldestFirst,
    NewestFirst,
}

fn page<'a, T: Clone + 'a>(
    rows: impl Iterator<Item = &'a T>,
    cursor: fn(&T) -> Cursor,
    order: Order,
    after: Option<&Cursor>,
    size: usize,
) -> Page<T> {
    let ahead = |at: Cursor| match (after, &order) {
        (None, _) => true,
        (Some(after), Order::OldestFirst) => at > *after,
        (Some(after), Order::NewestFirst) => at < *after,
    };
    let mut rows: Vec<_> = rows.filter(|row| ahead(cursor(row))).collect();
    rows.sort_by_key(|row| cursor(row));
    if order == Order::NewestFirst {
        rows.reverse();
    }
    let first = rows.into_iter().take(size + 1).cloned().collect();
    Page::cut(first, size, cursor)
}

impl Tables {
    fn thread_rows(&self, tenant: &Option<String>) -> impl Iterator<Item = &ThreadRow> {
        self.threads
            .values()
            .map(|thread| &thread.row)
            .filter(|row| fits(tenant, &row.tenant))
    }

    fn request_rows(&self, tenant: &Option<String>) -> impl Iterator<Item = &RequestRow> {
        self.requests
            .values()
            .filter(|row| fits(tenant, &row.tenant))
    }

    fn effect_rows(&self, tenant: &Option<String>) -> impl Iterator<Item = &EffectRow> {
        self.effects
            .values()
            .filter(|row| fits(tenant, &row.tenant))
    }

    pub(super) fn list_threads(&self, query: &ThreadQuery) -> Page<ThreadRow> {
        let rows = self.thread_rows(&query.tenant).filter(|row| {
            fits(&query.owner, &row.owner)
                && fits(&query.agent, &row.agent)
                && fits(&query.state, &row.state)
                && fits(&query.top_level, &row.root.is_none())
                && fits(&query.unsent, &(row.unsent > 0))
                && query.root.is_none_or(|root| row.root == Some(root))
                && query.since.is_none_or(|since| since <= row.created_at)
                && query.until.is_none_or(|until| row.created_at < until)
        });
        page(
            rows,
            ThreadRow::cursor,
            Order::NewestFirst,
            query.after.as_ref(),
            query.page_size(),
        )
    }

    pub(super) fn list_requests(&self, query: &RequestQuery) -> Page<RequestRow> {
        let rows = self.request_rows(&query.tenant).filter(|row| {
            let concerns = |audience: &Audience| {
                audience.owner == row.owner
                    || row
                        .role
                        .as_ref()
                        .is_some_and(|role| audience.roles.contains(role))
            };
            fits(&query.state, &row.state)
                && fits(&query.kind, &row.kind)
                && fits(&query.agent, &row.agent)
                && query.key_hash.is_none_or(|key| row.key_hash == Some(key))
                && query.audience.as_ref().is_none_or(concerns)
        });
        page(
            rows,
            RequestRow::cursor,
            Order::OldestFirst,
            query.after.as_ref(),
            query.page_size(),
        )
    }

    pub(super) fn list_effects(&self, query: &EffectQuery) -> Page<EffectRow> {
        let audit_hash = query.audit_hash();
        let rows = self.effect_rows(&query.tenant).filter(|row| {
            fits(&query.state, &row.state)
                && fits(&query.thread, &row.id.thread)
                && fits(&query.kind, &row.kind)
                && fits(&query.alarm, &row.alarm)
                && query.fits_key(row)
                && query.key_part.as_ref().is_none_or(|part| {
                    let key = row.key.as_deref().unwrap_or_default();
                    key.to_ascii_lowercase()
                        .contains(&part.to_ascii_lowercase())
                })
                && audit_hash.is_none_or(|hash| row.audit_hashes().contains(&hash))
                && query
                    .idempotency_key
                    .as_ref()
                    .is_none_or(|key| key.parse() == Ok(row.idempotency_key))
        });
        page(
            rows,
            EffectRow::cursor,
            Order::NewestFirst,
            query.after.as_ref(),
            query.page_size(),
        )
    }

    pub(super) fn list_budgets(&self, query: &BudgetQuery, now: Timestamp) -> Page<BudgetRow> {
        let rows = self.budgets.values().filter(|row| {
            let is_current = row.period.as_ref().is_none_or(|period| now < period.end);
            fits(&query.tenant, &row.tenant)
                && fits(&query.name, &row.name)
                && fits(&query.shared, &row.per.is_none())
                && fits(&query.current, &is_current)
                && (query.per.is_none() || query.per == row.per)
        });
        page(
            rows,
            BudgetRow::cursor,
            Order::NewestFirst,
            query.after.as_ref(),
            query.page_size(),
        )
    }

    pub(super) fn doubts(&self, tenant: &Option<String>) -> Vec<Doubts> {
        let mut by_kind = BTreeMap::new();
        for row in self.effect_rows(tenant) {
            if row.state == EffectState::InDoubt {
                let doubts = by_kind.entry((&row.tenant, &row.kind)).or_insert(Doubts {
                    tenant: row.tenant.clone(),
                    kind: row.kind.clone(),
                    count: 0,
                    since: row.created_at,
                });
                doubts.count += 1;
                doubts.since = doubts.since.min(row.created_at);
            }
        }
        by_kind.into_values().collect()
    }

    pub(super) fn overview(&self, tenant: &Option<String>, now: Timestamp) -> Overview {
        let open = || {
            self.request_rows(tenant)
                .filter(|row| row.state == RequestState::Open)
        };
        let in_doubt = || {
            self.effect_rows(tenant)
                .filter(|row| row.state == EffectState::InDoubt)
        };
        let unsent = || {
            let threads = self.threads.values();
            let of_tenant = threads.filter(|thread| fits(tenant, &thread.row.tenant));
            of_tenant.filter_map(|thread| thread.unsent)
        };
        Overview {
            now,
            unsent: unsent().map(|unsent| u64::from(unsent.count)).sum(),
            oldest_unsent: unsent().map(|unsent| unsent.since).min(),
            open_requests: open().count() as u64,
            oldest_request: open().map(|row| row.created_at).min(),
            effects_in_doubt: in_doubt().count() as u64,
            oldest_in_doubt: in_doubt().map(|row| row.created_at).min(),
            alarms: self.effect_rows(tenant).filter(|row| row.alarm).count() as u64,
            failed_threads: self
                .thread_rows(tenant)
                .filter(|row| row.state == State::Failed && row.root.is_none())
                .count() as u64,
        }
    }

    pub(super) fn activity(&self, tenant: &Option<String>, period: Range<Timestamp>) -> Activity {
        let decided = || {
            self.request_rows(tenant).filter(|row| {
                row.state == RequestState::Decided && period.contains(&row.created_at)
            })
        };
        Activity {
            start: period.start,
            threads: self
                .thread_rows(tenant)
                .filter(|row| period.contains(&row.created_at))
                .count() as u64,
            effects: self
                .effect_rows(tenant)
                .filter(|row| period.contains(&row.created_at))
                .count() as u64,
            decisions: decided().count() as u64,
            total_wait_ms: decided()
                .map(|row| whole_ms(row.updated_at.since(row.created_at)))
                .sum(),
        }
    }
}
