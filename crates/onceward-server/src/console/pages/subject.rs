//! What a request asks about: its message, its action and the facts.

use maud::{Markup, html};
use onceward::trace::RequestKind;
use serde_json::Value;

use super::asked::Asked;
use super::steps;
use crate::console::view::parts::{more, section};
use crate::console::view::room::{Room, SUBJECT_BYTES};
use crate::console::view::text::{label, text, text_in};
use crate::console::view::value::{json, value, value_in};
use crate::service::edit::Edited;

pub(super) struct Subject {
    pub(super) headline: Markup,
    pub(super) action: Markup,
    pub(super) facts: Markup,
    /// Whether none of it had to be cut.
    pub(super) is_whole: bool,
}

impl Subject {
    pub(super) fn of(asked: Asked<'_>) -> Self {
        let shown = asked.value();
        let mut room = Room::new(SUBJECT_BYTES);
        let headline = text_in(&mut room, &asked.headline());
        let mut action = html! {};
        let mut facts = html! {};
        if asked.request.kind == RequestKind::Approval {
            action = match asked.edited() {
                Some(edited) => edited_action(&mut room, &edited, &asked.request.message, &shown),
                None => asked_action(&mut room, &shown),
            };
            if !shown["facts"].is_null() {
                let fields = value_in(&mut room, &shown["facts"]);
                facts = section("Facts from your systems", fields);
            }
        } else if !shown.is_null() {
            let fields = value_in(&mut room, &shown);
            action = section("What it is about", html! { div.exact { (fields) } });
        }
        Self {
            headline,
            action: html! { (action) (room.notice()) },
            facts,
            is_whole: !room.is_exceeded(),
        }
    }
}

fn asked_action(room: &mut Room, asked: &Value) -> Markup {
    let tool = label(asked["tool"].as_str().unwrap_or_default());
    let title = html! { "The exact action: " (text(&tool)) };
    let key = text_in(room, asked["key"].as_str().unwrap_or_default());
    html! {
        (section(title, html! { div.exact { (value_in(room, &asked["args"])) } }))
        @if !asked["payload"].is_null() {
            (section("What is sent", html! { div.exact.small { (value_in(room, &asked["payload"])) } }))
        }
        (steps::target(room, asked))
        (steps::planned(room, asked))
        (raw(key, &asked["args"]))
    }
}

fn edited_action(room: &mut Room, edited: &Edited, message: &str, asked: &Value) -> Markup {
    let tool = label(asked["tool"].as_str().unwrap_or_default());
    let title = html! { "The exact action, as edited: " (text(&tool)) };
    html! {
        (section(title, html! { div.exact { (value(&edited.args)) } }))
        @if let Some(sent) = &edited.sent {
            @if !sent.payload.is_null() {
                (section("What was sent", html! { div.exact.small { (value(&sent.payload)) } }))
            }
            (raw(text(&sent.key), &sent.args))
        }
        (more("Before the edit", html! {
            p.words { (text(message)) }
            (value(&asked["args"]))
            (steps::planned(room, asked))
        }))
    }
}

fn raw(key: Markup, args: &Value) -> Markup {
    let body = html! {
        p.small { "Key: " code { (key) } }
        (json(args))
    };
    more("Key and raw arguments", body)
}
