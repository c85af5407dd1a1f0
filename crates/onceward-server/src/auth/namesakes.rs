//! One person may come in by several ways, under several ids. Aliases keep them to one vote.

use std::collections::BTreeMap;

use onceward::User;
use serde_json::Value;

use super::issuers::default_prefix;
use super::{Auth, Jwt, claim, is_name};

/// Okta's access tokens have the ID token's `sub` as `uid`. Entra's tokens all have one `oid`.
const STABLE_CLAIMS: [&str; 3] = ["sub", "uid", OBJECT_ID];
const OBJECT_ID: &str = "oid";

/// The claims of a token that identify a person, by name.
pub(crate) type Identifiers = BTreeMap<String, String>;

impl Auth {
    /// It is empty where there is only one issuer with one kind of token.
    pub(crate) fn identifiers(&self, issuer: &str, claims: &Value) -> Identifiers {
        let mut identifiers = Identifiers::new();
        if !self.has_several_ways_in() {
            return identifiers;
        }
        let mut names = STABLE_CLAIMS.to_vec();
        names.extend(self.listed_as(issuer).map(|jwt| jwt.claims.user()));
        if let Some(oidc) = self.oidc.as_ref().filter(|oidc| oidc.issuer == issuer) {
            names.push(oidc.claims.user());
        }
        for name in names {
            let text = match claim(claims, name) {
                Value::String(text) => text.clone(),
                Value::Number(number) => number.to_string(),
                _ => continue,
            };
            if is_name(&text) {
                identifiers.insert(name.to_owned(), text);
            }
        }
        identifiers
    }

    pub(crate) fn has_several_ways_in(&self) -> bool {
        self.issuers.len() + usize::from(self.oidc.is_some()) > 1
    }

    /// Adds each id that this person could have by another way in.
    pub(crate) fn with_aliases(&self, user: User, issuer: &str, identifiers: &Identifiers) -> User {
        let mut aliases = vec![self.subject(user.id()).to_owned()];
        for (name, value) in identifiers {
            aliases.push(format!("{}{value}", default_prefix(issuer)));
            for jwt in self.listed_as(issuer) {
                aliases.push(format!("{}{value}", self.prefix(jwt)));
            }
            // Entra's two versions of tokens name two issuers.
            if name == OBJECT_ID {
                aliases.push(value.clone());
            }
        }
        aliases.into_iter().fold(user, User::alias)
    }

    /// Settings under which one person may get two ids, each with its fix.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Some(oidc) = &self.oidc else {
            return Vec::new();
        };
        let says_sub = |claim: &Option<String>| claim.as_deref() == Some("sub");
        let is_unclear = |jwt: &Jwt| {
            let is_confirmed = says_sub(&jwt.claims.user) && says_sub(&oidc.claims.user);
            jwt.claims.user() == "sub" && !is_confirmed
        };
        if !self.listed_as(&oidc.issuer).any(is_unclear) {
            return Vec::new();
        }
        vec![format!(
            "[[auth.jwt]] and [auth.oidc] both trust {}, so one person may get two ids: access tokens and ID \
             tokens can differ in `sub`. Set `user_claim` in both, to claims with one value. For Okta, that is \
             \"uid\" in [[auth.jwt]] and \"sub\" in [auth.oidc]. For Entra, it is \"oid\" in both. If your \
             provider's `sub` is the same in both tokens, write \"sub\" in both",
            oidc.issuer
        )]
    }

    /// Whether two ids differ only in their issuer. This also tells of ids that were recorded with no aliases.
    pub(crate) fn are_namesakes(&self, left: &str, right: &str) -> bool {
        left != right && self.subject(left) == self.subject(right)
    }

    fn subject<'a>(&self, id: &'a str) -> &'a str {
        let issuers = self.issuers.iter().map(|jwt| default_prefix(&jwt.issuer));
        let mut prefixes = issuers.chain(self.provider_prefix());
        prefixes
            .find_map(|prefix| id.strip_prefix(&prefix))
            .unwrap_or(id)
    }

    pub(super) fn listed_as<'a>(&'a self, issuer: &'a str) -> impl Iterator<Item = &'a Jwt> {
        self.issuers.iter().filter(move |jwt| jwt.issuer == issuer)
    }
}
