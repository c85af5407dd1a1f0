//! Services that serve other vendors' APIs at addresses of their own.

use reqwest::Url;

use super::{Api, extend_path};
use crate::trace::named_variants;

/// A service that hosts models. It decides a model's address and credentials.
///
/// ```no_run
/// use onceward::model::{Api, Host, Model};
///
/// let model = Model::builder(Api::Anthropic, "eu.anthropic.claude-sonnet-5")
///     .host(Host::Bedrock)
///     .region("eu-west-1")
///     .env()
///     .build()?;
/// # Ok::<(), onceward::model::ModelError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Host {
    /// Azure OpenAI and Microsoft Foundry: `azure`. A model's name is that of its deployment.
    Azure,
    /// Amazon Bedrock: `bedrock`.
    Bedrock,
    /// Google Cloud's Vertex AI: `vertex`.
    Vertex,
    /// OpenRouter: `openrouter`.
    OpenRouter,
    /// Ollama: `ollama`.
    Ollama,
}

named_variants!(Host {
    Azure: "azure",
    Bedrock: "bedrock",
    Vertex: "vertex",
    OpenRouter: "openrouter",
    Ollama: "ollama"
});

impl Host {
    /// The API in which this host usually serves the model of this name.
    pub fn api(self, model: &str) -> Api {
        let is_claude = model.to_lowercase().contains("claude");
        match self {
            Self::Azure | Self::Bedrock | Self::Vertex if is_claude => Api::Anthropic,
            // Open models have their publisher in their name, as in `meta/llama`.
            Self::Vertex if !model.contains('/') => Api::Gemini,
            _ => Api::OpenAiChat,
        }
    }

    /// The host that a base URL points to.
    pub(super) fn at(url: &Url) -> Option<Self> {
        const AZURE: [&str; 3] = [".azure.com", ".azure.us", ".azure.cn"];
        const AZURE_SERVICES: [&str; 3] = [".openai.", ".services.ai.", ".cognitiveservices."];
        let name = url.host_str()?;
        let is_azure = AZURE.iter().any(|end| name.ends_with(end))
            && AZURE_SERVICES.iter().any(|part| name.contains(part));
        let is_aws = name.ends_with(".amazonaws.com") || name.ends_with(".api.aws");
        let is_vertex = name.contains("aiplatform.") && name.ends_with(".googleapis.com");
        let names_project = has_segment(url, "projects") && has_segment(url, "locations");
        if is_azure {
            Some(Self::Azure)
        } else if is_aws && name.starts_with("bedrock-") {
            Some(Self::Bedrock)
        } else if is_vertex || names_project || has_segment(url, "publishers") {
            Some(Self::Vertex)
        } else {
            (name == "openrouter.ai").then_some(Self::OpenRouter)
        }
    }

    pub(super) fn variables(self) -> Variables {
        let none = Variables::default();
        match self {
            Self::Azure => Variables {
                base_url: &["AZURE_OPENAI_ENDPOINT"],
                key: &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"],
                ..none
            },
            Self::Bedrock => Variables {
                base_url: &["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
                key: &["AWS_BEARER_TOKEN_BEDROCK"],
                region: &["AWS_REGION", "AWS_DEFAULT_REGION"],
                ..none
            },
            Self::Vertex => Variables {
                region: &["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"],
                project: &["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"],
                ..none
            },
            Self::OpenRouter => Variables {
                key: &["OPENROUTER_API_KEY"],
                ..none
            },
            Self::Ollama => Variables {
                base_url: &["OLLAMA_HOST"],
                key: &["OLLAMA_API_KEY"],
                ..none
            },
        }
    }

    /// What to set, for a host that cannot do without credentials.
    pub(super) fn needs(self) -> Option<&'static str> {
        match self {
            Self::Azure => Some(
                "AZURE_OPENAI_API_KEY, or AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
            ),
            Self::Bedrock => {
                Some("AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
            }
            Self::Vertex => {
                Some("GOOGLE_APPLICATION_CREDENTIALS, or GCE_METADATA_HOST on Google Cloud")
            }
            Self::OpenRouter => Some("OPENROUTER_API_KEY"),
            Self::Ollama => None,
        }
    }

    pub(super) fn default_url(self, region: Option<&str>) -> Result<String, &'static str> {
        Ok(match (self, region) {
            (Self::Azure, _) => {
                return Err(
                    "it needs its resource's endpoint as the base URL, or in AZURE_OPENAI_ENDPOINT",
                );
            }
            (Self::Bedrock, None) => return Err(NEEDS_AWS_REGION),
            (Self::Bedrock, Some(region)) => {
                format!("https://bedrock-runtime.{region}.amazonaws.com")
            }
            (Self::Vertex, None | Some("global")) => "https://aiplatform.googleapis.com".into(),
            (Self::Vertex, Some(area @ ("us" | "eu"))) => {
                format!("https://aiplatform.{area}.rep.googleapis.com")
            }
            (Self::Vertex, Some(region)) => format!("https://{region}-aiplatform.googleapis.com"),
            (Self::OpenRouter, _) => "https://openrouter.ai/api/v1".into(),
            (Self::Ollama, _) => format!("http://127.0.0.1:{OLLAMA_PORT}"),
        })
    }

