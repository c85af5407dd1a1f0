//! An issuer of JSON Web Tokens, and the checks on a token's claims.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use onceward::User;
use serde_json::Value;

use super::jwks::Jwks;
use super::signature::Signed;
use super::{ClaimNames, claim_setters, is_name, refusal};
use crate::problem::Problem;
use crate::setup::web_url;
use crate::{SetupError, outbound};

/// How far an issuer's clock may be ahead of ours.
const SKEW_SECONDS: f64 = 60.0;
const MIN_SECRET_BYTES: usize = 32;

/// An issuer of JSON Web Tokens, such as a backend that acts for its customers.
///
/// A token must have this issuer, this audience and an `exp`. Its user gets no roles unless they are
/// [allowed](Self::allowed_roles).
///
/// ```
/// use onceward_server::{Auth, Jwt};
///
/// let issuer = Jwt::jwks("https://id.example", "onceward", "https://id.example/jwks.json");
/// let auth = Auth::new().jwt(issuer.allowed_roles(["finance"]));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Jwt {
    pub(super) issuer: String,
    audience: String,
    keys: Keys,
    pub(super) claims: ClaimNames,
    allowed_roles: Vec<String>,
    metadata_claim: Option<String>,
    pub(super) user_prefix: Option<String>,
}

#[derive(Clone)]
enum Keys {
    Secret(Vec<u8>),
    Published(Arc<Jwks>),
}

impl Jwt {
    /// An issuer that signs with a shared secret, by HS256, HS384 or HS512.
    pub fn secret(
        issuer: impl Into<String>,
        audience: impl Into<String>,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        Self::new(
            issuer.into(),
            audience.into(),
            Keys::Secret(secret.as_ref().to_vec()),
        )
    }

    /// An issuer that publishes its public keys at this URL. RSA, P-256, P-384 and Ed25519 keys count, each
    /// with the algorithms of its own kind.
    pub fn jwks(
        issuer: impl Into<String>,
        audience: impl Into<String>,
        url: impl Into<String>,
    ) -> Self {
        Self::new(
            issuer.into(),
            audience.into(),
            Keys::Published(Arc::new(Jwks::new(url.into()))),
        )
    }

    fn new(issuer: String, audience: String, keys: Keys) -> Self {
        Self {
            issuer,
            audience,
            keys,
            claims: ClaimNames::default(),
            allowed_roles: Vec::new(),
            metadata_claim: None,
            user_prefix: None,
        }
    }

    claim_setters!();

