//! The inbox: the queue of requests, the one at hand, and the answer to it.

use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use onceward::json::Schema;
use onceward::trace::{RequestId, RequestRecord};
use serde::Deserialize;
use serde_json::Value;

use super::answer::{left_over, read_answer};
use super::asked::Asked;
use super::family::root_of;
use super::lists::{Filters, parsed, split};
use super::queue::Queue;
use super::request::{Surroundings, sheet};
use super::status::receipt;
use crate::console::frame::Page;
use crate::console::lapsed::Lapsed;
use crate::console::posted::{Form, Refused};
use crate::console::site::{own_path, with_query};
use crate::console::view::parts::{Icon, empty, filter};
use crate::console::view::text::{capitalized, label};
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::console) struct Params {
    #[serde(flatten)]
    filters: Filters,
    /// The request that the home page showed at first, so that an update never swaps it for another.
    pin: String,
    /// The request that was answered just before.
    answered: String,
    /// Where to go after an answer, in place of the next request.
    back: String,
    /// Leads on to the request after this one.
    past: String,
}

pub(in crate::console) async fn home(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    let Some(past) = parsed("past", &params.past)? else {
        return page(&visit, &params, None, None).await;
    };
    let previous = visit.caller.request(past).await.ok();
    let previous = previous.as_ref().map(|(request, _)| request);
    Ok(visit.redirect(&path_of_next(&visit, &params.filters, previous).await?))
}

async fn path_of_next(
    visit: &Visit,
    filters: &Filters,
    previous: Option<&RequestRecord>,
) -> Result<String> {
    let next = Queue::find_next(visit, filters, previous).await?;
    Ok(filters.keep(&next.map_or("/".to_owned(), |next| format!("/requests/{next}"))))
}

pub(in crate::console) async fn one(
    visit: Visit,
    Id(id): Id<RequestId>,
    Query(params): Query<Params>,
) -> Result<Response> {
    page(&visit, &params, Some(id), None).await
}

/// The card of a request. It is `None` if the request is gone, as when its thread was deleted.
async fn at_hand(
    visit: &Visit,
    params: &Params,
    queue: &Queue,
    id: RequestId,
    form: Option<&Form>,
) -> Result<Option<Markup>> {
    let (request, thread) = match visit.caller.request(id).await {
        Err(problem) if problem.code == Code::NotFound => return Ok(None),
        read => read?,
    };
    let asked = Asked::new(visit, &request, &thread);
    let filters = &params.filters;
    let action = filters.keep(&format!("/requests/{id}/answer"));
    let action = with_query(&action, &[("back", &params.back)]);
    let has_next = queue.next.is_some() || queue.next_for(visit, Some(&request)).is_some();
    let surroundings = Surroundings {
        budgets_now: visit.caller.budgets_now(&request, &thread).await?,
        is_key_done: visit.caller.is_key_done(&request, &thread).await?,
        root: root_of(visit, &thread).await?,
        next: has_next.then(|| path_past(filters, id)),
    };
    Ok(Some(html! {
        (sheet(asked, &surroundings, &action, form))
        @if let Some(form) = form.filter(|_| !asked.is_mine()) { (left_over(asked, form)) }
    }))
}

fn path_past(filters: &Filters, id: RequestId) -> String {
    with_query(&filters.keep("/"), &[("past", &id.to_string())])
}

fn gone(visit: &Visit, filters: &Filters, id: RequestId) -> Markup {
    html! {
        article #gone .card.stack {
            h2 { "This request is not there" }
            p { "Its thread was deleted, or it is not yours to see." }
            div { a.button href=(visit.url(&path_past(filters, id))) data-key="j" { "Next request" } }
        }
    }
}

