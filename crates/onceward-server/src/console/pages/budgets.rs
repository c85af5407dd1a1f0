//! The budgets, with their use.

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::{BudgetQuery, BudgetRow, MAX_PAGE, Page as Rows};
use onceward::trace::BudgetLevel;

use super::lists::{Filters, parsed};
use crate::console::frame::Page;
use crate::console::view::parts::{Icon, Tone, badge, empty};
use crate::console::view::text::{brief, figure};
use crate::console::view::time::{exact, now};
use crate::console::visit::Visit;
use crate::extract::Query;
use crate::service::Result;

/// A search is for a whole value of `per`, or else for a whole name.
async fn find(visit: &Visit, filters: &Filters) -> Result<Rows<BudgetRow>> {
    let query = BudgetQuery::new().after(parsed("after", &filters.after)?);
    if filters.search()?.is_empty() {
        return visit.caller.budgets(query).await;
    }
    let wanted = filters.q.trim();
    let for_value = visit.caller.budgets(query.clone().per(wanted)).await?;
    if for_value.items.is_empty() {
        visit.caller.budgets(query.name(wanted)).await
    } else {
        Ok(for_value)
    }
}

pub(in crate::console) async fn list(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let mut found = find(&visit, &filters).await?;
    // A shared count may be older than any number of others, so those come first.
    let mut shared = Vec::new();
    if !filters.are_set() {
        let query = BudgetQuery::new()
            .shared(true)
            .current(true)
            .limit(MAX_PAGE);
        shared = visit.caller.budgets(query).await?.items;
        shared.sort_by(|one, other| one.name.cmp(&other.name));
        found
            .items
            .retain(|row| !shared.iter().any(|other| is_same_count(row, other)));
    }
    let content = html! {
        div #head .head {
            h1 { "Budgets" }
            (filters.form(&visit, "/budgets", "Budget, order or customer", html! {}))
        }
        (table("shared", "Shared by all actions", &shared))
        (table("rows", "Other counts, newest first", &found.items))
        @if shared.is_empty() && found.items.is_empty() {
            @if filters.are_set() {
                (filters.no_match(&visit, "/budgets", false))
            } @else {
                (empty(Icon::Budgets, "Nothing is counted yet", "A budget limits a sum over many actions. It is listed here once an action has used it."))
            }
        }
        (filters.pager(&visit, "/budgets", found.next))
    };
    Page::new(&visit, "/budgets", "Budgets")
        .render(&visit, content)
        .await
}

fn is_same_count(one: &BudgetRow, other: &BudgetRow) -> bool {
    one.name == other.name && one.per == other.per && one.period == other.period
}

fn table(id: &str, title: &str, rows: &[BudgetRow]) -> Markup {
    html! {
        @if !rows.is_empty() {
            div.card.flush id=(id) { table {
                caption { h2 { (title) } }
                thead { tr { th { "Budget" } th { "Period" } th.number { "Used" } th.number { "Limit" } th { "Use" } } }
                tbody { @for count in rows { (row(count)) } }
            } }
        }
    }
}

fn row(count: &BudgetRow) -> Markup {
    html! {
        tr {
            td {
                b { (brief(&count.name, 200)) }
                @if let Some(per) = &count.per { " for " (brief(per, 200)) }
            }
            td.soft {
                @match &count.period {
                    Some(period) => { (exact(period.start, now())) " to " (exact(period.end, now())) },
                    None => "All time",
                }
            }
            td.number data-label="used" { (figure(count.used)) }
            td.number data-label="of" { (figure(count.limit)) }
            td {
                meter value=(count.used) max=(count.limit) aria-label="Used" {}
                @match count.level() {
                    _ if count.used > count.limit => (badge((Tone::Bad, "Over the limit"))),
                    BudgetLevel::Spent => (badge((Tone::Bad, "Spent"))),
                    BudgetLevel::NearlySpent => (badge((Tone::Warn, "Nearly spent"))),
                    _ => {},
                }
            }
        }
    }
}
