//! Where a request stands: its votes, its decision, and what became of its action.

use std::time::Duration;

use maud::{Markup, html};
use onceward::action::Action;
use onceward::trace::{Event, RequestKind, RequestState, ToolOutput, Withdrawn};

use super::asked::Asked;
use super::links::to_key_holder;
use crate::console::view::action::is_action;
use crate::console::view::parts::{Tone, badge, explained, section};
use crate::console::view::text::{Names, brief, text};
use crate::console::view::time::relative;
use crate::console::view::value::value;

/// Who it is for, its age, its votes and its expiry.
pub(super) fn summary(asked: Asked<'_>) -> Markup {
    let request = asked.request;
    let now = asked.thread.now();
    let is_open = asked.state() == RequestState::Open;
    let action = asked.action();
    let soon = request
        .expires_at()
        .filter(|end| is_open && end.since(now) < Duration::from_hours(6));
    html! {
        span.meta {
            (brief(&asked.visit.name_of(&asked.thread.opened().owner), 40))
            @if let Some(scope) = action.as_ref().and_then(Action::scope) {
                code { (brief(scope, 40)) }
            }
            (relative(request.event().time, now))
            @if !is_open || request.kind == RequestKind::Reconcile { (asked.status()) }
            @if is_open && request.rejection.is_some() && asked.is_mine() { (badge((Tone::Bad, "Rejected before"))) }
            @if is_open && request.quorum > 1 {
                (badge((Tone::Info, format!("{} of {} votes", request.votes().count(), request.quorum))))
            }
            @if let Some(end) = soon { (badge((Tone::Warn, html! { "Expires " (relative(end, now)) }))) }
            @if is_open && !asked.needs_me() {
                (badge((Tone::Plain, if asked.is_mine() { "You voted" } else { "For someone else" })))
            }
        }
    }
}

pub(super) fn votes(asked: Asked<'_>) -> Markup {
    let request = asked.request;
    html! {
        @if request.quorum > 1 {
            (section(format!("Votes: {} people must agree", request.quorum), html! {
                @for vote in request.votes() {
                    div {
                        b { (asked.visit.person(vote.user)) }
                        " " (asked.verb(vote)) " " (relative(vote.time, asked.thread.now()))
                        @if request.kind != RequestKind::Approval { (value(&asked.answer(vote))) }
                    }
                }
                @if request.votes().next().is_none() { p.soft { "Nobody has voted yet." } }
            }))
        }
    }
}

/// Why there is nothing for the visitor to do, if that is so.
pub(super) fn ending(asked: Asked<'_>) -> Markup {
    let Asked {
        visit,
        request,
        thread,
    } = asked;
    let owner = if is_action(thread) && thread.parent().is_none() {
        "the action's submitter"
    } else {
        "the thread's owner"
    };
    let words = match (asked.state(), request.decision()) {
        _ if asked.needs_me() => return html! {},
        (_, Some(vote)) => html! {
            @if vote.user == visit.caller.user.id() { b { "You" } } @else {
                @if visit.caller.may_answer(request, thread) {
                    @let is_fresh = thread.now().since(vote.time) < Duration::from_mins(5);
                    b { "Someone else " @if is_fresh { "just " } "decided this. " }
                }
                (visit.person(vote.user))
            }
            " " (asked.verb(vote)) " it " (relative(vote.time, thread.now())) ". " (result(asked))
            @if let Some(reason) = asked.answer(vote)["reason"].as_str() {
                p.words { "Reason: " (text(reason)) }
            }
            @if matches!(request.kind, RequestKind::Question | RequestKind::Interrupt) && !vote.dismissed {
                (value(&asked.answer(vote)))
            }
        },
        (RequestState::Expired, _) => html! { b { "This request has expired. " } (result(asked)) },
        (RequestState::Closed, _) => html! {
            b { "No answer is needed any more. " }
            @if is_withdrawn(asked) { "Someone rejected another request for this key. " }
            (result(asked))
        },
        _ if asked.is_mine() => {
            html! { b { "Your vote is recorded. " } "The request waits for other people." }
        }
        _ => html! {
            @match &request.role {
                Some(role) => {
                    "This waits for someone with the role " b { (text(role)) }
                    ", other than " (owner) "."
                },
                None => { "This waits for " (owner) ", " b { (visit.person(&thread.opened().owner)) } "." },
            }
        },
    };
    let tone = match asked.state() {
        RequestState::Open => Tone::Info,
        _ => asked.status().tone,
    };
    html! { div.notice.(tone) role="status" id=(format!("ending-{}", request.id())) { (words) } }
}

fn is_withdrawn(asked: Asked<'_>) -> bool {
    let mut withdrawals = asked.thread.trace().by_type::<Withdrawn>();
    withdrawals.any(|withdrawn| withdrawn.request == asked.request.tag)
}

/// What became of the action after the decision.
fn result(asked: Asked<'_>) -> Markup {
    let Asked { visit, thread, .. } = asked;
    let status = asked.status();
    let effect = asked.effect();
    let is_approval = asked.request.kind == RequestKind::Approval;
    // A call's output comes last, and only repeats its result.
    let is_output = |event: &&Event| event.get::<ToolOutput>().is_some();
    let last = asked.sequel().filter(|event| !is_output(event)).last();
    html! {
        (explained(&status))
        @if let Some(effect) = effect {
            " " a href=(visit.url(&format!("/effects/{}", effect.id()))) { "Follow the effect" }
        } @else if let Some(again) = asked.successor().filter(|_| is_approval) {
            " " a href=(visit.url(&format!("/requests/{}", again.id()))) { "See the new request" }
        } @else if let Some(last) = last {
            (to_key_holder(visit, thread, last))
        }
    }
}

/// Tells the visitor of their own answer, above the next request. It follows the action to its end.
pub(super) fn receipt(asked: Asked<'_>) -> Markup {
    html! {
        @if let Some(vote) = asked.own_vote() {
            p #receipt .notice.(asked.status().tone) role="status" {
                b { "You " (asked.verb(vote)) } " “" (brief(&asked.headline(), 120)) "” "
                @if asked.state() == RequestState::Open { "It waits for more votes." } @else { (result(asked)) }
            }
        }
    }
}
