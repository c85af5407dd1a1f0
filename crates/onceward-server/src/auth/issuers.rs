//! Keeps the users of different issuers apart, and one person to one vote.

use onceward::User;

use super::signature::Signed;
use super::{Auth, Jwt, refusal};
use crate::problem::Problem;

/// The prefix that an issuer's users get unless one is chosen.
pub(super) fn default_prefix(issuer: &str) -> String {
    format!("{issuer}|")
}

impl Auth {
    /// One issuer may be listed twice, with an old and a new secret or for two audiences.
    pub(super) async fn verify_jwt(&self, token: &str) -> Result<User, Problem> {
        let mut problem = refusal("the token is not valid");
        let Some(token) = Signed::parse(token) else {
            return Err(problem);
        };
        let Some(issuer) = token.claims["iss"].as_str() else {
            return Err(problem);
        };
        for jwt in self.listed_as(issuer) {
            match jwt.user(&token, &self.prefix(jwt)).await {
                Ok(user) if self.is_anothers(jwt, &user) => {
                    return Err(refusal(
                        "the token's user has an id that belongs to a fixed token or to another issuer",
                    ));
                }
                Ok(user) => {
                    let identifiers = self.identifiers(&jwt.issuer, &token.claims);
                    return Ok(self.with_aliases(user, &jwt.issuer, &identifiers));
                }
                Err(refused) => problem = refused,
            }
        }
        Err(problem)
    }

    /// It does not depend on the order of the issuers, so that moving one hands nobody's threads to another.
    pub(super) fn prefix(&self, jwt: &Jwt) -> String {
        if let Some(chosen) = &jwt.user_prefix {
            return chosen.clone();
        }
        let is_alone = self.issuers.iter().all(|other| other.issuer == jwt.issuer);
        if is_alone {
            String::new()
        } else {
            default_prefix(&jwt.issuer)
        }
    }

    /// An issuer with a short prefix, or none, could otherwise name anyone.
    pub(super) fn is_anothers(&self, jwt: &Jwt, user: &User) -> bool {
        let own = self.prefix(jwt);
        let mut prefixes: Vec<_> = self
            .issuers
            .iter()
            .map(|other| self.prefix(other))
            .collect();
        if let Some(oidc) = &self.oidc
            && oidc.issuer != jwt.issuer
        {
            prefixes.push(default_prefix(&oidc.issuer));
        }
        let is_closer = |other: &String| other.len() > own.len() && user.id().starts_with(other);
        if prefixes.iter().any(is_closer) {
            return true;
        }
        let is_same = |other: &User| other.id() == user.id() && other.tenant() == user.tenant();
        jwt.user_prefix.is_none() && self.tokens.iter().any(|token| is_same(&token.user))
    }
}
