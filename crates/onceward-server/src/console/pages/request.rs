//! One request: what is asked, what has become of it, and the forms that answer it.

use std::time::Duration;

use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{
    EffectResult, Event, Input, Outcome, Request, RequestKind, RequestRecord, RequestState, Vote,
};
use serde_json::Value;

use super::answer::controls;
use super::chat::said;
use super::{effect, reconcile};
use crate::console::site::with_query;
use crate::console::view::parts::{Tone, badge, effect_state, more, outcome, section};
use crate::console::view::room::{Room, SUBJECT_BYTES};
use crate::console::view::text::{brief, label, text, text_in};
use crate::console::view::time::relative;
use crate::console::view::timeline::known_by;
use crate::console::view::value::{in_one_line, json, value, value_in};
use crate::console::visit::{Form, Visit};
use crate::service::edit::{Edited, edits_in, is_same_place};

/// How many of the user's latest messages are shown beside an action.
const MESSAGES: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub(super) visit: &'a Visit,
    pub(super) request: &'a RequestRecord,
    pub(super) thread: &'a Thread,
}

/// What a request asks about.
pub(super) struct Subject {
    headline: Markup,
    action: Markup,
    facts: Markup,
    /// Whether none of it had to be cut.
    pub(super) is_whole: bool,
}

impl<'a> Asked<'a> {
    /// The request's value, as the visitor may see it.
    pub(super) fn value(self) -> Value {
        self.visit
            .caller
            .view(self.thread)
            .request_value(self.request)
    }

    fn edited(self) -> Option<Edited> {
        let view = self.visit.caller.view(self.thread);
        Edited::of(self.request, self.thread, &view)
    }

    /// The request's message. That may quote what an edit has replaced, so then it names the edit.
    pub(super) fn headline(self) -> String {
        if edits_in(self.request).is_empty() {
            return self.request.message.clone();
        }
        let tool = label(self.request.value["tool"].as_str().unwrap_or_default());
        let Some(Edited {
            edits, mut args, ..
        }) = self.edited()
        else {
            return format!("{tool}, edited");
        };
        let mut headline = format!("{tool}, edited to {}", in_one_line(&edits));
        if let Some(others) = args.as_object_mut() {
            others.retain(|name, _| !edits.contains_key(name));
            if !others.is_empty() {
                headline += &format!(" ({})", in_one_line(others));
            }
        }
        headline
    }

