//! A signed-in person's request for a page.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use maud::{Markup, html};

use super::sign_in::session;
use super::site::{SESSION_COOKIE, Site};
use super::view::text::{Names, brief, flat};
use crate::app::App;
use crate::auth::REPORTER;
use crate::problem::{Code, Problem};
use crate::service::{Caller, Result};

pub(super) struct Visit {
    site: Arc<Site>,
    pub(super) caller: Caller,
    /// What to call a person who has signed in here. `None` for one whom the server knows in another way.
    pub(super) session_name: Option<String>,
}

impl Visit {
    /// For someone whom a mailed link has identified.
    pub(super) fn by_link(site: Arc<Site>, caller: Caller) -> Self {
        Self {
            site,
            caller,
            session_name: None,
        }
    }

    pub(super) fn sees_effects(&self) -> bool {
        self.caller.is_operator() || self.caller.user.has_role(REPORTER)
    }

    /// A user by name. Names need not be unique, so the id is there too.
    pub(super) fn person(&self, user: &str) -> Markup {
        html! { span title=(flat(user)) { (brief(&self.name_of(user), 200)) } }
    }

    pub(super) fn people(&self, users: &[String]) -> Markup {
        html! {
            @for (index, user) in users.iter().enumerate() { @if index > 0 { ", " } (self.person(user)) }
        }
    }
}

impl Names for Visit {
    fn name_of(&self, user: &str) -> String {
        if let Some(name) = self.app.name_of(user) {
            return name.to_owned();
        }
        let visitor = &self.caller.user;
        // Someone with no role may be a customer, who is not told what staff are called.
        if visitor.roles().is_empty() {
            return user.to_owned();
        }
        let name = self.names.get(visitor.tenant(), user);
        name.unwrap_or_else(|| user.to_owned())
    }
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
        let site = Site::of(parts)?;
        let (user, session_name) =
            match (app.auth.identify(parts).await, site.cookie(SESSION_COOKIE)) {
                (Err(problem), Some(cookie)) if problem.code == Code::Unauthenticated => {
                    session::open(app, cookie)
                        .await
                        .map(|(user, name)| (user, Some(name)))?
                }
                (identified, _) => (identified?, None),
            };
        if let Some(name) = &session_name {
            site.names.note(&user, name);
        }
        Ok(Self {
            caller: Caller::admit(app, user).await?,
            site,
            session_name,
        })
    }
}
