//! Protected-resource metadata (RFC 9728), which tells a client where to get a token.

use axum::Json;
use axum::extract::{OriginalUri, State};
use axum::http::HeaderValue;
use axum::http::request::Parts;
use serde_json::{Value, json};

use super::guard;
use crate::app::App;
use crate::problem::Problem;
use crate::setup::web_url;

/// Clients look here, and first at this path with the resource's own after it.
pub(super) const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

/// The server's address: its public URL, or else the one that this client called.
pub(super) fn base_url(app: &App, parts: &Parts) -> Option<String> {
    if let Some(url) = &app.public_url {
        return Some(url.clone());
    }
    // An application may have nested the router under a prefix.
    let original = parts.extensions.get::<OriginalUri>();
    let prefix = original.and_then(|uri| uri.path().strip_suffix(parts.uri.path()));
    let host = guard::host(parts)?;
    Some(format!("http://{host}{}", prefix.unwrap_or_default()))
}

/// The issuers that a client can ask for a token. One whose name is no URL has no place to ask.
pub(super) fn authorization_servers(app: &App) -> Vec<&str> {
    let mut servers = Vec::new();
    for issuer in app.auth.issuer_names() {
        if web_url("an issuer", issuer).is_ok() && !servers.contains(&issuer) {
            servers.push(issuer);
        }
    }
    servers
}

pub(super) async fn metadata(State(app): State<App>, parts: Parts) -> Result<Json<Value>, Problem> {
    guard::check(&app, &parts)?;
    let base = base_url(&app, &parts).ok_or_else(Problem::unknown_route)?;
    Ok(Json(json!({
        "resource": format!("{base}/mcp"),
        "resource_name": "Onceward",
        "authorization_servers": authorization_servers(&app),
        "bearer_methods_supported": ["header"],
    })))
}

/// The `WWW-Authenticate` of a 401, if there is metadata to point to.
pub(super) fn challenge(app: &App, parts: &Parts) -> Option<HeaderValue> {
    if authorization_servers(app).is_empty() {
        return None;
    }
    let base = base_url(app, parts)?;
    let challenge = format!(r#"Bearer resource_metadata="{base}{WELL_KNOWN}/mcp""#);
    HeaderValue::try_from(challenge).ok()
}
