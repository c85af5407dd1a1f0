//! The card of one request, with the forms that answer it.

use maud::{Markup, html};
use onceward::trace::{BudgetUse, RequestState};

use super::answer::controls;
use super::asked::Asked;
use super::status::{ending, votes};
use super::subject::Subject;
use super::{books, effect, reconcile, steps};
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::action::{callers_context, link_words};
use crate::console::view::input::said;
use crate::console::view::parts::section;
use crate::console::view::text::text;
use crate::console::view::time::relative;

/// How many of the user's latest messages are shown beside an action.
const MESSAGES: usize = 3;

/// `action` is where its forms post, `form` one that was refused, and `next` the path of the next request.
pub(super) fn sheet(
    asked: Asked<'_>,
    budgets_now: &[BudgetUse],
    action: &str,
    form: Option<&Form>,
    next: Option<&str>,
) -> Markup {
    let Asked {
        visit,
        request,
        thread,
    } = asked;
    let closing = html! {
        (ending(asked))
        @if let Some(next) = next.filter(|_| !asked.needs_me()) {
            div #next { a.button href=(visit.url(next)) data-key="j" { "Next request" } }
        }
    };
    if let Some(effect) = request.effect().and_then(|id| thread.effect(id)) {
        return effect::sheet(
            visit,
            &effect,
            thread,
            html! { (reconcile::choices(asked, &effect, action, form)) (closing) },
        );
    }
    let opened = thread.opened();
    let submitted = asked.action();
    let when = relative(request.event().time, thread.now());
    let subject = Subject::of(asked);
    html! {
        article.card.sheet.stack id=(format!("request-{}", request.id())) {
            header.stack.tight {
                h2.words { (subject.headline) }
                p.meta {
                    @if submitted.is_some() {
                        span { "Submitted by " (text(&opened.owner)) " " (when) }
                    } @else {
                        span { "Asked " (when) " by the agent " (text(&opened.agent)) }
                    }
                    @if let Some(end) = request.expires_at().filter(|_| asked.state() == RequestState::Open) {
                        span { "Expires " (relative(end, thread.now())) }
                    }
                    a href=(visit.url(&format!("/threads/{}", thread.id()))) { (link_words(thread)) }
                }
            }
            (steps::purpose(asked)) (books::warnings(asked))
            div.pair {
                div.stack { (subject.action) }
                div.stack {
                    @match &submitted {
                        Some(submitted) => (callers_context(submitted)),
                        None => (latest_messages(asked)),
                    }
                    (subject.facts)
                }
            }
            (books::table(asked, budgets_now))
            (votes(asked))
            (controls(asked, &subject, action, form))
            (closing)
        }
    }
}

fn latest_messages(asked: Asked<'_>) -> Markup {
    let mut messages: Vec<_> = asked.inputs().rev().take(MESSAGES + 1).collect();
    let has_more = messages.len() > MESSAGES;
    messages.truncate(MESSAGES);
    let owner = &asked.thread.opened().owner;
    let title = html! { "What " (text(owner)) " wrote" @if has_more { " last" } };
    let quotes = html! {
        @for message in messages.iter().rev() { blockquote { (said(message)) } }
    };
    section(title, quotes)
}

/// For the page of a conversation or an action, which shows the user's words already.
pub(super) fn inline(asked: Asked<'_>, back: &str) -> Markup {
    let request = asked.request;
    let subject = Subject::of(asked);
    let action = with_query(
        &format!("/requests/{}/answer", request.id()),
        &[("back", back)],
    );
    html! {
        article.card.sheet.stack id=(format!("request-{}", request.id())) {
            h2.words { (subject.headline) }
            @if let Some(effect) = request.effect() {
                div { a.button href=(asked.visit.url(&format!("/effects/{effect}"))) { "See the evidence" } }
            } @else {
                (steps::purpose(asked)) (books::warnings(asked))
                div.pair { div.stack { (subject.action) } (subject.facts) }
                (books::table(asked, &[]))
                (votes(asked)) (controls(asked, &subject, &action, None))
            }
            (ending(asked))
        }
    }
}
