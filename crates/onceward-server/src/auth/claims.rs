//! Which claims of a token name its user, their roles and their tenant.

/// The settings that a JWT issuer and an OIDC provider share.
#[derive(Clone)]
pub(crate) struct ClaimNames {
    /// `None` until it is chosen.
    pub(crate) user: Option<String>,
    pub(crate) roles: String,
    pub(crate) tenant: Option<String>,
}

impl Default for ClaimNames {
    fn default() -> Self {
        Self {
            user: None,
            roles: "roles".to_owned(),
            tenant: None,
        }
    }
}

impl ClaimNames {
    pub(crate) fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("sub")
    }
}

/// The setters of a type whose field `claims` is a [`ClaimNames`].
macro_rules! claim_setters {
    () => {
        /// The claim that names the user. The default is `sub`. Choose only one that people cannot change
        /// themselves: each value is one vote.
        pub fn user_claim(mut self, claim: impl Into<String>) -> Self {
            self.claims.user = Some(claim.into());
            self
        }

        /// The claim that lists the user's roles. The default is `roles`. Dots lead into nested claims, as
        /// in `realm_access.roles`.
        pub fn roles_claim(mut self, claim: impl Into<String>) -> Self {
            self.claims.roles = claim.into();
            self
        }

        /// The claim that names the tenant, which every user must then have. Without it, all users are of
        /// the tenant `default`.
        pub fn tenant_claim(mut self, claim: impl Into<String>) -> Self {
            self.claims.tenant = Some(claim.into());
            self
        }
    };
}

pub(crate) use claim_setters;
