//! HTTP: the client, and what its failures mean.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use reqwest::{Client, Response, Url};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use super::errors;
use crate::model::ModelError;
use crate::step_error::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SHORT_BYTES: usize = 64 << 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// It brings its own TLS settings, so that the process's default provider is left to the application.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub(super) fn client(url: &Url) -> Result<Client, ModelError> {
    let failed = |error: &(dyn Error + 'static)| {
        ModelError::permanent(format!("cannot set up HTTP: {}", causes(error)))
    };
    let mut tls =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| failed(&error))?
            .with_root_certificates(ROOTS.clone())
            .with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("onceward/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect would carry the key to another host.
        .redirect(reqwest::redirect::Policy::none());
    // A proxy cannot reach this machine, nor the services that give it credentials.
    let host = url.host_str().unwrap_or_default();
    let is_local = matches!(
        host,
        "localhost" | "127.0.0.1" | "[::1]" | "metadata.google.internal"
    );
    if is_local || host.starts_with("169.254.") {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| failed(&error))
}

pub(super) fn broken(error: reqwest::Error) -> ModelError {
    ModelError::transient(causes(&error.without_url()))
}

/// The start of a body that should be short.
pub(super) async fn short_body(response: &mut Response) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Ok(Some(chunk)) = response.chunk().await {
        bytes.extend(chunk);
        if bytes.len() > MAX_SHORT_BYTES {
            break;
        }
    }
    bytes
}

/// The error that a reply with a status other than 2xx stands for.
pub(super) async fn refusal(mut response: Response) -> ModelError {
    let bytes = short_body(&mut response).await;
    let body = serde_json::from_slice(&bytes)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes)));
    let mut error = errors::classify(Some(response.status().as_u16()), &body);
    if error.is_transient() {
        error.retry_after = retry_after(response.headers(), &body, SystemTime::now());
    }
    error
}

pub(super) fn retry_after(headers: &HeaderMap, body: &Value, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let date = |text| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(now)
                .unwrap_or_default(),
        )
    };
    // Gemini puts it in the body.
    let mut details = body["error"]["details"].as_array().into_iter().flatten();
    let wait = header("retry-after-ms")
        .and_then(|text| Some(seconds(text)? / 1000))
        .or_else(|| header("retry-after").and_then(|text| seconds(text).or_else(|| date(text))))
        .or_else(|| {
            details.find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?))
        });
    wait.map(|wait| wait.min(MAX_RETRY_AFTER))
}
