//! Session cookies. Nothing about a session is stored, so every node with the same settings accepts it.
//!
//! A session is signed with what let its person in: a fixed token's hash, or the OIDC client secret.
//! Taking that away ends it. A JWT is its own session, and is checked anew each time.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use onceward::User;
use onceward::trace::Timestamp;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::auth::{Auth, Identifiers};
use crate::console::settings::Oidc;
use crate::console::view::time::now;
use crate::problem::{Code, Problem};
use crate::service::Result;

pub(super) const LIFETIME: Duration = Duration::from_hours(8);
/// Browsers drop a cookie of more than 4,096 bytes in silence.
const MAX_BYTES: usize = 3900;

/// Who signed in at the provider.
#[derive(Serialize, Deserialize)]
pub(super) struct Person {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) tenant: String,
    pub(super) roles: Vec<String>,
    #[serde(default)]
    pub(super) identifiers: Identifiers,
}

/// Signs values for one purpose, so that none can stand in for a value of another.
pub(super) struct Seal(Key);

impl Seal {
    fn new(secret: &[u8], purpose: &str) -> Self {
        let derived = hmac::sign(
            &Key::new(HMAC_SHA256, secret),
            format!("onceward console: {purpose}").as_bytes(),
        );
        Self(Key::new(HMAC_SHA256, derived.as_ref()))
    }

    pub(super) fn of(oidc: &Oidc, purpose: &str) -> Self {
        Self::new(
            oidc.client_secret.as_bytes(),
            &format!("{purpose} of {} at {}", oidc.client_id, oidc.issuer),
        )
    }

    pub(super) fn close(&self, value: &impl Serialize, until: Timestamp) -> String {
        let body = URL_SAFE_NO_PAD.encode(serde_json::json!([until, value]).to_string());
        format!(
            "{body}.{}",
            URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, body.as_bytes()))
        )
    }

    pub(super) fn open<T: DeserializeOwned>(&self, sealed: &str) -> Option<T> {
        let (body, tag) = sealed.split_once('.')?;
        hmac::verify(&self.0, body.as_bytes(), &URL_SAFE_NO_PAD.decode(tag).ok()?).ok()?;
        let (until, value): (Timestamp, T) =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(body).ok()?).ok()?;
        (now() < until).then_some(value)
    }
}

pub(super) async fn of_token(app: &App, token: &str) -> Result<String> {
    let user = app.auth.verify(token).await?;
    let hash = ring::digest::digest(&ring::digest::SHA256, token.as_bytes());
    match app
        .auth
        .fixed_tokens()
        .any(|(known, _)| known == hash.as_ref())
    {
        true => within_limit(format!(
            "t.{}",
            Seal::new(hash.as_ref(), "token").close(&user.id(), now() + LIFETIME)
        )),
        false => within_limit(format!("j.{token}")),
    }
}

pub(super) fn of_person(oidc: &Oidc, person: &Person) -> Result<String> {
    within_limit(format!(
        "o.{}",
        Seal::of(oidc, "session").close(person, now() + LIFETIME)
    ))
}

fn within_limit(cookie: String) -> Result<String> {
    let detail = "your token or your list of roles is too long for a cookie: have its issuer name fewer roles";
    (cookie.len() <= MAX_BYTES)
        .then_some(cookie)
        .ok_or_else(|| Problem::new(Code::Forbidden, detail))
}

/// The session's user, and what to call them.
pub(in crate::console) async fn open(app: &App, cookie: &str) -> Result<(User, String)> {
    let named = |user: User| {
        let name = user.id().to_owned();
        (user, name)
    };
    let opened = match cookie.split_once('.') {
        Some(("j", token)) => return app.auth.verify(token).await.map(named),
        Some(("t", sealed)) => {
            let mut tokens = app.auth.fixed_tokens();
            let own =
                tokens.find(|(hash, _)| Seal::new(hash, "token").open::<String>(sealed).is_some());
            own.map(|(_, user)| named(user.clone()))
        }
        Some(("o", sealed)) => open_person(&app.auth, sealed),
        _ => None,
    };
    opened.ok_or_else(|| Problem::new(Code::Unauthenticated, "the session has ended"))
}

fn open_person(auth: &Auth, sealed: &str) -> Option<(User, String)> {
    let oidc = auth.oidc.as_ref()?;
    let person: Person = Seal::of(oidc, "session").open(sealed)?;
    // Nothing else would tie this session to the same person's tokens.
    if person.identifiers.is_empty() && auth.has_several_ways_in() {
        return None;
    }
    let user = User::new(person.id).in_tenant(person.tenant);
    let user = person.roles.into_iter().fold(user, User::role);
    Some((
        auth.with_aliases(user, &oidc.issuer, &person.identifiers),
        person.name,
    ))
}

#[cfg(test)]
mod tests {
    use onceward::{Catalog, ReactAgent, Store};
    use serde_json::json;

    use super::*;
    use crate::Jwt;

    #[tokio::test]
    async fn a_session_is_the_namesake_of_the_same_persons_access_token() {
        let issuer = "https://id.example";
        let oidc = Oidc::new(issuer, "onceward", "secret");
        let auth = Auth::new()
            .jwt(Jwt::secret(issuer, "api", "secret"))
            .oidc(oidc.clone());
        let session = |id: &str, identifiers| {
            let person = Person {
                id: id.to_owned(),
                name: String::new(),
                tenant: "default".to_owned(),
                roles: Vec::new(),
                identifiers,
            };
            open_person(
                &auth,
                &Seal::of(&oidc, "session").close(&person, now() + LIFETIME),
            )
        };
        let agent = ReactAgent::new(onceward::testing::ScriptedModel::new([]));
        let catalog = Catalog::new(Store::memory()).agent("desk", agent);
        let cases = [
            (
                json!({"sub": "api-1", "uid": "web-1"}),
                json!({"sub": "web-1"}),
                true,
            ),
            (
                json!({"sub": "api-1", "oid": "o-1"}),
                json!({"sub": "web-1", "oid": "o-1"}),
                true,
            ),
            (
                json!({"sub": "api-1", "oid": "o-1"}),
                json!({"sub": "web-1", "oid": "o-2"}),
                false,
            ),
        ];
        for (access_token, id_token, is_same) in cases {
            let identifiers = auth.identifiers(issuer, &access_token);
            let owner = auth.with_aliases(User::new("api-1"), issuer, &identifiers);
            let thread = catalog.by(owner).start("desk", "hello").await.unwrap();
            let (user, _) = session("web-1", auth.identifiers(issuer, &id_token)).unwrap();
            assert_eq!(user.is_owners_namesake(thread.opened()), is_same);
        }
        assert!(session("web-1", Identifiers::new()).is_none());
    }

    #[test]
    fn a_seal_opens_only_unchanged_in_time_and_for_its_purpose() {
        let seal = Seal::new(b"secret", "session");
        let sealed = seal.close(&"finance-1", now() + LIFETIME);
        assert_eq!(seal.open::<String>(&sealed).as_deref(), Some("finance-1"));
        assert_eq!(Seal::new(b"secret", "token").open::<String>(&sealed), None);
        assert_eq!(Seal::new(b"other", "session").open::<String>(&sealed), None);
        assert_eq!(seal.open::<String>(&seal.close(&"finance-1", now())), None);
        let other = seal.close(&"operator-1", now() + LIFETIME);
        let mixed = format!(
            "{}.{}",
            other.split_once('.').unwrap().0,
            sealed.split_once('.').unwrap().1
        );
        assert_eq!(seal.open::<String>(&mixed), None);
    }
}
