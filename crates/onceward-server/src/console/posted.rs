//! A form that was posted.

use axum::extract::{FromRequest, Request};

use super::site::Site;
use super::view::form::Typed;
use crate::app::App;
use crate::extract::TextBody;
use crate::problem::Problem;
use crate::service::Result;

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
        let site = Site::of(&parts)?;
        let TextBody(body) = TextBody::from_request(Request::from_parts(parts, body), app).await?;
        site.read_form(&body).map(Self)
    }
}

/// A form that was refused, to be shown again with its reason.
pub(super) struct Refused {
    pub(super) form: Form,
    pub(super) problem: Problem,
}
