//! A sequence's steps: as its card shows them, and as they stand.

use maud::{Markup, html};
use onceward::trace::{EffectId, EffectRecord, Event, Subcall};
use onceward::{ChildThread, Thread};
use serde_json::Value;

use super::asked::Asked;
use super::links::to_effect;
use crate::console::view::parts::section;
use crate::console::view::room::Room;
use crate::console::view::text::{label, text, text_in};
use crate::console::view::value::value_in;
use crate::console::visit::Visit;
use crate::status::Status;

/// How many sequences a thread's page lists.
const LISTED: usize = 20;

/// The steps and the follow-ups in a card's value.
pub(super) fn planned(room: &mut Room, asked: &Value) -> Markup {
    let steps = asked["steps"].as_array().map_or(&[][..], Vec::as_slice);
    html! {
        @for (index, step) in steps.iter().enumerate() {
            @let tool = label(step["tool"].as_str().unwrap_or_default());
            @let title = html! { "Step " (index + 1) " of " (steps.len()) ": " (text(&tool)) };
            (section(title, planned_step(room, step)))
        }
        @if asked["then"].is_array() {
            (section("Once it is done, these follow", html! { p { (names(room, &asked["then"])) } }))
        }
    }
}

fn planned_step(room: &mut Room, step: &Value) -> Markup {
    html! {
        @if !step["args"].is_null() {
            div.exact { (value_in(room, &step["args"])) }
        }
        @for (field, title) in [("payload", "What is sent"), ("facts", "Facts from your systems")] {
            @if !step[field].is_null() {
                p.soft.small { (title) }
                div.exact.small { (value_in(room, &step[field])) }
            }
        }
        (target(room, step))
        @if step["later"].is_array() {
            p.small { "It also takes this from earlier steps: " (names(room, &step["later"])) }
        } @else if step["exact"] == false {
            p.small { "It will ask a question before it is sent." }
        }
        @if let Some(undo) = step["undo"].as_str() {
            p.soft.small { "If a later step does not happen, " code { (text_in(room, undo)) } " undoes it." }
        } @else if !step["exact"].is_null() {
            p.small { b { "Nothing undoes this step." } }
        }
    }
}

/// The service of a card's action, or of one of its steps.
pub(super) fn target(room: &mut Room, asked: &Value) -> Markup {
    html! {
        @if let Some(target) = asked["target"].as_str() {
            p.small.words { "It goes to " code { (text_in(room, target)) } }
        }
    }
}

fn names(room: &mut Room, list: &Value) -> Markup {
    let names = list.as_array().into_iter().flatten();
    html! {
        @for (index, name) in names.filter_map(Value::as_str).enumerate() {
            @if index > 0 { ", " }
            code { (text_in(room, name)) }
        }
    }
}

/// Says so if the request is about a step or an undo.
pub(super) fn purpose(asked: Asked<'_>) -> Markup {
    let thread = asked.thread;
    let tag = asked.request.event().subcall;
    let mut events = thread.trace().iter();
    let opening = events.find(|event| tag.is_some() && event.subcall == tag);
    let Some(subcall) = opening.and_then(Event::get::<Subcall>) else {
        return html! {};
    };
    let Some(effect) = thread.effect(EffectId::new(thread.id(), subcall.effect)) else {
        return html! {};
    };
    html! {
        p.notice.info {
            @if subcall.step.is_some() {
                "This is a step of " (to_effect(asked.visit, &effect))
                ". If it is rejected, the steps before it are undone."
            } @else {
                "This undoes " (to_effect(asked.visit, &effect))
                ". If it is rejected, that stays done and gets an alarm."
            }
        }
    }
}

/// Each step with its state.
pub(super) fn standing(visit: &Visit, thread: &Thread, sequence: &EffectRecord) -> Markup {
    html! {
        ol.steps.stack.tight {
            @for step in thread.steps(sequence) {
                li.row {
                    (Status::of_step(step.state))
                    @match step.effect {
                        Some(id) => a href=(visit.url(&format!("/effects/{id}"))) { (text(&step.tool)) },
                        None => span { (text(&step.tool)) },
                    }
                }
            }
        }
    }
}

/// A card for each of the thread's latest sequences.
pub(super) fn sequences(visit: &Visit, thread: &Thread) -> Markup {
    let mut sequences = thread.effects();
    sequences.retain(EffectRecord::is_sequence);
    html! {
        @for sequence in sequences.iter().rev().take(LISTED) {
            section.card.stack id=(format!("sequence-{}", sequence.id())) {
                div.row {
                    h2 { "Steps of " (to_effect(visit, sequence)) }
                    (Status::of_effect(sequence, thread, &visit.caller.view(thread)))
                }
                (standing(visit, thread, sequence))
            }
        }
    }
}

/// For the form that cancels a turn.
pub(super) fn cancel_warning(thread: &Thread) -> Markup {
    let effects = thread.open_effects();
    let requests = thread.requests();
    let is_asked_about = requests.iter().any(|request| request.effect().is_some());
    let is_running = |child: &ChildThread| child.background && !child.state.is_over();
    html! {
        @if is_asked_about || effects.iter().any(|effect| !effect.is_sequence()) {
            p {
                b { "An action may have happened already. " }
                "A cancel does not settle that: it is still looked up, and a request about it stays open."
            }
        }
        @if effects.iter().any(EffectRecord::is_sequence) {
            p { b { "A sequence is under way. " } "Unless its last step happens, the steps that it did are undone." }
        }
        @if thread.children().iter().any(is_running) { p { "Background actions go on. Each has a page where it can be cancelled." } }
        @if thread.queue().next().is_some() { p { "Queued messages are answered next." } }
    }
}
