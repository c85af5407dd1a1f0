//! The server's own calls: for published keys, and to webhooks.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use onceward::__private::causes;
use reqwest::{Client, Url};
use rustls::{ClientConfig, RootCertStore};

static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// A client for this URL that follows no redirect. The process's TLS provider is left to the application.
#[allow(deprecated, reason = "ring builds with a C compiler alone")]
pub(crate) fn client(url: &Url, timeout: Duration) -> Result<Client, String> {
    let tls =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = Client::builder()
        .tls_backend_preconfigured(
            tls.with_root_certificates(ROOTS.clone())
                .with_no_client_auth(),
        )
        .user_agent(concat!("onceward/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    if is_loopback(url) {
        builder.no_proxy()
    } else {
        builder
    }
    .build()
    .map_err(describe)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// The error and its causes, without the URL, which may hold a secret.
pub(crate) fn describe(error: reqwest::Error) -> String {
    causes(&error.without_url())
}
