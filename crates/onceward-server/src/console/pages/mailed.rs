//! The page behind a mailed link: one request, for the person to whom it was mailed, with no sign-in.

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
use crate::service::{Caller, Result};

/// The link ends with the request, so this is the one chance to show how its action ended.
const WAIT_FOR_OUTCOME: Duration = Duration::from_secs(3);

/// A link that works. Its visit must not be used for anything but its request.
pub(in crate::console) struct Link {
    visit: Visit,
    request: RequestId,
    path: String,
}

impl FromRequestParts<App> for Link {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        app: &App,
    ) -> std::result::Result<Self, Response> {
        let site = Site::of(parts).map_err(IntoResponse::into_response)?;
        let Ok(Path((request, secret))) =
            Path::<(RequestId, String)>::from_request_parts(parts, app).await
        else {
            return Err(spent(&site, "/"));
        };
        match caller_of(app, request, &secret).await {
            Ok(Some(caller)) => Ok(Self {
                visit: Visit::by_link(site, caller),
                request,
                path: format!("/mail/{request}/{secret}"),
            }),
            Ok(None) => Err(spent(&site, &format!("/requests/{request}"))),
            Err(problem) => Err(problem.into_response()),
        }
    }
}

async fn caller_of(app: &App, request: RequestId, secret: &str) -> Result<Option<Caller>> {
    match holder_of_link(app, request, secret).await? {
        Some(user) => Caller::admit(app, user).await.map(Some),
        None => Ok(None),
    }
}

/// The same for a link that never was, so that it tells nothing of the request.
fn spent(site: &Site, in_console: &str) -> Response {
    let content = html! {
        p { "Nothing was changed now. A link ends when its request is decided, expires or is closed." }
        a.button href=(site.url(in_console)) { "Open the console" }
    };
    door(site, StatusCode::GONE, "This link no longer works", content)
}

pub(in crate::console) async fn page(link: Link) -> Result<Response> {
    let (request, thread) = link.visit.caller.request(link.request).await?;
    let shown = link.card(&request, &thread, None).await;
    Ok(link.page(StatusCode::OK, shown))
}

pub(in crate::console) async fn answer(link: Link, form: Form) -> Result<Response> {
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
        let surroundings = Surroundings {
            budgets_now: budgets_now.unwrap_or_default(),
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
