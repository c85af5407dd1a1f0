//! Where a model's requests go, and how they prove who sends them.

use std::sync::OnceLock;

use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, Response, Url};

use super::credentials::{Credentials, Secret, Signer, sensitive};
use super::{Api, Host, transport};
use crate::model::ModelError;
use crate::model::handle::ErrorKind;

/// A shorter value in a header or a query is a setting, such as a version.
const MIN_SECRET_BYTES: usize = 16;

pub(super) struct Endpoint {
    pub(super) api: Api,
    pub(super) host: Option<Host>,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) credentials: Option<Credentials>,
    /// For Bedrock, if its region is known.
    pub(super) signer: Option<Signer>,
    /// Made at the first call, since loading root certificates is slow.
    pub(super) http: OnceLock<Result<Client, ModelError>>,
}

impl Endpoint {
    /// Gives a response with a 2xx status. Refused credentials are renewed once.
    pub(super) async fn post(
        &self,
        body: String,
    ) -> Result<(Response, Option<Secret>), ModelError> {
        let Some(credentials) = &self.credentials else {
            return self.post_with(body, None).await;
        };
        let secret = credentials.current().await?;
        let sent = self.post_with(body.clone(), Some(secret.clone())).await;
        let is_refused = matches!(&sent, Err(error) if error.kind == ErrorKind::Unauthorized);
        if is_refused && credentials.forget(&secret).await {
            let renewed = credentials.current().await?;
            if renewed != secret {
                return self.post_with(body, Some(renewed)).await;
            }
        }
        sent
    }

    async fn post_with(
        &self,
        body: String,
        secret: Option<Secret>,
    ) -> Result<(Response, Option<Secret>), ModelError> {
        let http = self.http.get_or_init(|| transport::client(&self.url));
        let mut headers = self.headers.clone();
        if let Some(secret) = &secret {
            headers.extend(self.proof(secret, &body)?);
        }
        let request = http.clone()?.post(self.url.clone()).headers(headers);
        let response = request.body(body).send().await.map_err(transport::broken)?;
        if response.status().is_success() {
            return Ok((response, secret));
        }
        let error = transport::refusal(response).await;
        Err(self.without_secrets(error, secret.as_ref()))
    }

    /// The headers that carry a secret.
    pub(super) fn proof(&self, secret: &Secret, body: &str) -> Result<HeaderMap, ModelError> {
        let headers = match (secret, &self.signer) {
            (Secret::Key(key), _) => {
                let (name, before) = self.key_header(key);
                vec![(name, format!("{before}{key}"))]
            }
            (Secret::Bearer(token), _) => vec![("authorization", format!("Bearer {token}"))],
            (Secret::Aws(keys), Some(signer)) => {
                signer.headers(keys, &self.url, body, jiff::Timestamp::now())
            }
            (Secret::Aws(_), None) => {
                return Err(ModelError::permanent(
                    "AWS keys need the host `bedrock`, and a region",
                ));
            }
        };
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            let value = sensitive(&value).ok_or_else(|| {
                ModelError::permanent("its API key has a character that a header cannot hold")
            })?;
            map.insert(HeaderName::from_static(name), value);
        }
        Ok(map)
    }

    /// The header for a key, and what precedes the key in it.
    fn key_header(&self, key: &str) -> (&'static str, &'static str) {
        const BEARER: (&str, &str) = ("authorization", "Bearer ");
        // People give access tokens as keys too. Entra's are JWTs, and Google's have this prefix.
        let is_token = key.starts_with("eyJ") || key.starts_with("ya29.");
        match (self.host, self.api) {
            (Some(_), _) if is_token => BEARER,
            (None, _) | (Some(Host::Vertex), Api::Gemini) | (Some(Host::Azure), Api::Anthropic) => {
                self.api.adapter().key_header
            }
            (Some(Host::Bedrock), Api::Anthropic) if self.url.path().ends_with("/messages") => {
                self.api.adapter().key_header
            }
            (Some(Host::Azure), _) => ("api-key", ""),
            (Some(_), _) => BEARER,
        }
    }

    /// Servers quote the key, or the whole request, in their errors.
    pub(super) fn without_secrets(&self, error: ModelError, secret: Option<&Secret>) -> ModelError {
        let mut text = error.to_string();
        for secret in secret.iter().flat_map(|secret| secret.texts()) {
            if !secret.is_empty() {
                text = text.replace(secret, "[hidden]");
            }
        }
        let in_headers = self.headers.values().filter(|value| value.is_sensitive());
        let in_headers = in_headers.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let in_url = self.url.query_pairs().map(|(_, value)| value);
        for value in in_url.chain(in_headers.map(Into::into)) {
            if value.len() >= MIN_SECRET_BYTES {
                text = text.replace(&*value, "[hidden]");
            }
        }
        error.with_message(text)
    }
}
