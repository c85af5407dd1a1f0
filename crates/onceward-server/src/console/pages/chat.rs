//! A thread as a conversation, and the stream that keeps it live.

use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use onceward::trace::{
    Body, Child, EffectId, EffectRecord, Event, Input, ModelOutput, RequestId, RequestRecord,
    State, ThreadId,
};
use onceward::{Thread, Update};
use serde_json::Value;

use super::asked::Asked;
use super::family::{Below, status_of};
use super::links::{effect_name, relation, to_effect, to_key_holder};
use super::request::inline;
use crate::console::view::input::said;
use crate::console::view::parts::explained;
use crate::console::view::room::{Room, SERIES_BYTES};
use crate::console::view::text::{brief, count, flat, label, text};
use crate::console::view::time::relative;
use crate::console::view::timeline::{self, background_status, has_several_agents};
use crate::console::view::value::value;
use crate::console::visit::Visit;
use crate::extract::Id;
use crate::service::Result;
use crate::service::edit::is_same_place;
use crate::status::Status;

const WINDOW: usize = 200;
/// How many calls of one reply the conversation names.
const CALLS: usize = 100;
/// How many of a sub-agent's latest effects it shows.
const CHILD_EFFECTS: usize = 10;
/// How many of its cards have their key checked. Each costs a query.
const KEYS_CHECKED: usize = 20;

/// The events that one page shows, as the visitor may see them.
pub(super) struct Window {
    pub(super) events: Vec<Event>,
    pub(super) start: u64,
    pub(super) is_latest: bool,
    /// Each event as the conversation shows it.
    lines: Vec<Markup>,
    below: Below,
    /// The open requests whose key another action has used.
    with_done_key: Vec<RequestId>,
}

impl Window {
    pub(super) async fn read(visit: &Visit, thread: &Thread, before: Option<u64>) -> Result<Self> {
        let below = Below::read(visit, thread).await?;
        let mut with_done_key = Vec::new();
        for (request, asking) in requests_in(thread, &below).into_iter().take(KEYS_CHECKED) {
            if visit.caller.is_key_done(&request, asking).await? {
                with_done_key.push(request.id());
            }
        }
        let chat = Chat {
            visit,
            thread,
            below: &below,
            names_agents: has_several_agents(thread),
        };
        let trace = thread.trace();
        let view = visit.caller.view(thread);
        let end = before.unwrap_or(u64::MAX).min(trace.len());
        let mut room = Room::new(SERIES_BYTES);
        let mut events = Vec::new();
        let mut lines = Vec::new();
        for event in (0..end).rev().take(WINDOW).filter_map(|seq| trace.get(seq)) {
            let event = view.event(event);
            let in_chat = chat.line(&event);
            let in_timeline = timeline::item(visit, thread, &event, true);
            if !room.fits(in_chat.0.len() + in_timeline.0.len()) {
                break;
            }
            events.push(event);
            lines.push(in_chat);
        }
        events.reverse();
        lines.reverse();
        Ok(Self {
            start: end - events.len() as u64,
            events,
            is_latest: end == trace.len(),
            lines,
            below,
            with_done_key,
        })
    }
}

/// Its forms lead `back` to this path.
pub(super) fn conversation(visit: &Visit, thread: &Thread, window: &Window, back: &str) -> Markup {
    let events = thread.trace().len();
    let stream = window
        .is_latest
        .then(|| visit.url(&format!("/threads/{}/stream", thread.id())));
    html! {
        div #chat .chat role="log" aria-label="Messages" data-events=(events) data-stream=[stream] {
            @if window.start > 0 { p.aside { "Earlier messages are with the thread's earlier events." } }
            @for line in &window.lines { (line) }
            @if window.is_latest {
                p #draft .said.words data-keep aria-hidden="true" {}
                (open_requests(visit, thread, window, back))
                @if thread.state() == State::Failed { (stop(visit, thread)) }
                (queued(thread))
            }
        }
    }
}

fn stop(visit: &Visit, thread: &Thread) -> Markup {
    let status = Status::of_thread(thread, &visit.caller.view(thread));
    html! {
        p #failure .notice.(status.tone) {
            b { (status.label) ". " } (text(&status.sentence))
            @if let Some(time) = thread.wake_at() {
                span.block { "It is taken up again " (relative(time.max(thread.now()), thread.now())) "." }
            }
        }
    }
}

