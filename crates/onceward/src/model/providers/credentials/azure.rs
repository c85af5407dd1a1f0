//! Tokens from Microsoft Entra ID.

use reqwest::Url;

use super::{Environment, Fetched, ask, read_file};
use crate::model::ModelError;

const AUTHORITY: &str = "https://login.microsoftonline.com";
const RESOURCE: &str = "https://cognitiveservices.azure.com";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Clone)]
pub(in crate::model::providers) enum Identity {
    Application {
        token_url: String,
        client_id: String,
        proof: Proof,
    },
    /// The managed identity of App Service, Functions and Container Apps.
    Managed { url: String, header: String },
}

#[derive(Clone)]
pub(in crate::model::providers) enum Proof {
    Secret(String),
    /// The path of a workload identity's token.
    TokenFile(String),
}

impl Identity {
    pub(super) fn find(read: Environment<'_>) -> Option<Self> {
        Self::application(read).or_else(|| Self::managed(read))
    }

    fn application(read: Environment<'_>) -> Option<Self> {
        let secret = read("AZURE_CLIENT_SECRET").map(Proof::Secret);
        let proof = secret.or_else(|| read("AZURE_FEDERATED_TOKEN_FILE").map(Proof::TokenFile))?;
        let mut authority = read("AZURE_AUTHORITY_HOST").unwrap_or_else(|| AUTHORITY.into());
        if !authority.contains("://") {
            authority = format!("https://{authority}");
        }
        let tenant = read("AZURE_TENANT_ID")?;
        Some(Self::Application {
            token_url: format!(
                "{}/{tenant}/oauth2/v2.0/token",
                authority.trim_end_matches('/')
            ),
            client_id: read("AZURE_CLIENT_ID")?,
            proof,
        })
    }

    fn managed(read: Environment<'_>) -> Option<Self> {
        let mut url = Url::parse(&read("IDENTITY_ENDPOINT")?).ok()?;
        url.query_pairs_mut()
            .append_pair("api-version", "2019-08-01")
            .append_pair("resource", RESOURCE)
            .extend_pairs(read("AZURE_CLIENT_ID").map(|id| ("client_id", id)));
        Some(Self::Managed {
            url: url.into(),
            header: read("IDENTITY_HEADER")?,
        })
    }

    pub(super) async fn fetch(&self) -> Result<Fetched, ModelError> {
        let (token_url, client_id, proof) = match self {
            Self::Managed { url, header } => {
                return Fetched::token(&ask(url, &[("x-identity-header", header)], &[]).await?);
            }
            Self::Application {
                token_url,
                client_id,
                proof,
            } => (token_url, client_id, proof),
        };
        let scope = format!("{RESOURCE}/.default");
        let assertion;
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("scope", &scope),
        ];
        match proof {
            Proof::Secret(secret) => form.push(("client_secret", secret)),
            Proof::TokenFile(path) => {
                assertion = read_file(path).await?;
                form.push(("client_assertion_type", JWT_ASSERTION));
                form.push(("client_assertion", &assertion));
            }
        }
        Fetched::token(&ask(token_url, &[], &form).await?)
    }
}
