//! An issuer's published keys: cached, and fetched again when they are old or a token names a new one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::signature::Signed;
use crate::outbound;
use crate::problem::{Code, Problem};
use crate::setup::web_url;

/// A key that the issuer withdraws stops working within this time.
const FRESH: Duration = Duration::from_mins(5);
/// How long old keys serve while the issuer cannot be reached.
const USABLE: Duration = Duration::from_hours(1);
/// Made-up key ids cost the issuer one call in this time.
const SPACING: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 256 << 10;

pub(super) struct Jwks {
    pub(super) url: String,
    cache: Mutex<Cache>,
    fetching: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Cache {
    keys: Arc<[Value]>,
    fetched: Option<Instant>,
    /// When the last fetch ended, well or not.
    tried: Option<Instant>,
}

fn is_within(time: Option<Instant>, span: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < span)
}

impl Jwks {
    pub(super) fn new(url: String) -> Self {
        Self {
            url,
            cache: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn has_signed(&self, token: &Signed<'_>) -> Result<bool, Problem> {
        let mut cache = self.cache.lock().clone();
        let signs = |cache: &Cache| cache.keys.iter().any(|key| token.is_signed_by(key));
        let is_current = is_within(cache.fetched, FRESH)
            || is_within(cache.fetched, USABLE) && is_within(cache.tried, RETRY);
        if is_current && signs(&cache) {
            return Ok(true);
        }
        cache = self.refresh(cache.tried).await;
        if is_within(cache.fetched, USABLE) {
            return Ok(signs(&cache));
        }
        Err(Problem::new(
            Code::Unavailable,
            "the keys of the token's issuer cannot be fetched",
        )
        .retry_after(TIMEOUT))
    }

    /// Those who wait together share one fetch.
    async fn refresh(&self, last_try: Option<Instant>) -> Cache {
        let _only = self.fetching.lock().await;
        if self.cache.lock().tried == last_try {
            if let Some(time) = last_try {
                tokio::time::sleep_until(time + SPACING).await;
            }
            let fetched = self.fetch().await;
            let mut cache = self.cache.lock();
            cache.tried = Some(Instant::now());
            match fetched {
                Ok(keys) => {
                    cache.keys = keys.into();
                    cache.fetched = cache.tried;
                }
                Err(error) => tracing::warn!(error, "an issuer's keys cannot be fetched"),
            }
        }
        self.cache.lock().clone()
    }

    async fn fetch(&self) -> Result<Vec<Value>, String> {
        let url = web_url("a JWKS URL", &self.url).map_err(|error| error.0)?;
        let request = outbound::client(&url, TIMEOUT)?.get(url);
        let mut response = request.send().await.map_err(outbound::describe)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(outbound::describe)? {
            body.extend(chunk);
            if body.len() > MAX_BYTES {
                return Err(format!("its reply is larger than {MAX_BYTES} bytes"));
            }
        }
        let set: Value = serde_json::from_slice(&body).unwrap_or_default();
        set["keys"]
            .as_array()
            .cloned()
            .ok_or_else(|| "its reply is no JSON Web Key Set".to_owned())
    }
}
