//! Who is calling.

mod claims;
mod issuers;
mod jwks;
mod jwt;
mod namesakes;
mod provider;
mod signature;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::header;
use axum::http::request::Parts;
use futures_util::future::BoxFuture;
use onceward::User;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

pub(crate) use claims::{ClaimNames, claim_setters};
pub use jwt::Jwt;
pub(crate) use jwt::{claim, lists};
pub(crate) use namesakes::Identifiers;

use crate::SetupError;
use crate::problem::{Code, Problem};

/// The role that finds effects and reports on them.
pub(crate) const REPORTER: &str = "reporter";
/// The role that reads the metrics of the whole store.
pub(crate) const MONITOR: &str = "monitor";

const MIN_TOKEN_BYTES: usize = 16;
/// The library's limit on ids and tenants.
const MAX_NAME_BYTES: usize = 512;

type Hook = dyn Fn(&Parts) -> BoxFuture<'static, Option<User>> + Send + Sync;

/// The ways in which callers prove who they are. With none, nobody gets in.
///
/// ```
/// use onceward::User;
/// use onceward_server::{Auth, Jwt};
///
/// # let finance_token = "0c6f1b52a8d94e37";
/// let auth = Auth::new()
///     .token(finance_token, User::new("finance-1").role("finance"))
///     .jwt(Jwt::jwks("https://id.example", "onceward", "https://id.example/jwks.json"));
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Auth {
    tokens: Vec<Token>,
    issuers: Vec<Jwt>,
    hook: Option<Arc<Hook>>,
    dev: bool,
    /// The command that prints a sign-in link, if the console takes such links.
    pub(crate) link_command: Option<&'static str>,
    pub(crate) oidc: Option<crate::Oidc>,
}

#[derive(Clone)]
struct Token {
    hash: Vec<u8>,
    fits_header: bool,
    is_short: bool,
    user: User,
}

impl Auth {
    /// Lets nobody in.
    pub fn new() -> Self {
        Self::default()
    }

    /// No sign-in: every caller is the user `local`, who has every role and may approve their own turn.
    /// Only calls whose `Host` is loopback are served, and none from another site's page.
    pub fn dev() -> Self {
        Self {
            dev: true,
            ..Self::default()
        }
    }

    /// Lets the bearer of this token in as this user. Only the token's hash is kept.
    pub fn token(mut self, token: impl AsRef<str>, user: User) -> Self {
        let token = token.as_ref();
        let fits_header = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        self.tokens.push(Token {
            hash: hash(token),
            fits_header,
            is_short: token.len() < MIN_TOKEN_BYTES,
            user,
        });
        self
    }

    /// Lets in the bearers of an issuer's JSON Web Tokens.
    pub fn jwt(mut self, issuer: Jwt) -> Self {
        self.issuers.push(issuer);
        self
    }

    /// Lets people sign in to the console at this provider. The server needs its
    /// [`public_url`](crate::Server::public_url).
    pub fn oidc(self, provider: crate::Oidc) -> Self {
        Self {
            oidc: Some(provider),
            ..self
        }
    }

