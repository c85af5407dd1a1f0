//! One effect, with all its evidence.

use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{
    Alarm, EffectIntent, EffectLookUp, EffectRecord, EffectResult, EffectState, Event, Finding,
    Input, Request, Timestamp,
};
use serde_json::{Map, Value};

use super::asked::Asked;
use super::links::{relation, to_effect};
use super::search::is_made_up;
use super::{reconcile, steps};
use crate::console::site::with_query;
use crate::console::view::action::link_words;
use crate::console::view::parts::{Tone, badge, more, section};
use crate::console::view::text::{count, label, text};
use crate::console::view::time::{exact, relative};
use crate::console::view::timeline::timeline;
use crate::console::view::value::value;
use crate::console::visit::Visit;
use crate::service::edit::edits_of;
use crate::status::Status;

/// Looking goes on for as long as the doubt lasts, and old look-ups would push the choices off the screen.
const LATEST_LOOK_UPS: usize = 2;

/// `same_key` goes above the evidence, and `controls` below it.
pub(super) fn sheet(
    visit: &Visit,
    effect: &EffectRecord,
    thread: &Thread,
    same_key: &Markup,
    controls: Markup,
) -> Markup {
    let view = visit.caller.view(thread);
    let events: Vec<_> = effect.events().map(|event| view.event(event)).collect();
    let Some(intent) = events.iter().find_map(Event::get::<EffectIntent>) else {
        return html! {};
    };
    let look_ups: Vec<_> = events
        .iter()
        .filter(|event| event.get::<EffectLookUp>().is_some())
        .collect();
    let old = &look_ups[..look_ups.len().saturating_sub(LATEST_LOOK_UPS)];
    let is_old = |event: &Event| {
        event.get::<EffectLookUp>().is_some()
            && old.last().is_some_and(|last| event.seq <= last.seq)
    };
    let action = &intent.action;
    let id = effect.id();
    let is_edited = !edits_of(effect, thread).is_empty();
    let status = Status::apart_from_alarms(effect, thread, &view);
    html! {
        article.card.sheet.stack id=(format!("effect-{id}")) {
            header.stack.tight {
                div.row {
                    h2 {
                        (text(&label(&action.kind)))
                        @if !is_made_up(&action.key) { " " span.key { (text(&action.key)) } }
                    }
                    @if effect.has_open_alarm() { (Status::of_effect(effect, thread, &view)) }
                    (status)
                    @if is_edited {
                        (badge((Tone::Info, "Edited by the approver")))
                    }
                }
                @if !effect.has_open_alarm() { p.words { (text(&status.sentence)) } }
                p.meta {
                    span { "For " (visit.person(&thread.opened().owner)) }
                    @for approver in &intent.approvers {
                        span {
                            "Approved by " (visit.person(approver))
                            @if let Some(time) = approval_time(effect, thread, approver) { " at " (exact(time, thread.now())) }
                        }
                    }
                    @if let Some(target) = &action.target { span { "Sent to " (text(target)) } }
                    @if let Some((words, other)) = relation(effect, thread) {
                        span { (words) " " (to_effect(visit, &other)) }
                    }
                    a href=(visit.url(&format!("/threads/{}", thread.id()))) { (link_words(thread)) }
                }
            }
            @for (index, alarm) in events.iter().filter_map(Event::get::<Alarm>).filter(|_| effect.has_open_alarm()).enumerate() {
                p.notice.bad id=(format!("alarm-{index}")) {
                    b { "Alarm: " } (text(&alarm.message)) ". Check the service's books."
                }
            }
            @if let Some(state) = thread.undo_state(effect) {
                p #undoing .notice.info {
                    b { "Its undo is under way. " } (Status::of_step(state))
                }
            }
            (same_key)
            div #evidence .pair {
                div.stack {
                    @if effect.is_sequence() {
                        (section("Steps", steps::standing(visit, thread, effect)))
                    } @else {
                        (search_key(intent))
                    }
                    (section(html! { "The exact action: " (text(&label(&action.kind))) }, html! {
                        div.exact { (value(&action.args)) }
                    }))
                    @if is_made_up(&action.key) { (more("Key", html! { code { (text(&action.key)) } })) }
                    @if !action.facts.is_null() { (section("Facts from your systems", value(&action.facts))) }
                    @if !action.payload.is_null() { (more("What was sent", value(&action.payload))) }
                    @if let Some(result) = events.iter().find_map(Event::get::<EffectResult>).filter(|result| !result.data.is_null()) {
                        (section("The service's reply", value(&result.data)))
                    }
                    (audit_values(view.audit(effect)))
                }
                (section("Attempts and look-ups", html! {
                    (timeline(visit, thread, events.iter().filter(|event| !is_old(event) && event.get::<Request>().is_none()), false))
                    @if !old.is_empty() {
                        (more(&count(old.len() as u64, "earlier look-up", "earlier look-ups"), timeline(visit, thread, old.iter().copied(), false)))
                    }
                    @if effect.state().is_open() && !effect.is_sequence() { (outlook(effect, thread)) }
                }))
            }
            (controls)
        }
    }
}

/// When this person gave the answer that let the effect through.
fn approval_time(effect: &EffectRecord, thread: &Thread, approver: &str) -> Option<Timestamp> {
    let first = effect.events().next()?;
    // A step is approved with its sequence.
    let sequence = thread.sent_for(effect).filter(EffectRecord::is_sequence);
    let call = sequence
        .and_then(|it| it.events().next()?.call)
        .or(first.call);
    let answers = || {
        let before = (0..first.seq)
            .rev()
            .filter_map(|seq| thread.trace().get(seq));
        before.filter(|event| {
            let is_answer = event.get::<Input>().is_some_and(|it| it.request.is_some());
            is_answer && event.turn == first.turn && event.actor.as_deref() == Some(approver)
        })
    };
    let of_call = answers().find(|event| event.call == call);
    Some(of_call.or_else(|| answers().next())?.time)
}

