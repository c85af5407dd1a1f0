//! The guard against DNS rebinding, by which a web page reaches a server under the page's own name.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use reqwest::Url;

use crate::app::App;
use crate::layers::is_loopback;
use crate::problem::{Code, Problem};

/// Marks the HTTP requests of a server that listens on loopback, and so knows all its own names.
#[derive(Clone, Copy)]
pub(crate) struct OnLoopback;

/// The name and port that the client called.
pub(super) fn host(parts: &Parts) -> Option<Authority> {
    match parts.headers.get(HOST) {
        Some(host) => Authority::try_from(host.as_bytes()).ok(),
        None => parts.uri.authority().cloned(),
    }
}

pub(super) fn check(app: &App, parts: &Parts) -> Result<(), Problem> {
    let public = app.public_url.as_deref();
    let public = public.and_then(|url| Url::parse(url).ok());
    let host = host(parts);

    let is_own_host = host
        .as_ref()
        .is_some_and(|host| is_own_name(host, public.as_ref()));
    if parts.extensions.get::<OnLoopback>().is_some() && !is_own_host {
        return Err(Problem::new(
            Code::ForeignOrigin,
            "call the server as localhost or 127.0.0.1, or make this name its public URL",
        ));
    }

    // Every POST of a browser has an origin. Other clients send none.
    let Some(origin) = parts.headers.get(ORIGIN) else {
        return Ok(());
    };
    let origin = origin.to_str().unwrap_or("null");
    let is_listed = app.origins.iter().any(|it| it == origin || it == "*");
    let is_public = public.is_some_and(|url| url.origin().ascii_serialization() == origin);
    let is_local =
        host.is_some_and(|host| is_loopback(host.as_str()) && origin == format!("http://{host}"));
    if is_listed || is_public || is_local {
        return Ok(());
    }
    Err(Problem::new(
        Code::ForeignOrigin,
        "pages of this origin may not call: name it in the CORS origins",
    ))
}

/// An address is no name, so nobody can point it elsewhere.
fn is_own_name(host: &Authority, public: Option<&Url>) -> bool {
    let name = host.host();
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let public_name = public.and_then(Url::host_str);
    let is_public = public_name.is_some_and(|public| public.eq_ignore_ascii_case(name));
    is_address || is_public || is_loopback(host.as_str())
}
