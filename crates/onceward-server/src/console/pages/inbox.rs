//! The inbox: the queue of requests, the one at hand, and the answer to it.

use axum::response::Response;
use maud::{Markup, html};
use onceward::Thread;
use onceward::store::{Cursor, RequestQuery};
use onceward::trace::{RequestId, RequestKind, RequestRecord, RequestState};
use serde::Deserialize;

use super::answer::{left_over, read_answer};
use super::asked::Asked;
use super::lists::{Filters, parsed, split};
use super::request::sheet;
use super::status::{receipt, summary};
use crate::console::frame::Page;
use crate::console::posted::{Form, Refused};
use crate::console::site::{own_path, with_query};
use crate::console::view::input::input_text;
use crate::console::view::parts::{Icon, empty, filter};
use crate::console::view::text::{brief, capitalized, label};
use crate::console::visit::Visit;
use crate::extract::{Id, Query};
use crate::problem::{Code, Problem};
use crate::service::Result;

const PAGE: u32 = 50;
/// How many requests one search reads.
const SEARCHED: u32 = 250;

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
}

struct Queue {
    items: Vec<(RequestRecord, Thread)>,
    next: Option<Cursor>,
}

impl Queue {
    async fn read(visit: &Visit, filters: &Filters) -> Result<Self> {
        let search = filters.search()?;
        let only_mine = filters.state == "mine";
        let state = if only_mine {
            None
        } else {
            parsed("state", &filters.state)?
        };
        let mut query = RequestQuery::new().state(state.unwrap_or(RequestState::Open));
        if let Some(kind) = parsed::<RequestKind>("kind", &filters.kind)? {
            query = query.kind(kind);
        }
        if let Some(agent) = parsed::<String>("agent", &filters.agent)? {
            query = query.agent(agent);
        }
        let limit = if search.is_empty() && !only_mine {
            PAGE
        } else {
            SEARCHED
        };
        let page = visit
            .caller
            .requests(query.after(parsed("after", &filters.after)?).limit(limit))
            .await?;
        let wanted = |(request, thread): &(RequestRecord, Thread)| {
            let asked = Asked::new(visit, request, thread);
            let content = || {
                let words = asked.inputs().map(input_text).collect::<String>();
                format!(
                    "{} {} {} {words}",
                    asked.headline(),
                    thread.opened().owner,
                    asked.value()
                )
            };
            (!only_mine || asked.needs_me()) && search.finds(content)
        };
        Ok(Self {
            items: page.items.into_iter().filter(wanted).collect(),
            next: page.next,
        })
    }

    /// The first that the visitor can answer: of those that were asked since `previous`, or else of all.
    fn next_for(&self, visit: &Visit, previous: Option<&RequestRecord>) -> Option<RequestId> {
        let mut first = None;
        for (request, thread) in &self.items {
            let is_previous = previous.is_some_and(|previous| previous.id() == request.id());
            if is_previous || !Asked::new(visit, request, thread).needs_me() {
                continue;
            }
            if previous.is_none_or(|previous| request.event().time >= previous.event().time) {
                return Some(request.id());
            }
            first.get_or_insert(request.id());
        }
        first
    }

    fn render(&self, visit: &Visit, filters: &Filters, current: RequestId) -> Markup {
        html! {
            @if self.items.is_empty() { p.pager.soft { "No other request is listed." } }
            ul {
                @for (request, thread) in &self.items {
                    li id=(format!("queued-{}", request.id())) {
                        @let asked = Asked::new(visit, request, thread);
                        a href=(visit.url(&filters.keep(&format!("/requests/{}", request.id()))))
                            aria-current=[(request.id() == current).then_some("true")] {
                            b.clamp { (brief(&asked.headline(), 200)) }
                            (summary(asked))
                        }
                    }
                }
            }
            (filters.pager(visit, "/", self.next.clone()))
        }
    }
}

pub(in crate::console) async fn home(
    visit: Visit,
    Query(params): Query<Params>,
) -> Result<Response> {
    page(&visit, &params, None, None).await
}

pub(in crate::console) async fn one(
    visit: Visit,
    Id(id): Id<RequestId>,
    Query(params): Query<Params>,
) -> Result<Response> {
    page(&visit, &params, Some(id), None).await
}

async fn page(
    visit: &Visit,
    params: &Params,
    picked: Option<RequestId>,
    refused: Option<&Refused>,
) -> Result<Response> {
    let filters = &params.filters;
    let queue = Queue::read(visit, filters).await?;
    let first = queue
        .next_for(visit, None)
        .or(queue.items.first().map(|(request, _)| request.id()));
    let current = picked.or(parsed("pin", &params.pin)?).or(first);
    let main = match current {
        Some(id) => {
            let (request, thread) = visit.caller.request(id).await?;
            let asked = Asked::new(visit, &request, &thread);
            let action = with_query(
                &filters.keep(&format!("/requests/{id}/answer")),
                &[("back", &params.back)],
            );
            let next = queue
                .next_for(visit, Some(&request))
                .map(|next| filters.keep(&format!("/requests/{next}")));
            let budgets_now = visit.caller.budgets_now(&request, &thread).await?;
            let card = sheet(
                asked,
                &budgets_now,
                &action,
                refused.map(|refused| &refused.form),
                next.as_deref(),
            );
            let at_hand = html! {
                (card)
                @if let Some(refused) = refused.filter(|_| !asked.is_mine()) {
                    (left_over(asked, &refused.form))
                }
            };
            split(
                queue.render(visit, filters, id),
                &visit.url(&filters.keep("/")),
                at_hand,
                picked.is_some(),
            )
        }
        None if filters.are_set() => {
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
    let (path, pin) = match picked {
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
    Page {
        section: "/",
        title: &title,
        live: Some(&live),
        refused,
    }
    .render(visit, content)
    .await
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
        ("reconcile", "In doubt"),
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
    let written = match read_answer(asked, &form) {
        Ok(Some(answer)) => visit.caller.answer(id, answer).await,
        Ok(None) => visit.caller.dismiss(id).await,
        Err(fault) => Err(Problem::new(Code::InvalidAnswer, fault)),
    };
    match written {
        Ok(_) if !params.back.is_empty() => Ok(visit.redirect(own_path(&params.back))),
        Ok(_) => {
            // The answer is recorded, so a failed read must not look like a failed answer.
            let queue = Queue::read(&visit, &params.filters).await.ok();
            let next = queue.and_then(|queue| queue.next_for(&visit, Some(&request)));
            let path = params
                .filters
                .keep(&next.map_or("/".to_owned(), |next| format!("/requests/{next}")));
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

/// An approver knows a field by its label, not by its JSON Pointer.
fn explain(problem: &Problem) -> String {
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
