//! The card of one request, with the forms that answer it.

use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{BudgetUse, Event, Input, RequestState};
use serde_json::Value;

use super::answer::controls;
use super::asked::Asked;
use super::family::is_background;
use super::status::{ending, votes};
use super::subject::Subject;
use super::{books, changes, effect, reconcile, steps};
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::action::{callers_context, link_words};
use crate::console::view::input::said;
use crate::console::view::parts::section;
use crate::console::view::text::text;
use crate::console::view::time::relative;

/// How many of the user's latest messages are shown beside an action.
const MESSAGES: usize = 3;

/// What a card shows that its own thread does not have.
pub(super) struct Surroundings {
    pub(super) budgets_now: Vec<BudgetUse>,
    pub(super) is_key_done: bool,
    /// The conversation that a child thread belongs to.
    pub(super) root: Option<Thread>,
    /// The path that leads to the next request.
    pub(super) next: Option<String>,
}

/// `action` is where its forms post, and `form` one that was not recorded.
pub(super) fn sheet(
    asked: Asked<'_>,
    surroundings: &Surroundings,
    action: &str,
    form: Option<&Form>,
) -> Markup {
    let Asked {
        visit,
        request,
        thread,
    } = asked;
    let closing = html! {
        (ending(asked))
        @if let Some(next) = surroundings.next.as_ref().filter(|_| !asked.needs_me()) {
            div #next { a.button href=(visit.url(next)) data-key="j" { "Next request" } }
        }
    };
    if let Some(effect) = request.effect().and_then(|id| thread.effect(id)) {
        return effect::sheet(
            visit,
            &effect,
            thread,
            &html! {},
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
                    @if is_background(thread) {
                        span { "Asked " (when) " in the background of a chat of " (visit.person(&opened.owner)) }
                    } @else if submitted.is_some() {
                        span { "Submitted by " (visit.person(&opened.owner)) " " (when) }
                    } @else {
                        span {
                            "Asked " (when) @if thread.parent().is_some() { " by the sub-agent " } @else { " by the agent " }
                            (text(thread.agent_asking(request)))
                        }
                    }
                    @if let Some(end) = request.expires_at().filter(|_| asked.state() == RequestState::Open) {
                        span { "Expires " (relative(end, thread.now())) }
                    }
                    a href=(visit.url(&format!("/threads/{}", thread.id()))) { (link_words(thread)) }
                    @if let Some(root) = &surroundings.root {
                        a href=(visit.url(&format!("/threads/{}", root.id()))) { "Open the conversation" }
                    }
                }
            }
            (steps::purpose(asked)) (changes::since_last_asked(asked)) (books::warnings(asked))
            @if surroundings.is_key_done { (books::key_is_done()) }
            div.pair {
                div.stack { (subject.action) }
                div.stack {
                    @if let Some(root) = &surroundings.root { (latest_messages(asked, root)) }
                    @match (&submitted, thread.parent()) {
                        (Some(submitted), _) => (callers_context(submitted)),
                        (None, Some(_)) => (task(asked)),
                        (None, None) => (latest_messages(asked, thread)),
                    }
                    (subject.facts)
                }
            }
            (books::table(asked, &surroundings.budgets_now))
            (votes(asked))
            (controls(asked, &subject, action, form))
            (closing)
        }
    }
}

/// A sub-agent's input is another model's words, and must not pass for the user's.
fn task(asked: Asked<'_>) -> Markup {
    let quote = html! {
        @if let Some(input) = asked.inputs().next() { blockquote { (said(input)) } }
    };
    section("What the calling agent asked of it", quote)
}

/// What the owner had written in this conversation when the request was asked.
fn latest_messages(asked: Asked<'_>, conversation: &Thread) -> Markup {
    let opening = asked.request.event();
    let is_own = conversation.id() == asked.thread.id();
    let is_earlier = |event: &&Event| match is_own {
        true => event.seq < opening.seq,
        false => event.time <= opening.time,
    };
    let earlier = conversation.trace().iter().rev().filter(is_earlier);
    let inputs = earlier.filter_map(Event::get::<Input>);
    let written = inputs.filter(|input| input.request.is_none() && input.background.is_none());
    let mut messages: Vec<&Value> = written
        .map(|input| &input.value)
        .take(MESSAGES + 1)
        .collect();
    let has_more = messages.len() > MESSAGES;
    messages.truncate(MESSAGES);
    let owner = &asked.thread.opened().owner;
    let title = html! { "What " (asked.visit.person(owner)) " wrote" @if has_more { " last" } };
    let quotes = html! {
        @for message in messages.iter().rev() { blockquote { (said(message)) } }
    };
    section(title, quotes)
}

/// For the page of a conversation or an action, which shows the user's words already.
pub(super) fn inline(asked: Asked<'_>, is_key_done: bool, back: &str) -> Markup {
    let request = asked.request;
    let subject = Subject::of(asked);
    let action = with_query(
        &format!("/requests/{}/answer", request.id()),
        &[("back", back)],
    );
    html! {
        article.card.sheet.stack id=(format!("request-{}", request.id())) {
            h2.words { (subject.headline) }
            @if is_background(asked.thread) {
                p.meta { "A background action: the chat goes on meanwhile." }
            } @else if asked.thread.parent().is_some() {
                p.meta { span { "Asked by the sub-agent " (text(asked.thread.agent_asking(request))) } }
            }
            @if let Some(effect) = request.effect() {
                div { a.button href=(asked.visit.url(&format!("/effects/{effect}"))) { "See the evidence" } }
            } @else {
                (steps::purpose(asked)) (changes::since_last_asked(asked)) (books::warnings(asked))
                @if is_key_done { (books::key_is_done()) }
                div.pair { div.stack { (subject.action) } (subject.facts) }
                (books::table(asked, &[]))
                (votes(asked)) (controls(asked, &subject, &action, None))
            }
            (ending(asked))
        }
    }
}