    /// Asks your own code who is calling, before any token is looked at. If it knows a caller by a
    /// cookie, note that writes from another site's page are refused.
    pub fn hook<F>(mut self, identify: impl Fn(&Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<User>> + Send + 'static,
    {
        self.hook = Some(Arc::new(move |request| Box::pin(identify(request))));
        self
    }

    /// Lets a token sign in to the console as `/sign-in/link?token=…`. The sign-in page names the command
    /// that prints such a link. Outside the compatibility promise.
    #[doc(hidden)]
    pub fn sign_in_links(self, command: &'static str) -> Self {
        Self {
            link_command: Some(command),
            ..self
        }
    }

    pub(crate) fn issuer_names(&self) -> impl Iterator<Item = &str> {
        self.issuers.iter().map(|jwt| jwt.issuer.as_str())
    }

    pub(crate) fn is_dev(&self) -> bool {
        self.dev
    }

    /// Whether a browser may be let in with no token.
    pub(crate) fn is_ambient(&self) -> bool {
        self.dev || self.hook.is_some()
    }

    /// Whether there is any token that a person could sign in with.
    pub(crate) fn takes_tokens(&self) -> bool {
        !self.tokens.is_empty() || !self.issuers.is_empty()
    }

    /// The SHA-256 of each fixed token, with its user.
    pub(crate) fn fixed_tokens(&self) -> impl Iterator<Item = (&[u8], &User)> {
        self.tokens
            .iter()
            .map(|token| (&token.hash[..], &token.user))
    }

    /// The caller of a request: by the hook, by the bearer token, or as the user of development.
    pub(crate) async fn identify(&self, request: &Parts) -> Result<User, Problem> {
        if self.dev {
            return Ok(User::new("local").unrestricted());
        }
        if let Some(hook) = &self.hook
            && let Some(user) = hook(request).await
        {
            if !is_usable(&user) {
                return Err(refusal("the user's id or tenant is not valid"));
            }
            return Ok(user);
        }
        let header = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        match header.and_then(|value| value.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.verify(token.trim()).await
            }
            _ => Err(refusal("send a token, as `Authorization: Bearer …`")),
        }
    }

    /// The user of a fixed token or of a JWT.
    pub(crate) async fn verify(&self, token: &str) -> Result<User, Problem> {
        let given = hash(token);
        let matches = self
            .tokens
            .iter()
            .filter(|known| known.hash.ct_eq(&given).into());
        match matches.fold(None, |_, known| Some(known)) {
            Some(known) => Ok(known.user.clone()),
            None => self.verify_jwt(token).await,
        }
    }

    pub(crate) fn check(&self) -> Result<(), SetupError> {
        for (index, token) in self.tokens.iter().enumerate() {
            let fault = if !token.fits_header {
                "is empty, or has a space or a character that is not ASCII"
            } else if !is_usable(&token.user) {
                "needs a user and a tenant of 1 to 512 bytes, with no control characters"
            } else if self.tokens[..index]
                .iter()
                .any(|earlier| earlier.hash == token.hash)
            {
                "is also another's: give each their own"
            } else {
                continue;
            };
            return Err(SetupError(format!(
                "the token of {:?} {fault}",
                token.user.id()
            )));
        }
        self.issuers.iter().try_for_each(Jwt::check)
    }

    pub(crate) fn warn_of_weaknesses(&self) {
        for warning in self.warnings() {
            tracing::warn!("{warning}");
        }
        for token in self.tokens.iter().filter(|token| token.is_short) {
            tracing::warn!(
                user = token.user.id(),
                "a token has under 16 characters, and can be guessed"
            );
        }
        for jwt in &self.issuers {
            if let Some(weakness) = jwt.weakness() {
                tracing::warn!(issuer = jwt.issuer, weakness, "a JWT issuer is weak");
            }
        }
    }

    pub(crate) fn check_listener(&self, address: SocketAddr) -> Result<(), SetupError> {
        if self.dev && !address.ip().is_loopback() {
            return Err(SetupError(format!(
                "with no sign-in the server listens on loopback only, not on {address}"
            )));
        }
        if !self.is_ambient() && !self.takes_tokens() && self.oidc.is_none() {
            return Err(SetupError(
                "no auth is configured, so nobody could call: add a token or a JWT issuer".into(),
            ));
        }
        Ok(())
    }
}

fn refusal(detail: impl fmt::Display) -> Problem {
    Problem::new(Code::Unauthenticated, detail)
}

fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

fn is_usable(user: &User) -> bool {
    is_name(user.id()) && is_name(user.tenant())
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth")
            .field("issuers", &self.issuers)
            .field("dev", &self.dev)
            .finish_non_exhaustive()
    }
}
