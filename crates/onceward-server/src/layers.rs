//! What surrounds every route: the log, CORS, and the guard against other sites' pages.

use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use tracing::{Instrument, field};

use crate::app::App;
use crate::limits;
use crate::listen::Peer;
use crate::problem::{Code, Problem};

/// Calls with no valid token from one address.
const STRANGERS_PER_MINUTE: u64 = 600;
const STRANGERS_WAIT: Duration = Duration::from_millis(500);

const METHODS: [Method; 6] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::DELETE,
    Method::OPTIONS,
];

pub(crate) fn surround(mut router: Router<App>, app: &App) -> Router<App> {
    if app.auth.is_ambient() {
        router = router.layer(from_fn_with_state(app.clone(), guard));
    }
    if !app.origins.is_empty() {
        router = router.layer(cors(&app.origins));
    }
    router.layer(from_fn_with_state(app.clone(), log))
}

fn cors(origins: &[String]) -> CorsLayer {
    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok()))
    };
    CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods(METHODS)
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::LOCATION,
            header::RETRY_AFTER,
            header::WWW_AUTHENTICATE,
        ])
        .max_age(Duration::from_hours(1))
}

/// It logs the route's pattern, and no query, header or body: any of those may hold a secret.
async fn log(State(app): State<App>, request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("unknown", MatchedPath::as_str)
        .to_owned();
    let method = if METHODS.contains(request.method()) {
        request.method().as_str()
    } else {
        "OTHER"
    }
    .to_owned();
    let span = tracing::info_span!(
        "http",
        method,
        route,
        id = field::Empty,
        user = field::Empty,
        tenant = field::Empty
    );
    let began = Instant::now();
    let peer = request.extensions().get::<Peer>().map(|peer| peer.0);
    let handling = limits::charged(request.method().is_safe(), next.run(request));
    let handled = AssertUnwindSafe(handling)
        .catch_unwind()
        .instrument(span.clone())
        .await;
    let mut response = handled
        .unwrap_or_else(|_| Problem::new(Code::Internal, "the server failed").into_response());

    let mut is_flood = false;
    if response.status() == StatusCode::UNAUTHORIZED {
        let refused = app.meter.stranger(peer);
        is_flood = refused.total > STRANGERS_PER_MINUTE;
        if is_flood {
            tokio::time::sleep(STRANGERS_WAIT).await;
            let detail = "too many calls with no valid token have come from your address";
            response = Problem::new(Code::RateLimited, detail)
                .retry_after(refused.resets_in)
                .into_response();
        }
    }
    let status = response.status().as_u16();
    let took = began.elapsed();
    let code = response
        .extensions()
        .get::<Code>()
        .map(|code| code.as_str());
    let ms = took.as_millis();
    app.metrics.call(&method, &route, status, took);
    let is_probe = ["/health", "/ready", "/metrics"]
        .iter()
        .any(|probe| route.ends_with(probe));
    match status {
        _ if is_flood => tracing::debug!(parent: &span, status, code, ms, "answered"),
        500.. => tracing::warn!(parent: &span, status, code, ms, "answered"),
        200 if is_probe => tracing::debug!(parent: &span, status, ms, "answered"),
        _ => tracing::info!(parent: &span, status, code, ms, "answered"),
    }
    let headers = response.headers_mut();
    headers
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    headers
        .entry(header::X_CONTENT_TYPE_OPTIONS)
        .or_insert(HeaderValue::from_static("nosniff"));
    response
}

/// Where a browser is let in without a token, any page that it visits could act for its user.
async fn guard(State(app): State<App>, request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let host = text(headers, "host")
        .or(request.uri().authority().map(Authority::as_str))
        .unwrap_or_default();
    // A name that someone else controls can be pointed at loopback.
    if app.auth.is_dev() && !is_loopback(host) {
        return Err(Problem::new(
            Code::ForeignOrigin,
            "with no sign-in, call the server as localhost or 127.0.0.1",
        ));
    }
    // A browser adds no bearer token by itself.
    let has_token =
        text(headers, "authorization").is_some_and(|value| value.starts_with("Bearer "));
    let is_guarded = app.auth.is_dev() || !request.method().is_safe() && !has_token;
    if is_guarded && is_foreign(&app, headers, host) {
        return Err(Problem::new(
            Code::ForeignOrigin,
            "pages of this origin may not call: name it in the CORS origins",
        ));
    }
    Ok(next.run(request).await)
}

fn is_foreign(app: &App, headers: &HeaderMap, host: &str) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else {
        return false;
    };
    let origin = origin.to_str().unwrap_or("null");
    let is_own = text(headers, "sec-fetch-site") == Some("same-origin")
        || origin
            .split_once("://")
            .is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    !is_own
        && !app
            .origins
            .iter()
            .any(|allowed| allowed == origin && allowed != "*")
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
