//! A thread as a conversation, and the stream that keeps it live.

use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use onceward::trace::{
    Body, EffectId, Event, Failure, FailureKind, Input, ModelOutput, Released, Sleep, SleepReason,
    State, ThreadId,
};
use onceward::{Thread, Update};
use serde_json::Value;

use super::asked::Asked;
use super::request::inline;
use super::steps;
use crate::console::view::input::said;
use crate::console::view::parts::{badge, effect_standing, outcome};
use crate::console::view::room::{Room, SERIES_BYTES};
use crate::console::view::text::{brief, count, flat, text};
use crate::console::view::time::relative;
use crate::console::view::timeline::{self, known_by};
use crate::console::view::value::value;
use crate::console::visit::Visit;
use crate::extract::Id;
use crate::service::Result;

const WINDOW: usize = 200;
/// How many calls of one reply the conversation names.
const CALLS: usize = 100;

/// The events that one page shows, as the visitor may see them.
pub(super) struct Window {
    pub(super) events: Vec<Event>,
    pub(super) start: u64,
    pub(super) is_latest: bool,
}

impl Window {
    pub(super) fn new(visit: &Visit, thread: &Thread, before: Option<u64>) -> Self {
        let trace = thread.trace();
        let view = visit.caller.view(thread);
        let end = before.unwrap_or(u64::MAX).min(trace.len());
        let mut room = Room::new(SERIES_BYTES);
        let mut events = Vec::new();
        for event in (0..end).rev().take(WINDOW).filter_map(|seq| trace.get(seq)) {
            let event = view.event(event);
            let in_chat = line(visit, thread, &event);
            let in_timeline = timeline::item(thread, &event, true);
            if !room.fits(in_chat.0.len() + in_timeline.0.len()) {
                break;
            }
            events.push(event);
        }
        events.reverse();
        Self {
            start: end - events.len() as u64,
            events,
            is_latest: end == trace.len(),
        }
    }
}

/// Its forms lead `back` to this path.
pub(super) fn conversation(visit: &Visit, thread: &Thread, window: &Window, back: &str) -> Markup {
    let events = thread.trace().len();
    let stream = window
        .is_latest
        .then(|| visit.url(&format!("/threads/{}/stream", thread.id())));
    let failure = window
        .events
        .iter()
        .rev()
        .find_map(Event::get::<Failure>)
        .filter(|_| thread.state() == State::Failed);
    html! {
        div #chat .chat role="log" aria-label="Messages" data-events=(events) data-stream=[stream] {
            @if window.start > 0 { p.aside { "Earlier messages are with the thread's earlier events." } }
            @for event in &window.events { (line(visit, thread, event)) }
            @if window.is_latest {
                p #draft .said.words data-keep aria-hidden="true" {}
                (open_requests(visit, thread, back))
                @if let Some(failure) = failure {
                    div #failure .notice.warn {
                        b {
                            @if matches!(failure.kind, FailureKind::Attempt(_)) {
                                "An attempt did not settle. "
                            } @else {
                                "The turn failed. "
                            }
                        }
                        @if let Some(time) = thread.wake_at() {
                            "It is taken up again " (relative(time.max(thread.now()), thread.now())) "."
                        }
                        p.words { (text(&failure.message)) }
                    }
                }
            }
        }
    }
}

/// The card with the window's timeline, on the page at `here`.
pub(super) fn events(visit: &Visit, thread: &Thread, window: &Window, here: &str) -> Markup {
    let earlier = format!("{here}?before={}", window.start);
    html! {
        section.card.stack {
            h2 { "Timeline" }
            @if window.start > 0 { a #earlier href=(visit.url(&earlier)) { "Earlier events" } }
            (timeline::timeline(thread, window.events.iter(), true))
            @if !window.is_latest { a #latest href=(visit.url(here)) { "Latest events" } }
        }
    }
}

pub(super) fn open_requests(visit: &Visit, thread: &Thread, back: &str) -> Markup {
    let mut room = Room::new(SERIES_BYTES);
    let mut cards = Vec::new();
    for request in &thread.requests() {
        let card = inline(Asked::new(visit, request, thread), back);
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

fn line(visit: &Visit, thread: &Thread, event: &Event) -> Markup {
    let id = format!("said-{}", event.seq);
    html! {
        @match &event.body {
            Body::Input(Input { request: None, value, .. }) => div.said.user id=(id) {
                span.unseen { "The user: " } (said(value))
            },
            Body::ModelOutput(output) if !output.hidden => {
                @if !output.text.is_empty() || !output.data.is_null() {
                    div.said id=(id) {
                        span.unseen { "The agent: " }
                        @if output.data.is_null() {
                            p.words { (text(&output.text)) }
                        } @else {
                            (value(&output.data))
                        }
                    }
                }
                @for (index, call) in output.calls.iter().enumerate().take(CALLS) {
                    p.aside id=(format!("{id}-{index}")) { "Called " code { (brief(&call.tool, 200)) } }
                }
                @if output.calls.len() > CALLS {
                    p.aside { "And " (count((output.calls.len() - CALLS) as u64, "more call", "more calls")) }
                }
            },
            Body::EffectResult(result) => p.aside id=(id) {
                @let (tone, words) = outcome(result.outcome);
                (badge((tone, format!("{words}{}", known_by(result.known_by)))))
                @if let (Some(tag), Some(action)) = (result.effect, &result.action) {
                    a href=(visit.url(&format!("/effects/{}", EffectId::new(thread.id(), tag)))) {
                        (brief(&action.key, 60))
                    }
                } @else if event.subcall.is_some() {
                    code { (brief(event.origin().unwrap_or_default(), 200)) }
                }
            },
            Body::Released(Released { undone: true, effect, .. }) => p.aside id=(id) {
                @if let Some(undone) = thread.effect(EffectId::new(thread.id(), *effect)) {
                    (badge(effect_standing(&undone))) (steps::link(visit, &undone))
                }
            },
            Body::Sleep(Sleep { reason: SleepReason::Hold, .. }) => p.aside id=(id) {
                "Waiting for the hold to be lifted"
            },
            Body::Cancelled(_) => p.aside id=(id) { "The turn was cancelled" },
            _ => {},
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
