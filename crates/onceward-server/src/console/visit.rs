//! A signed-in person's request for a page.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::sign_in::session;
use super::site::{SESSION_COOKIE, Site};
use crate::app::App;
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
        Ok(Self {
            caller: Caller::admit(app, user).await?,
            site,
            session_name,
        })
    }
}
