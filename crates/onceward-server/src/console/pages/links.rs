//! Links from one action to another that explains it.

use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{Body, EffectRecord, EffectState, Event, Outcome};

use super::search::is_made_up;
use crate::console::site::with_query;
use crate::console::view::text::{brief, label};
use crate::console::visit::Visit;

/// `Refund refund-1042`. A follow-up may have the key of the action that it follows, so the kind is named too.
pub(super) fn effect_name(kind: &str, key: &str) -> Markup {
    html! {
        (brief(&label(kind), 60))
        @if !key.is_empty() && !is_made_up(key) { " " span.key { (brief(key, 60)) } }
    }
}

pub(super) fn to_effect(visit: &Visit, effect: &EffectRecord) -> Markup {
    let action = &effect.intent().action;
    html! {
        a href=(visit.url(&format!("/effects/{}", effect.id()))) { (effect_name(&action.kind, &action.key)) }
    }
}

/// If the effect was sent for another's sake: what it is to that one, and that one.
pub(super) fn relation(
    effect: &EffectRecord,
    thread: &Thread,
) -> Option<(&'static str, EffectRecord)> {
    match thread.sent_for(effect) {
        Some(sequence) if sequence.is_sequence() => Some(("A step of", sequence)),
        Some(undone) => Some(("It undoes", undone)),
        None => Some(("A follow-up of", thread.followed_up(effect)?)),
    }
}

/// The effect that has the key which this event ran into. Another thread's is for those who see all effects.
pub(super) fn to_key_holder(visit: &Visit, thread: &Thread, event: &Event) -> Markup {
    let path = match &event.body {
        Body::Sleep(sleep) => sleep
            .key_holder
            .filter(|id| id.thread() == thread.id() || visit.sees_effects())
            .map(|id| format!("/effects/{id}")),
        Body::EffectResult(result)
            if matches!(result.outcome, Outcome::AlreadyDone | Outcome::Conflict) =>
        {
            let action = result.action.as_ref();
            action.and_then(|action| done_before(visit, thread, &action.kind, &action.key))
        }
        _ => None,
    };
    html! { @if let Some(path) = path { " " a href=(visit.url(&path)) { "See that action" } } }
}

fn done_before(visit: &Visit, thread: &Thread, kind: &str, key: &str) -> Option<String> {
    let own = thread.effects().into_iter().rfind(|effect| {
        let action = &effect.intent().action;
        action.kind == kind && action.key == key && effect.state() == EffectState::Done
    });
    match own {
        Some(effect) => Some(format!("/effects/{}", effect.id())),
        None if visit.sees_effects() => Some(with_query("/effects", &[("q", key)])),
        None => Some(with_query("/", &[("q", key), ("state", "decided")])),
    }
}
