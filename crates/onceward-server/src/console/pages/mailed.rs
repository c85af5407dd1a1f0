//! The page behind a mailed link: one request, for the person to whom it was mailed, with no sign-in.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use onceward::Thread;
use onceward::trace::{RequestId, RequestRecord};

use super::answer::left_over;
use super::asked::Asked;
use super::inbox::{explain, record};
use super::request::{Surroundings, sheet};
use crate::app::App;
use crate::approvers::holder_of_link;
use crate::console::document::{brand, document, door, refusal};
use crate::console::posted::Form;
use crate::console::site::Site;
use crate::console::visit::Visit;
use crate::problem::Problem;
use crate::service::{Caller, Result};

/// The link ends with the request, so this is the one chance to show how its action ended.
const WAIT_FOR_OUTCOME: Duration = Duration::from_secs(3);

/// A link that works. Its visit must not be used for anything but its request.
pub(in crate::console) struct Link {
    visit: Visit,
    request: RequestId,
    path: String,
}

pub(in crate::console) enum Unusable {
    /// With the console's path for it. A link that never was is spent too, so that it tells nothing.
    Spent(Arc<Site>, String),
    Fault(Problem),
}

impl FromRequestParts<App> for Link {
    type Rejection = Unusable;

    async fn from_request_parts(
        parts: &mut Parts,
        app: &App,
    ) -> std::result::Result<Self, Unusable> {
        let site = Site::of(parts).map_err(Unusable::Fault)?;
        let Ok(Path((request, secret))) =
            Path::<(RequestId, String)>::from_request_parts(parts, app).await
        else {
            return Err(Unusable::Spent(site, "/".to_owned()));
        };
        match caller_of(app, request, &secret).await {
            Ok(Some(caller)) => Ok(Self {
                visit: Visit::by_link(site, caller),
                request,
                path: format!("/mail/{request}/{secret}"),
            }),
            Ok(None) => Err(Unusable::Spent(site, format!("/requests/{request}"))),
            Err(problem) => Err(Unusable::Fault(problem)),
        }
    }
}

impl IntoResponse for Unusable {
    fn into_response(self) -> Response {
        self.page(html! {})
    }
}

impl Unusable {
    fn page(self, lead: Markup) -> Response {
        let (site, in_console) = match self {
            Self::Spent(site, in_console) => (site, in_console),
            Self::Fault(problem) => return problem.into_response(),
        };
        let content = html! {
            (lead)
            p { "A link ends when its request is decided, expires or is closed. The action may have been approved and sent." }
            a.button href=(site.url(&in_console)) { "Open the console" }
        };
        door(
            &site,
            StatusCode::GONE,
            "This link no longer works",
            content,
        )
    }
}

async fn caller_of(app: &App, request: RequestId, secret: &str) -> Result<Option<Caller>> {
    match holder_of_link(app, request, secret).await? {
        Some(user) => Caller::admit(app, user).await.map(Some),
        None => Ok(None),
    }
}

fn not_recorded(form: Option<&Form>) -> Markup {
    let reason = form.map_or("", |form| form.get("reason"));
    html! {
        (refusal("This answer was not recorded."))
        @if !reason.is_empty() { label.field { "What you wrote" textarea rows="2" { "\n" (reason) } } }
    }
}

pub(in crate::console) async fn page(link: Link) -> Result<Response> {
    let (request, thread) = link.visit.caller.request(link.request).await?;
    let shown = link.card(&request, &thread, None).await;
    Ok(link.page(StatusCode::OK, shown))
}

pub(in crate::console) async fn answer(
    link: std::result::Result<Link, Unusable>,
    form: Result<Form>,
) -> Result<Response> {
    let link = match link {
        Ok(link) => link,
        Err(unusable) => return Ok(unusable.page(not_recorded(form.ok().as_ref()))),
    };
    let form = form?;
    let caller = &link.visit.caller;
    let (request, thread) = caller.request(link.request).await?;
    match record(Asked::new(&link.visit, &request, &thread), &form).await {
        Ok(()) => {
            let outcome = link.outcome().await;
            let shown = html! { p.notice.info role="status" { b { "Your answer is recorded." } } (outcome) };
            Ok(link.page(StatusCode::OK, shown))
        }
        Err(problem) if problem.status().is_client_error() => {
            let (request, thread) = caller.request(link.request).await?;
            let card = link.card(&request, &thread, Some(&form)).await;
            let asked = Asked::new(&link.visit, &request, &thread);
            let shown = html! {
                (refusal(&format!("Your answer was not recorded. {}", explain(&problem))))
                (card)
                @if !asked.is_mine() { (left_over(asked, &form)) }
            };
            Ok(link.page(problem.status(), shown))
        }
        Err(problem) => Err(problem),
    }
}

impl Link {
    async fn card(&self, request: &RequestRecord, thread: &Thread, form: Option<&Form>) -> Markup {
        let budgets_now = self.visit.caller.budgets_now(request, thread).await;
        let is_key_done = self.visit.caller.is_key_done(request, thread).await;
        let surroundings = Surroundings {
            budgets_now: budgets_now.unwrap_or_default(),
            is_key_done: is_key_done.unwrap_or_default(),
            root: None,
            next: None,
        };
        let asked = Asked::new(&self.visit, request, thread);
        sheet(asked, &surroundings, &self.path, form)
    }

    /// The answer is recorded, so a failed read must not look like a failed answer.
    async fn outcome(&self) -> Markup {
        let caller = &self.visit.caller;
        let Ok(thread) = caller.thread(self.request.thread()).await else {
            return html! {};
        };
        let thread = caller.wait(thread, WAIT_FOR_OUTCOME).await;
        match thread.request(self.request) {
            Some(request) => self.card(&request, &thread, None).await,
            None => html! {},
        }
    }

    fn page(&self, status: StatusCode, content: Markup) -> Response {
        let visit = &self.visit;
        let body = html! {
            main.stack {
                (brand(visit))
                h1 { "A request for " (visit.person(visit.caller.user.id())) }
                (content)
            }
        };
        document(visit, status, "A request for you", body)
    }
}
