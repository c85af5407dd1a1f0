//! One thread: its conversation, its timeline and its graph.

use axum::response::Response;
use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{State, ThreadId};
use serde::Deserialize;

use super::chat::{self, Window};
use super::lists::Back;
use super::threads::title;
use super::{action, family, steps};
use crate::console::frame::Page;
use crate::console::posted::Form;
use crate::console::site::with_query;
use crate::console::view::action::is_action;
use crate::console::view::graph::graph;
use crate::console::view::text::{count, text};
use crate::console::view::usage::usage;
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;

#[derive(Deserialize)]
pub(in crate::console) struct Params {
    /// Shows the events before this one, in place of the latest.
    before: Option<u64>,
}

pub(in crate::console) async fn page(
    visit: Visit,
    Id(id): Id<ThreadId>,
    Query(params): Query<Params>,
) -> Result<Response> {
    let thread = visit.caller.thread(id).await?;
    let opened = thread.opened();
    let trace = thread.trace();
    let here = format!("/threads/{id}");
    let window = Window::read(&visit, &thread, params.before).await?;
    if is_action(&thread) {
        return action::page(&visit, &thread, &window, &here).await;
    }
    let outline = thread.graph().await.map(|graph| graph.outline());
    let content = html! {
        div #head .stack.tight {
            div.head {
                h1.clamp { (text(&title(&thread))) }
                div.row {
                    @if visit.caller.owns(&thread) && thread.parent().is_none() {
                        a.button href=(visit.url(&format!("/playground/{id}"))) { "Continue the chat" }
                    }
                    (controls(&visit, &thread, &here))
                }
            }
            p.meta {
                (family::status_of(&visit, &thread))
                span { "Owner " (visit.person(&opened.owner)) }
                span { "Agent " (text(thread.agent())) " " (text(&opened.version)) }
                (family::lineage(&visit, &thread))
                span { (count(trace.turn().into(), "turn", "turns")) }
                span { (usage(&thread)) }
                code { (id) }
            }
        }
        div #columns .columns {
            div.stack {
                section.card.stack {
                    h2 { "Conversation" } (chat::conversation(&visit, &thread, &window, &here))
                }
                (family::tree(&visit, &thread).await?)
                (steps::sequences(&visit, &thread))
                @if trace.turn() > 0 {
                    section.card.stack {
                        h2 { "Path of the latest turn" }
                        @match &outline {
                            Ok(outline) => div.drawing { (graph(outline, trace)) },
                            Err(_) => p.soft { "This deploy cannot build the thread's graph." },
                        }
                    }
                }
            }
            (chat::events(&visit, &thread, &window, &here))
        }
    };
    Page::new(&visit, "/threads", "Thread")
        .render(&visit, content)
        .await
}

/// Resume and cancel, where they apply.
pub(super) fn controls(visit: &Visit, thread: &Thread, back: &str) -> Markup {
    let path = |verb: &str| {
        with_query(
            &format!("/threads/{}/{verb}", thread.id()),
            &[("back", back)],
        )
    };
    let state = thread.state();
    html! {
        @if visit.caller.may_manage(thread) && !matches!(state, State::Idle | State::Finished | State::Cancelled) {
            @if matches!(state, State::Failed | State::Sleeping) {
                div #resume {
                    (visit.deciding_form(&path("resume"), "", html! { button.primary { "Resume" } }))
                }
            }
            @let turn = thread.trace().turn();
            details.menu id=(format!("cancel-{turn}")) {
                summary.button { "Cancel the turn" }
                (visit.deciding_form(&path("cancel"), "card stack tight", html! {
                    input type="hidden" name="turn" value=(turn);
                    p { "Open approvals and questions are closed, and nothing new is sent. What was sent already stays sent." }
                    (steps::cancel_warning(thread))
                    button.danger { "Yes, cancel it" }
                }))
            }
        }
    }
}

pub(in crate::console) async fn resume(
    visit: Visit,
    Id(id): Id<ThreadId>,
    Query(back): Query<Back>,
    _: Form,
) -> Result<Response> {
    visit.caller.resume(id).await?;
    Ok(back.follow(&visit))
}

pub(in crate::console) async fn cancel(
    visit: Visit,
    Id(id): Id<ThreadId>,
    Query(back): Query<Back>,
    form: Form,
) -> Result<Response> {
    let thread = visit.caller.thread(id).await?;
    if let Ok(seen) = form.get("turn").parse::<u32>()
        && seen != thread.trace().turn()
    {
        let detail = "that turn is over and another has begun, so nothing was cancelled";
        return Err(Problem::new(Code::InvalidBody, detail));
    }
    visit.caller.cancel(id).await?;
    Ok(back.follow(&visit))
}
