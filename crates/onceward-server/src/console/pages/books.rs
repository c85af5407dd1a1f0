//! What a card shows of other actions: its budgets, and what became of its key.

use maud::{Markup, html};
use onceward::trace::BudgetUse;

use super::asked::Asked;
use crate::console::view::parts::{Tone, badge, section};
use crate::console::view::text::{brief, figure, text};
use crate::console::view::time::relative;

/// Why a person is asked, where the gate alone does not explain it.
pub(super) fn warnings(asked: Asked<'_>) -> Markup {
    let Asked {
        visit,
        request,
        thread,
    } = asked;
    let view = visit.caller.view(thread);
    html! {
        @if let Some(rejection) = view.rejection(request, thread) {
            div.notice.bad {
                b { "An action with this key was rejected before" @if rejection.number > 1 { ", " (rejection.number) " times" } ". " }
                (visit.person(&rejection.user)) " rejected it " (relative(rejection.time, thread.now())) ". "
                a href=(visit.url(&format!("/requests/{}", rejection.request))) { "See that request" }
                @if let Some(reason) = &rejection.reason { p.words { "Reason: " (text(reason)) } }
            }
        } @else if request.rejection.is_some() && request.role.is_none() {
            p.notice.bad { b { "An action with this key was rejected before." } }
        }
        @for over in view.budgets(request).iter().filter(|one| one.is_over()) {
            p.notice.warn {
                b { "This passes the limit of the budget " (brief(&over.charge.budget, 100)) ". " }
                "An approval allows that."
            }
        }
        @if request.lapsed && asked.earlier().is_none() {
            p.notice.warn { b { "This was approved before. " } "That approval ran out before anything was sent." }
        }
    }
}

pub(super) fn key_is_done() -> Markup {
    html! {
        p.notice.warn {
            b { "Another action with this key is done already. " }
            "If you approve this one, it is sent only if that action is undone or released, or if an edit changes the key."
        }
    }
}

/// `now` has the same budgets as they stand, or nothing.
pub(super) fn table(asked: Asked<'_>, now: &[BudgetUse]) -> Markup {
    let budgets = &asked.request.budgets;
    if budgets.is_empty() || !asked.visit.caller.view(asked.thread).is_full() {
        return html! {};
    }
    section(
        "Budgets, when this was asked",
        html! {
            table.budgets {
                thead { tr { th { "Budget" } th.number { "Before" } th.number { "After" } th.number { "Limit" } @if !now.is_empty() { th.number { "Used now" } } } }
                tbody { @for (index, shown) in budgets.iter().enumerate() { (row(shown, now.get(index))) } }
            }
        },
    )
}

fn row(shown: &BudgetUse, now: Option<&BudgetUse>) -> Markup {
    let charge = &shown.charge;
    html! {
        tr {
            td {
                (brief(&charge.budget, 100))
                @if let Some(per) = &charge.per { " " span.soft { "for " (brief(per, 100)) } }
                @if shown.is_over() { " " (badge((Tone::Warn, "Over the limit"))) }
            }
            td.number data-label="before" { (figure(shown.used)) }
            td.number data-label="after" { b { (figure(shown.after())) } }
            td.number data-label="limit" { (figure(charge.limit)) }
            @if let Some(now) = now { td.number data-label="used now" { (figure(now.used)) } }
        }
    }
}