    /// Its name in OpenTelemetry's conventions.
    pub(super) fn provider_name(self) -> &'static str {
        match self {
            Self::Azure => "azure.ai.openai",
            Self::Bedrock => "aws.bedrock",
            Self::Vertex => "gcp.vertex_ai",
            Self::OpenRouter | Self::Ollama => self.as_str(),
        }
    }
}

pub(super) const NEEDS_AWS_REGION: &str = "it needs a region, which is usually in AWS_REGION";
const OLLAMA_PORT: u16 = 11434;

/// The environment variables for each setting. The first that is set counts.
#[derive(Default)]
pub(super) struct Variables {
    pub(super) base_url: &'static [&'static str],
    pub(super) key: &'static [&'static str],
    pub(super) region: &'static [&'static str],
    pub(super) project: &'static [&'static str],
}

/// `OLLAMA_HOST` may lack the scheme and the port.
pub(super) fn ollama_url(address: &str) -> String {
    if address.contains("://") {
        address.to_owned()
    } else if address.contains(':') && !address.ends_with(']') {
        format!("http://{address}")
    } else {
        format!("http://{address}:{OLLAMA_PORT}")
    }
}

/// How a host wraps Anthropic's API: the model's name is in the path, and the version in the body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wrapping {
    None,
    Bedrock,
    Vertex,
}

/// All that decides where a model's requests go.
pub(super) struct Address<'a> {
    pub(super) api: Api,
    pub(super) host: Option<Host>,
    pub(super) model: &'a str,
    pub(super) stream: bool,
    pub(super) region: Option<&'a str>,
    pub(super) project: Option<&'a str>,
}

impl Address<'_> {
    /// Adds to a base URL whatever part of the path it lacks.
    pub(super) fn complete(&self, url: &mut Url) -> Result<Wrapping, &'static str> {
        let is_claude = self.api == Api::Anthropic;
        let path = url.path().trim_end_matches('/').to_owned();
        match (self.host, path.as_str()) {
            (Some(Host::Vertex), _) => return self.complete_vertex(url),
            (Some(Host::Bedrock), _) if is_claude && !has_segment(url, "anthropic") => {
                let method = if self.stream {
                    "invoke-with-response-stream"
                } else {
                    "invoke"
                };
                extend_path(url, &["model", self.model, method]);
                return Ok(Wrapping::Bedrock);
            }
            (Some(Host::Azure), "") if is_claude => extend_path(url, &["anthropic"]),
            (Some(Host::Azure | Host::Bedrock), "") => extend_path(url, &["openai", "v1"]),
            (Some(Host::Azure), "/openai") if url.query().is_none() => extend_path(url, &["v1"]),
            (Some(Host::OpenRouter), "") => extend_path(url, &["api", "v1"]),
            (Some(Host::Ollama), "") => extend_path(url, &["v1"]),
            _ => {}
        }
        let adapter = self.api.adapter();
        let last = url.path().trim_end_matches('/').rsplit('/').next();
        if !adapter.versions.is_empty() && !adapter.versions.contains(&last.unwrap_or_default()) {
            extend_path(url, &adapter.versions[..1]);
        }
        (adapter.route)(url, self.model, self.stream);
        Ok(Wrapping::None)
    }

    fn complete_vertex(&self, url: &mut Url) -> Result<Wrapping, &'static str> {
        let names_models = has_segment(url, "publishers") || has_segment(url, "endpoints");
        if !names_models && !has_segment(url, "projects") {
            let last = url.path().trim_end_matches('/').rsplit('/').next();
            if !last.is_some_and(|last| last.starts_with("v1")) {
                extend_path(url, &["v1"]);
            }
            let project = self
                .project
                .ok_or("it needs a project, which is usually in GOOGLE_CLOUD_PROJECT")?;
            let region = self.region.unwrap_or("global");
            extend_path(url, &["projects", project, "locations", region]);
        }
        match self.api {
            _ if names_models => {}
            Api::Gemini => extend_path(url, &["publishers", "google"]),
            Api::Anthropic => extend_path(url, &["publishers", "anthropic"]),
            _ => extend_path(url, &["endpoints", "openapi"]),
        }
        if self.api != Api::Anthropic {
            (self.api.adapter().route)(url, self.model, self.stream);
            return Ok(Wrapping::None);
        }
        let method = if self.stream {
            "streamRawPredict"
        } else {
            "rawPredict"
        };
        extend_path(url, &["models", &format!("{}:{method}", self.model)]);
        Ok(Wrapping::Vertex)
    }
}

fn has_segment(url: &Url, wanted: &str) -> bool {
    url.path().split('/').any(|segment| segment == wanted)
}
