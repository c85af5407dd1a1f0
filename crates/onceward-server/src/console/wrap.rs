//! The layer around every page's handler.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::document::trouble;
use super::site::{Site, with_query};
use crate::app::App;
use crate::problem::Code;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Gives each handler its [`Site`], turns problems into pages, and sets the headers.
pub(super) async fn wrap(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let Ok(site) = Site::new(app, &request).map(Arc::new) else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let is_read = request.method() != Method::POST;
    request.extensions_mut().insert(site.clone());
    let mut response = next.run(request).await;
    match response.extensions().get::<Code>() {
        None => {}
        Some(Code::Unauthenticated) => {
            let wanted = if is_read && site.here != "/" {
                site.here.as_str()
            } else {
                ""
            };
            response = site.redirect(&with_query("/sign-in", &[("next", wanted)]));
        }
        Some(_) => response = problem_page(&site, response).await,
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

async fn problem_page(site: &Site, problem: Response) -> Response {
    let status = problem.status();
    let body = axum::body::to_bytes(problem.into_body(), usize::MAX)
        .await
        .unwrap_or_default();
    let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    trouble(site, status, problem["detail"].as_str().unwrap_or_default())
}
