//! The HTTP clients of tools, which follow no redirect and repeat no request.

use std::error::Error;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

pub(super) use onceward::__private::causes;
use reqwest::Client;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::Instant;

use super::wire::Wire;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const USER_AGENT: &str = concat!("onceward/", env!("CARGO_PKG_VERSION"));

static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// What a request does to its service.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Read,
    Effect,
}

/// It is made at its first use, since loading root certificates is slow.
pub(crate) struct LazyClient {
    url: reqwest::Url,
    purpose: Purpose,
    timeout: Duration,
    client: OnceLock<Result<Client, String>>,
    wire: OnceLock<Result<Arc<Wire>, String>>,
}

impl LazyClient {
    pub(crate) fn new(url: reqwest::Url, purpose: Purpose, timeout: Duration) -> Self {
        Self {
            url,
            purpose,
            timeout,
            client: OnceLock::new(),
            wire: OnceLock::new(),
        }
    }

    pub(crate) fn get(&self) -> Result<&Client, String> {
        let built = self
            .client
            .get_or_init(|| self.build().map_err(|error| causes(&*error)));
        built
            .as_ref()
            .map_err(|error| format!("cannot set up HTTP: {error}"))
    }

    /// For the request that performs an effect.
    pub(super) fn wire(&self) -> Result<&Arc<Wire>, String> {
        let built = self.wire.get_or_init(|| Wire::to(&self.url).map(Arc::new));
        built
            .as_ref()
            .map_err(|error| format!("cannot set up HTTP: {error}"))
    }

    fn build(&self) -> Result<Client, Box<dyn Error>> {
        let mut builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT.min(self.timeout / 2))
            .user_agent(USER_AGENT)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .tls_backend_preconfigured(tls_settings(&self.url)?);
        if self.purpose == Purpose::Effect {
            // A kept connection may have been closed meanwhile, which would cost an attempt.
            builder = builder.pool_max_idle_per_host(0);
        }
        if is_local(&self.url) {
            builder = builder.no_proxy();
        }
        Ok(builder.build()?)
    }
}

/// A call that has not left by then is given up, while there is still time to say that it never left.
pub(super) fn halfway_to(deadline: Instant) -> Instant {
    let now = Instant::now();
    now + (deadline - now) / 2
}

pub(super) fn is_local(url: &reqwest::Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub(super) fn tls_settings(url: &reqwest::Url) -> Result<ClientConfig, rustls::Error> {
    let roots = if is_local(url) && url.scheme() == "http" {
        RootCertStore::empty().into()
    } else {
        ROOTS.clone()
    };
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let settings =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut tls = settings.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(tls)
}
