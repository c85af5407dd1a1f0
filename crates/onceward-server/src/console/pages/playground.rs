//! A chat with an agent, as the visitor themselves.

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use maud::{Markup, html};
use onceward::store::ThreadQuery;
use onceward::trace::{Input, State, ThreadId};
use onceward::{AgentInfo, OnBusy, Thread};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::chat::{self, Window};
use super::lists::read_all;
use super::{family, thread, threads};
use crate::console::frame::Page;
use crate::console::posted::{Form, Refused};
use crate::console::site::{random, with_query};
use crate::console::view::action::is_action;
use crate::console::view::form::SchemaForm;
use crate::console::view::text::{flat, text};
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::{Caller, NewTurn, Result};

const FORM_ID: &str = "form_id";

#[derive(Deserialize)]
pub(in crate::console) struct Params {
    agent: Option<String>,
}

fn chosen<'a>(visit: &'a Visit, params: &Params) -> Result<&'a AgentInfo> {
    match params.agent.as_ref().or(visit.app.default_agent.as_ref()) {
        Some(name) => visit.caller.agent(name),
        None => visit
            .caller
            .agents()
            .next()
            .ok_or_else(|| Problem::not_found("agent")),
    }
}

pub(in crate::console) async fn fresh(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    fresh_page(&visit, chosen(&visit, &params)?, None).await
}

async fn fresh_page(
    visit: &Visit,
    agent: &AgentInfo,
    refused: Option<&Refused>,
) -> Result<Response> {
    let path = |agent: &AgentInfo| with_query("/playground", &[("agent", &agent.name)]);
    let query = ThreadQuery::new()
        .agent(&agent.name)
        .top_level(true)
        .limit(5);
    let own = visit
        .caller
        .threads(Some(visit.caller.user.id()), query)
        .await?;
    let recent = read_all(visit, own.items.iter().map(|row| row.id).collect()).await?;
    let here = path(agent);
    let content = html! {
        div #talk .talk.stack {
            div.head {
                h1 { "Playground" }
                @if visit.caller.agents().nth(1).is_some() {
                    nav.tabs aria-label="Agents" {
                        @for other in visit.caller.agents() {
                            a href=(visit.url(&path(other))) aria-current=[(other.name == agent.name).then_some("true")] {
                                (text(&other.name))
                            }
                        }
                    }
                }
            }
            section.card.stack {
                div.stack.tight {
                    h2 { "Chat with " (text(&agent.name)) }
                    p.soft {
                        @if visit.app.sandbox.is_some() {
                            "A stand-in model reads what you type, and the bank is a sandbox."
                        }
                        @else { "This is the real agent with its real tools. What it sends is really sent." }
                    }
                }
                (composer(visit, agent, &here, None, refused))
                @if let Some(sandbox) = &visit.app.sandbox {
                    (visit.form(&here, "row suggestions", html! {
                        (form_id())
                        @for words in sandbox.suggestions() { button name="message" value=(words) { (words) } }
                    }))
                }
            }
            @if !recent.is_empty() {
                h2 { "Your latest chats" } (threads::table(visit, "/playground", &recent))
            }
        }
    };
    Page {
        section: "/playground",
        title: "Playground",
        live: Some(&here),
        refused,
    }
    .render(visit, content)
    .await
}

pub(in crate::console) async fn page(visit: Visit, Id(id): Id<ThreadId>) -> Result<Response> {
    chat_page(&visit, &visit.caller.thread(id).await?, None).await
}

async fn chat_page(visit: &Visit, thread: &Thread, refused: Option<&Refused>) -> Result<Response> {
    let id = thread.id();
    if is_action(thread) || thread.parent().is_some() || !visit.caller.owns(thread) {
        return Ok(visit.redirect(&format!("/threads/{id}")));
    }
    let agent = visit.caller.agent(thread.agent())?;
    let here = format!("/playground/{id}");
    let window = Window::read(visit, thread, None).await?;
    let content = html! {
        div #talk .talk.stack {
            div.head {
                div.row { h1 { "Chat with " (text(&agent.name)) } (family::status_of(visit, thread)) }
                div.row {
                    a #timeline .button href=(visit.url(&format!("/threads/{id}"))) { "Timeline" }
                    a #new .button href=(visit.url(&with_query("/playground", &[("agent", &thread.opened().agent)]))) {
                        "New chat"
                    }
                }
            }
            div.card { (chat::conversation(visit, thread, &window, &here)) }
            div.composer {
                div #controls .row { (thread::controls(visit, thread, &here)) }
                (composer(visit, agent, &here, Some(thread), refused))
            }
        }
    };
    Page {
        section: "/playground",
        title: "Playground",
        live: Some(&here),
        refused,
    }
    .render(visit, content)
    .await
}