fn search_key(intent: &EffectIntent) -> Markup {
    let key = html! {
        p.search-key.row.apart {
            code { (intent.idempotency_key()) }
            button.quiet.scripted-only type="button" data-action="copy" { "Copy" }
        }
    };
    section("Search for this key at the service", key)
}

pub(super) fn audit_values(values: Map<String, Value>) -> Markup {
    html! { @if !values.is_empty() { (section("Kept on the receipt", value(&values.into()))) } }
}

fn outlook(effect: &EffectRecord, thread: &Thread) -> Markup {
    let recovery = effect.intent().recovery;
    html! {
        p #outlook .soft.small {
            "When an outcome is unknown, Onceward " (recovery) ". "
            @if let Some(deadline) = effect.doubt_deadline() {
                "The latest attempt could leave until " (exact(deadline, thread.now())) ". "
            }
            @if effect.look_ups().any(|(_, look_up)| look_up.finding == Finding::Absent) {
                "Finding nothing is no proof, since a request can arrive late. "
            }
            @if let Some(time) = thread.wake_at().filter(|time| *time > thread.now()) {
                "Next check " (relative(time, thread.now())) "."
            }
        }
    }
}

/// The sheet with whatever the visitor can do now. Its forms lead `back` to this path. `undo` is the tool that
/// would undo the effect.
pub(super) fn with_controls(
    visit: &Visit,
    effect: &EffectRecord,
    thread: &Thread,
    back: &str,
    undo: Option<&str>,
    same_key: &Markup,
) -> Markup {
    let id = effect.id();
    let caller = &visit.caller;
    let back_from = |path: String| with_query(&path, &[("back", back)]);
    let controls = match thread
        .requests()
        .iter()
        .find(|request| request.effect() == Some(id))
    {
        Some(request) => {
            let asked = Asked::new(visit, request, thread);
            html! {
                (reconcile::choices(asked, effect, &back_from(format!("/requests/{}/answer", request.id())), None))
                @if !asked.needs_me() {
                    p #others .notice.info { "This waits for an operator other than the thread's owner." }
                }
            }
        }
        None if effect.state().is_open() && effect.is_sequence() => html! {},
        None if effect.state().is_open() => html! {
            div #recovering .notice.info.row.apart {
                span {
                    b { "No decision is needed yet. " }
                    "If recovery cannot settle this, an operator is asked here."
                }
                @if caller.may_manage(thread) {
                    (visit.deciding_form(&back_from(format!("/threads/{}/resume", thread.id())), "", html! {
                        button { "Check now" }
                    }))
                }
            }
        },
        None if effect.state() == EffectState::Done && caller.is_operator() => html! {
            @if let Some(tool) = undo {
                (undo_form(visit, tool, &back_from(format!("/effects/{id}/undo"))))
            }
            details #release .more {
                summary { "Release the key" }
                (visit.deciding_form(&back_from(format!("/effects/{id}/release")), "stack tight", html! {
                    p {
                        "Do this only if the action was undone at the service, as with a refund that bounced. An agent can then do it again, and its amount goes back to any budgets."
                    }
                    div.inline-form {
                        div.field {
                            label for="why" { "Why is the key released?" }
                            input #why name="reason" required maxlength="4000" autocomplete="off";
                        }
                        button.danger { "Release" }
                    }
                }))
            }
        },
        None => html! {},
    };
    let alarm = html! {
        @if effect.has_open_alarm() && caller.is_operator() {
            // A further alarm gets a new form, so that a note about one is not sent for the other.
            details.more id=(format!("acknowledge-{}", effect.alarms().count())) {
                summary { "Acknowledge the alarm" }
                (visit.deciding_form(&back_from(format!("/effects/{id}/acknowledge")), "stack tight", html! {
                    input type="hidden" name="alarms" value=(effect.alarms().count());
                    p { "This takes it off the list of alarms. It changes nothing at the service." }
                    @if thread.sent_for(effect).is_some_and(|it| it.is_sequence() && it.state().is_open()) {
                        p {
                            b { "Its sequence then goes on with the next steps. " }
                            "If this step did not happen after all, release its key first. The sequence is then undone."
                        }
                    }
                    div.inline-form {
                        div.field {
                            label for="found" { "What did you find or do?" }
                            input #found name="reason" required maxlength="4000" autocomplete="off";
                        }
                        button { "Acknowledge" }
                    }
                }))
            }
        }
    };
    sheet(
        visit,
        effect,
        thread,
        same_key,
        html! { (alarm) (controls) },
    )
}

fn undo_form(visit: &Visit, tool: &str, action: &str) -> Markup {
    html! {
        details #undo .more {
            summary { "Undo it" }
            (visit.deciding_form(action, "stack tight", html! {
                p {
                    "This sends " code { (text(tool)) } " once, after any approval that it needs. "
                    "When that is done, an agent can do the action again, and its amount goes back to any budgets."
                }
                div.inline-form {
                    div.field {
                        label for="why-undo" { "Why is it undone?" }
                        input #why-undo name="reason" required maxlength="4000" autocomplete="off";
                    }
                    button.danger { "Undo" }
                }
            }))
        }
    }
}
