//! AWS keys from the environment, or from the role of a container or a pod.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::sigv4::Keys;
use super::{ASSUMED_LIFETIME, Environment, Fetched, Secret, Source, ask, read_file};
use crate::model::ModelError;

/// What `AWS_CONTAINER_CREDENTIALS_RELATIVE_URI` is relative to.
const ECS_AGENT: &str = "http://169.254.170.2";

#[derive(Clone)]
pub(in crate::model::providers) enum Role {
    WebIdentity {
        sts_url: String,
        arn: String,
        token_file: String,
    },
    Container {
        url: String,
        token: Option<String>,
        token_file: Option<String>,
    },
}

pub(super) fn find(region: Option<&str>, read: Environment<'_>) -> Option<Source> {
    if let (Some(id), Some(secret)) = (read("AWS_ACCESS_KEY_ID"), read("AWS_SECRET_ACCESS_KEY")) {
        return Some(Source::Fixed(Secret::Aws(Keys {
            id,
            secret,
            session_token: read("AWS_SESSION_TOKEN"),
        })));
    }
    if let (Some(arn), Some(token_file)) =
        (read("AWS_ROLE_ARN"), read("AWS_WEB_IDENTITY_TOKEN_FILE"))
    {
        let regional = || Some(format!("https://sts.{}.amazonaws.com", region?));
        return Some(Source::Aws(Role::WebIdentity {
            sts_url: read("AWS_ENDPOINT_URL_STS").or_else(regional)?,
            arn,
            token_file,
        }));
    }
    let relative = read("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let url = relative
        .filter(|path| path.starts_with('/'))
        .map(|path| format!("{ECS_AGENT}{path}"))
        .or_else(|| read("AWS_CONTAINER_CREDENTIALS_FULL_URI"))?;
    Some(Source::Aws(Role::Container {
        url,
        token: read("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
        token_file: read("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    }))
}

impl Role {
    pub(super) async fn fetch(&self) -> Result<Fetched, ModelError> {
        let fetched = match self {
            Self::WebIdentity {
                sts_url,
                arn,
                token_file,
            } => {
                let token = read_file(token_file).await?;
                let form = [
                    ("Action", "AssumeRoleWithWebIdentity"),
                    ("Version", "2011-06-15"),
                    ("RoleArn", arn),
                    ("RoleSessionName", "onceward"),
                    ("WebIdentityToken", &token),
                ];
                from_xml(&ask(sts_url, &[], &form).await?)
            }
            Self::Container {
                url,
                token,
                token_file,
            } => {
                let token = match token_file {
                    Some(path) => Some(read_file(path).await?),
                    None => token.clone(),
                };
                let header = token.as_deref().map(|token| ("authorization", token));
                from_json(&ask(url, header.as_slice(), &[]).await?)
            }
        };
        fetched.ok_or_else(|| ModelError::permanent("the reply has no AWS keys"))
    }
}

/// Reads what a container's agent or a `credential_process` gives.
pub(super) fn from_json(text: &str) -> Option<Fetched> {
    let reply: Value = serde_json::from_str(text).ok()?;
    from_fields(|name| reply[name].as_str())
}

/// The fields of STS's reply are base64 and dates, so none has an escape.
fn from_xml(text: &str) -> Option<Fetched> {
    from_fields(|name| {
        let (_, rest) = text.split_once(&format!("<{name}>"))?;
        Some(rest.split_once('<')?.0.trim())
    })
}

fn from_fields<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<Fetched> {
    let session_token = field("SessionToken").or_else(|| field("Token"));
    let keys = Keys {
        id: field("AccessKeyId")?.to_owned(),
        secret: field("SecretAccessKey")?.to_owned(),
        session_token: session_token.map(str::to_owned),
    };
    let expiry = field("Expiration").and_then(|text| text.parse::<Timestamp>().ok());
    let lifetime = expiry.map_or(ASSUMED_LIFETIME, |expiry| {
        Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default()
    });
    Some(Fetched {
        secret: Secret::Aws(keys),
        lifetime,
    })
}
