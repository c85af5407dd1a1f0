//! The page of an action that was submitted from outside. It is the page of the action's thread.

use axum::response::Response;
use maud::{Markup, html};
use onceward::Thread;
use onceward::action::{Action, ActionId, ActionState};
use onceward::trace::{Body, EffectRecord, Event, State};
use serde_json::Value;

use super::chat::{self, Window};
use super::links::{to_effect, to_key_holder};
use super::lists::Back;
use super::{family, steps};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::action::{action_title, callers_context};
use crate::console::view::parts::{explained, section};
use crate::console::view::text::text;
use crate::console::view::time::relative;
use crate::console::view::value::value;
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;
use crate::status::Status;

/// How many earlier actions, or effects of this one, the page lists.
const LISTED: usize = 20;

pub(super) async fn page(
    visit: &Visit,
    thread: &Thread,
    window: &Window,
    here: &str,
) -> Result<Response> {
    let mut earlier = thread.actions();
    earlier.retain(|action| !action.was_only_proposed());
    let latest = earlier.pop();
    let content = html! {
        @if let Some(action) = &latest {
            (head(visit, action, here))
        } @else {
            div #head .stack.tight {
                h1 { "An action that was only proposed" }
                p.soft { "The caller asked whether it needs approval, and did not submit it. Nothing was sent." }
            }
        }
        div #columns .columns {
            div.stack {
                @if let Some(action) = &latest {
                    (chat::open_requests(visit, thread, window, here))
                    (standing(visit, action))
                    (steps::sequences(visit, thread))
                    (submitted(action))
                }
                (family::tree(visit, thread).await?)
                @if !earlier.is_empty() { (earlier_actions(&earlier)) }
            }
            (chat::events(visit, thread, window, here))
        }
    };
    let page = Page::new(visit, "/threads", "Action");
    page.render(visit, content).await
}

fn head(visit: &Visit, action: &Action, here: &str) -> Markup {
    let thread = action.thread();
    html! {
        div #head .stack.tight {
            div.head {
                h1.clamp { (text(&action_title(action))) }
                div.row { (controls(visit, action, here)) }
            }
            p.meta {
                (Status::of_action(action, &visit.caller.view(thread)))
                span {
                    @if thread.parent().is_some() { "For " } @else { "Submitted by " }
                    (visit.person(&thread.opened().owner)) " " (relative(action.created_at(), thread.now()))
                }
                (family::lineage(visit, thread))
                code { (action.id()) }
            }
        }
    }
}

/// Where it stands, in the words that the caller reads.
fn standing(visit: &Visit, action: &Action) -> Markup {
    let thread = action.thread();
    let view = visit.caller.view(thread);
    let is_staff = view.is_full();
    let effects = effects_of(action);
    html! {
        section #standing .card.stack {
            h2 { "What the caller is told" }
            p.words { (text(&action.text())) }
            @if !action.data().is_null() { (section("Result", value(action.data()))) }
            @if let Some(fault) = action.fault().filter(|_| is_staff) {
                (section("The cause, which only staff see", html! { p.words { (text(fault)) } }))
            }
            @for effect in effects.iter().rev().take(LISTED).rev() {
                p.note { (to_effect(visit, effect)) " " (explained(&Status::of_effect(effect, thread, &view))) }
            }
            @if let Some(event) = thread.trace().this_turn().rfind(|event| names_key_holder(event, action)) {
                p.note { "Another action has its key." (to_key_holder(visit, thread, event)) }
            }
        }
    }
}

fn names_key_holder(event: &Event, action: &Action) -> bool {
    match (&event.body, action.state()) {
        (Body::EffectResult(_), ActionState::AlreadyDone | ActionState::Conflict) => true,
        (Body::Sleep(sleep), ActionState::Running) => {
            sleep.key_holder.is_some() && action.thread().state() == State::Sleeping
        }
        _ => false,
    }
}

/// Its own effects and those of its follow-ups, without those of the thread's earlier actions.
fn effects_of(action: &Action) -> Vec<EffectRecord> {
    let mut effects = action.thread().effects();
    effects.retain(|effect| {
        let first = effect.events().next();
        first.is_some_and(|event| event.time >= action.created_at())
    });
    effects
}

