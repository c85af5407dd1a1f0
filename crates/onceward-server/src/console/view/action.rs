//! An action that was submitted from outside.

use maud::{Markup, html};
use onceward::Thread;
use onceward::action::{AGENT, Action};
use serde_json::Value;

use super::parts::section;
use super::text::{label, text};
use super::value::{in_one_line, value};

pub(crate) fn is_action(thread: &Thread) -> bool {
    thread.opened().agent == AGENT
}

/// `None` for a conversation, and for a proposal that needed no person and was not submitted.
pub(crate) fn latest_action(thread: &Thread) -> Option<Action> {
    let latest = thread.action_of_turn(thread.trace().turn());
    latest.filter(|action| !action.was_only_proposed())
}

/// The words of a link to the thread's page.
pub(crate) fn link_words(thread: &Thread) -> &'static str {
    if is_action(thread) {
        "Open the action"
    } else {
        "Open the thread"
    }
}

/// `Refund: 59.00, Order ID 1043`, with the arguments after any edit.
pub(crate) fn action_title(action: &Action) -> String {
    let tool = label(action.tool());
    let mut args = action.args().as_object().cloned().unwrap_or_default();
    args.extend(action.edits().clone());
    if args.is_empty() {
        tool
    } else {
        format!("{tool}: {}", in_one_line(&args))
    }
}

/// What the caller gave beside the call: its note, scope and metadata.
pub(crate) fn callers_context(action: &Action) -> Markup {
    let caller = &action.thread().opened().owner;
    let metadata = action.metadata();
    html! {
        @if let Some(note) = action.note() {
            (section(html! { "Note from " (text(caller)) }, html! {
                blockquote { p.words { (text(note)) } }
                p.soft.small { "The caller's own words. Nothing has checked them." }
            }))
        }
        @if let Some(scope) = action.scope() {
            (section("Scope", html! { p.words { code { (text(scope)) } } }))
        }
        @if !metadata.is_empty() {
            (section("Metadata", value(&Value::from(metadata.clone()))))
        }
    }
}
