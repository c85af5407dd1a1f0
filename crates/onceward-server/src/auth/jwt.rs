//! An issuer of JSON Web Tokens, and the checks on a token's claims.

use std::fmt;

/// An issuer of JSON Web Tokens, such as a backend that acts for its customers.
///
/// A token must have this issuer, this audience and an `exp`. Its user gets no roles unless they are
/// [allowed](Self::allowed_roles).
#[derive(Clone)]
#[must_use]
pub struct Jwt {
    pub(super) issuer: String,
    audience: String,
    keys: Keys,
    user_claim: String,
    roles_claim: String,
    tenant_claim: Option<String>,
    allowed_roles: Vec<String>,
    pub(super) user_prefix: Option<String>,
}

#[derive(Clone)]
enum Keys {
    Secret(Vec<u8>),
    Published(String),
}

impl Jwt {
    /// An issuer that signs with a shared secret, by HS256, HS384 or HS512.
    pub fn secret(issuer: impl Into<String>, audience: impl Into<String>, secret: impl AsRef<[u8]>) -> Self {
        Self::new(issuer.into(), audience.into(), Keys::Secret(secret.as_ref().to_vec()))
    }

    /// An issuer that publishes its public keys at this URL.
    pub fn jwks(issuer: impl Into<String>, audience: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(issuer.into(), audience.into(), Keys::Published(url.into()))
    }

    fn new(issuer: String, audience: String, keys: Keys) -> Self {
        Self {
            issuer,
            audience,
            keys,
            user_claim: "sub".to_owned(),
            roles_claim: "roles".to_owned(),
            tenant_claim: None,
            allowed_roles: Vec::new(),
            user_prefix: None,
        }
    }

    /// The claim that names the user. The default is `sub`.
    pub fn user_claim(self, claim: impl Into<String>) -> Self {
        Self { user_claim: claim.into(), ..self }
    }

    /// The claim that lists the user's roles. The default is `roles`. Dots lead into nested claims, as in
    /// `realm_access.roles`.
    pub fn roles_claim(self, claim: impl Into<String>) -> Self {
        Self { roles_claim: claim.into(), ..self }
    }

    /// The claim that names the tenant, which every token must then have. Without it, all users are of
    /// the tenant `default`.
    pub fn tenant_claim(self, claim: impl Into<String>) -> Self {
        Self { tenant_claim: Some(claim.into()), ..self }
    }

    /// The roles that this issuer may grant. Others in a token are ignored.
    pub fn allowed_roles(self, roles: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { allowed_roles: roles.into_iter().map(Into::into).collect(), ..self }
    }

    /// What goes before the user claim to make the user's id. The default is nothing for a server's only
    /// issuer, and `ISSUER|` where there are several. Issuers with the same prefix have the same users,
    /// and with the empty prefix they share those of the fixed tokens.
    pub fn user_prefix(self, prefix: impl Into<String>) -> Self {
        Self { user_prefix: Some(prefix.into()), ..self }
    }
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}