fn submitted(action: &Action) -> Markup {
    let call = html! { "The call to " code { (text(action.tool())) } };
    let edits = Value::from(action.edits().clone());
    html! {
        section #submitted .card.sheet.stack {
            h2 { "What was submitted" }
            div.pair {
                div.stack {
                    (section(call, html! { div.exact { (value(action.args())) } }))
                    @if !action.edits().is_empty() {
                        (section("Changed by the approver", html! { div.exact { (value(&edits)) } }))
                    }
                }
                div.stack { (callers_context(action)) }
            }
        }
    }
}

fn earlier_actions(actions: &[Action]) -> Markup {
    html! {
        section #earlier-actions .card.stack.tight {
            h2 { "Equal actions before this one" }
            @for action in actions.iter().rev().take(LISTED) {
                p.aside {
                    (Status::of_action_state(action.state()))
                    (relative(action.created_at(), action.thread().now()))
                    code { (action.id()) }
                }
            }
            @if actions.len() > LISTED { p.soft.small { "The timeline has the others." } }
        }
    }
}

/// Resume, cancel and retry, where they apply.
fn controls(visit: &Visit, action: &Action, back: &str) -> Markup {
    let thread = action.thread();
    let turn = thread.trace().turn();
    let path = |verb: &str| {
        let path = format!("/actions/{}/{verb}", action.id());
        with_query(&path, &[("back", back)])
    };
    let resume = format!("/threads/{}/resume", thread.id());
    let is_open = !action.is_over() && visit.caller.may_manage(thread);
    let is_stopped = matches!(thread.state(), State::Failed | State::Sleeping);
    // Nothing is left to cancel, though an attempt may still be in doubt.
    let is_cancelled = thread.state() == State::Cancelled;
    html! {
        @if is_open && is_stopped {
            div #resume {
                (visit.deciding_form(&with_query(&resume, &[("back", back)]), "", html! {
                    button { "Check now" }
                }))
            }
        }
        @if is_open && !is_cancelled {
            details.menu id=(format!("cancel-{turn}")) {
                summary.button { "Cancel the action" }
                (visit.deciding_form(&path("cancel"), "card stack tight", html! {
                    input type="hidden" name="turn" value=(turn);
                    p { "Its open approvals and questions are closed, and nothing new is sent. A cancel does not undo what was sent." }
                    (steps::cancel_warning(thread))
                    button.danger { "Yes, cancel it" }
                }))
            }
        }
        @if action.can_retry() && visit.caller.owns(thread) {
            details.menu id=(format!("retry-{turn}")) {
                summary.button { "Retry" }
                (visit.deciding_form(&path("retry"), "card stack tight", html! {
                    input type="hidden" name="turn" value=(turn);
                    p {
                        @if action.state() == ActionState::Done {
                            "It was done, and an operator has undone or released it. A retry does it a second time, "
                        } @else {
                            "It did not happen. A retry starts it anew, "
                        }
                        "with its checks and any approval."
                    }
                    button.primary { "Yes, retry it" }
                }))
            }
        }
    }
}

pub(in crate::console) async fn cancel(
    visit: Visit,
    Id(id): Id<ActionId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    check_unchanged(&visit, id, &form).await?;
    visit.caller.cancel_action(id).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn retry(
    visit: Visit,
    Id(id): Id<ActionId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    check_unchanged(&visit, id, &form).await?;
    visit.caller.retry_action(id).await?;
    Ok(back.follow(&visit))
}

/// A form is about the try that its page showed.
async fn check_unchanged(visit: &Visit, id: ActionId, form: &Form) -> Result<()> {
    let thread = visit.caller.thread(id.thread()).await?;
    if form.get("turn").parse() == Ok(thread.trace().turn()) {
        return Ok(());
    }
    let detail = "the action was started anew since that page was shown, so nothing was changed";
    Err(Problem::new(Code::InvalidBody, detail))
}
