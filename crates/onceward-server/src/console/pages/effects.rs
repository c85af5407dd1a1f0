//! The list of effects, and one effect's own page.

use axum::response::Response;
use maud::{Markup, html};
use onceward::store::{Cursor, EffectQuery, EffectRow, MAX_PAGE};
use onceward::trace::{EffectId, EffectState};

use super::effect::{audit_values, with_controls};
use super::lists::{Back, Filters, parsed};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::view::parts::{Icon, Tone, badge, effect_state, empty, filter};
use crate::console::view::text::{brief, label, text};
use crate::console::view::time::{exact, now, relative};
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;

const STATES: [EffectState; 7] = {
    use EffectState::{Done, Failed, InDoubt, Pending, Refused, Released, Sending};
    [InDoubt, Sending, Pending, Done, Refused, Failed, Released]
};

/// A whole key or audit value is found by its index, however old. Part of one is searched for page by page.
async fn find(visit: &Visit, filters: &Filters) -> Result<(Vec<EffectRow>, Option<Cursor>)> {
    let search = filters.search()?;
    let mut query = EffectQuery::new().after(parsed("after", &filters.after)?);
    if filters.state == "alarm" {
        query = query.alarm(true);
    } else if let Some(state) = parsed::<EffectState>("state", &filters.state)? {
        query = query.state(state);
    }
    if !search.is_empty() {
        for exact in [
            query.clone().key(filters.q.trim()),
            query.clone().idempotency_key(filters.q.trim()),
            query.clone().audit(filters.q.trim()),
        ] {
            let page = visit.caller.effects(exact).await?;
            if !page.items.is_empty() {
                return Ok((page.items, page.next));
            }
        }
        query = query.limit(MAX_PAGE);
    }
    let mut page = visit.caller.effects(query).await?;
    page.items.retain(|row| {
        let key = row.key.as_deref().unwrap_or_default();
        search.finds(|| {
            format!(
                "{} {} {key} {} {}",
                row.id,
                row.kind,
                row.idempotency_key(),
                row.approvers.join(" ")
            )
        })
    });
    Ok((page.items, page.next))
}

pub(in crate::console) async fn list(
    visit: Visit,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let (rows, next) = find(&visit, &filters).await?;
    let states = STATES
        .iter()
        .map(|state| (state.as_str(), effect_state(*state).1));
    let states: Vec<_> = states.chain([("alarm", "With an alarm")]).collect();
    let content = html! {
        div #head .head {
            h1 { "Effects" }
            (filters.form(&visit, "/effects", "Key, kind, approver or audit value", filter("state", "All states", &filters.state, &states)))
        }
        @if !rows.is_empty() {
            div #rows .card.flush { table {
                thead {
                    tr { th { "Key" } th { "Kind" } th { "State" } th { "Approved by" } th { "First sent" } }
                }
                tbody { @for row in &rows {
                    tr id=(format!("row-{}", row.id)) {
                        td {
                            a.clamp href=(visit.url(&format!("/effects/{}", row.id))) {
                                (brief(row.key.as_deref().unwrap_or("Receipt of a deleted thread"), 200))
                            }
                        }
                        td { (brief(&row.kind, 200)) }
                        td { (states_of(row)) }
                        td data-label="by" {
                            @if !row.approvers.is_empty() { (brief(&row.approvers.join(", "), 200)) }
                        }
                        td.soft { (relative(row.created_at, now().max(row.created_at))) }
                    }
                } }
            } }
        } @else if filters.are_set() {
            (filters.no_match(&visit, "/effects", next.is_some()))
        } @else {
            (empty(Icon::Effects, "No effects yet", "Every refund, charge or mail that an agent sends is listed here, with its outcome."))
        }
        (filters.pager(&visit, "/effects", next))
    };
    Page::new(&visit, "/effects", "Effects")
        .render(&visit, content)
        .await
}

fn states_of(row: &EffectRow) -> Markup {
    html! { (badge(effect_state(row.state))) @if row.alarm { " " (badge((Tone::Bad, "Alarm"))) } }
}

/// The evidence, or only the effect's row if its thread is deleted or is not the visitor's to see.
pub(super) async fn sheet(visit: &Visit, id: EffectId, back: &str) -> Result<Markup> {
    let row = match visit.caller.thread(id.thread()).await {
        Ok(thread) => {
            let effect = thread
                .effect(id)
                .ok_or_else(|| Problem::not_found("effect"))?;
            let undo = thread.undo_of(&effect).await.ok();
            return Ok(with_controls(
                visit,
                &effect,
                &thread,
                back,
                undo.as_deref(),
            ));
        }
        Err(problem) if problem.code == Code::NotFound => visit.caller.receipt(id).await?,
        Err(problem) => return Err(problem),
    };
    Ok(html! {
        article.card.sheet.stack id=(format!("effect-{id}")) {
            div.row { h2 { (text(&label(&row.kind))) } (states_of(&row)) }
            @if row.key.is_none() { p.soft { "Its thread was deleted. This receipt keeps its key taken." } }
            dl.fields {
                @match &row.key {
                    Some(key) => {
                        dt { "Key" } dd { (text(key)) }
                    },
                    None => {
                        dt { "Hash of the key" } dd { code { (row.key_hash()) } }
                    }
                }
                dt { "Key at the service" } dd { code { (row.idempotency_key()) } }
                dt { "Hash of the arguments" } dd { code { (row.args_hash) } }
                @if let Some(owner) = &row.owner { dt { "For" } dd { (text(owner)) } }
                @if !row.approvers.is_empty() { dt { "Approved by" } dd { (text(&row.approvers.join(", "))) } }
                dt { "First sent" } dd { (exact(row.created_at, now())) }
            }
            (audit_values(row.audit.clone()))
        }
    })
}

pub(in crate::console) async fn one(visit: Visit, Id(id): Id<EffectId>) -> Result<Response> {
    let content = html! { h1 { "Effect" } (sheet(&visit, id, &format!("/effects/{id}")).await?) };
    Page::new(&visit, "/effects", "Effect")
        .render(&visit, content)
        .await
}

pub(in crate::console) async fn release(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    visit.caller.release(id, form.get("reason").trim()).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn undo(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    visit.caller.undo(id, form.get("reason").trim()).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn acknowledge(
    visit: Visit,
    Id(id): Id<EffectId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    if let Ok(seen) = form.get("alarms").parse::<usize>()
        && let Some(effect) = visit.caller.thread(id.thread()).await?.effect(id)
        && effect.alarms().count() != seen
    {
        let detail = "another alarm was raised meanwhile, so nothing was acknowledged";
        return Err(Problem::new(Code::InvalidBody, detail));
    }
    visit
        .caller
        .acknowledge(id, form.get("reason").trim())
        .await?;
    Ok(back.follow(&visit))
}
