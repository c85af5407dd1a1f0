//! What a user wrote to open a turn.

use maud::{Markup, html};
use onceward::model::UserMessage;
use serde::Deserialize;
use serde_json::Value;

use super::text::{count, text};
use super::value::value;

/// A turn's input on one line, for titles and for search.
pub(crate) fn input_text(input: &Value) -> String {
    UserMessage::deserialize(input)
        .ok()
        .filter(|message| !message.text.is_empty())
        .map_or_else(|| input.to_string(), |message| message.text)
}

/// A turn's input in full. Images are counted and not loaded: they may be on any host.
pub(crate) fn said(input: &Value) -> Markup {
    html! {
        @if let Ok(message) = UserMessage::deserialize(input) {
            p.words { (text(&message.text)) }
            @if !message.images.is_empty() {
                p.soft.small { "With " (count(message.images.len() as u64, "image", "images")) }
            }
        } @else {
            (value(input))
        }
    }
}