/// The user's messages that wait for the thread to be free.
fn queued(thread: &Thread) -> Markup {
    let mut room = Room::new(SERIES_BYTES);
    let messages = thread.queue().filter(|input| input.background.is_none());
    let bubbles = messages.map(|input| said(&input.value));
    let bubbles: Vec<_> = bubbles
        .take_while(|bubble| room.fits(bubble.0.len()))
        .collect();
    html! {
        @for (index, bubble) in bubbles.iter().enumerate() {
            div.said.user.queued id=(format!("in-queue-{index}")) {
                span.speaker { "Queued until this turn is over" } (bubble)
            }
        }
        @if room.is_exceeded() { p #more-queued .aside { "More messages are queued." } }
    }
}

/// The card with the window's timeline, on the page at `here`.
pub(super) fn events(visit: &Visit, thread: &Thread, window: &Window, here: &str) -> Markup {
    let earlier = format!("{here}?before={}", window.start);
    html! {
        section.card.stack {
            h2 { "Timeline" }
            @if window.start > 0 { a #earlier href=(visit.url(&earlier)) { "Earlier events" } }
            (timeline::timeline(visit, thread, window.events.iter(), true))
            @if !window.is_latest { a #latest href=(visit.url(here)) { "Latest events" } }
        }
    }
}

/// The thread's own, those of its sub-agents, and those of its background actions, each with the thread that asks.
fn requests_in<'a>(thread: &'a Thread, below: &'a Below) -> Vec<(RequestRecord, &'a Thread)> {
    let mut open = Vec::new();
    for request in thread.requests() {
        // Only the thread that asks has the votes.
        let asking = below.get(request.id().thread());
        let own = asking.and_then(|asking| Some((asking.request(request.id())?, asking)));
        open.push(own.unwrap_or((request, thread)));
    }
    for action in below.background_actions() {
        open.extend(
            action
                .requests()
                .into_iter()
                .map(|request| (request, action)),
        );
    }
    open
}

pub(super) fn open_requests(visit: &Visit, thread: &Thread, window: &Window, back: &str) -> Markup {
    let mut room = Room::new(SERIES_BYTES);
    let mut cards = Vec::new();
    for (request, asking) in requests_in(thread, &window.below) {
        let is_key_done = window.with_done_key.contains(&request.id());
        let card = inline(Asked::new(visit, &request, asking), is_key_done, back);
        if !room.fits(card.0.len()) {
            break;
        }
        cards.push(card);
    }
    html! {
        @for card in cards { (card) }
        @if room.is_exceeded() {
            p #more-requests .aside { a href=(visit.url("/")) { "More requests wait in the inbox" } }
        }
    }
}

struct Chat<'a> {
    visit: &'a Visit,
    thread: &'a Thread,
    below: &'a Below,
    names_agents: bool,
}

impl Chat<'_> {
    fn line(&self, event: &Event) -> Markup {
        let id = format!("said-{}", event.seq);
        let note = match &event.body {
            Body::Input(input) if input.request.is_none() => return self.input(&id, input),
            Body::ModelOutput(output) if !output.hidden => return self.reply(&id, event, output),
            // One line follows an effect from its first attempt to its end.
            Body::EffectIntent(intent) if intent.attempt == 1 => {
                let effect = self
                    .thread
                    .effect(EffectId::new(self.thread.id(), intent.effect));
                effect.map(|effect| self.effect(&effect, self.thread))
            }
            Body::EffectResult(result) if result.effect.is_none() => self.unsent(event),
            Body::Sleep(_) => self.sleep(event),
            Body::Child(child) => Some(self.child(child)),
            Body::Handoff(handoff) => {
                Some(html! { "Handed over to the agent " b { (brief(&handoff.agent, 100)) } })
            }
            Body::Cancelled(_) => Some(html! { "The turn was cancelled" }),
            _ => None,
        };
        html! { @if let Some(note) = note { p.note id=(id) { (note) } } }
    }

    fn input(&self, id: &str, input: &Input) -> Markup {
        html! {
            @if let Some(outcome) = &input.background {
                p.note.runtime id=(id) {
                    "Onceward told the agent about "
                    a href=(self.visit.url(&format!("/threads/{}", outcome.thread))) { (brief(&label(&outcome.tool), 100)) }
                    ": " (explained(&background_status(outcome)))
                }
            } @else if self.thread.parent().is_some() {
                div.said.task id=(id) { span.speaker { "The calling agent" } (said(&input.value)) }
            } @else {
                div.said.user id=(id) { span.unseen { "The user: " } (said(&input.value)) }
            }
        }
    }

    fn reply(&self, id: &str, event: &Event, output: &ModelOutput) -> Markup {
        let is_silent = output.text.trim().is_empty() && output.data.is_null();
        html! {
            @if !is_silent {
                div.said id=(id) {
                    @if self.names_agents {
                        span.speaker { (brief(self.thread.agent_at(event), 100)) }
                    } @else {
                        span.unseen { "The agent: " }
                    }
                    @if output.data.is_null() {
                        p.words { (text(&output.text)) }
                    } @else {
                        (value(&output.data))
                    }
                }
            }
            @if output.cut_off {
                p.note id=(format!("{id}-end")) { "The reply was cut off at the model's limit on output." }
            } @else if is_silent && output.calls.is_empty() {
                p.note id=(format!("{id}-end")) { "The agent's reply was empty." }
            }
            @for (index, call) in output.calls.iter().enumerate().take(CALLS) {
                p.note id=(format!("{id}-{index}")) { "Called " code { (brief(&call.tool, 200)) } }
            }
            @if output.calls.len() > CALLS {
                p.note { "And " (count((output.calls.len() - CALLS) as u64, "more call", "more calls")) }
            }
        }
    }

    fn effect(&self, effect: &EffectRecord, thread: &Thread) -> Markup {
        let status = Status::of_effect(effect, thread, &self.visit.caller.view(thread));
        html! {
            (to_effect(self.visit, effect))
            @if let Some((words, other)) = relation(effect, thread) {
                " (" (words.to_lowercase()) " " (brief(&other.intent().action.kind, 60)) ")"
            }
            " " (explained(&status))
        }
    }

    /// An action that ended with nothing sent.
    fn unsent(&self, event: &Event) -> Option<Markup> {
        let status = Status::of_result(event, self.thread)?;
        Some(html! {
            (self.tool_of(event)) " " (explained(&status)) (to_key_holder(self.visit, self.thread, event))
        })
    }

    /// A wait is told only while it lasts. An effect's own line tells of its later attempts.
    fn sleep(&self, event: &Event) -> Option<Markup> {
        let status = Status::of_sleep(event)?;
        let trace = self.thread.trace();
        let ends_it =
            |later: &Event| is_same_place(later, event) || matches!(later.body, Body::Cancelled(_));
        let effects = self.thread.open_effects();
        let is_of_effect = effects
            .iter()
            .flat_map(|it| it.events())
            .any(|it| it.seq == event.seq);
        if is_of_effect || trace.since(event.seq + 1).any(ends_it) {
            return None;
        }
        Some(html! {
            (self.tool_of(event)) " " (explained(&status)) (to_key_holder(self.visit, self.thread, event))
        })
    }

    fn tool_of(&self, event: &Event) -> Markup {
        let call = event.call.and_then(|call| self.thread.trace().call(call));
        let tool = call.map_or(event.origin().unwrap_or_default(), |call| &call.tool);
        effect_name(tool, "")
    }

    fn child(&self, child: &Child) -> Markup {
        let own = self.below.get(child.thread);
        let name = if child.background {
            brief(&label(&child.name), 100)
        } else {
            brief(&child.name, 100)
        };
        html! {
            @if child.background { "In the background: " } @else { "Sub-agent: " }
            @if own.is_some() || self.visit.caller.may_manage(self.thread) {
                a href=(self.visit.url(&format!("/threads/{}", child.thread))) { (name) }
            } @else {
                (name)
            }
            @match own {
                Some(own) if child.background => { " " (explained(&status_of(self.visit, own))) },
                Some(own) => {
                    " " (status_of(self.visit, own))
                    @for effect in own.effects().iter().rev().take(CHILD_EFFECTS).rev() {
                        span.block { (self.effect(effect, own)) }
                    }
                },
                None => {},
            }
        }
    }
}

/// The model's words as they arrive, and a hint whenever the page should be read again.
pub(in crate::console) async fn stream(visit: Visit, Id(id): Id<ThreadId>) -> Result<Response> {
    let caller = &visit.caller;
    let thread = visit.caller.thread(id).await?;
    let follow = caller.follow(caller.stream_slot()?, &thread, thread.trace().len());
    let news = futures_util::stream::unfold(follow, |mut follow| async {
        let (name, data) = match follow.next().await?.ok()? {
            Update::Delta(words) => ("delta", Value::from(flat(&words))),
            Update::Reset => ("reset", Value::Null),
            Update::Event(event) if event.get::<ModelOutput>().is_some() => {
                ("replied", event.seq.into())
            }
            _ => ("changed", Value::Null),
        };
        Some((
            Ok::<_, Infallible>(sse::Event::default().event(name).data(data.to_string())),
            follow,
        ))
    });
    // The browser comes back by itself, and that checks its session anew.
    let news = futures_util::StreamExt::take_until(
        news,
        tokio::time::sleep(std::time::Duration::from_mins(10)),
    );
    Ok((
        [("x-accel-buffering", "no")],
        Sse::new(news).keep_alive(KeepAlive::new()),
    )
        .into_response())
}