async fn page(
    visit: &Visit,
    params: &Params,
    picked: Option<RequestId>,
    refused: Option<&Refused>,
) -> Result<Response> {
    let filters = &params.filters;
    let queue = Queue::read(visit, filters).await?;
    let mut current = picked.or(parsed("pin", &params.pin)?);
    current = current.or_else(|| queue.next_for(visit, None));
    if current.is_none() && queue.next.is_some() && !filters.are_set() {
        current = Queue::find_next(visit, filters, None).await?;
    }
    current = current.or(queue.items.first().map(|(request, _)| request.id()));

    let lapsed = Lapsed::here(visit).map(|lapsed| lapsed.form);
    let form = refused.map(|refused| &refused.form).or(lapsed.as_ref());
    let mut is_gone = false;
    let main = match current {
        Some(id) => {
            let card = at_hand(visit, params, &queue, id, form).await?;
            is_gone = card.is_none();
            split(
                queue.render(visit, filters, id),
                &visit.url(&filters.keep("/")),
                card.unwrap_or_else(|| gone(visit, filters, id)),
                picked.is_some() || is_gone,
            )
        }
        None if filters.are_set() || queue.next.is_some() => {
            html! {
                (filters.no_match(visit, "/", queue.next.is_some()))
                (filters.pager(visit, "/", queue.next.clone()))
            }
        }
        None => empty(
            Icon::Check,
            "Nothing is waiting",
            "When an agent needs a decision, its request shows up here by itself.",
        ),
    };
    let answered = match parsed("answered", &params.answered)? {
        Some(id) => visit.caller.request(id).await.ok(),
        None => None,
    };
    let total = format!(
        "{}{}",
        queue.items.len(),
        if queue.next.is_some() { "+" } else { "" }
    );
    let content = html! {
        div #head .head {
            div.row {
                h1 { "Inbox" }
                span.soft role="status" { (total) @if filters.are_set() { " found" } @else { " waiting" } }
            }
            (filters.form(visit, "/", "Search requests", choices(visit, filters)))
        }
        @if let Some((request, thread)) = &answered { (receipt(Asked::new(visit, request, thread))) }
        (main)
    };
    let (path, pin) = match picked.filter(|_| !is_gone) {
        Some(id) => (format!("/requests/{id}"), String::new()),
        None => (
            "/".to_owned(),
            current.map(|id| id.to_string()).unwrap_or_default(),
        ),
    };
    let live = with_query(
        &filters.keep(&path),
        &[
            ("pin", &pin),
            ("answered", &params.answered),
            ("back", &params.back),
        ],
    );
    let title = if queue.items.is_empty() || filters.are_set() {
        "Inbox".to_owned()
    } else {
        format!("({total}) Inbox")
    };
    let page = Page {
        section: "/",
        title: &title,
        live: Some(&live),
        refused,
    };
    let mut response = page.render(visit, content).await?;
    if is_gone && picked.is_some() {
        *response.status_mut() = StatusCode::NOT_FOUND;
    }
    Ok(response)
}

fn choices(visit: &Visit, filters: &Filters) -> Markup {
    let states = [
        ("mine", "Waiting for me"),
        ("decided", "Decided"),
        ("expired", "Expired"),
        ("closed", "Closed"),
    ];
    let kinds = [
        ("approval", "Approvals"),
        ("question", "Questions of steps"),
        ("interrupt", "Questions of tools"),
        ("reconcile", "Effects in doubt"),
    ];
    html! {
        (filter("state", "All waiting", &filters.state, &states))
        (filter("kind", "All kinds", &filters.kind, &kinds))
        (filters.agents(visit))
    }
}

pub(in crate::console) async fn answer(
    visit: Visit,
    Id(id): Id<RequestId>,
    Query(params): Query<Params>,
    form: Form,
) -> Result<Response> {
    let (request, thread) = visit.caller.request(id).await?;
    let asked = Asked::new(&visit, &request, &thread);
    match record(asked, &form).await {
        Ok(()) if !params.back.is_empty() => Ok(visit.redirect(own_path(&params.back))),
        Ok(()) => {
            // The answer is recorded, so a failed read must not look like a failed answer.
            let path = path_of_next(&visit, &params.filters, Some(&request)).await;
            let path = path.unwrap_or_else(|_| "/".to_owned());
            Ok(visit.redirect(&with_query(&path, &[("answered", &id.to_string())])))
        }
        Err(problem) if problem.status().is_client_error() => {
            let problem = Problem {
                detail: format!("Your answer was not recorded. {}", explain(&problem)),
                ..problem
            };
            page(&visit, &params, Some(id), Some(&Refused { form, problem })).await
        }
        Err(problem) => Err(problem),
    }
}

pub(super) async fn record(asked: Asked<'_>, form: &Form) -> Result<()> {
    let caller = &asked.visit.caller;
    let id = asked.request.id();
    let answer =
        read_answer(asked, form).map_err(|fault| Problem::new(Code::InvalidAnswer, fault))?;
    let Some(answer) = answer else {
        return caller.dismiss(id).await.map(drop);
    };
    let edits = answer["args"].as_object();
    if let Some(edits) = edits.filter(|_| form.get("decision") == "edit" && asked.needs_me())
        && fits(asked.request, &answer)
    {
        caller
            .check_edit(asked.request, asked.thread, edits)
            .await?;
    }
    caller.answer(id, answer).await.map(drop)
}

/// An answer that does not fit is refused when it is given, with the field's name.
fn fits(request: &RequestRecord, answer: &Value) -> bool {
    let schema = Schema::new(request.expects.clone());
    schema.is_ok_and(|schema| schema.check(answer).is_ok())
}

/// An approver knows a field by its label, not by its JSON Pointer.
pub(super) fn explain(problem: &Problem) -> String {
    let at_field = problem
        .path
        .as_deref()
        .filter(|path| !path.is_empty())
        .and_then(|path| {
            let fault = problem.detail.strip_prefix(path)?;
            Some(format!("{}{fault}", label(path.rsplit('/').next()?)))
        });
    capitalized(at_field.unwrap_or_else(|| problem.detail.clone()))
}
