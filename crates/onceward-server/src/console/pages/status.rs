//! Where a request stands: its votes, its decision, and what became of its action.

use std::time::Duration;

use maud::{Markup, html};
use onceward::action::Action;
use onceward::trace::{
    EffectResult, Event, Outcome, Request, RequestKind, RequestState, Withdrawn,
};

use super::asked::Asked;
use crate::console::view::action::is_action;
use crate::console::view::parts::{Tone, badge, effect_standing, outcome, section};
use crate::console::view::text::{brief, label, text};
use crate::console::view::time::relative;
use crate::console::view::timeline::known_by;
use crate::console::view::value::value;
use crate::service::edit::is_same_place;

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
            (brief(&asked.thread.opened().owner, 40))
            @if let Some(scope) = action.as_ref().and_then(Action::scope) {
                code { (brief(scope, 40)) }
            }
            (relative(request.event().time, now))
            @if let Some(vote) = request.decision() {
                @let (tone, verb) = asked.verb(vote);
                (badge((tone, label(&verb.replace(' ', "_")))))
            }
            @if is_open && request.kind == RequestKind::Reconcile { (badge((Tone::Warn, "In doubt"))) }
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
                        b { (text(vote.user)) }
                        " " (asked.verb(vote).1) " " (relative(vote.time, asked.thread.now()))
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
    let owner = if is_action(thread) {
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
                (text(vote.user))
            }
            " " (asked.verb(vote).1) " it " (relative(vote.time, thread.now())) ". " (result(asked))
            @if let Some(reason) = asked.answer(vote)["reason"].as_str() {
                p.words { "Reason: " (text(reason)) }
            }
            @if matches!(request.kind, RequestKind::Question | RequestKind::Interrupt) && !vote.dismissed {
                (value(&asked.answer(vote)))
            }
        },
        (RequestState::Expired, _) => {
            html! { b { "This request has expired. " } "That counts as a rejection." }
        }
        (RequestState::Closed, _) if is_withdrawn(asked) => html! {
            b { "No answer is needed any more. " }
            "Someone rejected another request for this key. " (result(asked))
        },
        (RequestState::Closed, _) => {
            let cancelled = if is_action(thread) { "action" } else { "turn" };
            html! {
                b { "No answer is needed any more. " }
                "The " (cancelled) " was cancelled, or the effect moved on."
            }
        }
        _ if asked.is_mine() => {
            html! { b { "Your vote is recorded. " } "The request waits for other people." }
        }
        _ => html! {
            @match &request.role {
                Some(role) => {
                    "This waits for someone with the role " b { (text(role)) }
                    ", other than " (owner) "."
                },
                None => { "This waits for " (owner) ", " b { (text(&thread.opened().owner)) } "." },
            }
        },
    };
    html! { div.notice.info role="status" id=(format!("ending-{}", request.id())) { (words) } }
}

fn is_withdrawn(asked: Asked<'_>) -> bool {
    let mut withdrawals = asked.thread.trace().by_type::<Withdrawn>();
    withdrawals.any(|withdrawn| withdrawn.request == asked.request.tag)
}

/// What became of the action after the decision.
fn result(asked: Asked<'_>) -> Markup {
    let opening = asked.request.event();
    let is_here = |event: &&Event| is_same_place(event, opening);
    let view = asked.visit.caller.view(asked.thread);
    let later = asked.thread.trace().since(opening.seq + 1).filter(is_here);
    let later: Vec<_> = later.map(|event| view.event(event)).collect();
    let effect = asked
        .thread
        .effects()
        .into_iter()
        .find(|effect| effect.events().next().as_ref().is_some_and(is_here));
    let mut later_requests = later.iter().filter_map(Event::get::<Request>);
    let again = later_requests.find(|request| request.kind == RequestKind::Approval);
    html! {
        @if let Some(result) = later.iter().find_map(Event::get::<EffectResult>) {
            @let (tone, words) = outcome(result.outcome);
            (badge((tone, format!("{words}{}", known_by(result.known_by)))))
            @if let Some(reason) = result.reason.as_ref().filter(|_| result.outcome == Outcome::Refused) {
                " " (text(reason))
            }
        } @else if let Some(effect) = &effect {
            (badge(effect_standing(effect)))
        } @else if let Some(again) = again {
            (badge((Tone::Warn, format!("{}, so it was asked anew", why_again(asked.request, again)))))
        }
        @if let Some(effect) = effect {
            " " a href=(asked.visit.url(&format!("/effects/{}", effect.id()))) { "Follow the effect" }
        }
    }
}

fn why_again(first: &Request, again: &Request) -> &'static str {
    if again.lapsed {
        "The approval ran out"
    } else if again.value["args"] == first.value["args"]
        && again.value["payload"] == first.value["payload"]
        && again.value["steps"] == first.value["steps"]
    {
        "Its budgets or its gate changed, or its key was rejected"
    } else {
        "The action changed"
    }
}

/// Tells the visitor of their own answer, above the next request.
pub(super) fn receipt(asked: Asked<'_>) -> Markup {
    html! {
        @if let Some(vote) = asked.own_vote() {
            p #receipt .notice.good role="status" {
                b { "You " (asked.verb(vote).1) } " “" (brief(&asked.headline(), 120)) "” "
                @if asked.state() == RequestState::Open { "It waits for more votes." } @else { (result(asked)) }
            }
        }
    }
}
