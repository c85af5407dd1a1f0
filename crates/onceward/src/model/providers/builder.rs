//! Settings of a model behind an HTTP API.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::client::{HttpModel, Patience};
use super::credentials::{Credentials, Secret, Signer, Source, sensitive};
use super::endpoint::Endpoint;
use super::host::{Address, NEEDS_AWS_REGION, Variables, ollama_url};
use super::prepare::Target;
use super::quirk::Learned;
use super::{Api, Host, anthropic};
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
            host: None,
            region: None,
            project: None,
            credentials: None,
            headers: Vec::new(),
            cache: true,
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
    host: Option<Host>,
    region: Option<String>,
    project: Option<String>,
    credentials: Option<Source>,
    headers: Vec<(String, String)>,
    cache: bool,
    max_output_tokens: Option<u32>,
    stream: bool,
    options: Map<String, Value>,
    patience: Patience,
}

// Programs may rely on these. A token function would take them away, though a builder never calls it.
impl std::panic::UnwindSafe for ModelBuilder {}
impl std::panic::RefUnwindSafe for ModelBuilder {}

impl ModelBuilder {
    /// Settings from a string `PREFIX:NAME` and the environment. The prefix is `openai-chat` (or just
    /// `openai`), `openai-responses`, `anthropic` or `gemini`, or a [`Host`] such as `bedrock`.
    pub fn from_env(spec: &str) -> Result<Self, ModelError> {
        let (prefix, name) = spec.trim().split_once(':').unwrap_or_default();
        if let Ok(host) = prefix.parse::<Host>() {
            return Ok(Model::builder(host.api(name), name).host(host).env());
        }
        let api = if prefix == "openai" {
            Ok(Api::OpenAiChat)
        } else {
            prefix.parse()
        };
        let api = api.map_err(|_| {
            let prefixes = "openai, openai-chat, openai-responses, anthropic, gemini, \
                azure, bedrock, vertex, openrouter or ollama";
            ModelError::permanent(format!(
                "the model {spec:?} is not PREFIX:NAME, with the prefix {prefixes}"
            ))
        })?;
        Ok(Model::builder(api, name).env())
    }

    /// Takes the base URL and the key, where they are not set yet, from `OPENAI_BASE_URL` and
    /// `OPENAI_API_KEY`, or their like for `ANTHROPIC` and `GEMINI`. If another host than the vendor's
    /// is set already it takes nothing, since the key in the environment is not meant for that host.
    ///
    /// After [`host`](Self::host) it reads that host's variables instead, such as `AWS_REGION`.
    pub fn env(self) -> Self {
        self.variables(|name| std::env::var(name).ok())
    }

    pub(super) fn variables(mut self, read: impl Fn(&str) -> Option<String>) -> Self {
        let read = |name: &str| {
            let value = read(name)?.trim().to_owned();
            (!value.is_empty()).then_some(value)
        };
        let first = |names: &[&str]| names.iter().find_map(|name| read(name));
        let is_official = |url: Url| url.scheme() == "https" && self.target(&url).official;
        let variables = match self.host {
            Some(host) => host.variables(),
            None if self.url().is_ok_and(is_official) => Variables {
                base_url: self.api.adapter().base_url_variables,
                key: self.api.adapter().key_variables,
                ..Variables::default()
            },
            None => return self,
        };
        let mut base_url = first(variables.base_url);
        if self.host == Some(Host::Ollama) {
            base_url = base_url.as_deref().map(ollama_url);
        }
        self.base_url = self.base_url.or(base_url);
        self.region = self.region.or_else(|| first(variables.region));
        self.project = self.project.or_else(|| first(variables.project));
        if self.credentials.is_none() {
            let key = first(variables.key).map(|key| Source::Fixed(Secret::Key(key)));
            let of_host = || Source::of_host(self.host?, self.region.as_deref(), &read);
            self.credentials = key.or_else(of_host);
        }
        self
    }

    /// The service that hosts the model, if that is not the API's own vendor.
    pub fn host(mut self, host: Host) -> Self {
        self.host = Some(host);
        self
    }

    /// The region on Bedrock, or the location on Vertex AI, where the default is `global`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }

    /// The Google Cloud project, on Vertex AI.
    pub fn project(mut self, project: impl Into<String>) -> Self {
        self.project = Some(project.into());
        self
    }

