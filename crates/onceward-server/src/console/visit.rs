//! A signed-in person's request for a page, or their posted form.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;

use super::sign_in::session;
use super::site::{SESSION_COOKIE, Site};
use super::view::form::Typed;
use crate::app::App;
use crate::extract::TextBody;
use crate::problem::{Code, Problem};
use crate::service::{Caller, Result};

pub(super) struct Visit {
    site: Arc<Site>,
    pub(super) caller: Caller,
    /// What to call a person who has signed in here. `None` for one whom the server knows in another way.
    pub(super) session_name: Option<String>,
}

impl Deref for Visit {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl FromRequestParts<App> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let site = site(parts)?;
        let (user, session_name) =
            match (app.auth.identify(parts).await, site.cookie(SESSION_COOKIE)) {
                (Err(problem), Some(cookie)) if problem.code == Code::Unauthenticated => {
                    session::open(app, cookie)
                        .await
                        .map(|(user, name)| (user, Some(name)))?
                }
                (identified, _) => (identified?, None),
            };
        Ok(Self {
            caller: Caller::admit(app, user).await?,
            site,
            session_name,
        })
    }
}

fn site(parts: &Parts) -> Result<Arc<Site>> {
    parts
        .extensions
        .get()
        .cloned()
        .ok_or_else(|| Problem::new(Code::Internal, "the page has no site"))
}

/// The fields of a form from one of the console's own pages. Every POST takes one.
pub(super) struct Form(pub(super) Typed);

impl Form {
    /// Empty if the form has no such field.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

impl FromRequest<App> for Form {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let site = site(&parts)?;
        let TextBody(body) = TextBody::from_request(Request::from_parts(parts, body), app).await?;
        site.read_form(&body).map(Self)
    }
}

/// A form that was refused, to be shown again with its reason.
pub(super) struct Refused {
    pub(super) form: Form,
    pub(super) problem: Problem,
}