    /// What the thread's owner wrote before the request, oldest first.
    pub(super) fn inputs(self) -> impl DoubleEndedIterator<Item = &'a Value> {
        let before = self
            .thread
            .trace()
            .iter()
            .filter(move |event| event.seq < self.request.event().seq);
        before
            .filter_map(Event::get::<Input>)
            .filter(|input| input.request.is_none())
            .map(|input| &input.value)
    }

    /// An answer, as the visitor may see it.
    fn answer(self, vote: Vote<'_>) -> Value {
        self.visit
            .caller
            .view(self.thread)
            .answer(self.request, vote.value)
    }

    fn own_vote(self) -> Option<Vote<'a>> {
        self.request
            .votes()
            .rfind(|vote| vote.user == self.visit.caller.user.id())
    }

    /// An expiry counts from its time, even before a worker records it.
    fn state(self) -> RequestState {
        let is_late = self
            .request
            .expires_at()
            .is_some_and(|end| end < self.thread.now());
        if is_late && self.request.state() == RequestState::Open {
            RequestState::Expired
        } else {
            self.request.state()
        }
    }

    pub(super) fn is_mine(self) -> bool {
        self.state() == RequestState::Open
            && self.visit.caller.may_answer(self.request, self.thread)
    }

    pub(super) fn needs_me(self) -> bool {
        self.is_mine() && self.own_vote().is_none()
    }

    fn verb(self, vote: Vote<'_>) -> (Tone, &'static str) {
        match self.request.kind {
            RequestKind::Reconcile => (Tone::Good, "decided"),
            RequestKind::Approval if vote.rejects() => (Tone::Plain, "rejected"),
            RequestKind::Approval if !edits_in(self.request).is_empty() => {
                (Tone::Good, "edited and approved")
            }
            RequestKind::Approval => (Tone::Good, "approved"),
            _ if vote.dismissed => (Tone::Plain, "declined"),
            _ => (Tone::Good, "answered"),
        }
    }

    /// Who it is for, its age, its votes and its expiry.
    pub(super) fn summary(self) -> Markup {
        let (request, now, is_open) = (
            self.request,
            self.thread.now(),
            self.state() == RequestState::Open,
        );
        let soon = request
            .expires_at()
            .filter(|end| is_open && end.since(now) < Duration::from_hours(6));
        html! {
            span.meta {
                (brief(&self.thread.opened().owner, 40))
                (relative(request.event().time, now))
                @if let Some(vote) = request.decision() { @let (tone, verb) = self.verb(vote); (badge((tone, label(&verb.replace(' ', "_"))))) }
                @if is_open && request.kind == RequestKind::Reconcile { (badge((Tone::Warn, "In doubt"))) }
                @if is_open && request.quorum > 1 { (badge((Tone::Info, format!("{} of {} votes", request.votes().count(), request.quorum)))) }
                @if let Some(end) = soon { (badge((Tone::Warn, html! { "Expires " (relative(end, now)) }))) }
                @if is_open && !self.needs_me() { (badge((Tone::Plain, if self.is_mine() { "You voted" } else { "For someone else" }))) }
            }
        }
    }

    /// `action` is where its forms post, `form` one that was refused, and `next` the path of the next request.
    pub(super) fn sheet(self, action: &str, form: Option<&Form>, next: Option<&str>) -> Markup {
        let Self {
            visit,
            request,
            thread,
        } = self;
        let ending = html! {
            (self.ending())
            @if let Some(next) = next.filter(|_| !self.needs_me()) {
                div #next { a.button href=(visit.url(next)) data-key="j" { "Next request" } }
            }
        };
        if let Some(effect) = request.effect().and_then(|id| thread.effect(id)) {
            return effect::sheet(
                visit,
                &effect,
                thread,
                html! { (reconcile::choices(self, &effect, action, form)) (ending) },
            );
        }
        let mut messages: Vec<_> = self.inputs().rev().take(MESSAGES + 1).collect();
        let has_more = messages.drain(MESSAGES.min(messages.len())..).count() > 0;
        let owner = &thread.opened().owner;
        let subject = self.subject();
        html! {
            article.card.sheet.stack id=(format!("request-{}", request.id())) {
                header.stack.tight {
                    h2.words { (subject.headline) }
                    p.meta {
                        span { "Asked " (relative(request.event().time, thread.now())) " by the agent " (text(&thread.opened().agent)) }
                        @if let Some(end) = request.expires_at().filter(|_| self.state() == RequestState::Open) {
                            span { "Expires " (relative(end, thread.now())) }
                        }
                        a href=(visit.url(&format!("/threads/{}", thread.id()))) { "Open the thread" }
                    }
                }
                div.pair {
                    div.stack { (subject.action) }
                    div.stack {
                        (section(html! { "What " (text(owner)) " wrote" @if has_more { " last" } }, html! {
                            @for message in messages.iter().rev() { blockquote { (said(message)) } }
                        }))
                        (subject.facts)
                    }
                }
                (self.votes()) (controls(self, &subject, action, form)) (ending)
            }
        }
    }

    /// For a conversation, which shows the user's words already.
    pub(super) fn inline(self, back: &str) -> Markup {
        let request = self.request;
        let subject = self.subject();
        let action = with_query(
            &format!("/requests/{}/answer", request.id()),
            &[("back", back)],
        );
        html! {
            article.card.sheet.stack id=(format!("request-{}", request.id())) {
                h2.words { (subject.headline) }
                @if let Some(effect) = request.effect() {
                    div { a.button href=(self.visit.url(&format!("/effects/{effect}"))) { "See the evidence" } }
                } @else {
                    div.pair { div.stack { (subject.action) } (subject.facts) }
                    (self.votes()) (controls(self, &subject, &action, None))
                }
                (self.ending())
            }
        }
    }

    pub(super) fn subject(self) -> Subject {
        let shown = self.value();
        let mut room = Room::new(SUBJECT_BYTES);
        let headline = text_in(&mut room, &self.headline());
        let mut facts = html! {};
        let action = if self.request.kind == RequestKind::Approval {
            let action = match self.edited() {
                Some(edited) => self.edited_action(&edited, &shown),
                None => asked_action(&mut room, &shown),
            };
            if !shown["facts"].is_null() {
                facts = section(
                    "Facts from your systems",
                    value_in(&mut room, &shown["facts"]),
                );
            }
            action
        } else if shown.is_null() {
            html! {}
        } else {
            section(
                "What it is about",
                html! { div.exact { (value_in(&mut room, &shown)) } },
            )
        };
        Subject {
            headline,
            action: html! { (action) (room.notice()) },
            facts,
            is_whole: !room.is_exceeded(),
        }
    }

    fn edited_action(self, edited: &Edited, asked: &Value) -> Markup {
        let tool = label(asked["tool"].as_str().unwrap_or_default());
        html! {
            (section(html! { "The exact action, as edited: " (text(&tool)) }, html! { div.exact { (value(&edited.args)) } }))
            @if let Some(sent) = &edited.sent {
                @if !sent.payload.is_null() { (section("What was sent", html! { div.exact.small { (value(&sent.payload)) } })) }
                (more("Key and raw arguments", html! { p.small { "Key: " code { (text(&sent.key)) } } (json(&sent.args)) }))
            }
            (more("Before the edit", html! { p.words { (text(&self.request.message)) } (value(&asked["args"])) }))
        }
    }

    fn votes(self) -> Markup {
        let request = self.request;
        html! {
            @if request.quorum > 1 {
                (section(format!("Votes: {} people must agree", request.quorum), html! {
                    @for vote in request.votes() {
                        div {
                            b { (text(vote.user)) } " " (self.verb(vote).1) " " (relative(vote.time, self.thread.now()))
                            @if request.kind != RequestKind::Approval { (value(&self.answer(vote))) }
                        }
                    }
                    @if request.votes().next().is_none() { p.soft { "Nobody has voted yet." } }
                }))
            }
        }
    }

    /// Why there is nothing for the visitor to do, if that is so.
    fn ending(self) -> Markup {
        let Self {
            visit,
            request,
            thread,
        } = self;
        let words = match (self.state(), request.decision()) {
            _ if self.needs_me() => return html! {},
            (_, Some(vote)) => html! {
                @if vote.user == visit.caller.user.id() { b { "You" } } @else {
                    @if visit.caller.may_answer(request, thread) {
                        @let is_fresh = thread.now().since(vote.time) < Duration::from_mins(5);
                        b { "Someone else " @if is_fresh { "just " } "decided this. " }
                    }
                    (text(vote.user))
                }
                " " (self.verb(vote).1) " it " (relative(vote.time, thread.now())) ". " (self.result())
                @if let Some(reason) = self.answer(vote)["reason"].as_str() { p.words { "Reason: " (text(reason)) } }
                @if matches!(request.kind, RequestKind::Question | RequestKind::Interrupt) && !vote.dismissed { (value(&self.answer(vote))) }
            },
            (RequestState::Expired, _) => {
                html! { b { "This request has expired. " } "That counts as a rejection." }
            }
            (RequestState::Closed, _) => {
                html! { b { "No answer is needed any more. " } "The turn was cancelled, or the effect moved on." }
            }
            _ if self.is_mine() => {
                html! { b { "Your vote is recorded. " } "The request waits for other people." }
            }
            _ => html! {
                @match &request.role {
                    Some(role) => { "This waits for someone with the role " b { (text(role)) } ", other than the thread's owner." },
                    None => { "This waits for the thread's owner, " b { (text(&thread.opened().owner)) } "." },
                }
            },
        };
        html! { div.notice.info role="status" id=(format!("ending-{}", request.id())) { (words) } }
    }

    /// What became of the action after the decision.
    fn result(self) -> Markup {
        let asked = self.request.event();
        let is_here = |event: &&Event| is_same_place(event, asked);
        let view = self.visit.caller.view(self.thread);
        let later = self.thread.trace().since(asked.seq + 1).filter(is_here);
        let later: Vec<_> = later.map(|event| view.event(event)).collect();
        let effect = self
            .thread
            .effects()
            .into_iter()
            .find(|effect| effect.events().next().as_ref().is_some_and(is_here));
        let again = later.iter().any(|event| {
            event
                .get::<Request>()
                .is_some_and(|it| it.kind == RequestKind::Approval)
        });
        html! {
            @if let Some(result) = later.iter().find_map(Event::get::<EffectResult>) {
                @let (tone, words) = outcome(result.outcome);
                (badge((tone, format!("{words}{}", known_by(result.known_by)))))
                @if let Some(reason) = result.reason.as_ref().filter(|_| result.outcome == Outcome::Refused) { " " (text(reason)) }
            } @else if let Some(effect) = &effect {
                (badge(effect_state(effect.state())))
            } @else if again {
                (badge((Tone::Warn, "The action changed, so it was asked anew")))
            }
            @if let Some(effect) = effect { " " a href=(self.visit.url(&format!("/effects/{}", effect.id()))) { "Follow the effect" } }
        }
    }

    /// Tells the visitor of their own answer, above the next request.
    pub(super) fn receipt(self) -> Markup {
        html! {
            @if let Some(vote) = self.own_vote() {
                p #receipt .notice.good role="status" {
                    b { "You " (self.verb(vote).1) } " “" (brief(&self.headline(), 120)) "” "
                    @if self.state() == RequestState::Open { "It waits for more votes." } @else { (self.result()) }
                }
            }
        }
    }
}

fn asked_action(room: &mut Room, asked: &Value) -> Markup {
    let tool = label(asked["tool"].as_str().unwrap_or_default());
    let key = asked["key"].as_str().unwrap_or_default();
    html! {
        (section(html! { "The exact action: " (text(&tool)) }, html! { div.exact { (value_in(room, &asked["args"])) } }))
        @if !asked["payload"].is_null() { (section("What is sent", html! { div.exact.small { (value_in(room, &asked["payload"])) } })) }
        (more("Key and raw arguments", html! { p.small { "Key: " code { (text_in(room, key)) } } (json(&asked["args"])) }))
    }
}
