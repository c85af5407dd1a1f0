//! Tokens from Google's application default credentials.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::json;

use super::{Environment, Fetched, ask, read_file};
use crate::model::ModelError;

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const ASSERTION_SECONDS: i64 = 3600;

#[derive(Clone)]
pub(in crate::model::providers) enum Account {
    /// The path of a JSON file.
    File(String),
    /// The host of the metadata server.
    Attached(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyFile {
    #[serde(rename = "type")]
    kind: String,
    token_uri: Option<String>,
    client_email: String,
    private_key: String,
    private_key_id: String,
    client_id: String,
    client_secret: String,
    refresh_token: String,
}

impl Account {
    pub(super) fn find(read: Environment<'_>) -> Option<Self> {
        let from_gcloud = || {
            let folder = read("CLOUDSDK_CONFIG")
                .or_else(|| Some(format!("{}/gcloud", read("APPDATA")?)))
                .or_else(|| Some(format!("{}/.config/gcloud", read("HOME")?)))?;
            let path = format!("{folder}/application_default_credentials.json");
            Path::new(&path).is_file().then_some(path)
        };
        let file = read("GOOGLE_APPLICATION_CREDENTIALS").or_else(from_gcloud);
        file.map(Self::File)
            .or_else(|| read("GCE_METADATA_HOST").map(Self::Attached))
    }

    pub(super) async fn fetch(&self) -> Result<Fetched, ModelError> {
        let reply = match self {
            Self::File(path) => exchange(path).await?,
            Self::Attached(host) => {
                let url = format!(
                    "http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
                );
                ask(&url, &[("metadata-flavor", "Google")], &[]).await?
            }
        };
        Fetched::token(&reply)
    }
}

async fn exchange(path: &str) -> Result<String, ModelError> {
    let unusable = |why: &str| ModelError::permanent(format!("{path} {why}"));
    // A parser's message could quote the key.
    let file: KeyFile = serde_json::from_str(&read_file(path).await?)
        .map_err(|_| unusable("is not the JSON of Google credentials"))?;
    let url = file.token_uri.as_deref().unwrap_or(TOKEN_URL);
    match file.kind.as_str() {
        "service_account" => {
            let assertion = assertion(&file, url)
                .ok_or_else(|| unusable("has no RSA key in its private_key"))?;
            ask(
                url,
                &[],
                &[("grant_type", JWT_GRANT), ("assertion", &assertion)],
            )
            .await
        }
        "authorized_user" => {
            let form = [
                ("grant_type", "refresh_token"),
                ("client_id", &file.client_id),
                ("client_secret", &file.client_secret),
                ("refresh_token", &file.refresh_token),
            ];
            ask(url, &[], &form).await
        }
        other => Err(unusable(&format!(
            "has the type {other:.40?}, which needs a credentials command such as \
             `gcloud auth application-default print-access-token`"
        ))),
    }
}

/// A JWT by which a service account asks for a token.
fn assertion(file: &KeyFile, audience: &str) -> Option<String> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(file.private_key.as_bytes()).ok()?;
    let key = RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()?;
    let now = jiff::Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": file.private_key_id});
    let claims = json!({
        "iss": file.client_email,
        "aud": audience,
        "scope": SCOPE,
        "iat": now,
        "exp": now + ASSERTION_SECONDS,
    });
    let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &SystemRandom::new(),
        signed.as_bytes(),
        &mut signature,
    )
    .ok()?;
    Some(format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    ))
}
