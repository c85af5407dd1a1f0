//! The users of the console's OIDC provider, which is one more issuer of tokens.

use onceward::User;
use serde_json::Value;

use super::issuers::default_prefix;
use super::signature::Signed;
use super::{Auth, Jwt, claim, refusal};
use crate::Oidc;
use crate::problem::Problem;

impl Oidc {
    /// The claims of an ID token that this provider has signed for this client.
    pub(crate) async fn verify(&self, id_token: &str, jwks_url: &str) -> Result<Value, Problem> {
        let token = Signed::parse(id_token).filter(|token| token.claims["iss"] == self.issuer);
        let token = token.ok_or_else(|| refusal("the ID token is not this provider's"))?;
        Jwt::jwks(&self.issuer, &self.client_id, jwks_url)
            .verify(&token)
            .await?;
        Ok(token.claims)
    }
}

impl Auth {
    pub(super) fn provider_prefix(&self) -> Option<String> {
        self.oidc.as_ref().map(|oidc| default_prefix(&oidc.issuer))
    }

    /// The user of verified claims. Where the provider issues JWTs too, a person has one id for both.
    /// Otherwise the id gets a prefix wherever it could be someone else's.
    pub(crate) fn provider_user(&self, oidc: &Oidc, claims: &Value) -> Result<User, Problem> {
        let twin = self.issuers.iter().find(|jwt| jwt.issuer == oidc.issuer);
        let roles: Vec<_> = match claim(claims, &oidc.claims.roles) {
            Value::Array(roles) => roles.iter().filter_map(Value::as_str).collect(),
            roles => roles
                .as_str()
                .unwrap_or_default()
                .split_whitespace()
                .collect(),
        };
        let reader = Jwt::secret("", "", "")
            .user_claim(twin.map_or(oidc.claims.user(), |jwt| jwt.claims.user()))
            .roles_claim(&oidc.claims.roles)
            .allowed_roles(roles);
        let tenant_claim = oidc
            .claims
            .tenant
            .as_ref()
            .or(twin.and_then(|jwt| jwt.claims.tenant.as_ref()));
        let reader = tenant_claim.into_iter().fold(reader, Jwt::tenant_claim);
        let user = reader.user_of(
            claims,
            &twin.map(|jwt| self.prefix(jwt)).unwrap_or_default(),
        )?;
        match twin {
            Some(jwt) if self.is_anothers(jwt, &user) => Err(refusal(
                "your id belongs to a fixed token or to another issuer",
            )),
            None if !self.issuers.is_empty()
                || self.tokens.iter().any(|token| token.user.id() == user.id()) =>
            {
                reader.user_of(claims, &default_prefix(&oidc.issuer))
            }
            _ => Ok(user),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_providers_user_never_becomes_someone_else() {
        let oidc = Oidc::new("https://id.example", "onceward", "secret").roles_claim("realm.roles");
        let claims = json!({"sub": "finance-1", "staff": 7, "realm": {"roles": ["finance"]}});
        let user = |auth: Auth| {
            auth.oidc(oidc.clone())
                .provider_user(&oidc, &claims)
                .unwrap()
        };
        assert_eq!(user(Auth::new()), User::new("finance-1").role("finance"));

        let (fixed, prefixed) = (
            Auth::new().token("token", User::new("finance-1")),
            "https://id.example|finance-1",
        );
        assert_eq!(user(fixed.clone()).id(), prefixed);
        assert!(
            fixed
                .oidc(oidc.clone())
                .are_namesakes(prefixed, "finance-1")
        );
        assert_eq!(
            user(Auth::new().jwt(Jwt::secret("shop", "api", "secret"))).id(),
            prefixed
        );

        let twin = Jwt::secret("https://id.example", "api", "secret").user_claim("staff");
        assert_eq!(user(Auth::new().jwt(twin)).id(), "7");
    }
}
