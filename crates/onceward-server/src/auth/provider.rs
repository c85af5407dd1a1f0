//! The users of the console's OIDC provider, which is one more issuer of tokens.

use onceward::User;
use serde_json::Value;

use super::issuers::default_prefix;
use super::signature::Signed;
use super::{Auth, ClaimNames, Jwt, claim, refusal};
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

    /// The provider's claims. Those that it leaves open are its JWTs', if the server takes them.
    pub(crate) fn provider_claims(&self, oidc: &Oidc) -> ClaimNames {
        let mut names = oidc.claims.clone();
        if let Some(twin) = self.listed_as(&oidc.issuer).next() {
            names.user = names.user.or(twin.claims.user.clone());
            names.tenant = names.tenant.or(twin.claims.tenant.clone());
        }
        names
    }

    /// The user of verified claims. Where the provider issues JWTs too, both ids have one prefix.
    /// Otherwise the id gets a prefix wherever it could be someone else's.
    pub(crate) fn provider_user(&self, oidc: &Oidc, claims: &Value) -> Result<User, Problem> {
        let twin = self.listed_as(&oidc.issuer).next();
        let roles: Vec<_> = match claim(claims, &oidc.claims.roles) {
            Value::Array(roles) => roles.iter().filter_map(Value::as_str).collect(),
            roles => roles
                .as_str()
                .unwrap_or_default()
                .split_whitespace()
                .collect(),
        };
        let mut reader = Jwt::secret("", "", "").allowed_roles(roles);
        reader.claims = self.provider_claims(oidc);
        let prefix = twin.map(|jwt| self.prefix(jwt)).unwrap_or_default();
        let user = reader.user_of(claims, &prefix)?;
        let is_fixed = self.tokens.iter().any(|token| token.user.id() == user.id());
        match twin {
            Some(jwt) if self.is_anothers(jwt, &user) => Err(refusal(
                "your id belongs to a fixed token or to another issuer",
            )),
            None if is_fixed || !self.issuers.is_empty() => {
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

        let fixed = Auth::new().token("token", User::new("finance-1"));
        let prefixed = "https://id.example|finance-1";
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

    const ISSUER: &str = "https://id.example";

    fn both(jwt_claim: Option<&str>, oidc_claim: Option<&str>) -> Auth {
        let mut jwt = Jwt::secret(ISSUER, "api", "secret");
        let mut oidc = Oidc::new(ISSUER, "onceward", "secret");
        jwt.claims.user = jwt_claim.map(str::to_owned);
        oidc.claims.user = oidc_claim.map(str::to_owned);
        Auth::new().jwt(jwt).oidc(oidc)
    }

    #[test]
    fn the_providers_own_user_claim_counts_beside_its_jwts() {
        let auth = both(Some("uid"), Some("sub"));
        let user = auth.provider_user(auth.oidc.as_ref().unwrap(), &json!({"sub": "00u1"}));
        assert_eq!(user.unwrap().id(), "00u1");
    }

    #[test]
    fn relying_on_sub_in_both_kinds_of_token_is_warned_of_until_it_is_written_down() {
        let cases = [
            (None, None, 1),
            (None, Some("sub"), 1),
            (Some("sub"), Some("email"), 1),
            (Some("sub"), Some("sub"), 0),
            (Some("uid"), Some("sub"), 0),
            (Some("oid"), None, 0),
        ];
        for (jwt, oidc, count) in cases {
            assert_eq!(both(jwt, oidc).warnings().len(), count, "{jwt:?} {oidc:?}");
        }
    }
}
