//! `POST /mcp`: streamable HTTP with no sessions, behind the API's sign-in and limits.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::guard;
use super::handler::{Channel, Handler};
use super::message::{self, Refusal};
use super::resource::{self, WELL_KNOWN};
use crate::app::App;
use crate::extract::TextBody;
use crate::problem::{Code, Problem};
use crate::service::Caller;

/// For clients that can set a header, but not a call's `_meta`.
const SCOPE_HEADER: &str = "onceward-scope";

/// A catalog with no actions gets none, so that its application may use these paths.
pub(crate) fn routes(app: &App) -> Router<App> {
    if app.catalog.tools().next().is_none() {
        return Router::new();
    }
    let routes = Router::new().route("/mcp", post(serve));
    if resource::authorization_servers(app).is_empty() {
        return routes;
    }
    routes
        .route(WELL_KNOWN, get(resource::metadata))
        .route(&format!("{WELL_KNOWN}/mcp"), get(resource::metadata))
}

async fn serve(State(app): State<App>, request: Request) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    guard::check(&app, &parts)?;
    let caller = match Caller::from_request_parts(&mut parts, &app).await {
        Ok(caller) => caller,
        Err(problem) => return Ok(turn_away(&app, &parts, problem)),
    };
    let request = Request::from_parts(parts.clone(), body);
    let TextBody(text) = TextBody::from_request(request, &app).await?;
    if let Err(refusal) = message::read(text.as_bytes()) {
        return Ok(refuse(*refusal));
    }
    let handler = Handler {
        caller,
        channel: Channel::Http,
        scope: scope(&parts)?,
        console_url: resource::base_url(&app, &parts),
    };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(app.limits.body_bytes)
        // `guard` has checked them.
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
    let request = Request::from_parts(parts, Body::from(text));
    Ok(service.handle(request).await.into_response())
}

fn scope(parts: &Parts) -> Result<Option<String>, Problem> {
    let Some(header) = parts.headers.get(SCOPE_HEADER) else {
        return Ok(None);
    };
    match str::from_utf8(header.as_bytes()) {
        Ok(scope) => Ok(Some(scope.to_owned())),
        Err(_) => Err(Problem::new(
            Code::InvalidParameter,
            "the header Onceward-Scope is not UTF-8",
        )),
    }
}

fn turn_away(app: &App, parts: &Parts, problem: Problem) -> Response {
    let needs_token = problem.code == Code::Unauthenticated;
    let mut response = problem.into_response();
    if needs_token && let Some(challenge) = resource::challenge(app, parts) {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

/// With 200 a client hands the error to the call that it belongs to, and stays connected.
fn refuse(refusal: Refusal) -> Response {
    let status = match refusal.id {
        Some(_) => StatusCode::OK,
        None => StatusCode::BAD_REQUEST,
    };
    (status, Json(refusal.into_message())).into_response()
}
