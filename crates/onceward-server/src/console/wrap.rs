//! The layer around every page's handler.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::document::trouble;
use super::lapsed::Lapsed;
use super::names::SeenNames;
use super::site::{Site, with_query};
use crate::app::App;
use crate::extract::TextBody;
use crate::problem::{Code, Problem};

/// A form up to this size is read before it is known who sends it.
const KEPT_FORM_BYTES: usize = 32 << 10;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Gives each handler its [`Site`], turns problems into pages, and sets the headers.
pub(super) async fn wrap(
    State((app, names)): State<(App, Arc<SeenNames>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let Ok(site) = Site::new(app, names, &request).map(Arc::new) else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let is_read = request.method() != Method::POST;
    request.extensions_mut().insert(site.clone());
    let (form, mut response) = match with_copy_of_form(request, &site.app).await {
        Ok((request, form)) => (form, next.run(request).await),
        Err(problem) => (String::new(), problem.into_response()),
    };
    match response.extensions().get::<Code>() {
        // A browser comes here by the address that a refused form has left behind.
        _ if response.status() == StatusCode::METHOD_NOT_ALLOWED => {
            let detail = "nothing was changed: this address cannot be used in that way";
            response = trouble(&site, response.status(), detail, Some(&site.way_back()));
        }
        None => {}
        Some(Code::Unauthenticated) if !is_read && site.is_from_own_page() => {
            response = Lapsed::keep(&site, &form);
        }
        Some(Code::Unauthenticated) => {
            let wanted = if is_read && site.here != "/" {
                site.here.as_str()
            } else {
                ""
            };
            response = site.redirect(&with_query("/sign-in", &[("next", wanted)]));
        }
        Some(_) => {
            let back = (!is_read).then(|| site.way_back());
            response = problem_page(&site, response, back.as_deref()).await;
        }
    }
    site.keep_form_secret(&mut response);
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The copy is empty for a large form.
async fn with_copy_of_form(request: Request, app: &App) -> Result<(Request, String), Problem> {
    let length = request.headers().get(header::CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if request.method() != Method::POST || length.is_none_or(|length| length > KEPT_FORM_BYTES) {
        return Ok((request, String::new()));
    }
    let (parts, body) = request.into_parts();
    let TextBody(form) =
        TextBody::from_request(Request::from_parts(parts.clone(), body), app).await?;
    Ok((Request::from_parts(parts, Body::from(form.clone())), form))
}

async fn problem_page(site: &Site, problem: Response, back: Option<&str>) -> Response {
    let status = problem.status();
    let body = axum::body::to_bytes(problem.into_body(), usize::MAX)
        .await
        .unwrap_or_default();
    let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail = problem["detail"].as_str().unwrap_or_default();
    trouble(site, status, detail, back)
}
