//! What a program can set about the console.

use std::fmt;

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
    pub(crate) user_claim: String,
    pub(crate) roles_claim: String,
    pub(crate) tenant_claim: Option<String>,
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
            user_claim: "sub".to_owned(),
            roles_claim: "roles".to_owned(),
            tenant_claim: None,
        }
    }

    /// The claim that names the user in traces. The default is `sub`. Choose only one that people cannot
    /// change themselves: each value is one vote.
    pub fn user_claim(self, claim: impl Into<String>) -> Self {
        Self {
            user_claim: claim.into(),
            ..self
        }
    }

    /// The claim that lists the user's roles. The default is `roles`. Dots lead into nested claims, as in
    /// `realm_access.roles`.
    pub fn roles_claim(self, claim: impl Into<String>) -> Self {
        Self {
            roles_claim: claim.into(),
            ..self
        }
    }

    /// The claim that names the tenant, which every user must then have. Without it, all users are of the
    /// tenant `default`.
    pub fn tenant_claim(self, claim: impl Into<String>) -> Self {
        Self {
            tenant_claim: Some(claim.into()),
            ..self
        }
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc")
            .field("issuer", &self.issuer)
            .finish_non_exhaustive()
    }
}
