//! OpenID Connect's authorization code flow, with PKCE.

use std::fmt::Display;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url, header};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::session::Person;
use crate::app::App;
use crate::auth::{claim, lists};
use crate::console::settings::Oidc;
use crate::console::site::{fingerprint, random};
use crate::problem::{Code, Problem};
use crate::service::Result;
use crate::{SetupError, outbound};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Provider {
    pub(super) oidc: Oidc,
    app: App,
    redirect_uri: String,
    client: Client,
}

/// One sign-in that is under way. The browser keeps it, so that any node can finish it.
#[derive(Serialize, Deserialize)]
pub(super) struct Flow {
    pub(super) state: String,
    pub(super) next: String,
    nonce: String,
    verifier: String,
}

impl Provider {
    pub(super) fn new(app: &App, oidc: &Oidc) -> std::result::Result<Self, SetupError> {
        let refusal = |message: &str| SetupError(message.to_owned());
        let public_url = app.public_url.as_ref();
        let public_url = public_url.ok_or_else(|| {
            refusal("OIDC needs the server's public URL, to which the provider sends people back")
        })?;
        let issuer = private_url(&oidc.issuer).ok_or_else(|| {
            refusal("the OIDC issuer must be an https:// URL, or one on loopback")
        })?;
        if oidc.client_id.is_empty() || oidc.client_secret.is_empty() {
            return Err(refusal("OIDC needs a client id and a client secret"));
        }
        if oidc.client_secret.len() < 16 {
            tracing::warn!(
                "the OIDC client secret signs sessions, and is short enough to be guessed"
            );
        }
        let redirect_uri = format!("{public_url}/sign-in/callback");
        Ok(Self {
            oidc: oidc.clone(),
            app: app.clone(),
            redirect_uri,
            client: outbound::client(&issuer, TIMEOUT).map_err(SetupError)?,
        })
    }

    /// It is read for each sign-in, so that the server starts while the provider is down.
    async fn discover(&self) -> Result<Value> {
        let url = format!(
            "{}/.well-known/openid-configuration",
            self.oidc.issuer.trim_end_matches('/')
        );
        let metadata = fetch("its configuration", self.client.get(url)).await?;
        if metadata["issuer"] != self.oidc.issuer {
            return Err(broken(format!(
                "it calls itself {}, which is not the configured issuer",
                metadata["issuer"]
            )));
        }
        Ok(metadata)
    }

