//! Settings of a model behind an HTTP API.

use std::fmt;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Map, Value};

use super::client::{HttpModel, Patience};
use super::prepare::Target;
use super::{Api, anthropic, extend_path};
use crate::model::{Model, ModelError};

impl Model {
    /// The model that a string such as `anthropic:NAME` names, with its key and base URL from the
    /// vendor's usual environment variables. See [`ModelBuilder::from_env`].
    pub fn from_env(spec: &str) -> Result<Self, ModelError> {
        ModelBuilder::from_env(spec)?.build()
    }

    /// Settings for the model that the vendor calls `name`. They read no environment variable.
    pub fn builder(api: Api, name: impl Into<String>) -> ModelBuilder {
        ModelBuilder {
            api,
            name: name.into(),
            base_url: None,
            api_key: None,
            max_output_tokens: (api == Api::Anthropic).then_some(anthropic::MAX_OUTPUT_TOKENS),
            stream: true,
            options: Map::new(),
            patience: Patience {
                timeout: Duration::from_secs(600),
                idle_timeout: Duration::from_secs(300),
                retries: 2,
            },
        }
    }
}

/// Settings of a model behind an HTTP API. [`Model::builder`] makes one.
#[derive(Clone)]
#[must_use]
pub struct ModelBuilder {
    api: Api,
    name: String,
    base_url: Option<String>,
    api_key: Option<String>,
    max_output_tokens: Option<u32>,
    stream: bool,
    options: Map<String, Value>,
    patience: Patience,
}

impl ModelBuilder {
    /// Settings from a string `PREFIX:NAME` and the environment. The prefix is `openai-chat` (or just
    /// `openai`), `openai-responses`, `anthropic` or `gemini`.
    pub fn from_env(spec: &str) -> Result<Self, ModelError> {
        let (prefix, name) = spec.trim().split_once(':').unwrap_or_default();
        let api = if prefix == "openai" {
            Ok(Api::OpenAiChat)
        } else {
            prefix.parse()
        };
        let api = api.map_err(|_| {
            let prefixes = "openai, openai-chat, openai-responses, anthropic or gemini";
            ModelError::permanent(format!(
                "the model {spec:?} is not PREFIX:NAME, with the prefix {prefixes}"
            ))
        })?;
        Ok(Model::builder(api, name).env())
    }

    /// Takes the base URL and the key, where they are not set yet, from `OPENAI_BASE_URL` and
    /// `OPENAI_API_KEY`, or their like for `ANTHROPIC` and `GEMINI`. If another host than the vendor's
    /// is set already it takes nothing, since the key in the environment is not meant for that host.
    pub fn env(self) -> Self {
        self.variables(|name| std::env::var(name).ok())
    }

    pub(super) fn variables(mut self, read: impl Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&str]| {
            names
                .iter()
                .filter_map(|name| read(name))
                .find(|value| !value.trim().is_empty())
        };
        if self
            .url()
            .is_ok_and(|url| url.scheme() == "https" && self.target(&url).official)
        {
            self.base_url = self
                .base_url
                .or_else(|| first(self.api.adapter().base_url_variables));
            self.api_key = self
                .api_key
                .or_else(|| first(self.api.adapter().key_variables));
        }
        self
    }

    /// Where the API is. For OpenAI's two it includes the version, as in `http://localhost:8080/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// The API key. A server other than the vendor's may need none.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.api_key = Some(key.into());
        self
    }

    /// The most tokens of a reply, reasoning included. The default is the server's, or 16,384 for Anthropic.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }

    /// Whether replies are streamed, which is the default.
    pub fn stream(mut self, stream: bool) -> Self {
        self.stream = stream;
        self
    }

    /// How long one try may take. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.patience.timeout = timeout;
        self
    }

    /// How long a stream may be silent. The default is 5 minutes, since models think in silence.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.patience.idle_timeout = timeout;
        self
    }

    /// How often a call is tried again after a transient fault. The default is 2.
    pub fn retries(mut self, retries: u32) -> Self {
        self.patience.retries = retries;
        self
    }

    /// Adds a field in the API's own terms to each request, such as `temperature` or `thinking`.
    /// It replaces nothing that the adapter sets.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    /// The model. This checks the settings, and sends nothing.
    pub fn build(self) -> Result<Model, ModelError> {
        let refuse = |why: &str| {
            ModelError::permanent(format!("the model {}:{}: {why}", self.api, self.name))
        };
        let mut url = self.url().map_err(refuse)?;
        let target = self.target(&url);
        let api_key = self
            .api_key
            .as_deref()
            .map(str::trim)
            .filter(|key| !key.is_empty());
        if target.name.is_empty() {
            return Err(refuse("its name is empty"));
        }
        if self.max_output_tokens == Some(0) {
            return Err(refuse("max_output_tokens must be above 0"));
        }
        if api_key.is_none() && target.official {
            let variable = self.api.adapter().key_variables[0];
            return Err(refuse(&format!(
                "it needs an API key, which is usually in {variable}"
            )));
        }
        let headers = self
            .headers(api_key)
            .ok_or_else(|| refuse("its API key has a character that a header cannot hold"))?;
        (self.api.adapter().route)(&mut url, &target.name, self.stream);
        let name = target.name.clone();
        let http = std::sync::OnceLock::new();
        let api_key = api_key.map(str::to_owned);
        Ok(Model::new(
            &name,
            HttpModel {
                target,
                headers,
                http,
                url,
                api_key,
                options: self.options,
                patience: self.patience,
            },
        ))
    }

    fn target(&self, url: &Url) -> Target {
        let mut target = Target::new(
            self.api,
            self.name.trim(),
            url.host_str().unwrap_or_default(),
        );
        target.stream = self.stream;
        target.max_output_tokens = self.max_output_tokens;
        target
    }

    /// The base URL with its version. An error never repeats it, since it may hold a secret.
    fn url(&self) -> Result<Url, &'static str> {
        let adapter = self.api.adapter();
        let url = Url::parse(self.base_url.as_deref().unwrap_or(adapter.base_url)).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or("its base URL must be a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("its base URL must hold no user or password: give an API key instead");
        }
        let last = url
            .path()
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default();
        if !adapter.versions.is_empty() && !adapter.versions.contains(&last) {
            extend_path(&mut url, &adapter.versions[..1]);
        }
        Ok(url)
    }

    fn headers(&self, api_key: Option<&str>) -> Option<HeaderMap> {
        let adapter = self.api.adapter();
        let mut headers = HeaderMap::new();
        for &(name, value) in [("content-type", "application/json")]
            .iter()
            .chain(adapter.headers)
        {
            headers.insert(name, HeaderValue::from_static(value));
        }
        if let Some(key) = api_key {
            let (name, before) = adapter.key_header;
            let mut value = HeaderValue::from_str(&format!("{before}{key}")).ok()?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Some(headers)
    }
}

impl fmt::Debug for ModelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelBuilder")
            .field("api", &self.api)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