    /// Where the API is. For OpenAI's two it includes the version, as in `http://localhost:8080/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// The API key. A server other than the vendor's may need none.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.credentials = Some(Source::Fixed(Secret::Key(key.into().trim().to_owned())));
        self
    }

    /// A program and its arguments that print credentials, in place of an API key: a bearer token, an
    /// OAuth token reply, or AWS keys as a `credential_process` prints them. It runs again before they
    /// expire, and when the host refuses them.
    pub fn credentials_command(
        mut self,
        words: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.credentials = Some(Source::Command(words.into_iter().map(Into::into).collect()));
        self
    }

    /// Gives a bearer token in place of an API key. It is called for each HTTP request, so it should
    /// cache the token, as the cloud SDKs do.
    pub fn token<F>(mut self, token: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, ModelError>> + Send + 'static,
    {
        self.credentials = Some(Source::Function(Arc::new(move || Box::pin(token()))));
        self
    }

    /// Adds a header to each request, such as `anthropic-beta` or a gateway's own key.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Whether requests ask Claude to cache their prompt, which is the default. Other vendors cache unasked.
    pub fn cache(mut self, cache: bool) -> Self {
        self.cache = cache;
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
        let http = self.http_model().map_err(|why| {
            let prefix = self.host.map_or(self.api.as_str(), Host::as_str);
            ModelError::permanent(format!("the model {prefix}:{}: {why}", self.name))
        })?;
        let vendor = self.api.adapter().provider_name;
        let provider_name = http.target.host.map_or(vendor, Host::provider_name);
        let mut model = Model::new(self.name.trim(), http);
        model.provider_name = provider_name;
        Ok(model)
    }

    fn http_model(&self) -> Result<HttpModel, String> {
        self.check_settings()?;
        let mut url = self.url()?;
        let mut target = self.target(&url);
        let address = Address {
            api: self.api,
            host: target.host,
            model: self.name.trim(),
            stream: self.stream,
            region: self.region.as_deref(),
            project: self.project.as_deref(),
        };
        target.wrapping = address.complete(&mut url)?;
        let source = self.source(&target)?;
        let region = self
            .region
            .as_deref()
            .filter(|_| target.host == Some(Host::Bedrock));
        let endpoint = Endpoint {
            api: self.api,
            host: target.host,
            signer: region.map(|region| Signer::new(region, &url)),
            url,
            headers: self.header_map()?,
            credentials: source.cloned().map(Credentials::new),
            http: OnceLock::new(),
        };
        match source {
            Some(Source::Aws(_) | Source::Fixed(Secret::Aws(_))) if region.is_none() => {
                return Err(NEEDS_AWS_REGION.into());
            }
            Some(Source::Fixed(secret)) => {
                endpoint
                    .proof(secret, "")
                    .map_err(|error| error.to_string())?;
            }
            _ => {}
        }
        Ok(HttpModel {
            target,
            endpoint,
            options: self.options.clone(),
            patience: self.patience,
            learned: Learned::default(),
        })
    }

    fn check_settings(&self) -> Result<(), &'static str> {
        // A region becomes part of a host's name.
        let is_region = |region: &String| {
            let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            !region.is_empty() && region.chars().all(is_allowed)
        };
        let is_vertex = self.host == Some(Host::Vertex);
        if self.name.trim().is_empty() {
            Err("its name is empty")
        } else if self.max_output_tokens == Some(0) {
            Err("max_output_tokens must be above 0")
        } else if !self.region.iter().all(is_region) {
            Err("its region must be a name such as eu-west-1 or europe-west4")
        } else if self.region.is_some() && !is_vertex && self.host != Some(Host::Bedrock) {
            Err("a region is only for the hosts bedrock and vertex")
        } else if self.project.is_some() && !is_vertex {
            Err("a project is only for the host vertex")
        } else if self.api == Api::Gemini && self.host.is_some() && !is_vertex {
            Err("this host does not speak the API gemini")
        } else if matches!(&self.credentials, Some(Source::Command(words)) if words.is_empty()) {
            Err("its credentials command is empty")
        } else {
            Ok(())
        }
    }

    /// Where its credentials come from, if it has any. A header of the author's may stand for them.
    fn source(&self, target: &Target) -> Result<Option<&Source>, String> {
        let is_blank =
            |source: &&Source| matches!(source, Source::Fixed(Secret::Key(key)) if key.is_empty());
        let source = self.credentials.as_ref().filter(|source| !is_blank(source));
        let is_proof = |name: &str| name == "authorization" || name.ends_with("key");
        let has_header = self
            .headers
            .iter()
            .any(|(name, _)| is_proof(&name.to_lowercase()));
        if source.is_some() || has_header {
            return Ok(source);
        }
        if let Some(variables) = self.host.and_then(Host::needs) {
            return Err(format!(
                "it needs credentials: set {variables}, or give a credentials command"
            ));
        }
        if target.official {
            let variable = self.api.adapter().key_variables[0];
            return Err(format!(
                "it needs an API key, which is usually in {variable}"
            ));
        }
        Ok(None)
    }

    fn target(&self, url: &Url) -> Target {
        let mut target = Target::new(
            self.api,
            self.name.trim(),
            url.host_str().unwrap_or_default(),
        );
        target.host = self.host.or_else(|| Host::at(url));
        // Marks of ours could clash with the author's own.
        target.caches = self.cache && !self.options.contains_key("cache_control");
        target.stream = self.stream;
        target.max_output_tokens = self.max_output_tokens;
        target
    }

    /// The base URL. An error never repeats it, since it may hold a secret.
    fn url(&self) -> Result<Url, &'static str> {
        let text = match (&self.base_url, self.host) {
            (Some(url), _) => url.clone(),
            (None, Some(host)) => host.default_url(self.region.as_deref())?,
            (None, None) => self.api.adapter().base_url.to_owned(),
        };
        let url = Url::parse(&text).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its base URL must be a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("its base URL must hold no user or password: give an API key instead");
        }
        Ok(url)
    }

    fn header_map(&self) -> Result<HeaderMap, String> {
        const OWN: [&str; 4] = [
            "host",
            "content-length",
            "content-type",
            "transfer-encoding",
        ];
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        for &(name, value) in self.api.adapter().headers {
            headers.insert(name, HeaderValue::from_static(value));
        }
        for (name, value) in &self.headers {
            let fault = |why| format!("its header {name:.60?} {why}");
            let name: HeaderName = name.parse().map_err(|_| fault("has no valid name"))?;
            if OWN.contains(&name.as_str()) {
                return Err(fault("is set by Onceward: remove it"));
            }
            let value = sensitive(value.trim());
            let value = value.ok_or_else(|| fault("has a character that a header cannot hold"))?;
            headers.insert(name, value);
        }
        Ok(headers)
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