    /// Where to send the browser.
    pub(super) async fn begin(&self, next: &str) -> Result<(Url, Flow)> {
        let metadata = self.discover().await?;
        let flow = Flow {
            state: random()?,
            next: next.to_owned(),
            nonce: random()?,
            verifier: random()?,
        };
        let scopes = self.scopes(&metadata);
        let mut url = endpoint(&metadata, "authorization_endpoint")?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.oidc.client_id),
            ("redirect_uri", &self.redirect_uri),
            ("scope", &scopes.join(" ")),
            ("state", &flow.state),
            ("nonce", &flow.nonce),
            ("code_challenge", &fingerprint(&[&flow.verifier])),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, flow))
    }

    fn scopes(&self, metadata: &Value) -> Vec<String> {
        let wanted = self.oidc.scopes.clone().unwrap_or_else(|| {
            // Many providers release a claim only for the scope of the same name.
            let mut usual = vec!["profile".to_owned(), "email".to_owned()];
            usual.extend(self.needed_claims());
            usual.retain(|scope| lists(&metadata["scopes_supported"], scope));
            usual
        });
        let mut scopes = vec!["openid".to_owned()];
        for scope in wanted {
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        scopes
    }

    pub(super) async fn finish(&self, flow: &Flow, code: &str) -> Result<Person> {
        let metadata = self.discover().await?;
        let tokens = fetch("the code", self.exchange(&metadata, flow, code)?).await?;
        let id_token = tokens["id_token"]
            .as_str()
            .ok_or_else(|| broken("it gave no ID token"))?;
        let mut claims = self
            .oidc
            .verify(id_token, endpoint(&metadata, "jwks_uri")?.as_str())
            .await?;
        if claims["nonce"] != flow.nonce
            || claims
                .get("azp")
                .is_some_and(|party| *party != self.oidc.client_id)
        {
            return Err(broken("its ID token was made for another sign-in"));
        }
        let needed = self.needed_claims();
        let lacks_needed = needed.iter().any(|name| claim(&claims, name).is_null());
        if (lacks_needed || claims["name"].is_null())
            && let (Some(token), Ok(url)) = (
                tokens["access_token"].as_str(),
                endpoint(&metadata, "userinfo_endpoint"),
            )
        {
            let request = self.client.get(url).bearer_auth(token);
            let info = match fetch("the user's details", request).await {
                // Nobody is kept out for want of a name.
                Err(_) if !lacks_needed => return self.person(&claims),
                fetched => fetched?,
            };
            if info["sub"] != claims["sub"] {
                return Err(broken("it gave the details of another user"));
            }
            for (name, value) in info.as_object().into_iter().flatten() {
                claims
                    .as_object_mut()
                    .map(|claims| claims.entry(name).or_insert(value.clone()));
            }
        }
        self.person(&claims)
    }

    fn needed_claims(&self) -> Vec<String> {
        let names = self.app.auth.provider_claims(&self.oidc);
        let mut needed = vec![names.user().to_owned(), names.roles];
        needed.extend(names.tenant);
        needed
    }

    fn exchange(&self, metadata: &Value, flow: &Flow, code: &str) -> Result<RequestBuilder> {
        let Oidc {
            client_id,
            client_secret,
            ..
        } = &self.oidc;
        let mut request = self.client.post(endpoint(metadata, "token_endpoint")?);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &flow.verifier),
        ]);
        let methods = &metadata["token_endpoint_auth_methods_supported"];
        if lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic") {
            form.extend_pairs([("client_id", client_id), ("client_secret", client_secret)]);
        } else {
            let encoded =
                |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(client_id), Some(encoded(client_secret)));
        }
        Ok(request
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form.finish()))
    }

    fn person(&self, claims: &Value) -> Result<Person> {
        let user = self.app.auth.provider_user(&self.oidc, claims)?;
        let name = ["name", "email", "preferred_username"]
            .into_iter()
            .find_map(|name| claims[name].as_str());
        Ok(Person {
            id: user.id().to_owned(),
            name: name.unwrap_or(user.id()).chars().take(100).collect(),
            tenant: user.tenant().to_owned(),
            roles: user.roles().to_vec(),
            identifiers: self.app.auth.identifiers(&self.oidc.issuer, claims),
        })
    }
}

/// A URL whose traffic no one else can read or change.
fn private_url(url: &str) -> Option<Url> {
    Url::parse(url).ok().filter(|url| {
        url.scheme() == "https" || url.scheme() == "http" && outbound::is_loopback(url)
    })
}

fn endpoint(metadata: &Value, name: &str) -> Result<Url> {
    metadata[name]
        .as_str()
        .and_then(private_url)
        .ok_or_else(|| broken(format!("it has no `{name}` with https")))
}

fn broken(cause: impl Display) -> Problem {
    let problem = Problem::new(
        Code::Unavailable,
        format!("signing in at the provider failed: {cause}"),
    );
    tracing::warn!(detail = ?problem.detail, "a sign-in failed");
    problem
}

async fn fetch(what: &str, request: RequestBuilder) -> Result<Value> {
    let unreachable = |error: reqwest::Error| {
        tracing::warn!(
            error = outbound::describe(error),
            "the OIDC provider cannot be reached"
        );
        broken("it cannot be reached")
    };
    let mut reply = request
        .header(header::ACCEPT, "application/json")
        .send()
        .await
        .map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(broken(format!(
                "its reply about {what} is over {MAX_REPLY_BYTES} bytes"
            )));
        }
    }
    let json = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    if reply.status().is_success() && json.is_object() {
        return Ok(json);
    }
    let error = json["error"].as_str().unwrap_or("no usable JSON");
    Err(broken(format!(
        "asked about {what}, it answered {} ({error:.100})",
        reply.status()
    )))
}
