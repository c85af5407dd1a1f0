//! Faults in the server's settings.

use reqwest::Url;

/// The server's settings are wrong. The message names the fix, and never holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

/// The error leaves the URL out, since it may hold a secret.
pub(crate) fn web_url(what: &str, url: &str) -> Result<Url, SetupError> {
    let parsed = Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    parsed.ok_or_else(|| {
        SetupError(format!(
            "{what} must be a whole URL that starts with https:// or http://"
        ))
    })
}