    /// The roles that this issuer may grant. Others in a token are ignored.
    pub fn allowed_roles(self, roles: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            allowed_roles: roles.into_iter().map(Into::into).collect(),
            ..self
        }
    }

    /// The claim whose fields go into the metadata of each thread and action that the token's holder
    /// starts, in place of any that they send. A field that the claim lacks is theirs to set, so put each
    /// field that a tool trusts into every token.
    pub fn metadata_claim(self, claim: impl Into<String>) -> Self {
        Self {
            metadata_claim: Some(claim.into()),
            ..self
        }
    }

    /// What goes before the user claim to make the user's id. The default is nothing for a server's only
    /// issuer, and `ISSUER|` where there are several. Issuers with the same prefix have the same users,
    /// and with the empty prefix they share those of the fixed tokens.
    pub fn user_prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            user_prefix: Some(prefix.into()),
            ..self
        }
    }

    /// The user of a token, with this prefix to their id.
    pub(super) async fn user(&self, token: &Signed<'_>, prefix: &str) -> Result<User, Problem> {
        self.verify(token).await?;
        self.user_of(&token.claims, prefix)
    }

    pub(super) async fn verify(&self, token: &Signed<'_>) -> Result<(), Problem> {
        let is_signed = match &self.keys {
            Keys::Secret(secret) => token.is_signed_with(secret),
            Keys::Published(keys) => keys.has_signed(token).await?,
        };
        if !is_signed {
            return Err(refusal("the token's signature is not valid"));
        }
        self.check_claims(&token.claims).map_err(refusal)
    }

    pub(super) fn user_of(&self, claims: &Value, prefix: &str) -> Result<User, Problem> {
        let name = |claim_name: &str, prefix: &str| {
            let text = match claim(claims, claim_name) {
                Value::String(text) if !text.is_empty() => Some(format!("{prefix}{text}")),
                Value::Number(number) if !number.is_f64() => Some(format!("{prefix}{number}")),
                _ => None,
            };
            text.filter(|text| is_name(text))
                .ok_or_else(|| refusal(format!("the token has no usable `{claim_name}` claim")))
        };
        let mut user = User::new(name(self.claims.user(), prefix)?);
        if let Some(tenant_claim) = &self.claims.tenant {
            user = user.in_tenant(name(tenant_claim, "")?);
        }
        let roles = claim(claims, &self.claims.roles);
        let words = roles.as_str().unwrap_or_default().split(' ');
        for role in &self.allowed_roles {
            let is_word = roles.is_string() && words.clone().any(|word| word == role);
            if is_word || lists(roles, role) {
                user = user.role(role);
            }
        }
        let Some(name) = &self.metadata_claim else {
            return Ok(user);
        };
        match claim(claims, name) {
            Value::Null => Ok(user),
            Value::Object(fields) => Ok(user.metadata(fields.clone())),
            _ => Err(refusal(format!(
                "the token's `{name}` claim is no JSON object"
            ))),
        }
    }

    fn check_claims(&self, claims: &Value) -> Result<(), &'static str> {
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs_f64();
        if !lists(audience_of(claims), &self.audience) {
            return Err("the token is for another audience");
        }
        let Some(end) = claims["exp"].as_f64() else {
            return Err("the token has no `exp` claim");
        };
        if end <= now {
            return Err("the token has expired");
        }
        if let Some(start) = claims.get("nbf") {
            let has_begun = start
                .as_f64()
                .is_some_and(|start| start <= now + SKEW_SECONDS);
            if !has_begun {
                return Err("the token is not valid yet");
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), SetupError> {
        let fault = match &self.keys {
            _ if self.issuer.is_empty() || self.audience.is_empty() => {
                "needs an issuer and an audience"
            }
            Keys::Secret(secret) if secret.is_empty() => "has an empty secret",
            Keys::Secret(_) => return Ok(()),
            Keys::Published(keys) => {
                return web_url(&format!("the JWKS URL of {:?}", self.issuer), &keys.url).map(drop);
            }
        };
        Err(SetupError(format!(
            "the JWT issuer {:?} {fault}",
            self.issuer
        )))
    }

    pub(super) fn weakness(&self) -> Option<&'static str> {
        match &self.keys {
            Keys::Secret(secret) => (secret.len() < MIN_SECRET_BYTES)
                .then_some("its secret has under 32 bytes, and can be guessed"),
            Keys::Published(keys) => {
                let is_open = web_url("", &keys.url)
                    .is_ok_and(|url| url.scheme() == "http" && !outbound::is_loopback(&url));
                is_open.then_some("its keys come over plain HTTP, and can be replaced on the way")
            }
        }
    }
}

/// Amazon Cognito's access tokens have no `aud`, and name the app client that they are for instead.
fn audience_of(claims: &Value) -> &Value {
    match &claims["aud"] {
        Value::Null if claims["token_use"] == "access" => &claims["client_id"],
        audience => audience,
    }
}

/// A claim's own name may have dots, as a URL does, so the whole name comes first.
pub(crate) fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims
        .get(name)
        .unwrap_or_else(|| name.split('.').fold(claims, |inner, part| &inner[part]))
}

/// Whether a claim is this text, or a list that has it.
pub(crate) fn lists(claim: &Value, wanted: &str) -> bool {
    claim == wanted
        || claim
            .as_array()
            .is_some_and(|items| items.iter().any(|item| item == wanted))
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt")
            .field("issuer", &self.issuer)
            .finish_non_exhaustive()
    }
}
