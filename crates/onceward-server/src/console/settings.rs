//! What a program can set about the console.

use std::fmt;

use crate::auth::{ClaimNames, claim_setters};

/// An OpenID Connect provider, at which people sign in to the console.
///
/// Register a confidential client with the redirect URI `PUBLIC_URL/sign-in/callback`. Whoever the provider
/// lets in gets the roles that it names, so it must be your staff's provider.
///
/// ```
/// use onceward_server::{Auth, Oidc, Server};
///
/// # fn server(catalog: onceward::Catalog, client_secret: String) -> Server {
/// let oidc = Oidc::new("https://id.example", "onceward", client_secret).roles_claim("groups");
/// Server::new(catalog).auth(Auth::new().oidc(oidc)).public_url("https://agents.example")
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Oidc {
    pub(crate) issuer: String,
    pub(crate) client_id: String,
    pub(super) client_secret: String,
    pub(crate) claims: ClaimNames,
    pub(super) scopes: Option<Vec<String>>,
}

impl Oidc {
    /// The client secret also signs session cookies, so a new secret signs everyone out.
    pub fn new(
        issuer: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<String>,
    ) -> Self {
        Self {
            issuer: issuer.into(),
            client_id: client_id.into(),
            client_secret: client_secret.into(),
            claims: ClaimNames::default(),
            scopes: None,
        }
    }

    /// The scopes to ask for beside `openid`. By default they are `profile`, `email` and the names of the
    /// chosen claims, as far as the provider lists them.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes = Some(scopes.into_iter().map(Into::into).collect());
        self
    }

    claim_setters!();
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc")
            .field("issuer", &self.issuer)
            .finish_non_exhaustive()
    }
}