/// An agent whose input is no message gets a form made from its schema.
fn input_form(agent: &AgentInfo) -> Option<SchemaForm> {
    agent
        .input
        .check(&"Hello".into())
        .is_err()
        .then(|| SchemaForm::new(agent.input.as_value(), "Input"))
}

fn composer(
    visit: &Visit,
    agent: &AgentInfo,
    action: &str,
    thread: Option<&Thread>,
    refused: Option<&Refused>,
) -> Markup {
    let typed = |name: &str| refused.map_or("", |refused| refused.form.get(name));
    let is_busy = thread.is_some_and(|it| it.state() != State::Idle && !it.state().is_over());
    let model = match refused {
        Some(_) => Some(typed("model")),
        None => thread.and_then(latest_model),
    };
    let send = html! {
        (form_id())
        @if agent.models.len() > 1 {
            select name="model" aria-label="Model" {
                @for name in &agent.models {
                    option value=(name) selected[model == Some(name.as_str())] { (flat(name)) }
                }
            }
        }
        button.primary { @if is_busy { "Queue" } @else { "Send" } }
    };
    visit.form(action, "stack", match input_form(agent) {
        Some(form) => html! {
            (form.render("input", refused.map(|refused| &refused.form.0))) div.row { (send) }
        },
        None => html! {
            div #composer .inline-form {
                div.field {
                    textarea name="message" rows="1" required autofocus aria-label="Message"
                        placeholder=(if is_busy { "Write a message for after this turn" } else { "Write a message" }) {
                            (typed("message"))
                        }
                }
                (send)
            }
        },
    })
}

/// A live update leaves it as it is.
fn form_id() -> Markup {
    html! { input type="hidden" name=(FORM_ID) value=(random().unwrap_or_default()) data-keep; }
}

/// One form that is sent twice with the same message opens one turn.
fn sender(visit: &Visit, form: &Form, turn: &NewTurn) -> Caller {
    match form.get(FORM_ID) {
        "" => visit.caller.clone(),
        id => {
            let content = json!([id, turn.input, turn.model]).to_string();
            let hash = digest(&SHA256, content.as_bytes());
            visit.caller.idempotent(&URL_SAFE_NO_PAD.encode(hash))
        }
    }
}

/// The model that was chosen with the latest message, queued or not.
fn latest_model(thread: &Thread) -> Option<&str> {
    let mut inputs = thread.trace().by_type::<Input>();
    let latest = thread.queue().last();
    let latest = latest.or_else(|| inputs.rfind(|input| input.request.is_none()));
    latest?.model.as_deref()
}

fn turn(agent: &AgentInfo, form: &Form) -> Result<NewTurn> {
    let input = match input_form(agent) {
        Some(fields) => fields.read(&form.0),
        None => Ok(Value::from(form.get("message"))),
    };
    let model = Some(form.get("model"))
        .filter(|model| !model.is_empty())
        .map(str::to_owned);
    Ok(NewTurn {
        input: input.map_err(|fault| Problem::new(Code::InvalidInput, fault))?,
        model,
        on_busy: Some(OnBusy::Queue),
        ..NewTurn::default()
    })
}

pub(in crate::console) async fn start(
    visit: Visit,
    Query(params): Query<Params>,
    form: Form,
) -> Result<Response> {
    let agent = chosen(&visit, &params)?;
    let started = async {
        let turn = turn(agent, &form)?;
        sender(&visit, &form, &turn)
            .start(Some(&agent.name), turn)
            .await
    };
    match started.await {
        Ok(thread) => Ok(visit.redirect(&format!("/playground/{}", thread.id()))),
        Err(problem) => fresh_page(&visit, agent, Some(&Refused { form, problem })).await,
    }
}

pub(in crate::console) async fn send(
    visit: Visit,
    Id(id): Id<ThreadId>,
    form: Form,
) -> Result<Response> {
    let thread = visit.caller.thread(id).await?;
    let sent = async {
        let agent = visit.caller.agent(thread.agent())?;
        let turn = turn(agent, &form)?;
        sender(&visit, &form, &turn).send(id, turn).await
    };
    match sent.await {
        Ok(_) => Ok(visit.redirect(&format!("/playground/{id}"))),
        Err(problem) if visit.caller.owns(&thread) && !is_action(&thread) => {
            chat_page(&visit, &thread, Some(&Refused { form, problem })).await
        }
        Err(problem) => Err(problem),
    }
}
